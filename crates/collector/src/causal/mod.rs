//! Running causal experiments: each on the code that a [`Director`] picks, between two baselines.
//!
//! An experiment first *settles*, so that queues reach their new level, and then *measures* whole visits.

mod bench;
mod settling;

use crate::clock::{MILLISECOND, SECOND};
use bench::{Bench, Snapshot};
use rustc_hash::FxHashMap;
use settling::Settling;
use std::path::Path;
use taut_recording::{Definition, END_TO_END, Experiment, LocationId, Visits, Writer};
use taut_wire::causal::SharedExperiment;

const MEASURED_VISITS: u64 = 6;
const SHORTEST_MEASURE_NS: u64 = 50 * MILLISECOND;
/// After this long, an experiment makes do with a third of the visits.
const LONG_NS: u64 = SECOND;
/// With visits this far apart, it gives up.
const STALLED_NS: u64 = 600 * SECOND;

/// Decides what to try, from the recording as it grows.
pub trait Director {
    /// None while there is nothing to try. `part` is the file being written, or that of the run before.
    fn choose(&mut self, part: &Path) -> Option<Trial>;
    fn learn(&mut self, experiment: &Experiment);
    /// What the user should know, now that the last run has ended and `part` is up to date.
    fn conclude(&mut self, part: &Path, has_seen_progress: bool) -> Vec<String>;
}

#[derive(Clone, Default)]
pub struct Trial {
    pub target: String,
    pub speedup_percent: u32,
    /// Each a binary, a first address, and either an end or none for the whole function.
    pub code: Vec<(String, u64, Option<u64>)>,
}

pub struct Causal<'a> {
    pub director: &'a mut dyn Director,
    /// Each run is one experiment, every second one a baseline.
    pub is_end_to_end: bool,
    pub progress_span: Option<String>,
}

enum Phase {
    /// Nothing is being tried.
    Idle,
    Settling,
    FirstHalf,
    SecondHalf {
        first_half: Snapshot,
    },
    WholeRun,
}

pub struct Conductor<'a> {
    director: &'a mut (dyn Director + 'a),
    bench: Bench<'a>,
    part: &'a Path,
    trial: Trial,
    /// The one to follow this baseline.
    upcoming: Option<Trial>,
    phase: Phase,
    /// When the settling, or else the measuring, began.
    since: Snapshot,
    settling: Settling,
    /// This whole run was to be an experiment, and the run before showed no candidate.
    pub found_nothing_to_try: bool,
}

impl<'a> Conductor<'a> {
    /// `earlier_parts` are those of this command's earlier runs.
    pub fn new(
        causal: &'a mut Causal,
        lab: &'a SharedExperiment,
        part: &'a Path,
        earlier_parts: &[std::path::PathBuf],
    ) -> Self {
        lab.progress_span.set(causal.progress_span.as_deref().unwrap_or("").as_bytes());
        let (mut bench, mut trial) = (Bench::new(lab), Trial::default());
        let is_trial_run = causal.is_end_to_end && earlier_parts.len() % 2 == 1;
        if is_trial_run {
            trial = earlier_parts.last().and_then(|part| causal.director.choose(part)).unwrap_or_default();
            bench.set_up(&trial);
        }
        let phase = if causal.is_end_to_end { Phase::WholeRun } else { Phase::Idle };
        let since = bench.snapshot();
        Self {
            found_nothing_to_try: is_trial_run && trial.speedup_percent == 0,
            director: &mut *causal.director,
            bench,
            part,
            trial,
            upcoming: None,
            phase,
            since,
            settling: Settling::default(),
        }
    }

    /// `samples` counts them by address since the last experiment began to measure.
    pub fn step(&mut self, samples: &mut FxHashMap<LocationId, u32>, writer: &mut Writer) {
        let now = self.bench.snapshot();
        let (elapsed, visits) = (now.time - self.since.time, now.most_visits_since(&self.since));
        let has = |wanted: u64, ns: u64| {
            visits >= wanted && elapsed >= ns || visits >= wanted.div_ceil(3) && elapsed >= LONG_NS.max(ns)
        };
        match &self.phase {
            Phase::WholeRun => {}
            Phase::Idle if visits > 0 => self.begin_next(),
            Phase::Idle => {}
            _ if elapsed > STALLED_NS * (visits + 1) => {
                self.upcoming = None;
                self.begin(Trial::default(), Phase::Idle);
            }
            Phase::Settling if has(self.settling.visits(), self.settling.ns()) => {
                samples.clear();
                (self.phase, self.since) = (Phase::FirstHalf, now.after(&self.since));
            }
            Phase::FirstHalf if has(MEASURED_VISITS / 2, SHORTEST_MEASURE_NS / 2) => {
                self.phase = Phase::SecondHalf { first_half: now }
            }
            Phase::SecondHalf { first_half }
                if has(MEASURED_VISITS, SHORTEST_MEASURE_NS) && now.most_visits_since(first_half) > 0 =>
            {
                let halves = [first_half.period_since(&self.since), now.period_since(first_half)];
                let experiment = self.experiment(&now, samples);
                if self.settling.accepts(&experiment, halves) {
                    self.write(experiment, writer);
                    self.begin_next();
                } else {
                    self.begin(self.trial.clone(), Phase::Settling);
                }
            }
            _ => {}
        }
    }

    /// A baseline looks for the same target as the trial after it, so that it costs the program the same.
    fn begin_next(&mut self) {
        if let Some(trial) = self.upcoming.take() {
            return self.begin(trial, Phase::Settling);
        }
        self.upcoming = self.director.choose(self.part);
        match self.upcoming.clone() {
            Some(trial) => self.begin(Trial { speedup_percent: 0, ..trial }, Phase::Settling),
            None => self.begin(Trial::default(), Phase::Idle),
        }
    }

    fn begin(&mut self, trial: Trial, phase: Phase) {
        self.bench.set_up(&trial);
        (self.trial, self.phase, self.since) = (trial, phase, self.bench.snapshot());
    }

    fn experiment(&self, now: &Snapshot, samples: &mut FxHashMap<LocationId, u32>) -> Experiment {
        Experiment {
            target: self.trial.target.clone(),
            speedup_percent: self.trial.speedup_percent,
            settling_visits: self.settling.visits(),
            samples: samples.drain().collect(),
            ..now.experiment_since(&self.since, &self.bench)
        }
    }

    fn write(&mut self, experiment: Experiment, writer: &mut Writer) {
        self.director.learn(&experiment);
        writer.interner.note(Definition::Experiment(experiment));
    }

    /// The program has run from `start` to `end`. A run that failed says nothing of its speed.
    pub fn end_run(
        &mut self,
        (start, end): (u64, u64),
        has_succeeded: bool,
        samples: &mut FxHashMap<LocationId, u32>,
        writer: &mut Writer,
    ) {
        if matches!(self.phase, Phase::WholeRun) && has_succeeded {
            let measured = self.experiment(&self.bench.snapshot(), samples);
            let whole = Visits {
                point: END_TO_END.into(),
                is_latency: false,
                count: 1,
                ns: (end - start).saturating_sub(measured.delay_ns),
            };
            self.write(
                Experiment { start, end, settling_visits: 0, progress: vec![whole], ..measured },
                writer,
            );
        }
        self.bench.set_up(&Trial::default());
    }

    pub fn conclude(self, writer: &mut Writer) {
        let has_seen_progress = matches!(self.phase, Phase::WholeRun) || self.bench.has_seen_progress();
        self.director
            .conclude(self.part, has_seen_progress)
            .into_iter()
            .for_each(|warning| writer.interner.warn(warning));
    }
}
