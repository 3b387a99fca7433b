//! Giving all of a thread's running time a stack, and none of it two.
//!
//! The scheduler says how long a thread ran. A sample covers a period of that, and what stays uncovered is one of:
//!
//! - **Silent**: the timer fired and nothing came. For an ordinary user that means the thread was in the kernel.
//! - **Missed**: its samples were dropped or skipped, or its timer went to another thread. The thread's recent
//!   stacks stand for it, unless it is so long that they say nothing of it. Then it is `[unsampled]`.
//! - The rest of a period at the thread's end, which is treated as missed.
//!
//! A timer starts a whole period after its thread, so it would sample every short thread at the same point of its
//! life, or never. So a young thread's samples are held back, and if it ends young [`super::ShortThreads`] decides.

use super::accounting::{Accounting, Output};
use super::intervals::Intervals;
use crate::time::MILLISECOND;
use std::collections::VecDeque;
use std::ops::Range;
use taut_recording::{MetricId, Sample, StackId, StackQuality, ThreadId};

const YOUNG_PERIODS: u64 = 4;
/// The agent's timers fire at the kernel's tick, which can be as slow as 10 ms, and polled totals lag as much.
const TIMER_SLACK_NS: u64 = 20 * MILLISECOND;
/// A thread that has run this long in its own code without sampling itself has lost its timer.
const LOST_TIMER_NS: u64 = 50 * MILLISECOND;
const LONGEST_INFERRED_NS: u64 = 200 * MILLISECOND;
/// A longer stretch is written as several samples, so that each window has its part.
const GRAIN_NS: u64 = 10 * MILLISECOND;
/// A longer stretch gets larger grains, since a program that overwrites its rings can claim any length.
const MAX_GRAINS: u64 = 4096;
const RECENT_STACKS: usize = 16;
/// Steps of the golden ratio visit all parts of a range evenly, however few are made.
const GOLDEN_STEP: u32 = 0x9e37_79b9;

/// What took a sample.
#[derive(Clone, Copy, PartialEq)]
pub enum Sampler {
    /// The kernel's clock.
    Clock,
    /// The faster one that runs in bursts. Its samples have no weight of their own.
    Burst,
    /// The thread itself, in the agent.
    Agent,
}

#[derive(Clone, Copy)]
pub struct CpuSample {
    pub sampler: Sampler,
    pub time: u64,
    pub weight: u64,
    pub stack: StackId,
    pub quality: StackQuality,
}

/// Stacks that are taken in turn to stand for time that has none.
#[derive(Default)]
pub(super) struct Profile {
    pub stacks: VecDeque<(StackId, StackQuality)>,
    turns: u32,
}

impl Profile {
    pub fn add(&mut self, stack: (StackId, StackQuality), most: usize) {
        self.stacks.drain(..(self.stacks.len() + 1).saturating_sub(most));
        self.stacks.push_back(stack);
    }

    /// With its last `count` stacks in place of all that were sampled. Only the kernel's share needs more to go by.
    fn nearest(&self, count: usize) -> Self {
        let is_sampled = |&(_, quality): &(StackId, StackQuality)| quality != StackQuality::Absent;
        let mut nearest = self.stacks.iter().copied().rev().filter(is_sampled).take(count).cycle();
        let replace = |&stack| if is_sampled(&stack) { nearest.next().unwrap_or(stack) } else { stack };
        Self { stacks: self.stacks.iter().map(replace).collect(), turns: self.turns }
    }

    fn next(&mut self) -> Option<(StackId, StackQuality)> {
        self.turns = self.turns.wrapping_add(GOLDEN_STEP);
        let (stack, quality) = *self.stacks.get((self.turns as usize * self.stacks.len()) >> 32)?;
        Some((stack, if quality == StackQuality::Whole { StackQuality::Inferred } else { quality }))
    }
}

