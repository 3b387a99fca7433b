//! The lanes of a timeline, in the order in which they are shown.

use super::{ChunkOverview, FIRST_SPAN_ROW, LaneOwner, MARK_ROW, SAMPLE_ROW, STATE_ROW, slots};
use crate::build_jobs::{BuildJob, BuildJobs};
use crate::replay::Owner;
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use taut_recording::{Activity, Catalog, ProcessId, Recording};

/// A thread or a stream that works for less than this share of the time of the busiest of its kind is idle.
const IDLE_SHARE: f64 = 0.02;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum LaneKind {
    Slot,
    Stream,
    Thread,
    Track,
    Counter,
}

#[derive(Serialize)]
pub struct Lane {
    /// It stays the same while a recording grows. The critical path refers to the lane by it.
    pub key: String,
    /// The process or host.
    pub group: String,
    pub name: String,
    pub kind: LaneKind,
    /// The patterns by which a [`crate::Filter`] selects its process and its thread.
    pub process: Option<String>,
    pub thread: Option<String>,
    /// The rows that hold events: 0 for states, 1 for samples, 2 for marks, and from 3 on the depths of spans.
    pub rows: BTreeSet<u16>,
    pub events: u64,
    /// It is idle, or a slot shows its work.
    pub is_folded: bool,
    /// Only a counter has a unit.
    pub unit: String,
    pub peak: f32,
    #[serde(skip)]
    pub(super) jobs: Vec<BuildJob>,
    /// Running, sampled, and in outermost spans.
    #[serde(skip)]
    times_ns: [f64; 3],
    #[serde(skip)]
    pub(super) part: usize,
    #[serde(skip)]
    pub(super) owner: LaneOwner,
}

fn process_of(owner: LaneOwner, catalog: &Catalog) -> Option<ProcessId> {
    match owner {
        LaneOwner::Thread(thread) => Some(catalog[thread].process),
        LaneOwner::Track(track) => Some(catalog[track].process),
        LaneOwner::Series(series) => catalog[series].process,
        LaneOwner::Slot(_) => None,
    }
}

impl Lane {
    fn new(part: usize, owner: LaneOwner, catalog: &Catalog) -> Self {
        let (mut unit, mut thread) = (String::new(), None);
        let (key, name, kind) = match owner {
            LaneOwner::Thread(id) => {
                let tid = thread.insert(catalog[id].tid.to_string());
                (
                    Owner::Thread(id).lane_key(part),
                    format!("{} {tid}", catalog.text(catalog[id].name)),
                    LaneKind::Thread,
                )
            }
            LaneOwner::Track(track) => {
                let kind = catalog[track].kind.stream().map_or(LaneKind::Track, |_| LaneKind::Stream);
                (Owner::Stream(track).lane_key(part), catalog.track_name(track), kind)
            }
            LaneOwner::Series(series) => {
                unit = catalog[catalog[series].unit].into();
                (format!("{part}c{}", series.0), catalog[catalog[series].name].into(), LaneKind::Counter)
            }
            LaneOwner::Slot(slot) => (format!("{part}j{slot}"), format!("slot {}", slot + 1), LaneKind::Slot),
        };
        let (process, host) =
            (process_of(owner, catalog).map(|process| &catalog[process]), &catalog.run.host);
        let group = match process {
            Some(process) => {
                let rank = process.rank.map(|rank| format!("rank {rank} on {host}, ")).unwrap_or_default();
                format!("{rank}pid {}: {:.120}", process.pid, catalog.text(process.command))
            }
            None if kind == LaneKind::Slot => format!("jobs on {host}"),
            None => format!("host {host}"),
        };
        let process = process.map(|own| own.rank.map_or(own.pid.to_string(), |rank| format!("rank {rank}")));
        let (rows, events, is_folded, peak, jobs, times_ns) = Default::default();
        Self {
            key,
            group,
            name,
            kind,
            process,
            thread,
            rows,
            events,
            is_folded,
            unit,
            peak,
            jobs,
            times_ns,
            part,
            owner,
        }
    }

    /// An import has neither states nor samples.
    pub fn busy_ns(&self) -> f64 {
        let [running, sampled, in_spans] = self.times_ns;
        if self.rows.contains(&STATE_ROW) || sampled > 0.0 { running.max(sampled) } else { in_spans }
    }
}

