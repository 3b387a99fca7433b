//! The starts and ends of threads and processes, their pauses, and what the end of the run needs.

use super::gather::{Events, GAP_NS, Role};
use super::plan::{Dependency, LaneId, Plan, Point, TimeKind};
use super::wait_reason::Reason;
use super::wakeups::{self, Cpus, EXIT_NS, Pause};
use rustc_hash::FxHashMap;
use std::ops::Range;
use taut_recording::{FIRST_UNFOLLOWED_TID, ProcessId, ThreadInfo};

/// A thread that ends this near to its process's first was ended with it.
const KILLED_NS: u64 = 2_000_000;
/// This many sleeps with next to no work between them are a loop that polls.
const POLLS: usize = 3;
/// A thread that ran for less of its life holds nothing up when it is cut off.
const BUSY_SHARE: u64 = 20;

/// How many of the last of these are sleeps with next to nothing after them, up to the time `until`.
fn polls(pauses: &[Pause], mut until: u64) -> usize {
    let is_poll = |pause: &&Pause| {
        let work_ns = std::mem::replace(&mut until, pause.start).saturating_sub(pause.end);
        pause.waker.is_none()
            && !pause.leads_to_call
            && pause.reason != Reason::Join
            && work_ns < (pause.end - pause.start) / 10
    };
    pauses.iter().rev().take_while(is_poll).count()
}

/// Threads or processes that ended, in order, and that nothing has waited for yet.
#[derive(Default)]
struct Ended(std::collections::VecDeque<Point>);

struct Lifecycle<'a, 'b> {
    plan: &'a mut Plan,
    events: &'a Events<'b>,
    pauses: Vec<Vec<Pause>>,
    /// By process.
    first_threads: Vec<Option<LaneId>>,
    /// By the lane that made them: threads, and processes.
    children: FxHashMap<LaneId, [Ended; 2]>,
    /// In order.
    thread_ends: Vec<(ProcessId, Point)>,
    /// By the lane that called `MPI_Finalize`.
    ends_of_mpi: FxHashMap<LaneId, Range<u64>>,
}

/// Returns what the end of the run needs of this part. The plan is settled, and has the waits of calls.
pub fn connect(plan: &mut Plan, events: &Events) -> Vec<Dependency> {
    let mut first_threads = vec![None; events.catalog.processes.len()];
    for (lane, thread) in (events.first_lane..).zip(&events.catalog.threads) {
        first_threads[thread.process.0 as usize].get_or_insert(lane);
    }
    let ends_of_mpi = events.calls.iter().filter(|call| call.role == Role::MpiFinalize);
    let mut lifecycle = Lifecycle {
        pauses: wakeups::infer(plan, events),
        plan,
        events,
        first_threads,
        children: FxHashMap::default(),
        thread_ends: Vec::new(),
        ends_of_mpi: ends_of_mpi.map(|call| (call.lane, call.start..call.end)).collect(),
    };
    lifecycle.births();
    lifecycle.lanes().for_each(|lane| lifecycle.pause(lane));
    if events.has_states() {
        lifecycle.lanes().for_each(|lane| lifecycle.gaps(lane));
    }
    lifecycle.exits()
}

