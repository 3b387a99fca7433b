//! The lanes of a timeline, in the order in which they are shown.

use super::{ChunkOverview, LaneOwner};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use taut_recording::{Catalog, ProcessId, Recording, ThreadId, TrackId};

#[derive(Serialize)]
pub struct Lane {
    /// The key by which the critical path refers to the lane.
    pub key: Option<String>,
    /// The process or host.
    pub group: String,
    pub name: String,
    /// `thread`, `track` or `counter`.
    pub kind: &'static str,
    /// The rows that hold events: 0 for states, 1 for samples, 2 for marks, and from 3 on the depths of spans.
    pub rows: BTreeSet<u16>,
    pub events: u64,
    /// Only a counter has a unit.
    pub unit: String,
    pub peak: f32,
    #[serde(skip)]
    pub(super) part: usize,
    #[serde(skip)]
    pub(super) owner: LaneOwner,
}

pub(crate) fn thread_key(part: usize, thread: ThreadId) -> String {
    format!("{part}t{}", thread.0)
}

pub(crate) fn track_key(part: usize, track: TrackId) -> String {
    format!("{part}s{}", track.0)
}

fn process_of(owner: LaneOwner, catalog: &Catalog) -> Option<ProcessId> {
    match owner {
        LaneOwner::Thread(thread) => Some(catalog[thread].process),
        LaneOwner::Track(track) => Some(catalog[track].process),
        LaneOwner::Series(series) => catalog[series].process,
    }
}

fn new_lane(part: usize, owner: LaneOwner, catalog: &Catalog) -> Lane {
    let (name, kind, unit) = match owner {
        LaneOwner::Thread(thread) => {
            (format!("{} {}", catalog.text(catalog[thread].name), catalog[thread].tid), "thread", "")
        }
        LaneOwner::Track(track) => (catalog.track_name(track), "track", ""),
        LaneOwner::Series(series) => {
            (catalog[catalog[series].name].into(), "counter", &catalog[catalog[series].unit])
        }
    };
    let group = process_of(owner, catalog).map_or(format!("host {}", catalog.run.host), |process| {
        let (process, host) = (&catalog[process], &catalog.run.host);
        let rank = process.rank.map(|rank| format!("rank {rank} on {host}, ")).unwrap_or_default();
        format!("{rank}pid {}: {:.120}", process.pid, catalog.text(process.command))
    });
    let key = match owner {
        LaneOwner::Thread(thread) => Some(thread_key(part, thread)),
        LaneOwner::Track(track) => Some(track_key(part, track)),
        LaneOwner::Series(_) => None,
    };
    Lane {
        key,
        group,
        name,
        kind,
        rows: BTreeSet::new(),
        events: 0,
        unit: unit.into(),
        peak: 0.0,
        part,
        owner,
    }
}

pub(super) fn list(recording: &Recording, overviews: &[Vec<ChunkOverview>]) -> Vec<Lane> {
    let mut lanes = BTreeMap::new();
    for (part, (catalog, overviews)) in
        recording.parts.iter().map(|part| &part.catalog).zip(overviews).enumerate()
    {
        for &((owner, row), ref blocks) in overviews.iter().flat_map(|overview| &overview.rows.rows) {
            let (process, thread) = (
                process_of(owner, catalog),
                if let LaneOwner::Thread(thread) = owner { Some(&catalog[thread]) } else { None },
            );
            if thread.is_some_and(|thread| thread.is_helper) {
                continue;
            }
            // A launcher comes after its ranks.
            let rank = process.and_then(|process| catalog[process].rank).unwrap_or(u32::MAX);
            let is_later = match owner {
                LaneOwner::Track(track) => catalog[track].kind.stream().is_none(),
                _ => thread.is_none_or(|thread| thread.index > 0),
            };
            let order = ((process.is_none(), rank, part, process, owner.is_series(), is_later), owner);
            let lane = lanes.entry(order).or_insert_with(|| new_lane(part, owner, catalog));
            lane.rows.insert(row);
            for block in blocks {
                (lane.events, lane.peak) = (lane.events + u64::from(block.count), lane.peak.max(block.peak));
            }
        }
    }
    // A process's first thread and its streams come first. The other lanes follow from the busiest down, by order of
    // magnitude.
    let mut lanes = Vec::from_iter(lanes);
    lanes.sort_by_key(|&((group @ (.., is_series, is_later), _), ref lane)| {
        (group, std::cmp::Reverse(if is_later && !is_series { lane.events.max(1).ilog10() } else { 0 }))
    });
    // A counter that never leaves zero shows nothing.
    lanes
        .into_iter()
        .map(|(_, lane)| lane)
        .filter(|lane| !lane.owner.is_series() || lane.peak > 0.0)
        .collect()
}
