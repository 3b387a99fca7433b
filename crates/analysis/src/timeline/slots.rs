//! The jobs of a build, packed into as few lanes as ran at once.

use crate::build_jobs::{BuildJob, BuildJobs};
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Fewer jobs keep the lanes of their threads.
const FEWEST_JOBS: usize = 4;

/// The jobs of each slot, in order.
pub fn pack(jobs: BuildJobs) -> Vec<Vec<BuildJob>> {
    let mut jobs = Vec::from_iter(jobs.all.into_iter().filter(|job| !job.is_just_in_time));
    if jobs.len() < FEWEST_JOBS {
        return Vec::new();
    }
    jobs.sort_by_key(|job| job.start);
    let (mut slots, mut ends) = (Vec::<Vec<_>>::new(), BinaryHeap::new());
    for job in jobs {
        let has_free = ends.peek().is_some_and(|&Reverse((end, _))| end <= job.start);
        let slot = has_free.then(|| ends.pop()).flatten().map_or(slots.len(), |Reverse((_, slot))| slot);
        slots.resize_with(slots.len().max(slot + 1), Vec::new);
        ends.push(Reverse((job.end, slot)));
        slots[slot].push(job);
    }
    slots
}
