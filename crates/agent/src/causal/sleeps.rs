//! The calls that can end because a time has passed, and not because another thread did something.

use super::around_wait;
use crate::system::Next;
use core::ffi::c_int;

macro_rules! timed_waits {
    ($($function:ident $symbol:literal ($($argument:ident),*) => $has_timed_out:expr;)*) => {
        $(
            mod $function {
                use super::*;

                // SAFETY: each argument is an integer or a pointer, so it travels in one register.
                pub static REAL: Next<unsafe extern "C" fn($($argument: usize),*) -> c_int> = unsafe { Next::new($symbol) };

                #[unsafe(no_mangle)]
                unsafe extern "C" fn $function($($argument: usize),*) -> c_int {
                    // SAFETY: the program's own call, passed on.
                    around_wait(&REAL, |real| unsafe { real($($argument),*) }, $has_timed_out)
                }
            }
        )*

        /// Sleeps are called in signal handlers, where `dlsym` is not safe.
        pub fn find_real_ones() {
            $($function::REAL.get();)*
        }
    };
}

fn fails_by_timeout(result: c_int) -> bool {
    // SAFETY: libc gives each thread a valid `errno`.
    result == -1 && unsafe { *libc::__errno_location() } == libc::ETIMEDOUT
}

timed_waits! {
    sleep c"sleep" (seconds) => |_| true;
    usleep c"usleep" (microseconds) => |result| result == 0;
    nanosleep c"nanosleep" (length, left) => |result| result == 0;
    clock_nanosleep c"clock_nanosleep" (clock, flags, length, left) => |result| result == 0;
    poll c"poll" (descriptors, count, timeout) => |result| result == 0;
    ppoll c"ppoll" (descriptors, count, timeout, mask) => |result| result == 0;
    select c"select" (count, read, write, except, timeout) => |result| result == 0;
    pselect c"pselect" (count, read, write, except, timeout, mask) => |result| result == 0;
    epoll_wait c"epoll_wait" (epoll, events, count, timeout) => |result| result == 0;
    epoll_pwait c"epoll_pwait" (epoll, events, count, timeout, mask) => |result| result == 0;
    sem_timedwait c"sem_timedwait" (semaphore, deadline) => fails_by_timeout;
    sem_clockwait c"sem_clockwait" (semaphore, clock, deadline) => fails_by_timeout;
    pthread_cond_clockwait c"pthread_cond_clockwait" (condition, mutex, clock, deadline) => |result| result == libc::ETIMEDOUT;
}
