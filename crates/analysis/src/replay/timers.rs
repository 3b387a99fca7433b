//! A heartbeat or another periodic timer does not hold up the work that shares an event loop with it.
//!
//! A lane keeps its recorded order. So each request that an event loop handled after a timer's tick would wait for that
//! tick, and the whole run would keep the timer's pace. In truth the request would be handled first.

use super::activations::{Activation, Activations};
use super::activity::Activity;
use super::gather::{Contents, Events};
use super::graph::Graph;
use super::guesses::{Guess, GuessKind, Reading};
use super::inference::EXIT_NS;
use super::lifecycle::KILLED_NS;
use super::pauses::{Cause, Pause};
use super::plan::{LaneId, Plan, Point, TimeKind};
use super::timing::{Scenario, Starts, Timing};
use super::wait_reason::Reason;
use crate::median;
use std::collections::BTreeSet;

/// A lane that is woken this often for other work serves that work too.
const FEWEST_REQUESTS: usize = 3;
/// A timer whose ticks lead to more than one part in this many of all work sets the pace.
const MINOR_SHARE: u64 = 20;
/// A tick that leads to this many times the usual work, and to more than the least, met other work.
const UNUSUAL_RATIO: u64 = 8;
const LEAST_UNUSUAL_NS: u64 = 2_000_000;
/// If the unchanged run would take less than this share of its time without some ticks, it needed them.
const REFUTING_SHARE: f64 = 0.99;
const MAX_REFUTATIONS: usize = 4;
/// A shorter wait, as when the GIL changes hands, is for no piece of work.
const HANDOVER_NS: u64 = 500_000;
/// How many of a process's last pauses are searched for a join.
const SEARCHED: usize = 64;

#[derive(Clone, Copy, PartialEq)]
enum Tick {
    /// All that it woke soon waited again.
    Idle,
    /// Work reached a thread that the tick had woken, and so needed no wake-up of its own.
    MetWork,
}

/// Each is the end of a tick that met work, and the latest work before it.
#[derive(Default)]
pub struct Meetings(Vec<(Point, Point)>);

/// A poll that nothing is likely to have ended may have waited for a `timerfd`.
fn is_tick(pause: &Pause) -> bool {
    pause.blocks()
        && pause.likely_waker().is_none()
        && matches!(pause.reason, Reason::Timer | Reason::Timed | Reason::Poll)
}

/// The longest time from one tick to the next, if the thread has ticks up to its `end`.
fn period_ns(events: &Events, lane: LaneId, pauses: &[Pause], end: u64) -> Option<u64> {
    let ticks = Vec::from_iter(pauses.iter().filter(|pause| is_tick(pause)));
    let (tick, last) = ticks.last().zip(pauses.iter().rfind(|pause| pause.blocks()))?;
    let longest_gap = ticks.windows(2).map(|pair| pair[1].end.saturating_sub(pair[0].end)).max();
    let is_due_later = longest_gap.is_some_and(|gap| end.saturating_sub(tick.end) / 2 <= gap);
    let object = |pause: &Pause| pause.call(events.of_lane(lane)).map(|call| call.object);
    let waits_again = tick.end <= last.start && object(tick).is_some() && object(tick) == object(last);
    (is_due_later || waits_again).then(|| longest_gap.unwrap_or(tick.length()))
}

/// What is known of the ends of threads.
struct Ends<'a> {
    plan: &'a Plan,
    activations: &'a Activations,
    pauses: &'a [Vec<Pause>],
}

