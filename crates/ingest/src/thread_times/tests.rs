//! The accounts against a model of the kernel, in which the true answers are known and no clock runs.

use super::*;
use crate::time::MILLISECOND;
use taut_recording::{Activity, MetricId, Sample, StackId, StackQuality, State, ThreadId};

const PERIOD_NS: u64 = MILLISECOND;
const BURST_PERIOD_NS: u64 = PERIOD_NS / 16;
const STEP_NS: u64 = 2_000;
const KERNEL: StackId = StackId(0);
const UNSAMPLED: StackId = StackId(1);
const UNKNOWN: StackId = StackId(2);
const HEAVY: StackId = StackId(3);
const LIGHT: StackId = StackId(4);

#[derive(Default)]
struct Written {
    states: Vec<State>,
    samples: Vec<Sample>,
}

impl Output for Written {
    fn state(&mut self, state: &State) {
        self.states.push(*state);
    }

    fn sample(&mut self, sample: &Sample) {
        self.samples.push(*sample);
    }
}

impl Written {
    fn weight(&self, metric: MetricId, has: impl Fn(&Sample) -> bool) -> u64 {
        self.samples
            .iter()
            .filter(|sample| sample.metric == metric && has(sample))
            .map(|sample| sample.weight)
            .sum()
    }

    fn time(&self, activity: Activity) -> u64 {
        self.states
            .iter()
            .filter(|state| state.activity == activity)
            .map(|state| state.end - state.start)
            .sum()
    }
}

/// One CPU, as an ordinary user sees it.
struct Machine {
    now: u64,
    accounting: Accounting,
    threads: Vec<ThreadTimes>,
    /// By thread: how far its two timers have run.
    timers: Vec<[u64; 2]>,
    /// Or each switch goes by way of another program.
    exchanges_timers: bool,
    running: Option<usize>,
    short_threads: ShortThreads,
    truth: [u64; 5],
    written: Written,
    random: fastrand::Rng,
}

impl Machine {
    fn new(exchanges_timers: bool) -> Self {
        let markers = MarkerStacks { kernel: KERNEL, unsampled: UNSAMPLED, unknown: UNKNOWN };
        Self {
            now: 0,
            accounting: Accounting::new(markers, Some(PERIOD_NS), true),
            threads: Vec::new(),
            timers: Vec::new(),
            exchanges_timers,
            running: None,
            short_threads: ShortThreads::default(),
            truth: [0; 5],
            written: Written::default(),
            random: fastrand::Rng::with_seed(7),
        }
    }

    fn spawn(&mut self) -> usize {
        self.threads.push(ThreadTimes::new(ThreadId(self.threads.len() as u32), self.now, false, false));
        self.timers.push([0; 2]);
        self.threads.len() - 1
    }

    fn switch_to(&mut self, next: usize) {
        let (accounting, written) = (&mut self.accounting, &mut self.written);
        let before = self.running.replace(next).filter(|&before| before != next);
        if let Some(before) = before {
            self.threads[before].change(self.now, Some(Activity::Runnable), 0, accounting, written);
            self.timers.swap(before, if self.exchanges_timers { next } else { before });
        }
        self.threads[next].change(self.now, Some(Activity::Running), 0, accounting, written);
        match before.filter(|_| self.exchanges_timers) {
            Some(before) => {
                let [before, next] = self.threads.get_disjoint_mut([before, next]).unwrap();
                next.cpu_time.take_cpu(Some(&mut before.cpu_time), self.now, accounting);
            }
            None => self.threads[next].cpu_time.take_cpu(None, self.now, accounting),
        }
    }

