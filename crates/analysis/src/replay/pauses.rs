//! The stretches in which a thread waited outside any span that explains it, each with the call that it was in.

use super::gather::{Contents, Events, Role, ThreadEvents};
use super::guesses::{Guess, Reading};
use super::plan::{LaneId, Plan, PlannedLane, Point, SectionId, TimeKind};
use super::wait_reason::Reason;
use crate::intervals::union;
use std::collections::BTreeMap;
use taut_recording::{ObjectKind, SyncCall, SyncOperation};

/// Without switch records, a call that takes this long is taken to have blocked.
const BLOCKING_NS: u64 = 50_000;
/// A state from polled totals may lie this far from its true place.
const POLLING_NS: u64 = 10_000_000;
/// A timeout that returns later than this waited for a CPU.
const LATE_NS: u64 = 200_000;

#[derive(Clone, Copy)]
pub struct Pause {
    pub start: u64,
    /// The same as `start` for a read or a `wait` that found its bytes or its child ready.
    pub end: u64,
    pub reason: Reason,
    /// A place among the thread's synchronisation calls.
    pub call: Option<u32>,
    pub cause: Option<Cause>,
    pub section: Option<SectionId>,
    /// The next thing that the thread waits for is not in a pause, but in a span such as a barrier.
    pub leads_to_call: bool,
    /// It is the tick of a timer that no work seems to need.
    pub is_background: bool,
    /// It waited for work that a timeout of the same thread had begun, as most of the thread's waits do.
    pub follows_own_tick: bool,
}

/// What ended a pause.
#[derive(Clone, Copy)]
pub struct Cause {
    pub point: Point,
    /// Of the time from the point to the end of the pause.
    pub kind: TimeKind,
    pub is_inferred: bool,
    pub guess: Option<Guess>,
}

impl Cause {
    pub fn recorded(point: Point) -> Self {
        Self { point, kind: TimeKind::WaitingForCpu, is_inferred: false, guess: None }
    }

    pub fn inferred(point: Point, guess: Option<Guess>) -> Self {
        Self { is_inferred: true, guess, ..Self::recorded(point) }
    }
}

impl Pause {
    pub fn new((start, end): (u64, u64), reason: Reason, call: Option<u32>) -> Self {
        Self {
            start,
            end,
            reason,
            call,
            cause: None,
            section: None,
            leads_to_call: false,
            is_background: false,
            follows_own_tick: false,
        }
    }

    pub fn length(&self) -> u64 {
        self.end - self.start
    }

    /// The thread really waited, and not for a lock.
    pub fn blocks(&self) -> bool {
        self.length() > 0 && self.section.is_none()
    }

    pub fn likely_waker(&self) -> Option<Point> {
        self.cause.filter(|cause| Reading::LIKELY.holds(cause.guess)).map(|cause| cause.point)
    }

    pub fn call<'a>(&self, thread: &'a ThreadEvents) -> Option<&'a SyncCall> {
        self.call.map(|place| &thread.sync_calls[place as usize])
    }

    /// As far as is known, only the passing of time ended it.
    pub fn is_timeout(&self) -> bool {
        self.cause.is_none() && self.section.is_none() && matches!(self.reason, Reason::Timer | Reason::Timed)
    }
}

/// None for a call that never blocks.
fn reason_of(call: &SyncCall) -> Option<Reason> {
    use SyncOperation::*;
    Some(match call.operation {
        Wait | Lock => Reason::Thread,
        Timeout if call.object.kind == ObjectKind::None => Reason::Timer,
        Timeout => Reason::Timed,
        Poll | Accept => Reason::Poll,
        Read | Write => Reason::Stream,
        Reap => Reason::Child,
        Wake | Unlock | Take | Thinned => return None,
    })
}

/// Calls have exact times, and so take the place of estimated states.
fn blocked_by_calls(thread: &ThreadEvents) -> Vec<(u64, u64)> {
    let long = thread
        .sync_calls
        .iter()
        .filter(|call| reason_of(call).is_some() && call.end - call.start >= BLOCKING_NS);
    let mut all = Vec::from_iter(long.map(|call| (call.start, call.end)));
    let is_apart = |&&(start, end): &&(u64, u64)| {
        let next = all.get(all.partition_point(|call| call.1.saturating_add(POLLING_NS) <= start));
        next.is_none_or(|call| call.0 >= end.saturating_add(POLLING_NS))
    };
    all.extend(Vec::from_iter(thread.blocked.iter().filter(is_apart).copied()));
    all.sort_unstable();
    union(all.into_iter())
}

