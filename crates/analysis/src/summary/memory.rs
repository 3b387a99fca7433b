//! The report's tables of memory: the job's peak, and the lines that held the host's heap and the GPU's memory.

use crate::memory::{Bytes, History, Limit, Line, Lines, PoolKind, SiteUsage, Slices, Usage};
use crate::system_code::is_system_library;
use crate::{add, seconds};
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use taut_recording::{BACKWARD_SUFFIX, Error, MemoryKind, Recording, Window};

#[derive(Default, Serialize)]
pub struct Memory {
    /// Of all processes on the fullest host together.
    pub resident_peak_bytes: Option<u64>,
    pub limit: Option<Limit>,
    /// The heap of the fullest host.
    pub host: Option<PoolTable>,
    /// The fullest GPU.
    pub gpu: Option<PoolTable>,
    /// The peak of each process on each GPU, the highest first.
    pub gpus: Vec<GpuPeak>,
    #[serde(skip)]
    pub usage: Usage,
}

#[derive(Serialize)]
pub struct PoolTable {
    pub host: String,
    #[serde(flatten)]
    pub bytes: Bytes,
    pub peak_seconds: f64,
    #[serde(flatten)]
    pub gpu: Option<GpuPeak>,
    pub lines: Vec<MemoryLineRow>,
    pub layers: Vec<MemoryLayerRow>,
    /// The binaries that had reserved address space for allocators of their own, the largest first.
    pub reserving_binaries: Vec<String>,
    #[serde(skip)]
    pool: usize,
}

#[derive(Clone, Serialize)]
pub struct GpuPeak {
    pub pid: u32,
    pub rank: Option<u32>,
    /// As its process numbers it.
    pub device: u32,
    pub used_peak_bytes: u64,
    pub tensor_peak_bytes: u64,
    /// What PyTorch's allocator had reserved and not handed out, at the peak.
    pub unused_bytes: u64,
    pub capacity_bytes: Option<u64>,
}

#[derive(Serialize)]
pub struct MemoryLineRow {
    #[serde(flatten)]
    pub line: Line,
    #[serde(flatten)]
    pub bytes: Bytes,
}

#[derive(Serialize)]
pub struct MemoryLayerRow {
    pub name: String,
    #[serde(flatten)]
    pub bytes: Bytes,
}

/// The largest lines of a pool over time, and all others together as the last.
#[derive(Serialize)]
pub struct MemoryChart {
    pub from_seconds: f64,
    pub to_seconds: f64,
    pub names: Vec<String>,
    /// By slice of time, and then by name.
    pub bytes: Vec<Vec<u64>>,
}

fn heaviest_first<K>(all: BTreeMap<K, Bytes>) -> impl Iterator<Item = (K, Bytes)> {
    let mut all = Vec::from_iter(all);
    all.sort_by_key(|(_, bytes)| Reverse((bytes.peak_bytes, bytes.end_bytes, bytes.allocated_bytes)));
    all.into_iter()
}

fn gpu_peak(pool: usize, usage: &Usage, recording: &Recording) -> Option<GpuPeak> {
    let own = &usage.pools[pool];
    let (part, process, device) = own.gpu.filter(|_| own.peak_bytes > 0)?;
    let process = &recording.parts[part as usize].catalog[process];
    let cached = usage.sites_in(pool).filter(|own| !own.site.kind.is_in_use());
    Some(GpuPeak {
        pid: process.pid,
        rank: process.rank,
        device,
        used_peak_bytes: own.peak_bytes,
        tensor_peak_bytes: own.tensor_peak_bytes,
        unused_bytes: cached.fold(0, |sum, own| own.bytes.peak_bytes.saturating_add(sum)),
        capacity_bytes: Limit::of(own, recording).map(|limit| limit.bytes),
    })
}

