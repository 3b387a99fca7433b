//! Allocations and frees, summed by the stack that allocated.
//!
//! They come from the rings of many threads, so they wait until all rings have been emptied, and are then applied in the
//! order of their times. Memory follows the live blocks, and what is written keeps to a budget.

mod blocks;
mod pool;

use crate::time::{MILLISECOND, SECOND, TscCalibration};
use blocks::{Block, Blocks, Ranges};
use pool::{Pool, Site};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use taut_recording::{
    EventEncoder, MemoryKind, MemoryLevel, MemorySite, MemorySnapshot, ProcessId, SnapshotCause, StackId,
    StringId,
};
use taut_wire::arch::PAGE_BYTES;
use taut_wire::record::{self, Freed, TorchTensor, allocation};

/// A level takes about 10 bytes, so this rate is 36 MB an hour.
const LEVELS_PER_SECOND: u64 = 1000;
/// The levels of this long may be written ahead of that rate.
const BURST_NS: u64 = 200 * SECOND;
/// Between two writes lies a thousandth of the run so far, within these bounds.
const PERIOD_NS: [u64; 2] = [10 * MILLISECOND, 250 * MILLISECOND];
/// Past this many, an image's sites are forgotten, and defined again if they recur.
const MAX_SITES: usize = 400_000;

/// What a thread's spans say of an allocation.
#[derive(Clone, Copy, Default)]
pub struct Origin {
    /// Of the forward operator, in a backward pass.
    pub stack: Option<StackId>,
    pub layer: Option<StringId>,
}

pub enum MemoryChange {
    Allocated {
        block: record::Block,
        stack: Option<StackId>,
        /// PyTorch's caching allocator asked for it.
        is_for_tensors: bool,
    },
    /// The block of GPU memory that comes next at this address is for a model.
    Requested {
        address: u64,
        origin: Origin,
    },
    Freed(Freed),
    Tensor {
        tensor: TorchTensor,
        stack: Option<StackId>,
        layer: Option<StringId>,
    },
    /// The process has ended, or has begun another program.
    ImageEnd,
}

/// None for the host's heap.
type PoolKey = Option<(ProcessId, u32)>;

fn pool_of(site: Site) -> PoolKey {
    site.kind.gpu().map(|gpu| (site.process, gpu))
}

#[derive(Default)]
struct Image {
    sites: FxHashMap<MemorySite, Site>,
    heap: Blocks,
    tensors: Blocks,
    mappings: Ranges,
    on_devices: Ranges,
    /// By address.
    requests: FxHashMap<u64, Origin>,
    /// By GPU: the bytes in tensors, and those that PyTorch's allocator has cached.
    allocators: FxHashMap<u32, [u64; 2]>,
    has_tensors: bool,
    has_written_end: bool,
}

impl Image {
    fn site(&mut self, site: MemorySite, encoder: &EventEncoder) -> Site {
        if self.sites.len() >= MAX_SITES {
            self.sites.retain(|known, _| matches!(known.kind, MemoryKind::Cached(_)));
        }
        let define = || Site { id: encoder.interner.define(site), process: site.process, kind: site.kind };
        *self.sites.entry(site).or_insert_with(define)
    }
}

#[derive(Default)]
struct Pools {
    all: BTreeMap<PoolKey, Pool>,
    /// The latest failure of each process, until it is written.
    failures: BTreeMap<ProcessId, MemorySnapshot>,
    has_new_peak: bool,
}

fn levels(live: impl IntoIterator<Item = (Site, u64)>) -> Vec<MemoryLevel> {
    live.into_iter()
        .map(|(site, live_bytes)| MemoryLevel { site: site.id, live_bytes, allocated_bytes: 0 })
        .collect()
}

impl Pools {
    fn change(&mut self, site: Site, time: u64, added: u64, removed: u64) {
        let pool = self.all.entry(pool_of(site)).or_default();
        pool.change(site, time, added, removed);
        self.has_new_peak |= pool.has_new_peak();
    }

    fn free(&mut self, blocks: impl IntoIterator<Item = Block>, time: u64) {
        for block in blocks {
            block.site.inspect(|&site| self.change(site, time, 0, block.weight));
        }
    }

    fn live_in(&self, process: ProcessId) -> Vec<(Site, u64)> {
        let own = self.all.iter().filter(|(key, _)| key.is_none_or(|(own, _)| own == process));
        own.flat_map(|(_, pool)| pool.live_in(process)).collect()
    }

