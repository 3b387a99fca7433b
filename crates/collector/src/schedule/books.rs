//! Accounting for all of a thread's time, so that what samples cannot see is still shown.
//!
//! **On a CPU.** The scheduler says how long a thread ran, and its samples claim part of that. An ordinary
//! user's timer is silent in the kernel, so what stays unclaimed was spent there.
//!
//! **Blocked.** The length of each wait is exact, but its stack is caught only if a look happens to fall
//! inside it. A long wait keeps its own stack. The missed short ones are pooled, and a short one that is
//! caught stands for its share of the pool. What no stack stands for is unknown.

use crate::clock::MILLISECOND;
use taut_recording::{Activity, MetricId, Sample, StackId, StackQuality, State, ThreadId, Writer};

/// What all threads' books share.
pub struct Ledger {
    /// Running time may stay unclaimed up to this, since the next sample is on its way.
    pub slack_ns: u64,
    /// For running time that samples passed over: the kernel, if they cannot see it.
    pub unclaimed: StackId,
    /// For threads that end between two samples.
    pub unsampled: StackId,
    pub unknown: StackId,
    /// The recent mean time between looks at blocked threads.
    pub look_gap_ns: u64,
    pub is_estimated: bool,
    /// What ended threads had left. The kernel's timer carries on from one thread to the next, so a short
    /// thread gets no sample or far too heavy a one, and only the sum over many is right.
    pub left_over_ns: i64,
}

impl Ledger {
    pub const FIRST_LOOK_GAP_NS: u64 = 10 * MILLISECOND;
    /// A timer in the agent fires at the kernel's tick, which can be as slow as 10 ms.
    pub const TIMER_SLACK_NS: u64 = 20 * MILLISECOND;
}

pub struct Books {
    thread: ThreadId,
    activity: Option<Activity>,
    cpu: u32,
    /// When the activity began, and up to when it has been written.
    began: u64,
    written: u64,
    unclaimed_ns: i64,
    unclaimed_until: u64,
    wait_stack: Option<(StackId, StackQuality)>,
    /// Up to when the present wait has been charged to a stack.
    wait_charged: u64,
    missed_waits_ns: u64,
    /// It samples itself, at the kernel's tick, so the kernel's samples of it are not used.
    pub samples_itself: bool,
    /// Nothing is written while the recording is paused.
    pub is_paused: bool,
    pub polled: super::polling::Progress,
}

impl Books {
    pub fn new(thread: ThreadId, time: u64, is_paused: bool) -> Self {
        Self {
            thread,
            activity: None,
            cpu: 0,
            began: time,
            written: time,
            unclaimed_ns: 0,
            unclaimed_until: time,
            wait_stack: None,
            wait_charged: time,
            missed_waits_ns: 0,
            samples_itself: false,
            is_paused,
            polled: super::polling::Progress::new(time),
        }
    }

    pub fn activity(&self) -> Option<Activity> {
        self.activity
    }

    pub fn has_wait_stack(&self) -> bool {
        self.wait_stack.is_some()
    }

    /// Whether a look at the thread now could tell something.
    pub fn is_worth_a_look(&self, ledger: &Ledger) -> bool {
        self.wait_stack.is_none()
            && (self.activity == Some(Activity::Blocked) || self.missed_waits_ns > ledger.look_gap_ns / 8)
    }

    pub fn change(
        &mut self,
        time: u64,
        activity: Option<Activity>,
        cpu: u32,
        ledger: &Ledger,
        writer: &mut Writer,
    ) {
        let time = time.max(self.written);
        self.write_state(time, ledger, writer);
        if self.activity == Some(Activity::Blocked) {
            self.end_wait(time, ledger, writer);
        }
        (self.activity, self.cpu, self.began, self.wait_charged) = (activity, cpu, time, time);
    }

    /// Writes what is known up to `time`, so that a recording that stops there has it.
    pub fn checkpoint(&mut self, time: u64, ledger: &Ledger, writer: &mut Writer) {
        let time = time.max(self.written);
        self.write_state(time, ledger, writer);
        if self.activity == Some(Activity::Blocked) {
            self.charge_wait(time, 0, writer);
        }
    }

    /// What is owed for the time before is settled first, so that none of it crosses the edge.
    pub fn set_paused(&mut self, is_paused: bool, time: u64, ledger: &Ledger, writer: &mut Writer) {
        self.checkpoint(time, ledger, writer);
        let missed_ns = std::mem::take(&mut self.missed_waits_ns);
        self.write_stackless(time, MetricId::BLOCKED, ledger.unknown, missed_ns, writer);
        (self.is_paused, self.wait_charged) = (is_paused, self.written);
    }

