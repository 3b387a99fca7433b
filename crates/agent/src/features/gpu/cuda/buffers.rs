//! Activity buffers, kept for reuse: a fresh buffer costs the launching thread a fault for each page.

use crate::sys::memory;
use core::ptr::{NonNull, null_mut};
use core::sync::atomic::{AtomicPtr, Ordering};

/// CUPTI hands a buffer over only when all of its work has ended, so small buffers arrive sooner.
pub const BYTES: usize = 256 << 10;

static SPARES: [AtomicPtr<u8>; 64] = [const { AtomicPtr::new(null_mut()) }; 64];

pub fn take() -> Option<NonNull<u8>> {
    let spare = SPARES.iter().find_map(|spare| NonNull::new(spare.swap(null_mut(), Ordering::Acquire)));
    spare.or_else(|| Some(memory::map_zeroed(BYTES)?.cast()))
}

/// # Safety
/// `buffer` is null, or came from [`take`] and is no longer used.
pub unsafe fn give_back(buffer: *mut u8) {
    let keep = |spare: &AtomicPtr<u8>| {
        spare.compare_exchange(null_mut(), buffer, Ordering::Release, Ordering::Relaxed).is_ok()
    };
    if !buffer.is_null() && !SPARES.iter().any(keep) {
        // SAFETY: the caller's promise.
        unsafe { memory::unmap(buffer.cast(), BYTES) };
    }
}
