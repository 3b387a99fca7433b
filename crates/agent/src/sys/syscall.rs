//! The one way in which the agent makes a system call. It leaves `errno` alone, cannot cancel the thread, and skips
//! a call that the program's seccomp filter would not allow.

use super::seccomp;
use crate::arch;

/// The result of a call that was skipped. No error has this number.
pub const FORBIDDEN: i64 = -4096;

/// Returns the result, or the error's number negated, or [`FORBIDDEN`].
///
/// # Safety
/// As for the call with that number.
#[inline(never)]
pub unsafe fn call(number: i64, given: &[usize]) -> i64 {
    let arguments = core::array::from_fn(|index| given.get(index).copied().unwrap_or(0));
    match seccomp::allows(number, &arguments) {
        // SAFETY: the caller's promise.
        true => unsafe { arch::system_call(number, arguments) },
        false => FORBIDDEN,
    }
}

/// [`call`], with libc's name for the number, and integers or raw pointers for arguments.
macro_rules! syscall {
    ($name:ident $(, $argument:expr)* $(,)?) => {
        $crate::sys::syscall::call(libc::$name, &[$($argument as usize),*])
    };
}
pub(crate) use syscall;