impl<'b> Lifecycle<'_, 'b> {
    fn lanes(&self) -> Range<LaneId> {
        self.events.first_lane..self.events.first_lane + self.events.threads.len() as LaneId
    }

    fn info(&self, lane: LaneId) -> &'b ThreadInfo {
        &self.events.catalog[self.events.thread(lane)]
    }

    fn first_thread(&self, lane: LaneId) -> LaneId {
        self.first_threads[self.info(lane).process.0 as usize].unwrap_or(lane)
    }

    /// If it came by itself, within the window.
    fn own_end(&self, lane: LaneId) -> Option<Point> {
        let (time, first) =
            (self.info(lane).end.filter(|&end| end <= self.plan.window.to)?, self.first_thread(lane));
        let is_killed = lane != first
            && self.info(first).end.is_some_and(|end| end.abs_diff(time) < KILLED_NS)
            && !self.is_joined(first, time);
        let is_programs = !self.info(lane).is_helper && self.info(lane).tid < FIRST_UNFOLLOWED_TID;
        (!is_killed && is_programs).then_some(Point { lane, time })
    }

    fn is_joined(&self, by: LaneId, end: u64) -> bool {
        let pauses = &self.pauses[self.events.thread(by).0 as usize];
        pauses
            .iter()
            .rev()
            .take_while(|pause| pause.end.saturating_add(EXIT_NS) >= end)
            .take(64)
            .any(|pause| pause.reason == Reason::Join)
    }

    fn births(&mut self) {
        let (events, mut lanes, mut cpus) =
            (self.events, Vec::from_iter(self.lanes()), Cpus::new(&self.events.runs));
        lanes.sort_by_key(|&lane| self.info(lane).start);
        let mut creations = Vec::from_iter(events.calls.iter().filter(|call| call.role == Role::Create));
        creations.sort_by_key(|call| (events.process(call.lane), call.start));
        for lane in lanes {
            let (info, is_process) = (self.info(lane), self.first_thread(lane) == lane);
            let (time, maker) = (
                info.start,
                if is_process { events.catalog[info.process].parent } else { Some(info.process) },
            );
            let before = creations
                .partition_point(|call| (Some(events.process(call.lane)), call.start) <= (maker, time));
            let known = creations[..before]
                .last()
                .filter(|call| Some(events.process(call.lane)) == maker && call.end >= time)
                .map(|call| call.lane);
            let running = cpus
                .just_before(time)
                .filter(|run| Some(events.catalog[run.thread].process) == maker && run.end >= time);
            let running = Vec::from_iter(running.map(|run| events.lane(run.thread)));
            let creator = known
                .or(running.iter().min().copied())
                .or_else(|| self.first_threads[maker?.0 as usize])
                .filter(|&creator| creator != lane);
            let is_inferred = known.is_none() && running.len() != 1;
            self.plan.wait(
                lane,
                (0, time),
                TimeKind::Unrecorded,
                0,
                creator.map(|lane| Dependency { is_inferred, ..Point { lane, time }.known() }),
            );
            self.thread_ends.extend(info.end.map(|time| (info.process, Point { lane, time })));
            if let Some((creator, end)) = creator.zip(self.own_end(lane)) {
                self.children.entry(creator).or_default()[usize::from(is_process)].0.push_back(end);
            }
        }
        self.thread_ends.sort_by_key(|&(process, end)| (process, end.time));
        self.children
            .values_mut()
            .flatten()
            .for_each(|ended| ended.0.make_contiguous().sort_by_key(|end| end.time));
    }

    /// Whether the lane only polls up to this point, and one who began to wait at `since` waited for one poll at most.
    /// It then waited for that thread to notice something, and not for all the sleeps of its life.
    fn is_next_poll(&self, point: Point, since: u64) -> bool {
        let pauses = &self.pauses[self.events.thread(point.lane).0 as usize];
        let before = &pauses[..pauses.partition_point(|pause| pause.end <= point.time)];
        let recent = &before[before.len().saturating_sub(POLLS)..];
        polls(recent, point.time) == POLLS
            && since.abs_diff(point.time) <= point.time - recent[POLLS - 2].end + EXIT_NS
    }

    /// Whoever waits for a child is taken to need those that ended sooner too.
    fn reap(&mut self, lane: LaneId, pause: &Pause) -> Vec<Point> {
        let Some(children) = self.children.get_mut(&lane) else { return Vec::new() };
        let is_for = |ended: &Ended, reason, until: u64| {
            let mut meanwhile = ended
                .0
                .range(ended.0.partition_point(|end| end.time <= pause.start)..)
                .take_while(|end| end.time <= until);
            pause.reason == reason
                || meanwhile.any(|end| {
                    pause.waker.map_or(pause.reason != Reason::Timer, |waker| waker.lane == end.lane)
                })
        };
        let mut reaped = Vec::new();
        for (ended, (reason, until)) in children
            .iter_mut()
            .zip([(Reason::Join, pause.end.saturating_add(EXIT_NS)), (Reason::Child, pause.end)])
        {
            if is_for(ended, reason, until) {
                reaped.extend(std::iter::from_fn(|| ended.0.pop_front_if(|end| end.time <= until)));
            }
        }
        reaped
    }

    /// The one that ended as a join returned, if another thread had made it.
    fn anothers_thread(&self, lane: LaneId, join: &Pause) -> Option<Point> {
        let (process, near) = (self.info(lane).process, |time: u64| {
            self.thread_ends.partition_point(|&(own, end)| (own, end.time) <= (self.info(lane).process, time))
        });
        let all = self.thread_ends.get(
            near(join.start.max(join.end.saturating_sub(EXIT_NS)))..near(join.end.saturating_add(EXIT_NS)),
        )?;
        all.iter()
            .filter(|(own, end)| *own == process && end.lane != lane)
            .map(|&(_, end)| end)
            .min_by_key(|end| end.time.abs_diff(join.end))
    }

    fn pause(&mut self, lane: LaneId) {
        let (place, window) = (self.events.thread(lane).0 as usize, self.plan.window);
        let (mut settled, mut dependencies) = (Vec::<Pause>::new(), Vec::new());
        for index in 0..self.pauses[place].len() {
            let pause = self.pauses[place][index];
            // A child that ends during the last of many sleeps is what they were for.
            let goes_on = self.pauses[place]
                .get(index + 1)
                .is_some_and(|next| next.reason == Reason::Timer && polls(&[pause], next.start) == 1);
            let recent = &settled[settled.len().saturating_sub(POLLS - 1)..];
            let is_last_poll =
                pause.reason == Reason::Timer && !goes_on && polls(recent, pause.start) == POLLS - 1;
            let mut reaped =
                self.reap(lane, &if is_last_poll { Pause { reason: Reason::Timed, ..pause } } else { pause });
            if pause.reason == Reason::Join && reaped.iter().all(|end| end.time <= pause.start) {
                reaped.extend(self.anothers_thread(lane, &pause));
            }
            let is_known = matches!(pause.reason, Reason::Join | Reason::Child);
            let waker = pause.waker.filter(|_| !reaped.iter().any(|end| end.time > pause.start));
            dependencies.clear();
            dependencies.extend(
                reaped
                    .into_iter()
                    .map(|end| Dependency {
                        is_inferred: !is_known || end.time <= pause.start,
                        ..end.known()
                    })
                    .chain(waker.map(Point::inferred)),
            );
            // There MPI stops its own threads, whose sleep through the run would seem to be needed.
            let ends_mpi = self.ends_of_mpi.get(&lane).is_some_and(|call| call.contains(&pause.start));
            dependencies.retain(|dependency| !ends_mpi && !self.is_next_poll(dependency.point, pause.start));
            let Some(last) =
                dependencies.iter().map(|dependency| dependency.point).max_by_key(|point| point.time)
            else {
                settled.push(Pause { waker: None, ..pause });
                continue;
            };
            // A wait that times out and begins again is one wait.
            let polled = settled[settled.len() - polls(&settled, pause.start)..].iter().rev();
            let count = polled
                .take_while(|poll| {
                    last.time > pause.start
                        && (is_last_poll || poll.reason == Reason::Timed && pause.reason != Reason::Join)
                })
                .count();
            let start =
                settled.drain(settled.len() - count..).next().map_or(pause.start, |first| first.start);
            let delay = pause.end.saturating_sub(last.time.max(start));
            let (kind, own_ns) = (
                if delay > KILLED_NS { TimeKind::IoAndSleep } else { TimeKind::WaitingForCpu },
                if last.time > start { 0 } else { delay },
            );
            self.plan.wait(
                lane,
                (start, pause.end),
                kind,
                own_ns,
                dependencies.iter().map(|&dependency| Dependency { delay, ..dependency }),
            );
            settled.push(Pause { start, waker: Some(last), ..pause });
        }
        let is_cut_off = self.info(lane).end.is_none_or(|end| end > window.to);
        if let Some(last) =
            settled.pop_if(|last| is_cut_off && last.end >= self.plan.lanes[lane as usize].end)
        {
            self.plan.lane(lane).end = last.start.clamp(window.from, self.plan.lanes[lane as usize].end);
        }
        for pause in settled.iter().filter(|pause| pause.waker.is_none()) {
            self.plan.wait(lane, (pause.start, pause.end), TimeKind::IoAndSleep, 0, None);
        }
    }

    /// Where the recording was paused.
    fn gaps(&mut self, lane: LaneId) {
        let (own, end) =
            (&self.events.threads[self.events.thread(lane).0 as usize], self.plan.lanes[lane as usize].end);
        let last = (own.recorded_until.saturating_add(GAP_NS) < end).then_some((own.recorded_until, end));
        own.gaps
            .iter()
            .copied()
            .chain(last)
            .for_each(|gap| _ = self.plan.wait(lane, gap, TimeKind::Unrecorded, 0, None));
    }

    fn is_busy(&self, lane: LaneId) -> bool {
        let life = self.plan.lanes[lane as usize]
            .end
            .saturating_sub(self.info(lane).start.max(self.plan.window.from));
        !self.info(lane).is_helper
            && self.events.threads[self.events.thread(lane).0 as usize].running_ns >= life / BUSY_SHARE
    }

    /// How far a thread that was cut off has to get: to the last time that it waited for another, if it often did.
    /// One that never did has nothing to do with the rest.
    fn last_contact(&self, lane: LaneId, by: u64) -> Option<Point> {
        let starts = || {
            self.plan.lanes[lane as usize]
                .waits
                .iter()
                .filter(|wait| !wait.dependencies.is_empty() && wait.start <= by)
                .map(|wait| wait.start)
        };
        (self.is_busy(lane) && starts().count() > POLLS)
            .then(|| Point { lane, time: starts().max().unwrap_or(0) })
    }

    fn exits(&mut self) -> Vec<Dependency> {
        let (mut of_run, mut of_exits) =
            (Vec::new(), std::collections::BTreeMap::<LaneId, Vec<Dependency>>::new());
        for lane in self.lanes() {
            let (first, reached) =
                (self.first_thread(lane), Point { lane, time: self.plan.lanes[lane as usize].end });
            let exit = self.own_end(first).map(|end| end.time);
            let unreaped = self.children.remove(&lane).into_iter().flatten().flat_map(|ended| ended.0);
            let unreaped = unreaped.filter(|end| self.is_busy(end.lane)).map(Point::inferred);
            let (before, after): (Vec<_>, Vec<_>) =
                unreaped.partition(|dependency| exit.is_some_and(|exit| dependency.point.time < exit));
            let is_root = lane == first && self.events.catalog[self.info(lane).process].parent.is_none();
            let is_cut_off = self.own_end(lane).is_none() && self.info(lane).start < self.plan.window.to;
            let is_needed = is_root || is_cut_off && lane == first && self.is_busy(lane);
            let contact =
                self.last_contact(lane, exit.unwrap_or(u64::MAX)).filter(|_| is_cut_off).map(Point::inferred);
            of_run.extend(
                after
                    .into_iter()
                    .chain(is_needed.then(|| reached.known()))
                    .chain(contact.filter(|_| exit.is_none())),
            );
            if exit.is_some() {
                of_exits.entry(first).or_default().extend(before.into_iter().chain(contact));
            } else if is_cut_off && self.is_busy(lane) && reached.time >= self.plan.window.to {
                of_run.push(reached.inferred());
            }
        }
        for (lane, dependencies) in of_exits.into_iter().filter(|(_, dependencies)| !dependencies.is_empty())
        {
            let end = self.plan.lanes[lane as usize].end;
            self.plan.wait(
                lane,
                (end.saturating_sub(2), end.saturating_sub(1)),
                TimeKind::WaitingForCpu,
                1,
                dependencies,
            );
        }
        of_run
    }
}
