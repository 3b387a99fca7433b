//! One pass over a part, which keeps what the replay needs.

use super::plan::{LaneId, Plan, Point};
use super::wakeups::Reason;
use crate::call_tree::{CallTree, Grafter};
use rustc_hash::FxHashMap;
use taut_recording::{
    Activity, Catalog, Category, Detail, Error, Event, Link, Mark, MetricId, Part, ProcessId, Progress,
    Sample, Span, StackQuality, State, StringId, ThreadId, TrackId, TrackKind,
};

/// Unsuccessful tests this close together are one busy wait.
const POLLING_GAP_NS: u64 = 2_000;

/// The names and categories of spans, numbered across parts.
#[derive(Default)]
pub struct Labels {
    pub all: Vec<(String, Category)>,
    numbers: FxHashMap<(String, Category), u32>,
}

#[derive(Clone, Copy)]
pub struct Labelled {
    pub start: u64,
    pub end: u64,
    pub label: u32,
}

#[derive(Clone, Copy)]
pub struct Tick {
    pub time: u64,
    pub weight: u64,
    /// Its place in the call tree.
    pub stack: u32,
    pub is_blocked: bool,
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
    pub ticks: Vec<Tick>,
    pub preempted: Vec<(u64, u64)>,
    /// When it handed work to another lane, and that lane's stretch.
    pub handed: Vec<(u64, LaneId, (u64, u64))>,
}

impl Contents {
    pub fn new(part: u32, owner: Owner) -> Self {
        Self { part, owner, spans: Vec::new(), ticks: Vec::new(), preempted: Vec::new(), handed: Vec::new() }
    }
}

/// A span that may wait for something.
#[derive(Clone, Copy)]
pub struct Call {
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
    MpiPoll,
}

impl Role {
    fn of(name: &str, category: Category) -> Self {
        let starts = |start| name.starts_with(start);
        match category {
            Category::GpuApi if name.contains("Synchronize") => Self::GpuSynchronise,
            Category::GpuApi if name.contains("Memcpy") && !name.contains("Async") => Self::GpuCopy,
            Category::GpuApi => Self::Gpu,
            Category::Thread if starts("pthread_create") => Self::Create,
            Category::Thread if starts("pthread_join") => Self::Join,
            Category::Thread if starts("pthread_barrier") => Self::Barrier,
            Category::OpenMp if starts("omp parallel") => Self::OmpShare,
            Category::OpenMp if starts("omp barrier") => Self::OmpBarrier,
            Category::OpenMp if starts("omp end barrier and tasks") => Self::OmpEndWithTasks,
            Category::OpenMp if starts("omp end barrier") => Self::OmpEnd,
            Category::Mpi if starts("MPI_Init") => Self::MpiInit,
            Category::Mpi if starts("MPI_Test") || starts("MPI_Iprobe") || starts("MPI_Improbe") => {
                Self::MpiPoll
            }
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
pub struct GpuFacts {
    pub calls: Vec<Call>,
    pub work: Vec<Work>,
    pub orderings: Vec<Ordering>,
}

#[derive(Default)]
pub struct ThreadFacts {
    pub blocked: Vec<(u64, u64)>,
    /// When each wait whose stack was caught ended.
    pub reasons: Vec<(u64, Reason)>,
    pub polling: Vec<(u64, u64)>,
    pub running_ns: u64,
    last_span_end: u64,
}

/// What is needed only to find the waits. A thread's lane is its number past `first_lane`.
pub struct Facts<'a> {
    pub part: u32,
    pub catalog: &'a Catalog,
    pub first_lane: LaneId,
    pub threads: Vec<ThreadFacts>,
    /// Those from the kernel's switch records.
    pub runs: Vec<State>,
    pub calls: Vec<Call>,
    pub gpus: std::collections::BTreeMap<ProcessId, GpuFacts>,
}

impl Facts<'_> {
    pub fn lane(&self, thread: ThreadId) -> LaneId {
        self.first_lane + thread.0
    }

    pub fn thread(&self, lane: LaneId) -> ThreadId {
        ThreadId(lane - self.first_lane)
    }

    pub fn process(&self, lane: LaneId) -> ProcessId {
        self.catalog[self.thread(lane)].process
    }

    pub fn lane_of_track(&self, track: TrackId) -> Option<LaneId> {
        self.catalog[track].kind.thread().map(|thread| self.lane(thread))
    }
}

/// What all parts add to.
#[derive(Default)]
pub struct Run {
    pub plan: Plan,
    /// By lane.
    pub contents: Vec<Contents>,
    pub labels: Labels,
    pub tree: CallTree,
}

struct Reader<'a, 'b> {
    run: &'b mut Run,
    facts: Facts<'a>,
    grafter: Grafter<'a>,
    /// By string.
    labels: Vec<Option<(Category, u32, Role)>>,
}

pub fn gather<'a>(run: &mut Run, index: u32, part: &'a Part, progress: Progress) -> Result<Facts<'a>, Error> {
    let (catalog, window, first_lane) = (&part.catalog, run.plan.window, run.contents.len() as LaneId);
    for (id, thread) in (0..).map(ThreadId).zip(&catalog.threads) {
        run.plan.add_lane(thread.end.unwrap_or(catalog.end()).clamp(window.from, window.to));
        run.contents.push(Contents::new(index, Owner::Thread(id)));
    }
    let (threads, (runs, calls, gpus)) =
        (catalog.threads.iter().map(|_| ThreadFacts::default()).collect(), Default::default());
    let facts = Facts { part: index, catalog, first_lane, threads, runs, calls, gpus };
    let mut reader =
        Reader { run, facts, grafter: Grafter::new(catalog), labels: vec![None; catalog.strings.len()] };
    part.read(window, progress, |event| match event {
        Event::Span(span) if window.clip(span.start, span.end).is_some() => reader.span(span),
        Event::Mark(mark) if mark.category == Category::GpuDependency => reader.ordering(mark),
        Event::State(state) if window.clip(state.start, state.end).is_some() && state.start < state.end => {
            reader.state(state)
        }
        Event::Sample(sample) if sample.time >= window.from => reader.sample(sample),
        _ => {}
    })?;
    Ok(reader.facts)
}

