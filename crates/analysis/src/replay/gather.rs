//! One pass over a part, which keeps what the replay needs.

use super::names::{Labelled, Labels, Names};
use super::operators::Operators;
use super::plan::{LaneId, Plan, Point};
use super::wait_reason::Reason;
use crate::system_code::{is_mpi_poll, is_spinning};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Mutex, PoisonError};
use taut_recording::{
    Activity, Catalog, Category, DEPENDENCY_ATTRIBUTES, Error, Event, FIRST_UNFOLLOWED_TID, GPU_METRIC,
    GRAPH_ATTRIBUTE, Link, Mark, MetricId, OMP_END, OMP_END_WITH_TASKS, Part, ProcessId, STACK_ATTRIBUTE,
    Span, StackQuality, State, StringId, SyncCall, ThreadId, TrackId, TrackKind,
};
use taut_recording::{Recording, StackId, Track, Window};

/// Unsuccessful tests this close together are one busy wait.
const POLLING_GAP_NS: u64 = 2_000;
/// A thread's states follow each other, but may start this much after it does.
pub const GAP_NS: u64 = 20_000_000;
const INTERRUPTION_NS: u64 = 300_000;

#[derive(Clone, Copy)]
pub struct Sample {
    pub time: u64,
    pub weight: u64,
    /// Its place in the call tree.
    pub stack: u32,
    /// The stack as its part numbers it.
    pub source: StackId,
    pub is_blocked: bool,
    pub is_spinning: bool,
}

/// Whose a lane is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Owner {
    Thread(ThreadId),
    Stream(TrackId),
}

/// What lies on a lane, by which its time gets names.
pub struct Contents {
    pub part: u32,
    pub owner: Owner,
    pub spans: Vec<Labelled>,
    pub operators: Operators,
    pub samples: Vec<Sample>,
    pub preempted: Vec<(u64, u64)>,
    pub blocked: Vec<(u64, u64)>,
    /// It calls MPI or has a spin loop, and so may keep its core while it waits.
    pub may_spin: bool,
    /// When it handed work to another lane, and that lane's stretch.
    pub handed: Vec<(u64, LaneId, (u64, u64))>,
    /// The GPU time that it launched from Python, by the stack and the kernel.
    pub launched: FxHashMap<StackId, u64>,
}

impl Contents {
    pub fn new(part: u32, owner: Owner) -> Self {
        Self {
            part,
            owner,
            spans: Vec::new(),
            operators: Operators::default(),
            samples: Vec::new(),
            preempted: Vec::new(),
            blocked: Vec::new(),
            may_spin: false,
            handed: Vec::new(),
            launched: FxHashMap::default(),
        }
    }
}

/// A span that may wait for something.
#[derive(Clone, Copy)]
pub struct WaitingCall {
    pub lane: LaneId,
    pub start: u64,
    pub end: u64,
    pub role: Role,
    /// Of its link, or 0.
    pub key: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    None,
    Gpu,
    /// It may wait for the device.
    GpuMemory,
    GpuCopy,
    GpuSynchronise,
    Create,
    Join,
    Barrier,
    OmpShare,
    OmpWorkersShare,
    OmpBarrier,
    OmpEnd,
    OmpEndWithTasks,
    MpiInit,
    MpiFinalize,
    MpiPoll,
}

impl Role {
    fn of(name: &str, category: Category) -> Self {
        let starts = |start| name.starts_with(start);
        match category {
            Category::GpuApi if name.contains("Synchronize") => Self::GpuSynchronise,
            Category::GpuApi if name.contains("Memcpy") && !name.contains("Async") => Self::GpuCopy,
            Category::GpuApi if ["Mem", "Malloc", "Free"].iter().any(|word| name.contains(word)) => {
                Self::GpuMemory
            }
            Category::GpuApi => Self::Gpu,
            Category::Thread if starts("pthread_create") => Self::Create,
            Category::Thread if starts("pthread_join") => Self::Join,
            Category::Thread if starts("pthread_barrier") => Self::Barrier,
            Category::OpenMp if starts("omp parallel") => Self::OmpShare,
            Category::OpenMp if starts("omp barrier") => Self::OmpBarrier,
            Category::OpenMp if starts(OMP_END_WITH_TASKS) => Self::OmpEndWithTasks,
            Category::OpenMp if starts(OMP_END) => Self::OmpEnd,
            Category::Mpi if starts("MPI_Init") => Self::MpiInit,
            Category::Mpi if name == "MPI_Finalize" => Self::MpiFinalize,
            Category::Mpi if is_mpi_poll(name) => Self::MpiPoll,
            _ => Self::None,
        }
    }
}

