//! Predictions with their ranges, the curves of single targets, and the search for the best of them.

use super::guesses::{GuessKind, Reading};
use super::opportunities::{Candidate, LEAST_SHARE, Paths};
use super::speedups::MAX_SPEEDUPS;
use super::targets::Target;
use super::trials::{Outcome, Trial};
use super::{Error, Replay};
use serde::Serialize;

/// The speed-up by which opportunities are ranked, and that their sentences name.
const TYPICAL: f64 = 50.0;
const CURVE_STEP: usize = 10;
/// A small speed-up, which gives the slope at the start of a curve.
const SLIGHT: f64 = 2.0;
/// A range that is wider, in points, is worth a reader's attention.
pub const NOTABLE_RANGE: f64 = 3.0;

/// What is to be predicted.
#[derive(Default)]
pub struct Question {
    /// Each name takes so many percent less time, from 0 to 100.
    pub speedups: Vec<(String, f64)>,
    /// For each host, in place of the cores that the job had.
    pub cores: Option<u32>,
    /// With no speed-up and no cores: how many of the best opportunities to give.
    pub opportunities: usize,
}

#[derive(Serialize)]
pub struct Opportunity {
    pub name: String,
    /// `sampled`, `category`, `program`, or the category of a span.
    pub kind: &'static str,
    /// Of a sampled function that was found, and not named.
    pub module: Option<String>,
    pub speedup: f64,
    pub gain: f64,
    pub low: f64,
    pub high: f64,
    pub saved_seconds: f64,
    /// The most that it could gain under any reading, if it took no time.
    pub most: f64,
    /// The speed-up past which it gains less than a quarter as quickly as at first.
    pub levels_off_at: Option<f64>,
    /// What has come onto the path most, or else has most of it, once this takes no time.
    pub next_limit: Option<String>,
    pub curve: Vec<GainPoint>,
}

#[derive(Clone, Serialize)]
pub struct GainPoint {
    pub speedup: u32,
    pub gain: f64,
}

#[derive(Serialize)]
pub struct WhatIf {
    pub version: u32,
    pub baseline_seconds: f64,
    pub predicted_seconds: f64,
    pub gain: f64,
    pub low: f64,
    pub high: f64,
    /// The guesses that change the gain, the weightiest first.
    pub guesses: Vec<GuessKind>,
    pub cores: Option<u32>,
    /// About how much of the baseline is due to Taut and to other jobs. Gains are those of the run without it.
    pub overhead_seconds: f64,
    /// The length of the replay with nothing changed.
    pub replayed_seconds: f64,
    pub inferred_seconds: f64,
    pub predicted_inferred_seconds: f64,
    pub dropped_dependencies: u64,
    pub stretched_waits: u64,
    pub thinned_calls: u64,
    /// What has most of the path after all the changes.
    pub limit: Option<String>,
    /// Each alone.
    pub targets: Vec<Opportunity>,
    pub cautions: Vec<String>,
}

/// The trials of one pass. They begin with the unchanged run under each reading, of which the first is the likely one.
struct Batch {
    readings: Vec<Reading>,
    /// By the number of a change. Each speed-up is a share from 0 to 1.
    speedups: Vec<Vec<(Target, f64)>>,
    trials: Vec<Trial>,
}

/// The places of one target's trials.
struct CurveTrials {
    curve: Vec<usize>,
    slight: usize,
    asked: Vec<usize>,
    /// With no time left of the target, under each reading.
    whole: Vec<usize>,
}

impl Batch {
    fn new(readings: Vec<Reading>) -> Self {
        let unchanged = |&reading| Trial { change: 0, share: 0.0, reading, cores: None, wants_path: false };
        Self { trials: readings.iter().map(unchanged).collect(), readings, speedups: vec![Vec::new()] }
    }

    /// Adds a trial of the latest speed-ups, and returns its place.
    fn add(&mut self, percent: f64, reading: Reading, cores: Option<u32>, wants_path: bool) -> usize {
        self.trials.push(Trial {
            change: self.speedups.len() - 1,
            share: percent / 100.0,
            reading,
            cores,
            wants_path,
        });
        self.trials.len() - 1
    }

    fn add_readings(&mut self, percent: f64, cores: Option<u32>, wants_path: bool) -> Vec<usize> {
        let readings = self.readings.clone().into_iter();
        readings
            .map(|reading| self.add(percent, reading, cores, wants_path && reading == Reading::LIKELY))
            .collect()
    }

