//! The calls that can end because a time has passed, and not because another thread did something.

use super::{experiment_thread, progress};
use crate::sys::loader::Next;
use core::ffi::c_int;

/// How a call that can wait for a time to pass has ended.
#[derive(PartialEq)]
enum Ending {
    Woken,
    TimedOut,
    /// The call returns with the program's mutex held, so the thread pays at its next tick and not now.
    TimedOutWithLock,
}

fn around_wait<F: Copy>(
    real: &Next<F>,
    call: impl FnOnce(F) -> c_int,
    ending: impl FnOnce(c_int) -> Ending,
) -> c_int {
    let Some(real) = real.get() else { return -1 };
    progress::catch_up();
    let result = call(real);
    let ending = ending(result);
    if ending != Ending::Woken {
        experiment_thread::after_timeout(ending == Ending::TimedOut);
    }
    result
}

macro_rules! timed_waits {
    ($($function:ident $symbol:literal ($($argument:ident),*) => $ending:expr;)*) => {
        $(
            mod $function {
                use super::*;

                // SAFETY: each argument is an integer or a pointer, so it travels in one register.
                pub static REAL: Next<unsafe extern "C" fn($($argument: usize),*) -> c_int> = unsafe { Next::new($symbol) };

                pub unsafe extern "C" fn $function($($argument: usize),*) -> c_int {
                    // SAFETY: the program's own call, passed on.
                    around_wait(&REAL, |real| unsafe { real($($argument),*) }, $ending)
                }
            }
        )*

        /// The wake-ups source exports these functions, and calls these wrappers in place of the real functions.
        pub fn wrapper_of(name: &core::ffi::CStr) -> Option<usize> {
            let all = [$(($symbol, $function::$function as *const () as usize)),*];
            all.into_iter().find(|&(symbol, _)| symbol == name).map(|(_, wrapper)| wrapper)
        }

        /// Sleeps are called in signal handlers, where `dlsym` is not safe.
        pub fn resolve_real_functions() {
            $($function::REAL.get();)*
        }
    };
}

fn timed_out_if_zero(result: c_int) -> Ending {
    if result == 0 { Ending::TimedOut } else { Ending::Woken }
}

fn timed_out_by_errno(result: c_int) -> Ending {
    // SAFETY: libc gives each thread a valid `errno`.
    let error = (result == -1).then(|| unsafe { *libc::__errno_location() });
    if matches!(error, Some(libc::ETIMEDOUT | libc::EAGAIN)) { Ending::TimedOut } else { Ending::Woken }
}

fn timed_out_with_lock(result: c_int) -> Ending {
    if result == libc::ETIMEDOUT { Ending::TimedOutWithLock } else { Ending::Woken }
}

timed_waits! {
    sleep c"sleep" (seconds) => timed_out_if_zero;
    usleep c"usleep" (microseconds) => timed_out_if_zero;
    nanosleep c"nanosleep" (length, left) => timed_out_if_zero;
    clock_nanosleep c"clock_nanosleep" (clock, flags, length, left) => timed_out_if_zero;
    thrd_sleep c"thrd_sleep" (length, left) => timed_out_if_zero;
    poll c"poll" (descriptors, count, timeout) => timed_out_if_zero;
    __poll_chk c"__poll_chk" (descriptors, count, timeout, bytes) => timed_out_if_zero;
    ppoll c"ppoll" (descriptors, count, timeout, mask) => timed_out_if_zero;
    __ppoll_chk c"__ppoll_chk" (descriptors, count, timeout, mask, bytes) => timed_out_if_zero;
    select c"select" (count, read, write, except, timeout) => timed_out_if_zero;
    pselect c"pselect" (count, read, write, except, timeout, mask) => timed_out_if_zero;
    epoll_wait c"epoll_wait" (epoll, events, count, timeout) => timed_out_if_zero;
    epoll_pwait c"epoll_pwait" (epoll, events, count, timeout, mask) => timed_out_if_zero;
    sigtimedwait c"sigtimedwait" (signals, information, timeout) => timed_out_by_errno;
    sem_timedwait c"sem_timedwait" (semaphore, deadline) => timed_out_by_errno;
    sem_clockwait c"sem_clockwait" (semaphore, clock, deadline) => timed_out_by_errno;
    pthread_cond_clockwait c"pthread_cond_clockwait" (condition, mutex, clock, deadline) => timed_out_with_lock;
}
