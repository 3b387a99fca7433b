//! A thread that sleeps and polls waits for what it polls for. Its sleeps are no work that the job needs.

use super::activity::Activity;
use super::gather::{Contents, ThreadEvents};
use super::guesses::{Guess, GuessKind};
use super::pauses::{Cause, Pause};
use super::plan::{LaneId, Point, TimeKind};
use super::wait_reason::Reason;
use crate::intervals::Overlaps;
use rustc_hash::FxHashSet;
use std::ops::Range;

/// This many timeouts with next to no work between them are a loop that polls.
const POLLS: usize = 3;
/// Work between two timeouts is next to none if the timeout is this many times as long.
const IDLE_RATIO: u64 = 5;
/// Another thread that stops in more than one of this many polls says little by stopping in the last.
const RARE: usize = 4;
/// How many of a loop's earlier polls are compared with its last.
const COMPARED: usize = 32;

pub struct Poller<'a> {
    pub lane: LaneId,
    pub thread: &'a ThreadEvents,
    pub contents: &'a Contents,
    pub activity: &'a Activity<'a, 'a>,
    /// The times on this lane that other lanes wait for, in order.
    pub awaited: &'a [u64],
    /// Where the lane stops, and whether the window or another thread cut it off there.
    pub end: u64,
    pub is_cut_off: bool,
}

/// Timeouts with next to nothing between them: the places of the first and the last, and how many they are.
#[derive(Clone, Copy)]
struct Loop {
    first: usize,
    last: usize,
    polls: usize,
    /// The first pause after it that is not short.
    next: Option<usize>,
}

