//! What one process's kernels and copies waited for, and which of its calls waited for them.

use super::gather::{Contents, Events, GpuEvents, Model, Ordering, Owner, Role, WaitingCall, Work};
use super::plan::{Dependency, LaneId, Point, TimeKind};
use crate::{is_collective_kernel, median};
use rustc_hash::FxHashMap;
use taut_recording::{Category, TrackId, TrackKind};

/// Where the recording has no example: from a call to its work, and between queued pieces of work.
const USUAL_LATENCY_NS: u64 = 5_000;
const USUAL_GAP_NS: u64 = 1_000;
/// Work that starts later than this after all that it is known to need may have needed something else.
const UNEXPLAINED_NS: u64 = 5_000;
/// What ends this shortly before other work starts, or a slow call returns, is taken to be the reason.
const NEAR_NS: u64 = 40_000;
/// With this much work queued, the driver may make a launch wait for room.
const FULL_QUEUE: usize = 256;
/// A graph's branches can share a stream, and then get lanes of their own, up to this many.
const MAX_LANES: usize = 32;

/// A kernel of NCCL or RCCL, which waits for other ranks as it runs.
#[derive(Clone, Copy)]
pub struct Collective {
    pub launch: Point,
    pub lane: LaneId,
    pub start: u64,
    pub end: u64,
}

#[derive(Clone, Copy)]
struct Placed {
    work: Work,
    lane: LaneId,
    /// When the work before it on its lane ended.
    free_at: Option<u64>,
}

impl Placed {
    fn end(&self) -> Point {
        Point { lane: self.lane, time: self.work.span.end }
    }

    fn asked_at(&self) -> u64 {
        self.work.launch.map_or(self.work.span.start, |launch| launch.time)
    }
}

/// The latest point of each lane that something comes after.
#[derive(Clone, Default)]
struct Frontier(Vec<Point>);

impl Frontier {
    fn add(&mut self, point: Point) {
        match self.0.iter_mut().find(|known| known.lane == point.lane) {
            Some(known) => known.time = known.time.max(point.time),
            None => self.0.push(point),
        }
    }
}

/// Work that starts as the one before ends is shortened, since it mostly waits for that one until then.
fn place(run: &mut Model, part: u32, mut all: Vec<Work>) -> Vec<Placed> {
    all.sort_by_key(|work| work.span.start);
    let (mut lanes, window) = (FxHashMap::<TrackId, Vec<(LaneId, u64)>>::default(), run.plan.window);
    let place = |mut work: Work| {
        let (own, span) = (lanes.entry(work.track).or_default(), &mut work.span);
        (span.start, span.end) = (span.start.max(window.from), span.end.min(window.to));
        let latest_start = if work.is_of_graph { span.start.midpoint(span.end) } else { span.end };
        let found = own
            .iter()
            .position(|&(_, free_at)| free_at <= latest_start)
            .or((own.len() == MAX_LANES).then_some(0));
        let free_at = found.map(|place| own[place].1);
        if found.is_none() {
            own.push((run.plan.add_lane(window.from), 0));
            run.contents.push(Contents::new(part, Owner::Stream(work.track)));
        }
        span.start = span.start.max(free_at.unwrap_or(0));
        span.end = span.end.max(span.start);
        let place = found.unwrap_or(own.len() - 1);
        let lane = own[place].0;
        (own[place].1, run.plan.lane(lane).end) = (span.end, span.end);
        run.contents[lane as usize].spans.push(*span);
        if let Some(launch) = work.launch {
            let stretch = (free_at.unwrap_or(launch.time).min(span.start), span.end);
            run.contents[launch.lane as usize].handed.push((launch.time, lane, stretch));
        }
        Placed { work, lane, free_at }
    };
    all.into_iter().map(place).collect()
}

struct Streams<'a, 'b> {
    run: &'a mut Model<'b>,
    part: &'a Events<'b>,
    /// Of all work, in order.
    ends: Vec<Point>,
    latency_ns: u64,
    gap_ns: u64,
    /// By context and stream.
    queues: std::collections::BTreeMap<(u32, u32), Frontier>,
    events: FxHashMap<u64, Frontier>,
    /// The key of the latest launch of a graph, and its work. Which stream it went to is not recorded.
    graph: (u64, Frontier),
    /// By the key of the call.
    awaited: FxHashMap<u64, Vec<Dependency>>,
    copies: FxHashMap<u64, (u64, Point)>,
    collectives: Vec<Collective>,
    /// By key: the ends of the launches that took long, as one that loads its kernel does.
    slow_launches: FxHashMap<u64, u64>,
}

