//! Which thunk stands for which return address. An entry is never removed, so the table needs no lock.

use crate::arch::patching;
use crate::ring::channel::Channel;
use crate::sys;
use core::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use taut_wire::arch::thunk;
use taut_wire::record::ReturnSite;

pub const INDEX_BITS: u32 = thunk::COUNT.ilog2();
pub const SLOTS: usize = 4 * thunk::COUNT;

/// Each entry holds a return address, and below it the index of its thunk. Nearby addresses get nearby slots.
pub static SITES: [AtomicU64; SLOTS] = [const { AtomicU64::new(0) }; SLOTS];
static THUNKS_TAKEN: AtomicUsize = AtomicUsize::new(0);

/// None once the thunks have run out. `channel` tells the collector of a new thunk, so that it can unwind
/// past the thunk.
pub fn thunk_for(address: usize, channel: &Channel) -> Option<usize> {
    let key = (address as u64) << INDEX_BITS;
    (key != 0 && key >> INDEX_BITS == address as u64).then_some(())?;
    let mut made = None;
    for slot in (address / 8..).take(SLOTS).filter_map(|slot| SITES.get(slot % SLOTS)) {
        let mut entry = slot.load(Ordering::Acquire);
        if entry == 0 {
            let ours = key | *made.insert(made.or_else(|| make(address, channel))?) as u64;
            entry = slot.compare_exchange(0, ours, Ordering::AcqRel, Ordering::Acquire).err().unwrap_or(ours);
        }
        if entry ^ key < thunk::COUNT as u64 {
            return Some(patching::thunk_address((entry ^ key) as usize));
        }
    }
    None
}

fn make(address: usize, channel: &Channel) -> Option<usize> {
    let index = Some(THUNKS_TAKEN.fetch_add(1, Ordering::Relaxed)).filter(|&index| index < thunk::COUNT)?;
    // SAFETY: the index is in range, and was given out just now.
    unsafe { patching::set_return_address(index, address) };
    let thunk = patching::thunk_address(index) as u64;
    channel.exclusively(|| {
        channel.send(&ReturnSite { time: sys::monotonic_ns(), thunk, address: address as u64 }, &[])
    });
    Some(index)
}
