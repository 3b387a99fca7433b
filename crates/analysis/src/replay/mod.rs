//! What waited for what: the critical path, and a replay of the run with some of it made faster.
//!
//! Unlike a summary it holds the events in memory. `docs/whatif.md` has the model.

mod barriers;
mod gather;
mod graph;
mod lives;
mod messages;
mod overhead;
mod path;
mod plan;
mod pools;
mod report;
mod speedups;
mod streams;
mod wakeups;
mod whatif;

pub use gather::Owner;
pub use plan::Kind;
pub use report::{CriticalPath, PartRow, PathFunction, PathSpan, PathStretch};
pub use whatif::{GainPoint, Opportunity, WhatIf};

use crate::call_tree::CallTree;
use gather::{Contents, Facts, Run};
use graph::{Graph, Step};
use plan::Point;
use pools::Pools;
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use taut_recording::{Category, Progress, Recording, Window};

/// A report or an export finds the path by itself up to this many events, and only on request up to the second number.
pub const UNASKED_EVENTS: u64 = 2_000_000;
const MAX_EVENTS: u64 = 50_000_000;
/// How many opportunities a report opens with.
pub const FINDINGS: usize = 3;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Recording(#[from] taut_recording::Error),
    #[error(transparent)]
    NoMatch(#[from] crate::NoMatch),
    #[error("the recording has only totals, and a replay needs the timeline. Record without --summary-only")]
    OnlyTotals,
    #[error(
        "the pauses of causal experiments would be replayed as work. Make a recording with `taut record`"
    )]
    Causal,
    #[error("the recording has no thread or GPU stream to replay. Make one with `taut record`")]
    Empty,
    #[error(
        "a replay takes up to 50 million events, and this would have {0} million. Choose a typical stretch with --from and --to"
    )]
    TooLarge(u64),
    #[error("no span, sampled function or category is named `{name}`. {hint}")]
    Unknown { name: String, hint: String },
    #[error("at most 32 things can be made faster at once. Name a category or a region in place of some")]
    TooManySpeedups,
}

pub struct Replay {
    window: Window,
    graph: Graph,
    /// By lane, as is the number of its process.
    contents: Vec<Contents>,
    processes: Vec<usize>,
    labels: Vec<(String, Category)>,
    tree: CallTree,
    pools: Pools,
    /// As recorded.
    path: Vec<Step>,
    /// Without Taut's own cost: the share that is left of each node's time, and the length of the run.
    net_shares: Vec<f32>,
    net_ns: f64,
    cautions: Vec<String>,
}

impl Replay {
    /// About how many it would hold.
    pub fn events_in(recording: &Recording, window: Window) -> u64 {
        recording.parts.iter().map(|part| part.events_in(window)).fold(0, u64::saturating_add)
    }

    /// None if the recording is large, or cannot be replayed.
    pub fn if_quick(recording: &Recording, window: Window) -> Option<Self> {
        (Self::events_in(recording, window) <= UNASKED_EVENTS)
            .then(|| Self::of(recording, window, &|_| ()).ok())?
    }

    pub fn of(recording: &Recording, window: Window, progress: Progress) -> Result<Self, Error> {
        let window = check(recording, window)?;
        let mut run = Run::default();
        run.plan.window = window;
        let mut parts = (0..)
            .zip(&recording.parts)
            .map(|(index, part)| gather::gather(&mut run, index, part, progress))
            .collect::<Result<Vec<_>, _>>()?;
        let (mut cautions, mut collectives) = (cautions(recording, &parts), messages::Collectives::default());
        for facts in &mut parts {
            facts.runs.par_sort_by_key(|run| run.start);
            for gpu in std::mem::take(&mut facts.gpus).into_values() {
                streams::connect(&mut run, facts, gpu)
                    .into_iter()
                    .for_each(|kernel| collectives.entry(kernel.launch.lane).or_default().push(kernel));
            }
        }
        if run.contents.is_empty() {
            return Err(Error::Empty);
        }
        if let unknown @ 1.. = messages::connect(&mut run.plan, recording, &parts, &collectives)? {
            cautions.push(format!("{unknown} sends and receives have no partner in the recording, so their waiting counts as communication"));
        }
        barriers::connect(&mut run, &parts);
        run.plan.settle();
        let mut last =
            Vec::from_iter(parts.into_iter().flat_map(|facts| lives::connect(&mut run.plan, &facts)));
        let streams = (0..)
            .zip(run.contents.iter().zip(&run.plan.lanes))
            .filter(|(_, (contents, _))| matches!(contents.owner, Owner::Stream(_)));
        last.extend(streams.map(|(lane, (_, own))| Point { lane, time: own.end }.known()));
        run.plan.meeting_at(window.to, &last);
        run.plan.settle();
        Ok(Self::from_run(run, recording, cautions))
    }

