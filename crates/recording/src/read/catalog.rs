//! A part's definitions, gathered. Every number in a catalog has been checked, so indexing cannot fail.

use super::tables::{StoredTotals, Strings};
use crate::model::*;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Index;

/// Deeper nesting is refused, since readers keep something for each level.
pub const MAX_SPAN_DEPTH: u32 = 1 << 24;

const KEPT_LONG_WAITS: usize = 8;

/// Times are nanoseconds since the recording began.
#[derive(Debug, Default)]
pub struct Catalog {
    pub run: Run,
    pub strings: Strings,
    /// By string, and empty unless there are too many names to sum.
    pub(super) is_light_name: Vec<bool>,
    pub processes: Vec<ProcessInfo>,
    pub threads: Vec<ThreadInfo>,
    pub devices: Vec<Device>,
    pub tracks: Vec<Track>,
    pub modules: Vec<Module>,
    pub locations: Vec<Location>,
    pub stacks: Vec<Stack>,
    pub scopes: Vec<Scope>,
    pub metrics: Vec<Metric>,
    pub series: Vec<Series>,
    pub totals: BTreeMap<MetricId, Result<u64, String>>,
    pub experiments: Vec<Experiment>,
    pub calls: Vec<Call>,
    /// By call.
    pub(super) call_totals: Vec<StoredTotals>,
    pub communicators: Vec<Communicator>,
    pub routes: Vec<Route>,
    pub gpu_counters: Vec<GpuCounter>,
    pub counted_kernels: Vec<CountedKernel>,
    /// By the device's UUID.
    pub energy: BTreeMap<String, Energy>,
    pub watches_paging: bool,
    /// If the collector was started as one rank of a job.
    pub own_rank: Option<u32>,
    /// How many ranks the job has, or 0 if that is not known.
    pub job_size: u32,
    pub is_summary_only: bool,
    /// Set if the run began before the part does, to whether the totals of calls are the part's own.
    pub excerpt_has_totals: Option<bool>,
    pub has_pauses: bool,
    /// The pauses of all processes that are left out of the totals, in order. One that lasts to the end ends at the largest number.
    pub suspensions: Vec<(u64, u64)>,
    pub chooses_ranks: bool,
    pub span_costs: BTreeMap<Category, u64>,
    pub coverage: BTreeMap<LocationId, Result<u64, String>>,
    pub socket_ends: Vec<SocketEnd>,
    pub affinities: BTreeMap<Option<ThreadId>, Vec<u32>>,
    pub standard_pipes: BTreeMap<ProcessId, [Option<u64>; 2]>,
    pub spin_loops: BTreeSet<LocationId>,
    /// The last few of each thread, each with its time.
    pub long_waits: BTreeMap<ThreadId, Vec<(u64, Awaited)>>,
    pub listeners: BTreeSet<ProcessId>,
    pub long_calls: BTreeMap<ThreadId, Option<Route>>,
    pub open_receives: BTreeMap<ProcessId, Vec<Route>>,
    pub layers: Vec<Layer>,
    pub shapes: Vec<Shapes>,
    pub memory_sites: Vec<MemorySite>,
    pub memory_limits: BTreeMap<MemoryLimit, u64>,
    pub out_of_memory_kills: Vec<u64>,
    /// Each with the bytes mapped, and its limit.
    pub full_address_spaces: Vec<(ProcessId, [u64; 2])>,
    pub warnings: Vec<String>,
    /// Events lost, by cause.
    pub losses: BTreeMap<String, u64>,
    /// None until the program has ended.
    pub outcome: Option<Outcome>,
    pub(crate) timeline: Timeline,
}

#[derive(Debug)]
pub struct ProcessInfo {
    pub pid: u32,
    pub parent: Option<ProcessId>,
    pub start: u64,
    pub end: Option<u64>,
    /// When each exec generation after the first began.
    pub execs: Vec<u64>,
    pub command: Option<StringId>,
    pub rank: Option<u32>,
    /// It is a rank that was not asked for, or it ended before the part begins.
    pub is_left_out: bool,
}