pub struct CpuTime {
    thread: ThreadId,
    life_ns: u64,
    uncovered: Intervals,
    /// Three parts of the uncovered time: time whose samples were missed, time that switches took, and time whose
    /// samples wait to be unwound.
    missed_ns: u64,
    switching_ns: u64,
    deferred_ns: u64,
    /// Its running time since its latest sample.
    since_sample_ns: u64,
    /// By their numbers modulo 128. A thread has a timer for each CPU.
    cpus_used: u128,
    in_timers_ns: u64,
    /// Samples of a young thread, and ones whose running time has not been polled yet.
    held: VecDeque<CpuSample>,
    held_ns: u64,
    is_young: bool,
    recent: Profile,
    /// Running time in bursts, less a period for each of their samples.
    burst_silence_ns: i64,
    has_new_burst_timer: bool,
    /// How much of its life the agent's timer ran for, once that has stopped.
    pub timed_ns: u64,
    /// So the kernel's samples of it are not used.
    pub samples_itself: bool,
    /// Its process has Python, whose frames are only in the samples that a thread takes itself.
    pub may_run_python: bool,
    /// No switch record tells of it, and the kernel takes no sample of it.
    pub is_polled: bool,
}

fn overlap(a: &Range<u64>, b: &Range<u64>) -> u64 {
    a.end.min(b.end).saturating_sub(a.start.max(b.start))
}

fn period_ns(accounting: &Accounting) -> u64 {
    accounting.period_ns.unwrap_or(GRAIN_NS)
}

fn longest_inferred_ns(accounting: &Accounting) -> u64 {
    LONGEST_INFERRED_NS.max(2 * YOUNG_PERIODS * period_ns(accounting))
}

impl CpuTime {
    pub fn new(thread: ThreadId, is_polled: bool) -> Self {
        Self {
            thread,
            life_ns: 0,
            uncovered: Intervals::default(),
            missed_ns: 0,
            switching_ns: 0,
            deferred_ns: 0,
            since_sample_ns: 0,
            cpus_used: 0,
            in_timers_ns: 0,
            held: VecDeque::new(),
            held_ns: 0,
            is_young: true,
            recent: Profile { stacks: VecDeque::new(), turns: thread.0.wrapping_mul(GOLDEN_STEP) },
            burst_silence_ns: 0,
            has_new_burst_timer: false,
            timed_ns: u64::MAX,
            samples_itself: false,
            may_run_python: false,
            is_polled,
        }
    }

    pub(super) fn life_ns(&self) -> u64 {
        self.life_ns
    }

    pub(super) fn uncovered_ns(&self) -> u64 {
        self.uncovered.total_ns()
    }

    /// The time and the weight of each.
    pub(super) fn held_samples(&self) -> Vec<(u64, u64)> {
        self.held.iter().map(|held| (held.time, held.weight)).collect()
    }

    /// Running time that the thread's own samples prove, and that has not been seen yet.
    pub fn unseen_ns(&self) -> u64 {
        self.held_ns.saturating_sub(self.uncovered.total_ns())
    }

    pub fn run(&mut self, stretch: Range<u64>, cpu: u32, accounting: &mut Accounting, out: &mut impl Output) {
        let (ns, period_ns) = (stretch.end - stretch.start, period_ns(accounting));
        self.uncovered.add(stretch.start, stretch.end);
        self.life_ns += ns;
        self.since_sample_ns += ns;
        accounting.uncovered_ns += ns;
        if self.is_polled || accounting.period_ns.is_none() {
            self.missed_ns += ns;
        } else {
            let unsampled_ns = accounting.cpus.get(&cpu).map_or(0, |cpu| overlap(&stretch, &cpu.unsampled));
            self.missed_ns += unsampled_ns;
            self.burst_silence_ns +=
                overlap(&stretch, &accounting.burst.0).saturating_sub(unsampled_ns) as i64;
            self.cpus_used |= 1 << (cpu % 128);
            let in_timers_ns = self.life_ns.min(u64::from(self.cpus_used.count_ones()) * period_ns);
            accounting.in_timers_ns += in_timers_ns;
            accounting.in_timers_ns -= std::mem::replace(&mut self.in_timers_ns, in_timers_ns);
        }
        let first_own_sample_ns =
            if self.may_run_python && !self.samples_itself { TIMER_SLACK_NS } else { 0 };
        self.is_young &= self.life_ns < first_own_sample_ns.max(YOUNG_PERIODS * period_ns);
        if !self.is_young {
            self.release(stretch.end, accounting, out);
        }
        // A thread that samples itself tells at the end of a long system call where that was made.
        if !self.is_young && !self.samples_itself {
            if !self.may_begin_sampling_itself() {
                self.write_kernel_time(period_ns, accounting, out);
            }
            if self.missed_ns.saturating_sub(self.deferred_ns + self.held_ns)
                > longest_inferred_ns(accounting)
            {
                self.write_missed(self.missed_ns, TIMER_SLACK_NS, 0, accounting, out);
            }
        }
    }

