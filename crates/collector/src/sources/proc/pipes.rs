//! Which processes are joined by their standard input and output.
//!
//! libc's own streams move their bytes unseen by the agent, so a replay infers who woke a reader. This tells it where to
//! look.

use rustc_hash::FxHashSet;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use taut_ingest::process::Tasks;
use taut_ingest::time::MILLISECOND;
use taut_recording::{Definition, EventEncoder, ProcessId};

/// A process is asked once it has lived through a whole period, by when a shell has set its descriptors up.
const PERIOD_NS: u64 = 50 * MILLISECOND;
const PROCESSES_PER_POLL: usize = 32;

#[derive(Default)]
pub struct PipePoller {
    next_poll: u64,
    seen: FxHashSet<ProcessId>,
    asked: FxHashSet<ProcessId>,
}

fn pipe(pid: u32, descriptor: u32) -> Option<u64> {
    let file = std::fs::metadata(format!("/proc/{pid}/fd/{descriptor}")).ok()?;
    file.file_type().is_fifo().then(|| file.ino())
}

impl PipePoller {
    pub fn poll(&mut self, now: u64, tasks: &Tasks, encoder: &mut EventEncoder) {
        if now < self.next_poll {
            return;
        }
        self.next_poll = now + PERIOD_NS;
        let due = tasks
            .processes
            .iter()
            .filter(|(_, process)| self.seen.contains(&process.id) && self.asked.insert(process.id));
        for (&pid, process) in due.take(PROCESSES_PER_POLL) {
            let pipes = [0, 1].map(|descriptor| pipe(pid, descriptor));
            if pipes != [None; 2] {
                encoder.interner.note(Definition::StandardPipes { process: process.id, pipes });
            }
        }
        self.seen = tasks.processes.values().map(|process| process.id).collect();
        self.asked.retain(|process| self.seen.contains(process));
    }
}
