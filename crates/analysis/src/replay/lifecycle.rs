//! The starts and ends of threads and processes, their pauses, and what the end of the run needs.

use super::gather::{Events, GAP_NS, Role};
use super::guesses::{Guess, GuessKind, Reading};
use super::inference::{Cpus, EXIT_NS};
use super::pauses::Pause;
use super::plan::{Dependency, LaneId, Plan, Point, TimeKind};
use super::wait_reason::Reason;
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;
use taut_recording::{FIRST_UNFOLLOWED_TID, ProcessId, ThreadInfo};

/// A thread that ends this near to its process's first was ended with it.
pub const KILLED_NS: u64 = 2_000_000;
/// A thread that ends this soon after it has woken its creator was being joined, as Python joins.
const JOINED_NS: u64 = 5_000_000;
/// A thread that runs longer after its inferred waker was more likely woken by a signal than kept from a core.
const LONGEST_WAKING_NS: u64 = 200_000_000;
/// A thread that has waited for others more often is part of their work.
const CONTACTS: usize = 3;
/// A thread that ran for less of its life holds nothing up when it is cut off.
const BUSY_SHARE: u64 = 20;

/// Threads or processes that ended, in order, and that nothing has waited for yet.
#[derive(Default)]
struct Ended(std::collections::VecDeque<Point>);

struct Lifecycle<'a, 'b> {
    plan: &'a mut Plan,
    events: &'a Events<'b>,
    /// By thread.
    pauses: &'a [Vec<Pause>],
    /// By the lane that made them: threads, and processes.
    children: FxHashMap<LaneId, [Ended; 2]>,
    /// In order.
    thread_ends: Vec<(ProcessId, Point)>,
    /// By the lane that called `MPI_Finalize`.
    ends_of_mpi: FxHashMap<LaneId, Range<u64>>,
}

/// Returns what the end of the run needs of this part. The plan is settled, and has the waits of spans.
pub fn connect(plan: &mut Plan, events: &Events, pauses: &[Vec<Pause>]) -> Vec<Dependency> {
    let ends_of_mpi = events.calls.iter().filter(|call| call.role == Role::MpiFinalize);
    let mut lifecycle = Lifecycle {
        pauses,
        plan,
        events,
        children: FxHashMap::default(),
        thread_ends: Vec::new(),
        ends_of_mpi: ends_of_mpi.map(|call| (call.lane, call.start..call.end)).collect(),
    };
    lifecycle.births();
    lifecycle.lanes().for_each(|lane| lifecycle.add_waits(lane));
    if events.has_states() {
        lifecycle.lanes().for_each(|lane| lifecycle.gaps(lane));
    }
    lifecycle.exits()
}