    /// On a busy machine, a long system call may begin before any tick has found the thread running.
    fn may_begin_sampling_itself(&self) -> bool {
        self.may_run_python && self.life_ns.saturating_sub(self.uncovered.total_ns()) < LOST_TIMER_NS
    }

    /// Its running time up to `time` is that of a switch, in which its timer stands still.
    pub fn begin_with_switch(&mut self, ns: u64, time: u64, accounting: &Accounting) {
        self.burst_silence_ns -=
            if self.is_young { overlap(&(time - ns..time), &accounting.burst.0) as i64 } else { 0 };
        self.switching_ns += ns;
    }

    /// A sample was due, and is not to be had.
    pub fn miss(&mut self, ns: u64) {
        self.missed_ns = self.missed_ns.saturating_add(ns).min(self.uncovered.total_ns());
    }

    /// `before` is the thread that it takes over from directly. The two may then have each other's timers, and if this
    /// one is short, what had run of the other's ends with it.
    pub fn take_cpu(&mut self, mut before: Option<&mut Self>, time: u64, accounting: &Accounting) {
        if let Some(before) = before.as_mut().filter(|_| self.life_ns < period_ns(accounting)) {
            before.miss(period_ns(accounting));
        }
        // A new timer is silent for a whole period, and not for half of one. So its first sample counts for more.
        let (burst, burst_period_ns) = &accounting.burst;
        match before {
            _ if self.life_ns > 0 || !burst.contains(&time) => {}
            Some(before) => before.burst_silence_ns -= *burst_period_ns as i64 / 2,
            None => self.has_new_burst_timer = true,
        }
    }

    /// Whether a sample is of any use, which is known before it is unwound.
    pub fn wants(&mut self, sampler: Sampler, is_in_kernel: bool) -> bool {
        match sampler {
            Sampler::Agent => true,
            Sampler::Burst => !self.samples_itself && (self.is_young || self.missed_ns > 0),
            Sampler::Clock => {
                self.samples_itself &= is_in_kernel || self.uncovered.total_ns() < LOST_TIMER_NS;
                !self.samples_itself
            }
        }
    }

    /// Keeps running time for a sample that cannot be unwound yet, until it is called with `false`.
    pub fn set_deferred(&mut self, weight: u64, is_deferred: bool) {
        self.deferred_ns = if is_deferred {
            self.deferred_ns.saturating_add(weight.min(u32::MAX.into()))
        } else {
            self.deferred_ns.saturating_sub(weight)
        };
    }

    /// From now on the kernel's samples are not used, nor those of them that are held or remembered.
    pub fn begin_sampling_itself(&mut self) {
        if !std::mem::replace(&mut self.samples_itself, true) {
            self.held.retain(|held| held.sampler == Sampler::Agent);
            self.recent.stacks.clear();
            self.held_ns = self.held.iter().map(|held| held.weight).sum();
        }
    }

    /// `known_until` is the time up to which its running is known.
    pub fn take(
        &mut self,
        sample: CpuSample,
        known_until: u64,
        accounting: &mut Accounting,
        out: &mut impl Output,
    ) {
        // The program can write any weight into its ring.
        let weight = match sample.sampler {
            Sampler::Agent => sample
                .weight
                .min(self.uncovered.total_ns() + sample.time.saturating_sub(known_until) + TIMER_SLACK_NS),
            _ => sample.weight,
        };
        self.held.push_back(CpuSample { weight, ..sample });
        self.since_sample_ns = 0;
        self.held_ns = self.held_ns.saturating_add(weight);
        if !self.is_young {
            self.release(known_until, accounting, out);
        }
    }