    fn run(&mut self, stack: StackId, ns: u64) {
        let thread = self.running.unwrap();
        for _ in 0..ns / STEP_NS {
            self.now += STEP_NS;
            self.truth[stack.0 as usize] += STEP_NS;
            let (time, times, accounting) = (self.now, &mut self.threads[thread], &mut self.accounting);
            let [clock, fast] = &mut self.timers[thread];
            let is_seen = stack != KERNEL && !accounting.cpu(0).unsampled.contains(&time);
            *clock += STEP_NS;
            if *clock >= PERIOD_NS && std::mem::take(clock) > 0 && is_seen {
                let sample = CpuSample {
                    sampler: Sampler::Clock,
                    time,
                    weight: PERIOD_NS,
                    stack,
                    quality: StackQuality::Whole,
                };
                times.take_sample(sample, accounting, &mut self.written);
            }
            *fast += if accounting.burst.0.contains(&time) { STEP_NS } else { 0 };
            if *fast >= BURST_PERIOD_NS {
                *fast -= BURST_PERIOD_NS;
                times.count_until(time, accounting, &mut self.written);
                let stack =
                    times.cpu_time.wants(Sampler::Burst, false).then_some((stack, StackQuality::Whole));
                is_seen.then(|| times.cpu_time.take_from_burst(stack, accounting, &mut self.written));
            }
        }
    }

    /// Work of these shares in percent, in small random pieces.
    fn run_mixed(&mut self, shares: [(StackId, u64); 3], ns: u64) {
        for _ in 0..ns / (5 * STEP_NS) {
            let mut draw = self.random.u64(0..100);
            let drawn =
                shares.iter().find(|(_, share)| draw.checked_sub(*share).map(|rest| draw = rest).is_none());
            self.run(drawn.unwrap().0, 5 * STEP_NS);
        }
    }

    fn end(&mut self, thread: usize) {
        self.running.take_if(|running| *running == thread);
        let cpu_time = self.threads[thread].close(self.now, &mut self.accounting, &mut self.written);
        self.short_threads.take(cpu_time, None, &mut self.accounting, &mut self.written);
    }

    fn finish(&mut self) {
        (0..self.threads.len()).for_each(|thread| {
            self.threads[thread].activity().inspect(|_| self.end(thread));
        });
        self.short_threads.settle(&mut self.accounting, &mut self.written);
        assert_eq!(self.written.weight(MetricId::CPU, |_| true), self.written.time(Activity::Running));
    }

    fn share(&self, stack: StackId) -> f64 {
        self.written.weight(MetricId::CPU, |sample| sample.stack == stack) as f64 / self.now as f64 * 100.0
    }

    #[track_caller]
    fn assert_shares_within(&mut self, points: f64) {
        self.finish();
        for stack in [KERNEL, UNSAMPLED, HEAVY, LIGHT] {
            let (found, truth) =
                (self.share(stack), self.truth[stack.0 as usize] as f64 / self.now as f64 * 100.0);
            assert!((found - truth).abs() <= points, "{stack:?} has {found:.1}% in place of {truth:.1}%");
        }
    }
}

#[test]
fn silence_is_the_kernels_however_threads_take_turns() {
    for (threads, slice_ns) in [(1, 3_000_000), (2, 20_000), (2, 700_000), (50, 300_000), (100, 3_000_000)] {
        for (exchanges_timers, kernel) in [(false, 0), (true, 0), (false, 30), (true, 30)] {
            let mut machine = Machine::new(exchanges_timers);
            (0..threads).for_each(|_| _ = machine.spawn());
            for thread in (0..threads).cycle().take(4_000_000_000 / slice_ns as usize) {
                machine.switch_to(thread);
                let ns = machine.random.u64(slice_ns / 2..slice_ns * 3 / 2);
                machine.run_mixed([(KERNEL, kernel), (HEAVY, 50), (LIGHT, 50 - kernel)], ns);
            }
            machine.assert_shares_within(2.5);
        }
    }
}

#[test]
fn shares_hold_when_most_samples_of_many_threads_are_dropped() {
    let mut machine = Machine::new(true);
    (0..300).for_each(|_| _ = machine.spawn());
    for thread in (0..300).cycle().take(3000) {
        if machine.now >= machine.accounting.cpu(0).unsampled.end {
            machine.accounting.cpu(0).unsampled =
                machine.now + 100 * MILLISECOND..machine.now + 501 * MILLISECOND;
        }
        machine.switch_to(thread);
        machine.run_mixed([(KERNEL, 0), (HEAVY, 75), (LIGHT, 25)], 3 * MILLISECOND);
    }
    machine.assert_shares_within(4.0);
}

