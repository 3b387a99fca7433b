//! Timers in the place of perf events, in a process that perf events do not follow.
//!
//! The kernel detaches perf events at the `exec` of a set-user-id or execute-only program, and the tasks of a daemon
//! never had any. Only the collector can tell, and its answer takes a round of its drain loop. So a followed process
//! announces the next program that it runs, and only a program that was not announced has to ask.

use crate::ring::arena;
use crate::sys;
use crate::sys::syscall::syscall;
use core::ffi::CStr;
use taut_wire::Features;
use taut_wire::socket::topic;

/// Call it before the collector hears of this process from the agent.
pub fn on_process_start() {
    if arena::records(Features::FALLBACK_TIMERS)
        && !was_announced()
        && arena::ask(topic::PERF, 0).is_some_and(|answer| answer.is_yes == 0)
    {
        arena::start_recording(Features::TIMERS);
    }
}

fn was_announced() -> bool {
    // SAFETY: the kernel puts that string on the first stack, and the call only asks.
    let (path, dumpable) = unsafe {
        (sys::c_string(libc::getauxval(libc::AT_EXECFN) as _), syscall!(SYS_prctl, libc::PR_GET_DUMPABLE))
    };
    let Some((arena, path)) = arena::get().zip(path) else { return false };
    let take = |pid| arena.control.take_expected_image(pid, path.to_bytes());
    // The kernel detaches perf events exactly when the process stops being dumpable.
    (take(sys::pid()) || sys::parent_pid().is_some_and(take)) && dumpable == 1
}

/// Runs `start`, which starts the program at `path` in this process or in a child. `has_started` tells from
/// the result whether the program started.
pub fn announcing_exec<T>(
    path: Option<&CStr>,
    start: impl FnOnce() -> T,
    has_started: impl FnOnce(&T) -> bool,
) -> T {
    let is_followed =
        arena::is_known_to_record(Features::FALLBACK_TIMERS) && !arena::is_known_to_record(Features::TIMERS);
    let Some((path, arena)) = path.filter(|_| is_followed).zip(arena::get()) else { return start() };
    let (pid, path) = (sys::pid(), path.to_bytes());
    arena.control.expect_image(pid, path);
    let result = start();
    if !has_started(&result) {
        arena.control.take_expected_image(pid, path);
    }
    result
}
