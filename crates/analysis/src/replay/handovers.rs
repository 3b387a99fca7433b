//! How the threads of an imported trace hand work to each other. The file has only their calls, so a thread that makes
//! none while another does is taken to wait for that one.

use super::gather::{Events, Model};
use super::guesses::{Guess, GuessKind};
use super::plan::{LaneId, Plan, Point, TimeKind};
use std::collections::BTreeMap;
use taut_recording::Category;

/// Threads that take turns are both in a call for at most this share of the time of the less busy.
const OVERLAP_SHARE: u64 = 50;
/// And each makes at least this many calls in a turn, on average.
const CALLS_PER_TURN: usize = 4;

struct Caller {
    lane: LaneId,
    /// Its outermost operators and calls to a GPU, in order.
    calls: Vec<(u64, u64)>,
    runs_backward_pass: bool,
}

impl Caller {
    fn of(run: &Model, lane: LaneId) -> Self {
        let labelled = run.contents[lane as usize]
            .spans
            .iter()
            .map(|span| (span, &run.names.labels.all[span.label as usize]));
        let own = labelled.filter(|(_, (_, category))| {
            matches!(category, Category::Operator | Category::GpuApi | Category::Nccl)
        });
        let runs_backward_pass = own.clone().any(|(_, (name, _))| name.starts_with("autograd::engine::"));
        let mut calls = Vec::from_iter(own.map(|(span, _)| (span.start, span.end)));
        calls.sort_unstable();
        calls.dedup_by(|next, before| {
            let is_inside = next.0 < before.1;
            before.1 = if is_inside { before.1.max(next.1) } else { before.1 };
            is_inside
        });
        Self { lane, calls, runs_backward_pass }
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
        let overlap = |&(start, end): &(u64, u64)| {
            let later = &other.calls[other.calls.partition_point(|call| call.1 <= start)..];
            later
                .iter()
                .take_while(|call| call.0 < end)
                .map(|call| call.1.min(end) - call.0.max(start))
                .sum::<u64>()
        };
        let busy_ns = |own: &Self| own.calls.iter().map(|(start, end)| end - start).sum::<u64>();
        let turns = self.gaps(plan).into_iter().filter(|&gap| other.handover_in(gap).is_some()).count();
        self.calls.iter().map(overlap).sum::<u64>() <= busy_ns(self).min(busy_ns(other)) / OVERLAP_SHARE
            && turns * CALLS_PER_TURN <= self.calls.len().min(other.calls.len())
    }
}

pub fn connect(run: &mut Model, events: &Events) {
    let mut processes = BTreeMap::<_, Vec<_>>::new();
    for caller in events.lanes().filter(|_| !events.has_states()).map(|lane| Caller::of(run, lane)) {
        processes.entry(events.process(caller.lane)).or_default().push(caller);
    }
    for mut callers in processes.into_values() {
        callers.sort_by_key(|own| (!own.calls.is_empty(), !own.runs_backward_pass, own.calls.len()));
        if let Some((main, others)) = callers.split_last() {
            connect_with_main(&mut run.plan, main, others);
        }
    }
}

fn connect_with_main(plan: &mut Plan, main: &Caller, others: &[Caller]) {
    let mut partners = Vec::new();
    for other in others {
        // PyTorch's caller always waits for the backward pass, and its thread for the caller.
        let guess = |is_likely| Guess::new(GuessKind::Waker, is_likely).filter(|_| !other.runs_backward_pass);
        partners.push((other, guess(other.takes_turns_with(main, plan))));
        let mut gaps = other.gaps(plan);
        if let Some((start, end)) = gaps.pop() {
            plan.wait(
                other.lane,
                (start, end),
                TimeKind::Cpu,
                0,
                [Point { lane: main.lane, time: end }.inferred()],
            );
        }
        for (gap, point) in gaps.into_iter().filter_map(|gap| Some((gap, main.handover_in(gap)?))) {
            wait(plan, other.lane, gap.0, point, guess(true));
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
    let wait = plan.wait(lane, (start, handover.time), TimeKind::Cpu, 0, [handover.inferred()]);
    wait.into_iter().for_each(|wait| wait.guess = guess);
}
