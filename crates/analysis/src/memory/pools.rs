//! The pools whose totals have a peak, and the moment of each peak.

use super::replay;
use crate::filter::Selection;
use std::collections::BTreeMap;
use taut_recording::{Error, MemoryKind, MemorySite, ProcessId, Recording, SnapshotCause, Window};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PoolKind {
    /// The heaps of all processes on one host.
    Heap,
    /// Their resident memory.
    Resident,
    /// What one process has on one GPU.
    Gpu,
}

/// The part, the process and its number for the GPU.
type Gpu = (u32, ProcessId, u32);

#[derive(Clone)]
pub struct Pool {
    pub kind: PoolKind,
    pub host: String,
    pub gpu: Option<Gpu>,
    pub peak_bytes: u64,
    pub peak_time: u64,
    /// The peak of PyTorch's tensors alone.
    pub tensor_peak_bytes: u64,
    /// When it was first used.
    pub start: u64,
}

#[derive(Default)]
pub(super) struct PoolNumbers {
    pub pools: Vec<Pool>,
    numbers: BTreeMap<(PoolKind, String, Option<Gpu>), usize>,
}

impl PoolNumbers {
    /// Resident memory is that of a whole part, so it is selected with any of the part's processes.
    pub fn of_sites(&mut self, part: u32, selection: &Selection) -> Vec<Option<usize>> {
        let catalog = selection.catalog;
        let has_any =
            (0..catalog.processes.len() as u32).any(|process| selection.has_process(ProcessId(process)));
        let number = |site: &MemorySite| {
            let kind = match site.kind {
                MemoryKind::Resident => has_any.then_some(PoolKind::Resident)?,
                _ if !selection.has_process(site.process) => return None,
                MemoryKind::Heap | MemoryKind::Reservation => PoolKind::Heap,
                _ => PoolKind::Gpu,
            };
            let (host, gpu) = (&catalog.run.host, site.kind.gpu().map(|gpu| (part, site.process, gpu)));
            Some(*self.numbers.entry((kind, host.clone(), gpu)).or_insert_with(|| {
                let (host, start) = (host.clone(), u64::MAX);
                self.pools.push(Pool {
                    kind,
                    host,
                    gpu,
                    peak_bytes: 0,
                    peak_time: 0,
                    tensor_peak_bytes: 0,
                    start,
                });
                self.pools.len() - 1
            }))
        };
        catalog.memory_sites.iter().map(number).collect()
    }
}

/// What one snapshot has added to a pool.
#[derive(Clone, Copy)]
struct Change {
    time: u64,
    part: usize,
    snapshot: usize,
    bytes: i128,
    tensor_bytes: i128,
}

/// Returns, by part and pool, how many of the part's snapshots come before the pool's peak or make it.
pub(super) fn find_peaks(
    pools: &mut [Pool],
    numbers: &[Vec<Option<usize>>],
    recording: &Recording,
    window: Window,
) -> Result<Vec<Vec<usize>>, Error> {
    let mut changes = vec![Vec::<Change>::new(); pools.len()];
    for (part, (own, numbers)) in recording.parts.iter().zip(numbers).enumerate() {
        replay(own, window, |snapshot, all, live| {
            for level in all.levels.iter().filter(|_| all.cause == SnapshotCause::Change) {
                let (site, kind) = (level.site.0 as usize, own.catalog[level.site].kind);
                let Some(changes) = numbers[site].filter(|_| kind.is_in_use()).map(|pool| &mut changes[pool])
                else {
                    continue;
                };
                if changes.last().is_none_or(|last| (last.part, last.snapshot) != (part, snapshot)) {
                    changes.push(Change { time: all.time, part, snapshot, bytes: 0, tensor_bytes: 0 });
                }
                let (last, bytes) =
                    (changes.len() - 1, i128::from(level.live_bytes) - i128::from(live[site]));
                changes[last].bytes += bytes;
                changes[last].tensor_bytes += if matches!(kind, MemoryKind::Tensor(_)) { bytes } else { 0 };
            }
        })?;
    }
    let mut counts = vec![vec![0; pools.len()]; numbers.len()];
    for (number, (pool, mut changes)) in pools.iter_mut().zip(changes).enumerate() {
        changes.sort_by_key(|change| change.time);
        let (mut totals, mut length) = ([0; 2], 0);
        for (place, change) in changes.iter().enumerate() {
            totals = [totals[0] + change.bytes, totals[1] + change.tensor_bytes];
            let [total, tensors] = totals.map(|bytes| bytes.clamp(0, u64::MAX.into()) as u64);
            pool.start = pool.start.min(change.time.max(window.from));
            // A total holds until the next change, so the last one before the window counts too.
            if changes.get(place + 1).is_none_or(|next| next.time > window.from) {
                pool.tensor_peak_bytes = pool.tensor_peak_bytes.max(tensors);
                if total > pool.peak_bytes {
                    (pool.peak_bytes, pool.peak_time, length) =
                        (total, change.time.max(window.from), place + 1);
                }
            }
        }
        changes[..length].iter().for_each(|change| counts[change.part][number] = change.snapshot + 1);
    }
    Ok(counts)
}
