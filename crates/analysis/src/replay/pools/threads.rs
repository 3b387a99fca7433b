//! Pools of threads: those of one process that start in the same function.

use super::phases::{Additions, Phase, SHORTEST_PHASE_NS};
use crate::call_tree::{CallTree, FunctionId, NodeId};
use crate::replay::gather::{Events, Model};
use crate::replay::guesses::{Guess, GuessKind};
use crate::replay::plan::{FIRST_BARRIER, LaneId, Plan, Point, TimeKind, Wait};
use crate::system_code::is_runtime;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;
use taut_recording::{ObjectKind, SyncOperation};

/// A worker that waits this long has run out of work.
const IDLE_NS: u64 = 2_000_000;
/// Once a queue is empty, a worker still takes its lock to hand in a result and to find it empty.
const LAST_TAKES: usize = 3;
const VOTING_SAMPLES: usize = 16;

/// The outermost function that is more than the start of a thread.
fn entry(tree: &CallTree, stack: NodeId) -> Option<FunctionId> {
    let is_own = |&node: &NodeId| {
        let function = tree.function(node);
        !is_runtime(&function.name, &function.module) && function.module != "threading.py"
    };
    tree.path(stack).filter(is_own).last().map(|node| tree.function_id(node))
}

pub fn alike(run: &Model, events: &Events) -> Vec<Vec<LaneId>> {
    let mut groups = BTreeMap::<_, Vec<LaneId>>::new();
    for lane in events.lanes().filter(|&lane| events.catalog[events.thread(lane)].index > 0) {
        let (samples, mut votes) = (&run.contents[lane as usize].samples, BTreeMap::<_, u32>::new());
        let voting = samples.iter().step_by(samples.len() / VOTING_SAMPLES + 1);
        voting
            .filter_map(|sample| entry(&run.names.tree, NodeId(sample.stack as usize)))
            .for_each(|entry| *votes.entry(entry.0).or_default() += 1);
        if let Some((entry, _)) = votes.into_iter().max_by_key(|&(_, count)| count) {
            groups.entry((events.process(lane), entry)).or_default().push(lane);
        }
    }
    groups.into_values().filter(|group| group.len() > 1).collect()
}

/// A stretch in which a worker has work.
#[derive(Clone, Copy)]
struct Busy {
    lane: LaneId,
    start: u64,
    end: u64,
    /// The thread that woke or made the worker.
    starter: Option<LaneId>,
}

/// A stretch in which only the last of several workers is still busy.
struct Tail {
    last: Busy,
    /// The others, which had stopped by its start.
    stopped: Vec<Busy>,
    start: u64,
}

fn busy(plan: &Plan, lane: LaneId, group: &FxHashSet<LaneId>) -> Vec<Busy> {
    let is_idle = |wait: &&Wait| {
        let needs = plan.dependencies_of(wait);
        let is_for_fellow =
            needs.iter().any(|need| group.contains(&need.point.lane) || need.point.lane >= FIRST_BARRIER);
        let is_long = wait.end - wait.start >= IDLE_NS && !needs.is_empty();
        let is_for_work = wait.section.is_none() && wait.guess.is_none_or(|guess| guess.is_likely);
        wait.kind == TimeKind::Unrecorded || is_for_work && (is_long || is_for_fellow)
    };
    let (own, mut all) = (&plan.lanes[lane as usize], Vec::new());
    let mut open = Busy { lane, start: plan.window.from, end: own.end, starter: None };
    for wait in own.waits.iter().filter(is_idle) {
        all.push(Busy { end: wait.start, ..open });
        (open.start, open.starter) =
            (wait.end, plan.dependencies_of(wait).first().map(|need| need.point.lane));
    }
    all.into_iter().chain([open]).filter(|own| own.start < own.end).collect()
}

