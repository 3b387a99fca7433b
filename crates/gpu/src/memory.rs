//! A process's allocations through a GPU's runtime, as marks and as the amount in use.

use crate::paging::Devices;
use rustc_hash::FxHashMap;
use taut_recording::{
    ADDRESS_ATTRIBUTE, BYTES_ATTRIBUTE, Category, Clock, Counter, Detail, EventEncoder, Link, Mark,
    ProcessId, Series, SeriesId, Track, TrackId, TrackKind,
};

pub const DEVICE: &str = "device";

#[derive(Clone)]
pub struct Allocation {
    pub time: u64,
    /// For memory of another kind than [`DEVICE`], the device on whose track it is shown.
    pub device: u32,
    pub kind: String,
    pub address: u64,
    pub bytes: u64,
    pub is_free: bool,
}

pub struct Memory {
    process: ProcessId,
    /// By device and kind of memory: the track, the counter, and the bytes in use.
    pools: FxHashMap<(u32, String), (TrackId, SeriesId, u64)>,
    /// The live allocations by address, since AMD reports only the address of what is freed.
    live: FxHashMap<u64, Allocation>,
}

impl Memory {
    pub fn new(process: ProcessId) -> Self {
        Self { process, pools: FxHashMap::default(), live: FxHashMap::default() }
    }

    pub fn write(
        &mut self,
        mut allocation: Allocation,
        link: Option<Link>,
        devices: Devices,
        encoder: &mut EventEncoder,
    ) {
        let Allocation { time, address, is_free, .. } = allocation;
        match is_free {
            true => allocation = self.live.remove(&address).unwrap_or(allocation),
            false => drop(self.live.insert(address, allocation.clone())),
        }
        let (Allocation { device, kind, bytes, .. }, process) = (allocation, self.process);
        let (track, series, in_use) = self.pools.entry((device, kind.clone())).or_insert_with(|| {
            let name =
                if kind == DEVICE { format!("GPU {device} memory") } else { format!("GPU {kind} memory") };
            let series = Series {
                name: encoder.interner.string(&name),
                unit: encoder.interner.string("bytes"),
                process: Some(process),
            };
            let kind = TrackKind::Memory(devices(device, encoder));
            (
                encoder.interner.define(Track { process, kind, clock: Clock::Monotonic }),
                encoder.interner.define(series),
                0,
            )
        });
        *in_use = if is_free { in_use.saturating_sub(bytes) } else { in_use.saturating_add(bytes) };
        encoder.counter(&Counter { series: *series, time, value: *in_use as f64 });
        let name =
            encoder.interner.string(&format!("{} {kind} memory", if is_free { "free" } else { "allocate" }));
        let attributes = vec![
            (encoder.interner.string(BYTES_ATTRIBUTE), bytes),
            (encoder.interner.string(ADDRESS_ATTRIBUTE), address),
        ];
        let detail = Some(Box::new(Detail { link, attributes }));
        encoder.mark(&Mark { track: *track, name, category: Category::GpuMemory, time, detail });
    }
}
