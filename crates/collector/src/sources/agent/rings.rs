//! Finding the rings that agents have claimed, emptying them, and freeing those whose encoder is gone.

use super::arena::Arena;
use crate::os::{clock, is_alive};
use memmap2::{MmapOptions, MmapRaw};
use rustc_hash::FxHashMap;
use rustix::fs::FallocateFlags;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use taut_ingest::input::RingBatch;
use taut_ingest::time::MILLISECOND;
use taut_wire::ring::{Ring, RingKind, Slot, state};
use taut_wire::wrapped::BlockingCall;

const REAP_PERIOD_NS: u64 = 100 * MILLISECOND;

struct OpenRing {
    memory: MmapRaw,
    kind: RingKind,
    pid: u32,
    image: u32,
    tail: u64,
    lost: u64,
    waited_ns: u64,
    blocking_call: BlockingCall,
    is_orphaned: bool,
    is_corrupt: bool,
}

/// The rings in use, each mapped only while it is.
pub struct Rings<'a> {
    arena: &'a Arena,
    open: BTreeMap<usize, OpenRing>,
    last_reap: u64,
}

impl<'a> Rings<'a> {
    pub fn new(arena: &'a Arena) -> Self {
        Self { arena, open: BTreeMap::new(), last_reap: 0 }
    }

    fn discover(&mut self) {
        let layout = self.arena.layout;
        for (index, slot) in self.arena.used_slots().iter().enumerate() {
            if slot.state.load(Ordering::Acquire) == state::UNUSED || self.open.contains_key(&index) {
                continue;
            }
            let place =
                MmapOptions::new().offset(layout.ring_offset(index) as u64).len(layout.ring_bytes).clone();
            // A ring that cannot be mapped fills up, and its encoder counts what it drops.
            let Ok(memory) = place.map_raw(&self.arena.shared.file) else { continue };
            let kind = if slot.kind.load(Ordering::Relaxed) == RingKind::Trace as u32 {
                RingKind::Trace
            } else {
                RingKind::Process
            };
            let (pid, image) = (slot.pid.load(Ordering::Relaxed), slot.image.load(Ordering::Relaxed));
            let open = OpenRing {
                memory,
                kind,
                pid,
                image,
                tail: 0,
                lost: 0,
                waited_ns: 0,
                blocking_call: BlockingCall::default(),
                is_orphaned: false,
                is_corrupt: false,
            };
            self.open.insert(index, open);
        }
    }

    /// Notes the rings whose process has died or has begun another program.
    pub fn reap(&mut self, now: u64) {
        if now - self.last_reap < REAP_PERIOD_NS {
            return;
        }
        self.last_reap = now;
        let mut living_image = FxHashMap::default();
        for open in self.open.values() {
            let newest = living_image.entry(open.pid).or_insert_with(|| is_alive(open.pid).then_some(0));
            *newest = newest.map(|newest| open.image.max(newest));
        }
        self.open
            .values_mut()
            .for_each(|open| open.is_orphaned |= living_image[&open.pid] != Some(open.image));
    }

    pub fn drain(&mut self, kind: RingKind, mut deliver: impl FnMut(RingBatch)) {
        self.discover();
        let (arena, slots) = (self.arena, self.arena.used_slots());
        self.open.retain(|&index, open| {
            let Some(slot) = slots.get(index).filter(|_| open.kind == kind) else { return true };
            let is_last = open.is_orphaned || slot.state.load(Ordering::Acquire) == state::CLOSED;
            if let Some(batch) = open.drain(index, slot, is_last) {
                deliver(batch);
            }
            if is_last {
                let (offset, bytes) =
                    (arena.layout.ring_offset(index) as u64, arena.layout.ring_bytes as u64);
                let _ = rustix::fs::fallocate(
                    &arena.shared.file,
                    FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE,
                    offset,
                    bytes,
                );
                slot.free();
            }
            !is_last
        });
    }
}

impl OpenRing {
    fn drain(&mut self, index: usize, slot: &Slot, is_last: bool) -> Option<RingBatch> {
        // SAFETY: the mapping is aligned and this long, and both sides access it only as atomics.
        let words = unsafe {
            std::slice::from_raw_parts(self.memory.as_ptr().cast::<AtomicU64>(), self.memory.len() / 8)
        };
        let mut copied: Vec<[u8; 8]> = Vec::new();
        let copy = |run: &[AtomicU64]| {
            // SAFETY: the writer leaves published words alone until they are drained, and any bytes will do. Copying
            // them one at a time would limit the rate of events.
            copied.extend_from_slice(unsafe { std::slice::from_raw_parts(run.as_ptr().cast(), run.len()) })
        };
        let is_corrupt = !self.is_corrupt && Ring { slot, words }.drain(&mut self.tail, copy).is_err();
        self.is_corrupt |= is_corrupt;
        let growth = |counter: &AtomicU64, seen: &mut u64| {
            let total = counter.load(Ordering::Relaxed);
            total.saturating_sub(std::mem::replace(seen, total))
        };
        let (lost, waited_ns) =
            (growth(&slot.lost, &mut self.lost), growth(&slot.waited_ns, &mut self.waited_ns));
        let blocking_call = slot.blocking_call();
        let has_news = std::mem::replace(&mut self.blocking_call, blocking_call) != blocking_call;
        (!copied.is_empty() || has_news || lost > 0 || waited_ns > 0 || is_last || is_corrupt).then(|| {
            RingBatch {
                slot: index,
                pid: self.pid,
                image: self.image,
                bytes: copied.into_flattened(),
                ticks: clock::ticks(),
                lost,
                waited_ns,
                blocking_call,
                is_corrupt,
                is_last,
            }
        })
    }
}