pub fn connect(plan: &Plan, events: &Events, group: &[LaneId], additions: &mut Additions) {
    let members = FxHashSet::from_iter(group.iter().copied());
    let stretches = group.iter().flat_map(|&lane| busy(plan, lane, &members));
    let mut edges = Vec::from_iter(stretches.flat_map(|own| [(own.start, true, own), (own.end, false, own)]));
    edges.sort_by_key(|&(time, starts, _)| (time, starts));
    let (mut working, mut has_grown) = (BTreeMap::<LaneId, Busy>::new(), false);
    let (mut tails, mut stopped) = (Vec::new(), BTreeMap::new());
    for (time, starts, own) in edges {
        if starts {
            working.insert(own.lane, own);
        } else {
            let all = working.values().map(|own| (own.lane, own.start, own.end));
            let is_long =
                working.values().next().is_some_and(|first| time - first.start >= SHORTEST_PHASE_NS);
            (has_grown && is_long)
                .then(|| Phase::of(all))
                .flatten()
                .inspect(|phase| add_pool(plan, events, phase, additions));
            working.remove(&own.lane);
            stopped.insert(own.lane, own);
            if working.len() <= 1 {
                let stopped = std::mem::take(&mut stopped).into_values().collect();
                tails.extend(working.values().next().map(|&last| Tail { last, stopped, start: time }));
            }
        }
        has_grown = starts;
    }
    wait_for_all(plan, &tails, additions);
}

/// When each worker of a phase took the lock that most of them take, if there is one.
fn takes(events: &Events, phase: &Phase) -> Option<Vec<Point>> {
    let (mut by_lock, mut mutexes) = (FxHashMap::<u64, (Vec<Point>, usize)>::default(), FxHashSet::default());
    for worker in &phase.workers {
        let calls = &events.of_lane(worker.lane).sync_calls;
        let first = calls.partition_point(|call| call.end < phase.start);
        let inside = calls[first..].iter().take_while(|call| call.end <= worker.time);
        let is_take = |operation| matches!(operation, SyncOperation::Take | SyncOperation::Lock);
        for call in inside.filter(|call| is_take(call.operation) && call.object.kind == ObjectKind::Address) {
            mutexes.extend((call.operation == SyncOperation::Take).then_some(call.object.number));
            let (points, workers) = by_lock.entry(call.object.number).or_default();
            *workers += usize::from(points.last().is_none_or(|last| last.lane != worker.lane));
            points.push(Point { lane: worker.lane, time: call.start.saturating_sub(1) });
        }
    }
    // The GIL is never recorded as free, and is no queue's lock.
    by_lock.retain(|lock, _| mutexes.contains(lock));
    let (_, (points, workers)) =
        by_lock.into_iter().max_by_key(|(lock, (points, workers))| (*workers, points.len(), *lock))?;
    (workers > 1 && points.len() > LAST_TAKES * workers).then_some(points)
}

fn add_pool(plan: &Plan, events: &Events, phase: &Phase, additions: &mut Additions) {
    let Some(mut takes) = takes(events, phase) else { return phase.slice(plan, additions) };
    let is_late = |take: &&Point| take.time > phase.end;
    let takes_late =
        |lane| takes.iter().filter(is_late).filter(|take| take.lane == lane).count() > LAST_TAKES;
    // A worker that goes on taking tasks while another is idle has a share of its own.
    if phase.is_balanced() || !phase.lanes().any(takes_late) {
        takes.retain(|take| take.time <= phase.end);
        additions
            .pools
            .push((Guess::new(GuessKind::Pool, true), takes.into_iter().chain(phase.last_tasks()).collect()));
    }
}

/// A thread that starts several workers, and is then woken by the last of them to stop, has waited for all, as at a
/// latch or for a list of futures. The others woke nobody, and so left no record.
fn wait_for_all(plan: &Plan, tails: &[Tail], additions: &mut Additions) {
    for tail in tails {
        let Some(lane) = tail.last.starter.filter(|&lane| lane < FIRST_BARRIER) else { continue };
        let is_by_last = |wait: &&Wait| {
            let waker = plan.dependencies_of(wait).first().filter(|_| wait.section.is_none());
            waker.is_some_and(|waker| waker.point.lane == tail.last.lane && waker.point.time >= tail.start)
        };
        if let Some(wait) =
            plan.lanes[lane as usize].waits_in(tail.start, tail.last.end).take(4).find(is_by_last)
        {
            let others = tail
                .stopped
                .iter()
                .filter(|other| other.starter == Some(lane) && other.lane != tail.last.lane);
            let ends = others.map(|other| Point { lane: other.lane, time: other.end }.inferred());
            additions.needs.push((Point { lane, time: wait.end }, ends.collect()));
        }
    }
}
