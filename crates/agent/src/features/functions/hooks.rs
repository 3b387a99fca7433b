//! The ids of functions built with `-finstrument-functions`, whose hooks name them by address.

use crate::sys::memory;
use core::sync::atomic::{AtomicPtr, AtomicU64, Ordering};
use taut_wire::probe::MAX_FUNCTIONS;

const ID_BITS: u32 = MAX_FUNCTIONS.ilog2();
const SLOTS: usize = 2 * MAX_FUNCTIONS;

/// Each entry holds the low bits of an address, and below them an id.
/// The table is large, so it is mapped only in a process that has such functions.
static IDS: AtomicPtr<[AtomicU64; SLOTS]> = AtomicPtr::new(core::ptr::null_mut());

/// The function's slot, or else a free slot.
fn slot_of(function: usize) -> Option<&'static AtomicU64> {
    // SAFETY: null, or a mapping of that size that stays.
    let ids = unsafe { IDS.load(Ordering::Acquire).as_ref() }?;
    (function / 16..).take(SLOTS).filter_map(|slot| ids.get(slot % SLOTS)).find(|slot| {
        let entry = slot.load(Ordering::Relaxed);
        entry == 0 || (entry ^ (function as u64) << ID_BITS) < MAX_FUNCTIONS as u64
    })
}

pub fn add(function: usize, id: u32) {
    if IDS.load(Ordering::Relaxed).is_null() {
        memory::map_zeroed(8 * SLOTS).inspect(|ids| IDS.store(ids.as_ptr().cast(), Ordering::Release));
    }
    slot_of(function)
        .inspect(|slot| slot.store((function as u64) << ID_BITS | u64::from(id), Ordering::Relaxed));
}

pub fn id_of(function: usize) -> Option<u32> {
    Some(slot_of(function)?.load(Ordering::Relaxed) as u32 % MAX_FUNCTIONS as u32).filter(|&id| id != 0)
}