#[derive(Debug)]
pub struct ThreadInfo {
    pub process: ProcessId,
    pub tid: u32,
    pub index: u32,
    pub start: u64,
    pub end: Option<u64>,
    pub name: Option<StringId>,
    pub is_helper: bool,
    pub is_left_out: bool,
}

/// A number that can be looked up in a catalog.
trait Known: Id {
    fn table_length(catalog: &Catalog) -> usize;
}

macro_rules! tables {
    ($($id:ident $field:ident $output:ty),*) => {$(
        impl Index<$id> for Catalog {
            type Output = $output;
            #[inline]
            fn index(&self, id: $id) -> &$output {
                &self.$field[id.index()]
            }
        }

        impl Known for $id {
            #[inline]
            fn table_length(catalog: &Catalog) -> usize {
                catalog.$field.len()
            }
        }
    )*};
}

tables!(
    StringId strings str, ProcessId processes ProcessInfo, ThreadId threads ThreadInfo, DeviceId devices Device,
    TrackId tracks Track, ModuleId modules Module, LocationId locations Location, StackId stacks Stack,
    ScopeId scopes Scope, MetricId metrics Metric, SeriesId series Series, CallId calls Call,
    CommunicatorId communicators Communicator, RouteId routes Route, GpuCounterId gpu_counters GpuCounter,
    MemorySiteId memory_sites MemorySite
);

impl Module {
    pub fn file_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}

impl Catalog {
    pub(crate) fn new(run: Run, origin: i64) -> Self {
        let mut catalog = Self::default();
        catalog.timeline.origin = origin;
        catalog.timeline.add(run.start);
        catalog.run = run;
        catalog
    }

    pub fn text(&self, id: Option<StringId>) -> &str {
        id.map_or("", |id| &self[id])
    }

    /// The locations of a stack, innermost first.
    pub fn unwind(&self, stack: StackId) -> impl Iterator<Item = LocationId> {
        std::iter::successors(Some(stack), |&stack| self[stack].callers).map(|stack| self[stack].location)
    }

    /// The frames of a stack, innermost first.
    pub fn frames(&self, stack: StackId) -> impl Iterator<Item = &Frame> {
        self.unwind(stack).flat_map(|location| self[location].frames.iter().rev())
    }

    pub fn track_name(&self, track: TrackId) -> String {
        let kind = self[track].kind;
        let device = kind.device().map(|device| format!("GPU {} {}: ", device.0, self[device].name));
        device.unwrap_or_default()
            + &match kind {
                TrackKind::Thread(thread) => self.text(self[thread].name).into(),
                TrackKind::Ranges => "ranges".into(),
                TrackKind::Stream { stream, .. } => format!("stream {stream}"),
                TrackKind::Paging(_) => "unified memory".into(),
                TrackKind::Memory(_) => "allocations".to_owned(),
            }
    }

    pub fn calls_with_totals(&self) -> impl DoubleEndedIterator<Item = (&Call, Totals)> + ExactSizeIterator {
        self.calls.iter().zip(self.call_totals.iter().map(StoredTotals::get))
    }

    /// The value of an event's attribute.
    pub fn attribute(&self, detail: &Option<Box<Detail>>, name: &str) -> Option<u64> {
        detail.as_ref()?.attributes.iter().find(|&&(own, _)| &self[own] == name).map(|&(_, value)| value)
    }

    pub fn stack_numbered(&self, number: u64) -> Option<StackId> {
        self.check(StackId(number.try_into().ok()?))
    }

    /// The regions of a scope, innermost first.
    pub fn regions(&self, scope: ScopeId) -> impl Iterator<Item = StringId> {
        std::iter::successors(Some(scope), |&scope| self[scope].outer).map(|scope| self[scope].region)
    }

    pub fn start(&self) -> u64 {
        self.at(self.run.start.monotonic)
    }

