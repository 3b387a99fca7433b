//! The library that Taut preloads into every process of the profiled program.
//!
//! It stamps a time and writes to a per-thread ring; the collector does the rest. It has no allocator
//! and no standard library, keeps `errno`, and imports only what both glibc and musl export, since a
//! missing symbol would stop the program from starting. Without a collector it only forwards calls.

// Workspace-wide checks build with unwinding, which needs `std`. The shipped build never does.
#![cfg_attr(panic = "abort", no_std)]
#![deny(clippy::indexing_slicing, clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod address_space;
mod annotations;
mod arch;
mod arena;
#[cfg(feature = "causal")]
mod causal;
mod channel;
mod cuda;
mod exec;
mod fallback;
mod functions;
mod gpu;
mod helper;
mod identity;
mod kernel;
mod kfd;
mod lifecycle;
mod maps;
mod measures;
mod names;
mod perf;
mod python;
mod rocm;
mod seccomp;
mod socket;
mod spawn;
mod switches;
mod system;
mod thread;
mod timers;
mod trace;
mod wrappers;

/// Nothing calls this: a test checks that the optimiser left no import of `abort`.
#[cfg(panic = "abort")]
#[panic_handler]
fn on_panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: `abort` has no preconditions.
    unsafe { libc::abort() }
}

#[link(name = "c")]
unsafe extern "C" {}
