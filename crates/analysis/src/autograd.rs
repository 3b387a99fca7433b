//! Charging PyTorch's backward pass to the regions around the call that asked for it.
//!
//! PyTorch launches those kernels from threads of its own, while the caller waits. If only one other thread
//! of the process ever launches a kernel, that one is the caller.

use crate::add;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;
use taut_recording::{AUTOGRAD_THREAD, Catalog, Category, Link, ProcessId, Span, TrackId, TrackKind};

/// Launches this close together are kept as one. The caller opens and closes no region between them.
const GRAIN_NS: u64 = 500_000;

#[derive(Default)]
struct Launches {
    other_tracks: FxHashSet<TrackId>,
    /// By grain: the time of a launch, and the GPU time of all in that grain.
    backward: BTreeMap<u64, (u64, u64)>,
}

#[derive(Default)]
pub struct Autograd(FxHashMap<ProcessId, Launches>);

/// By the caller's track: times of launches, each with the GPU time of all up to it.
pub struct Backward(FxHashMap<TrackId, Vec<(u64, u64)>>);

impl Autograd {
    /// Takes `ns` of work on a device.
    pub fn take(&mut self, work: &Span, ns: u64, catalog: &Catalog) {
        let Some(Link::Effect { track, caused_at, .. }) = work.detail.as_ref().and_then(|detail| detail.link)
        else {
            return;
        };
        let TrackKind::Thread(thread) = catalog[track].kind else { return };
        let launches = self.0.entry(catalog[track].process).or_default();
        if catalog.text(catalog[thread].name).starts_with(AUTOGRAD_THREAD) {
            add(&mut launches.backward.entry(caused_at / GRAIN_NS).or_insert((caused_at, 0)).1, ns);
        } else if work.category == Category::GpuKernel {
            launches.other_tracks.insert(track);
        }
    }

    /// None if there is nothing to charge.
    pub fn end_part(&mut self) -> Option<Backward> {
        let of_caller = |launches: Launches| {
            let [caller] = Vec::from_iter(launches.other_tracks)[..] else { return None };
            let mut sum = 0;
            let running_total = |(time, ns)| {
                add(&mut sum, ns);
                (time, sum)
            };
            Some((caller, launches.backward.into_values().map(running_total).collect()))
        };
        let with_backward =
            std::mem::take(&mut self.0).into_values().filter(|launches| !launches.backward.is_empty());
        Some(Backward(with_backward.filter_map(of_caller).collect()))
            .filter(|backward| !backward.0.is_empty())
    }
}

impl Backward {
    /// The GPU time that was launched for a region's thread while it was open.
    pub fn during(&self, region: &Span) -> Option<u64> {
        let totals = self.0.get(&region.track)?;
        let before =
            |time| totals[..totals.partition_point(|&(at, _)| at < time)].last().map_or(0, |&(_, sum)| sum);
        Some(before(region.end) - before(region.start))
    }
}
