//! Predictions, the curves of single targets, and the search for the best of them.

use super::graph::Step;
use super::path::Named;
use super::plan::TimeKind;
use super::speedups::{MAX_SPEEDUPS, kind_of_work_in};
use super::targets::Target;
use super::{Error, Replay, inferred_seconds};
use crate::call_tree::FunctionId;
use rayon::prelude::*;
use serde::Serialize;
use taut_recording::{Category, marker};

/// The speed-up by which opportunities are ranked, and that their sentences name.
const TYPICAL: u32 = 50;
const CURVE_STEP: usize = 10;
/// What has less of the path is not tried.
const LEAST_SHARE: f64 = 0.01;
/// A function whose own time is less of its time with callees, such as `main`, is not the one to work on.
const OWN_SHARE: f64 = 0.3;

#[derive(Serialize)]
pub struct Opportunity {
    pub name: String,
    /// `sampled`, `category`, `program`, or the category of a span.
    pub kind: &'static str,
    /// Of a sampled function that was found, and not named.
    pub module: Option<String>,
    pub speedup: f64,
    pub gain: f64,
    pub saved_seconds: f64,
    /// The speed-up past which it gains less than half as quickly as at first.
    pub levels_off_at: Option<f64>,
    /// What has come onto the path most, or else has most of it, once this takes no time.
    pub next_limit: Option<String>,
    pub curve: Vec<GainPoint>,
}

#[derive(Serialize)]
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
    /// About how much of the baseline is Taut's own. Gains are those of the run without it.
    pub overhead_seconds: f64,
    pub inferred_seconds: f64,
    pub predicted_inferred_seconds: f64,
    /// What has most of the path after all the speed-ups.
    pub limit: Option<String>,
    /// Each alone.
    pub targets: Vec<Opportunity>,
    pub cautions: Vec<String>,
}

struct Candidate {
    target: Target,
    name: String,
    kind: &'static str,
    module: Option<String>,
}

/// Something that a user could work on, with its time on a path.
#[derive(Clone, Copy)]
enum Item {
    Function(FunctionId),
    Span(usize),
    TimeKind(TimeKind),
    Program(usize),
}

impl Replay {
    /// The share of the time that leads to a node that is left, of a speed-up `share` as large as that of `factors`.
    fn factor<'a>(&'a self, factors: &'a [f32], share: f64) -> impl Fn(usize) -> f64 + 'a {
        move |node| f64::from(self.net_shares[node]) * (1.0 - share * f64::from(1.0 - factors[node]))
    }

    /// In percent.
    fn gain(&self, factors: &[f32], share: f64) -> f64 {
        let ns = self.graph.replay(self.factor(factors, share)).last().copied().unwrap_or(0.0);
        if self.net_ns > 0.0 { 100.0 * (1.0 - ns / self.net_ns) } else { 0.0 }
    }

    /// The same items come in the same order for any path.
    fn items(&self, named: &Named) -> Vec<(Item, f64)> {
        let is_work = |label: &(String, Category)| match label.1 {
            Category::GpuKernel | Category::GpuCopy | Category::Mpi | Category::Io => true,
            Category::GpuApi => kind_of_work_in(label).is_none(),
            // Without samples, spans are all that has a name.
            _ => self.pools.weights.is_empty(),
        };
        let has_programs = self.is_of_many_programs();
        let is_code = |name: &str| ![marker::UNKNOWN, marker::UNSAMPLED, marker::CUT].contains(&name);
        let functions = self.tree.functions().filter(|(_, function)| is_code(&function.name));
        let spans = (0..self.labels.len()).filter(|&label| is_work(&self.labels[label]));
        (functions.map(|(id, _)| (Item::Function(id), named.functions[id.0].own_on_path)))
            .chain(spans.map(|label| (Item::Span(label), named.spans[label].on_path)))
            .chain(
                named
                    .programs
                    .iter()
                    .enumerate()
                    .filter(|_| has_programs)
                    .map(|(place, &ns)| (Item::Program(place), ns)),
            )
            .chain([(Item::TimeKind(TimeKind::LaunchLatency), named.kinds[TimeKind::LaunchLatency as usize])])
            .collect()
    }

    /// As a build or a pipeline is, and a program with its launcher is not.
    fn is_of_many_programs(&self) -> bool {
        let mut times = vec![0.0; self.programs.names.len()];
        for (lane, &(_, program)) in self.contents.iter().zip(&self.programs.of_lanes) {
            times[program] += lane
                .samples
                .iter()
                .filter(|sample| !sample.is_blocked)
                .map(|sample| sample.weight as f64)
                .sum::<f64>();
        }
        let least = 3.0 * LEAST_SHARE * times.iter().sum::<f64>();
        times.into_iter().filter(|&ns| ns > least).count() > 1
    }

    fn candidate(&self, item: Item) -> Candidate {
        let (target, name, kind, module) = match item {
            Item::Function(id) => {
                let function = self.tree.function_with_id(id);
                (
                    Target::Functions([id].into_iter().collect()),
                    &*function.name,
                    "sampled",
                    Some(function.module.clone()),
                )
            }
            Item::Span(label) => {
                let (name, category) = &self.labels[label];
                (
                    Target::Spans((0..self.labels.len()).map(|other| other == label).collect()),
                    &**name,
                    category.name(),
                    None,
                )
            }
            Item::Program(place) => (Target::Program(place), &*self.programs.names[place], "program", None),
            Item::TimeKind(kind) => (Target::TimeKind(kind), kind.name(), "category", None),
        };
        Candidate { target, name: name.into(), kind, module }
    }

