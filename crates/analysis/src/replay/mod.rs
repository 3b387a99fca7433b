//! What waited for what: the critical path, and a replay of the run with some of it made faster.
//!
//! Unlike a summary it holds the events in memory. `docs/whatif.md` has the model.

mod barriers;
mod gather;
mod graph;
mod lifecycle;
mod messages;
mod overhead;
mod path;
mod plan;
mod pools;
mod programs;
mod report;
mod speedups;
mod streams;
mod targets;
mod wait_reason;
mod wakeups;
mod whatif;

pub use gather::Owner;
pub use path::PYTHONS_IMPORTS;
pub use plan::TimeKind;
pub use report::{CriticalPath, PartRow, PathFunction, PathSpan, PathStretch};
pub use whatif::{GainPoint, Opportunity, WhatIf};

use crate::call_tree::CallTree;
use gather::{Contents, Events, Model};
use graph::{Graph, Step};
use plan::Point;
use pools::Pools;
use programs::Programs;
use rayon::prelude::*;
use taut_recording::{Category, Recording, Window};

/// A report or an export replays this many events unasked. Of more, a report replays an excerpt.
const UNASKED_EVENTS: u64 = 2_000_000;
const EXCERPT_EVENTS: u64 = 500_000;
const NOTABLE_SHARE: f64 = 0.2;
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
    #[error(
        "the recording has GPU work but not the calls that launched it, so what it waited for is not known. Import the HIP trace of the same run with it"
    )]
    NoLaunches,
    #[error("no span, sampled function, category or program is named `{name}`. {hint}")]
    Unknown { name: String, hint: String },
    #[error("at most 32 things can be made faster at once. Name a category or a region in place of some")]
    TooManySpeedups,
}

pub struct Replay {
    window: Window,
    graph: Graph,
    is_excerpt: bool,
    /// By lane.
    contents: Vec<Contents>,
    programs: Programs,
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
    fn events_in(recording: &Recording, window: Window) -> u64 {
        recording.parts.iter().map(|part| part.events_in(window)).fold(0, u64::saturating_add)
    }

    /// None if the recording is large, or cannot be replayed.
    pub fn if_quick(recording: &Recording, window: Window) -> Option<Self> {
        (!Self::is_large(recording, window)).then(|| Self::of(recording, window, &|_| ()).ok())?
    }

    /// As [`Self::if_quick`], but of a large recording a stretch in the middle.
    pub fn unasked(recording: &Recording, whole: Window) -> Option<Self> {
        if !Self::is_large(recording, whole) {
            return Self::if_quick(recording, whole);
        }
        let (from, to) = whole.clip(0, recording.end())?;
        let around = |half| Window { from: from.midpoint(to) - half, to: from.midpoint(to) + half };
        let mut shorter = (2..12).map(|halvings| around(to.saturating_sub(from) >> halvings));
        let window = shorter.find(|&window| Self::events_in(recording, window) <= EXCERPT_EVENTS)?;
        Some(Self { is_excerpt: true, ..Self::if_quick(recording, window)? })
    }

    pub fn is_large(recording: &Recording, window: Window) -> bool {
        Self::events_in(recording, window) > UNASKED_EVENTS
    }

    pub fn of(recording: &Recording, window: Window, progress: &(dyn Fn(u64) + Sync)) -> Result<Self, Error> {
        let window = check(recording, window)?;
        let (mut run, mut parts) = gather::gather(recording, window, progress)?;
        let mut work =
            parts.iter().flat_map(|events| events.gpus.values()).flat_map(|gpu| &gpu.work).peekable();
        if work.peek().is_some() && work.all(|work| work.launch.is_none()) {
            return Err(Error::NoLaunches);
        }
        let (mut cautions, mut collectives) = (lacks(recording, &parts), messages::Collectives::default());
        for events in &mut parts {
            for gpu in std::mem::take(&mut events.gpus).into_values() {
                streams::connect(&mut run, events, gpu)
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
            Vec::from_iter(parts.into_iter().flat_map(|events| lifecycle::connect(&mut run.plan, &events)));
        let streams = (0..)
            .zip(run.contents.iter().zip(&run.plan.lanes))
            .filter(|(_, (contents, _))| matches!(contents.owner, Owner::Stream(_)));
        last.extend(streams.map(|(lane, (_, own))| Point { lane, time: own.end }.known()));
        run.plan.barrier_at(window.to, &last);
        run.plan.settle();
        Ok(Self::from_model(run, recording, cautions))
    }

    fn from_model(
        Model { plan, mut contents, labels, tree }: Model,
        recording: &Recording,
        cautions: Vec<String>,
    ) -> Self {
        let (window, labels) = (plan.window, labels.all);
        let put_in_order = |lane: &mut Contents| {
            lane.spans.sort_by_key(|span| (span.start, std::cmp::Reverse(span.end)));
            lane.samples.sort_by_key(|sample| sample.time);
            lane.handed.sort_unstable();
            lane.preempted.sort_unstable();
        };
        let (graph, ()) = rayon::join(|| Graph::of(plan), || contents.par_iter_mut().for_each(put_in_order));
        let net_shares = overhead::net_shares(&graph, &contents, &labels, recording);
        let net = || graph.replay(|node| net_shares[node].into()).last().copied().unwrap_or(0.0);
        let (path, (net_ns, pools)) =
            rayon::join(|| graph.critical_path(|_| 1.0), || (net(), Pools::of(&graph, &contents)));
        Self {
            window,
            is_excerpt: false,
            programs: Programs::of(&contents, recording),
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

    /// What the recording lacks, and what on its path a replay may get wrong.
    fn cautions(&self, named: &path::Named) -> Vec<String> {
        let is_large =
            |kind: TimeKind| named.kinds[kind as usize] / 1e9 > NOTABLE_SHARE * self.wall_seconds();
        let of_path = [
            (
                is_large(TimeKind::IoAndSleep) && is_large(TimeKind::Cpu),
                "sleep keeps its length in a replay. If the program sleeps until a deadline, as a timer or an event loop does, faster work gains less",
            ),
            (
                is_large(TimeKind::WaitingForCpu),
                "threads often had no core. More cores or fewer threads may gain most. A replay does not know when one comes free, so faster work may gain much more than it says",
            ),
        ];
        self.cautions
            .iter()
            .cloned()
            .chain(of_path.into_iter().filter(|(holds, _)| *holds).map(|(_, caution)| caution.into()))
            .collect()
    }
}

fn inferred_seconds(path: &[Step]) -> f64 {
    path.iter().filter(|step| step.is_inferred).fold(0.0, |sum, step| sum + step.ns) / 1e9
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

fn lacks(recording: &Recording, parts: &[Events]) -> Vec<String> {
    let has_threads = parts.iter().any(|events| events.threads.len() > 1);
    let all = [
        (!recording.is_complete(), "the recording is incomplete, so this is of the part that it has"),
        (
            recording.losses().values().any(|&count| count > 0),
            "events were lost, so some dependencies may be missing",
        ),
        (
            has_threads && parts.iter().any(|events| events.runs.is_empty() && events.has_states()),
            "the recording has no context switches, which need perf events. So who woke a thread is not known, and but for joins, barriers, MPI and GPUs its waits count as sleep or work",
        ),
        (
            !parts.iter().any(Events::has_states),
            "the recording has no thread states, so all time between calls counts as CPU work",
        ),
        (
            parts.iter().any(|events| !events.catalog.counted_kernels.is_empty()),
            "kernels were counted and ran alone. Use a plain recording",
        ),
    ];
    all.into_iter().filter(|(holds, _)| *holds).map(|(_, caution)| caution.into()).collect()
}
