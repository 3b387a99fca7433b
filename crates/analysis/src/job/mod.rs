//! A job of many ranks: how they compare, who waited for whom, and who sent what.

mod clocks;
mod fit;
mod gaps;
mod links;
mod matching;
mod matrix;
mod overlap;
mod spread;
mod waits;

pub use clocks::{ClockRow, align_clocks, clock_rows};
pub use gaps::warnings;
pub(crate) use links::Link;
pub use links::{End, Links};
pub use matrix::Matrix;
pub(crate) use spread::ByRank;
pub use spread::Spread;
pub(crate) use waits::Waits;

use crate::seconds;
use crate::stretches::union;
use crate::threads::ProcessRow;
use rustc_hash::FxHashMap;
use serde::Serialize;
use spread::Extremes;
use std::collections::BTreeMap;
use taut_recording::Recording;

#[derive(Debug, Serialize)]
pub struct Job {
    /// With those that are missing.
    pub size: u32,
    /// The first and the last of each stretch.
    pub missing_ranks: Vec<(u32, u32)>,
    pub ranks: Vec<RankRow>,
    /// Each of [`RankRow`]'s times, by its name less `_seconds`. Empty if there is one rank.
    pub spreads: BTreeMap<&'static str, Spread>,
    pub messages: Vec<MessageRow>,
    pub linked_messages: u64,
    /// Sends and receives whose partner is not in the recording.
    pub unlinked_transfers: u64,
}

#[derive(Debug, Default, Serialize)]
pub struct RankRow {
    pub rank: u32,
    pub host: String,
    pub wall_seconds: f64,
    pub cpu_seconds: f64,
    /// Its wall time with no thread in MPI.
    pub computing_seconds: f64,
    /// Summed over its threads. The next three add up to it.
    pub mpi_seconds: f64,
    pub waiting_seconds: f64,
    pub transfer_seconds: f64,
    /// Starting and ending, polling, one-sided calls, files, and calls whose partner is not known.
    pub other_seconds: f64,
    /// How long the others waited for it.
    pub caused_waiting_seconds: f64,
    /// In how many collectives of MPI or NCCL it came last.
    pub last_arrivals: u64,
}

#[derive(Debug, Serialize)]
pub struct MessageRow {
    pub from: u32,
    /// None if it was in another communicator than the world, and is not recorded.
    pub to: Option<u32>,
    pub messages: u64,
    pub bytes: u64,
}

type Time = fn(&RankRow) -> f64;

const SPREAD_TIMES: [(&str, Time); 8] = [
    ("wall", |rank| rank.wall_seconds),
    ("cpu", |rank| rank.cpu_seconds),
    ("computing", |rank| rank.computing_seconds),
    ("mpi", |rank| rank.mpi_seconds),
    ("waiting", |rank| rank.waiting_seconds),
    ("transfer", |rank| rank.transfer_seconds),
    ("other", |rank| rank.other_seconds),
    ("caused_waiting", |rank| rank.caused_waiting_seconds),
];

impl Job {
    /// None unless the recording has several ranks, or is of a job that has.
    pub(crate) fn of(
        recording: &Recording,
        processes: &[ProcessRow],
        mpi_ns: &FxHashMap<u32, u64>,
        waits: &Waits,
    ) -> Option<Self> {
        let size = recording.job_size().max(recording.ranks().len() as u32);
        let mut lives = BTreeMap::<u32, (RankRow, Vec<(u64, u64)>)>::new();
        for (rank, process) in processes.iter().filter_map(|process| Some((process.rank?, process))) {
            let new = || (RankRow { rank, host: process.host.clone(), ..RankRow::default() }, Vec::new());
            let (row, stretches) = lives.entry(rank).or_insert_with(new);
            row.cpu_seconds += process.times.cpu_seconds;
            stretches.push(process.life);
        }
        let row = |(row, stretches): (RankRow, Vec<(u64, u64)>)| {
            let (own, wall_ns) =
                (waits.by_rank.get(&row.rank).copied().unwrap_or_default(), covered(stretches));
            let linked_ns = own.waiting_ns.saturating_add(own.transfer_ns);
            let mpi_ns = mpi_ns.get(&row.rank).copied().unwrap_or(0).max(linked_ns);
            RankRow {
                wall_seconds: seconds(wall_ns),
                computing_seconds: seconds(wall_ns.saturating_sub(mpi_ns.saturating_sub(own.overlap_ns))),
                mpi_seconds: seconds(mpi_ns),
                waiting_seconds: seconds(own.waiting_ns),
                transfer_seconds: seconds(own.transfer_ns),
                other_seconds: seconds(mpi_ns - linked_ns),
                caused_waiting_seconds: seconds(own.caused_ns),
                last_arrivals: own.last_arrivals,
                ..row
            }
        };
        let ranks: Vec<_> = lives.into_values().map(row).collect();
        let spread = |(name, time): (&'static str, Time)| {
            let mut extremes = Extremes::default();
            ranks.iter().for_each(|rank| extremes.take(rank.rank, (time(rank) * 1e9).round() as u64));
            Some((name, extremes.over(ranks.len())?))
        };
        let message = |(&(from, to), &(messages, bytes))| MessageRow { from, to, messages, bytes };
        let chosen: rustc_hash::FxHashSet<_> = ranks.iter().map(|row| row.rank).collect();
        let is_chosen = |rank| chosen.contains(&rank);
        let spreads = SPREAD_TIMES.into_iter().filter_map(spread).collect();
        (size > 1 && !ranks.is_empty()).then(|| Self {
            size,
            missing_ranks: recording.missing_ranks(),
            spreads,
            ranks,
            messages: waits
                .traffic
                .iter()
                .filter(|((from, to), _)| is_chosen(*from) || to.is_some_and(is_chosen))
                .map(message)
                .collect(),
            linked_messages: waits.linked,
            unlinked_transfers: waits.unlinked,
        })
    }
}

/// How much time lies in at least one of them.
fn covered(mut stretches: Vec<(u64, u64)>) -> u64 {
    stretches.sort_unstable();
    union(stretches.into_iter()).iter().map(|(start, end)| end.saturating_sub(*start)).sum()
}
