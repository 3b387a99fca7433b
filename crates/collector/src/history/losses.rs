//! Records that the kernel dropped or never wrote, and what is then unknown.

use super::History;
use crate::observation::Records;
use std::ops::Range;
use taut_recording::EventEncoder;

impl History {
    pub(super) fn note_loss(&mut self, count: u64, records: Records, encoder: &mut EventEncoder) {
        let cause = match records {
            Records::Samples => "samples that the kernel dropped (raise `ulimit -l`, or lower --freq)",
            Records::Lifecycle => {
                "context switches and records of processes that the kernel dropped (raise `ulimit -l`)"
            }
        };
        encoder.interner.lose(cause, count);
        let misses_lives = count > 0 && records == Records::Lifecycle;
        self.may_miss_maps |= misses_lives;
        self.may_have_missed_ends |= misses_lives;
    }

    pub(super) fn note_gap(
        &mut self,
        cpu: u32,
        gap: Range<u64>,
        records: Records,
        encoder: &mut EventEncoder,
    ) {
        if records == Records::Samples {
            return self.ledger.cpu(cpu).unsampled = gap;
        }
        self.switches_lost_until = self.switches_lost_until.max(gap.end);
        // Who ran there meanwhile is unknown. The processes' clocks will tell for how long.
        for thread in self.tasks.threads.values_mut().filter(|thread| thread.books.is_running_on(cpu)) {
            thread.books.change(gap.start, None, 0, &mut self.ledger, encoder);
        }
        for process in self.tasks.processes.values_mut().filter(|process| process.is_followed) {
            process.is_in_exec = false;
            if let Some(clock) = &mut process.clock {
                let known = clock.gap.take().unwrap_or(gap.clone());
                (clock.gap, clock.has_run) = (Some(known.start..known.end.max(gap.end)), true);
            }
        }
    }

    /// `until` is set if it is the clock that takes no samples.
    pub(super) fn note_throttling(
        &mut self,
        cpu: u32,
        time: u64,
        until: Option<u64>,
        encoder: &mut EventEncoder,
    ) {
        if let Some(until) = until {
            self.ledger.cpu(cpu).unsampled = time..until;
        }
        if !std::mem::replace(&mut self.was_throttled, true) {
            encoder.interner.warn("the kernel throttled sampling, so there are fewer samples than were asked for. Lower --freq, or lengthen the period");
        }
    }

    pub(super) fn skip_sample(&mut self, tid: u32, time: u64, encoder: &mut EventEncoder) {
        self.skipped_samples += 1;
        if let Some(books) = self.tasks.threads.get_mut(&tid).map(|thread| &mut thread.books) {
            books.count_until(books.known_until(time), &mut self.ledger, encoder);
            books.cpu_time.miss(self.ledger.period_ns.unwrap_or(0));
        }
    }

    pub(super) fn note_skipped_samples(&mut self, encoder: &mut EventEncoder) {
        encoder.interner.lose(
            "samples that Taut had too little CPU time for (the others weigh for them)",
            std::mem::take(&mut self.skipped_samples),
        );
    }
}