/// Stacks are sampled, so a pause with neither a call nor a stack is taken to be like most others of its length.
fn guess_reasons(pauses: &mut [Pause], thread: &ThreadEvents) {
    let (class, mut votes) = (|pause: &Pause| pause.length().max(1).ilog2(), BTreeMap::<_, u32>::new());
    for pause in pauses.iter_mut().filter(|pause| pause.call.is_none()) {
        let caught = thread.reasons.get(thread.reasons.partition_point(|&(time, _)| time <= pause.start));
        if let Some(&(_, reason)) = caught.filter(|&&(time, _)| time <= pause.end) {
            pause.reason = reason;
            *votes.entry((class(pause), reason)).or_default() += 1;
        }
    }
    for pause in pauses.iter_mut().filter(|pause| pause.reason == Reason::Unknown) {
        let alike = votes.range((class(pause), Reason::Timer)..=(class(pause), Reason::Join));
        pause.reason =
            alike.max_by_key(|(_, count)| **count).map_or(Reason::Unknown, |(&(_, reason), _)| reason);
    }
}

fn of_thread(thread: &ThreadEvents, joins: &[(u64, u64)], lane: &PlannedLane) -> Vec<Pause> {
    let (mut all, calls) = (Vec::<Pause>::new(), &thread.sync_calls);
    for &(start, end) in &thread.blocked {
        let join = joins.get(joins.partition_point(|join| join.1 <= start));
        if lane.waits_in(start, end).next().is_some() || join.is_some_and(|join| join.0 < end) {
            continue;
        }
        // A signal handler's calls end before the call that the handler interrupted.
        let first = calls.partition_point(|call| call.end <= start.midpoint(end));
        let mut near = (first as u32..)
            .zip(&calls[first..])
            .take(4)
            .filter(|(_, call)| call.start <= start.midpoint(end));
        let found = near.find_map(|(place, call)| Some((place, call, reason_of(call)?)));
        match (found, all.last_mut()) {
            // A long write waits anew each time that its buffer is full.
            (Some((place, call, _)), Some(last))
                if last.call == Some(place) && call.operation != SyncOperation::Write =>
            {
                last.end = end
            }
            (Some((place, _, reason)), _) => all.push(Pause::new((start, end), reason, Some(place))),
            (None, _) => all.push(Pause::new((start, end), Reason::Unknown, None)),
        }
    }
    guess_reasons(&mut all, thread);
    all.extend(joins.iter().map(|&stretch| Pause::new(stretch, Reason::Join, None)));
    all.sort_by_key(|pause| pause.start);
    all
}

/// By thread, in order. The plan is settled, and has the waits of spans.
pub fn find(plan: &Plan, contents: &mut [Contents], events: &mut Events) -> Vec<Vec<Pause>> {
    let mut joins = vec![Vec::new(); events.threads.len()];
    for call in events.calls.iter().filter(|call| call.role == Role::Join) {
        joins[events.thread(call.lane).0 as usize].push((call.start, call.end));
    }
    let lanes = events.lanes().map(|lane| lane as usize);
    let of_lane = |((lane, thread), joins): ((usize, &mut ThreadEvents), Vec<_>)| {
        if !thread.has_switches && !thread.sync_calls.is_empty() {
            thread.blocked = blocked_by_calls(thread);
        }
        let all = of_thread(thread, &joins, &plan.lanes[lane]);
        for (pause, call) in all.iter().filter_map(|pause| Some((pause, pause.call(thread)?))) {
            let due = call.start.saturating_add(call.amount).saturating_add(LATE_NS).max(pause.start);
            let is_late = call.operation == SyncOperation::Timeout && call.amount > 0 && due < pause.end;
            contents[lane].preempted.extend(is_late.then_some((due, pause.end)));
        }
        // A late timeout may have been seen as a wait for a core too.
        contents[lane].preempted.sort_unstable();
        contents[lane].preempted = union(contents[lane].preempted.iter().copied());
        contents[lane].blocked.clone_from(&thread.blocked);
        all
    };
    lanes.zip(&mut events.threads).zip(joins).map(of_lane).collect()
}

/// Call it once a thread has all its pauses.
pub fn put_in_order(pauses: &mut [Pause], plan: &Plan, lane: LaneId) {
    pauses.sort_by_key(|pause| (pause.start, pause.end));
    let mut next_start = u64::MAX;
    for pause in pauses.iter_mut().rev() {
        let until = std::mem::replace(&mut next_start, pause.start);
        pause.leads_to_call = plan.lanes[lane as usize].waits_in(pause.end, until).next().is_some();
    }
}
