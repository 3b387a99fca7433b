//! Critical sections that left no record, because the lock was free and is taken without a call, as Rust's are.
//!
//! Code that is sampled inside the known sections of a lock, and never while another thread holds it, runs under that
//! lock. So its other runs are critical sections too.

use super::gather::{Contents, Model, Sample};
use super::plan::{LaneId, Plan, Point, Section};
use crate::call_tree::{CallTree, NodeId};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;

/// Only the locks that are known to be held longest can limit a run.
const MAX_LOCKS: usize = 8;
/// A shorter run of samples says too little about where its section starts and ends.
const FEWEST_SAMPLES: usize = 3;
/// At the edges of a section, a sample may fall on the wrong side. One in this many may.
const STRAY: u32 = 10;

/// The start, the end and the lane of a critical section.
type Hold = (u64, u64, LaneId);

/// Each lock's sections in order, for the locks that are held longest.
fn known_holds(plan: &Plan) -> Vec<(u32, Vec<Hold>)> {
    let mut locks = FxHashMap::<u32, Vec<Hold>>::default();
    for wait in plan.lanes.iter().flat_map(|lane| &lane.waits) {
        let section = wait.section.map(|id| plan.sections[id.get() as usize - 1]);
        if let Some(Section { lock, release: Some(release) }) = section {
            locks.entry(lock).or_default().push((wait.end, release.time.max(wait.end), release.lane));
        }
    }
    let mut locks = Vec::from_iter(locks);
    locks.sort_by_cached_key(|(lock, holds)| {
        (std::cmp::Reverse(holds.iter().fold(0, |sum, hold| (hold.1 - hold.0).saturating_add(sum))), *lock)
    });
    locks.truncate(MAX_LOCKS);
    locks.iter_mut().for_each(|(_, holds)| holds.sort_unstable());
    locks
}

fn holder_at(holds: &[Hold], time: u64) -> Option<LaneId> {
    holds[..holds.partition_point(|hold| hold.0 <= time)]
        .last()
        .filter(|hold| time < hold.1)
        .map(|hold| hold.2)
}

fn running(contents: &Contents) -> impl Iterator<Item = &Sample> {
    contents.samples.iter().filter(|sample| !sample.is_blocked)
}

/// By node of the call tree.
fn code_under_lock(
    holds: &[Hold],
    users: &BTreeSet<LaneId>,
    contents: &[Contents],
    tree: &CallTree,
) -> Vec<bool> {
    // The samples in the thread's own sections, and those in another thread's.
    let mut counts = Vec::from_iter(tree.nodes().map(|_| [0u32; 2]));
    for (&lane, sample) in
        users.iter().flat_map(|lane| running(&contents[*lane as usize]).map(move |sample| (lane, sample)))
    {
        holder_at(holds, sample.time)
            .inspect(|&holder| counts[sample.stack as usize][usize::from(holder != lane)] += 1);
    }
    for (node, NodeId(parent)) in tree.nodes().rev().filter_map(|node| Some((node.0, tree.parent(node)?))) {
        counts[parent] = [0, 1].map(|side| counts[parent][side] + counts[node][side]);
    }
    let mut is_under = Vec::new();
    for (node, [inside, outside]) in tree.nodes().zip(counts) {
        let is_own = inside >= FEWEST_SAMPLES as u32 && outside <= inside / STRAY;
        is_under.push(is_own || tree.parent(node).is_some_and(|parent| is_under[parent.0]));
    }
    is_under
}

/// The runs of one thread's samples that are under the lock, outside any known section or wait.
fn runs(lane: LaneId, holds: &[Hold], is_under: &[bool], contents: &Contents, plan: &Plan) -> Vec<Hold> {
    let (samples, own) = (Vec::from_iter(running(contents)), &plan.lanes[lane as usize]);
    let is_hidden =
        |sample: &Sample| is_under[sample.stack as usize] && holder_at(holds, sample.time).is_none();
    let goes_on = |a: &&Sample, b: &&Sample| {
        is_hidden(a) && is_hidden(b) && own.waits_in(a.time, b.time).next().is_none()
    };
    let hold = |run: &[&Sample]| {
        let (first, last) = (run[0], run[run.len() - 1]);
        let (start, end) =
            (first.time.saturating_sub(first.weight / 2), last.time.saturating_add(last.weight / 2));
        let start = own.waits_in(start, first.time).map(|wait| wait.end).fold(start, u64::max);
        (start, own.waits_in(last.time, end).map(|wait| wait.start).fold(end.min(own.end), u64::min), lane)
    };
    samples
        .chunk_by(goes_on)
        .filter(|run| run.len() >= FEWEST_SAMPLES)
        .map(hold)
        .filter(|hold| hold.0 < hold.1)
        .collect()
}

/// The plan is settled before and after.
pub fn infer(Model { plan, contents, names }: &mut Model) {
    for (lock, holds) in known_holds(plan) {
        let users = BTreeSet::from_iter(holds.iter().map(|hold| hold.2));
        let is_under = code_under_lock(&holds, &users, contents, &names.tree);
        let mut found = Vec::from_iter(
            users.iter().flat_map(|&lane| runs(lane, &holds, &is_under, &contents[lane as usize], plan)),
        );
        found.sort_unstable();
        let mut free_at = 0;
        for (place, &(start, end, lane)) in found.iter().enumerate() {
            // Runs that overlap by much were not under the lock after all.
            let next_start = found.get(place + 1).map_or(end, |next| next.0);
            let (own_start, own_end) = (start.max(std::mem::replace(&mut free_at, end)), end.min(next_start));
            free_at = free_at.max(own_start);
            if own_end.saturating_sub(own_start) > (end - start) / 3 * 2 {
                let section =
                    plan.add_section(Section { lock, release: Some(Point { lane, time: own_end }) });
                plan.instant(Point { lane, time: own_start }, None)
                    .into_iter()
                    .for_each(|wait| wait.section = Some(section));
            }
        }
        if !found.is_empty() {
            plan.settle();
        }
    }
}
