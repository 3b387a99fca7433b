//! The program's `errno`.

use core::ffi::c_int;

/// Converts a raw system call's result to libc's convention: -1, with the error in `errno`.
pub fn as_libc_returns(result: i64) -> i64 {
    if !(-4095..0).contains(&result) {
        return result;
    }
    // SAFETY: libc gives each thread a valid `errno` for its whole life.
    unsafe { *libc::__errno_location() = -result as c_int };
    -1
}

#[cfg(feature = "heap")]
pub fn errno() -> c_int {
    // SAFETY: libc gives each thread a valid `errno` for its whole life.
    unsafe { *libc::__errno_location() }
}

pub fn keeping_errno<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: libc gives each thread a valid `errno` for its whole life.
    unsafe {
        let errno = libc::__errno_location();
        let saved = *errno;
        let result = work();
        *errno = saved;
        result
    }
}
