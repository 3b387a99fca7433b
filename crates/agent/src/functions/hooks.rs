//! The ids of functions built with `-finstrument-functions`, whose hooks name them by address.

use core::sync::atomic::{AtomicU64, Ordering};
use taut_wire::probe::MAX_FUNCTIONS;

const ID_BITS: u32 = MAX_FUNCTIONS.ilog2();
const SLOTS: usize = 2 * MAX_FUNCTIONS;

/// Each the low bits of an address above an id.
static IDS: [AtomicU64; SLOTS] = [const { AtomicU64::new(0) }; SLOTS];

/// The function's slot, or else a free one.
fn slot_of(function: usize) -> Option<&'static AtomicU64> {
    (function / 16..).take(SLOTS).filter_map(|slot| IDS.get(slot % SLOTS)).find(|slot| {
        let entry = slot.load(Ordering::Relaxed);
        entry == 0 || (entry ^ (function as u64) << ID_BITS) < MAX_FUNCTIONS as u64
    })
}

pub fn add(function: usize, id: u32) {
    slot_of(function)
        .inspect(|slot| slot.store((function as u64) << ID_BITS | u64::from(id), Ordering::Relaxed));
}

pub fn id_of(function: usize) -> Option<u32> {
    Some(slot_of(function)?.load(Ordering::Relaxed) as u32 % MAX_FUNCTIONS as u32).filter(|&id| id != 0)
}
