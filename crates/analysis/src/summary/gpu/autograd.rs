//! Charging PyTorch's backward pass to the regions around the call that started it.
//!
//! PyTorch launches the backward kernels from threads of its own, while the calling thread waits. If only one other
//! thread of the process ever launches a kernel, that thread is taken to be the caller.

use crate::add;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;
use taut_recording::{AUTOGRAD_THREAD, Catalog, Category, Link, ProcessId, Span, TrackId, TrackKind};

/// Launches are summed in buckets of this length. The waiting caller opens and closes no region within a bucket.
const BUCKET_NS: u64 = 500_000;

#[derive(Default)]
struct Launches {
    other_tracks: FxHashSet<TrackId>,
    /// By bucket: the time of one launch, and the GPU time of all the bucket's launches.
    backward: BTreeMap<u64, (u64, u64)>,
}

#[derive(Default)]
pub struct Autograd(FxHashMap<ProcessId, Launches>);

/// By the caller's track: the times of the launches, each with the running total of their GPU time.
pub struct BackwardPass(FxHashMap<TrackId, Vec<(u64, u64)>>);

impl Autograd {
    /// Adds a kernel or a copy, of which `ns` lie in the window.
    pub fn add(&mut self, work: &Span, ns: u64, catalog: &Catalog) {
        let Some(Link::Effect { track, caused_at, .. }) = work.detail.as_ref().and_then(|detail| detail.link)
        else {
            return;
        };
        let TrackKind::Thread(thread) = catalog[track].kind else { return };
        let launches = self.0.entry(catalog[track].process).or_default();
        if catalog.text(catalog[thread].name).starts_with(AUTOGRAD_THREAD) {
            add(&mut launches.backward.entry(caused_at / BUCKET_NS).or_insert((caused_at, 0)).1, ns);
        } else if work.category == Category::GpuKernel {
            launches.other_tracks.insert(track);
        }
    }

    /// None if there is nothing to charge.
    pub fn end_part(&mut self) -> Option<BackwardPass> {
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
        Some(BackwardPass(with_backward.filter_map(of_caller).collect()))
            .filter(|backward| !backward.0.is_empty())
    }
}

impl BackwardPass {
    /// The GPU time that the backward pass launched for the region's thread while the region was open.
    pub fn during(&self, region: &Span) -> Option<u64> {
        let totals = self.0.get(&region.track)?;
        let before =
            |time| totals[..totals.partition_point(|&(at, _)| at < time)].last().map_or(0, |&(_, sum)| sum);
        Some(before(region.end) - before(region.start))
    }
}