    fn add_curve(&mut self, candidate: &Candidate, percent: f64) -> CurveTrials {
        self.speedups.push(vec![(candidate.target.clone(), 1.0)]);
        let mut likely = |percent| self.add(percent, Reading::LIKELY, None, false);
        let mut curve =
            Vec::from_iter((CURVE_STEP..100).step_by(CURVE_STEP).map(|percent| likely(percent as f64)));
        let (slight, whole) = (likely(SLIGHT), self.add_readings(100.0, None, true));
        curve.insert(0, 0);
        curve.push(whole[0]);
        CurveTrials { curve, slight, asked: self.add_readings(percent, None, false), whole }
    }
}

struct Results {
    batch: Batch,
    outcomes: Vec<Outcome>,
    wall_ns: f64,
}

impl Results {
    /// In percent, over the unchanged run under the same reading.
    fn gain(&self, place: usize) -> f64 {
        let trial = &self.batch.trials[place];
        let unchanged = self.batch.readings.iter().position(|&reading| reading == trial.reading).unwrap_or(0);
        let (before, after) = (self.outcomes[unchanged].ns, self.outcomes[place].ns);
        // What Taut and other jobs took of the recorded time does not grow when the program gets slower.
        let whole = if after > before { before.max(self.wall_ns) } else { before };
        let gain = if whole > 0.0 { 100.0 * (before - after) / whole } else { 0.0 };
        // Faster work can change the order of tasks for the worse, but only by chance.
        if trial.cores.is_none() { gain.max(0.0) } else { gain }
    }

    /// The likely gain, the lowest and the highest.
    fn range(&self, places: &[usize]) -> (f64, f64, f64) {
        let (likely, gains) = (self.gain(places[0]), places.iter().map(|&place| self.gain(place)));
        (likely, gains.clone().fold(likely, f64::min), gains.fold(likely, f64::max))
    }
}

