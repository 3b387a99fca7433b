//! One thread's states, each of which goes to the account that gives it a stack.

use super::accounting::{Accounting, Output};
use super::cpu_time::{CpuSample, CpuTime};
use super::storms::Storms;
use super::wait_time::{Caught, WaitTime};
use crate::input::SchedStat;
use taut_recording::{Activity, Event, StackId, StackQuality, State, ThreadId};

/// How far a thread's time has been laid out.
pub struct PolledProgress {
    pub until: u64,
    pub totals: SchedStat,
    /// The next totals include time from before Taut attached, so they only set the starting point.
    pub needs_baseline: bool,
}

pub struct ThreadTimes {
    thread: ThreadId,
    activity: Option<Activity>,
    cpu: u32,
    /// When the activity began, up to when it has been written, and up to when its running has been counted.
    began: u64,
    written: u64,
    counted: u64,
    /// In all, pauses of the recording included.
    running_ns: u64,
    /// Time that the kernel did not charge although the thread seemed to run. It is taken from what comes next.
    pub stolen_ns: u64,
    /// The stacks that were caught in the present wait, which share it evenly.
    wait_stacks: Vec<Caught>,
    /// Nothing is written while the recording is paused.
    is_paused: bool,
    pub cpu_time: CpuTime,
    wait_time: WaitTime,
    storms: Storms,
    pub polled: PolledProgress,
}

impl ThreadTimes {
    pub fn new(thread: ThreadId, time: u64, is_paused: bool, is_polled: bool) -> Self {
        Self {
            thread,
            activity: None,
            cpu: 0,
            began: time,
            written: time,
            counted: time,
            running_ns: 0,
            stolen_ns: 0,
            wait_stacks: Vec::new(),
            is_paused,
            cpu_time: CpuTime::new(thread, is_polled),
            wait_time: WaitTime::new(thread),
            storms: Storms::default(),
            polled: PolledProgress { until: time, totals: SchedStat::default(), needs_baseline: false },
        }
    }

    pub fn activity(&self) -> Option<Activity> {
        self.activity
    }

    pub fn is_running_on(&self, cpu: u32) -> bool {
        self.activity == Some(Activity::Running) && self.cpu == cpu && !self.is_polled()
    }

    pub fn is_paused(&self) -> bool {
        self.is_paused
    }

    pub fn is_polled(&self) -> bool {
        self.cpu_time.is_polled
    }

    /// No change of its state can be dated earlier.
    pub fn counted_until(&self) -> u64 {
        self.counted
    }

    /// As much of the time up to `time` as its state is known for.
    pub fn known_until(&self, time: u64) -> u64 {
        if self.is_polled() { self.polled.until } else { time }
    }

    pub fn running_ns_at(&self, time: u64) -> u64 {
        let uncounted_ns = self.known_until(time).saturating_sub(self.counted);
        self.running_ns + if self.activity == Some(Activity::Running) { uncounted_ns } else { 0 }
    }

    pub fn has_wait_stack(&self) -> bool {
        !self.wait_stacks.is_empty()
    }

    /// Whether polling the thread now could tell something.
    pub fn is_worth_polling(&self, accounting: &Accounting) -> bool {
        self.wait_stacks.is_empty()
            && (self.activity == Some(Activity::Blocked)
                || self.wait_time.missed_ns() > accounting.poll_gap_ns / 8)
    }

    /// Takes the stack only if the thread was in one and the same wait all the while that it was read.
    pub fn catch_waiting(&mut self, since: u64, stacks: &[StackId], quality: StackQuality) {
        if self.activity == Some(Activity::Blocked) && self.began <= since {
            self.wait_stacks = stacks.iter().map(|&stack| (stack, quality)).collect();
        }
    }

    pub fn change(
        &mut self,
        time: u64,
        activity: Option<Activity>,
        cpu: u32,
        accounting: &mut Accounting,
        out: &mut impl Output,
    ) {
        self.write_until(time, accounting, out);
        (self.activity, self.cpu, self.began) = (activity, cpu, self.written);
        self.wait_stacks.clear();
    }

    /// From `time` on its states come from the other source.
    pub fn set_polled(
        &mut self,
        is_polled: bool,
        time: u64,
        accounting: &mut Accounting,
        out: &mut impl Output,
    ) {
        self.write_until(self.known_until(time), accounting, out);
        self.cpu_time.is_polled = is_polled;
        self.polled = PolledProgress {
            until: self.written,
            totals: SchedStat { running_ns: self.running_ns, ..SchedStat::default() },
            needs_baseline: false,
        };
    }

