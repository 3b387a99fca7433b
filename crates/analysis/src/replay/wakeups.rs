//! Who woke each thread, by the calls that the agent recorded.

use super::gather::Events;
use super::locks::Address;
use super::pauses::{Cause, Pause};
use super::plan::{LaneId, Point, TimeKind};
use super::wait_reason::Reason;
use rustc_hash::{FxHashMap, FxHashSet};
use std::hash::Hash;
use taut_recording::{ObjectKind, ProcessId, SyncCall, SyncOperation};

/// A wake-up that is older when its thread runs is more likely to have been for another thread.
const LONGEST_WAKING_NS: u64 = 20_000_000;
/// How many wake-ups of one object, or calls after a poll, are searched.
const SEARCHED: usize = 64;
/// A process's recorded end may come this long after its parent has been told of it, or the other way round.
pub const REAPING_NS: u64 = 2_000_000;
/// Processes map a shared semaphore at different addresses, but at the same place in a page.
const PAGE_BYTES: u64 = 4096;
/// An event loop is told to stop by a write of at most this much to a pipe, which it need not read.
const NOTICE_BYTES: u64 = 8;
/// A thread that wakes on an idle core may seem to run this long before the call that woke it.
const EARLY_NS: u64 = 300_000;

/// The latest time at which a wake-up could have ended a pause in that call.
fn woken_by(pause: &Pause, call: &SyncCall) -> u64 {
    pause.end.saturating_add(EARLY_NS).min(call.end).max(pause.end)
}

/// The wake-ups of each object in order, and whether each has been matched with a wait.
struct Wakes<Key>(FxHashMap<Key, Vec<(Point, bool)>>);

impl<Key: Eq + Hash> Wakes<Key> {
    fn of(all: impl Iterator<Item = (Key, Point)>) -> Self {
        let mut wakes = FxHashMap::<_, Vec<_>>::default();
        all.for_each(|(key, point)| wakes.entry(key).or_default().push((point, false)));
        wakes.values_mut().for_each(|own| own.sort_by_key(|(point, _)| point.time));
        Self(wakes)
    }

    /// A signal ends one wait, so the first that is still free is taken. A broadcast ends many, so else the last is.
    fn take(&mut self, key: &Key, lane: LaneId, (start, end): (u64, u64), wants_last: bool) -> Option<Point> {
        let all = self.0.get_mut(key)?;
        let until = all.partition_point(|(point, _)| point.time <= end);
        let first =
            all[..until].partition_point(|(point, _)| point.time < start).max(until.saturating_sub(SEARCHED));
        let others = || (first..until).filter(|&place| all[place].0.lane != lane);
        let is_free =
            |&place: &usize| !wants_last && !all[place].1 && end - all[place].0.time < LONGEST_WAKING_NS;
        let place = others().find(is_free).or(others().next_back())?;
        all[place].1 = true;
        Some(all[place].0)
    }
}

fn calls<'a>(events: &'a Events) -> impl Iterator<Item = (LaneId, &'a SyncCall)> {
    events.lanes().flat_map(|lane| events.of_lane(lane).sync_calls.iter().map(move |call| (lane, call)))
}

/// The pauses of a part that `is_wanted` picks by their calls, in the order of their ends: each a lane and a place.
fn waiting(events: &Events, pauses: &[Vec<Pause>], is_wanted: fn(&SyncCall) -> bool) -> Vec<(LaneId, usize)> {
    let mut all = Vec::new();
    for lane in events.lanes() {
        let is_open = |(_, pause): &(usize, &Pause)| {
            pause.cause.is_none() && pause.call(events.of_lane(lane)).is_some_and(is_wanted)
        };
        all.extend(pauses[lane as usize].iter().enumerate().filter(is_open).map(|(place, _)| (lane, place)));
    }
    all.sort_by_key(|&(lane, place)| pauses[lane as usize][place].end);
    all
}

/// Conditions, semaphores, futexes and locks.
pub fn pair_objects(events: &Events, locks: &FxHashSet<Address>, pauses: &mut [Vec<Pause>]) {
    let wakes = calls(events)
        .filter(|(_, call)| matches!(call.operation, SyncOperation::Wake | SyncOperation::Unlock));
    let mut wakes =
        Wakes::of(wakes.map(|(lane, call)| {
            ((events.process(lane), call.object.number), Point { lane, time: call.start })
        }));
    let mut pair = |take: &mut dyn FnMut(LaneId, &SyncCall, u64) -> Option<Cause>| {
        for (lane, place) in waiting(events, pauses, |call| {
            matches!(call.operation, SyncOperation::Wait | SyncOperation::Lock)
        }) {
            let pause = &mut pauses[lane as usize][place];
            pause.cause =
                pause.call(events.of_lane(lane)).and_then(|call| take(lane, call, woken_by(pause, call)));
            pause.end = pause.cause.map_or(pause.end, |cause| pause.end.max(cause.point.time));
        }
    };
    let is_lock = |call: &SyncCall| call.operation == SyncOperation::Lock;
    pair(&mut |lane, call, end| {
        // A lock's earlier releases were each followed by another holder.
        let address = (events.process(lane), call.object.number);
        wakes
            .take(&address, lane, (call.start, end), is_lock(call) || locks.contains(&address))
            .map(Cause::recorded)
    });
    let unmatched = wakes.0.into_iter().flat_map(|((_, address), own)| {
        own.into_iter()
            .filter(|(_, is_matched)| !is_matched)
            .map(move |(point, _)| (address % PAGE_BYTES, point))
    });
    let mut shared = Wakes::of(unmatched);
    pair(&mut |lane, call, end| {
        (!is_lock(call)).then_some(())?;
        let waker = shared.take(&(call.object.number % PAGE_BYTES), lane, (call.start, end), false);
        waker
            .filter(|waker| events.process(waker.lane) != events.process(lane))
            .map(|point| Cause::inferred(point, None))
    });
}

