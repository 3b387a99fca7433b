//! How the threads of an imported trace hand work to each other. The file has only their calls, so a thread that makes
//! none while another does is taken to wait for that one.

use super::gather::{Events, Model};
use super::guesses::{Guess, GuessKind};
use super::names::Labelled;
use super::plan::{LaneId, Plan, Point, TimeKind};
use crate::intervals::Overlaps;
use std::collections::BTreeMap;
use taut_recording::{Category, Window};

/// Threads that take turns are both in a call for at most this share of the time of the less busy.
const OVERLAP_SHARE: u64 = 50;
/// And each makes at least this many calls in a turn, on average.
const CALLS_PER_TURN: usize = 4;

struct Caller {
    lane: LaneId,
    /// Its outermost operators and calls to a GPU, in order. If it has none, its other spans.
    calls: Vec<(u64, u64)>,
    has_calls: bool,
    /// Of any span.
    last_end: u64,
    /// It is PyTorch's own thread for the backward pass. On a CPU, the caller runs that itself.
    runs_backward_pass: bool,
    runs_gloo: bool,
    /// When it asked `torch.distributed` for a collective.
    requests: Vec<u64>,
}

impl Caller {
    fn of(run: &Model, events: &Events, lane: LaneId) -> Self {
        let spans = &run.contents[lane as usize].spans;
        let label = |span: &Labelled| &run.names.labels.all[span.label as usize];
        let is_call = |span: &&Labelled| {
            matches!(label(span).1, Category::Operator | Category::GpuApi | Category::Nccl | Category::Gloo)
        };
        let named = |start| spans.iter().filter(move |span| label(span).0.starts_with(start));
        let is_first = events.catalog[events.thread(lane)].tid == events.catalog[events.process(lane)].pid;
        let runs_backward_pass = !is_first && named("autograd::engine::").next().is_some();
        let runs_gloo = !is_first && spans.iter().any(|span| label(span).1 == Category::Gloo);
        let requests = named("c10d::").map(|span| span.start).collect();
        let has_calls = spans.iter().any(|span| is_call(&span));
        let last_end = spans.iter().map(|span| span.end).fold(run.plan.window.from, u64::max);
        let mut calls = Vec::from_iter(
            spans.iter().filter(|span| !has_calls || is_call(span)).map(|span| (span.start, span.end)),
        );
        calls.sort_unstable();
        calls.dedup_by(|next, before| {
            let is_inside = next.0 < before.1;
            before.1 = if is_inside { before.1.max(next.1) } else { before.1 };
            is_inside
        });
        Self { lane, calls, has_calls, last_end, runs_backward_pass, runs_gloo, requests }
    }

    fn busy_ns(&self) -> u64 {
        self.calls.iter().map(|(start, end)| end - start).sum()
    }

    /// The stretches before, between and after its calls.
    fn gaps(&self, plan: &Plan) -> Vec<(u64, u64)> {
        let starts = self.calls.iter().map(|call| call.0).chain([plan.lanes[self.lane as usize].end]);
        [plan.window.from].into_iter().chain(self.calls.iter().map(|call| call.1)).zip(starts).collect()
    }

    /// The end of its last call within the stretch, unless it is still in a call when the stretch ends.
    fn handover_in(&self, (from, to): (u64, u64)) -> Option<Point> {
        let &(_, time) = self.calls[..self.calls.partition_point(|call| call.0 < to)].last()?;
        (from < time && time <= to).then_some(Point { lane: self.lane, time })
    }

    fn takes_turns_with(&self, other: &Self, plan: &Plan) -> bool {
        let mut overlaps = Overlaps::new(&other.calls);
        let overlap_ns: u64 = self.calls.iter().map(|&call| overlaps.with(call)).sum();
        let turns = self.gaps(plan).into_iter().filter(|&gap| other.handover_in(gap).is_some()).count();
        overlap_ns <= self.busy_ns().min(other.busy_ns()) / OVERLAP_SHARE
            && turns * CALLS_PER_TURN <= self.calls.len().min(other.calls.len())
    }
}

pub fn connect(run: &mut Model, events: &Events) {
    if events.has_states() {
        return;
    }
    let mut processes = BTreeMap::<_, Vec<_>>::new();
    for caller in events.lanes().map(|lane| Caller::of(run, events, lane)) {
        processes.entry(events.process(caller.lane)).or_default().push(caller);
    }
    let Window { from, to } = run.plan.window;
    for lane in events.lanes() {
        let between_cycles =
            events.catalog.suspensions.iter().filter(|&&(start, end)| start < to && from < end);
        between_cycles.for_each(|&(start, end)| {
            _ = run.plan.wait(lane, (start, end.min(to)), TimeKind::Unrecorded, 0, None)
        });
    }
    for mut callers in processes.into_values() {
        callers.sort_by_cached_key(|own| {
            (!own.calls.is_empty(), own.has_calls, !own.runs_gloo, !own.runs_backward_pass, own.busy_ns())
        });
        if let Some((main, others)) = callers.split_last() {
            connect_with_main(&mut run.plan, main, others);
        }
    }
}

fn connect_with_main(plan: &mut Plan, main: &Caller, others: &[Caller]) {
    let mut partners = Vec::new();
    let of_caller =
        |own: &Caller| Vec::from_iter(own.requests.iter().map(|&time| Point { lane: own.lane, time }));
    let mut requests = Vec::from_iter(others.iter().chain([main]).flat_map(of_caller));
    requests.sort_by_key(|request| request.time);
    for other in others {
        // PyTorch's caller always waits for the backward pass, and its thread for the caller.
        let guess = |is_likely| Guess::new(GuessKind::Waker, is_likely).filter(|_| !other.runs_backward_pass);
        partners.push((other, guess(other.runs_gloo || other.takes_turns_with(main, plan))));
        let mut gaps = other.gaps(plan);
        // The file does not say when a thread ended, so nothing is left to do after its last span.
        if let Some((_, end)) = gaps.pop() {
            let start = other.last_end.min(end);
            plan.wait(
                other.lane,
                (start, end),
                TimeKind::Cpu,
                0,
                [Point { lane: main.lane, time: end }.inferred()],
            );
        }
        for gap in gaps {
            let request = requests[..requests.partition_point(|request| request.time <= gap.1)].last();
            match request.filter(|_| other.runs_gloo) {
                Some(&request) => wait(plan, other.lane, gap.0, request, None),
                None => main
                    .handover_in(gap)
                    .into_iter()
                    .for_each(|point| wait(plan, other.lane, gap.0, point, guess(true))),
            }
        }
    }
    for gap in main.gaps(plan) {
        let handovers = partners.iter().filter_map(|&(other, guess)| Some((other.handover_in(gap)?, guess)));
        let surest =
            handovers.max_by_key(|(point, guess)| (guess.map_or(2, |own| own.is_likely.into()), point.time));
        surest.into_iter().for_each(|(point, guess)| wait(plan, main.lane, gap.0, point, guess));
    }
}

/// What follows the handover is the waiter's own work.
fn wait(plan: &mut Plan, lane: LaneId, start: u64, handover: Point, guess: Option<Guess>) {
    let wait = plan.wait(lane, (start, handover.time.max(start)), TimeKind::Cpu, 0, [handover.inferred()]);
    wait.into_iter().for_each(|wait| wait.guess = guess);
}
