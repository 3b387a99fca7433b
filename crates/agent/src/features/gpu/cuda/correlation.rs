//! Correlation ids that stay unique if CUPTI is finalised and starts to count anew.

use core::sync::atomic::{AtomicU32, Ordering::SeqCst};

/// Above the ids that calls of other threads can have had.
const MARGIN: u32 = 1 << 12;

/// CUPTI's id of the call in which it was finalised, until another call has been recorded.
static LAST_ID: AtomicU32 = AtomicU32::new(0);
static OFFSET: AtomicU32 = AtomicU32::new(0);

#[inline(always)]
pub fn unique(id: u32) -> u32 {
    id.wrapping_add(OFFSET.load(SeqCst))
}

pub fn note_last(id: u32) {
    LAST_ID.store(id, SeqCst);
}

pub fn note_recorded(id: u32) {
    if let last @ 1.. = LAST_ID.swap(0, SeqCst)
        && id <= last.saturating_add(MARGIN)
    {
        OFFSET.fetch_add(last.wrapping_add(MARGIN), SeqCst);
    }
}
