//! The table of a job's ranks: how they compare, which ranks waited for which, and the messages between them.

mod matrix;
mod overlap;
mod waits;

pub use matrix::Matrix;
pub(super) use waits::MpiWaits;

use super::spread::{Extremes, Spread};
use super::threads::ProcessRow;
use crate::intervals::covered_ns;
use crate::seconds;
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::collections::BTreeMap;
use taut_recording::{Category, Recording};

#[derive(Debug, Serialize)]
pub struct Job {
    /// The number of ranks, including the ranks that are not in the recording.
    pub size: u32,
    /// The first and the last rank of each range.
    pub missing_ranks: Vec<(u32, u32)>,
    pub ranks: Vec<RankRow>,
    /// The spread of each time in [`RankRow`], by the field's name without `_seconds`. Empty if there is one rank.
    pub spreads: BTreeMap<&'static str, Spread>,
    pub messages: Vec<MessageRow>,
    pub linked_messages: u64,
    /// Sends and receives whose partner is not in the recording.
    pub unlinked_transfers: u64,
    /// What the fields that speak of MPI are about: "MPI" or "Gloo".
    pub library: &'static str,
}

#[derive(Debug, Default, Serialize)]
pub struct RankRow {
    pub rank: u32,
    pub host: String,
    pub wall_seconds: f64,
    pub cpu_seconds: f64,
    /// The wall time in which none of the rank's threads is in MPI.
    pub computing_seconds: f64,
    /// Summed over the rank's threads. The next three fields add up to it.
    pub mpi_seconds: f64,
    pub waiting_seconds: f64,
    pub transfer_seconds: f64,
    /// Starting and ending, polling, one-sided calls, files, and calls whose partner is not known.
    pub other_seconds: f64,
    /// How long other ranks waited for this rank.
    pub caused_waiting_seconds: f64,
    /// In how many collectives of MPI, Gloo or NCCL this rank arrived last.
    pub last_arrivals: u64,
}

#[derive(Debug, Serialize)]
pub struct MessageRow {
    pub from: u32,
    /// `None` if the receiver is not recorded and the communicator is not the world, so that its rank is unknown.
    pub to: Option<u32>,
    pub messages: u64,
    pub bytes: u64,
}

type TimeOfRank = fn(&RankRow) -> f64;

const SPREAD_TIMES: [(&str, TimeOfRank); 8] = [
    ("wall", |rank| rank.wall_seconds),
    ("cpu", |rank| rank.cpu_seconds),
    ("computing", |rank| rank.computing_seconds),
    ("mpi", |rank| rank.mpi_seconds),
    ("waiting", |rank| rank.waiting_seconds),
    ("transfer", |rank| rank.transfer_seconds),
    ("other", |rank| rank.other_seconds),
    ("caused_waiting", |rank| rank.caused_waiting_seconds),
];

fn uses_only_gloo(recording: &Recording) -> bool {
    let has = |category| {
        recording.parts.iter().flat_map(|part| &part.catalog.calls).any(|call| call.category == category)
    };
    // An import has no totals of calls.
    let mut imports = recording.parts.iter().map(|part| &part.catalog).filter(|own| own.run.is_imported());
    has(Category::Gloo) && !has(Category::Mpi)
        || imports.any(|own| own.strings.iter().any(|name| name.starts_with("gloo:")))
}

impl Job {
    pub fn uses_mpi(&self) -> bool {
        self.ranks.iter().any(|rank| rank.mpi_seconds > 0.0)
    }

    /// `None` unless the job has several ranks.
    pub(super) fn of(
        recording: &Recording,
        processes: &[ProcessRow],
        mpi_ns: &FxHashMap<u32, u64>,
        waits: &MpiWaits,
    ) -> Option<Self> {
        let size = recording.job_size().max(recording.ranks().len() as u32);
        let catalogs =
            recording.parts.iter().map(|part| &part.catalog).filter(|own| !own.suspensions.is_empty());
        let suspended = FxHashMap::from_iter(catalogs.map(|own| (&*own.run.host, own)));
        let mut by_rank = BTreeMap::<u32, (RankRow, Vec<(u64, u64)>)>::new();
        for (rank, process) in processes.iter().filter_map(|process| Some((process.rank?, process))) {
            let new = || (RankRow { rank, host: process.host.clone(), ..RankRow::default() }, Vec::new());
            let (row, lifetimes) = by_rank.entry(rank).or_insert_with(new);
            row.cpu_seconds += process.times.cpu_seconds;
            let (start, end) = process.lifetime;
            match suspended.get(&*process.host) {
                Some(catalog) => lifetimes.extend(catalog.recorded(start, end)),
                None => lifetimes.push((start, end)),
            }
        }
        let row = |(row, lifetimes): (RankRow, Vec<(u64, u64)>)| {
            let (own, wall_ns) =
                (waits.by_rank.get(&row.rank).copied().unwrap_or_default(), covered_ns(lifetimes));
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
        let ranks: Vec<_> = by_rank.into_values().map(row).collect();
        let spread = |(name, time): (&'static str, TimeOfRank)| {
            let mut extremes = Extremes::default();
            ranks.iter().for_each(|rank| extremes.add(rank.rank, (time(rank) * 1e9).round() as u64));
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
            library: if uses_only_gloo(recording) { "Gloo" } else { "MPI" },
        })
    }
}
