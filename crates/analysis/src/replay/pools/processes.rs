//! Pools of processes: workers that read their tasks from one pipe or socket, and children that fill a parent's slots.

use super::phases::Additions;
use crate::replay::channels::{Channel, Peers};
use crate::replay::gather::Events;
use crate::replay::guesses::{Guess, GuessKind};
use crate::replay::inference::EXIT_NS;
use crate::replay::plan::{LaneId, Plan, PlannedLane, Point, TimeKind};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;
use taut_recording::{ObjectKind, SyncOperation};

/// Waits with less work between them belong to the taking of one task: a lock, a header and a body.
const TAKING_NS: u64 = 300_000;

/// When a worker that takes a task at `time` began to ask for it. It began after `earliest`.
fn start_of_taking(lane: &PlannedLane, mut time: u64, earliest: u64) -> u64 {
    for wait in lane.waits[..lane.waits.partition_point(|wait| wait.start < time)].iter().rev() {
        if wait.end.saturating_add(TAKING_NS) < time
            || wait.start <= earliest
            || wait.kind == TimeKind::Unrecorded
        {
            break;
        }
        time = wait.start;
    }
    time
}

pub fn readers(plan: &mut Plan, events: &Events, peers: &Peers, additions: &mut Additions) {
    let (mut queues, mut written) =
        (BTreeMap::<Channel, Vec<(LaneId, u64, u64)>>::new(), FxHashSet::default());
    for lane in events.lanes() {
        for call in &events.of_lane(lane).sync_calls {
            let listener = (Some(events.host), ObjectKind::Descriptor, call.object.number);
            match (call.operation, peers.channel(call, events.host)) {
                (SyncOperation::Write, Some(channel)) => _ = written.insert((channel, lane)),
                (SyncOperation::Read, Some(channel)) => {
                    queues.entry(channel).or_default().push((lane, call.start, call.end))
                }
                (SyncOperation::Accept, _) => {
                    queues.entry(listener).or_default().push((lane, call.start, call.end))
                }
                _ => {}
            }
        }
    }
    let mut is_in_pool = FxHashSet::default();
    for (channel, takes) in queues {
        let workers = Vec::from_iter(takes.chunk_by(|a, b| a.0 == b.0));
        // Workers are siblings that live at the same time, and never write to their own queue as `make` does.
        let (parent, life) =
            (|lane| events.catalog[events.process(lane)].parent, |lane| &events.catalog[events.thread(lane)]);
        let last_start = workers.iter().map(|own| life(own[0].0).start).max();
        let is_worker = |lane| {
            !written.contains(&(channel, lane))
                && parent(lane) == parent(takes[0].0)
                && life(lane).end.is_none_or(|end| Some(end) > last_start)
                && !is_in_pool.contains(&lane)
        };
        let are_apart =
            workers.windows(2).all(|pair| events.process(pair[0][0].0) != events.process(pair[1][0].0));
        if workers.len() < 2 || !are_apart || !workers.iter().all(|own| is_worker(own[0].0)) {
            continue;
        }
        let mut starts = Vec::new();
        for own in &workers {
            let (lane, planned, mut taken) = (own[0].0, &plan.lanes[own[0].0 as usize], None::<u64>);
            for &(_, start, end) in *own {
                if taken.is_none_or(|taken| start > taken.saturating_add(TAKING_NS)) {
                    starts.push(Point { lane, time: start_of_taking(planned, start, taken.unwrap_or(0)) });
                }
                taken = Some(end);
            }
            starts.push(Point { lane, time: planned.end });
        }
        additions.pools.push((None, starts));
        let lanes = FxHashSet::from_iter(workers.iter().map(|own| own[0].0));
        pool_results(plan, events, &lanes);
        is_in_pool.extend(lanes);
    }
}

/// A thread that reads the results of several workers from one pipe takes them as they come.
fn pool_results(plan: &mut Plan, events: &Events, workers: &FxHashSet<LaneId>) {
    let parent = workers.iter().next().and_then(|&lane| events.catalog[events.process(lane)].parent);
    for lane in events.lanes().filter(|&lane| Some(events.process(lane)) == parent) {
        let is_result = |&place: &u32| {
            let point = plan.dependencies[place as usize].point;
            workers.contains(&point.lane) && point.time < plan.lanes[point.lane as usize].end
        };
        let results = plan.lanes[lane as usize]
            .waits
            .iter()
            .flat_map(|wait| wait.dependencies.clone())
            .filter(is_result);
        let results = Vec::from_iter(results);
        if results.len() > 2 * workers.len() {
            let pool = plan.add_pool(Guess::new(GuessKind::Pool, true));
            results.into_iter().for_each(|place| plan.dependencies[place as usize].pool = Some(pool));
        }
    }
}

/// A parent that starts a child whenever another ends, as `make -j` and `xargs -P` do.
pub fn children(plan: &mut Plan, events: &Events, additions: &mut Additions) {
    let mut families = BTreeMap::<LaneId, Vec<(u64, Point)>>::new();
    for &lane in events.first_lanes.iter().flatten() {
        let own = &plan.lanes[lane as usize];
        let birth = own.waits.first().filter(|wait| wait.kind == TimeKind::Unrecorded);
        if let Some((creator, birth)) =
            birth.and_then(|birth| Some((plan.dependencies_of(birth).first()?.point.lane, birth)))
        {
            families.entry(creator).or_default().push((birth.end, Point { lane, time: own.end }));
        }
    }
    for (parent, children) in families {
        // Each is a time, and the child that ends then, if it is no start.
        let mut changes =
            Vec::from_iter(children.iter().flat_map(|&(start, end)| [(start, None), (end.time, Some(end))]));
        changes.sort_by_key(|&(time, end)| (time, end.is_none()));
        let living = changes.iter().scan(0, |living, (_, end)| {
            *living += if end.is_some() { -1 } else { 1 };
            Some(*living)
        });
        let living = Vec::from_iter(living);
        let (slots, mut refills, mut needs) = (living.iter().copied().max().unwrap_or(0), 0, Vec::new());
        for (pair, &left) in changes.windows(2).zip(&living) {
            match *pair {
                [(_, Some(_)), (_, None)] if left + 1 == slots => refills += 1,
                // A slot was free already, so this start waited for that very child.
                [(_, Some(end)), (time, None)] => {
                    needs.push((Point { lane: parent, time: time.saturating_sub(1) }, vec![end.inferred()]))
                }
                _ => {}
            }
        }
        if slots > 1 && refills > 1 {
            pool_exits(
                plan,
                parent,
                &FxHashMap::from_iter(children.iter().map(|&(_, end)| (end.lane, end.time))),
            );
            additions.needs.extend(needs);
        }
    }
}

fn pool_exits(plan: &mut Plan, parent: LaneId, ends: &FxHashMap<LaneId, u64>) {
    let (pool, mut seen) = (plan.add_pool(Guess::new(GuessKind::Pool, true)), FxHashSet::default());
    for place in plan.lanes[parent as usize].waits.iter().flat_map(|wait| wait.dependencies.clone()) {
        let dependency = &mut plan.dependencies[place as usize];
        if ends
            .get(&dependency.point.lane)
            .is_some_and(|&end| dependency.point.time.saturating_add(EXIT_NS) >= end)
        {
            match seen.insert(dependency.point.lane) {
                true => dependency.pool = Some(pool),
                // The first wait for each child is enough.
                false => *dependency = Point { lane: parent, time: plan.window.from }.known(),
            }
        }
    }
}
