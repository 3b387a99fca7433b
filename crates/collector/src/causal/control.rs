//! The collector's side of the memory that experiments share with the agents.

use super::Trial;
use crate::os::clock;
use rustc_hash::FxHashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::Relaxed;
use taut_ingest::time::SECOND;
use taut_recording::{Checks, Experiment, Visits};
use taut_wire::causal::{PYTHON_FUNCTION, PointKind, ProgressReading, SharedExperiment};
use taut_wire::hash::{FINGERPRINT_BYTES, fingerprint};
use taut_wire::python::name_key;

const LEASE_NS: u64 = 2 * SECOND;

pub struct ExperimentControl<'a> {
    shared: &'a SharedExperiment,
    fingerprints: FxHashMap<String, Option<u64>>,
}

pub struct Snapshot {
    pub time: u64,
    delay_ns: u64,
    checks: Checks,
    points: Vec<ProgressReading>,
    /// The points whose last visit is too old to count from.
    stale: Vec<bool>,
}

fn fingerprint_of(binary: &str) -> Option<u64> {
    let mut start = [0; FINGERPRINT_BYTES];
    File::open(binary).ok()?.read_exact_at(&mut start, 0).ok().map(|()| fingerprint(&start))
}

impl<'a> ExperimentControl<'a> {
    pub fn new(shared: &'a SharedExperiment) -> Self {
        Self { shared, fingerprints: FxHashMap::default() }
    }

    /// A check that meets a half-written target can be wrong, but it falls in the settling time.
    pub fn set_up(&mut self, trial: &Trial) {
        self.shared.range_count.store(0, Relaxed);
        self.shared.speedup_percent.store(trial.speedup_percent, Relaxed);
        let functions =
            trial.python_functions.iter().map(|(name, file)| (PYTHON_FUNCTION, name_key(name, file), 0));
        let readable = trial.code.iter().filter_map(|(binary, start, end)| {
            Some((
                (*self.fingerprints.entry(binary.clone()).or_insert_with(|| fingerprint_of(binary)))?,
                *start,
                end.unwrap_or(0),
            ))
        });
        for (range, (fingerprint, start, end)) in self.shared.ranges.iter().zip(functions.chain(readable)) {
            range.fingerprint.store(fingerprint, Relaxed);
            range.start.store(start, Relaxed);
            range.end.store(end, Relaxed);
            self.shared.range_count.fetch_add(1, Relaxed);
        }
    }

    /// Whether the span named as progress was visited, or if none is named, any point.
    pub fn has_seen_progress(&self) -> bool {
        let wanted = self.shared.progress_span.bytes();
        let is_wanted = |name| wanted.clone().next().is_none() || wanted.clone().eq(name);
        self.shared.points.iter().any(|point| point.read().visits > 0 && is_wanted(point.name.bytes()))
    }

    /// Also renews the lease.
    pub fn snapshot(&self) -> Snapshot {
        let (shared, time) = (self.shared, clock::now());
        shared.expires_ns.store(time + LEASE_NS, Relaxed);
        Snapshot {
            time,
            stale: Vec::new(),
            delay_ns: shared.delays.total.load(Relaxed),
            checks: Checks {
                count: shared.totals.samples.load(Relaxed),
                target_ns: shared.totals.target_ns.load(Relaxed),
                wakes: shared.totals.wakes.load(Relaxed),
                busy_ns: shared.totals.busy_ns.load(Relaxed),
                preempted_ns: shared.totals.preempted_ns.load(Relaxed),
            },
            points: shared
                .points
                .iter()
                .take_while(|point| point.kind().is_some())
                .map(|point| point.read())
                .collect(),
        }
    }
}

impl Snapshot {
    /// Leaves out of what is measured from here the points that have had no visit since `change`.
    pub fn after(self, change: &Self) -> Self {
        Self {
            stale: self.points.iter().zip(&change.points).map(|(now, before)| now == before).collect(),
            ..self
        }
    }

    /// For each point that had a visit to count from: its place, its visits since, and their time.
    fn visits_since<'a>(&'a self, earlier: &'a Self) -> impl Iterator<Item = (usize, u64, u64)> + 'a {
        let pairs = self
            .points
            .iter()
            .zip(&earlier.points)
            .enumerate()
            .filter(|(index, (_, before))| before.visits > 0 && earlier.stale.get(*index) != Some(&true));
        pairs.map(|(index, (now, &before))| {
            (index, now.visits.saturating_sub(before.visits), now.ns_since(before))
        })
    }

    pub fn most_visits_since(&self, earlier: &Self) -> u64 {
        let before = earlier.points.iter().map(|point| point.visits).chain(std::iter::repeat(0));
        self.points
            .iter()
            .zip(before)
            .map(|(now, before)| now.visits.saturating_sub(before))
            .max()
            .unwrap_or(0)
    }

    /// Of the first point that was visited.
    pub fn period_since(&self, earlier: &Self) -> Option<f64> {
        self.visits_since(earlier)
            .find(|&(_, count, _)| count > 0)
            .map(|(_, count, ns)| ns as f64 / count as f64)
    }

    pub fn experiment_since(&self, earlier: &Self, control: &ExperimentControl) -> Experiment {
        let visits = |(index, count, ns): (usize, u64, u64)| {
            let point = &control.shared.points[index];
            let name = String::from_utf8_lossy(&Vec::from_iter(point.name.bytes())).into();
            Visits { point: name, is_latency: point.kind() == Some(PointKind::Latency), count, ns }
        };
        Experiment {
            start: earlier.time,
            end: self.time,
            delay_ns: self.delay_ns.saturating_sub(earlier.delay_ns),
            checks: self.checks.zip(earlier.checks, u64::saturating_sub),
            progress: self.visits_since(earlier).filter(|&(_, count, _)| count > 0).map(visits).collect(),
            ..Experiment::default()
        }
    }
}
