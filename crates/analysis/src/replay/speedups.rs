//! What can be made faster, and by how much that shortens each stretch.

use super::gather::Tick;
use super::plan::Kind;
use super::pools::NONE;
use super::{Error, Replay};
use crate::call_tree::{FunctionId, NodeId};
use rustc_hash::{FxHashMap, FxHashSet};
use taut_recording::{Category, near_matches};

/// Each is a bit of a word.
pub const MAX_SPEEDUPS: usize = 32;

#[derive(Clone)]
pub enum Target {
    Functions(FxHashSet<FunctionId>),
    /// By label: whether it is one.
    Spans(Vec<bool>),
    Kind(Kind),
}

/// Regions and traced calls count with the GPU work and the OpenMP teams that they start.
pub fn includes_handed(category: Category) -> bool {
    use Category::*;
    matches!(category, Region | Function | Python | Kokkos | Nccl)
}

/// Of a span's or a function's name: with or without its arguments, or the suffix that a compiler gives to its parts.
fn is_named(known: &str, name: &str) -> bool {
    const PARTS: [&str; 8] =
        ["(", " [clone", "._omp_fn", ".omp_outlined", ".constprop", ".isra", ".part", ".cold"];
    let fits = |known: &str| {
        known
            .strip_prefix(name)
            .is_some_and(|rest| rest.is_empty() || PARTS.iter().any(|part| rest.starts_with(part)))
    };
    fits(known) || known.strip_prefix("void ").is_some_and(fits)
}

/// `stretches` come in the order of their starts.
pub fn union(stretches: impl Iterator<Item = (u64, u64)>) -> Vec<(u64, u64)> {
    let mut merged = Vec::<(u64, u64)>::new();
    for (start, end) in stretches {
        match merged.last_mut().filter(|last| start <= last.1) {
            Some(last) => last.1 = last.1.max(end),
            None => merged.push((start, end)),
        }
    }
    merged
}

/// From each time on, which speed-ups of spans apply.
type Masks = Vec<(u64, u32)>;

fn mask_at(masks: &Masks, time: u64) -> u32 {
    masks[..masks.partition_point(|&(from, _)| from < time)].last().map_or(0, |&(_, mask)| mask)
}

