//! What the wrappers of all allocators do around a call, and the set of the sampled blocks that are live.
//!
//! Nearly every call takes the inlined path: a subtraction for an allocation, and one look at a filter for a free.

use crate::features::allocations::{self, AddressSet, Sampler};
use crate::ring::arena;
use crate::sys;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU8};
use taut_wire::Features;
use taut_wire::record::{Block, allocation};

const FILTER_BITS: u32 = 20;

static HAS_STARTED: AtomicBool = AtomicBool::new(false);
static SAMPLED: AddressSet = AddressSet::new();
/// How many sampled blocks have each index. A count that has reached its limit stays there.
static FILTER: [AtomicU8; 1 << FILTER_BITS] = [const { AtomicU8::new(0) }; 1 << FILTER_BITS];

pub fn start() {
    HAS_STARTED.store(true, Relaxed);
}

#[inline(always)]
pub fn is_on() -> bool {
    HAS_STARTED.load(Relaxed) && arena::is_known_to_record(Features::HEAP)
}

/// Neighbouring blocks share a cache line of the filter. Large blocks differ only in their high bits.
#[inline(always)]
fn count_of(address: usize) -> &'static AtomicU8 {
    let [first, ..] = &FILTER;
    FILTER.get((address >> 6 ^ address >> 26) % (1 << FILTER_BITS)).unwrap_or(first)
}

#[inline(always)]
pub fn may_be_sampled(address: usize) -> bool {
    count_of(address).load(Relaxed) != 0
}

fn remember(address: usize) -> bool {
    // An earlier block at the address may have been freed unseen.
    forget(address);
    let has_room = SAMPLED.insert(address);
    if has_room {
        let _ = count_of(address).fetch_update(Relaxed, Relaxed, |count| count.checked_add(1));
    }
    has_room
}

/// If the block is a sampled one, returns the time of its free.
fn forget(address: usize) -> Option<u64> {
    (may_be_sampled(address) && SAMPLED.remove(address)).then_some(())?;
    let fewer = |count: u8| count.checked_sub(1).filter(|_| count < u8::MAX);
    let _ = count_of(address).fetch_update(Relaxed, Relaxed, fewer);
    Some(sys::monotonic_ns())
}

fn send_free(address: usize, time: u64) {
    allocations::send_free(allocation::HEAP, [address as u64, 0], time);
}

/// Call it before the real function.
#[inline(always)]
pub fn note_free(address: usize) {
    forget(address).inspect(|&time| send_free(address, time));
}

/// For a call that has returned `address`, or 0 for want of memory.
#[inline(never)]
pub fn note_allocation(address: usize, bytes: usize) {
    let (stream, kind) = (Sampler::stream_of(bytes), allocation::HEAP);
    Sampler::with(|sampler| {
        let is_failure = address == 0 && !sampler.is_nested();
        let weight = if is_failure { bytes as u64 } else { sampler.weigh(stream, bytes) };
        if weight > 0 && is_on() && (is_failure || remember(address)) {
            let block =
                Block { kind, address: address as u64, bytes: bytes as u64, weight, ..Block::default() };
            sampler.take_sample(stream, || allocations::send_block(block));
        }
    });
}

/// As [`note_allocation`], but inlined for the common case.
#[inline(always)]
pub fn allocated(address: usize, bytes: usize) -> usize {
    if address == 0 || !Sampler::with(|sampler| sampler.skips(bytes)) {
        note_allocation(address, bytes);
    }
    address
}

/// `real` moves the block at `old` and returns its address. If it fails, the block stays.
#[inline(always)]
pub fn reallocate(old: usize, bytes: usize, real: impl FnOnce() -> usize) -> usize {
    let (freed_at, new) = (forget(old), real());
    match freed_at {
        Some(_) if new == 0 && bytes > 0 => _ = remember(old),
        Some(time) => send_free(old, time),
        None => {}
    }
    allocated(new, bytes)
}