impl Replay<'_> {
    fn paths(&self) -> Paths<'_> {
        Paths { names: self.names(), baseline: &self.baseline }
    }

    /// The likely reading and the two extremes. With `each_alone`, also each kind of guess reversed.
    pub(crate) fn readings(&self, each_alone: bool) -> Vec<Reading> {
        let differs = |reading: &Reading| {
            self.guesses.iter().any(|&guess| reading.holds(Some(guess)) != guess.is_likely)
        };
        let extremes = [Reading::PESSIMISTIC, Reading::OPTIMISTIC].into_iter().filter(differs);
        let single = self.guesses.iter().filter(|_| each_alone).map(|guess| guess.reversed());
        [Reading::LIKELY].into_iter().chain(extremes).chain(single).collect()
    }

    fn results(&mut self, batch: Batch) -> Result<Results, Error> {
        Ok(Results {
            outcomes: self.run(&|segment, number| segment.change(&batch.speedups[number]), &batch.trials)?,
            batch,
            wall_ns: self.wall_seconds() * 1e9,
        })
    }

    fn opportunity(
        &self,
        candidate: Candidate,
        speedup: f64,
        trials: &CurveTrials,
        results: &Results,
    ) -> Opportunity {
        let points = (0..).step_by(CURVE_STEP).zip(&trials.curve);
        let curve =
            Vec::from_iter(points.map(|(speedup, &place)| GainPoint { speedup, gain: results.gain(place) }));
        // The curve only ever flattens, so it lies under its first and its last tangent, and bends where they meet.
        let slope = |place: usize| (curve[place + 1].gain - curve[place].gain) / CURVE_STEP as f64;
        let (first, last) = (slope(0).max(results.gain(trials.slight) / SLIGHT), slope(curve.len() - 2));
        let (whole, _, most) = results.range(&trials.whole);
        let levels_off_at = (last < first / 4.0 && whole >= 100.0 * LEAST_SHARE)
            .then(|| ((whole - 100.0 * last) / (first - last)).clamp(0.0, 100.0));
        let next_limit = self.paths().limit(&results.outcomes[trials.whole[0]].path, levels_off_at.is_some());
        let (Candidate { name, kind, module, .. }, (gain, low, high)) =
            (candidate, results.range(&trials.asked));
        let saved_seconds = self.wall_seconds() * gain / 100.0;
        Opportunity {
            name,
            kind,
            module,
            speedup,
            gain,
            low,
            high,
            saved_seconds,
            most,
            levels_off_at,
            next_limit,
            curve,
        }
    }

    /// The best candidates, by a first pass where that is quick, and else by their time on the path.
    fn shortlist(&mut self, count: usize) -> Result<Vec<Candidate>, Error> {
        if self.windows.len() > 1 || count == 0 {
            return Ok(self.paths().candidates(count));
        }
        let (candidates, mut batch) =
            (self.paths().candidates(count.saturating_mul(3)), Batch::new(vec![Reading::LIKELY]));
        for candidate in &candidates {
            batch.speedups.push(vec![(candidate.target.clone(), 1.0)]);
            batch.add(TYPICAL, Reading::LIKELY, None, false);
        }
        let results = self.results(batch)?;
        let mut ranked =
            Vec::from_iter((1..).map(|place| results.gain(place)).take(candidates.len()).zip(candidates));
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        Ok(ranked.into_iter().take(count).map(|(_, candidate)| candidate).collect())
    }

    /// The best first.
    pub(super) fn opportunities(&mut self, count: usize) -> Result<Vec<Opportunity>, Error> {
        let candidates = self.shortlist(count)?;
        if candidates.is_empty() {
            return Ok(Vec::new());
        }
        let asked = Vec::from_iter(candidates.into_iter().map(|candidate| (candidate, TYPICAL)));
        Ok(best_first(self.with_curves(Batch::new(self.readings(false)), asked)?.1))
    }

    fn with_curves(
        &mut self,
        mut batch: Batch,
        asked: Vec<(Candidate, f64)>,
    ) -> Result<(Results, Vec<Opportunity>), Error> {
        let trials =
            Vec::from_iter(asked.iter().map(|(candidate, percent)| batch.add_curve(candidate, *percent)));
        let results = self.results(batch)?;
        let each = asked
            .into_iter()
            .zip(&trials)
            .map(|((candidate, percent), trials)| self.opportunity(candidate, percent, trials, &results));
        let opportunities = each.collect();
        Ok((results, opportunities))
    }

    pub fn what_if(
        &mut self,
        Question { speedups, cores, opportunities }: &Question,
    ) -> Result<WhatIf, Error> {
        if speedups.len() > MAX_SPEEDUPS {
            return Err(Error::TooManySpeedups);
        }
        let (is_asked, mut asked) = (!speedups.is_empty() || cores.is_some(), Vec::new());
        for (name, percent) in speedups {
            let (target, kind) = self.names().target(name)?;
            asked.push((Candidate { target, name: name.clone(), kind, module: None }, *percent));
        }
        let mut batch = Batch::new(self.readings(is_asked));
        batch.speedups.push(
            asked.iter().map(|(candidate, percent)| (candidate.target.clone(), percent / 100.0)).collect(),
        );
        let together = batch.add_readings(100.0, *cores, true);
        if !is_asked {
            asked.extend(self.shortlist(*opportunities)?.into_iter().map(|candidate| (candidate, TYPICAL)));
        }
        let (results, targets) = self.with_curves(batch, asked)?;
        let ((gain, low, high), baseline_seconds) = (results.range(&together), self.wall_seconds());
        let (replayed_seconds, path) = (results.outcomes[0].ns / 1e9, &results.outcomes[together[0]].path);
        Ok(WhatIf {
            version: 1,
            baseline_seconds,
            predicted_seconds: baseline_seconds * (1.0 - gain / 100.0),
            gain,
            low,
            high,
            guesses: self.weighty_guesses(&results, &together),
            cores: *cores,
            overhead_seconds: (baseline_seconds - replayed_seconds).max(0.0),
            replayed_seconds,
            inferred_seconds: self.baseline.inferred_ns / 1e9,
            predicted_inferred_seconds: path.inferred_ns * baseline_seconds / results.outcomes[0].ns.max(1.0),
            dropped_dependencies: self.dropped_dependencies,
            stretched_waits: self.stretched_waits,
            thinned_calls: self.evidence.thinned_calls,
            limit: self.paths().limit(path, false),
            targets: if is_asked { targets } else { best_first(targets) },
            cautions: self.cautions(),
        })
    }

    fn weighty_guesses(&self, results: &Results, together: &[usize]) -> Vec<GuessKind> {
        let change = |reading| {
            let place = together.iter().find(|&&place| results.batch.trials[place].reading == reading)?;
            Some((results.gain(*place) - results.gain(together[0])).abs())
                .filter(|&points| points >= 100.0 * LEAST_SHARE)
        };
        let mut changes = Vec::from_iter(
            self.guesses.iter().filter_map(|guess| Some((guess.kind, change(guess.reversed())?))),
        );
        changes.sort_by(|a, b| b.1.total_cmp(&a.1));
        let mut seen = std::collections::BTreeSet::new();
        changes.into_iter().map(|(kind, _)| kind).filter(|&kind| seen.insert(kind)).collect()
    }
}

fn best_first(mut opportunities: Vec<Opportunity>) -> Vec<Opportunity> {
    opportunities.retain(|opportunity| opportunity.high >= 100.0 * LEAST_SHARE);
    opportunities.sort_by(|a, b| b.gain.total_cmp(&a.gain));
    opportunities
}
