//! Load imbalance between the ranks of an MPI job.

use crate::summary::Job;

/// An imbalance of less than this share of the wall time is noise.
const LEAST_SHARE: f64 = 0.02;
/// A straggler causes at least this many times the waiting that the mean rank does.
const STRAGGLER_FACTOR: f64 = 1.5;

/// The rank that computes longest.
pub struct SlowRank {
    pub rank: u32,
    /// How much longer it computes than the mean rank.
    pub excess_seconds: f64,
    pub wall_seconds: f64,
}

/// The rank that the others wait for most.
pub struct Straggler {
    pub rank: u32,
    pub caused_seconds: f64,
    pub all_waiting_seconds: f64,
}

pub fn slow_rank(job: &Job) -> Option<SlowRank> {
    let (computing, wall_seconds) = (job.spreads.get("computing")?, job.spreads.get("wall")?.max_seconds);
    let excess_seconds = computing.max_seconds - computing.mean_seconds;
    let is_notable = job.uses_mpi() && excess_seconds >= LEAST_SHARE * wall_seconds;
    is_notable.then_some(SlowRank { rank: computing.max_rank, excess_seconds, wall_seconds })
}

pub fn straggler(job: &Job) -> Option<Straggler> {
    let caused = job.spreads.get("caused_waiting").filter(|_| job.uses_mpi())?;
    let all_waiting_seconds: f64 = job.ranks.iter().map(|rank| rank.waiting_seconds).sum();
    let wall_seconds: f64 = job.ranks.iter().map(|rank| rank.wall_seconds).sum();
    let least = (LEAST_SHARE * wall_seconds).max(STRAGGLER_FACTOR * caused.mean_seconds);
    // Under a filter, a rank can have caused more waiting than the chosen ranks did in all.
    (least..=all_waiting_seconds * 1.001).contains(&caused.max_seconds).then_some(Straggler {
        rank: caused.max_rank,
        caused_seconds: caused.max_seconds,
        all_waiting_seconds,
    })
}
