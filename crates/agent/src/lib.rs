//! The library that Taut preloads into every process of the profiled program.
//!
//! It stamps a time and writes to a per-thread ring; the collector does the rest. It has no allocator
//! and no standard library, keeps `errno`, and imports only what both glibc and musl export, since a
//! missing symbol would stop the program from starting. Without a collector it only forwards calls.
//!
//! The modules are layers. Each imports only the layers above it in this table.
//!
//! | Layer | Holds |
//! |---|---|
//! | [`arch`] | Assembly and ABI constants for the processor |
//! | [`sys`] | Safe forms of system calls, libc and the dynamic loader |
//! | [`ring`] | The collector's shared memory and socket, and the writing end of a ring |
//! | [`thread`] | Each thread's state: its rings, its open spans, and storage for the features |
//! | [`features`] | What gets recorded: regions, samples, traced calls, wrapped libraries, GPUs |
//! | [`lifecycle`] | Starts and stops the features as processes, threads and libraries come and go |

// Workspace-wide checks build with unwinding, which needs `std`. The shipped build never does.
#![cfg_attr(panic = "abort", no_std)]
#![deny(clippy::indexing_slicing, clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod arch;
mod features;
mod lifecycle;
mod ring;
mod sys;
mod thread;

/// Nothing calls this: a test checks that the optimiser left no import of `abort`.
#[cfg(panic = "abort")]
#[panic_handler]
fn on_panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: `abort` has no preconditions.
    unsafe { libc::abort() }
}

#[link(name = "c")]
unsafe extern "C" {}
