//! Spinning is waiting that uses a core. Samples show where it happens, to within a sampling period.

use super::activity::Activity;
use super::gather::{Contents, Events, Sample};
use super::guesses::{Guess, GuessKind};
use super::pauses::{Cause, Pause};
use super::plan::{LaneId, PlannedLane, TimeKind};
use super::wait_reason::Reason;
use crate::call_tree::{CallTree, NodeId};
use taut_recording::marker;

/// A spin of fewer samples may be many short spins with work between them.
const SURE_SAMPLES: u64 = 3;

/// The stretches in which a thread's samples spin. An ordinary user sees `sched_yield` mostly as `[kernel]`.
fn stretches(contents: &Contents, tree: &CallTree) -> Vec<(u64, u64)> {
    let (mut all, mut goes_on) = (Vec::<(u64, u64)>::new(), false);
    for &Sample { time, weight, stack, is_spinning, .. } in
        contents.samples.iter().filter(|sample| !sample.is_blocked)
    {
        let (start, end) = (time.saturating_sub(weight / 2), time.saturating_add(weight / 2));
        let blocked = &contents.blocked;
        let has_blocked = |since| {
            blocked.get(blocked.partition_point(|wait| wait.0 < since)).is_some_and(|wait| wait.0 < time)
        };
        match all.last_mut().filter(|last| goes_on && !has_blocked(last.0)) {
            Some(last) if is_spinning => last.1 = end,
            _ => all.extend(is_spinning.then_some((start, end))),
        }
        goes_on = is_spinning || goes_on && tree.function(NodeId(stack as usize)).name == marker::KERNEL;
    }
    all
}

/// Adds a pause for each spin outside any known wait. A spin that ends in a pause is part of that pause.
pub fn add_pauses(
    pauses: &mut Vec<Pause>,
    contents: &mut Contents,
    lane: &PlannedLane,
    tree: &CallTree,
    period_ns: u64,
) {
    let mut spins = Vec::new();
    for (start, end) in stretches(contents, tree) {
        let next = pauses.partition_point(|pause| pause.start < start.saturating_add(period_ns / 2));
        let start = pauses[..next]
            .last()
            .into_iter()
            .chain(spins.last())
            .fold(start, |start, before| start.max(before.end));
        if start >= end || lane.waits_in(start, end).next().is_some() {
            continue;
        }
        match pauses.get_mut(next).filter(|next| next.start < end.saturating_add(period_ns / 2)) {
            Some(next) if !next.is_timeout() => next.start = next.start.min(start),
            Some(_) => {}
            None => spins.push(Pause::new((start, end), Reason::Spin, None)),
        }
    }
    contents.may_spin |= !spins.is_empty();
    pauses.extend(spins);
}

/// A spin waited for the thread that stopped as it ended, or else for one that was working. With neither, it is work.
pub fn connect(pauses: &mut Vec<Pause>, lane: LaneId, activity: &Activity, events: &Events) {
    let period_ns = events.catalog.run.sample_period_ns.max(1);
    pauses.retain_mut(|pause| {
        if pause.reason != Reason::Spin {
            return true;
        }
        let near = (
            pause.end.saturating_sub(2 * period_ns).max(pause.start),
            pause.end.saturating_add(2 * period_ns),
        );
        let (during, worked_for) =
            ((pause.start, pause.end), (pause.start.saturating_sub(period_ns), near.1));
        let Some(worker) =
            activity.last_gpu_end(lane, (near.0, pause.end)).or_else(|| activity.last_work(lane, during))
        else {
            return false;
        };
        let stop = activity
            .stops(lane, near)
            .filter(|stop| stop.lane == worker.lane)
            .min_by_key(|stop| stop.time.abs_diff(pause.end));
        let mut point = stop.unwrap_or(worker);
        point.time =
            if worker.time >= near.0 && stop.is_none() { pause.end } else { point.time.min(pause.end) };
        let is_sure = pause.length() >= SURE_SAMPLES * period_ns
            && (stop.is_some() || activity.has_one_worker(lane, worked_for));
        let guess = Guess::new(GuessKind::Spinning, true).filter(|_| !is_sure);
        pause.end = if stop.is_some() { point.time.max(pause.start) } else { pause.end };
        pause.cause = Some(Cause { kind: TimeKind::Communication, ..Cause::inferred(point, guess) });
        true
    });
}
