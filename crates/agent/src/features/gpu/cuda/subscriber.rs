//! Taut's subscription to CUPTI's callbacks.

use super::cupti::Cupti;
use core::ffi::c_void;
use core::ptr::null_mut;
use core::sync::atomic::{AtomicPtr, Ordering};

/// CUPTI's handle, or null.
pub static HANDLE: AtomicPtr<c_void> = AtomicPtr::new(null_mut());

pub fn unsubscribe(cupti: &Cupti) {
    let handle = HANDLE.swap(null_mut(), Ordering::AcqRel);
    if !handle.is_null() {
        // SAFETY: the handle is CUPTI's own.
        unsafe { (cupti.unsubscribe)(handle) };
    }
}

/// Call it in the callback for a call's exit, as NVIDIA advises. It also ends the subscription.
pub fn finalise(cupti: &Cupti) {
    HANDLE.store(null_mut(), Ordering::Release);
    // SAFETY: it takes no arguments.
    unsafe { (cupti.finalise)() };
}
