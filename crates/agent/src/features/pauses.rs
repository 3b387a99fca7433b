//! Telling the collector when to pause and resume. The agent writes its events regardless, and the collector filters
//! them.

use crate::ring::arena;
use crate::sys;
use crate::thread::{self, FeatureState, Name, Place, Thread};
use core::cell::Cell;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use taut_wire::Features;
use taut_wire::hash::name_key;
use taut_wire::record::{PauseRequest, pause_request};

/// The ids of the chosen ranges that are open. Zero is a free entry. While the table is full, further ranges are
/// ignored.
static OPEN_RANGES: [AtomicU64; 64] = [const { AtomicU64::new(0) }; 64];

/// The outermost chosen region that is open on a thread: one more than its family, and its depth. Zeros if none is.
struct ChosenRegion(Cell<(u8, u32)>);

// SAFETY: all zero is valid, every field is in a cell, and no other type has this place.
unsafe impl FeatureState for ChosenRegion {
    const PLACE: Place = Place::PAUSES;
}

/// `kind` is one of [`pause_request`].
pub fn send(kind: u8) {
    if let Some(thread) = arena::get().and_then(|_| thread::current()) {
        thread.send_process_message(
            &PauseRequest { time: sys::monotonic_ns(), ticks: arena::ticks(), kind },
            &[],
        );
    }
}

#[inline(always)]
fn watches_regions() -> bool {
    arena::is_known_to_record(Features::CHOSEN_REGIONS)
}

pub fn on_region_begin(thread: &Thread, family: u8, name: Name) {
    let ChosenRegion(chosen) = thread.feature();
    if chosen.get().0 == 0 && is_chosen(name) {
        chosen.set((family + 1, thread.trace.depth(family).get()));
        send(pause_request::ENTER);
    }
}

/// `depth` is how many regions of the family stay open.
pub fn on_region_end(thread: &Thread, family: u8, depth: u32) {
    if thread.feature::<ChosenRegion>().0.get() == (family + 1, depth) {
        leave_chosen_region(thread);
    }
}

pub fn leave_chosen_region(thread: &Thread) {
    if thread.feature::<ChosenRegion>().0.take().0 != 0 {
        send(pause_request::LEAVE);
    }
}

/// Whether the user asked to record only inside regions of this name.
fn is_chosen(name: Name) -> bool {
    arena::get().filter(|_| watches_regions()).is_some_and(|arena| {
        let keys = arena.control.chosen_regions.iter().map(|key| key.load(Relaxed));
        let own = name_key(name.bytes());
        keys.take_while(|&key| key != 0).any(|key| key == own)
    })
}

fn exchange_range(old: u64, new: u64) -> bool {
    OPEN_RANGES.iter().any(|range| range.compare_exchange(old, new, Relaxed, Relaxed).is_ok())
}

pub fn on_range_start(id: u64, name: Name) {
    if is_chosen(name) && exchange_range(0, id) {
        send(pause_request::ENTER);
    }
}

pub fn on_range_stop(id: u64) {
    if watches_regions() && id != 0 && exchange_range(id, 0) {
        send(pause_request::LEAVE);
    }
}