    /// What has most of the path, above what it has in `before`.
    fn limit(&self, path: &[Step], before: Option<&Named>) -> Option<String> {
        let named = self.name(path);
        let mut items = self.items(&named);
        items
            .iter_mut()
            .zip(before.map(|before| self.items(before)).into_iter().flatten())
            .for_each(|(item, (_, ns))| item.1 -= ns);
        let (item, ns) = items.into_iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
        let (kind, kinds_ns) =
            TimeKind::ALL.into_iter().zip(named.kinds).max_by(|a, b| a.1.total_cmp(&b.1))?;
        let least = LEAST_SHARE * self.net_ns;
        (ns >= least)
            .then_some(item)
            .or((kinds_ns >= least).then_some(Item::TimeKind(kind)))
            .map(|item| self.candidate(item).name)
    }

    fn opportunity(
        &self,
        Candidate { target, name, kind, module }: Candidate,
        speedup: f64,
        baseline: &Named,
    ) -> Opportunity {
        let factors = self.factors(&[(target, 1.0)]);
        let speedups = Vec::from_iter((0..=100).step_by(CURVE_STEP));
        let curve: Vec<_> = speedups
            .into_par_iter()
            .map(|speedup| GainPoint { speedup, gain: self.gain(&factors, f64::from(speedup) / 100.0) })
            .collect();
        // The curve only ever flattens, so it lies under its first and its last tangent, and bends where they meet.
        let slope = |place: usize| (curve[place + 1].gain - curve[place].gain) / CURVE_STEP as f64;
        let (first, last, most) = (
            slope(0).max(self.gain(&factors, 0.02) / 2.0),
            slope(curve.len() - 2),
            curve[curve.len() - 1].gain,
        );
        let levels_off_at = (last < first / 2.0 && most >= 100.0 * LEAST_SHARE)
            .then(|| (most - 100.0 * last) / (first - last));
        let (gain, next_limit) = (
            self.gain(&factors, speedup / 100.0),
            self.limit(
                &self.graph.critical_path(self.factor(&factors, 1.0)),
                levels_off_at.and(Some(baseline)),
            ),
        );
        Opportunity {
            name,
            kind,
            module,
            speedup,
            gain,
            saved_seconds: self.wall_seconds() * gain / 100.0,
            levels_off_at,
            next_limit,
            curve,
        }
    }

    /// The best first.
    pub(super) fn opportunities(&self, baseline: &Named, count: usize) -> Vec<Opportunity> {
        let is_worth_it = |&(item, ns): &(Item, f64)| {
            let with_others = match item {
                Item::Function(id) => baseline.functions[id.0].on_path,
                Item::Span(label) => ns + baseline.spans[label].handed_on_path,
                Item::TimeKind(_) | Item::Program(_) => ns,
            };
            ns >= LEAST_SHARE * self.net_ns && ns >= OWN_SHARE * with_others
        };
        let mut items = Vec::from_iter(self.items(baseline).into_iter().filter(is_worth_it));
        items.sort_by(|a, b| b.1.total_cmp(&a.1));
        items.truncate(count.saturating_mul(3));
        let gain = |item| {
            self.gain(&self.factors(&[(self.candidate(item).target, 1.0)]), f64::from(TYPICAL) / 100.0)
        };
        let mut gains: Vec<_> = items.into_par_iter().map(|(item, _)| (item, gain(item))).collect();
        gains.sort_by(|a, b| b.1.total_cmp(&a.1));
        gains.retain(|&(_, gain)| gain >= 100.0 * LEAST_SHARE);
        gains
            .into_iter()
            .take(count)
            .map(|(item, _)| self.opportunity(self.candidate(item), TYPICAL.into(), baseline))
            .collect()
    }

    /// Each name takes so many percent less time, from 0 to 100. With none, it gives that many of the best to try.
    pub fn what_if(&self, speedups: &[(String, f64)], opportunities: usize) -> Result<WhatIf, Error> {
        if speedups.len() > MAX_SPEEDUPS {
            return Err(Error::TooManySpeedups);
        }
        let found = speedups.iter().map(|(name, _)| self.target(name)).collect::<Result<Vec<_>, _>>()?;
        let together = Vec::from_iter(
            found.iter().zip(speedups).map(|((target, _), (_, percent))| (target.clone(), percent / 100.0)),
        );
        let (factors, baseline) = (self.factors(&together), self.name(&self.path));
        let alone = |((target, kind), (name, percent)): ((Target, &'static str), &(String, f64))| {
            self.opportunity(
                Candidate { target, name: name.clone(), kind, module: None },
                *percent,
                &baseline,
            )
        };
        let (gain, baseline_seconds) = (self.gain(&factors, 1.0), self.wall_seconds());
        let path = self.graph.critical_path(self.factor(&factors, 1.0));
        Ok(WhatIf {
            version: 1,
            baseline_seconds,
            predicted_seconds: baseline_seconds * (1.0 - gain / 100.0),
            gain,
            overhead_seconds: (baseline_seconds - self.net_ns / 1e9).max(0.0),
            inferred_seconds: inferred_seconds(&self.path),
            predicted_inferred_seconds: inferred_seconds(&path) * baseline_seconds * 1e9
                / self.net_ns.max(1.0),
            limit: self.limit(&path, None),
            targets: if speedups.is_empty() {
                self.opportunities(&baseline, opportunities)
            } else {
                found.into_iter().zip(speedups).map(alone).collect()
            },
            cautions: self.cautions(&baseline),
        })
    }
}
