//! Telling the collector what the agent had to leave out. The collector has a warning for each omission.

use core::sync::atomic::{AtomicPtr, AtomicU32, Ordering};
use taut_wire::loss::Omission;

static BITS: AtomicPtr<AtomicU32> = AtomicPtr::new(core::ptr::null_mut());

/// Omissions are ignored until this function names the word that collects them.
pub fn report_to(bits: &'static AtomicU32) {
    BITS.store(core::ptr::from_ref(bits).cast_mut(), Ordering::Release);
}

pub fn note(omission: Omission) {
    // SAFETY: null, or the static reference that `report_to` stored.
    if let Some(bits) = unsafe { BITS.load(Ordering::Acquire).as_ref() } {
        bits.fetch_or(omission.bit(), Ordering::Relaxed);
    }
}
