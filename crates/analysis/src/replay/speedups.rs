//! By how much a speed-up shortens each stretch.

use super::change::Change;
use super::gather::Sample;
use super::plan::TimeKind;
use super::profiles::NONE;
use super::segment::Segment;
use super::targets::Target;
use crate::call_tree::NodeId;
use crate::intervals::{union, without};
use rustc_hash::FxHashMap;
use taut_recording::Category;

/// Each is a bit of a word.
pub const MAX_SPEEDUPS: usize = 32;

/// Regions, layers, operators and traced calls count with the GPU work and the OpenMP teams that they start.
pub fn includes_handed(category: Category) -> bool {
    use Category::*;
    matches!(category, Region | Function | Python | Kokkos | Nccl | Operator | Layer)
}

/// A thread's time in these calls is not its own work.
pub fn kind_of_work_in((name, category): &(String, Category)) -> Option<TimeKind> {
    match category {
        Category::Mpi | Category::Nccl | Category::Gloo => Some(TimeKind::Communication),
        Category::GpuApi if ["Launch", "Async", "Event"].iter().any(|word| name.contains(word)) => {
            Some(TimeKind::LaunchLatency)
        }
        _ => None,
    }
}

/// From each time on, which speed-ups of spans apply.
type Masks = Vec<(u64, u32)>;

fn mask_at(masks: &Masks, time: u64) -> u32 {
    masks[..masks.partition_point(|&(from, _)| from < time)].last().map_or(0, |&(_, mask)| mask)
}