impl<'b> Lifecycle<'_, 'b> {
    fn lanes(&self) -> Range<LaneId> {
        self.events.lanes()
    }

    fn info(&self, lane: LaneId) -> &'b ThreadInfo {
        &self.events.catalog[self.events.thread(lane)]
    }

    fn first_thread(&self, lane: LaneId) -> LaneId {
        self.events.first_lanes[self.info(lane).process.0 as usize].unwrap_or(lane)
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
                .or_else(|| events.first_lanes[maker?.0 as usize])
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
                    pause.likely_waker().map_or(pause.reason != Reason::Timer, |waker| waker.lane == end.lane)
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

    /// The one that ended nearest to the return of a join, if another thread had made it. On a busy machine a thread
    /// can wake its joiner long after its recorded end.
    fn anothers_thread(&self, lane: LaneId, join: &Pause) -> Option<Point> {
        let process = self.info(lane).process;
        let after =
            |time: u64| self.thread_ends.partition_point(|&(own, end)| (own, end.time) <= (process, time));
        let (first, next) = (after(join.start), after(join.end));
        let near = self
            .thread_ends
            .get(first.max(next.saturating_sub(1))..after(join.end.saturating_add(EXIT_NS)))?;
        near.iter()
            .map(|&(_, end)| end)
            .filter(|end| end.lane != lane)
            .min_by_key(|end| end.time.abs_diff(join.end))
    }

    /// The threads and processes that a pause with no recorded cause waited for.
    fn ended_for(&mut self, lane: LaneId, pause: &Pause) -> Vec<Point> {
        let mut reaped = self.reap(lane, pause);
        if pause.reason == Reason::Join && reaped.iter().all(|end| end.time <= pause.start) {
            reaped.extend(self.anothers_thread(lane, pause));
        }
        reaped
    }

    /// If a recorded wake-up was in effect a join, the threads that had ended before it. Their joins never blocked.
    fn joined_before(&mut self, lane: LaneId, waker: Point) -> Vec<Point> {
        let is_kin = self.events.lanes().contains(&waker.lane)
            && self.events.process(waker.lane) == self.events.process(lane);
        let is_ending =
            is_kin && self.own_end(waker.lane).is_some_and(|end| end.time.abs_diff(waker.time) < JOINED_NS);
        let Some([threads, _]) = self.children.get_mut(&lane).filter(|_| is_ending) else {
            return Vec::new();
        };
        std::iter::from_fn(|| threads.0.pop_front_if(|end| end.time <= waker.time)).collect()
    }

    fn add_waits(&mut self, lane: LaneId) {
        let (mut pauses, window) = (&self.pauses[self.events.thread(lane).0 as usize][..], self.plan.window);
        let (is_cut_off, end) =
            (self.info(lane).end.is_none_or(|end| end > window.to), self.plan.lanes[lane as usize].end);
        if let [earlier @ .., last] = pauses
            && is_cut_off
            && last.end >= end
        {
            (pauses, self.plan.lane(lane).end) = (earlier, last.start.clamp(window.from, end));
        }
        pauses.iter().for_each(|pause| self.add_wait(lane, pause));
    }

    fn add_wait(&mut self, lane: LaneId, pause: &Pause) {
        let is_settled = |kind| kind != TimeKind::WaitingForCpu || pause.section.is_some();
        let ended = match pause.cause {
            Some(cause) if !cause.is_inferred && pause.section.is_none() => {
                self.joined_before(lane, cause.point)
            }
            Some(cause) if Reading::LIKELY.holds(cause.guess) && is_settled(cause.kind) => Vec::new(),
            _ if pause.call.is_some() && pause.is_timeout() => Vec::new(),
            _ => self.ended_for(lane, pause),
        };
        let last_end = ended.iter().map(|end| end.time).max().filter(|&time| time > pause.start);
        let cause = pause.cause.filter(|cause| !cause.is_inferred || last_end.is_none());
        // There MPI stops its own threads, whose sleep through the run would seem to be needed.
        let ends_mpi = self.ends_of_mpi.get(&lane).is_some_and(|call| call.contains(&pause.start));
        if pause.section.is_none() && (ends_mpi || cause.is_none() && ended.is_empty()) {
            if let Some(wait) = self.plan.wait(lane, (pause.start, pause.end), TimeKind::IoAndSleep, 0, None)
            {
                wait.guess = Guess::new(GuessKind::Timer, true).filter(|_| pause.is_background);
            }
            return;
        }
        let last = cause
            .map(|cause| cause.point.time)
            .into_iter()
            .chain(ended.iter().map(|end| end.time))
            .max()
            .unwrap_or(pause.end);
        let delay = pause.end.saturating_sub(last.max(pause.start));
        let kind = match cause {
            Some(cause) if cause.is_inferred && delay > LONGEST_WAKING_NS => TimeKind::IoAndSleep,
            Some(cause) => cause.kind,
            None if delay > KILLED_NS => TimeKind::IoAndSleep,
            None => TimeKind::WaitingForCpu,
        };
        // A deadline is the only cause that lies on the waiting lane itself, and it counts from there.
        let is_deadline = cause.is_some_and(|cause| cause.point.lane == lane);
        let of_cause = cause.map(|cause| {
            let delay = if is_deadline { pause.end.saturating_sub(cause.point.time) } else { delay };
            Dependency { delay, is_inferred: cause.is_inferred && !is_deadline, ..cause.point.known() }
        });
        let is_known = matches!(pause.reason, Reason::Join | Reason::Child);
        let of_ended = ended.iter().map(|end| Dependency {
            delay,
            is_inferred: !is_known || end.time <= pause.start,
            ..end.known()
        });
        let own_ns = if last > pause.start || is_deadline { 0 } else { delay };
        if let Some(wait) =
            self.plan.wait(lane, (pause.start, pause.end), kind, own_ns, of_cause.into_iter().chain(of_ended))
        {
            (wait.guess, wait.section) =
                (cause.and_then(|cause| cause.guess).filter(|_| pause.section.is_none()), pause.section);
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
        let running_ns = self.events.of_lane(lane).running_ns;
        !self.info(lane).is_helper
            && running_ns >= life / BUSY_SHARE
            && (running_ns > 0 || !self.events.has_states())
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
        (self.is_busy(lane) && starts().count() > CONTACTS)
            .then(|| Point { lane, time: starts().max().unwrap_or(0) })
    }

    fn exits(&mut self) -> Vec<Dependency> {
        let ranks = self.events.catalog.processes.iter().filter(|process| process.rank.is_some());
        let parents = FxHashSet::from_iter(
            ranks.filter_map(|rank| rank.parent).filter(|&parent| self.events.catalog[parent].rank.is_none()),
        );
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
            let is_cut_off = self.own_end(lane).is_none() && self.info(lane).start < self.plan.window.to;
            // A launcher that is cut off has only passed its children's output on.
            let is_launcher = is_cut_off && parents.contains(&self.info(lane).process);
            // Its ranks are then the run, even if they mostly sleep.
            let process = &self.events.catalog[self.info(lane).process];
            let is_rank =
                process.rank.is_some() && process.parent.is_some_and(|parent| parents.contains(&parent));
            let is_needed = self.events.is_main_thread(lane) && !is_launcher
                || is_cut_off && lane == first && (is_rank || self.is_busy(lane));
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
