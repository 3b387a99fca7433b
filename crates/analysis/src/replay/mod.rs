//! What waited for what: the critical path, and a replay of the run with some of it made faster.
//!
//! `docs/whatif.md` has the model. A run is replayed in segments, of which only one is in memory.
//!
//! | Modules | Job |
//! |---|---|
//! | [`gather`], [`names`], [`operators`] | Read the events of a segment |
//! | [`streams`], [`messages`], [`barriers`] | The waits inside spans: GPUs, MPI, OpenMP |
//! | [`pauses`], [`wakeups`], [`channels`], [`locks`] | The other waits, by the calls that the agent recorded |
//! | [`inference`], [`spinning`], [`polling`], [`deadlines`], [`activations`], [`timers`], [`lock_holders`], [`pools`] | What has to be inferred, and may be a [`guesses::Guess`] |
//! | [`lifecycle`], [`plan`], [`graph`], [`segment`] | Put all waits into one graph |
//! | [`change`], [`timing`], [`cores`], [`simulation`], [`trials`] | Replay the graph |
//! | [`profiles`], [`teams`], [`path`], [`speedups`], [`targets`] | Tie the graph's time to names |
//! | [`opportunities`], [`whatif`], [`report`], [`dependencies`] | The answers |

mod activations;
mod activity;
mod barriers;
mod change;
mod channels;
mod cores;
mod deadlines;
mod dependencies;
mod gather;
mod graph;
mod guesses;
mod handovers;
mod inference;
mod lifecycle;
mod lock_holders;
mod locks;
mod messages;
mod names;
mod operators;
mod opportunities;
mod overhead;
mod path;
mod pauses;
mod plan;
mod polling;
mod pools;
mod profiles;
mod report;
mod segment;
mod simulation;
mod speedups;
mod spinning;
mod streams;
mod targets;
mod teams;
mod timers;
mod timing;
mod trials;
mod wait_reason;
mod wakeups;
mod whatif;
mod windows;

pub use gather::Owner;
pub use guesses::GuessKind;
pub use plan::TimeKind;
pub use report::{CriticalPath, PartRow, PathFunction, PathSpan, PathStretch};
pub use whatif::{GainPoint, NOTABLE_RANGE, Opportunity, Question, WhatIf};

pub(crate) use {
    change::Change,
    dependencies::{Dependencies, Dependency, Relation},
    gather::Sample,
    guesses::Reading,
    operators::Operator,
    overhead::tail,
    profiles::NONE as NO_PROFILE,
    segment::Segment,
    targets::Target,
    timing::Step as PathStep,
    trials::Trial,
};

use guesses::Guess;
use names::Names;
use path::Named;
use segment::Evidence;
use std::collections::BTreeSet;
use taut_recording::{Recording, Window};
use timing::{Scenario, Starts, Timing};

/// A segment of this many events takes about 200 MB.
const SEGMENT_EVENTS: u64 = 1_500_000;
/// A path of more stretches is not kept for drawing.
const MAX_STRETCHES: usize = 1 << 20;
/// How many opportunities go with the critical path.
pub const OPPORTUNITIES: usize = 3;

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
        "the recording has GPU work but not the calls that launched it, so what it waited for is not known. Import the HIP trace of the same run with it"
    )]
    NoLaunches,
    #[error("no span, sampled function, category or program is named `{name}`. {hint}")]
    Unknown { name: String, hint: String },
    #[error("at most 32 things can be made faster at once. Name a category or a region in place of some")]
    TooManySpeedups,
}

type Observer<'a> = &'a mut dyn FnMut(&Segment, &[PathStep]);

pub struct Replay<'a> {
    recording: &'a Recording,
    window: Window,
    /// Of the segments, in order.
    windows: Vec<Window>,
    /// The segment that is in memory, and its place.
    loaded: Option<(usize, Segment<'a>)>,
    /// Called each time that a segment has been read, with the number of segments.
    progress: &'a (dyn Fn(usize) + Sync),
    /// The critical path as recorded.
    baseline: Named,
    stretches: Vec<PathStretch>,
    guesses: BTreeSet<Guess>,
    evidence: Evidence,
    dropped_dependencies: u64,
    stretched_waits: u64,
}

