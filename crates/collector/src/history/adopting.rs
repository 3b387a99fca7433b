//! Taking over the threads that ran before Taut did, of whose birth no record tells.

use super::History;
use crate::attach::Task;
use crate::schedule::{Progress, list_maps, stat};
use taut_recording::{Activity, Writer};

impl History {
    /// Parents come before their children.
    pub fn adopt(&mut self, tasks: &[Task], time: u64, writer: &mut Writer) {
        self.is_attached = true;
        for &Task { pid, tid, parent } in tasks {
            let Some(stat) = stat(pid, tid) else { continue };
            if !self.tasks.processes.contains_key(&pid) {
                self.tasks.process(pid, parent, time, writer).space = Default::default();
                let (command, rank) =
                    (std::fs::read(format!("/proc/{pid}/cmdline")), crate::job::rank_of(pid));
                self.tasks.set_command(pid, &command.unwrap_or_default(), rank, writer);
                rank.inspect(|&rank| self.choose_rank(pid, rank, time, writer));
                list_maps(pid).into_iter().for_each(|maps| self.apply(maps, writer));
            }
            let books = &mut self.tasks.thread(pid, tid, time, writer).books;
            if self.polling.is_some() {
                books.polled = Progress::from_now(pid, tid, time);
            } else {
                let activity = if stat.state == 'R' { Activity::Running } else { Activity::Blocked };
                books.change(time, Some(activity), stat.processor.unwrap_or(0) as u32, &self.ledger, writer);
                if activity == Activity::Blocked && self.wants_wait_stacks {
                    self.waits.note_blocked(tid);
                }
            }
            self.tasks.rename(tid, writer.string(&stat.comm), writer);
        }
    }
}
