//! Choosing the next experiment: the one whose answer is most uncertain and matters most.
//!
//! Every candidate is first probed at one speed-up. A candidate gets a whole curve only if it may gain, or if the user
//! named it.

use super::{Candidate, CurvePoint, curves};
use rustc_hash::FxHashMap;
use taut_recording::Experiment;

const PROBE_PERCENT: u32 = 50;
/// Stands in for the uncertainty of an estimate with too few experiments, in points.
const UNKNOWN_MARGIN: f64 = 12.0;
/// Even code that seems to gain nothing is looked at again now and then.
const LEAST_INTEREST: f64 = 0.02;

pub struct ExperimentPlanner {
    speedups: Vec<u32>,
    /// If the user named the targets, all of them matter equally.
    are_targets_named: bool,
    experiments: Vec<Experiment>,
    /// How often each target and speed-up was chosen. A trial does not always yield an experiment.
    trials: FxHashMap<(String, u32), u32>,
    estimates: FxHashMap<(String, u32), CurvePoint>,
    estimated_from: usize,
}

impl ExperimentPlanner {
    pub fn new(speedups: &[u32], are_targets_named: bool) -> Self {
        let speedups = speedups.iter().copied().filter(|&speedup| speedup > 0).collect();
        let (trials, estimates) = Default::default();
        Self { speedups, are_targets_named, experiments: Vec::new(), trials, estimates, estimated_from: 0 }
    }

    pub fn learn(&mut self, experiment: &Experiment) {
        self.experiments.push(Experiment { samples: Vec::new(), ..experiment.clone() });
    }

    /// Updates the estimates, less and less often, so that a long run does not take quadratic time.
    fn estimate(&mut self) {
        if self.experiments.len() <= self.estimated_from + self.estimated_from / 32 {
            return;
        }
        self.estimated_from = self.experiments.len();
        self.estimates.clear();
        // A target has a curve for each progress point. The curve that gains most comes first, and is the one kept.
        for curve in curves(&Vec::from_iter(&self.experiments)) {
            curve.curve.iter().for_each(|&point| {
                _ = self.estimates.entry((curve.target.clone(), point.speedup)).or_insert(point)
            });
        }
    }

    pub fn choose<'a>(&mut self, candidates: &'a [Candidate]) -> Option<(&'a Candidate, u32)> {
        self.estimate();
        let probe = self.speedups.iter().copied().min_by_key(|speedup| speedup.abs_diff(PROBE_PERCENT))?;
        let estimate = |candidate: &Candidate, speedup| {
            self.estimates.get(&(candidate.name.clone(), speedup)).filter(|point| point.experiments > 2)
        };
        let worth = |&(candidate, speedup): &(&Candidate, u32)| {
            // A gain as a share of the most that any code can gain.
            let promise = |gain: f64| (gain / f64::from(probe)).clamp(0.0, 1.0);
            let interest = match estimate(candidate, probe) {
                _ if self.are_targets_named => 1.0,
                None if speedup == probe => 1.0 + candidate.share,
                None => 0.0,
                Some(probed) if speedup == probe => promise(probed.high.max(-probed.low)) + LEAST_INTEREST,
                Some(probed) => promise(probed.low.max(-probed.high)),
            };
            let margin = estimate(candidate, speedup)
                .map_or(UNKNOWN_MARGIN, |point| point.margin().min(UNKNOWN_MARGIN));
            let trials = self.trials.get(&(candidate.name.clone(), speedup)).copied().unwrap_or(0);
            // A margin that is small by luck must not end the experiments that would correct it.
            interest * (margin + UNKNOWN_MARGIN / 4.0) / f64::from(trials + 1)
        };
        let all = candidates
            .iter()
            .flat_map(|candidate| self.speedups.iter().map(move |&speedup| (candidate, speedup)));
        let (candidate, speedup) = all.rev().max_by(|a, b| worth(a).total_cmp(&worth(b)))?;
        *self.trials.entry((candidate.name.clone(), speedup)).or_default() += 1;
        Some((candidate, speedup))
    }
}