impl Ends<'_> {
    /// Whether something else stopped the thread. If it stopped by itself, its ticks were the steps of a task.
    fn was_stopped(&self, events: &Events, lane: LaneId, period_ns: u64) -> bool {
        let end_of = |lane| events.catalog[events.thread(lane)].end;
        let Some(end) = end_of(lane).filter(|&end| end <= self.plan.window.to) else { return true };
        if self.pauses[lane as usize].iter().rfind(|pause| pause.blocks()).is_some_and(|last| !is_tick(last))
        {
            return true;
        }
        let first = events.first_lanes[events.process(lane).0 as usize].filter(|&first| first != lane);
        let Some((first, exit)) = first.zip(first.and_then(end_of)) else { return false };
        // Python ends a daemon thread at its first tick after the program's end.
        let later = self.pauses[first as usize]
            .iter()
            .rev()
            .take_while(|pause| pause.end.saturating_add(EXIT_NS) >= end);
        let is_joined = later.take(SEARCHED).any(|pause| pause.reason == Reason::Join);
        let wakes_nobody =
            self.activations.at(Point { lane, time: end }).is_some_and(Activation::wakes_nobody);
        let ends_with_process =
            exit.abs_diff(end) < KILLED_NS || wakes_nobody && exit.abs_diff(end) / 2 < period_ns;
        ends_with_process && !is_joined
    }
}

/// By activation: the tick that it follows, if that is of a timer whose ticks mostly lead to little.
fn minor_ticks(activations: &Activations, timers: &[usize], pauses: &[Vec<Pause>]) -> Vec<Option<Tick>> {
    let (all, minor_ns) = (&activations.all, activations.work_ns() / MINOR_SHARE);
    let mut ticks = vec![None; all.len()];
    for &lane in timers {
        let follows_tick = |&place: &usize| all[place].pause.is_some_and(|own| is_tick(&pauses[lane][own]));
        let own = Vec::from_iter(activations.of_lanes[lane].clone().filter(follows_tick));
        let usual_ns = median(own.iter().map(|&place| all[place].chain_ns)).unwrap_or(0);
        if usual_ns.saturating_mul(own.len() as u64) < minor_ns {
            let most_ns = LEAST_UNUSUAL_NS.max(usual_ns.saturating_mul(UNUSUAL_RATIO));
            for place in own {
                ticks[place] = Some(if all[place].chain_ns <= most_ns { Tick::Idle } else { Tick::MetWork });
            }
        }
    }
    ticks
}

/// A heartbeat's tick seems to begin work now and then, by chance. A rate limiter's or a scheduler's always does.
fn note_own_ticks(all: &[Activation], own: &[Activation], pauses: &mut [Pause]) {
    let is_long = |&(_, place): &(usize, usize)| pauses[place].length() >= HANDOVER_NS;
    let woken = own.iter().filter(|own| own.is_woken).filter_map(|own| Some((own.root, own.pause?)));
    let woken = Vec::from_iter(woken.filter(is_long));
    let is_own_tick = |&(root, _): &(usize, usize)| {
        all[root].lane == own[0].lane && all[root].pause.is_some_and(|place| is_tick(&pauses[place]))
    };
    let after_ticks =
        Vec::from_iter(woken.chunk_by(|a, b| a.0 == b.0).map(|same| same[0]).filter(is_own_tick));
    if 2 * after_ticks.len() >= woken.len() {
        after_ticks.into_iter().for_each(|(_, place)| pauses[place].follows_own_tick = true);
    }
}