/// Returns the kernels of collectives, and the ends of all work in order.
pub fn connect<'a>(
    run: &mut Model<'a>,
    part: &Events<'a>,
    GpuEvents { mut calls, work, mut orderings }: GpuEvents,
) -> (Vec<Collective>, Vec<Point>) {
    let mut placed = place(run, part.part, work);
    placed.sort_by_key(Placed::asked_at);
    orderings.sort_by_key(|ordering| ordering.time);
    let mut ends = Vec::from_iter(placed.iter().map(Placed::end));
    ends.sort_by_key(|end| end.time);
    let times = || {
        placed.iter().filter_map(|each| Some((each.work.launch?.time, each.free_at?, each.work.span.start)))
    };
    let latency_ns = median(
        times()
            .filter(|(launch, free_at, _)| launch > free_at)
            .map(|(launch, _, start)| start.saturating_sub(launch)),
    );
    let gap_ns = median(
        times()
            .filter(|&(launch, free_at, _)| launch.saturating_add(NEAR_NS) < free_at)
            .map(|(_, free_at, start)| start - free_at),
    );
    let (latency_ns, gap_ns) = (
        latency_ns.unwrap_or(USUAL_LATENCY_NS).min(NEAR_NS),
        gap_ns.unwrap_or(USUAL_GAP_NS).min(UNEXPLAINED_NS),
    );
    let (queues, events, graph, awaited, copies, collectives) = Default::default();
    let slow = calls.iter().filter(|call| call.role == Role::Gpu && call.end - call.start > NEAR_NS);
    let slow_launches = slow.map(|call| (call.key, call.end)).collect();
    let mut streams = Streams {
        run,
        part,
        ends,
        latency_ns,
        gap_ns,
        queues,
        events,
        graph,
        awaited,
        copies,
        collectives,
        slow_launches,
    };

    calls.sort_by_key(|call| call.start);
    let (mut orderings, mut launched) = (orderings.into_iter().peekable(), 0);
    for call in calls.iter().map(Some).chain([None]) {
        let until = call.map_or(u64::MAX, |call| call.start);
        for each in placed[launched..].iter().take_while(|each| each.asked_at() <= until) {
            std::iter::from_fn(|| orderings.next_if(|ordering| ordering.time < each.asked_at()))
                .for_each(|ordering| streams.order(&ordering));
            streams.queue(each);
            launched += 1;
        }
        std::iter::from_fn(|| orderings.next_if(|ordering| ordering.time <= until))
            .for_each(|ordering| streams.order(&ordering));
        call.into_iter().for_each(|call| streams.call(call, launched));
    }
    (streams.collectives, streams.ends)
}

impl Streams<'_, '_> {
    fn ended_by(&self, time: u64) -> usize {
        self.ends.partition_point(|end| end.time <= time)
    }

    fn order(&mut self, ordering: &Ordering) {
        let Ordering { context, stream, event, key, .. } = *ordering;
        let (name, queue) = (&self.part.catalog[ordering.name], stream.map(|stream| (context, stream)));
        if queue.is_none() && event.is_none() {
            // What the host has waited for is forgotten, or each such wait would need every stream there ever was.
            let all = self.queues.extract_if(.., |(own, _), _| *own == context);
            return drop(
                self.awaited.insert(key, all.flat_map(|(_, queue)| queue.0).map(Point::known).collect()),
            );
        }
        let of_queue = queue.and_then(|queue| self.queues.get(&queue));
        let of_event = event.and_then(|event| self.events.get(&event));
        if name.starts_with("host") {
            self.awaited.insert(
                key,
                of_queue
                    .into_iter()
                    .chain(of_event)
                    .flat_map(|frontier| &frontier.0)
                    .map(|point| point.known())
                    .collect(),
            );
        } else if name.starts_with("record") {
            self.events.extend(event.map(|event| (event, of_queue.cloned().unwrap_or_default())));
        } else if let Some((queue, points)) = queue.zip(of_event) {
            points.0.iter().for_each(|&point| self.queues.entry(queue).or_default().add(point));
        }
    }