    /// A program that retries in a loop keeps the first failure of each period.
    fn fail(&mut self, site: Site, bytes: u64, time: u64) {
        if self.failures.get(&site.process).is_none_or(|last| time > last.time + PERIOD_NS[0]) {
            let live =
                self.all.get(&pool_of(site)).map(|pool| pool.live_in(site.process)).unwrap_or_default();
            let cause = SnapshotCause::Failure { site: site.id, bytes };
            self.failures.insert(site.process, MemorySnapshot { time, cause, levels: levels(live) });
        }
    }
}

#[derive(Default)]
pub struct MemoryTracker {
    pending: Vec<(u64, ProcessId, MemoryChange)>,
    images: FxHashMap<ProcessId, Image>,
    pools: Pools,
    /// The processes that have ended since the last write.
    ended: Vec<ProcessId>,
    start: u64,
    due: u64,
    /// When the levels that have been written would have been, at the budget's rate.
    paid_until: u64,
}

impl MemoryTracker {
    pub fn new(start: u64) -> Self {
        Self { start, ..Self::default() }
    }

    #[inline]
    pub fn add(&mut self, time: u64, process: ProcessId, change: MemoryChange) {
        self.pending.push((time, process, change));
    }

    #[inline]
    pub fn add_tensor(
        &mut self,
        process: ProcessId,
        tensor: TorchTensor,
        stack: Option<StackId>,
        layer: Option<StringId>,
    ) {
        self.images.entry(process).or_default().has_tensors = true;
        self.pending.push((0, process, MemoryChange::Tensor { tensor, stack, layer }));
    }

    /// Applies the changes up to `horizon`. None that is older is still to come.
    pub fn advance(&mut self, horizon: u64, calibration: TscCalibration, encoder: &mut EventEncoder) {
        let mut pending = std::mem::take(&mut self.pending);
        // The calibration moves a little from round to round, and two of them could swap an allocation and its free.
        for (time, _, change) in &mut pending {
            if let MemoryChange::Tensor { tensor, .. } = change {
                *time = calibration.time_at(tensor.ticks);
            }
        }
        pending.sort_by_key(|&(time, ..)| time);
        for (time, process, change) in pending.drain(..pending.partition_point(|&(time, ..)| time <= horizon))
        {
            if time >= self.due || self.pools.has_new_peak {
                self.write(time, encoder);
            }
            self.apply(time, process, change, encoder);
        }
        self.pending = pending;
        if horizon >= self.due || self.pools.has_new_peak {
            self.write(horizon, encoder);
        }
    }

    fn write(&mut self, now: u64, encoder: &mut EventEncoder) {
        let mut count: u64 = self.pools.all.values_mut().map(|pool| pool.write(encoder)).sum();
        self.pools.has_new_peak = false;
        for failure in std::mem::take(&mut self.pools.failures).into_values() {
            count += failure.levels.len() as u64;
            encoder.memory(&failure);
        }
        for process in self.ended.drain(..).filter(|process| !self.images.contains_key(process)) {
            self.pools.all.retain(|key, pool| {
                pool.forget(process);
                key.is_none_or(|(own, _)| own != process) || !pool.is_empty()
            });
        }
        let period_ns = (now.saturating_sub(self.start) / 1000).clamp(PERIOD_NS[0], PERIOD_NS[1]);
        self.paid_until = self.paid_until.max(now).saturating_add(count * (SECOND / LEVELS_PER_SECOND));
        self.due = now.saturating_add(period_ns).max(self.paid_until.saturating_sub(BURST_NS));
    }

    fn apply(&mut self, time: u64, process: ProcessId, change: MemoryChange, encoder: &mut EventEncoder) {
        let is_end = match change {
            MemoryChange::Freed(Freed { is_at_exit, .. })
            | MemoryChange::Tensor { tensor: TorchTensor { is_at_exit, .. }, .. } => is_at_exit != 0,
            MemoryChange::ImageEnd if !self.images.contains_key(&process) => return,
            MemoryChange::ImageEnd => true,
            MemoryChange::Allocated { .. } | MemoryChange::Requested { .. } => false,
        };
        let (image, pools) = (self.images.entry(process).or_default(), &mut self.pools);
        if is_end && !std::mem::replace(&mut image.has_written_end, true) {
            encoder.memory(&MemorySnapshot {
                time,
                cause: SnapshotCause::End,
                levels: levels(pools.live_in(process)),
            });
        }
        let mut own = InImage { image, pools, process, time, encoder };
        match change {
            MemoryChange::Allocated { is_for_tensors: true, block, .. }
                if block.kind == allocation::DEVICE && own.image.has_tensors =>
            {
                own.image.requests.remove(&block.address);
            }
            MemoryChange::Requested { address, origin } => _ = own.image.requests.insert(address, origin),
            MemoryChange::Allocated { block, stack, .. } => own.allocate(block, stack),
            MemoryChange::Freed(freed) => own.free(freed),
            MemoryChange::Tensor { tensor, stack, layer } => own.tensor(tensor, stack, layer),
            MemoryChange::ImageEnd => {
                pools.live_in(process).into_iter().for_each(|(site, live)| pools.change(site, time, 0, live));
                self.images.remove(&process);
                self.ended.push(process);
            }
        }
    }
}

