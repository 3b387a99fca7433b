//! What the first screen says beside its findings: slow steps, a pipeline's stages, a job's efficiencies, and Taut's cost.

use super::critical::Critical;
use super::rules::communication::is_transfer;
use super::rules::oversubscription::without_core;
use super::run::Run;
use super::tally::{Tally, call_of, heaviest, location_of, name_of};
use super::view::View;
use crate::intervals::{Overlaps, covered_ns, is_within, total_ns};
use crate::sites::{Site, Sites, WaitKind};
use crate::steps::Steps;
use serde::Serialize;
use std::collections::BTreeMap;
use taut_recording::{Category, ProcessId};

/// Each is from 0 to 1. Their product is the share of the ranks' time that is spent outside MPI.
#[derive(Serialize)]
pub struct Efficiencies {
    pub load_balance: f64,
    pub serialisation: f64,
    pub transfer: f64,
}

/// The three times add up to the process's life.
#[derive(Default, Serialize)]
pub struct Stage {
    pub pid: u32,
    pub command: String,
    pub busy_seconds: f64,
    /// Waiting for its input.
    pub starved_seconds: f64,
    /// Waiting for the next stage to take its output.
    pub held_up_seconds: f64,
}

#[derive(Default)]
pub struct Figures<'a> {
    pub slow_stretches: &'a [(u64, u64)],
    /// The critical time in slow steps, and in the others.
    slow: Tally,
    usual: Tally,
    /// By rank.
    mpi_ns: BTreeMap<u32, f64>,
    /// By part and process: its time at work, in reads and in writes.
    stages: BTreeMap<(u32, ProcessId), [f64; 3]>,
    /// On the critical path.
    instrumented_ns: f64,
    without_core_ns: f64,
}

impl<'a> Figures<'a> {
    pub fn with_slow_steps(slow_stretches: &'a [(u64, u64)]) -> Self {
        Self { slow_stretches, ..Self::default() }
    }

    pub fn observe(&mut self, view: &View, critical: &Critical) {
        for (own, ns) in critical.samples().filter(|_| !self.slow_stretches.is_empty()) {
            let site = if own.site.is_collecting_garbage {
                Site { is_collecting_garbage: true, ..Site::default() }
            } else {
                own.site
            };
            if is_within(self.slow_stretches, own.sample.time) { &mut self.slow } else { &mut self.usual }
                .add(site, ns);
        }
        self.observe_ranks(view);
        self.observe_stages(view);
        let graph = &view.segment.graph;
        for lane in view.threads() {
            let mut preempted = Overlaps::new(&view.segment.contents[lane].preempted);
            for (node, ns) in critical.nodes_of(lane).filter(|&(node, _)| graph.nodes[node].is_work) {
                self.instrumented_ns += (ns * f64::from(1.0 - view.segment.net_shares[node])
                    - preempted.with(graph.stretch(node)) as f64)
                    .max(0.0);
            }
            self.without_core_ns += without_core(view, critical, lane)
                .map(|((start, end), share)| share * (end - start) as f64)
                .sum::<f64>();
        }
    }

    fn observe_ranks(&mut self, view: &View) {
        let is_mpi = Vec::from_iter(
            view.segment.names.labels.all.iter().map(|label| label.1 == Category::Mpi && is_transfer(label)),
        );
        let mut by_rank = BTreeMap::<u32, Vec<(u64, u64)>>::new();
        for (lane, rank) in view.threads().filter_map(|lane| Some((lane, view.process(lane).rank?))) {
            let calls = view.segment.contents[lane].spans.iter().filter(|span| is_mpi[span.label as usize]);
            by_rank
                .entry(rank)
                .or_default()
                .extend(calls.filter_map(|span| view.segment.window.clip(span.start, span.end)));
        }
        by_rank
            .into_iter()
            .for_each(|(rank, calls)| *self.mpi_ns.entry(rank).or_default() += covered_ns(calls) as f64);
    }