/// A kernel or a copy.
#[derive(Clone, Copy)]
pub struct Work {
    pub track: TrackId,
    pub span: Labelled,
    pub launch: Option<Point>,
    pub key: u64,
    pub is_of_graph: bool,
}

/// A call that recorded an event, or made a stream or the host wait.
pub struct Ordering {
    pub time: u64,
    pub name: StringId,
    pub key: u64,
    pub context: u32,
    pub stream: Option<u32>,
    pub event: Option<u64>,
}

#[derive(Default)]
pub struct GpuEvents {
    pub calls: Vec<WaitingCall>,
    pub work: Vec<Work>,
    pub orderings: Vec<Ordering>,
}

#[derive(Default)]
pub struct ThreadEvents {
    pub blocked: Vec<(u64, u64)>,
    /// Its states are from switch records, and not from polled totals.
    pub has_switches: bool,
    /// In the order of their ends.
    pub sync_calls: Vec<SyncCall>,
    /// When each wait whose stack was caught ended.
    pub reasons: Vec<(u64, Reason)>,
    pub polling: Vec<(u64, u64)>,
    pub running_ns: u64,
    /// Where it has no state, as in a pause of the recording.
    pub gaps: Vec<(u64, u64)>,
    pub recorded_until: u64,
    last_span_end: u64,
}

/// What is needed only to find the waits. A thread's lane is its number past `first_lane`.
pub struct Events<'a> {
    pub part: u32,
    pub catalog: &'a Catalog,
    /// The same for all parts that one machine recorded.
    pub host: u32,
    pub first_lane: LaneId,
    /// By process: the lane of its first thread.
    pub first_lanes: Vec<Option<LaneId>>,
    pub threads: Vec<ThreadEvents>,
    /// Those from the kernel's switch records.
    pub runs: Vec<State>,
    pub calls: Vec<WaitingCall>,
    pub gpus: BTreeMap<ProcessId, GpuEvents>,
    /// By process: the ends of its GPU work, in order.
    pub gpu_ends: BTreeMap<ProcessId, Vec<Point>>,
}

impl Events<'_> {
    pub fn lane(&self, thread: ThreadId) -> LaneId {
        self.first_lane + thread.0
    }

    pub fn lanes(&self) -> Range<LaneId> {
        self.first_lane..self.first_lane + self.threads.len() as LaneId
    }

    pub fn of_lane(&self, lane: LaneId) -> &ThreadEvents {
        &self.threads[(lane - self.first_lane) as usize]
    }

    pub fn thread(&self, lane: LaneId) -> ThreadId {
        ThreadId(lane - self.first_lane)
    }

    /// Whether it is the first thread of a process that Taut started or attached to.
    pub fn is_main_thread(&self, lane: LaneId) -> bool {
        let process = self.process(lane);
        self.first_lanes[process.0 as usize] == Some(lane) && self.catalog[process].parent.is_none()
    }

    pub fn process(&self, lane: LaneId) -> ProcessId {
        self.catalog[self.thread(lane)].process
    }

    /// An imported part has none, and its threads are taken to work throughout.
    pub fn has_states(&self) -> bool {
        self.catalog.has_pauses && !self.catalog.run.is_imported()
            || self.threads.iter().any(|thread| thread.running_ns > 0)
    }

    pub fn lane_of_track(&self, track: TrackId) -> Option<LaneId> {
        self.catalog[track].kind.thread().map(|thread| self.lane(thread))
    }
}