    fn queue(&mut self, placed: &Placed) {
        let (Placed { work, lane, free_at }, start) = (*placed, placed.work.span.start);
        let TrackKind::Stream { context, stream, .. } = self.part.catalog[work.track].kind else { return };
        let is_before =
            |point: &Point| point.lane != lane && point.time <= start.saturating_add(UNEXPLAINED_NS);
        let queue = self.queues.entry((context, stream)).or_default();
        let mut dependencies =
            Vec::from_iter(queue.0.extract_if(.., |point| is_before(point)).map(Point::known));
        queue.add(placed.end());
        if self.graph.0 != work.key {
            dependencies.extend(self.graph.1.0.iter().copied().filter(is_before).map(Point::inferred));
        }
        if work.is_of_graph {
            if self.graph.0 != work.key {
                self.graph = (work.key, Frontier::default());
            }
            self.graph.1.add(placed.end());
        }
        dependencies.iter_mut().for_each(|dependency| dependency.delay = self.gap_ns);
        dependencies
            .extend(work.launch.map(|launch| Dependency { delay: self.latency_ns, ..launch.known() }));

        let arrivals =
            dependencies.iter().map(|dependency| dependency.point.time.saturating_add(dependency.delay));
        let ready = arrivals.chain(free_at.map(|time| time + self.gap_ns)).max().unwrap_or(0);
        if start > ready.saturating_add(if work.is_of_graph { 0 } else { UNEXPLAINED_NS }) {
            let latest = self.ends[..self.ended_by(start)].last().filter(|end| {
                end.lane != lane && end.time + self.gap_ns > ready && start - end.time < NEAR_NS
            });
            dependencies.extend(latest.map(|end| Dependency { delay: start - end.time, ..end.inferred() }));
            let slow = work.launch.zip(self.slow_launches.get(&work.key));
            if let Some((launch, &end)) = slow.filter(|_| !work.is_of_graph && latest.is_none()) {
                dependencies.push(Point { time: end.min(start), ..launch }.inferred());
            }
        }

        let (name, category) = &self.run.names.labels.all[work.span.label as usize];
        let then = match category {
            Category::GpuCopy => TimeKind::GpuCopy,
            _ if is_collective_kernel(name) => TimeKind::Communication,
            _ => TimeKind::GpuKernel,
        };
        match (then, work.launch) {
            (TimeKind::GpuCopy, _) => _ = self.copies.insert(work.key, (start, placed.end())),
            (TimeKind::Communication, Some(launch)) => {
                self.collectives.push(Collective { launch, lane, start, end: work.span.end })
            }
            _ => {}
        }
        let kind = if dependencies.is_empty() { TimeKind::Unrecorded } else { TimeKind::LaunchLatency };
        let wait = self.run.plan.wait(
            lane,
            (free_at.unwrap_or(0), start),
            kind,
            free_at.map_or(0, |_| self.gap_ns),
            dependencies,
        );
        wait.into_iter().for_each(|wait| wait.then = then);
    }

    fn call(&mut self, call: &WaitingCall, launched: usize) {
        let WaitingCall { lane, start, end, role, key } = *call;
        let (known, is_slow) = (self.awaited.remove(&key), end - start > NEAR_NS);
        let is_over = |point: &&Point| point.time <= end.saturating_add(UNEXPLAINED_NS);
        let mut dependencies = match known {
            Some(known) => known
                .into_iter()
                .chain(self.graph.1.0.iter().filter(is_over).map(|point| point.inferred()))
                .collect(),
            // Imported calls may not say what they wait for.
            None if role == Role::GpuSynchronise => {
                let over = self.queues.extract_if(.., |_, queue| queue.0.iter().all(|point| is_over(&point)));
                over.flat_map(|(_, queue)| queue.0).map(Point::inferred).collect()
            }
            None => Vec::new(),
        };
        let copy = self
            .copies
            .remove(&key)
            .filter(|(copy_start, _)| *copy_start < end && (role == Role::GpuCopy || is_slow));
        dependencies.extend(copy.map(|(_, end)| end.known()));
        let ready = dependencies.iter().map(|dependency| dependency.point.time).fold(start, u64::max);
        if role != Role::Gpu && end.saturating_sub(ready) > NEAR_NS
            || launched > FULL_QUEUE && launched > self.ended_by(start) + FULL_QUEUE
        {
            let latest = self.ends[..self.ended_by(end)]
                .last()
                .filter(|latest| latest.time > ready && end - latest.time < NEAR_NS);
            dependencies.extend(latest.map(|latest| latest.inferred()));
        }
        if !dependencies.is_empty() || end > self.run.plan.window.to {
            self.run.plan.call(lane, (start, end), TimeKind::LaunchLatency, &dependencies);
        }
    }
}