    /// When the program ended, or else the last moment that was recorded.
    pub fn end(&self) -> u64 {
        self.outcome.as_ref().map_or_else(|| self.at(self.timeline.last_monotonic()), |outcome| outcome.end)
    }

    /// The parts of the time from `from` to `to` that lie in no suspension.
    pub fn recorded(&self, from: u64, to: u64) -> impl Iterator<Item = (u64, u64)> {
        let starts = [0].into_iter().chain(self.suspensions.iter().map(|&(_, end)| end));
        let ends = self.suspensions.iter().map(|&(start, _)| start).chain([u64::MAX]);
        starts
            .zip(ends)
            .map(move |(start, end)| (start.max(from), end.min(to)))
            .filter(|(start, end)| start < end)
    }

    pub fn recorded_ns(&self, from: u64, to: u64) -> u64 {
        self.recorded(from, to).map(|(start, end)| end - start).sum()
    }

    #[inline]
    fn at(&self, monotonic: u64) -> u64 {
        self.timeline.place(Clock::Monotonic, monotonic)
    }

    #[inline]
    fn check<I: Known>(&self, id: I) -> Option<I> {
        (id.index() < I::table_length(self)).then_some(id)
    }

    fn check_all<I: Known>(&self, ids: impl IntoIterator<Item = I>) -> Option<()> {
        ids.into_iter().try_for_each(|id| self.check(id).map(drop))
    }

    fn check_frames(&self, frames: &[Frame]) -> Option<()> {
        frames.first()?;
        self.check_all(frames.iter().flat_map(|frame| frame.file.into_iter().chain([frame.function])))
    }