/// What all parts add to.
pub struct Model<'a> {
    pub plan: Plan,
    /// By lane.
    pub contents: Vec<Contents>,
    pub names: Names<'a>,
}

struct Reader<'a, 'b> {
    window: Window,
    events: Events<'a>,
    /// By thread. Until the part is done, a sample's stack is the part's own.
    contents: Vec<Contents>,
    all_labels: &'b Mutex<Labels>,
    /// By string.
    labels: Vec<Option<(Category, u32, Role)>>,
    /// By stack.
    spinning: Vec<Option<bool>>,
}

pub fn gather<'a>(
    recording: &'a Recording,
    window: Window,
    mut names: Names<'a>,
) -> Result<(Model<'a>, Vec<Events<'a>>), Error> {
    let (all_labels, mut readers) = (Mutex::new(std::mem::take(&mut names.labels)), Vec::new());
    let (mut run, mut hosts) =
        (Model { plan: Plan { window, ..Plan::default() }, contents: Vec::new(), names }, BTreeMap::new());
    for (part, catalog) in (0..).zip(recording.parts.iter().map(|part| &part.catalog)) {
        let (first_lane, mut threads, mut contents) =
            (run.plan.lanes.len() as LaneId, Vec::new(), Vec::new());
        let (next_host, mut first_lanes) = (hosts.len() as u32, vec![None; catalog.processes.len()]);
        let host = *hosts.entry((&catalog.run.host, &catalog.run.boot_id)).or_insert(next_host);
        for (id, thread) in (0..).map(ThreadId).zip(&catalog.threads) {
            let lane = run.plan.add_lane(thread.end.unwrap_or(catalog.end()).clamp(window.from, window.to));
            first_lanes[thread.process.0 as usize].get_or_insert(lane);
            threads.push(ThreadEvents {
                recorded_until: thread.start.max(window.from),
                ..ThreadEvents::default()
            });
            contents.push(Contents::new(part, Owner::Thread(id)));
        }
        let (runs, calls, gpus, gpu_ends) = Default::default();
        let events =
            Events { part, catalog, host, first_lane, first_lanes, threads, runs, calls, gpus, gpu_ends };
        readers.push(Reader {
            window,
            events,
            contents,
            all_labels: &all_labels,
            labels: vec![None; catalog.strings.len()],
            spinning: vec![None; catalog.stacks.len()],
        });
    }
    readers.par_iter_mut().zip(&recording.parts).try_for_each(|(reader, part)| reader.read(part))?;
    let finish = |Reader { events, mut contents, .. }: Reader<'a, '_>| {
        contents
            .iter_mut()
            .flat_map(|lane| &mut lane.samples)
            .for_each(|sample| sample.stack = run.names.node(events.part, StackId(sample.stack)));
        run.contents.extend(contents);
        events
    };
    let parts = readers.into_iter().map(finish).collect();
    run.names.labels = all_labels.into_inner().unwrap_or_else(PoisonError::into_inner);
    Ok((run, parts))
}

/// A loop that polls goes on after a sample or a preemption.
fn bridge_interruptions(polling: &mut Vec<(u64, u64)>, preempted: &[(u64, u64)]) {
    let mut last_ns = polling.first().map_or(0, |(start, end)| end - start);
    polling.dedup_by(|next, before| {
        let between = preempted[preempted.partition_point(|&(start, _)| start < before.1)..]
            .iter()
            .take_while(|&&(_, end)| end <= next.0);
        let gap = between
            .fold(next.0.saturating_sub(before.1), |gap, (start, end)| gap.saturating_sub(end - start));
        let goes_on =
            gap <= std::mem::replace(&mut last_ns, next.1 - next.0).max(next.1 - next.0).min(INTERRUPTION_NS);
        before.1 = if goes_on { next.1.max(before.1) } else { before.1 };
        goes_on
    });
}

fn lengthen_or_add(stretches: &mut Vec<(u64, u64)>, (start, end): (u64, u64), gap: u64) {
    match stretches.last_mut().filter(|last| (last.1..=last.1.saturating_add(gap)).contains(&start)) {
        Some(last) => last.1 = end,
        None => stretches.push((start, end)),
    }
}