    /// `stack` is none if it was not wanted.
    pub fn take_from_burst(
        &mut self,
        stack: Option<(StackId, StackQuality)>,
        accounting: &mut Accounting,
        out: &mut impl Output,
    ) {
        let burst_period_ns = accounting.burst.1.max(1) as i64;
        self.burst_silence_ns -= burst_period_ns;
        let Some(stack) = stack else { return self.burst_silence_ns = 0 };
        if self.is_young {
            let most = (YOUNG_PERIODS * period_ns(accounting)) as i64 / burst_period_ns;
            if std::mem::take(&mut self.has_new_burst_timer) && self.burst_silence_ns < burst_period_ns / 2 {
                self.burst_silence_ns -= burst_period_ns / 2;
                self.recent.stacks.extend(self.thread.0.is_multiple_of(2).then_some(stack));
            }
            return self.recent.add(stack, most as usize);
        }
        let silent = (self.burst_silence_ns + burst_period_ns / 2).max(0) / burst_period_ns;
        self.burst_silence_ns -= silent * burst_period_ns;
        for _ in (0..silent).take(if accounting.is_blind_to_kernel { RECENT_STACKS } else { 0 }) {
            self.recent.add((accounting.markers.kernel, StackQuality::Absent), RECENT_STACKS);
        }
        self.recent.add(stack, RECENT_STACKS);
        // The clock's next sample may be on its way.
        self.write_missed(self.missed_ns, period_ns(accounting), RECENT_STACKS, accounting, out);
    }

    fn release(&mut self, known_until: u64, accounting: &mut Accounting, out: &mut impl Output) {
        let mut has_released = false;
        while let Some(sample) = self.held.pop_front_if(|sample| {
            !self.is_polled
                || sample.weight <= self.uncovered.total_ns()
                || sample.time.saturating_add(TIMER_SLACK_NS) < known_until
        }) {
            self.held_ns = self.held_ns.saturating_sub(sample.weight);
            self.cover(sample, accounting, out);
            self.recent.add((sample.stack, sample.quality), RECENT_STACKS);
            has_released = true;
        }
        if has_released && (self.samples_itself || self.is_polled) {
            // A timer's samples weigh for all the time since it started, so what is left came before.
            self.write_missed(u64::MAX, TIMER_SLACK_NS, if self.is_polled { 0 } else { 2 }, accounting, out);
        } else if has_released {
            self.write_missed(self.missed_ns, 0, 2, accounting, out);
            if !self.may_begin_sampling_itself() {
                self.write_kernel_time(0, accounting, out);
            }
        }
    }

    fn cover(&mut self, sample: CpuSample, accounting: &mut Accounting, out: &mut impl Output) {
        let CpuSample { sampler, time, weight, stack, quality } = sample;
        if sampler == Sampler::Agent && weight > TIMER_SLACK_NS.max(2 * period_ns(accounting)) {
            return self.write_oldest(weight, GRAIN_NS, || (stack, quality), accounting, out);
        }
        let own_ns = self.uncovered.drop_newest(weight);
        accounting.uncovered_ns -= own_ns;
        // The sum of all samples never passes that of all running time.
        let wanted_ns =
            accounting.overclaimed_ns + if sampler == Sampler::Clock { weight - own_ns } else { 0 };
        let before_ns =
            std::mem::replace(&mut accounting.overclaimed_ns, wanted_ns.min(accounting.uncovered_ns));
        let weight = own_ns + accounting.overclaimed_ns - before_ns;
        if weight > 0 {
            out.sample(&Sample { thread: self.thread, time, stack, metric: MetricId::CPU, weight, quality });
        }
        self.shrink_parts();
    }

    fn shrink_parts(&mut self) {
        self.missed_ns = self.missed_ns.min(self.uncovered.total_ns());
        self.switching_ns = self.switching_ns.min(self.uncovered.total_ns());
    }

