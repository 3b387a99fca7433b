//! Giving names to the time on a path.

use super::gather::Owner;
use super::plan::TimeKind;
use super::profiles::NONE;
use super::segment::Segment;
use super::speedups::{includes_handed, kind_of_work_in};
use super::timing::Step;
use crate::call_tree::{Function, FunctionId, NodeId};
use crate::intervals::union;
use crate::sites::PYTHONS_IMPORTS;
use crate::system_code::is_runtime;
use rustc_hash::FxHashMap;
use taut_recording::ProcessId;

/// Nanoseconds spread over stretches that come in order and do not overlap.
#[derive(Clone, Default)]
struct Cover {
    /// With the sum of those before.
    stretches: Vec<(u64, u64, f64)>,
    sum: f64,
}

impl Cover {
    fn add(&mut self, (start, end): (u64, u64), ns: f64) {
        self.stretches.push((start, end, self.sum));
        self.sum += ns;
    }

    /// `place` is that of a stretch that starts no later, and is moved on.
    #[inline]
    fn before(&self, time: u64, place: &mut usize) -> f64 {
        let (rest, mut reach) = (&self.stretches[*place..], 2);
        while rest.get(reach).is_some_and(|next| next.0 < time) {
            reach *= 4;
        }
        *place += rest[..reach.min(rest.len())].partition_point(|next| next.0 < time).saturating_sub(1);
        let Some(&(start, end, before)) = self.stretches.get(*place) else { return 0.0 };
        let ns = self.stretches.get(*place + 1).map_or(self.sum, |next| next.2) - before;
        before
            + if time <= start {
                0.0
            } else if time >= end {
                ns
            } else {
                ns * (time - start) as f64 / (end - start) as f64
            }
    }

    /// Later calls with the same `place` must start no sooner.
    #[inline]
    fn within(&self, (start, end): (u64, u64), place: &mut usize) -> f64 {
        let before = self.before(start, place);
        self.before(end, &mut place.clone()) - before
    }
}

/// In nanoseconds.
#[derive(Clone, Copy, Default)]
pub struct SpanTimes {
    pub on_path: f64,
    /// Of the work on other lanes that it started.
    pub handed_on_path: f64,
    pub total: f64,
}

#[derive(Clone, Copy, Default)]
pub struct FunctionTimes {
    /// With callees.
    pub on_path: f64,
    pub total: f64,
    /// With only those callees that are libraries of the system or of Python.
    pub own_on_path: f64,
    pub own_while_gpu_idle: f64,
    /// On the path or not.
    pub own_cpu: f64,
}

/// A path, with its time by kind, by label and by function.
#[derive(Default)]
pub struct Named {
    pub kinds: [f64; TimeKind::ALL.len()],
    pub spans: Vec<SpanTimes>,
    pub functions: Vec<FunctionTimes>,
    pub programs: Vec<f64>,
    /// By program: its CPU time, on the path or not.
    pub programs_cpu: Vec<f64>,
    /// On lanes that the path leaves by a dependency that was inferred.
    pub inferred_ns: f64,
}

fn is_python(function: &Function) -> bool {
    function.module.ends_with(".py") || function.module.starts_with('<')
}

fn add_each<T: Copy + Default>(sums: &mut Vec<T>, more: &[T], add: impl Fn(&mut T, &T)) {
    sums.resize(sums.len().max(more.len()), T::default());
    sums.iter_mut().zip(more).for_each(|(sum, more)| add(sum, more));
}

impl Named {
    /// Adds the path through another segment.
    pub fn add(&mut self, other: &Self) {
        self.inferred_ns += other.inferred_ns;
        self.kinds.iter_mut().zip(other.kinds).for_each(|(sum, ns)| *sum += ns);
        add_each(&mut self.programs, &other.programs, |sum, ns| *sum += ns);
        add_each(&mut self.programs_cpu, &other.programs_cpu, |sum, ns| *sum += ns);
        add_each(&mut self.spans, &other.spans, |sum, more| {
            sum.on_path += more.on_path;
            sum.handed_on_path += more.handed_on_path;
            sum.total += more.total;
        });
        add_each(&mut self.functions, &other.functions, |sum, more| {
            sum.on_path += more.on_path;
            sum.total += more.total;
            sum.own_on_path += more.own_on_path;
            sum.own_cpu += more.own_cpu;
            sum.own_while_gpu_idle += more.own_while_gpu_idle;
        });
    }
}

