//! Counting the events of threads that could get no ring.

use super::arena;
use core::sync::atomic::{AtomicUsize, Ordering};
use taut_wire::loss::RingFailure;

/// Why a thread of this process last went without a ring.
static RING_FAILURE: AtomicUsize = AtomicUsize::new(0);

pub fn note_ring_failure(failure: RingFailure) {
    RING_FAILURE.store(failure as usize, Ordering::Relaxed);
}

#[cold]
pub fn count_lost_without_ring() {
    arena::get()
        .and_then(|arena| arena.control.lost_without_ring.get(RING_FAILURE.load(Ordering::Relaxed)))
        .map(|counter| counter.fetch_add(1, Ordering::Relaxed));
}