fn of_part(part: usize, catalog: &Catalog, overviews: &[ChunkOverview]) -> Vec<Lane> {
    let mut lanes = BTreeMap::new();
    for overview in overviews {
        for &((owner, row), ref blocks) in &overview.rows.rows {
            let lane = lanes.entry(owner).or_insert_with(|| Lane::new(part, owner, catalog));
            lane.rows.insert(row);
            for block in blocks {
                (lane.events, lane.peak) = (lane.events + u64::from(block.count), lane.peak.max(block.peak));
                match row {
                    STATE_ROW if block.name == Activity::Running as u32 => {
                        lane.times_ns[0] += f64::from(block.amount)
                    }
                    FIRST_SPAN_ROW => lane.times_ns[2] += f64::from(block.amount),
                    _ => {}
                }
            }
        }
        for (owner, samples) in
            overview.samples.0.iter().map(|(&thread, all)| (LaneOwner::Thread(thread), all))
        {
            let lane = lanes.entry(owner).or_insert_with(|| Lane::new(part, owner, catalog));
            lane.rows.insert(SAMPLE_ROW);
            lane.events += samples.iter().map(|sample| u64::from(sample.count)).sum::<u64>();
            lane.times_ns[1] += samples.iter().map(|sample| f64::from(sample.ns)).sum::<f64>();
        }
    }
    lanes.retain(|&owner, lane| match owner {
        LaneOwner::Thread(thread) => !catalog[thread].is_helper,
        // A counter that never leaves zero shows nothing.
        _ => !owner.is_series() || lane.peak > 0.0,
    });
    let jobs = BuildJobs::of(catalog);
    let is_in_job = Vec::from_iter(lanes.keys().map(|&owner| {
        process_of(owner, catalog)
            .and_then(|process| jobs.of_process(process))
            .is_some_and(|job| !job.is_just_in_time)
    }));
    let slots = slots::pack(jobs);
    lanes
        .values_mut()
        .zip(is_in_job)
        .for_each(|(lane, is_in_job)| lane.is_folded = is_in_job && !slots.is_empty());
    let slot = |(slot, jobs): (u32, Vec<BuildJob>)| Lane {
        rows: [FIRST_SPAN_ROW].into(),
        events: jobs.len() as u64,
        jobs,
        ..Lane::new(part, LaneOwner::Slot(slot), catalog)
    };
    (0..).zip(slots).map(slot).chain(lanes.into_values()).collect()
}

/// Slots come first, and lanes of marks and counters last. Between them come the ranks in order, then the other processes, those with a GPU
/// and then the busiest first. In a process, the streams come first, then its first thread, and then the busiest.
pub(super) fn list(recording: &Recording, overviews: &[Vec<ChunkOverview>]) -> Vec<Lane> {
    let parts = recording.parts.iter().zip(overviews).enumerate();
    let mut lanes = Vec::from_iter(parts.flat_map(|(index, (part, own))| of_part(index, &part.catalog, own)));
    let catalog = |lane: &Lane| &recording.parts[lane.part].catalog;
    let process = |lane: &Lane| process_of(lane.owner, catalog(lane));
    let rank = |lane: &Lane| process(lane).and_then(|process| catalog(lane)[process].rank);
    let is_first =
        |lane: &Lane| matches!(lane.owner, LaneOwner::Thread(thread) if catalog(lane)[thread].index == 0);
    for kind in [LaneKind::Stream, LaneKind::Thread] {
        let most = lanes.iter().filter(|lane| lane.kind == kind).map(Lane::busy_ns).fold(0.0, f64::max);
        for lane in lanes.iter_mut().filter(|lane| lane.kind == kind && lane.busy_ns() < IDLE_SHARE * most) {
            // A thread that only launches or waits in its spans may be what a run is about.
            lane.is_folded |=
                !(is_first(lane) && (rank(lane).is_some() || lane.times_ns[2] >= IDLE_SHARE * most));
        }
    }
    // Lanes that are about as busy stay in the order in which they began.
    let magnitude = |lane: &Lane| (lane.busy_ns() as u64).max(1).ilog(4);
    let mut weights = FxHashMap::default();
    for lane in lanes.iter().filter(|lane| lane.kind != LaneKind::Counter) {
        let weight = weights.entry((lane.part, process(lane))).or_insert((false, 0));
        *weight = (weight.0 || lane.kind == LaneKind::Stream, weight.1.max(magnitude(lane)));
    }
    lanes.sort_by_cached_key(|lane| {
        let (kind, group) = (lane.kind, (lane.part, process(lane)));
        let has_only_marks = kind == LaneKind::Track && lane.rows.iter().eq([&MARK_ROW]);
        let section = (
            kind != LaneKind::Slot,
            kind == LaneKind::Counter,
            has_only_marks,
            rank(lane).unwrap_or(u32::MAX),
        );
        let busy = if kind == LaneKind::Counter { 0 } else { magnitude(lane) };
        (
            section,
            Reverse(weights.get(&group).copied()),
            group,
            kind,
            !is_first(lane),
            Reverse(busy),
            lane.owner,
        )
    });
    lanes
}
