//! CUPTI serves one client. When the program starts a profiler of its own, such as `torch.profiler`,
//! that profiler is what the user asked for. So Taut releases CUPTI, and the recording says when.

use super::cupti::{self, Status};
use crate::sys::loader;
use crate::thread::trace;
use core::ffi::{CStr, c_void};
use core::sync::atomic::{AtomicBool, Ordering};

const NOT_INITIALIZED: Status = 15;

static PROGRAM_USES_CUPTI: AtomicBool = AtomicBool::new(false);

pub fn program_uses_cupti() -> bool {
    PROGRAM_USES_CUPTI.load(Ordering::Relaxed)
}

/// # Safety
/// `F` is the type of the CUPTI function called `name`.
unsafe fn hand_over_for<F: Copy>(name: &CStr) -> Option<F> {
    PROGRAM_USES_CUPTI.store(true, Ordering::Relaxed);
    if super::stop() {
        trace::warn(
            b"the program started a CUPTI profiler of its own (such as torch.profiler), which gets all of \
              its data. Taut has no CUDA calls or GPU work of this process from then on",
        );
    }
    // SAFETY: the caller's promise. A CUPTI that came with a plug-in is not in the global scope.
    unsafe { loader::function(libc::RTLD_NEXT, name).or_else(|| cupti::programs_own()?.function(name)) }
}

macro_rules! first_calls_of_a_profiler {
    ($($function:ident = $symbol:literal ($($argument:ident),*);)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $function($($argument: *mut c_void),*) -> Status {
            // SAFETY: the program's own call, passed on. All of its arguments are pointers.
            unsafe {
                let real = hand_over_for::<unsafe extern "C" fn($($argument: *mut c_void),*) -> Status>($symbol);
                real.map_or(NOT_INITIALIZED, |real| real($($argument),*))
            }
        }
    )*};
}

first_calls_of_a_profiler! {
    cuptiSubscribe = c"cuptiSubscribe" (subscriber, callback, data);
    cuptiSubscribe_v2 = c"cuptiSubscribe_v2" (subscriber, callback, data, parameters);
    cuptiActivityRegisterCallbacks = c"cuptiActivityRegisterCallbacks" (requested, completed);
    cuptiActivityRegisterTimestampCallback = c"cuptiActivityRegisterTimestampCallback" (clock);
}
