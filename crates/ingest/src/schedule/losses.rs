//! Records that the kernel dropped or never wrote, and what is then unknown.

use super::Scheduler;
use crate::input::PerfRing;
use crate::process::Tasks;
use std::ops::Range;
use taut_recording::{EventEncoder, LOST_SAMPLES};

impl Scheduler {
    pub fn note_loss(&self, count: u64, ring_kind: PerfRing, encoder: &mut EventEncoder) {
        let cause = match ring_kind {
            PerfRing::Samples => {
                &format!("{LOST_SAMPLES} the kernel dropped (raise `ulimit -l`, or lower --freq)")
            }
            PerfRing::Lifecycle => {
                "context switches and records of processes that the kernel dropped (raise `ulimit -l`)"
            }
        };
        encoder.interner.lose(cause, count);
    }

    pub fn note_gap(
        &mut self,
        tasks: &mut Tasks,
        cpu: u32,
        gap: Range<u64>,
        ring_kind: PerfRing,
        encoder: &mut EventEncoder,
    ) {
        if ring_kind == PerfRing::Samples {
            return self.accounting.cpu(cpu).unsampled = gap;
        }
        self.switches_lost_until = self.switches_lost_until.max(gap.end);
        // Who ran there meanwhile is unknown. The processes' clocks will tell for how long.
        for thread in tasks.threads.values_mut().filter(|thread| thread.times.is_running_on(cpu)) {
            thread.times.change(gap.start, None, 0, &mut self.accounting, encoder);
        }
        for process in tasks.processes.values_mut().filter(|process| process.is_followed) {
            process.is_in_exec = false;
            if let Some(clock) = &mut process.clock {
                let known = clock.gap.take().unwrap_or(gap.clone());
                (clock.gap, clock.has_run) = (Some(known.start..known.end.max(gap.end)), true);
            }
        }
    }

    /// `until` is set if it is the clock that takes no samples.
    pub fn note_throttling(&mut self, cpu: u32, time: u64, until: Option<u64>, encoder: &mut EventEncoder) {
        if let Some(until) = until {
            self.accounting.cpu(cpu).unsampled = time..until;
        }
        if !std::mem::replace(&mut self.was_throttled, true) {
            encoder.interner.warn("the kernel throttled sampling, so there are fewer samples than were asked for. Lower --freq, or lengthen the period");
        }
    }

    /// What had run of the old clock's timers brings no sample.
    pub fn change_clock(&mut self, tasks: &mut Tasks, period_ns: u64, time: u64, encoder: &mut EventEncoder) {
        for times in tasks.threads.values_mut().map(|thread| &mut thread.times) {
            times.count_until(times.known_until(time), &mut self.accounting, encoder);
            times.cpu_time.miss(u64::MAX);
        }
        self.accounting.period_ns = Some(period_ns);
    }

    pub fn skip_sample(&mut self, tasks: &mut Tasks, tid: u32, time: u64, encoder: &mut EventEncoder) {
        self.skipped_samples += 1;
        if let Some(times) = tasks.threads.get_mut(&tid).map(|thread| &mut thread.times) {
            times.count_until(times.known_until(time), &mut self.accounting, encoder);
            times.cpu_time.miss(self.accounting.period_ns.unwrap_or(0));
        }
    }

    pub(super) fn note_skipped_samples(&mut self, encoder: &mut EventEncoder) {
        encoder.interner.lose(
            &format!("{LOST_SAMPLES} Taut had too little CPU time for (the others weigh for them)"),
            std::mem::take(&mut self.skipped_samples),
        );
    }
}
