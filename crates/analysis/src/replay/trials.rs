//! Replaying a run under many scenarios in one pass over its segments.
//!
//! Each lane begins a segment at the time at which it ended the segment before, so that lanes can drift apart.

use super::change::Change;
use super::cores::{CoreUse, Cores};
use super::gather::Owner;
use super::guesses::Reading;
use super::path::Named;
use super::segment::Segment;
use super::simulation::{Sharing, Successors, simulate};
use super::timing::{Scenario, Starts, Timing};
use super::{Error, Replay};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use std::sync::OnceLock;

/// Each trial under way has the times of all nodes.
const MAX_AT_ONCE: usize = 4;
/// Pools under which the unchanged run would take this many times as long were guessed wrongly.
const REFUTING_SLOWDOWN: f64 = 1.1;

#[derive(Clone, Copy)]
pub struct Trial {
    /// The number of a change, and the share of its factors that applies.
    pub change: usize,
    pub share: f64,
    pub reading: Reading,
    /// For each host, in place of the recorded cores.
    pub cores: Option<u32>,
    pub wants_path: bool,
}

#[derive(Default)]
pub struct Outcome {
    pub ns: f64,
    /// Empty unless the trial wants it.
    pub path: Named,
    /// By the numbers of [`Lanes`]: the time that each lane has reached.
    reached: Vec<f64>,
    /// By group of cores: the least time that its work so far takes.
    busy_ns: Vec<f64>,
}

/// Numbers the lanes across segments, and keeps the recorded time at which each stopped.
#[derive(Default)]
struct Lanes {
    numbers: FxHashMap<(u32, Owner, u32), usize>,
    stopped_at: Vec<Option<u64>>,
}

impl Lanes {
    fn number(&mut self, segment: &Segment) -> Vec<usize> {
        let mut repeats = FxHashMap::<_, u32>::default();
        let numbers = segment.contents.iter().map(|lane| {
            let (repeat, next) = (repeats.entry((lane.part, lane.owner)).or_default(), self.numbers.len());
            *repeat += 1;
            *self.numbers.entry((lane.part, lane.owner, *repeat)).or_insert(next)
        });
        let numbers = numbers.collect();
        self.stopped_at.resize(self.numbers.len(), None);
        numbers
    }
}

struct Stage<'a> {
    segment: &'a Segment<'a>,
    numbers: &'a [usize],
    stopped_at: &'a [Option<u64>],
    cores: FxHashMap<Option<u32>, Cores>,
    successors: OnceLock<Successors>,
    pools_fit: OnceLock<bool>,
    is_alone: bool,
}

