//! How long each GPU was busy: the union of its kernels and copies, over all streams and processes.

use crate::intervals::union;
use crate::{add, seconds};
use serde::Serialize;
use std::collections::BTreeMap;
use taut_recording::{Catalog, Category, DeviceId, Span};

/// This many busy intervals are kept, so that work which is read late can still be merged with the work that it
/// overlaps.
const KEPT_INTERVALS: usize = 1 << 19;

#[derive(Debug, Serialize)]
pub struct GpuRow {
    pub name: String,
    pub uuid: String,
    pub busy_seconds: f64,
    pub idle_seconds: f64,
    /// From the start of its first work to the end of its last.
    pub active_seconds: f64,
    pub kernels: u64,
    pub copies: u64,
    /// The share of the time in NCCL's or RCCL's kernels in which another kernel ran too. None without such kernels.
    pub overlap_percent: Option<f64>,
}

#[derive(Default)]
struct BusyTime {
    intervals: Vec<(u64, u64)>,
    retired_ns: u64,
}

impl BusyTime {
    fn add(&mut self, start: u64, end: u64) {
        self.intervals.push((start, end));
        if self.intervals.len() == 2 * KEPT_INTERVALS {
            self.retire_all_but(KEPT_INTERVALS);
        }
    }

    fn retire_all_but(&mut self, kept: usize) {
        self.intervals.sort();
        self.intervals = union(self.intervals.drain(..));
        let oldest = self.intervals.drain(..self.intervals.len().saturating_sub(kept));
        oldest.for_each(|(start, end)| add(&mut self.retired_ns, end - start));
    }
}

#[derive(Default)]
struct Gpu {
    name: String,
    busy: BusyTime,
    /// In kernels that compute, in those that communicate, and in either.
    in_kernels: [BusyTime; 3],
    extent: Option<(u64, u64)>,
    kernels: u64,
    copies: u64,
}

/// By UUID.
#[derive(Default)]
pub(crate) struct Gpus(BTreeMap<String, Gpu>);

impl Gpus {
    pub fn add(&mut self, device: DeviceId, span: &Span, (start, end): (u64, u64), catalog: &Catalog) {
        let device = &catalog[device];
        let gpu = match self.0.get_mut(&device.uuid) {
            Some(gpu) => gpu,
            None => self
                .0
                .entry(device.uuid.clone())
                .or_insert(Gpu { name: device.name.clone(), ..Gpu::default() }),
        };
        gpu.busy.add(start, end);
        let category = span.category;
        if category == Category::GpuKernel {
            let communicates = crate::is_collective_kernel(&catalog[span.name]);
            [usize::from(communicates), 2].into_iter().for_each(|kind| gpu.in_kernels[kind].add(start, end));
        }
        gpu.extent = Some(gpu.extent.map_or((start, end), |(first, last)| (first.min(start), last.max(end))));
        *(if category == Category::GpuKernel { &mut gpu.kernels } else { &mut gpu.copies }) += 1;
    }

    /// `catalog` tells when the recording was suspended.
    pub fn finish(self, recorded_ns: u64, catalog: &Catalog) -> Vec<GpuRow> {
        let row = |(uuid, mut gpu): (String, Gpu)| {
            gpu.busy.retire_all_but(0);
            let (first, last) = gpu.extent.unwrap_or_default();
            let busy_ns = gpu.busy.retired_ns.min(last - first);
            let active_ns = catalog.recorded_ns(first, last).max(busy_ns);
            let [computing, communicating, either] = gpu.in_kernels.map(|mut time| {
                time.retire_all_but(0);
                time.retired_ns as f64
            });
            GpuRow {
                overlap_percent: (communicating > 0.0)
                    .then(|| 100.0 * (computing + communicating - either) / communicating),
                name: gpu.name,
                uuid,
                busy_seconds: seconds(busy_ns),
                idle_seconds: seconds(recorded_ns.saturating_sub(busy_ns)),
                active_seconds: seconds(active_ns),
                kernels: gpu.kernels,
                copies: gpu.copies,
            }
        };
        self.0.into_iter().map(row).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlapping_and_late_work_counts_once_in_bounded_memory() {
        let (mut union, count) = (BusyTime::default(), 3 * KEPT_INTERVALS as u64);
        for step in 1000..1000 + count {
            union.add(10 * step, 10 * step + 4);
            union.add(10 * (step - 1000) + 2, 10 * (step - 1000) + 6);
        }
        assert!(union.intervals.len() < 2 * KEPT_INTERVALS);
        union.retire_all_but(0);
        assert_eq!(union.retired_ns, 6 * (count - 1000) + 2 * 4 * 1000);
    }
}