/// Gives each wait for a child its cause, with a pause of no length where the child had ended already.
pub fn pair_children(events: &Events, pauses: &mut [Vec<Pause>], from: u64) {
    let mut children = FxHashMap::<(ProcessId, u64), Vec<Point>>::default();
    for (process, lane) in events.catalog.processes.iter().zip(&events.first_lanes) {
        if let Some((parent, lane)) = process.parent.zip(*lane)
            && let Some(time) = events.catalog[events.thread(lane)].end
        {
            children.entry((parent, process.pid.into())).or_default().push(Point { lane, time });
        }
    }
    for lane in events.lanes() {
        let (own, mut ready) = (&mut pauses[lane as usize], Vec::new());
        let reaps = (0..)
            .zip(&events.of_lane(lane).sync_calls)
            .filter(|(_, call)| call.operation == SyncOperation::Reap);
        for (place, call) in reaps {
            let ends = children.get(&(events.process(lane), call.object.number)).into_iter().flatten();
            let Some(&end) = { ends }.rfind(|end| end.time <= call.end.saturating_add(REAPING_NS)) else {
                continue;
            };
            let first = own.partition_point(|pause| pause.end <= call.start);
            match own[first..].iter_mut().take(SEARCHED).find(|pause| pause.call == Some(place)) {
                Some(pause) => pause.cause = Some(after_exit(end, pause.end)),
                None if end.time >= from || call.end >= from => {
                    let cause = Some(Cause::recorded(end));
                    ready.push(Pause {
                        cause,
                        ..Pause::new((call.end, call.end), Reason::Child, Some(place))
                    });
                }
                None => {}
            }
        }
        own.extend(ready);
    }
}

/// The kernel takes a while to free a large process.
fn after_exit(point: Point, until: u64) -> Cause {
    let kind = if until.saturating_sub(point.time) > REAPING_NS {
        TimeKind::IoAndSleep
    } else {
        TimeKind::WaitingForCpu
    };
    Cause { kind, ..Cause::recorded(point) }
}

/// A poll waited for what its thread then reads or reaps, or else for a notice: a write to an `eventfd`, or to a pipe
/// that nobody reads. Pauses are in order.
pub fn pair_polls(events: &Events, pauses: &mut [Vec<Pause>]) {
    let is_event = |call: &SyncCall| call.object.kind == ObjectKind::EventCounter;
    let is_pipe = |call: &SyncCall| call.object.kind == ObjectKind::Pipe;
    let reads = calls(events).filter(|(_, call)| call.operation == SyncOperation::Read && is_pipe(call));
    let read_pipes = FxHashSet::from_iter(reads.map(|(_, call)| call.object.number));
    let is_notice = |call: &SyncCall| {
        is_event(call)
            || is_pipe(call) && call.amount <= NOTICE_BYTES && !read_pipes.contains(&call.object.number)
    };
    let writes = calls(events).filter(|(_, call)| call.operation == SyncOperation::Write && is_notice(call));
    let mut notices =
        Wakes::of(writes.map(|(lane, call)| (events.process(lane), Point { lane, time: call.start })));
    for lane in events.lanes() {
        let (thread, own) = (events.of_lane(lane), &mut pauses[lane as usize]);
        for place in 0..own.len() {
            let is_poll = |call: &&SyncCall| own[place].reason == Reason::Poll || is_event(call);
            let Some(call) = own[place].call(thread).filter(is_poll).filter(|_| own[place].cause.is_none())
            else {
                continue;
            };
            let end = own[place].end;
            let notice = notices.take(
                &events.process(lane),
                lane,
                (call.start.max(end.saturating_sub(LONGEST_WAKING_NS)), woken_by(&own[place], call)),
                true,
            );
            match next_need(own, place, call.start)
                .filter(|(_, cause)| notice.is_none() || cause.point.time <= end)
            {
                Some((next, cause)) if own[next].reason == Reason::Child => {
                    // The child's pipes close, and its signal is sent, a little before its recorded end.
                    let end = if cause.point.time > end { own[next].end } else { end };
                    (own[place].end, own[place].cause, own[next].cause) =
                        (end, Some(after_exit(cause.point, end)), None);
                }
                Some((next, cause)) => {
                    own[place].cause = Some(cause);
                    own[next].cause.take_if(|_| cause.point.time <= end);
                }
                None => {
                    own[place].cause = notice.map(Cause::recorded);
                    own[place].end = notice.map_or(end, |notice| end.max(notice.time));
                }
            }
        }
        let mut reached = 0;
        own.retain(|pause| {
            let is_kept =
                (pause.cause.is_some() || pause.length() > 0) && (pause.end > reached || pause.length() == 0);
            reached = reached.max(pause.end);
            is_kept
        });
    }
}

/// The first of the reads and reaps after a poll whose cause came while the poll waited, or just after it.
fn next_need(pauses: &[Pause], poll: usize, since: u64) -> Option<(usize, Cause)> {
    let end = pauses[poll].end;
    for (place, next) in pauses.iter().enumerate().skip(poll + 1).take(SEARCHED) {
        let is_soon = next.start.saturating_sub(end) < REAPING_NS;
        let is_need = matches!(next.reason, Reason::Stream | Reason::Child);
        let latest = if is_soon { end.saturating_add(REAPING_NS) } else { end };
        match next.cause.filter(|cause| is_need && (since..=latest).contains(&cause.point.time)) {
            Some(cause) => return Some((place, cause)),
            None if next.length() > 0 && next.section.is_none() && (!is_soon || next.is_timeout()) => break,
            None => {}
        }
    }
    None
}
