//! Sampling where perf events are refused: each thread has a timer on its own CPU time, whose signal
//! handler copies the registers and stack for the collector to unwind. A thread that runs Python is always
//! sampled this way, since only the thread itself can read its frames in time.
//!
//! The signal is the one that glibc keeps for `setuid` across threads. glibc does not let a program
//! handle, block or wait for it, and its own handler ignores what a timer sends, so the program's use of
//! signals needs no wrapping at all. CPU-time timers expire on the way back to user space (Linux 5.10),
//! so they interrupt no system call. On an older kernel no thread has a timer, and perf events signal
//! the threads that run Python.

pub mod fallback;
pub mod maps;
mod mode;
mod pacing;
mod padding;
mod signal;
mod timer;
mod triggers;

pub use mode::{has_timers, is_sampling};
pub use signal::install_handler;
pub use timer::stop_thread;

use crate::ring::identity;
use crate::ring::loss::count_lost_without_ring;
use crate::sys::{self, Stack, omissions};
use crate::thread;
use core::sync::atomic::Ordering::Relaxed;
use mode::TIMED_PID;
use taut_wire::loss::Omission;
use taut_wire::record::ThreadStart;
use timer::Timer;

pub fn on_process_start() {
    if !mode::wants_timers() || !signal::may_take_signals() {
        return;
    }
    let Some(stack) = Stack::of_first_thread() else { return };
    stack.remember();
    install_handler();
    start_first_thread();
    maps::send();
}

/// For a process that has just loaded Python. Returns whether threads have had no timers so far, and now should.
pub fn start_late() -> bool {
    let is_due = TIMED_PID.load(Relaxed) == 0 && mode::wants_timers() && signal::may_take_signals();
    if is_due {
        install_handler();
        TIMED_PID.store(sys::pid(), Relaxed);
    }
    is_due
}

pub fn is_thread_timed() -> bool {
    thread::existing().is_some_and(|thread| thread.feature::<Timer>().is_prepared())
}

/// Also call it in a forked child, which inherits the handler but no timer.
pub fn start_first_thread() {
    TIMED_PID.store(sys::pid(), Relaxed);
    maps::forget_stacks_sent();
    start_thread(Stack::remembered());
}

pub fn start_thread(stack: Stack) {
    let Some(thread) = thread::current() else { return };
    let Some(tid) = identity::ids().map(|ids| ids.tid) else { return count_lost_without_ring() };
    if is_sampling() {
        // This also claims the ring, which the handler should not have to do.
        thread.process_ring.send(&ThreadStart { tid, time: sys::monotonic_ns() }, &[]);
    }
    let timer = thread.feature::<Timer>();
    timer.prepare(tid, stack);
    if signal::may_take_signals() {
        #[cfg(feature = "causal")]
        super::causal::start_thread(&thread, stack, mode::SIGNAL);
        timer.start_signals();
    }
}

/// Stops the signals, because a seccomp filter is about to make the return from a handler fatal.
pub fn disable_signals(is_for_every_thread: bool) {
    if !has_timers() {
        return;
    }
    omissions::note(Omission::TimerForbidden);
    if let Some(thread) = thread::existing() {
        #[cfg(feature = "causal")]
        super::causal::stop_thread(&thread);
        thread.feature::<Timer>().disarm();
    }
    if is_for_every_thread {
        signal::ignore();
    }
}

pub extern "C" fn on_process_exit() {
    if TIMED_PID.load(Relaxed) == sys::pid()
        && let Some(thread) = thread::existing()
    {
        maps::send_if_stacks_were_sent();
        stop_thread(&thread);
    }
}
