//! The lanes of a timeline, in the order in which they are shown.

use super::{Owner, Picture};
use crate::replay;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use taut_recording::{Catalog, ProcessId, Recording};

#[derive(Serialize)]
pub struct Lane {
    /// By which the critical path names it.
    pub key: Option<String>,
    /// The process or host.
    pub group: String,
    pub name: String,
    /// `thread`, `track` or `counter`.
    pub kind: &'static str,
    /// Those that hold anything: 0 for states, 1 for samples, 2 for marks, and from 3 the depths of spans.
    pub rows: BTreeSet<u16>,
    pub events: u64,
    /// Of a counter.
    pub unit: String,
    pub peak: f32,
    #[serde(skip)]
    pub(super) part: usize,
    #[serde(skip)]
    pub(super) owner: Owner,
}

pub(crate) fn lane_key(part: usize, owner: replay::Owner) -> String {
    match owner {
        replay::Owner::Thread(thread) => format!("{part}t{}", thread.0),
        replay::Owner::Stream(track) => format!("{part}s{}", track.0),
    }
}

fn process_of(owner: Owner, catalog: &Catalog) -> Option<ProcessId> {
    match owner {
        Owner::Thread(thread) => Some(catalog[thread].process),
        Owner::Track(track) => Some(catalog[track].process),
        Owner::Series(series) => catalog[series].process,
    }
}

fn new(part: usize, owner: Owner, catalog: &Catalog) -> Lane {
    let (name, kind, unit) = match owner {
        Owner::Thread(thread) => {
            (format!("{} {}", catalog.text(catalog[thread].name), catalog[thread].tid), "thread", "")
        }
        Owner::Track(track) => (catalog.track_name(track), "track", ""),
        Owner::Series(series) => {
            (catalog[catalog[series].name].into(), "counter", &catalog[catalog[series].unit])
        }
    };
    let group = process_of(owner, catalog).map_or(format!("host {}", catalog.run.host), |process| {
        let (process, host) = (&catalog[process], &catalog.run.host);
        let rank = process.rank.map(|rank| format!("rank {rank} on {host}, ")).unwrap_or_default();
        format!("{rank}pid {}: {:.120}", process.pid, catalog.text(process.command))
    });
    let key = match owner {
        Owner::Thread(thread) => Some(lane_key(part, replay::Owner::Thread(thread))),
        Owner::Track(track) => Some(lane_key(part, replay::Owner::Stream(track))),
        Owner::Series(_) => None,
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

pub(super) fn list(recording: &Recording, pictures: &[Vec<Picture>]) -> Vec<Lane> {
    let mut lanes = BTreeMap::new();
    for (part, (catalog, pictures)) in
        recording.parts.iter().map(|part| &part.catalog).zip(pictures).enumerate()
    {
        for &((owner, row), ref blocks) in pictures.iter().flat_map(|picture| &picture.rows.rows) {
            let (process, thread) = (
                process_of(owner, catalog),
                if let Owner::Thread(thread) = owner { Some(&catalog[thread]) } else { None },
            );
            if thread.is_some_and(|thread| thread.is_helper) {
                continue;
            }
            // A launcher comes after its ranks.
            let rank = process.and_then(|process| catalog[process].rank).unwrap_or(u32::MAX);
            let is_later = match owner {
                Owner::Track(track) => catalog[track].kind.stream().is_none(),
                _ => thread.is_none_or(|thread| thread.index > 0),
            };
            let order = ((process.is_none(), rank, part, process, owner.is_series(), is_later), owner);
            let lane = lanes.entry(order).or_insert_with(|| new(part, owner, catalog));
            lane.rows.insert(row);
            for block in blocks {
                (lane.events, lane.peak) = (lane.events + u64::from(block.count), lane.peak.max(block.peak));
            }
        }
    }
    // A process's first thread and its streams lead. Of the rest, idle ones come last and equals keep their order.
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