impl<'a> Replay<'a> {
    pub fn of(
        recording: &'a Recording,
        window: Window,
        progress: &'a (dyn Fn(usize) + Sync),
    ) -> Result<Self, Error> {
        Self::in_segments(recording, window, SEGMENT_EVENTS, progress)
    }

    /// Whether the window is one segment, or cannot be replayed at all.
    pub fn is_quick(recording: &Recording, window: Window) -> bool {
        !check(recording, window)
            .is_ok_and(|window| windows::divide(recording, window, SEGMENT_EVENTS).len() > 1)
    }

    /// With about that many events in memory at a time.
    pub fn in_segments(
        recording: &'a Recording,
        window: Window,
        events: u64,
        progress: &'a (dyn Fn(usize) + Sync),
    ) -> Result<Self, Error> {
        Self::new(recording, window, events, progress, &mut |_, _| ())
    }

    /// Shows `observe` each segment and the critical path through it, the last segment first.
    pub(crate) fn observed(
        recording: &'a Recording,
        window: Window,
        progress: &'a (dyn Fn(usize) + Sync),
        observe: Observer,
    ) -> Result<Self, Error> {
        Self::new(recording, window, SEGMENT_EVENTS, progress, observe)
    }

    fn new(
        recording: &'a Recording,
        window: Window,
        events: u64,
        progress: &'a (dyn Fn(usize) + Sync),
        observe: Observer,
    ) -> Result<Self, Error> {
        let window = check(recording, window)?;
        let (loaded, baseline, stretches, guesses, evidence, dropped_dependencies, stretched_waits) =
            Default::default();
        let windows = windows::divide(recording, window, events);
        let mut replay = Self {
            recording,
            window,
            windows,
            loaded,
            progress,
            baseline,
            stretches,
            guesses,
            evidence,
            dropped_dependencies,
            stretched_waits,
        };
        replay.find_path(observe)?;
        match replay.evidence {
            _ if replay.loaded.as_ref().is_none_or(|(_, segment)| segment.contents.is_empty())
                && !replay.evidence.has_gpu_work =>
            {
                Err(Error::Empty)
            }
            Evidence { has_gpu_work: true, has_launches: false, .. } => Err(Error::NoLaunches),
            _ => Ok(replay),
        }
    }