impl PoolTable {
    fn of(pool: usize, usage: &Usage, recording: &Recording) -> Self {
        let (mut lines, mut bytes) = (Lines::default(), Bytes::default());
        let (mut by_line, mut by_layer) = (BTreeMap::<_, Bytes>::new(), BTreeMap::<_, Bytes>::new());
        let mut reserved = BTreeMap::<_, Bytes>::new();
        for own in usage.sites_in(pool) {
            let catalog = &recording.parts[own.part as usize].catalog;
            if own.site.kind.is_in_use() {
                bytes += own.bytes;
                *by_line.entry(lines.number(own.part, own.site, recording)).or_default() += own.bytes;
                let layer = own.site.layer.map(|layer| catalog[layer].trim_end_matches(BACKWARD_SUFFIX));
                layer.inspect(|&layer| *by_layer.entry(layer).or_default() += own.bytes);
            } else if let Some(stack) = own.site.stack.filter(|_| own.site.kind == MemoryKind::Reservation) {
                let mut names =
                    catalog.unwind(stack).filter_map(|at| Some(catalog[catalog[at].module?].file_name()));
                let name = names.find(|name| !is_system_library(name));
                name.inspect(|&name| {
                    add(&mut reserved.entry(name).or_default().peak_bytes, own.bytes.peak_bytes)
                });
            }
        }
        let line = |(number, bytes): (usize, Bytes)| MemoryLineRow { line: lines.all[number].clone(), bytes };
        let reserved = heaviest_first(reserved).filter(|(_, bytes)| bytes.peak_bytes > 0);
        Self {
            host: usage.pools[pool].host.clone(),
            bytes,
            peak_seconds: seconds(usage.pools[pool].peak_time),
            gpu: gpu_peak(pool, usage, recording),
            lines: heaviest_first(by_line).map(line).collect(),
            layers: heaviest_first(by_layer)
                .map(|(name, bytes)| MemoryLayerRow { name: name.into(), bytes })
                .collect(),
            reserving_binaries: reserved.map(|(name, _)| name.into()).collect(),
            pool,
        }
    }

    pub fn chart(
        &self,
        memory: &Memory,
        recording: &Recording,
        lines: usize,
        slices: usize,
    ) -> Result<MemoryChart, Error> {
        let (usage, mut numbers) = (&memory.usage, Lines::default());
        let shown = Vec::from_iter(self.lines.iter().take(lines).filter(|row| row.bytes.peak_bytes > 0));
        let group_of = |own: &SiteUsage| {
            let number = numbers.number(own.part, own.site, recording);
            shown.iter().position(|row| row.line == numbers.all[number]).unwrap_or(shown.len())
        };
        let window = Window { to: usage.window.to.min(recording.end()), ..usage.window };
        let history = History::of(
            (recording, usage),
            self.pool,
            Slices::equal(window, slices),
            shown.len() + 1,
            group_of,
        )?;
        let names = shown.iter().map(|row| row.line.place().unwrap_or(row.line.function.clone()));
        Ok(MemoryChart {
            from_seconds: seconds(window.from),
            to_seconds: seconds(window.to),
            names: names.chain(["other lines".into()]).collect(),
            bytes: history.at_highest,
        })
    }
}

impl Memory {
    pub(super) fn of(usage: Usage, recording: &Recording, is_whole_run: bool) -> Self {
        let polled = usage.fullest(PoolKind::Resident).map(|pool| &usage.pools[pool]);
        // The kernel knows the peak of the largest process, however short it was.
        let outcomes =
            recording.parts.iter().filter_map(|part| part.catalog.outcome.as_ref()).filter(|_| is_whole_run);
        let peaks =
            outcomes.map(|outcome| outcome.peak_memory_bytes).chain(polled.map(|pool| pool.peak_bytes));
        let peak = peaks.max().filter(|&bytes| bytes > 0);
        let table = |kind| usage.fullest(kind).map(|pool| PoolTable::of(pool, &usage, recording));
        let mut gpus =
            Vec::from_iter((0..usage.pools.len()).filter_map(|pool| gpu_peak(pool, &usage, recording)));
        gpus.sort_by_key(|gpu| Reverse(gpu.used_peak_bytes));
        Self {
            resident_peak_bytes: peak,
            limit: Limit::on_host(
                polled.map_or(&recording.parts[0].catalog.run.host, |pool| &pool.host),
                peak.unwrap_or(0),
                recording,
            ),
            host: table(PoolKind::Heap),
            gpu: table(PoolKind::Gpu),
            gpus,
            usage,
        }
    }
}