impl Segment<'_> {
    /// Where on its lane the step lies, as recorded.
    pub(crate) fn stretch_of(&self, step: &Step) -> Option<(usize, (u64, u64))> {
        let (lane, node) = (self.graph.lane_of(step.node)? as usize, step.node as usize);
        let (start, end) = self.graph.stretch(node);
        Some((
            lane,
            (
                if self.graph.nodes[node].is_work {
                    start
                } else {
                    end.saturating_sub(step.ns as u64).max(start)
                },
                end,
            ),
        ))
    }

    pub(super) fn name(&self, path: &[Step]) -> Named {
        let (mut kinds, mut covers) =
            ([0.0; TimeKind::ALL.len()], vec![[Cover::default(), Cover::default()]; self.contents.len()]);
        for step in path {
            let node = self.graph.nodes[step.node as usize];
            kinds[node.kind as usize] += step.ns;
            if let Some((lane, stretch)) = self.stretch_of(step) {
                covers[lane][..1 + usize::from(node.kind == TimeKind::Cpu)]
                    .iter_mut()
                    .for_each(|cover| cover.add(stretch, step.ns));
            }
        }
        let (mut spans, mut reached) = (
            vec![SpanTimes::default(); self.names.labels.all.len()],
            vec![(usize::MAX, 0); self.names.labels.all.len()],
        );
        let (of_work, mut programs) = (
            Vec::from_iter(self.names.labels.all.iter().map(kind_of_work_in)),
            vec![0.0; self.names.programs.len()],
        );
        for (lane, (contents, [all, on_cpu])) in self.contents.iter().zip(&covers).enumerate() {
            programs[self.program(lane)] += all.sum;
            let mut handed = Cover::default();
            for &(time, other, stretch) in &contents.handed {
                handed.add((time, time), covers[other as usize][0].within(stretch, &mut 0));
            }
            let mut places = [0; 2];
            for span in &contents.spans {
                // A span inside another of its name adds nothing.
                let (label, (start, end)) =
                    (span.label as usize, self.window.clip(span.start, span.end).unwrap_or_default());
                let (times, reached) = (&mut spans[label], &mut reached[label]);
                if reached.0 != lane || reached.1 < end {
                    *reached = (lane, end);
                    times.total += (end - start) as f64;
                    times.on_path += all.within((start, end), &mut places[0]);
                    if handed.sum > 0.0 && includes_handed(self.names.labels.all[label].1) {
                        times.handed_on_path += handed.within((start, end), &mut places[1]);
                    }
                }
            }
            let mut left = on_cpu.sum;
            for kind in [TimeKind::Communication, TimeKind::LaunchLatency, TimeKind::WaitingForCpu]
                .into_iter()
                .filter(|_| on_cpu.sum > 0.0)
            {
                let calls = contents.spans.iter().filter(|span| of_work[span.label as usize] == Some(kind));
                let (calls, mut place) = (union(calls.map(|span| (span.start, span.end))), 0);
                let stretches = if kind == TimeKind::WaitingForCpu { &contents.preempted } else { &calls };
                let ns = stretches
                    .iter()
                    .map(|&stretch| on_cpu.within(stretch, &mut place))
                    .sum::<f64>()
                    .clamp(0.0, left);
                (left, kinds[TimeKind::Cpu as usize], kinds[kind as usize]) =
                    (left - ns, kinds[TimeKind::Cpu as usize] - ns, kinds[kind as usize] + ns);
            }
        }
        let mut programs_cpu = vec![0.0; programs.len()];
        for (lane, contents) in self.contents.iter().enumerate() {
            let running = contents.samples.iter().filter(|sample| !sample.is_blocked);
            programs_cpu[self.program(lane)] += running.map(|sample| sample.weight as f64).sum::<f64>();
        }
        let inferred_ns = path.iter().filter(|step| step.is_inferred).fold(0.0, |sum, step| sum + step.ns);
        Named { kinds, spans, programs, programs_cpu, inferred_ns, functions: self.functions_on(path) }
    }

    /// For each stack, the function that a user would hold responsible: an import, or the innermost of their own Python,
    /// or else the innermost that has a name and is no part of a runtime.
    fn owners(&self) -> Vec<u32> {
        let rank = |(_, function): (FunctionId, &Function)| match function {
            _ if function.name == PYTHONS_IMPORTS => 4,
            _ if is_python(function) && !function.is_python_library => 3,
            _ if is_runtime(&function.name, &function.module) => 0,
            _ => 1 + u8::from(!function.name.contains("+0x")),
        };
        let (tree, mut owners) = (&self.names.tree, Vec::<u32>::new());
        let ranks = Vec::from_iter(tree.functions().map(rank));
        for node in tree.nodes() {
            let (own, callers) =
                (tree.function_id(node).0, tree.parent(node).map(|NodeId(parent)| owners[parent]));
            owners.push(callers.filter(|&theirs| ranks[theirs as usize] > ranks[own]).unwrap_or(own as u32));
        }
        owners
    }

    /// By part and process: when its GPUs were busy.
    fn gpu_work(&self) -> FxHashMap<(u32, ProcessId), Vec<(u64, u64)>> {
        let mut by_process = FxHashMap::<_, Vec<_>>::default();
        let lanes = self.contents.iter().zip(&self.processes);
        for (contents, &process) in lanes.filter(|(contents, _)| matches!(contents.owner, Owner::Stream(_))) {
            by_process
                .entry((contents.part, process))
                .or_default()
                .extend(contents.spans.iter().map(|span| (span.start, span.end)));
        }
        for all in by_process.values_mut() {
            all.sort();
            *all = union(all.iter().copied());
        }
        by_process
    }

    fn functions_on(&self, path: &[Step]) -> Vec<FunctionTimes> {
        // For each profile: its time on the path, and in all.
        let mut profiles = vec![[0.0; 2]; self.profiles.weights.len()];
        for step in path {
            profiles
                .get_mut(self.profiles.of_nodes[step.node as usize] as usize)
                .into_iter()
                .for_each(|sums| sums[0] += step.ns);
        }
        for (node, &profile) in
            self.profiles.of_nodes.iter().enumerate().filter(|(_, profile)| **profile != NONE)
        {
            let (start, end) = self.graph.stretch(node);
            profiles[profile as usize][1] += (end - start) as f64;
        }
        let (owners, gpu_work) = (self.owners(), self.gpu_work());
        let (mut stacks, mut functions) = (
            vec![[0.0; 2]; owners.len()],
            vec![FunctionTimes::default(); self.names.tree.functions().count()],
        );
        for ((contents, of_samples), &process) in
            self.contents.iter().zip(&self.profiles.of_samples).zip(&self.processes)
        {
            let busy = gpu_work.get(&(contents.part, process)).map_or(&[][..], Vec::as_slice);
            for (sample, &profile) in
                contents.samples.iter().zip(of_samples).filter(|(_, profile)| **profile != NONE)
            {
                let [on_path, total] = profiles[profile as usize]
                    .map(|ns| ns * sample.weight.max(1) as f64 / self.profiles.weights[profile as usize]);
                let (sums, own) = (
                    &mut stacks[sample.stack as usize],
                    &mut functions[owners[sample.stack as usize] as usize],
                );
                *sums = [sums[0] + on_path, sums[1] + total];
                own.own_on_path += on_path;
                own.own_cpu += if sample.is_blocked { 0.0 } else { sample.weight as f64 };
                let next = busy.partition_point(|&(_, end)| end < sample.time);
                own.own_while_gpu_idle += on_path
                    * f64::from(next > 0 && busy.get(next).is_some_and(|&(start, _)| start > sample.time));
            }
        }
        for (node, NodeId(parent)) in
            self.names.tree.nodes().rev().filter_map(|node| Some((node.0, self.names.tree.parent(node)?)))
        {
            stacks[parent] = [0, 1].map(|place| stacks[parent][place] + stacks[node][place]);
        }
        for node in self.names.tree.outermost_calls() {
            let times = &mut functions[self.names.tree.function_id(node).0];
            (times.on_path, times.total) =
                (times.on_path + stacks[node.0][0], times.total + stacks[node.0][1]);
        }
        functions
    }
}
