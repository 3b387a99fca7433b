//! How the steps of a PyTorch program divide into loading, forward, backward, optimizer and communication.

use crate::findings::run::Run;
use crate::findings::view::View;
use crate::intervals::{is_within, total_ns, union, without};
use crate::seconds;
use crate::torch_names::{self, LOADER, LOADER_THREAD, OPTIMIZER};
use serde::Serialize;
use std::collections::BTreeMap;
use taut_recording::{BACKWARD_NODE, Category, ProcessId};

/// A moment in several phases counts for the first of them. So communication has only the time that no work covers, and
/// the optimizer has not the passes that its closure runs.
const NAMES: [&str; 5] = ["loading", "backward", "forward", "optimizer", "communication"];
const BACKWARD: usize = 1;
const COMMUNICATION: usize = 4;
/// The engine's own time between two nodes belongs to the backward pass.
const NODE_GAP_NS: u64 = 200_000;

/// Of one process, over the steady part.
#[derive(Serialize)]
pub struct Phases {
    pub rank: Option<u32>,
    /// In the order of a step, and then "other". The times on the host add up to the steady part.
    pub times: Vec<Phase>,
    /// How much of the communication ran beside the process's work. None if there was none.
    pub overlap_percent: Option<f64>,
}

#[derive(Serialize)]
pub struct Phase {
    pub name: &'static str,
    pub host_seconds: f64,
    /// Of the work that was launched in it.
    pub gpu_seconds: f64,
}

#[derive(Default)]
struct Sums {
    rank: Option<u32>,
    host_ns: [u64; NAMES.len()],
    /// The last is for the work of no phase.
    gpu_ns: [u64; NAMES.len() + 1],
    transfer_ns: u64,
    exposed_ns: u64,
}

/// By part and process.
#[derive(Default)]
pub struct PhaseTimes(BTreeMap<(u32, ProcessId), Sums>);

fn merged(stretches: impl IntoIterator<Item = (u64, u64)>) -> Vec<(u64, u64)> {
    let mut all = Vec::from_iter(stretches);
    all.sort_unstable();
    union(all.into_iter())
}

/// By phase and label.
fn labels(view: &View) -> [Vec<bool>; NAMES.len()] {
    [
        view.labels_where(Category::Region, |name| name.starts_with(LOADER)),
        view.labels_where(Category::Operator, |name| name.starts_with(BACKWARD_NODE)),
        view.labels_where(Category::Layer, |name| !torch_names::layer(name).1),
        view.labels_where(Category::Region, |name| name.starts_with(OPTIMIZER)),
        view.labels_where(Category::Gloo, |_| true),
    ]
}

impl Sums {
    fn add(&mut self, view: &View, lanes: &[usize], labels: &[Vec<bool>; NAMES.len()]) {
        let mut phases = labels
            .each_ref()
            .map(|chosen| merged(lanes.iter().flat_map(|&lane| view.stretches_of(lane, chosen))));
        let mut nodes = std::mem::take(&mut phases[BACKWARD]);
        let has_other_phase = |from: u64, to: u64| {
            let next = |own: &[(u64, u64)]| own.get(own.partition_point(|stretch| stretch.0 < from)).copied();
            phases[..COMMUNICATION].iter().any(|own| next(own).is_some_and(|next| next.0 < to))
        };
        nodes.dedup_by(|next, before| {
            let is_same_pass = next.0 - before.1 < NODE_GAP_NS && !has_other_phase(before.1, next.0);
            is_same_pass.then(|| before.1 = next.1).is_some()
        });
        phases[BACKWARD] = nodes;
        let (mut transfers, mut gpu_work) = (Vec::new(), Vec::new());
        for (time, label, stretch) in lanes.iter().flat_map(|&lane| view.launches(lane)) {
            let is_transfer = crate::is_collective_kernel(view.label(label));
            let phase =
                phases[..COMMUNICATION].iter().position(|own| is_within(own, time)).unwrap_or(NAMES.len());
            self.gpu_ns[if is_transfer { COMMUNICATION } else { phase }] += stretch.1 - stretch.0;
            if is_transfer { &mut transfers } else { &mut gpu_work }.push(stretch);
        }
        let mut covered = Vec::new();
        for (sum, own) in self.host_ns.iter_mut().zip(&phases) {
            *sum += total_ns(&without(own.iter().copied(), covered.clone()));
            covered = merged(covered.into_iter().chain(own.iter().copied()));
        }
        // On a GPU, only the GPU's work can hide a transfer.
        let operators = lanes.iter().flat_map(|&lane| &view.segment.contents[lane].operators.0);
        let computing = operators
            .filter(|own| !view.label(own.span.label).contains("c10d"))
            .map(|own| (own.span.start, own.span.end));
        let work = if gpu_work.is_empty() { merged(computing) } else { merged(gpu_work) };
        let transfers = merged(transfers.into_iter().chain(phases[COMMUNICATION].iter().copied()));
        self.transfer_ns += total_ns(&transfers);
        self.exposed_ns += total_ns(&without(transfers.into_iter(), work));
    }
}

impl PhaseTimes {
    pub fn observe(&mut self, view: &View) {
        let (labels, mut lanes) = (labels(view), BTreeMap::<_, Vec<_>>::new());
        if !labels[..COMMUNICATION].iter().any(|chosen| chosen.contains(&true)) {
            return;
        }
        view.threads().for_each(|lane| {
            lanes.entry((view.part(lane), view.segment.processes[lane])).or_default().push(lane)
        });
        for (process, lanes) in lanes {
            let catalog = view.catalog(lanes[0]);
            if view.thread(lanes[0]).is_none_or(|thread| catalog.text(catalog[thread].name) != LOADER_THREAD)
            {
                let sums = self.0.entry(process).or_default();
                sums.rank = view.process(lanes[0]).rank;
                sums.add(view, &lanes, &labels);
            }
        }
    }

    /// Of the lowest rank, and there of the process that is in the phases for longest.
    pub fn finish(self, run: &Run) -> Option<Phases> {
        let known_ns = |sums: &Sums| sums.host_ns.iter().sum::<u64>();
        let all = self.0.into_values().filter(|sums| known_ns(sums) > 0);
        let sums =
            all.min_by_key(|sums| (sums.rank.unwrap_or(u32::MAX), std::cmp::Reverse(known_ns(sums))))?;
        let other_ns = (run.length_ns() as u64).saturating_sub(known_ns(&sums));
        let phase = |place: usize| Phase {
            name: NAMES.get(place).unwrap_or(&"other"),
            host_seconds: seconds(*sums.host_ns.get(place).unwrap_or(&other_ns)),
            gpu_seconds: seconds(sums.gpu_ns[place]),
        };
        let overlap_percent =
            (sums.transfer_ns > 0).then(|| 100.0 * (1.0 - sums.exposed_ns as f64 / sums.transfer_ns as f64));
        Some(Phases {
            rank: sums.rank,
            times: [0, 2, BACKWARD, 3, COMMUNICATION, NAMES.len()].map(phase).into(),
            overlap_percent,
        })
    }
}