    /// Writes whole periods of silence. `unfired_ns` may yet bring a sample.
    fn write_kernel_time(&mut self, unfired_ns: u64, accounting: &mut Accounting, out: &mut impl Output) {
        let period_ns = period_ns(accounting);
        let on_other_cpus_ns = u64::from(self.cpus_used.count_ones().saturating_sub(1)) * period_ns / 2;
        let explained_ns = self.missed_ns + self.deferred_ns + self.held_ns + on_other_cpus_ns + unfired_ns;
        let silent_ns = self.uncovered.total_ns().saturating_sub(explained_ns);
        // A sample comes a little before or after its time.
        let silent_ns = silent_ns.min((silent_ns + period_ns / 8) / period_ns * period_ns);
        let silent_ns = silent_ns - self.cancel_overclaimed(silent_ns, accounting);
        let certain_ns = accounting.uncovered_ns.saturating_sub(accounting.in_timers_ns);
        if silent_ns == 0 || certain_ns < silent_ns.min(period_ns) {
            return;
        }
        let silent_ns = silent_ns.min(certain_ns);
        let kernel_ns =
            if accounting.is_blind_to_kernel { silent_ns } else { silent_ns.min(self.switching_ns) };
        let kernel = (accounting.markers.kernel, StackQuality::Absent);
        self.switching_ns = self.switching_ns.saturating_sub(kernel_ns);
        self.write_oldest(kernel_ns, GRAIN_NS.max(period_ns), || kernel, accounting, out);
        for _ in (0..(kernel_ns + period_ns / 2) / period_ns).take(RECENT_STACKS) {
            self.recent.add(kernel, RECENT_STACKS);
        }
        self.missed_ns += silent_ns - kernel_ns;
    }

    /// Writes up to `ns` with this many of the latest stacks, and leaves `kept_ns` uncovered.
    fn write_missed(
        &mut self,
        ns: u64,
        kept_ns: u64,
        stacks: usize,
        accounting: &mut Accounting,
        out: &mut impl Output,
    ) {
        let ns = ns.min(self.uncovered.total_ns().saturating_sub(kept_ns + self.deferred_ns + self.held_ns));
        if ns > 0 {
            self.missed_ns = self.missed_ns.saturating_sub(ns);
            let has_stacks = stacks > 0 && ns <= longest_inferred_ns(accounting);
            let mut nearest = if has_stacks { self.recent.nearest(stacks) } else { Profile::default() };
            self.infer(ns, &mut nearest, accounting, out);
            self.recent.turns = nearest.turns;
        }
    }

    /// Writes the time that no timer could have sampled: that before the agent's started, and after it stopped.
    fn write_unsampleable(&mut self, accounting: &mut Accounting, out: &mut impl Output) {
        let (ns, stack) = (self.life_ns.saturating_sub(self.timed_ns), accounting.markers.unsampled);
        self.write_oldest(ns, GRAIN_NS, || (stack, StackQuality::Absent), accounting, out);
    }

    fn infer(&mut self, ns: u64, profile: &mut Profile, accounting: &mut Accounting, out: &mut impl Output) {
        let ns = ns - self.cancel_overclaimed(ns, accounting);
        let unsampled = (accounting.markers.unsampled, StackQuality::Absent);
        let grain_ns = period_ns(accounting).max(if profile.stacks.is_empty() { GRAIN_NS } else { 0 });
        self.write_oldest(ns, grain_ns, || profile.next().unwrap_or(unsampled), accounting, out);
    }

    /// Returns how much of `ns` needs no sample, since others have weighed for it.
    fn cancel_overclaimed(&mut self, ns: u64, accounting: &mut Accounting) -> u64 {
        let cancelled_ns = ns.min(accounting.overclaimed_ns);
        self.uncovered.take_oldest(cancelled_ns, u64::MAX, |_, _| ());
        accounting.overclaimed_ns -= cancelled_ns;
        accounting.uncovered_ns -= cancelled_ns;
        self.shrink_parts();
        cancelled_ns
    }