#[test]
fn a_long_gap_is_unsampled_at_its_own_time() {
    let mut machine = Machine::new(false);
    let gap = 500 * MILLISECOND..2500 * MILLISECOND;
    machine.accounting.cpu(0).unsampled = gap.clone();
    let thread = machine.spawn();
    machine.switch_to(thread);
    machine.run(HEAVY, 3000 * MILLISECOND);
    machine.finish();
    let in_gap = machine
        .written
        .weight(MetricId::CPU, |sample| sample.stack == UNSAMPLED && gap.contains(&sample.time));
    assert!(in_gap >= 1950 * MILLISECOND && machine.share(KERNEL) == 0.0, "{in_gap}");
}

#[test]
fn short_threads_and_their_creator_get_their_shares_from_bursts() {
    for (exchanges_timers, scale) in [(false, 1), (true, 1), (false, 3), (true, 5)] {
        let mut machine = Machine::new(exchanges_timers);
        let creator = machine.spawn();
        for _ in 0..2000 {
            if machine.now >= machine.accounting.burst.0.end {
                let start = machine.now + machine.random.u64(0..40 * MILLISECOND);
                machine.accounting.burst = (start..start + 4 * MILLISECOND, BURST_PERIOD_NS);
            }
            machine.switch_to(creator);
            let ns = machine.random.u64(150_000..250_000);
            machine.run_mixed([(KERNEL, 20), (LIGHT, 80), (HEAVY, 0)], ns);
            let worker = machine.spawn();
            machine.switch_to(worker);
            for (stack, ns) in [(HEAVY, 250_000), (KERNEL, 100_000), (LIGHT, 150_000)] {
                let ns = machine.random.u64(ns * 9 / 10..ns * 11 / 10);
                machine.run(stack, scale * ns);
            }
            machine.end(worker);
        }
        machine.assert_shares_within(4.5);
    }
}

#[test]
fn a_long_system_call_of_a_thread_that_samples_itself_counts_once_and_at_its_time() {
    let mut machine = Machine::new(false);
    let thread = machine.spawn();
    machine.switch_to(thread);
    let Machine { threads, accounting, written, .. } = &mut machine;
    threads[thread].cpu_time.begin_sampling_itself();
    threads[thread].checkpoint(400 * MILLISECOND, false, accounting, written);
    for (time, weight, stack) in [(600, 600, HEAVY), (604, 4, LIGHT)] {
        let (time, weight, quality) = (time * MILLISECOND, weight * MILLISECOND, StackQuality::Whole);
        threads[thread].take_sample(
            CpuSample { sampler: Sampler::Agent, time, weight, stack, quality },
            accounting,
            written,
        );
    }
    machine.now = 604 * MILLISECOND;
    machine.finish();
    let early = |sample: &Sample| sample.stack == HEAVY && sample.time <= 300 * MILLISECOND;
    assert_eq!(machine.written.weight(MetricId::CPU, early), 300 * MILLISECOND);
}

#[test]
fn a_long_system_call_before_pythons_first_sample_keeps_its_caller() {
    let mut machine = Machine::new(false);
    let thread = machine.spawn();
    machine.threads[thread].cpu_time.may_run_python = true;
    machine.switch_to(thread);
    machine.run(LIGHT, 2 * MILLISECOND);
    machine.run(KERNEL, 400 * MILLISECOND);
    let Machine { threads, accounting, written, now, .. } = &mut machine;
    threads[thread].checkpoint(300 * MILLISECOND, false, accounting, written);
    threads[thread].cpu_time.begin_sampling_itself();
    let (sampler, quality) = (Sampler::Agent, StackQuality::Whole);
    let at_return = CpuSample { sampler, time: *now, weight: 400 * MILLISECOND, stack: HEAVY, quality };
    threads[thread].take_sample(at_return, accounting, written);
    machine.finish();
    assert!(machine.share(HEAVY) > 99.0 && machine.share(KERNEL) == 0.0, "{}", machine.share(HEAVY));
}

