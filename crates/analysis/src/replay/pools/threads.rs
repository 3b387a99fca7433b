//! Pools of threads: those of one process that start in the same function.

use super::phases::{Additions, Phase};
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

/// The stretches in which a worker has work, in order.
fn busy(plan: &Plan, lane: LaneId, group: &FxHashSet<LaneId>) -> Vec<(u64, u64)> {
    let is_idle = |wait: &&Wait| {
        let needs = plan.dependencies_of(wait);
        let is_for_fellow =
            needs.iter().any(|need| group.contains(&need.point.lane) || need.point.lane >= FIRST_BARRIER);
        let is_long = wait.end - wait.start >= IDLE_NS && !needs.is_empty();
        wait.kind == TimeKind::Unrecorded
            || wait.section.is_none()
                && wait.guess.is_none_or(|guess| guess.is_likely)
                && (is_long || is_for_fellow)
    };
    let (own, mut since) = (&plan.lanes[lane as usize], plan.window.from);
    let idle =
        own.waits.iter().filter(is_idle).map(|wait| (wait.start, wait.end)).chain([(own.end, own.end)]);
    idle.map(|(start, end)| (std::mem::replace(&mut since, end), start))
        .filter(|(start, end)| start < end)
        .collect()
}

pub fn connect(plan: &Plan, events: &Events, group: &[LaneId], additions: &mut Additions) {
    let members = FxHashSet::from_iter(group.iter().copied());
    // Each is a time, whether the stretch starts then, its lane, and the stretch.
    let mut edges = Vec::new();
    for &lane in group {
        edges.extend(
            busy(plan, lane, &members)
                .into_iter()
                .flat_map(|own| [(own.0, true, lane, own), (own.1, false, lane, own)]),
        );
    }
    edges.sort_unstable();
    let (mut working, mut has_grown) = (BTreeMap::new(), false);
    // When all workers last came to be idle, with the moment at which each had stopped.
    let (mut drains, mut stopped) = (Vec::new(), BTreeMap::new());
    for (time, starts, lane, stretch) in edges {
        if starts {
            working.insert(lane, stretch);
        } else {
            let all = working.iter().map(|(&lane, &(start, end))| (lane, start, end));
            has_grown
                .then(|| Phase::of(all))
                .flatten()
                .inspect(|phase| add_pool(plan, events, phase, additions));
            working.remove(&lane);
            stopped.insert(lane, time);
            if working.is_empty() {
                drains.push((Point { lane, time }, std::mem::take(&mut stopped)));
            }
        }
        has_grown = starts;
    }
    wait_for_all(plan, events, &members, &drains, additions);
}

/// When each worker of a phase took the lock that most of them take, if there is one.
fn takes(events: &Events, phase: &Phase) -> Option<Vec<Point>> {
    let mut by_lock = FxHashMap::<u64, (Vec<Point>, usize)>::default();
    for worker in &phase.workers {
        let calls = &events.of_lane(worker.lane).sync_calls;
        let inside = calls[calls.partition_point(|call| call.end < phase.start)..]
            .iter()
            .take_while(|call| call.end <= worker.time);
        let is_take = |operation| matches!(operation, SyncOperation::Take | SyncOperation::Lock);
        for call in inside.filter(|call| is_take(call.operation) && call.object.kind == ObjectKind::Address) {
            let (points, workers) = by_lock.entry(call.object.number).or_default();
            *workers += usize::from(points.last().is_none_or(|last| last.lane != worker.lane));
            points.push(Point { lane: worker.lane, time: call.start });
        }
    }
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
        additions.pools.push((
            Guess::new(GuessKind::Pool, true),
            takes.into_iter().chain(phase.workers.iter().copied()).collect(),
        ));
    }
}

/// A thread that the last busy worker wakes as it stops has waited for all workers, as at a latch or for a list of
/// futures. The others woke nobody, and so left no record.
fn wait_for_all(
    plan: &Plan,
    events: &Events,
    members: &FxHashSet<LaneId>,
    drains: &[(Point, BTreeMap<LaneId, u64>)],
    additions: &mut Additions,
) {
    let process = drains.first().map(|(last, _)| events.process(last.lane));
    for lane in
        events.lanes().filter(|&lane| Some(events.process(lane)) == process && !members.contains(&lane))
    {
        for wait in plan.lanes[lane as usize]
            .waits
            .iter()
            .filter(|wait| wait.section.is_none() && wait.start < wait.end)
        {
            let Some(waker) =
                plan.dependencies_of(wait).first().filter(|need| members.contains(&need.point.lane))
            else {
                continue;
            };
            let drain = drains.get(drains.partition_point(|(last, _)| last.time < waker.point.time));
            if let Some((_, stopped)) = drain.filter(|(last, _)| last.time - waker.point.time < IDLE_NS) {
                let others =
                    stopped.iter().filter(|&(&other, &time)| other != waker.point.lane && time <= wait.end);
                additions.needs.push((
                    Point { lane, time: wait.end },
                    others.map(|(&lane, &time)| Point { lane, time }.inferred()).collect(),
                ));
            }
        }
    }
}