    fn from_run(
        Run { plan, mut contents, labels, tree }: Run,
        recording: &Recording,
        cautions: Vec<String>,
    ) -> Self {
        let (window, labels) = (plan.window, labels.all);
        let put_in_order = |lane: &mut Contents| {
            lane.spans.sort_by_key(|span| (span.start, std::cmp::Reverse(span.end)));
            lane.ticks.sort_by_key(|tick| tick.time);
            lane.handed.sort_unstable();
            lane.preempted.sort_unstable();
        };
        let (graph, ()) = rayon::join(|| Graph::of(plan), || contents.par_iter_mut().for_each(put_in_order));
        let (net_shares, mut numbers) =
            (overhead::net_shares(&graph, &contents, &labels, recording), FxHashMap::default());
        let process = |lane: &Contents| {
            let (catalog, next) = (&recording.parts[lane.part as usize].catalog, numbers.len());
            let process = match lane.owner {
                Owner::Thread(thread) => catalog[thread].process,
                Owner::Stream(track) => catalog[track].process,
            };
            *numbers.entry((lane.part, process)).or_insert(next)
        };
        let net = || graph.replay(|node| net_shares[node].into()).last().copied().unwrap_or(0.0);
        let (path, (net_ns, pools)) =
            rayon::join(|| graph.critical_path(|_| 1.0), || (net(), Pools::of(&graph, &contents)));
        Self {
            window,
            processes: contents.iter().map(process).collect(),
            graph,
            contents,
            labels,
            tree,
            pools,
            path,
            net_shares,
            net_ns,
            cautions,
        }
    }

    fn wall_seconds(&self) -> f64 {
        crate::seconds(self.window.to - self.window.from)
    }

    fn inferred_seconds(&self) -> f64 {
        self.path.iter().filter(|step| step.is_inferred).fold(0.0, |sum, step| sum + step.ns) / 1e9
    }
}

/// Returns the part of the window in which the program ran.
fn check(recording: &Recording, window: Window) -> Result<Window, Error> {
    let catalogs = || recording.parts.iter().map(|part| &part.catalog);
    if catalogs().any(|catalog| catalog.is_summary_only) {
        return Err(Error::OnlyTotals);
    }
    if catalogs().any(|catalog| !catalog.experiments.is_empty()) {
        return Err(Error::Causal);
    }
    if let events @ MAX_EVENTS.. = Replay::events_in(recording, window) {
        return Err(Error::TooLarge(events.div_ceil(1_000_000)));
    }
    let launch =
        catalogs().filter_map(|catalog| Some(catalog.processes.first()?.start)).min().ok_or(Error::Empty)?;
    let clipped = window.clip(launch, recording.end()).filter(|(from, to)| from < to);
    Ok(clipped
        .map(|(from, to)| Window { from, to })
        .ok_or(crate::NoMatch::Time(crate::seconds(recording.end())))?)
}

/// What the recording lacks.
fn cautions(recording: &Recording, parts: &[Facts]) -> Vec<String> {
    let gpus = || parts.iter().flat_map(|facts| facts.gpus.values());
    let has_threads = parts.iter().any(|facts| facts.threads.len() > 1);
    let all = [
        (!recording.is_complete(), "the recording is incomplete, so this is of the part that it has"),
        (
            recording.losses().values().any(|&count| count > 0),
            "events were lost, so some dependencies may be missing",
        ),
        (
            has_threads && parts.iter().any(|facts| facts.runs.is_empty()),
            "the recording has no context switches, which need perf events. So who woke a thread is not known, and but for joins, barriers, MPI and GPUs its waits count as sleep or work",
        ),
        (
            gpus().any(|gpu| !gpu.work.is_empty() && gpu.work.iter().all(|work| work.launch.is_none())),
            "the calls that launched GPU work are not recorded, so the gaps between kernels count as launch latency",
        ),
        (
            parts.iter().any(|facts| !facts.catalog.counted_kernels.is_empty()),
            "kernels were counted and ran alone. Use a plain recording",
        ),
    ];
    all.into_iter().filter(|(holds, _)| *holds).map(|(_, caution)| caution.into()).collect()
}