    /// Refuses a definition that refers to something not yet defined, which also rules out cycles.
    pub(crate) fn add(&mut self, definition: Definition) -> Option<()> {
        match definition {
            Definition::Run(_) => return None,
            Definition::Sync(point) => self.timeline.add(point),
            Definition::String(text) => self.strings.push(text),
            Definition::Device(device) => self.devices.push(device),
            Definition::Module(module) => self.modules.push(module),
            Definition::Metric(metric) => self.metrics.push(metric),
            Definition::Process(Process { pid, parent, start }) => {
                self.check_all(parent)?;
                let (command, rank) =
                    parent.map_or((None, self.own_rank), |id| (self[id].command, self[id].rank));
                let start = self.at(start);
                self.processes.push(ProcessInfo {
                    pid,
                    parent,
                    start,
                    end: None,
                    execs: vec![],
                    command,
                    rank,
                    is_left_out: parent.is_some_and(|id| self[id].is_left_out),
                });
            }
            Definition::Thread(Thread { process, tid, index, start }) => {
                let (process, start) = (self.check(process)?, self.at(start));
                self.threads.push(ThreadInfo {
                    process,
                    tid,
                    index,
                    start,
                    end: None,
                    name: None,
                    is_helper: false,
                    is_left_out: false,
                });
            }
            Definition::Track(track) => {
                self.check(track.process)?;
                match track.kind {
                    TrackKind::Thread(thread) => self.check_all([thread])?,
                    TrackKind::Stream { device, .. } | TrackKind::Memory(device) => {
                        self.check_all([device])?
                    }
                    TrackKind::Paging(device) => self.check_all(device)?,
                    TrackKind::Ranges => {}
                }
                self.tracks.push(track);
            }
            Definition::Location(location) => {
                self.check_all(location.module).and(self.check_frames(&location.frames))?;
                self.locations.push(location);
            }
            Definition::Stack(stack) => {
                self.check_all(stack.callers).and(self.check(stack.location))?;
                self.stacks.push(stack);
            }
            Definition::Scope(scope) => {
                self.check_all(scope.outer).and(self.check(scope.region))?;
                self.scopes.push(scope);
            }
            Definition::Series(series) => {
                self.check_all([series.name, series.unit]).and(self.check_all(series.process))?;
                self.series.push(series);
            }
            Definition::Exec { process, time } => {
                let time = self.at(time);
                self.processes.get_mut(process.index())?.execs.push(time);
            }
            Definition::Command { process, command, rank } => {
                let (command, rank) = (Some(self.check(command)?), rank.or(self.own_rank));
                let process = self.processes.get_mut(process.index())?;
                (process.command, process.rank) = (command, rank);
            }
            Definition::ProcessEnd { process, time } => {
                self.processes.get_mut(process.index())?.end = Some(self.at(time))
            }
            Definition::ThreadName { thread, name } => {
                self.threads.get_mut(thread.index())?.name = Some(self.check(name)?)
            }
            Definition::ThreadEnd { thread, time } => {
                self.threads.get_mut(thread.index())?.end = Some(self.at(time))
            }
            Definition::Helper(thread) => self.threads.get_mut(thread.index())?.is_helper = true,
            Definition::Refine { location, frames } => {
                self.check_frames(&frames)?;
                self.locations.get_mut(location.index())?.frames = frames;
            }
            Definition::Experiment(experiment) => {
                self.check_all(experiment.samples.iter().map(|&(location, _)| location))?;
                let (start, end) = (self.at(experiment.start), self.at(experiment.end));
                self.experiments.push(Experiment { start, end, ..experiment });
            }
            Definition::Call(call) => {
                self.check(call.process).and(self.check(call.name)).and(self.check_all(call.caller))?;
                self.calls.push(call);
                self.call_totals.push(StoredTotals::NONE);
            }
            Definition::CallTotals { call, totals } => {
                self.check_all(totals.attributes.iter().map(|&(name, _)| name))?;
                *self.call_totals.get_mut(call.index())? = StoredTotals::new(totals);
            }
            Definition::Communicator(communicator) => {
                let process = self.processes.get_mut(communicator.process.index())?;
                let is_unranked = communicator.kind == CommunicatorKind::GlooWorld && process.rank.is_none();
                if (communicator.kind == CommunicatorKind::MpiWorld || is_unranked) && communicator.size > 1 {
                    (process.rank, self.job_size) =
                        (Some(communicator.rank), self.job_size.max(communicator.size));
                }
                self.communicators.push(communicator);
            }
            Definition::Route(route) => {
                self.check(route.communicator)?;
                self.routes.push(route);
            }
            Definition::Rank { rank, size } => (self.own_rank, self.job_size) = (Some(rank), size),
            Definition::GpuCounter(counter) => self.gpu_counters.push(counter),
            Definition::CountedKernel(counted) => {
                self.check(counted.process)
                    .and(self.check(counted.device))
                    .and(self.check(counted.kernel))?;
                self.check_all(counted.values.iter().map(|&(counter, _)| counter))?;
                let (start, end) = (self.at(counted.start), self.at(counted.end.max(counted.start)));
                self.counted_kernels.push(CountedKernel { start, end, ..counted });
            }
            Definition::Energy(energy) => drop(self.energy.insert(energy.device.uuid.clone(), energy)),
            Definition::WatchesPaging => self.watches_paging = true,
            Definition::Excerpt { has_totals } => self.excerpt_has_totals = Some(has_totals),
            Definition::HasPauses => self.has_pauses = true,
            Definition::Suspension { time, begins } => {
                let (time, last) = (self.at(time), self.suspensions.last().copied().unwrap_or_default());
                match self.suspensions.last_mut().filter(|_| last.1 == u64::MAX) {
                    Some(open) => open.1 = if begins { u64::MAX } else { time.max(last.0) },
                    None => self.suspensions.extend(begins.then_some((time.max(last.1), u64::MAX))),
                }
                self.has_pauses = true;
            }
            Definition::ChoosesRanks => self.chooses_ranks = true,
            Definition::LeftOut(process) => self.processes.get_mut(process.index())?.is_left_out = true,
            Definition::SocketEnd(end) => self.socket_ends.push(end),
            Definition::Affinity { thread, cpus } => {
                self.check_all(thread)?;
                self.affinities.insert(thread, cpus);
            }
            Definition::StandardPipes { process, pipes } => {
                _ = self.standard_pipes.insert(self.check(process)?, pipes)
            }
            Definition::LongWait { thread, time, awaited } => {
                let (time, own) = (self.at(time), self.long_waits.entry(self.check(thread)?).or_default());
                own.drain(..own.len().saturating_sub(KEPT_LONG_WAITS));
                own.push((time, awaited));
            }
            Definition::MemorySite(site) => {
                self.check(site.process).and(self.check_all(site.stack)).and(self.check_all(site.layer))?;
                self.memory_sites.push(site);
            }
            Definition::MemoryLimit { limit, bytes } => {
                if let MemoryLimit::Gpu(process, _) = limit {
                    self.check(process)?;
                }
                self.memory_limits.insert(limit, bytes);
            }
            Definition::OutOfMemoryKill { time } => self.out_of_memory_kills.push(self.at(time)),
            Definition::AddressSpaceFull { process, bytes, limit } => {
                self.full_address_spaces.push((self.check(process)?, [bytes, limit]))
            }
            Definition::Listens(process) => _ = self.listeners.insert(self.check(process)?),
            Definition::Layer(layer) => {
                self.check_all([layer.name, layer.class, layer.model])?;
                self.layers.push(layer);
            }
            Definition::Shapes(shapes) => {
                self.check_all([shapes.name, shapes.operator])
                    .and(self.check_all(shapes.work.map(|work| work.element)))?;
                self.shapes.push(shapes);
            }
            Definition::LongCall { thread, route } => {
                self.check_all(route.map(|route| route.communicator))?;
                self.long_calls.insert(self.check(thread)?, route);
            }
            Definition::OpenReceives { process, routes } => {
                self.check_all(routes.iter().map(|route| route.communicator))?;
                self.open_receives.insert(self.check(process)?, routes);
            }
            Definition::SpinLoop(location) => drop(self.spin_loops.insert(self.check(location)?)),
            Definition::SummaryOnly => self.is_summary_only = true,
            Definition::SpanCost { category, ns } => drop(self.span_costs.insert(category, ns)),
            Definition::Covered { location, calls } => {
                drop(self.coverage.insert(self.check(location)?, calls))
            }
            Definition::Warning(text) => self.warnings.push(text),
            Definition::Loss { cause, count } => self.lose(cause, count),
            Definition::Total { metric, count } => drop(self.totals.insert(self.check(metric)?, count)),
            Definition::Outcome(outcome) => {
                self.outcome = Some(Outcome { end: self.at(outcome.end), ..outcome })
            }
        }
        Some(())
    }

