//! Correcting the counted CPU time to the kernel's own account: each process's while it runs, and the run's at its end.

use super::Scheduler;
use crate::input::RunEnd;
use crate::process::Tasks;
use taut_recording::{Activity, EventEncoder};

impl Scheduler {
    /// The exiting processes whose CPU clocks are to be read, each into an [`Observed::ChargedAtExit`].
    pub fn take_exits_to_read(&mut self) -> Vec<u32> {
        self.unfollowed.take_exits_to_read()
    }

    pub fn follow_exit(
        &mut self,
        tasks: &Tasks,
        pid: u32,
        time: u64,
        charged_ns: Option<u64>,
        encoder: &mut EventEncoder,
    ) {
        // If the pid is in use again, the reading may be of the new process.
        let charged_ns = charged_ns.filter(|_| !tasks.processes.contains_key(&pid));
        self.unfollowed.follow_exit(pid, time, charged_ns, &self.accounting, encoder);
    }
    pub fn reconcile_process(
        &mut self,
        tasks: &mut Tasks,
        pid: u32,
        time: u64,
        charged_ns: u64,
        encoder: &mut EventEncoder,
    ) {
        let Some(process) = tasks.processes.get_mut(&pid) else {
            return self.unfollowed.note_charged(pid, time, charged_ns);
        };
        let Some(clock) = &mut process.clock else { return };
        let (mut counted_ns, mut running) = (clock.closed_ns, Vec::new());
        for tid in &process.tids {
            let Some(times) = tasks.threads.get_mut(tid).map(|thread| &mut thread.times) else {
                continue;
            };
            times.count_until(times.known_until(time), &mut self.accounting, encoder);
            (counted_ns, times.stolen_ns) = (counted_ns + times.running_ns_at(time), 0);
            running
                .extend((times.activity() == Some(Activity::Running) && !times.is_polled()).then_some(*tid));
        }
        if let Some(gap) = clock.gap.take_if(|gap| gap.end <= time)
            && !tasks.pauses.of(process.id).goes_on()
        {
            let written_ns = self.unfollowed.write(
                process.id,
                gap,
                charged_ns.saturating_sub(counted_ns),
                &self.accounting,
                encoder,
            );
            (clock.closed_ns, counted_ns) = (clock.closed_ns + written_ns, counted_ns + written_ns);
        }
        clock.compare(charged_ns, counted_ns, running.len() as u64 * self.kernel_tick_ns);
        clock.has_run = !running.is_empty() || clock.gap.is_some();
        let share_ns = clock.stolen_ns.checked_div(running.len() as u64).inspect(|_| clock.stolen_ns = 0);
        for tid in running {
            tasks.threads.entry(tid).and_modify(|thread| thread.times.stolen_ns = share_ns.unwrap_or(0));
        }
    }

    pub(super) fn reconcile_run(
        &mut self,
        tasks: &Tasks,
        program: Option<(taut_recording::ProcessId, u64)>,
        end: RunEnd,
        encoder: &mut EventEncoder,
    ) {
        let is_whole = !tasks.pauses.has_paused_any();
        for process in tasks.processes.values().filter(|_| is_whole) {
            let Some(clock) = &process.clock else { continue };
            let missing_ns = clock.charged_ns.saturating_sub(clock.closed_ns);
            if missing_ns > (clock.charged_ns - clock.before_attaching_ns.min(clock.charged_ns)) / 100 {
                self.unfollowed.write(
                    process.id,
                    process.start..end.time,
                    missing_ns,
                    &self.accounting,
                    encoder,
                );
            }
        }
        let (program, start) = program.unzip();
        self.unfollowed.finish(
            end.charged_ns,
            program.filter(|_| is_whole),
            start.unwrap_or(0)..end.time,
            &self.accounting,
            encoder,
        );
    }
}
