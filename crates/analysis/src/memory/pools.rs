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
    /// When it first had under half of its peak again.
    pub released: Option<u64>,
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
                    released: None,
                });
                self.pools.len() - 1
            }))
        };
        catalog.memory_sites.iter().map(number).collect()
    }
}

/// What one snapshot has added to a pool: in all, and in tensors.
#[derive(Clone, Copy)]
struct Change {
    time: u64,
    part: u32,
    snapshot: u32,
    bytes: [i64; 2],
}

impl Pool {
    /// Returns the changes up to the peak.
    fn find_peak(&mut self, mut changes: Vec<Change>, window: Window) -> Vec<Change> {
        changes.sort_by_key(|change| change.time);
        let (mut totals, mut length) = ([0u64; 2], 0);
        for (place, change) in changes.iter().enumerate() {
            totals = [0, 1].map(|own| totals[own].saturating_add_signed(change.bytes[own]));
            let ([total, tensors], time) = (totals, change.time.max(window.from));
            self.start = self.start.min(time);
            // A total holds until the next change, so the last one before the window counts too.
            if changes.get(place + 1).is_none_or(|next| next.time > window.from) {
                self.tensor_peak_bytes = self.tensor_peak_bytes.max(tensors);
                if total > self.peak_bytes {
                    (self.peak_bytes, self.peak_time, self.released, length) = (total, time, None, place + 1);
                } else if total < self.peak_bytes / 2 {
                    self.released.get_or_insert(time);
                }
            }
        }
        changes.truncate(length);
        changes
    }
}

/// Returns, by part and pool, how many of the part's snapshots come before the pool's peak or make it.
pub(super) fn find_peaks(
    pools: &mut [Pool],
    numbers: &[Vec<Option<usize>>],
    recording: &Recording,
    window: Window,
) -> Result<Vec<Vec<usize>>, Error> {
    let (mut changes, mut counts) =
        (vec![Vec::<Change>::new(); pools.len()], vec![vec![0; pools.len()]; numbers.len()]);
    let mut last_parts = vec![0; pools.len()];
    (0..).zip(numbers).for_each(|(part, own)| own.iter().flatten().for_each(|&pool| last_parts[pool] = part));
    for (part, (own, numbers)) in (0..).zip(recording.parts.iter().zip(numbers)) {
        replay(own, window, |snapshot, all, live| {
            for level in all.levels.iter().filter(|_| all.cause == SnapshotCause::Change) {
                let (site, kind, snapshot) =
                    (level.site.0 as usize, own.catalog[level.site].kind, snapshot as u32);
                let Some(changes) = numbers[site].filter(|_| kind.is_in_use()).map(|pool| &mut changes[pool])
                else {
                    continue;
                };
                if changes.last().is_none_or(|last| (last.part, last.snapshot) != (part, snapshot)) {
                    changes.push(Change { time: all.time, part, snapshot, bytes: [0; 2] });
                }
                let (last, more) = (changes.len() - 1, level.live_bytes.wrapping_sub(live[site]) as i64);
                let sums = &mut changes[last].bytes[..1 + usize::from(matches!(kind, MemoryKind::Tensor(_)))];
                sums.iter_mut().for_each(|sum| *sum = sum.wrapping_add(more));
            }
        })?;
        for (number, pool) in pools.iter_mut().enumerate().filter(|&(number, _)| last_parts[number] == part) {
            for change in pool.find_peak(std::mem::take(&mut changes[number]), window) {
                counts[change.part as usize][number] = change.snapshot as usize + 1;
            }
        }
    }
    Ok(counts)
}