    /// Ticks can be placed only once the sync points after them are in.
    pub(crate) fn place_totals(&mut self) {
        for time in self.call_totals.iter_mut().flat_map(StoredTotals::times_mut) {
            *time = self.timeline.place(Clock::Ticks, *time);
        }
    }

    pub fn correction(&self) -> Option<Correction> {
        self.timeline.correction
    }

    /// Moves every time in the part. Call it once.
    pub fn correct(&mut self, correction: Correction) {
        let mut apply = |time: &mut u64| *time = correction.apply(*time);
        for process in &mut self.processes {
            process.execs.iter_mut().chain([&mut process.start]).chain(&mut process.end).for_each(&mut apply);
        }
        for thread in &mut self.threads {
            thread.end.iter_mut().chain([&mut thread.start]).for_each(&mut apply);
        }
        self.call_totals.iter_mut().flat_map(StoredTotals::times_mut).for_each(&mut apply);
        self.long_waits.values_mut().flatten().for_each(|(time, _)| apply(time));
        self.out_of_memory_kills.iter_mut().for_each(&mut apply);
        let edges = self.suspensions.iter_mut().flat_map(|(from, to)| [from, to]);
        edges.filter(|time| **time != u64::MAX).for_each(&mut apply);
        for experiment in &mut self.experiments {
            [&mut experiment.start, &mut experiment.end].into_iter().for_each(&mut apply);
        }
        for counted in &mut self.counted_kernels {
            [&mut counted.start, &mut counted.end].into_iter().for_each(&mut apply);
        }
        self.outcome.iter_mut().for_each(|outcome| apply(&mut outcome.end));
        self.timeline.correction = Some(correction);
    }