    fn observe_stages(&mut self, view: &View) {
        let (graph, mut work) = (&view.segment.graph, BTreeMap::<_, Vec<(u64, u64)>>::new());
        for lane in view.threads() {
            let key @ (part, process) = (view.part(lane), view.segment.processes[lane]);
            if view.run.stages[part as usize].contains(&process) {
                let nodes = view.segment.nodes_of(lane).filter(|&node| graph.nodes[node].is_work);
                work.entry(key).or_default().extend(nodes.map(|node| graph.stretch(node)));
                for own in view.all_samples(lane).filter(|own| own.sample.is_blocked) {
                    let side = [WaitKind::Read, WaitKind::Write]
                        .iter()
                        .position(|&kind| own.site.wait == Some(kind));
                    side.inspect(|side| self.stages.entry(key).or_default()[1 + side] += own.weight());
                }
            }
        }
        work.into_iter()
            .for_each(|(key, work)| self.stages.entry(key).or_default()[0] += covered_ns(work) as f64);
    }

    /// What has most of the time that the slow steps take beyond the others.
    pub fn difference(&self, steps: &Steps, sites: &Sites) -> Option<String> {
        let (extra_ns, slow_ns) =
            (steps.slow.as_ref()?.extra_seconds * 1e9, total_ns(self.slow_stretches) as f64);
        let scale = (slow_ns - extra_ns) / (steps.length_ns() as f64 - slow_ns).max(1.0);
        let changes = self.slow.iter().chain(self.usual.iter().map(|(site, ns)| (site, -scale * ns)));
        let ((routine, is_garbage), ns) =
            heaviest(changes.map(|(site, ns)| ((site.routine(), site.is_collecting_garbage), ns)))?;
        (ns >= extra_ns / 3.0).then_some(())?;
        if is_garbage {
            return Some("garbage collection".into());
        }
        let mut surplus = Tally::default();
        self.slow
            .iter()
            .chain(self.usual.iter().map(|(site, ns)| (site, -scale * ns)))
            .filter(|(site, _)| site.routine() == routine)
            .for_each(|(site, ns)| surplus.add(site, ns));
        let site = surplus.top_line()?;
        let call = Some(call_of(&site, sites))
            .filter(|call| *call != name_of(&site, sites))
            .map(|call| format!("{call}, called by "));
        let what = site.start_up.map(|kind| format!("{}, in ", kind.name())).or(call).unwrap_or_default();
        Some(what + &location_of(&site, sites))
    }

    /// `ideal_gain` is what an ideal network would gain, in percent.
    pub fn efficiencies(&self, ideal_gain: f64, run: &Run) -> Option<Efficiencies> {
        let useful = || self.mpi_ns.values().map(|ns| (1.0 - ns / run.length_ns()).max(0.0));
        let (most, mean) = (useful().fold(0.0, f64::max), useful().sum::<f64>() / self.mpi_ns.len() as f64);
        let transfer = (1.0 - ideal_gain / 100.0).max(most);
        (self.mpi_ns.len() > 1 && mean < 1.0 && most > 0.0).then(|| Efficiencies {
            load_balance: mean / most,
            serialisation: most / transfer,
            transfer,
        })
    }

    pub fn stages(&self, run: &Run) -> Vec<Stage> {
        let stage =
            |(&(part, process), &[busy_ns, reading_ns, writing_ns]): (&(u32, ProcessId), &[f64; 3])| {
                let (catalog, info) = (run.catalog(part), &run.catalog(part)[process]);
                let (start, end) = run.window.clip(info.start, info.end.unwrap_or(u64::MAX))?;
                let waiting_ns = (end.saturating_sub(start) as f64 - busy_ns).max(0.0);
                let is_first = catalog.standard_pipes.get(&process).is_none_or(|pipes| pipes[0].is_none());
                let starved = if reading_ns + writing_ns > 0.0 {
                    reading_ns / (reading_ns + writing_ns)
                } else {
                    f64::from(!is_first)
                };
                let [busy_seconds, starved_seconds, held_up_seconds] =
                    [busy_ns, waiting_ns * starved, waiting_ns * (1.0 - starved)].map(|ns| ns / 1e9);
                Some(Stage {
                    pid: info.pid,
                    command: catalog.text(info.command).into(),
                    busy_seconds,
                    starved_seconds,
                    held_up_seconds,
                })
            };
        self.stages.iter().filter_map(stage).collect()
    }

    /// About how much longer Taut made the run: in its threads, and by taking their cores.
    pub fn own_cost_ns(&self, run: &Run) -> f64 {
        self.instrumented_ns + self.without_core_ns.min(run.collector_ns())
    }
}