#[test]
fn short_python_threads_pool_only_their_own_samples_however_few() {
    for sampled_one_in in [3, 100] {
        let mut machine = Machine::new(false);
        machine.accounting.burst = (0..u64::MAX, BURST_PERIOD_NS);
        for number in 0..300 {
            let thread = machine.spawn();
            machine.threads[thread].cpu_time.may_run_python = true;
            machine.switch_to(thread);
            // The kernel sees `LIGHT` where the thread itself sees `HEAVY`.
            machine.run(LIGHT, 1_200_000);
            let Machine { threads, accounting, written, now, .. } = &mut machine;
            if number % sampled_one_in == 0 {
                threads[thread].cpu_time.begin_sampling_itself();
                let (sampler, quality) = (Sampler::Agent, StackQuality::Whole);
                let own = CpuSample { sampler, time: *now, weight: PERIOD_NS, stack: HEAVY, quality };
                threads[thread].take_sample(own, accounting, written);
            }
            if number % 50 == 1 {
                threads[thread].checkpoint(*now, false, accounting, written);
            }
            machine.end(thread);
        }
        machine.finish();
        assert!(machine.share(HEAVY) > 97.0, "{} of one in {sampled_one_in}", machine.share(HEAVY));
    }
}

#[test]
fn missed_waits_keep_their_dates_and_take_only_the_stacks_of_similar_ones() {
    let mut machine = Machine::new(false);
    let thread = machine.spawn();
    let Machine { threads, accounting, written, .. } = &mut machine;
    let (times, mut now) = (&mut threads[thread], 0);
    let mut wait = |ns, stack: Option<StackId>, times: &mut ThreadTimes| {
        times.change(now, Some(Activity::Blocked), 0, accounting, written);
        stack.inspect(|&stack| times.catch_waiting(now, &[stack], StackQuality::Whole));
        times.checkpoint(now + ns / 2, false, accounting, written);
        times.change(now + ns, Some(Activity::Running), 0, accounting, written);
        now += ns + 10_000;
    };
    for turn in 0..100 {
        wait(90_000, None, times);
        wait(1_890_000, (turn % 5 == 0).then_some(LIGHT), times);
    }
    wait(1000 * MILLISECOND, Some(HEAVY), times);
    machine.now = 5000 * MILLISECOND;
    machine.finish();
    let written = &machine.written;
    let of = |stack| {
        written.weight(MetricId::BLOCKED, |sample| sample.stack == stack && sample.time <= 200 * MILLISECOND)
    };
    assert_eq!([of(UNKNOWN), of(LIGHT)], [9 * MILLISECOND, 189 * MILLISECOND]);
    assert_eq!(written.samples.iter().filter(|sample| sample.stack == HEAVY).count(), 1);
    assert_eq!(written.states.iter().filter(|state| state.activity == Activity::Blocked).count(), 201);
    assert_eq!(written.weight(MetricId::BLOCKED, |_| true), written.time(Activity::Blocked));
}

#[test]
fn counted_time_follows_the_kernels_clock_through_switches_and_stolen_time() {
    for (unseen_ns, seen_ns) in [(20_000, 5_000), (0, 1_000_000)] {
        let (mut clock, mut charged_ns, mut counted_ns) = (ProcessClock::new(0), 0, 0);
        for _ in 0..100 {
            for _ in 0..10 * MILLISECOND / (unseen_ns + seen_ns) {
                (charged_ns, counted_ns) =
                    (charged_ns + unseen_ns + seen_ns * 9 / 10, counted_ns + clock.lead_ns + seen_ns);
                clock.count_switch(clock.lead_ns);
            }
            clock.compare(charged_ns, counted_ns, 4 * MILLISECOND);
            counted_ns -= clock.stolen_ns;
        }
        assert!(charged_ns.abs_diff(counted_ns) < charged_ns / 100, "{counted_ns} of {charged_ns}");
    }
}