impl Reader<'_, '_> {
    fn read(&mut self, part: &Part) -> Result<(), Error> {
        let window = self.window;
        // The rest is CPU time whose place is only estimated, so it must not move any wait.
        let is_followed = |thread: ThreadId, time| {
            let thread = &part.catalog[thread];
            thread.tid < FIRST_UNFOLLOWED_TID && thread.end.is_none_or(|end| time <= end)
        };
        part.read(window, &|_| (), |event| match event {
            Event::Span(span) if window.clip(span.start, span.end).is_some() => self.span(span),
            Event::Mark(mark) if mark.category == Category::GpuDependency => self.ordering(mark),
            Event::State(state)
                if window.clip(state.start, state.end).is_some()
                    && state.start < state.end
                    && is_followed(state.thread, state.start + 1) =>
            {
                self.state(state)
            }
            Event::Sample(sample)
                if sample.time >= window.from
                    && sample.time.saturating_sub(sample.weight) <= window.to
                    && is_followed(sample.thread, sample.time) =>
            {
                self.sample(sample)
            }
            _ => {}
        })?;
        part.read_sync_calls(window, |call| {
            let thread = part.catalog[call.track].kind.thread();
            thread
                .into_iter()
                .for_each(|thread| self.events.threads[thread.0 as usize].sync_calls.push(call));
        })?;
        for (thread, contents) in self.events.threads.iter_mut().zip(&mut self.contents) {
            thread.sync_calls.sort_by_key(|call| call.end);
            contents.samples.sort_by_key(|sample| sample.time);
            thread.reasons.sort_by_key(|&(time, _)| time);
            bridge_interruptions(&mut thread.polling, &contents.preempted);
        }
        self.events.runs.sort_by_key(|run| run.start);
        Ok(())
    }

    #[inline]
    fn label(&mut self, name: StringId, category: Category) -> (u32, Role) {
        let name = self.events.catalog.summed_name(name, category);
        if let Some((_, label, role)) = self.labels[name.0 as usize].filter(|known| known.0 == category) {
            return (label, role);
        }
        let text = &self.events.catalog[name];
        let label = self.all_labels.lock().unwrap_or_else(PoisonError::into_inner).number(text, category);
        self.labels[name.0 as usize] = Some((category, label, Role::of(text, category)));
        (label, Role::of(text, category))
    }

    #[inline]
    fn span(&mut self, span: &Span) {
        let (track, link) =
            (&self.events.catalog[span.track], span.detail.as_ref().and_then(|detail| detail.link));
        if track.kind.thread().is_none() && track.kind.stream().is_none() {
            return;
        }
        let ((label, role), key, (start, end)) =
            (self.label(span.name, span.category), link.map_or(0, Link::key), (span.start, span.end));
        match track.kind {
            TrackKind::Thread(thread) => {
                if span.category == Category::Operator {
                    let forward = self.events.catalog.attribute(&span.detail, STACK_ATTRIBUTE);
                    let forward = forward.and_then(|number| self.events.catalog.stack_numbered(number));
                    self.contents[thread.0 as usize].operators.add(Labelled { start, end, label }, forward);
                } else if span.category == Category::Layer {
                    self.contents[thread.0 as usize].operators.add_layer(Labelled { start, end, label });
                }
                let (lane, own) = (self.events.lane(thread), &mut self.events.threads[thread.0 as usize]);
                self.contents[thread.0 as usize].spans.push(Labelled { start, end, label });
                self.contents[thread.0 as usize].may_spin |= span.category == Category::Mpi;
                let (call, before) = (WaitingCall { lane, start, end, role, key }, own.last_span_end);
                if !matches!(role, Role::OmpEnd | Role::OmpEndWithTasks) {
                    own.last_span_end = end;
                }
                match role {
                    Role::None => {}
                    Role::MpiPoll => lengthen_or_add(&mut own.polling, (start, end), POLLING_GAP_NS),
                    Role::Gpu | Role::GpuMemory | Role::GpuCopy | Role::GpuSynchronise => {
                        self.events.gpus.entry(track.process).or_default().calls.push(call)
                    }
                    // Tasks may have run inside it.
                    Role::OmpBarrier => {
                        self.events.calls.push(WaitingCall { start: before.clamp(start, end), ..call })
                    }
                    Role::OmpShare if span.depth == 0 => {
                        self.events.calls.push(WaitingCall { role: Role::OmpWorkersShare, ..call })
                    }
                    _ => self.events.calls.push(call),
                }
            }
            TrackKind::Stream { .. } if start < self.window.to => {
                let launch = match link {
                    Some(Link::Effect { track, caused_at, .. }) => {
                        self.events.lane_of_track(track).map(|lane| Point { lane, time: caused_at })
                    }
                    _ => None,
                };
                let (is_of_graph, span_of_work) = (
                    self.events.catalog.attribute(&span.detail, GRAPH_ATTRIBUTE).is_some(),
                    Labelled { start, end, label },
                );
                let work = Work { track: span.track, span: span_of_work, launch, key, is_of_graph };
                self.events.gpus.entry(track.process).or_default().work.push(work);
            }
            _ => {}
        }
    }

