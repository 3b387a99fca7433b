//! What the agent does when a process starts, forks and ends.

use crate::system::{self, File, Next};
use crate::{arena, exec, fallback, functions, gpu, identity, python, seccomp, thread, timers, wrappers};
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
static ON_UNLOAD: extern "C" fn() = timers::on_process_exit;

// SAFETY: this is the signature of `_exit`.
static EXIT: Next<unsafe extern "C" fn(c_int) -> !> = unsafe { Next::new(c"_exit") };

fn parent() -> u32 {
    identity::ids().map_or(0, identity::parent)
}

/// Also called at the first `pthread_create`, which another library's constructor can make sooner.
pub extern "C" fn on_load() {
    static HAS_RUN: AtomicBool = AtomicBool::new(false);
    if HAS_RUN.load(Ordering::Relaxed) || HAS_RUN.swap(true, Ordering::Relaxed) {
        return;
    }
    system::keeping_errno(|| {
        // `_exit` is called where `dlsym` is not safe: in signal handlers and after `vfork`.
        EXIT.get();
        seccomp::inherit();
        seccomp::find_real_ones();
        exec::find_real_ones();
        system::agent_path();
        wrappers::on_process_start();
        if arena::get().is_some() {
            thread::watch_exits();
            fallback::on_process_start();
            announce();
            watch_forks();
            #[cfg(feature = "causal")]
            crate::causal::on_process_start();
            python::on_process_start();
            timers::on_process_start();
            functions::on_process_start();
        }
    });
}

/// A short process is gone before the collector could read its command line.
fn announce() {
    let Some(thread) = thread::current() else { return };
    let mut command = [0; COMMAND_BYTES];
    let command = File::open(c"/proc/self/cmdline", libc::O_RDONLY).map(|file| file.read(&mut command));
    let rank = taut_wire::launcher::rank(|name| system::variable(name).map(CStr::to_bytes));
    let attach = Attach {
        parent: parent(),
        rank_plus_one: rank.map_or(0, |rank| rank.wrapping_add(1)),
        time: system::monotonic_ns(),
    };
    thread.process_lane.send(&attach, command.unwrap_or_default());
}

fn watch_forks() {
    type Handler = Option<extern "C" fn()>;
    type Register = unsafe extern "C" fn(Handler, Handler, Handler, usize) -> c_int;
    // SAFETY: glibc's `pthread_atfork` is a static stub around this function, which musl does not have.
    unsafe {
        if let Some(register) = system::function::<Register>(libc::RTLD_DEFAULT, c"__register_atfork") {
            register(Some(identity::notice_new_namespace), None, Some(in_forked_child), 0);
        }
    }
}

extern "C" fn in_forked_child() {
    system::note_new_process();
    thread::forget_parent();
    if timers::are_on() {
        if let Some(thread) = thread::current().filter(|_| timers::are_sampling()) {
            thread.process_lane.send(&Forked { parent: parent(), time: system::monotonic_ns() }, &[]);
        }
        thread::current().inspect(|thread| python::tell_root(&thread.process_lane));
        system::keeping_errno(timers::on_fork);
    }
}

/// Python's worker processes end this way, with no exit handlers run.
#[unsafe(no_mangle)]
extern "C" fn _exit(status: c_int) -> ! {
    gpu::hand_in_before_exit();
    timers::on_process_exit();
    // SAFETY: both end the process.
    unsafe {
        if let Some(exit) = EXIT.get() {
            exit(status);
        }
        loop {
            crate::arch::calls::system_call(libc::SYS_exit_group, [status as usize, 0, 0, 0, 0, 0]);
        }
    }
}
