//! A heartbeat or another periodic timer does not hold up the work that shares an event loop with it.
//!
//! A lane keeps its recorded order. So each request that an event loop handled after a timer's tick would wait for that
//! tick, and the whole run would keep the timer's pace. In truth the request would be handled first.

use super::activations::{Activation, Activations};
use super::activity::Activity;
use super::gather::{Contents, Events};
use super::guesses::{Guess, GuessKind};
use super::lifecycle::KILLED_NS;
use super::pauses::{Cause, Pause};
use super::plan::{LaneId, Plan, Point, TimeKind};
use super::wait_reason::Reason;
use crate::median;

/// A lane that is woken this often for other work serves that work too.
const FEWEST_REQUESTS: usize = 3;
/// A timer whose ticks lead to more than one part in this many of all work sets the pace.
const MINOR_SHARE: u64 = 20;
/// A tick that leads to this many times the usual work, and to more than the least, met other work.
const UNUSUAL_RATIO: u64 = 8;
const LEAST_UNUSUAL_NS: u64 = 2_000_000;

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

/// A poll that nothing is known to have ended may have waited for a `timerfd`.
fn is_tick(pause: &Pause) -> bool {
    pause.blocks() && (pause.is_timeout() || pause.cause.is_none() && pause.reason == Reason::Poll)
}

/// Whether the thread has ticks, and they go on until something else stops it. Otherwise they are steps of a task.
fn keeps_ticking(events: &Events, lane: LaneId, pauses: &[Pause], end: u64) -> bool {
    let ticks = Vec::from_iter(pauses.iter().filter(|pause| is_tick(pause)));
    let Some((tick, last)) = ticks.last().zip(pauses.iter().rfind(|pause| pause.blocks())) else {
        return false;
    };
    let end_of = |lane| events.catalog[events.thread(lane)].end;
    let first = events.first_lanes[events.process(lane).0 as usize].filter(|&first| first != lane);
    let is_killed = first.and_then(end_of).is_some_and(|exit| exit.abs_diff(end) < KILLED_NS);
    let is_stopped = end_of(lane).is_none_or(|own| own > end) || is_killed || !is_tick(last);
    let longest_gap = ticks.windows(2).map(|pair| pair[1].end.saturating_sub(pair[0].end)).max();
    let is_due_later = longest_gap.is_some_and(|gap| end.saturating_sub(tick.end) / 2 <= gap);
    let object = |pause: &Pause| pause.call(events.of_lane(lane)).map(|call| call.object);
    let waits_again = tick.end <= last.start && object(tick).is_some() && object(tick) == object(last);
    is_stopped && (is_due_later || waits_again)
}

/// By activation: the tick that it follows, if that is of a timer whose ticks mostly lead to little.
fn minor_ticks(activations: &Activations, timers: &[usize], pauses: &[Vec<Pause>]) -> Vec<Option<Tick>> {
    let (all, minor_ns) = (&activations.all, activations.work_ns() / MINOR_SHARE);
    let mut ticks = vec![None; all.len()];
    for &lane in timers {
        let follows_tick = |&place: &usize| all[place].pause.is_some_and(|own| is_tick(&pauses[lane][own]));
        let own = Vec::from_iter(activations.of_lanes[lane].clone().filter(follows_tick));
        let usual_ns = median(own.iter().map(|&place| all[place].work_ns)).unwrap_or(0);
        if usual_ns.saturating_mul(own.len() as u64) < minor_ns {
            let most_ns = LEAST_UNUSUAL_NS.max(usual_ns.saturating_mul(UNUSUAL_RATIO));
            for place in own {
                ticks[place] = Some(if all[place].work_ns <= most_ns { Tick::Idle } else { Tick::MetWork });
            }
        }
    }
    ticks
}

/// Marks the ticks of the timers that run in the background.
pub fn mark(plan: &Plan, contents: &[Contents], parts: &[Activity], pauses: &mut [Vec<Pause>]) -> Meetings {
    let lanes = Vec::from_iter(parts.iter().flat_map(|own| own.events.lanes().map(move |lane| (own, lane))));
    let is_timer = |&lane: &usize| {
        keeps_ticking(lanes[lane].0.events, lane as LaneId, &pauses[lane], plan.lanes[lane].end)
    };
    let (timers, mut meetings) = (Vec::from_iter((0..lanes.len()).filter(is_timer)), Meetings::default());
    if timers.is_empty() {
        return meetings;
    }
    let starts = lanes.iter().map(|&(own, lane)| own.events.catalog[own.events.thread(lane)].start);
    let activations = Activations::of(plan, contents, pauses, &Vec::from_iter(starts));
    let (all, ticks) = (&activations.all, minor_ticks(&activations, &timers, pauses));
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
            if let Some(pause) = own.get_mut(place).filter(|pause| pause.end == tick.time && is_tick(pause)) {
                let cause = Cause::inferred(worker, Guess::new(GuessKind::Waker, true));
                pause.cause = Some(Cause { kind: TimeKind::IoAndSleep, ..cause });
            }
        }
    }
}