    fn ordering(&mut self, mark: &Mark) {
        let [context, stream, event] =
            DEPENDENCY_ATTRIBUTES.map(|name| self.events.catalog.attribute(&mark.detail, name));
        let key = mark.detail.as_ref().and_then(|detail| detail.link).map_or(0, Link::key);
        let (catalog, stream) = (self.events.catalog, stream.map(|stream| stream as u32));
        let process = catalog[mark.track].process;
        // A mark has no context if its stream is of another one than the thread's. CUDA numbers streams across contexts.
        let of_stream = |track: &Track| match track.kind {
            TrackKind::Stream { context, stream: own, .. }
                if track.process == process && Some(own) == stream =>
            {
                Some(context)
            }
            _ => None,
        };
        let context = context
            .map(|context| context as u32)
            .or_else(|| catalog.tracks.iter().find_map(of_stream))
            .unwrap_or(0);
        let ordering = Ordering { time: mark.time, name: mark.name, key, context, stream, event };
        self.events.gpus.entry(process).or_default().orderings.push(ordering);
    }

    fn state(&mut self, state: &State) {
        let (lane, stretch) = (state.thread.0 as usize, (state.start, state.end));
        let own = &mut self.events.threads[state.thread.0 as usize];
        let before = std::mem::replace(&mut own.recorded_until, state.end);
        own.gaps.extend((state.start > before.saturating_add(GAP_NS)).then_some((before, state.start)));
        own.has_switches |= !state.is_estimated;
        match state.activity {
            Activity::Blocked => lengthen_or_add(&mut own.blocked, stretch, 0),
            Activity::Runnable => lengthen_or_add(&mut self.contents[lane].preempted, stretch, 0),
            Activity::Running => {
                crate::add(&mut own.running_ns, state.end - state.start);
                self.events.runs.extend((!state.is_estimated).then_some(*state));
            }
        }
    }

    fn sample(&mut self, sample: &taut_recording::Sample) {
        let is_blocked = sample.metric == MetricId::BLOCKED;
        if is_blocked && sample.quality != StackQuality::Absent {
            self.events.threads[sample.thread.0 as usize]
                .reasons
                .push((sample.time, Reason::of(sample.stack, self.events.catalog)));
        } else if sample.metric != MetricId::CPU {
            if self.events.catalog[sample.metric].name == GPU_METRIC {
                let launched = &mut self.contents[sample.thread.0 as usize].launched;
                crate::add(launched.entry(sample.stack).or_default(), sample.weight);
            }
            return;
        }
        let spins = || is_spinning(sample.stack, self.events.catalog);
        let is_spinning = !is_blocked && *self.spinning[sample.stack.0 as usize].get_or_insert_with(spins);
        let kept = Sample {
            time: sample.time,
            weight: sample.weight,
            stack: sample.stack.0,
            source: sample.stack,
            is_blocked,
            is_spinning,
        };
        self.contents[sample.thread.0 as usize].samples.push(kept);
    }
}