/// One change to one image.
struct InImage<'a> {
    image: &'a mut Image,
    pools: &'a mut Pools,
    process: ProcessId,
    time: u64,
    encoder: &'a EventEncoder,
}

fn whole_pages(bytes: u64) -> u64 {
    bytes.checked_next_multiple_of(PAGE_BYTES as u64).unwrap_or(bytes)
}

impl InImage<'_> {
    fn site(&mut self, kind: MemoryKind, stack: Option<StackId>, layer: Option<StringId>) -> Site {
        self.image.site(MemorySite { process: self.process, kind, stack, layer }, self.encoder)
    }

    fn allocate(&mut self, new: record::Block, stack: Option<StackId>) {
        let (record::Block { address, bytes, weight, replaces: [old, old_bytes], .. }, time) =
            (new, self.time);
        let kind = match new.kind {
            allocation::DEVICE => MemoryKind::Device(new.device),
            allocation::RESERVATION => MemoryKind::Reservation,
            allocation::REMAPPING => {
                let Some(replaced) = self.image.mappings.containing(old).copied() else { return };
                self.free(Freed {
                    kind: allocation::MAPPING,
                    address: old,
                    bytes: old_bytes,
                    ..Freed::default()
                });
                replaced.site.map_or(MemoryKind::Heap, |site| site.kind)
            }
            _ => MemoryKind::Heap,
        };
        let origin = (new.kind == allocation::DEVICE).then(|| self.image.requests.remove(&address));
        let origin = origin.flatten().unwrap_or_default();
        let site = (weight > 0).then(|| self.site(kind, origin.stack.or(stack), origin.layer));
        if address == 0 {
            return site.into_iter().for_each(|site| self.pools.fail(site, bytes, time));
        }
        // What is still at the address was freed unseen, or its free is on its way.
        let block = Block { site, bytes, weight, since: time };
        match new.kind {
            allocation::HEAP => self.pools.free(self.image.heap.insert(address, block), time),
            own => {
                let (ranges, bytes) = match own {
                    allocation::DEVICE => (&mut self.image.on_devices, bytes),
                    _ => (&mut self.image.mappings, whole_pages(bytes)),
                };
                self.pools.free(ranges.cut(address, bytes, u64::MAX), time);
                ranges.insert(address, Block { bytes, ..block });
            }
        }
        site.inspect(|&site| self.pools.change(site, time, weight, 0));
    }

    fn free(&mut self, Freed { kind, address, bytes, .. }: Freed) {
        let (image, time) = (&mut *self.image, self.time);
        match kind {
            allocation::DEVICE => self.pools.free(image.on_devices.cut(address, bytes, time), time),
            allocation::MAPPING => {
                self.pools.free(image.mappings.cut(address, whole_pages(bytes), time), time)
            }
            allocation::WHOLE_DEVICE => {
                self.pools.free(image.on_devices.remove_all(MemoryKind::Device(address as u32)), time)
            }
            _ if image.heap.get(&address).is_some_and(|block| block.since > time) => {}
            _ => self.pools.free(image.heap.remove(&address), time),
        }
    }

    fn tensor(&mut self, tensor: TorchTensor, stack: Option<StackId>, layer: Option<StringId>) {
        let (TorchTensor { device, address, bytes, reserved, .. }, time) = (tensor, self.time);
        self.image.has_tensors = true;
        let site = (bytes > 0).then(|| self.site(MemoryKind::Tensor(device), stack, layer));
        let (old, added) = match site {
            _ if address == 0 => (None, 0),
            Some(_) => {
                (self.image.tensors.insert(address, Block { site, bytes, weight: bytes, since: time }), bytes)
            }
            None => (self.image.tensors.remove(&address), 0),
        };
        let cache = self.site(MemoryKind::Cached(device), None, None);
        let [in_tensors, cached] = self.image.allocators.entry(device).or_default();
        *in_tensors = in_tensors.saturating_add(added).saturating_sub(old.map_or(0, |old| old.bytes));
        let before = std::mem::replace(cached, reserved.saturating_sub(*in_tensors));
        // The cache changes first, so that a peak has it.
        self.pools.change(cache, time, *cached, before);
        self.pools.free(old, time);
        match site {
            Some(site) if address == 0 => self.pools.fail(site, bytes, time),
            Some(site) => self.pools.change(site, time, bytes, 0),
            None => {}
        }
    }
}