    fn write_oldest(
        &mut self,
        ns: u64,
        grain_ns: u64,
        mut next_stack: impl FnMut() -> (StackId, StackQuality),
        accounting: &mut Accounting,
        out: &mut impl Output,
    ) {
        // The sum of all samples never passes that of all running time.
        let ns = ns.min(self.uncovered.total_ns());
        let spare_ns = accounting.uncovered_ns - accounting.overclaimed_ns;
        let ns = ns - self.cancel_overclaimed(ns.saturating_sub(spare_ns), accounting);
        self.uncovered.take_oldest(ns, grain_ns.max(ns / MAX_GRAINS), |time, weight| {
            let (stack, quality) = next_stack();
            out.sample(&Sample { thread: self.thread, time, stack, metric: MetricId::CPU, weight, quality });
        });
        accounting.uncovered_ns -= ns;
        self.shrink_parts();
    }

    /// Writes the samples that are held only because the thread is young.
    pub fn checkpoint(&mut self, known_until: u64, accounting: &mut Accounting, out: &mut impl Output) {
        if !self.held.is_empty() {
            self.is_young = false;
            self.release(known_until, accounting, out);
        }
    }

    /// Writes all that is uncovered, by the thread's own samples.
    pub fn settle(&mut self, accounting: &mut Accounting, out: &mut impl Output) {
        (self.is_young, self.deferred_ns) = (false, 0);
        self.release(u64::MAX, accounting, out);
        if !self.samples_itself {
            let in_timers_ns = std::mem::take(&mut accounting.in_timers_ns);
            self.write_kernel_time(0, accounting, out);
            accounting.in_timers_ns = in_timers_ns;
        }
        self.write_unsampleable(accounting, out);
        // What was left in the timers of other CPUs may be from any part of its life.
        self.write_missed(u64::MAX, self.since_sample_ns, usize::MAX, accounting, out);
        let stacks = if self.life_ns < YOUNG_PERIODS * period_ns(accounting) { usize::MAX } else { 1 };
        self.write_missed(u64::MAX, 0, stacks, accounting, out);
    }

    pub fn exec(&mut self, accounting: &mut Accounting, out: &mut impl Output) {
        if !self.is_young {
            self.settle(accounting, out);
            self.recent.stacks.clear();
        }
        (self.samples_itself, self.may_run_python) = (false, false);
    }

    /// For a thread that has ended: its timers are gone.
    pub(super) fn stop_timers(&mut self, accounting: &mut Accounting) {
        accounting.in_timers_ns -= std::mem::take(&mut self.in_timers_ns);
    }

    /// Whether its own samples say too little of it, so that those of similar threads are better.
    pub(super) fn lacks_samples(&self, accounting: &Accounting) -> bool {
        self.is_young
            || self.recent.stacks.is_empty()
                && self.held.is_empty()
                && self.uncovered.total_ns() <= longest_inferred_ns(accounting)
    }

    pub(super) fn is_sampled_at_ticks(&self) -> bool {
        self.may_run_python || self.is_polled
    }

    /// Its stacks at moments that have nothing to do with its age, and its time in bursts that had none.
    pub(super) fn evidence(&self) -> (Vec<(StackId, StackQuality)>, i64) {
        // A checkpoint ends a thread's youth early, and the kernel's samples of it then still have no Python frames.
        let is_young =
            self.is_young || self.may_run_python && !self.samples_itself && self.life_ns < TIMER_SLACK_NS;
        if is_young && self.is_sampled_at_ticks() {
            let own = self.held.iter().filter(|held| held.sampler == Sampler::Agent);
            (own.map(|held| (held.stack, held.quality)).collect(), 0)
        } else {
            (
                self.recent.stacks.iter().copied().collect(),
                if self.is_young { self.burst_silence_ns } else { 0 },
            )
        }
    }

    pub(super) fn settle_like(
        &mut self,
        others: &mut Profile,
        accounting: &mut Accounting,
        out: &mut impl Output,
    ) {
        let kernel = (accounting.markers.kernel, StackQuality::Absent);
        self.write_oldest(self.switching_ns, GRAIN_NS, || kernel, accounting, out);
        self.write_unsampleable(accounting, out);
        self.infer(self.uncovered.total_ns(), others, accounting, out);
    }
}