    fn load(&mut self, index: usize) -> Result<&Segment<'a>, Error> {
        let segment = match self.loaded.take() {
            Some((place, segment)) if place == index => segment,
            other => {
                let names = other.map_or_else(|| Names::of(self.recording), |(_, segment)| segment.names);
                let segment = Segment::of(self.recording, self.windows[index], names)?;
                (self.progress)(self.windows.len());
                segment
            }
        };
        Ok(&self.loaded.insert((index, segment)).1)
    }

    pub(crate) fn each_segment(&mut self, mut visit: impl FnMut(&Segment)) -> Result<(), Error> {
        (0..self.windows.len()).try_for_each(|index| self.load(index).map(&mut visit))
    }

    fn names(&self) -> &Names<'a> {
        &self.loaded.as_ref().expect("a replay is made by loading its segments").1.names
    }

    /// Goes backwards, since the path through a segment ends where the path through the next one starts.
    fn find_path(&mut self, observe: Observer) -> Result<(), Error> {
        let (mut next_start, mut pieces, mut count) = (None, Vec::new(), 0);
        for index in (0..self.windows.len()).rev() {
            self.load(index)?;
            let Some((_, segment)) = &self.loaded else { continue };
            let (graph, starts) = (&segment.graph, Starts::default());
            let timing = Timing::unconstrained(
                graph,
                &Scenario { factor: |_, _| 1.0, reading: Reading::LIKELY, freed: &[], starts: &starts },
            );
            let lane = segment.contents.iter().position(|lane| Some((lane.part, lane.owner)) == next_start);
            let last = lane.map_or(graph.last(), |lane| graph.lanes[lane].end as u32 - 1);
            let (path, first_lane) = timing.path(graph, last);
            next_start =
                first_lane.map(|lane| &segment.contents[lane as usize]).map(|lane| (lane.part, lane.owner));
            observe(segment, &path);
            self.baseline.add(&segment.name(&path));
            // The lane was in a wait at the end of the segment, or a timer's tick was in its way.
            self.baseline.kinds[TimeKind::IoAndSleep as usize] +=
                (segment.window.to - segment.window.from) as f64 - timing.times[last as usize];
            if count <= MAX_STRETCHES {
                pieces.push(segment.stretches_of(&path));
                count += pieces.last().map_or(0, Vec::len);
            }
            self.guesses.extend(
                graph
                    .nodes
                    .iter()
                    .filter_map(|node| node.guess)
                    .chain(graph.pools.iter().filter_map(|pool| pool.guess)),
            );
            self.dropped_dependencies += graph.dropped;
            self.stretched_waits += graph.stretched;
            let (all, own) = (&mut self.evidence, segment.evidence);
            all.has_states |= own.has_states;
            all.has_gpu_work |= own.has_gpu_work;
            all.has_launches |= own.has_launches;
            crate::add(&mut all.transfers_without_partner, own.transfers_without_partner);
            crate::add(&mut all.thinned_calls, own.thinned_calls);
        }
        if pieces.len() == self.windows.len() {
            self.stretches = pieces.into_iter().rev().flatten().collect();
        }
        Ok(())
    }

    /// In order. Empty if the path is too long to draw.
    pub fn into_stretches(self) -> Vec<PathStretch> {
        self.stretches
    }

    fn wall_seconds(&self) -> f64 {
        crate::seconds(self.window.to - self.window.from)
    }

    /// What the recording lacks, and no range can make up for.
    pub(crate) fn cautions(&self) -> Vec<String> {
        let (recording, unknown) = (self.recording, self.evidence.transfers_without_partner);
        let all = [
            (
                !recording.is_complete(),
                "the recording is incomplete, so this is of the part that it has".into(),
            ),
            (
                recording
                    .losses()
                    .iter()
                    .any(|(cause, &count)| count > 0 && !cause.starts_with(taut_recording::LOST_SAMPLES)),
                "events were lost, so some dependencies may be missing".into(),
            ),
            (
                !self.evidence.has_states,
                "the recording has no thread states, so what its threads waited for is inferred from their calls".into(),
            ),
            (
                recording.parts[0].catalog.recorded(self.window.from, self.window.to).count() > 1,
                "the time between the recorded stretches keeps its length, so gains are too low. Choose one stretch with --from and --to".into(),
            ),
            (
                recording.parts.iter().any(|part| !part.catalog.counted_kernels.is_empty()),
                "kernels were counted and ran alone. Use a plain recording".into(),
            ),
            (
                unknown > 0,
                format!(
                    "{unknown} sends and receives have no partner in the recording, so their waiting counts as communication"
                ),
            ),
        ];
        all.into_iter().filter(|(holds, _)| *holds).map(|(_, caution)| caution).collect()
    }
}

/// Returns the part of the window in which the program ran.
pub(crate) fn check(recording: &Recording, window: Window) -> Result<Window, Error> {
    let catalogs = || recording.parts.iter().map(|part| &part.catalog);
    if catalogs().any(|catalog| catalog.is_summary_only) {
        return Err(Error::OnlyTotals);
    }
    if catalogs().any(|catalog| !catalog.experiments.is_empty()) {
        return Err(Error::Causal);
    }
    let launch =
        catalogs().filter_map(|catalog| Some(catalog.processes.first()?.start)).min().ok_or(Error::Empty)?;
    let clipped = window.clip(launch, recording.end()).filter(|(from, to)| from < to);
    Ok(clipped
        .map(|(from, to)| Window { from, to })
        .ok_or(crate::NoMatch::Time(crate::seconds(recording.end())))?)
}
