//! An interpreter that the program loads with `dlopen`. The threads that exist by then have no timers.

use crate::features::{python, sampling};
use crate::sys::loader::find_binary;
use crate::sys::{self, Stack};
use core::ffi::{c_int, c_void};

/// `code` lies in the interpreter, whose constructors have not run.
pub fn on_load(code: usize) {
    python::on_late_load(code);
    if !sampling::start_late() {
        return;
    }
    start_timer();
    find_binary(|binary| {
        binary.range().contains(&code).then_some(())?;
        let import = binary.imports().find(|import| import.symbol() == c"pthread_setspecific")?;
        // SAFETY: the wrapper passes the call on.
        unsafe { binary.rebind(&import, set_thread_value as *const () as usize) };
        Some(())
    });
}

fn start_timer() {
    if sampling::has_timers()
        && !sampling::is_thread_timed()
        && let Some(stack) = Stack::of_this_thread()
    {
        stack.remember();
        sampling::start_thread(stack);
    }
}

/// Python calls this as it gives a thread a state.
unsafe extern "C" fn set_thread_value(key: libc::pthread_key_t, value: *const c_void) -> c_int {
    if !value.is_null() {
        sys::keeping_errno(start_timer);
    }
    // SAFETY: the program's own call, passed on.
    unsafe { libc::pthread_setspecific(key, value) }
}