impl Poller<'_> {
    fn is_awaited(&self, (start, end): (u64, u64)) -> bool {
        self.awaited.get(self.awaited.partition_point(|&time| time < start)).is_some_and(|&time| time <= end)
    }

    /// Whether the thread did next to nothing from the end of a timeout until `time`, if it waited for `waited_ns`.
    fn is_idle(&self, timeout: &Pause, time: u64, waited_ns: u64) -> bool {
        let preempted = &self.contents.preempted;
        let later = &preempted[preempted.partition_point(|stretch| stretch.1 <= timeout.end)..];
        let off_cpu_ns = waited_ns.saturating_add(Overlaps::new(later).with((timeout.end, time)));
        time.saturating_sub(timeout.end).saturating_sub(off_cpu_ns) < timeout.length() / IDLE_RATIO
    }

    /// The pause that the thread goes on to after a timeout. Waits for locks, and with `is_periodic` all short waits,
    /// are passed over.
    fn after(&self, pauses: &[Pause], timeout: usize, is_periodic: bool) -> Option<usize> {
        let (own, mut waited_ns) = (&pauses[timeout], 0);
        for (place, next) in pauses.iter().enumerate().skip(timeout + 1) {
            let is_quiet = is_periodic || !self.is_awaited((own.end, next.start));
            (!pauses[place - 1].leads_to_call && is_quiet && self.is_idle(own, next.start, waited_ns))
                .then_some(())?;
            let is_short = next.length() < own.length() / IDLE_RATIO && !next.is_timeout();
            let is_last = next.reason == Reason::Thread && next.length() > 0 && place == timeout + 1;
            if !(next.section.is_some() || is_short && (next.cause.is_none() || is_periodic && !is_last)) {
                return Some(place);
            }
            waited_ns += next.length();
        }
        None
    }

    fn loop_from(&self, pauses: &[Pause], first: usize, is_periodic: bool) -> Loop {
        let mut own = Loop { first, last: first, polls: 1, next: self.after(pauses, first, is_periodic) };
        while let Some(next) = own.next.filter(|&next| pauses[next].is_timeout()) {
            own =
                Loop { last: next, polls: own.polls + 1, next: self.after(pauses, next, is_periodic), ..own };
        }
        own
    }

    /// A wait that times out and begins again is one wait, once something ends it.
    fn until_woken(
        &self,
        pauses: &[Pause],
        own: Loop,
        guess: Option<Guess>,
    ) -> Option<(Range<usize>, Pause)> {
        let (first, (last, woken)) = (pauses[own.first], own.next.map(|next| (next, pauses[next]))?);
        let is_timed_wait =
            pauses[own.last].reason == Reason::Timed && woken.length() > 0 && woken.reason != Reason::Join;
        let cause = woken.cause.filter(|_| is_timed_wait)?;
        let is_same_kind = pauses[own.last]
            .call(self.thread)
            .zip(woken.call(self.thread))
            .is_none_or(|(timed, woken)| timed.object.kind == woken.object.kind);
        let cause = Some(Cause { guess: cause.guess.or(guess), ..cause });
        is_same_kind.then_some((own.first..last + 1, Pause { start: first.start, cause, ..woken }))
    }

    fn until_cut_off(&self, pauses: &[Pause], own: Loop) -> Option<(Range<usize>, Pause)> {
        let last = own.next.filter(|&next| pauses[next].cause.is_none()).unwrap_or(own.last);
        let merged = Pause { start: pauses[own.first].start, ..pauses[last] };
        (self.is_cut_off && merged.end >= self.end && last > own.first)
            .then_some((own.first..last + 1, merged))
    }

    /// What the last poll found: what the thread then read or reaped, or else what another thread or a GPU just did.
    fn found(&self, pauses: &[Pause], own: Loop) -> Option<Cause> {
        let (lane, activity, last) = (self.lane, self.activity, pauses[own.last]);
        let since = pauses[..own.last]
            .last()
            .map_or(last.start, |before| before.end)
            .max(last.start.saturating_sub(last.length() / IDLE_RATIO));
        let recorded = own.next.and_then(|next| pauses[next].cause.filter(|_| pauses[next].length() == 0));
        if let Some(cause) = recorded.filter(|cause| cause.point.time >= since) {
            return Some(cause);
        }
        let is_child = |stop: &Point| {
            let (events, thread) =
                (activity.events, &activity.events.catalog[activity.events.thread(stop.lane)]);
            thread.end == Some(stop.time)
                && events.catalog[thread.process].parent == Some(events.process(lane))
        };
        let stops = || activity.stops(lane, (since, last.end));
        // Another poller stops in every period, and so says nothing.
        let is_rare = |stop: &Point| {
            let earlier = Vec::from_iter(
                pauses[own.first..own.last].iter().filter(|pause| pause.is_timeout()).rev().take(COMPARED),
            );
            let is_there = |poll: &&&Pause| {
                activity.stops(lane, (poll.start, poll.end)).any(|other| other.lane == stop.lane)
            };
            earlier.iter().filter(is_there).count() * RARE <= earlier.len()
        };
        let is_near = |stop: &Point| activity.is_kin(lane, stop.lane) || is_child(stop);
        let guess = |is_likely| Guess::new(GuessKind::Polling, is_likely);
        let sure = || {
            stops()
                .filter(is_near)
                .take(RARE * 2)
                .find(is_rare)
                .map(|stop| (stop, guess(true).filter(|_| own.polls < POLLS)))
        };
        let likely = || {
            activity
                .last_gpu_end(lane, (since, last.end))
                .or_else(|| stops().find(is_near))
                .map(|stop| (stop, guess(true)))
        };
        let elsewhere = || stops().take(RARE * 2).find(is_rare).map(|stop| (stop, guess(true)));
        let working = || {
            activity
                .last_work(lane, (since, last.end))
                .map(|point| (point, guess(activity.is_kin(lane, point.lane))))
        };
        sure()
            .or_else(likely)
            .or_else(elsewhere)
            .or_else(working)
            .map(|(point, guess)| Cause::inferred(point, guess))
    }

    /// Replaces each loop with one pause.
    pub fn merge(&self, pauses: &[Pause]) -> Vec<Pause> {
        let asked_ns = |place: usize| {
            pauses[place].call(self.thread).map(|call| call.amount.saturating_add(50_000) / 100_000)
        };
        let (mut loops, mut place) = (Vec::new(), 0);
        while let Some(first) = (place..pauses.len()).find(|&place| pauses[place].is_timeout()) {
            loops.push(self.loop_from(pauses, first, false));
            place = loops[loops.len() - 1].last + 1;
        }
        let periods = FxHashSet::from_iter(
            loops.iter().filter(|own| own.polls >= POLLS).filter_map(|own| asked_ns(own.last)),
        );
        let (mut merged, mut copied, mut periodic_until) = (Vec::new(), 0, 0);
        for own in loops {
            if own.first < copied {
                continue;
            }
            // A periodic task, such as a heartbeat, that is told to stop. No thread needed all of its periods.
            let stopped = || {
                let may_be_periodic = own.first >= periodic_until && !pauses[own.first].is_background;
                let periodic = may_be_periodic.then(|| self.loop_from(pauses, own.first, true))?;
                periodic_until = periodic.last + 1;
                // If one of its own periods led to the wake-up, as a scheduler's last job does, they were needed.
                (periodic.last > own.last && !pauses[periodic.next?].follows_own_tick).then_some(())?;
                self.until_woken(pauses, periodic, Guess::new(GuessKind::Polling, true))
            };
            let polled = || {
                (own.polls >= POLLS || asked_ns(own.last).is_some_and(|asked| periods.contains(&asked)))
                    .then_some(())?;
                let (found, last) = (self.found(pauses, own)?, pauses[own.last]);
                // How late the last poll comes is chance. After a back-off, that is most of the loop.
                let is_coarse = last.length() > last.end.saturating_sub(pauses[own.first].start) / 2;
                let guess = Guess::new(GuessKind::Polling, true).filter(|_| is_coarse && own.polls >= POLLS);
                let cause = Some(Cause { kind: TimeKind::IoAndSleep, guess: found.guess.or(guess), ..found });
                Some((
                    own.first..own.last + 1,
                    Pause { start: pauses[own.first].start, cause, ..pauses[own.last] },
                ))
            };
            let found = self
                .until_woken(pauses, own, None)
                .or_else(stopped)
                .or_else(|| self.until_cut_off(pauses, own));
            if let Some((places, pause)) = found.or_else(polled) {
                merged.extend_from_slice(&pauses[copied..places.start]);
                merged.push(pause);
                copied = places.end;
            }
        }
        merged.extend_from_slice(&pauses[copied..]);
        merged
    }
}
