//! Holding the books to the kernel's own account of CPU time: each process's while it runs, and the run's at its end.

use super::History;
use crate::clock::{self, MILLISECOND};
use crate::launch::Ending;
use crate::observation::{Observation, What};
use crate::schedule::{LOOK_BUDGET_NS, read_cpu_clock, tick_ns};
use taut_recording::{Activity, EventEncoder};

/// A reading that took longer cannot be dated.
const LONGEST_READING_NS: u64 = MILLISECOND / 4;

impl History {
    pub(super) fn read_clocks(&mut self, encoder: &mut EventEncoder) {
        let mut now = clock::now();
        let deadline = now + LOOK_BUDGET_NS;
        for (&pid, process) in &mut self.tasks.processes {
            let Some(clock) = process.clock.as_mut().filter(|_| now < deadline) else { continue };
            clock.has_run |= !process.is_followed;
            if clock.is_due(now, process.tids.len()) {
                let (before, cpu_ns) = (clock::now(), read_cpu_clock(pid));
                now = clock::now();
                let cpu_ns = cpu_ns.filter(|_| now - before < LONGEST_READING_NS);
                self.pending.extend(cpu_ns.map(|cpu_ns| Observation {
                    time: now,
                    pid,
                    tid: pid,
                    what: What::Charged { cpu_ns },
                }));
            }
        }
        self.unfollowed.follow_exits(|pid| self.tasks.processes.contains_key(&pid), &self.ledger, encoder);
    }

    pub(super) fn reconcile_process(
        &mut self,
        pid: u32,
        time: u64,
        charged_ns: u64,
        encoder: &mut EventEncoder,
    ) {
        let Some(process) = self.tasks.processes.get_mut(&pid) else {
            return self.unfollowed.note_charged(pid, time, charged_ns);
        };
        let Some(clock) = &mut process.clock else { return };
        let (mut booked_ns, mut running) = (clock.closed_ns, Vec::new());
        for tid in &process.tids {
            let Some(books) = self.tasks.threads.get_mut(tid).map(|thread| &mut thread.books) else {
                continue;
            };
            books.count_until(books.known_until(time), &mut self.ledger, encoder);
            (booked_ns, books.stolen_ns) = (booked_ns + books.running_ns_at(time), 0);
            running
                .extend((books.activity() == Some(Activity::Running) && !books.is_polled()).then_some(*tid));
        }
        if let Some(gap) = clock.gap.take_if(|gap| gap.end <= time)
            && !self.tasks.pauses.of(process.id).goes_on()
        {
            let written_ns = self.unfollowed.write(
                process.id,
                gap,
                charged_ns.saturating_sub(booked_ns),
                &self.ledger,
                encoder,
            );
            (clock.closed_ns, booked_ns) = (clock.closed_ns + written_ns, booked_ns + written_ns);
        }
        clock.compare(charged_ns, booked_ns, running.len() as u64 * tick_ns());
        clock.has_run = !running.is_empty() || clock.gap.is_some();
        let share_ns = clock.stolen_ns.checked_div(running.len() as u64).inspect(|_| clock.stolen_ns = 0);
        for tid in running {
            self.tasks.threads.entry(tid).and_modify(|thread| thread.books.stolen_ns = share_ns.unwrap_or(0));
        }
    }

    /// All books are closed.
    pub(super) fn reconcile_run(&mut self, ending: &Ending, encoder: &mut EventEncoder) {
        let is_whole = self.tasks.pauses.has_none();
        for process in self.tasks.processes.values().filter(|_| is_whole) {
            let Some(clock) = &process.clock else { continue };
            let missing_ns = clock.charged_ns.saturating_sub(clock.closed_ns);
            if missing_ns > (clock.charged_ns - clock.before_attaching_ns.min(clock.charged_ns)) / 100 {
                self.unfollowed.write(
                    process.id,
                    process.start..ending.time,
                    missing_ns,
                    &self.ledger,
                    encoder,
                );
            }
        }
        let (program, start) = self.program.unzip();
        self.unfollowed.finish(
            ending.usage.user_ns + ending.usage.system_ns,
            program.filter(|_| is_whole),
            start.unwrap_or(0)..ending.time,
            &self.ledger,
            encoder,
        );
    }
}