impl Segment<'_> {
    /// By lane.
    fn stretches(&self, target: &Target) -> Vec<Vec<(u64, u64)>> {
        let of_lane = |lane: usize, is_wanted: &dyn Fn(usize) -> bool| {
            union(
                self.contents[lane]
                    .spans
                    .iter()
                    .filter(|span| is_wanted(span.label as usize))
                    .map(|span| (span.start, span.end)),
            )
        };
        let (mut all, of_work) = (
            vec![Vec::new(); self.contents.len()],
            Vec::from_iter(self.names.labels.all.iter().map(kind_of_work_in)),
        );
        for (lane, contents) in self.contents.iter().enumerate() {
            match *target {
                Target::Functions(_) => {}
                Target::Spans(ref chosen) => {
                    all[lane].extend(of_lane(lane, &|label| chosen[label]));
                    let handing = if contents.handed.is_empty() {
                        Vec::new()
                    } else {
                        of_lane(lane, &|label| {
                            chosen[label] && includes_handed(self.names.labels.all[label].1)
                        })
                    };
                    for &(time, other, stretch) in &contents.handed {
                        if handing
                            .get(handing.partition_point(|&(_, end)| end < time))
                            .is_some_and(|&(start, _)| start <= time)
                        {
                            all[other as usize].push(stretch);
                        }
                    }
                }
                Target::Programs(ref programs) if self.programs(lane).any(|own| programs.contains(&own)) => {
                    let own = self.graph.lanes[lane]
                        .clone()
                        .skip(1)
                        .filter(|&node| self.graph.nodes[node].kind != TimeKind::Unrecorded);
                    all[lane].extend(own.map(|node| self.graph.stretch(node)));
                }
                Target::Programs(_) => {}
                Target::TimeKind(kind) => {
                    let nodes = self.graph.lanes[lane]
                        .clone()
                        .skip(1)
                        .filter(|&node| self.graph.nodes[node].kind == kind);
                    // These lie inside CPU work, and count as parts of their own.
                    let inside = of_lane(lane, &|label| {
                        of_work[label].is_some_and(|own| own == kind || kind == TimeKind::Cpu)
                    });
                    let own = nodes.map(|node| self.graph.stretch(node));
                    all[lane] = if kind == TimeKind::Cpu {
                        without(own, inside)
                    } else {
                        own.chain(inside).collect()
                    };
                }
            }
        }
        all.iter_mut().for_each(|own| own.sort());
        all.into_iter().map(|own| union(own.into_iter())).collect()
    }

    fn masks(&self, speedups: &[(Target, f64)]) -> Vec<Masks> {
        let mut all = vec![Masks::new(); self.contents.len()];
        for (bit, (target, _)) in
            speedups.iter().enumerate().filter(|(_, (target, _))| !matches!(target, Target::Functions(_)))
        {
            for (masks, stretches) in all.iter_mut().zip(self.stretches(target)) {
                masks.extend(
                    stretches.into_iter().flat_map(|(start, end)| [(start, 1 << bit), (end, 1 << bit)]),
                );
            }
        }
        for masks in &mut all {
            masks.sort_by_key(|&(time, _)| time);
            (1..masks.len()).for_each(|place| masks[place].1 ^= masks[place - 1].1);
        }
        all
    }

    /// Each speed-up is a share from 0 to 1.
    pub(crate) fn change(&self, speedups: &[(Target, f64)]) -> Change {
        let for_cpu =
            speedups.iter().filter(|(target, _)| matches!(target, Target::TimeKind(TimeKind::WaitingForCpu)));
        let more_cores = 1.0 - for_cpu.map(|(_, share)| 1.0 - share).product::<f64>();
        Change {
            more_cores,
            ..Change::of_factors(if speedups.is_empty() { Vec::new() } else { self.factors(speedups) })
        }
    }

    /// For each node, the share of its time that is left.
    fn factors(&self, speedups: &[(Target, f64)]) -> Vec<f32> {
        let left = |mask: u32| {
            speedups
                .iter()
                .enumerate()
                .filter(|(bit, _)| mask >> bit & 1 == 1)
                .map(|(_, (_, share))| 1.0 - share)
                .product::<f64>()
        };
        let mut of_stacks = Vec::<u32>::new();
        for node in self.names.tree.nodes() {
            let is_it = |(_, (target, _)): &(usize, &(Target, f64))| matches!(target, Target::Functions(ids) if ids.contains(&self.names.tree.function_id(node)));
            let callers = self.names.tree.parent(node).map_or(0, |NodeId(parent)| of_stacks[parent]);
            of_stacks.push(
                speedups.iter().enumerate().filter(is_it).fold(callers, |mask, (bit, _)| mask | 1 << bit),
            );
        }
        // What the speed-ups of functions save of each profile's samples, and of those under each set of spans.
        let (masks, mut saved, mut strata) = (
            self.masks(speedups),
            vec![0.0; self.profiles.weights.len()],
            FxHashMap::<_, (f64, f64)>::default(),
        );
        let has_functions = of_stacks.iter().any(|&mask| mask != 0);
        for ((contents, profiles), masks) in
            self.contents.iter().zip(&self.profiles.of_samples).zip(&masks).filter(|_| has_functions)
        {
            for (&Sample { time, weight, stack, .. }, &profile) in
                contents.samples.iter().zip(profiles).filter(|(_, profile)| **profile != NONE)
            {
                let (weight, share) = (weight.max(1) as f64, 1.0 - left(of_stacks[stack as usize]));
                saved[profile as usize] += weight * share;
                if !masks.is_empty() {
                    let sums = strata.entry((profile, mask_at(masks, time))).or_default();
                    *sums = (sums.0 + weight, sums.1 + weight * share);
                }
            }
        }
        let mut factors = vec![1.0; self.graph.nodes.len()];
        for (nodes, masks) in self.graph.lanes.iter().zip(&masks) {
            let (mut changes, mut mask) = (masks.iter().peekable(), 0);
            for node in nodes.clone().skip(1) {
                let ((start, end), profile) = (self.graph.stretch(node), self.profiles.of_nodes[node]);
                let factor = |mask| {
                    let of_profile = || {
                        saved
                            .get(profile as usize)
                            .map_or(0.0, |saved| saved / self.profiles.weights[profile as usize])
                    };
                    let share = strata
                        .get(&(profile, mask))
                        .map_or_else(of_profile, |(weight, saved)| saved / weight);
                    if mask == 0 { 1.0 - share } else { left(mask) * (1.0 - share) }
                };
                let (mut reached, mut sum) = (start, 0.0);
                while let Some(&(time, next)) = changes.next_if(|&&(time, _)| time < end) {
                    sum += time.saturating_sub(reached) as f64 * factor(std::mem::replace(&mut mask, next));
                    reached = reached.max(time);
                }
                factors[node] = if reached == start {
                    factor(mask)
                } else {
                    (sum + (end - reached) as f64 * factor(mask)) / (end - start) as f64
                } as f32;
            }
        }
        factors
    }
}