/// Marks the ticks of the timers that run in the background, and the waits for work that a tick began.
pub fn mark(plan: &Plan, contents: &[Contents], parts: &[Activity], pauses: &mut [Vec<Pause>]) -> Meetings {
    let lanes = Vec::from_iter(parts.iter().flat_map(|own| own.events.lanes().map(move |lane| (own, lane))));
    let with_period = |&(own, lane): &(&Activity, LaneId)| {
        let (pauses, end) = (&pauses[lane as usize], plan.lanes[lane as usize].end);
        Some((lane, period_ns(own.events, lane, pauses, end)?))
    };
    let (ticking, mut meetings) = (Vec::from_iter(lanes.iter().filter_map(with_period)), Meetings::default());
    if ticking.is_empty() {
        return meetings;
    }
    let starts = lanes.iter().map(|&(own, lane)| own.events.catalog[own.events.thread(lane)].start);
    let activations = Activations::of(plan, contents, pauses, &Vec::from_iter(starts));
    let ends = Ends { plan, activations: &activations, pauses };
    let timers =
        ticking.iter().filter(|&&(lane, ns)| ends.was_stopped(lanes[lane as usize].0.events, lane, ns));
    let timers = Vec::from_iter(timers.map(|&(lane, _)| lane as usize));
    let (all, ticks) = (&activations.all, minor_ticks(&activations, &timers, pauses));
    for (own, pauses) in activations.of_lanes.iter().zip(&mut *pauses) {
        note_own_ticks(all, &all[own.clone()], pauses);
    }
    let is_idle = |own: &Activation| ticks[own.root] == Some(Tick::Idle);
    let serves_work = Vec::from_iter(activations.of_lanes.iter().map(|own| {
        all[own.clone()].iter().filter(|own| own.is_woken && !is_idle(own)).count() >= FEWEST_REQUESTS
    }));
    // One timer's tick often leads to another's, so all count once any is in the way.
    if !all.iter().any(|own| serves_work[own.lane as usize] && is_idle(own)) {
        return meetings;
    }
    for (own, tick) in all.iter().zip(&ticks) {
        let (lane, Some((tick, place))) = (own.lane, tick.zip(own.pause)) else { continue };
        let pause = &mut pauses[lane as usize][place];
        // No request can end a plain sleep, so in a thread that takes part in the work it is a step of that.
        let takes_part = serves_work[lane as usize] || lanes[lane as usize].0.events.is_main_thread(lane);
        pause.is_background = pause.reason != Reason::Timer || !takes_part;
        pause.cause.take_if(|_| pause.is_background);
        if pause.is_background && tick == Tick::MetWork {
            let mut work = lanes[lane as usize].0.work(lane, (pause.start, pause.end));
            let worker = work.find(|&point| activations.at(point).is_some_and(|own| !is_idle(own)));
            meetings.0.extend(worker.map(|worker| (Point { lane, time: pause.end }, worker)));
        }
    }
    meetings
}

impl Meetings {
    /// Lets each tick wait for the work that it met, if no other cause has been found for it.
    pub fn connect(self, pauses: &mut [Vec<Pause>]) {
        for (tick, worker) in self.0 {
            let own = &mut pauses[tick.lane as usize];
            let place = own.partition_point(|pause| pause.end < tick.time);
            if let Some(pause) =
                own.get_mut(place).filter(|pause| pause.end == tick.time && pause.cause.is_none())
            {
                let cause = Cause::inferred(worker, Guess::new(GuessKind::Waker, true));
                pause.cause = Some(Cause { kind: TimeKind::IoAndSleep, ..cause });
            }
        }
    }
}

/// Gives their lengths back to the ticks of each timer that set the pace of the recorded run.
pub fn keep_needed(graph: &mut Graph) {
    let timing = |graph: &Graph, reading| {
        let scenario = Scenario { factor: |_, _| 1.0, reading, freed: &[], starts: &Starts::default() };
        Timing::unconstrained(graph, &scenario)
    };
    let Some(guess) = graph.nodes.iter().find(|node| node.is_background()).and_then(|node| node.guess) else {
        return;
    };
    for round in 0..=MAX_REFUTATIONS {
        let recorded = timing(graph, guess.reversed());
        if timing(graph, Reading::LIKELY).end() >= REFUTING_SHARE * recorded.end() {
            return;
        }
        let path = recorded.path(graph, graph.last()).0;
        let ticks = path.iter().filter(|step| graph.nodes[step.node as usize].is_background());
        let needed = BTreeSet::from_iter(ticks.filter_map(|step| graph.lane_of(step.node)));
        for (lane, nodes) in (0..).zip(&graph.lanes) {
            if round == MAX_REFUTATIONS || needed.contains(&lane) {
                let ticks = graph.nodes[nodes.clone()].iter_mut().filter(|node| node.is_background());
                ticks.for_each(|node| node.guess = None);
            }
        }
    }
}