impl Stage<'_> {
    /// A sleep that began in an earlier segment counts from its true start.
    fn starts(&self, outcome: &Outcome, reading: Reading, factor: impl Fn(usize, bool) -> f64) -> Starts {
        let (graph, from) = (&self.segment.graph, self.segment.window.from);
        let start = |(nodes, &number): (&std::ops::Range<usize>, &usize)| {
            let first = nodes.start + 1;
            let keeps_length = first < nodes.end
                && (graph.edges_of(first as u32).len() == 1 && !graph.nodes[first].is_background()
                    || !reading.holds(graph.nodes[first].guess));
            match self.stopped_at[number].zip(outcome.reached.get(number)) {
                Some((stopped_at, reached))
                    if keeps_length && !graph.acquires.contains_key(&(first as u32)) =>
                {
                    reached + from.saturating_sub(stopped_at) as f64 * factor(first, false)
                }
                Some((_, &reached)) => reached,
                None if keeps_length => outcome.ns,
                None => 0.0,
            }
        };
        Starts { origin: outcome.ns, lanes: graph.lanes.iter().zip(self.numbers).map(start).collect() }
    }

    fn successors(&self) -> &Successors {
        self.successors.get_or_init(|| Successors::of(&self.segment.graph))
    }

    /// Whether the likely pools let the unchanged run go as fast as it did.
    fn pools_fit(&self) -> bool {
        let (segment, graph) = (self.segment, &self.segment.graph);
        let compare = || {
            let cores = Cores::of(graph, &segment.contents, &segment.placements, None);
            let starts = Starts { origin: 0.0, lanes: vec![0.0; graph.lanes.len()] };
            let scenario =
                Scenario { factor: |_, _| 1.0, reading: Reading::LIKELY, freed: &[], starts: &starts };
            let end = |uses_pools| {
                let sharing = Sharing { contention: 1.0, uses_pools };
                simulate(graph, self.successors(), &cores, sharing, &scenario).map(|timing| timing.end())
            };
            end(true).zip(end(false)).is_none_or(|(pooled, fixed)| pooled <= REFUTING_SLOWDOWN * fixed)
        };
        !graph.pools.iter().any(|pool| Reading::LIKELY.holds(pool.guess))
            || *self.pools_fit.get_or_init(compare)
    }

    fn advance(&self, trial: &Trial, change: &Change, outcome: &mut Outcome) {
        let (segment, cores, reading) = (self.segment, &self.cores[&trial.cores], trial.reading);
        let factor = |node: usize, is_net: bool| {
            // The share of a wait that is likely to be a sleep is that of its recorded length.
            let is_net = is_net || segment.graph.is_sleep(node);
            let net = if is_net { f64::from(segment.net_shares[node]) } else { 1.0 };
            net * change.factors.get(node).map_or(1.0, |&left| 1.0 - trial.share * f64::from(1.0 - left))
        };
        let (graph, starts) = (&segment.graph, self.starts(outcome, reading, factor));
        let scenario = Scenario { factor, reading, freed: &change.freed, starts: &starts };
        let has_resources = cores.are_scarce
            || !graph.acquires.is_empty()
            || graph.pools.iter().any(|pool| reading.holds(pool.guess));
        let contention = 1.0 - trial.share * change.more_cores;
        let simulated = |uses_pools| {
            simulate(graph, self.successors(), cores, Sharing { contention, uses_pools }, &scenario)
        };
        // Only a pool can leave a simulation stuck, since it changes the order of tasks.
        let timing =
            has_resources.then(|| simulated(self.pools_fit()).or_else(|| simulated(false))).flatten();
        let timing = timing.unwrap_or_else(|| Timing::unconstrained(graph, &scenario));
        if trial.wants_path {
            outcome.path.add(&segment.name(&timing.path(graph, graph.last()).0));
        }
        outcome.ns = timing.end();
        if self.is_alone {
            return;
        }
        outcome.reached.resize(self.stopped_at.len(), 0.0);
        for (nodes, &number) in graph.lanes.iter().zip(self.numbers) {
            outcome.reached[number] =
                if nodes.len() > 1 { timing.times[nodes.end - 1] } else { outcome.reached[number] };
        }
        // Lanes that have drifted apart do not meet in one segment, though they would compete for cores.
        outcome.busy_ns.resize(outcome.busy_ns.len().max(cores.counts.len()), 0.0);
        for (node, usage) in cores.uses.iter().enumerate() {
            if let CoreUse::Works(group) = *usage {
                let (start, end) = graph.stretch(node);
                outcome.busy_ns[group as usize] += (end - start) as f64 * factor(node, true) * contention
                    / f64::from(cores.counts[group as usize]);
            }
        }
    }
}

impl Replay<'_> {
    /// `change_of` gives each change by its number.
    pub(crate) fn run(
        &mut self,
        change_of: &dyn Fn(&Segment, usize) -> Change,
        trials: &[Trial],
    ) -> Result<Vec<Outcome>, Error> {
        let (mut outcomes, mut lanes) =
            (Vec::from_iter(trials.iter().map(|_| Outcome::default())), Lanes::default());
        let is_alone = self.windows.len() == 1;
        for index in 0..self.windows.len() {
            let segment = self.load(index)?;
            let (numbers, mut cores) = (lanes.number(segment), FxHashMap::default());
            for trial in trials {
                cores.entry(trial.cores).or_insert_with(|| {
                    Cores::of(&segment.graph, &segment.contents, &segment.placements, trial.cores)
                });
            }
            let stage = Stage {
                segment,
                numbers: &numbers,
                stopped_at: &lanes.stopped_at,
                cores,
                successors: OnceLock::new(),
                pools_fit: OnceLock::new(),
                is_alone,
            };
            for number in BTreeSet::from_iter(trials.iter().map(|trial| trial.change)) {
                let change = change_of(segment, number);
                let chosen = Vec::from_iter(
                    trials.iter().zip(&mut outcomes).filter(|(trial, _)| trial.change == number),
                );
                let batch = chosen.len().div_ceil(MAX_AT_ONCE);
                chosen
                    .into_par_iter()
                    .with_min_len(batch)
                    .for_each(|(trial, outcome)| stage.advance(trial, &change, outcome));
            }
            for (nodes, &number) in segment.graph.lanes.iter().zip(&numbers) {
                let stopped_at = &mut lanes.stopped_at[number];
                if nodes.len() > 1 || stopped_at.is_none() && index == 0 {
                    *stopped_at = Some(segment.graph.nodes[nodes.end - 1].time);
                }
            }
        }
        outcomes
            .iter_mut()
            .for_each(|outcome| outcome.ns = outcome.busy_ns.iter().copied().fold(outcome.ns, f64::max));
        Ok(outcomes)
    }
}