fn lengthen_or_add(stretches: &mut Vec<(u64, u64)>, (start, end): (u64, u64), gap: u64) {
    match stretches.last_mut().filter(|last| (last.1..=last.1.saturating_add(gap)).contains(&start)) {
        Some(last) => last.1 = end,
        None => stretches.push((start, end)),
    }
}

impl Reader<'_, '_> {
    #[inline]
    fn label(&mut self, name: StringId, category: Category) -> (u32, Role) {
        if let Some((_, label, role)) = self.labels[name.0 as usize].filter(|known| known.0 == category) {
            return (label, role);
        }
        let (text, Labels { all, numbers }) = (&self.facts.catalog[name], &mut self.run.labels);
        let label = *numbers.entry((text.into(), category)).or_insert_with_key(|key| {
            all.push(key.clone());
            all.len() as u32 - 1
        });
        self.labels[name.0 as usize] = Some((category, label, Role::of(text, category)));
        (label, Role::of(text, category))
    }

    fn attribute(&self, detail: &Option<Box<Detail>>, wanted: &str) -> Option<u64> {
        detail
            .as_ref()?
            .attributes
            .iter()
            .find(|&&(name, _)| &self.facts.catalog[name] == wanted)
            .map(|&(_, value)| value)
    }

    #[inline]
    fn span(&mut self, span: &Span) {
        let (track, link) =
            (&self.facts.catalog[span.track], span.detail.as_ref().and_then(|detail| detail.link));
        let ((label, role), key, (start, end)) =
            (self.label(span.name, span.category), link.map_or(0, Link::key), (span.start, span.end));
        match track.kind {
            TrackKind::Thread(thread) => {
                let (lane, own) = (self.facts.lane(thread), &mut self.facts.threads[thread.0 as usize]);
                self.run.contents[lane as usize].spans.push(Labelled { start, end, label });
                let (call, before) = (Call { lane, start, end, role, key }, own.last_span_end);
                if !matches!(role, Role::OmpEnd | Role::OmpEndWithTasks) {
                    own.last_span_end = end;
                }
                match role {
                    Role::None => {}
                    Role::MpiPoll => lengthen_or_add(&mut own.polling, (start, end), POLLING_GAP_NS),
                    Role::Gpu | Role::GpuCopy | Role::GpuSynchronise => {
                        self.facts.gpus.entry(track.process).or_default().calls.push(call)
                    }
                    // Tasks may have run inside it.
                    Role::OmpBarrier => {
                        self.facts.calls.push(Call { start: before.clamp(start, end), ..call })
                    }
                    Role::OmpShare if span.depth == 0 => {
                        self.facts.calls.push(Call { role: Role::OmpWorkersShare, ..call })
                    }
                    _ => self.facts.calls.push(call),
                }
            }
            TrackKind::Stream { .. } if start < self.run.plan.window.to => {
                let launch = match link {
                    Some(Link::Effect { track, caused_at, .. }) => {
                        self.facts.lane_of_track(track).map(|lane| Point { lane, time: caused_at })
                    }
                    _ => None,
                };
                let (is_of_graph, span_of_work) =
                    (self.attribute(&span.detail, "graph").is_some(), Labelled { start, end, label });
                let work = Work { track: span.track, span: span_of_work, launch, key, is_of_graph };
                self.facts.gpus.entry(track.process).or_default().work.push(work);
            }
            _ => {}
        }
    }

    fn ordering(&mut self, mark: &Mark) {
        let [context, stream, event] =
            ["context", "stream", "event"].map(|name| self.attribute(&mark.detail, name));
        let key = mark.detail.as_ref().and_then(|detail| detail.link).map_or(0, Link::key);
        let (context, stream) = (context.unwrap_or(0) as u32, stream.map(|stream| stream as u32));
        let ordering = Ordering { time: mark.time, name: mark.name, key, context, stream, event };
        self.facts.gpus.entry(self.facts.catalog[mark.track].process).or_default().orderings.push(ordering);
    }

    fn state(&mut self, state: &State) {
        let (lane, stretch) = (self.facts.lane(state.thread) as usize, (state.start, state.end));
        let own = &mut self.facts.threads[state.thread.0 as usize];
        match state.activity {
            Activity::Blocked => lengthen_or_add(&mut own.blocked, stretch, 0),
            Activity::Runnable => lengthen_or_add(&mut self.run.contents[lane].preempted, stretch, 0),
            Activity::Running => {
                crate::add(&mut own.running_ns, state.end - state.start);
                self.facts.runs.extend((!state.is_estimated).then_some(*state));
            }
        }
    }

    fn sample(&mut self, sample: &Sample) {
        let is_blocked = sample.metric == MetricId::BLOCKED;
        if is_blocked && sample.quality != StackQuality::Absent {
            self.facts.threads[sample.thread.0 as usize]
                .reasons
                .push((sample.time, Reason::of(sample.stack, self.facts.catalog)));
        } else if sample.metric != MetricId::CPU {
            return;
        }
        let stack = self.grafter.node(sample.stack, &mut self.run.tree).0 as u32;
        let tick = Tick { time: sample.time, weight: sample.weight, stack, is_blocked };
        self.run.contents[self.facts.lane(sample.thread) as usize].ticks.push(tick);
    }
}