    pub fn close(&mut self, time: u64, ledger: &mut Ledger, writer: &mut Writer) {
        self.change(time, None, 0, ledger, writer);
        let missed_ns = std::mem::take(&mut self.missed_waits_ns);
        self.write_stackless(time, MetricId::BLOCKED, ledger.unknown, missed_ns, writer);
        ledger.left_over_ns = ledger.left_over_ns.saturating_add(std::mem::take(&mut self.unclaimed_ns));
        if ledger.left_over_ns > 0 {
            self.write_stackless(
                time,
                MetricId::CPU,
                ledger.unsampled,
                std::mem::take(&mut ledger.left_over_ns) as u64,
                writer,
            );
        }
    }

    pub fn claim(&mut self, time: u64, weight_ns: u64, ledger: &Ledger, writer: &mut Writer) {
        self.unclaimed_ns = self.unclaimed_ns.saturating_sub_unsigned(weight_ns);
        if !ledger.is_estimated {
            self.count_running(time, ledger, writer);
        }
    }

    /// Samples or switches were lost, so the gap says nothing of the kernel.
    pub fn distrust(&mut self, time: u64) {
        (self.unclaimed_ns, self.unclaimed_until) = (0, time.max(self.unclaimed_until));
    }

    /// Takes the stack only if the thread was in one and the same wait all the while that it was read.
    pub fn catch_waiting(&mut self, since: u64, stack: StackId, quality: StackQuality) {
        if self.activity == Some(Activity::Blocked) && self.began <= since {
            self.wait_stack = Some((stack, quality));
        }
    }

    fn write_state(&mut self, time: u64, ledger: &Ledger, writer: &mut Writer) {
        self.count_running(time, ledger, writer);
        let start = std::mem::replace(&mut self.written, time);
        if let Some(activity) = self.activity.filter(|_| time > start && !self.is_paused) {
            let is_estimated = ledger.is_estimated;
            writer.state(&State {
                thread: self.thread,
                start,
                end: time,
                activity,
                cpu: self.cpu,
                is_estimated,
            });
        }
    }

    fn count_running(&mut self, time: u64, ledger: &Ledger, writer: &mut Writer) {
        let elapsed = time.saturating_sub(self.unclaimed_until);
        self.unclaimed_until += elapsed;
        if self.activity == Some(Activity::Running) {
            self.unclaimed_ns = self.unclaimed_ns.saturating_add_unsigned(elapsed);
        }
        let slack_ns =
            if self.samples_itself { ledger.slack_ns.max(Ledger::TIMER_SLACK_NS) } else { ledger.slack_ns };
        let excess = self.unclaimed_ns.saturating_sub_unsigned(slack_ns);
        if excess >= slack_ns as i64 {
            self.unclaimed_ns -= excess;
            self.write_stackless(time, MetricId::CPU, ledger.unclaimed, excess as u64, writer);
        }
    }

    fn end_wait(&mut self, time: u64, ledger: &Ledger, writer: &mut Writer) {
        if self.wait_stack.is_some() {
            // A wait shorter than the gap is caught only that often. Twice the mean lets the pool drain.
            let share = self.missed_waits_ns.min(2 * ledger.look_gap_ns.saturating_sub(time - self.began));
            self.missed_waits_ns -= share;
            self.charge_wait(time, share, writer);
            self.wait_stack = None;
            return;
        }
        self.missed_waits_ns += time - self.wait_charged;
        let kept_ns = 4 * ledger.look_gap_ns;
        if self.missed_waits_ns > 3 * kept_ns {
            let unknown_ns = std::mem::replace(&mut self.missed_waits_ns, kept_ns) - kept_ns;
            self.write_stackless(time, MetricId::BLOCKED, ledger.unknown, unknown_ns, writer);
        }
    }

    fn charge_wait(&mut self, time: u64, extra_ns: u64, writer: &mut Writer) {
        if let Some((stack, quality)) = self.wait_stack {
            let weight = time - std::mem::replace(&mut self.wait_charged, time) + extra_ns;
            if !self.is_paused {
                writer.sample(&Sample {
                    thread: self.thread,
                    time,
                    stack,
                    metric: MetricId::BLOCKED,
                    weight,
                    quality,
                });
            }
        }
    }

    fn write_stackless(&self, time: u64, metric: MetricId, stack: StackId, weight: u64, writer: &mut Writer) {
        if weight > 0 && !self.is_paused {
            writer.sample(&Sample {
                thread: self.thread,
                time,
                stack,
                metric,
                weight,
                quality: StackQuality::Absent,
            });
        }
    }
}
