//! Taking over the threads that ran before Taut did, of whose birth no record tells.

use super::History;
use crate::attach::Task;
use crate::schedule::{Progress, list_maps, read_cpu_clock, stat, totals};
use taut_recording::{Activity, EventEncoder};

impl History {
    /// Parents come before their children.
    pub fn adopt(&mut self, tasks: &[Task], time: u64, encoder: &mut EventEncoder) {
        self.is_attached = true;
        for &Task { pid, tid, parent } in tasks {
            let Some(stat) = stat(pid, tid) else { continue };
            if !self.tasks.processes.contains_key(&pid) {
                let process = self.tasks.process(pid, parent, time, encoder);
                (process.space, process.is_followed) = (Default::default(), self.has_perf);
                let charged_ns = read_cpu_clock(pid);
                process.clock.take_if(|_| charged_ns.is_none());
                if let Some(clock) = &mut process.clock {
                    clock.before_attaching_ns = charged_ns.unwrap_or(0);
                    (clock.closed_ns, clock.has_run) = (clock.before_attaching_ns, true);
                }
                let (command, rank) =
                    (std::fs::read(format!("/proc/{pid}/cmdline")), crate::job::rank_of(pid));
                self.tasks.set_command(pid, &command.unwrap_or_default(), rank, encoder);
                rank.inspect(|&rank| self.choose_rank(pid, rank, time, encoder));
                list_maps(pid).into_iter().for_each(|maps| self.apply(maps, encoder));
            }
            let books = &mut self.tasks.thread(pid, tid, time, encoder).books;
            if books.is_polled() {
                books.polled = Progress { until: time, totals: totals(pid, tid).unwrap_or_default() };
            } else {
                let activity = if stat.state == 'R' { Activity::Running } else { Activity::Blocked };
                books.change(
                    time,
                    Some(activity),
                    stat.processor.unwrap_or(0) as u32,
                    &mut self.ledger,
                    encoder,
                );
                if activity == Activity::Blocked && self.wants_wait_stacks {
                    self.waits.note_blocked(tid);
                }
            }
            self.tasks.rename(tid, encoder.interner.string(&stat.comm), encoder);
        }
    }
}