    /// `last_call` is the placed start and end of the call of the transfer before.
    #[inline(always)]
    pub(crate) fn place_transfer(&self, transfer: &mut Transfer, last_call: &mut (u64, u64)) -> Option<()> {
        let (call, place) = (&mut transfer.call, |ticks| self.timeline.place(Clock::Ticks, ticks));
        self.check(transfer.route).and(self.check(call.track)).and(self.check(call.name))?;
        if !transfer.shares_call {
            let start = place(call.start);
            *last_call = (start, place(call.end).max(start));
        }
        transfer.posted = if transfer.posted == call.start { last_call.0 } else { place(transfer.posted) };
        (call.start, call.end) = *last_call;
        Some(())
    }

    pub(crate) fn place_sync_call(&self, call: SyncCall) -> Option<SyncCall> {
        let [start, end] = [call.start, call.end].map(|ticks| self.timeline.place(Clock::Ticks, ticks));
        Some(SyncCall { track: self.check(call.track)?, start, end: end.max(start), ..call })
    }

    pub(crate) fn place_snapshot(&self, snapshot: MemorySnapshot) -> Option<MemorySnapshot> {
        self.check_all(snapshot.levels.iter().map(|level| level.site))?;
        if let SnapshotCause::Failure { site, .. } = snapshot.cause {
            self.check(site)?;
        }
        Some(MemorySnapshot { time: self.at(snapshot.time), ..snapshot })
    }

    pub(crate) fn lose(&mut self, cause: String, count: u64) {
        if count > 0 {
            let total = self.losses.entry(cause).or_default();
            *total = total.saturating_add(count);
        }
    }

    /// Checks an event's numbers and puts its times on the recording's timeline.
    #[inline(always)]
    pub(crate) fn place(&self, event: &mut Event) -> Option<()> {
        match event {
            Event::Span(span) => {
                let clock = self.tracks.get(span.track.index())?.clock;
                self.check(span.name).filter(|_| span.depth < MAX_SPAN_DEPTH)?;
                span.start = self.timeline.place(clock, span.start);
                span.end = self.timeline.place(clock, span.end).max(span.start);
                if let Some(detail) = &mut span.detail {
                    let too_early = self.place_detail(detail)?.saturating_sub(span.start);
                    (span.start, span.end) = (span.start + too_early, span.end.saturating_add(too_early));
                }
            }
            Event::Mark(mark) => {
                self.check(mark.name)?;
                mark.time = self.timeline.place(self.tracks.get(mark.track.index())?.clock, mark.time);
                if let Some(detail) = &mut mark.detail {
                    mark.time = mark.time.max(self.place_detail(detail)?);
                }
            }
            Event::Sample(sample) => {
                self.check(sample.thread).and(self.check(sample.stack)).and(self.check(sample.metric))?;
                sample.time = self.at(sample.time);
            }
            Event::State(state) => {
                self.check(state.thread)?;
                (state.start, state.end) = (self.at(state.start), self.at(state.end));
            }
            Event::Counter(counter) => {
                self.check(counter.series)?;
                counter.time = self.at(counter.time);
            }
        }
        Some(())
    }

    /// Returns the earliest time at which the event can have begun.
    fn place_detail(&self, detail: &mut Detail) -> Option<u64> {
        self.check_all(detail.attributes.iter().map(|&(name, _)| name))?;
        let Some(Link::Effect { track, caused_at, scope, .. }) = &mut detail.link else { return Some(0) };
        self.check_all(*scope).and(self.check(*track))?;
        *caused_at = self.timeline.place(Clock::Ticks, *caused_at);
        Some(*caused_at)
    }
}