impl Replay {
    /// A span's times are exact, so it comes before a function of its name. Also returns which of them it is.
    pub(super) fn target(&self, wanted: &str) -> Result<(Target, &'static str), Error> {
        let (labels, functions) = (&self.labels, || self.tree.functions());
        let spans = |is_wanted: &dyn Fn(&str, Category) -> bool| {
            let chosen = Vec::from_iter(labels.iter().map(|(name, category)| is_wanted(name, *category)));
            Some((labels[chosen.iter().position(|&is| is)?].1.name(), Target::Spans(chosen)))
        };
        let span = |name: &str| spans(&|known, _| is_named(known, name));
        let function = |name: &str| {
            let found = FxHashSet::from_iter(
                functions().filter(|(_, known)| is_named(&known.name, name)).map(|(id, _)| id),
            );
            (!found.is_empty()).then_some(("sampled", Target::Functions(found)))
        };
        let category = |name: &str| {
            let kind = || {
                Kind::ALL.into_iter().find(|kind| kind.name().eq_ignore_ascii_case(name)).map(Target::Kind)
            };
            let target = spans(&|_, category| category.name().eq_ignore_ascii_case(name))
                .map(|(_, target)| target)
                .or_else(kind);
            Some(("category", target?))
        };
        let found = span(wanted).or_else(|| function(wanted)).or_else(|| category(wanted)).or_else(|| {
            match wanted.split_once(':')? {
                ("span", name) => span(name),
                ("function", name) => function(name),
                ("category", name) => category(name),
                _ => None,
            }
        });
        found.map(|(what, target)| (target, what)).ok_or_else(|| {
            let known = labels
                .iter()
                .flat_map(|(name, category)| [name, category.name()])
                .chain(functions().map(|(_, known)| &*known.name));
            let hint = near_matches(wanted, known.chain(Kind::ALL.map(Kind::name)));
            Error::Unknown {
                name: wanted.into(),
                hint: hint.unwrap_or("`taut report --critical-path -n 0` lists them".into()),
            }
        })
    }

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
        let mut all = vec![Vec::new(); self.contents.len()];
        for (lane, contents) in self.contents.iter().enumerate() {
            match *target {
                Target::Functions(_) => {}
                Target::Spans(ref chosen) => {
                    all[lane].extend(of_lane(lane, &|label| chosen[label]));
                    let handing = if contents.handed.is_empty() {
                        Vec::new()
                    } else {
                        of_lane(lane, &|label| chosen[label] && includes_handed(self.labels[label].1))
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
                Target::Kind(kind) => {
                    let nodes = self.graph.lanes[lane]
                        .clone()
                        .skip(1)
                        .filter(|&node| self.graph.nodes[node].kind == kind);
                    all[lane].extend(nodes.map(|node| self.graph.stretch(node)));
                    all[lane].extend(of_lane(lane, &|label| {
                        super::path::kind_of_work_in(self.labels[label].1) == Some(kind)
                    }));
                    all[lane].extend(contents.preempted.iter().filter(|_| kind == Kind::WaitingForCpu));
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

    /// For each node, the share of its time that is left. Each speed-up is a share from 0 to 1.
    pub(super) fn factors(&self, speedups: &[(Target, f64)]) -> Vec<f32> {
        let left = |mask: u32| {
            speedups
                .iter()
                .enumerate()
                .filter(|(bit, _)| mask >> bit & 1 == 1)
                .map(|(_, (_, share))| 1.0 - share)
                .product::<f64>()
        };
        let mut of_stacks = Vec::<u32>::new();
        for node in self.tree.nodes() {
            let is_it = |(_, (target, _)): &(usize, &(Target, f64))| matches!(target, Target::Functions(ids) if ids.contains(&self.tree.function_id(node)));
            let callers = self.tree.parent(node).map_or(0, |NodeId(parent)| of_stacks[parent]);
            of_stacks.push(
                speedups.iter().enumerate().filter(is_it).fold(callers, |mask, (bit, _)| mask | 1 << bit),
            );
        }
        // What the speed-ups of functions save of each pool's samples, and of those under each set of spans.
        let (masks, mut saved, mut strata) = (
            self.masks(speedups),
            vec![0.0; self.pools.weights.len()],
            FxHashMap::<_, (f64, f64)>::default(),
        );
        let has_functions = of_stacks.iter().any(|&mask| mask != 0);
        for ((contents, pools), masks) in
            self.contents.iter().zip(&self.pools.of_ticks).zip(&masks).filter(|_| has_functions)
        {
            for (&Tick { time, weight, stack, .. }, &pool) in
                contents.ticks.iter().zip(pools).filter(|(_, pool)| **pool != NONE)
            {
                let (weight, share) = (weight.max(1) as f64, 1.0 - left(of_stacks[stack as usize]));
                saved[pool as usize] += weight * share;
                if !masks.is_empty() {
                    let sums = strata.entry((pool, mask_at(masks, time))).or_default();
                    *sums = (sums.0 + weight, sums.1 + weight * share);
                }
            }
        }
        let mut factors = vec![1.0; self.graph.nodes.len()];
        for (nodes, masks) in self.graph.lanes.iter().zip(&masks) {
            let (mut changes, mut mask) = (masks.iter().peekable(), 0);
            for node in nodes.clone().skip(1) {
                let ((start, end), pool) = (self.graph.stretch(node), self.pools.of_nodes[node]);
                let factor = |mask| {
                    let of_pool = || {
                        saved
                            .get(pool as usize)
                            .map_or(0.0, |saved| saved / self.pools.weights[pool as usize])
                    };
                    let share =
                        strata.get(&(pool, mask)).map_or_else(of_pool, |(weight, saved)| saved / weight);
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