    pub fn take_sample(&mut self, sample: CpuSample, accounting: &mut Accounting, out: &mut impl Output) {
        self.count_until(self.known_until(sample.time), accounting, out);
        self.cpu_time.take(sample, self.counted, accounting, out);
    }

    /// Writes what is known of its running up to `time`. A wait is written once, when it has ended, unless `cuts_waits`.
    pub fn checkpoint(
        &mut self,
        time: u64,
        cuts_waits: bool,
        accounting: &mut Accounting,
        out: &mut impl Output,
    ) {
        if cuts_waits || self.activity == Some(Activity::Running) {
            self.write_until(self.known_until(time), accounting, out);
        }
        self.storms.flush(out);
        self.cpu_time.checkpoint(self.known_until(time), accounting, out);
    }

    /// The wait that goes on at `time`, for a recording that stops there.
    pub fn open_wait(&self, time: u64, accounting: &Accounting) -> impl Iterator<Item = Event> + use<> {
        let state =
            self.state_until(self.known_until(time)).filter(|state| state.activity != Activity::Running);
        let blocked = state.filter(|state| state.activity == Activity::Blocked);
        let shares = blocked.iter().flat_map(|state| shares(state, &self.wait_stacks));
        let samples =
            Vec::from_iter(shares.map(|(times, caught)| self.wait_time.sample(times, caught, accounting)));
        state.map(Event::State).into_iter().chain(samples.into_iter().map(Event::Sample))
    }

    /// What is owed for the time before is settled first, so that none of it crosses the edge.
    pub fn set_paused(
        &mut self,
        is_paused: bool,
        time: u64,
        accounting: &mut Accounting,
        out: &mut impl Output,
    ) {
        self.write_until(self.known_until(time), accounting, out);
        self.storms.flush(out);
        self.wait_time.settle(accounting, out);
        self.cpu_time.settle(accounting, out);
        self.is_paused = is_paused;
    }

    /// Returns the account of its running time, which is yet to be settled.
    pub fn close(&mut self, time: u64, accounting: &mut Accounting, out: &mut impl Output) -> CpuTime {
        self.change(self.known_until(time), None, 0, accounting, out);
        self.storms.flush(out);
        self.wait_time.settle(accounting, out);
        let is_polled = self.is_polled();
        std::mem::replace(&mut self.cpu_time, CpuTime::new(self.thread, is_polled))
    }

    pub fn count_until(&mut self, time: u64, accounting: &mut Accounting, out: &mut impl Output) {
        if self.activity != Some(Activity::Running) || time <= self.counted {
            return;
        }
        if self.stolen_ns > 0 {
            let (stolen_ns, activity) = (self.stolen_ns.min(time - self.counted), Activity::Runnable);
            self.write_state(self.counted, out);
            self.stolen_ns -= stolen_ns;
            self.counted += stolen_ns;
            self.state_until(self.counted)
                .inspect(|&state| self.storms.write(&State { activity, ..state }, out));
            self.written = self.counted;
        }
        let stretch = std::mem::replace(&mut self.counted, time)..time;
        self.running_ns += stretch.end - stretch.start;
        if !self.is_paused {
            self.cpu_time.run(stretch, self.cpu, accounting, out);
        }
    }

    fn write_until(&mut self, time: u64, accounting: &mut Accounting, out: &mut impl Output) {
        let time = time.max(self.counted);
        self.count_until(time, accounting, out);
        if let Some(state) = self.write_state(time, out).filter(|state| state.activity == Activity::Blocked) {
            shares(&state, &self.wait_stacks)
                .for_each(|(times, caught)| self.wait_time.wait(times, caught, accounting, out));
        }
        self.counted = time;
    }

    fn write_state(&mut self, end: u64, out: &mut impl Output) -> Option<State> {
        let state = self.state_until(end).inspect(|state| self.storms.write(state, out));
        self.written = end;
        state
    }

    fn state_until(&self, end: u64) -> Option<State> {
        let activity = self.activity.filter(|_| end > self.written && !self.is_paused)?;
        let (thread, start, cpu, is_estimated) = (self.thread, self.written, self.cpu, self.is_polled());
        Some(State { thread, start, end, activity, cpu, is_estimated })
    }
}

/// A piece of the wait for each of its stacks, or all of it with none.
fn shares<'a>(
    wait: &State,
    stacks: &'a [Caught],
) -> impl Iterator<Item = ((u64, u64), Option<Caught>)> + use<'a> {
    let (start, length, count) = (wait.start, wait.end - wait.start, stacks.len().max(1) as u64);
    let edge = move |index: u64| start + length * index / count;
    (0..count)
        .map(move |index| ((edge(index), edge(index + 1)), stacks.get(index as usize).copied()))
        .filter(|((start, end), _)| start < end)
}
