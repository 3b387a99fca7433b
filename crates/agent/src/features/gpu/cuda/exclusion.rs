//! Keeps flushing CUPTI, switching it and releasing it from overlapping.

use super::cupti::Cupti;
use crate::sys;
use crate::thread::helper::TIMEOUT_NS;
use core::sync::atomic::{AtomicU32, Ordering::SeqCst};

static IS_BUSY: AtomicU32 = AtomicU32::new(0);

/// None if another thread is at it, or if Taut no longer holds CUPTI.
pub fn unless_busy<T>(work: impl FnOnce(&Cupti) -> T) -> Option<T> {
    (IS_BUSY.swap(1, SeqCst) == 0).then_some(())?;
    let result = super::active().map(work);
    IS_BUSY.store(0, SeqCst);
    sys::wake_all(&IS_BUSY);
    result
}

pub fn wait_until_idle() {
    sys::wait_while(&IS_BUSY, 1, TIMEOUT_NS);
}
