//! What the agent does when a process or a thread starts, forks, loads a library or ends.
//!
//! The wrappers in this layer can run before the agent's constructor, so they call [`on_load`] first.

mod exec;
mod exports;
mod late_binding;
mod late_python;
mod library_files;
mod seccomp_filters;
mod threads;

use crate::features::sampling::fallback;
use crate::features::{allocations, functions, gpu, python, sampling, wrappers};
use crate::ring::{arena, identity};
use crate::sys::loader::{self, Next};
use crate::sys::{self, Environment, File, seccomp};
use crate::{arch, thread};
use core::ffi::{CStr, c_int};
use core::sync::atomic::{AtomicBool, Ordering};
use taut_wire::record::{Attach, Forked};

/// Longer command lines are cut.
const COMMAND_BYTES: usize = 4096;

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = on_load;

#[used]
#[unsafe(link_section = ".fini_array")]
static ON_UNLOAD: extern "C" fn() = sampling::on_process_exit;

// SAFETY: this is the signature of `_exit`.
static EXIT: Next<unsafe extern "C" fn(c_int) -> !> = unsafe { Next::new(c"_exit") };

static HAS_LOADED: AtomicBool = AtomicBool::new(false);

/// Runs once. It is also called at the first `pthread_create`, which another library's constructor can make sooner.
extern "C" fn on_load() {
    if HAS_LOADED.load(Ordering::Relaxed) || HAS_LOADED.swap(true, Ordering::Relaxed) {
        return;
    }
    sys::keeping_errno(|| {
        // `_exit` is called where `dlsym` is not safe: in signal handlers and after `vfork`.
        EXIT.get();
        seccomp::inherit();
        seccomp_filters::resolve_real_functions();
        exec::resolve_real_functions();
        loader::agent_path();
        exports::hide_absent();
        wrappers::on_process_start();
        if arena::get().is_some() {
            threads::watch_exits();
            fallback::on_process_start();
            announce();
            watch_forks();
            #[cfg(feature = "causal")]
            crate::features::causal::on_process_start();
            python::on_process_start();
            sampling::on_process_start();
            #[cfg(feature = "heap")]
            crate::features::heap::on_process_start();
            // SAFETY: this runs once, at the latest just before the process makes its second thread.
            unsafe { functions::on_process_start() };
        }
    });
}

/// A short process is gone before the collector could read its command line.
fn announce() {
    let Some(thread) = thread::current() else { return };
    let mut command = [0; COMMAND_BYTES];
    let command = File::open(c"/proc/self/cmdline", libc::O_RDONLY).map(|file| file.read(&mut command));
    let environment = Environment::current();
    let rank = taut_wire::launcher::rank(|name| environment.get(name).map(CStr::to_bytes));
    let attach = Attach {
        parent: identity::parent_pid(),
        rank_plus_one: rank.map_or(0, |rank| rank.wrapping_add(1)),
        time: sys::monotonic_ns(),
    };
    thread.process_ring.send(&attach, command.unwrap_or_default());
}

fn watch_forks() {
    sys::at_fork(Some(sys::detect_pid_namespace), None, Some(in_forked_child));
}

extern "C" fn in_forked_child() {
    sys::note_new_process();
    thread::forget_parent();
    allocations::Sampler::with(allocations::Sampler::forget_parent);
    if sampling::has_timers() {
        if let Some(thread) = thread::current().filter(|_| sampling::is_sampling()) {
            thread
                .process_ring
                .send(&Forked { parent: identity::parent_pid(), time: sys::monotonic_ns() }, &[]);
        }
        thread::current().inspect(|thread| python::send_root(&thread.process_ring));
        sys::keeping_errno(sampling::start_first_thread);
    }
}

/// Python's worker processes end this way, with no exit handlers run.
#[unsafe(no_mangle)]
extern "C" fn _exit(status: c_int) -> ! {
    gpu::flush_before_exit();
    sampling::on_process_exit();
    // SAFETY: both calls end the process.
    unsafe {
        if let Some(exit) = EXIT.get() {
            exit(status);
        }
        loop {
            arch::system_call(libc::SYS_exit_group, [status as usize, 0, 0, 0, 0, 0]);
        }
    }
}
