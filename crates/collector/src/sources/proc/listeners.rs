//! Which processes listen for connections. A server that waits for requests is idle, where a client is held up.

use super::descriptors::descriptors;
use procfs::process::FDTarget;
use rustc_hash::{FxHashMap, FxHashSet};
use std::io::{BufRead, BufReader};
use taut_ingest::process::Tasks;
use taut_ingest::time::MILLISECOND;
use taut_recording::{Definition, EventEncoder, ProcessId};

/// A process is asked after this long, and again each time that its age has doubled.
const PERIOD_NS: u64 = 250 * MILLISECOND;
const PROCESSES_PER_POLL: usize = 8;

#[derive(Default)]
pub struct ListenerPoller {
    next_poll: u64,
    /// When each process was first seen, and when it is next asked.
    due: FxHashMap<ProcessId, (u64, u64)>,
}

/// The inodes in one of the kernel's tables of TCP sockets. Those that listen come first, so the rest is not read.
fn listening(pid: u32, table: &str) -> impl Iterator<Item = u64> + use<> {
    const LISTEN: &str = "0A";
    let lines = std::fs::File::open(format!("/proc/{pid}/net/{table}"))
        .into_iter()
        .flat_map(|file| BufReader::new(file).lines());
    lines.skip(1).map_while(|line| {
        let line = line.ok()?;
        let mut fields = line.split_whitespace();
        fields.nth(3).filter(|&state| state == LISTEN).and(fields.nth(5)?.parse().ok())
    })
}

fn listens(pid: u32) -> bool {
    let socket = |target| if let FDTarget::Socket(inode) = target { Some(inode) } else { None };
    let sockets = FxHashSet::from_iter(descriptors(pid).filter_map(|open| socket(open.target)));
    !sockets.is_empty()
        && ["tcp", "tcp6"].iter().any(|table| listening(pid, table).any(|inode| sockets.contains(&inode)))
}

impl ListenerPoller {
    pub fn poll(&mut self, now: u64, tasks: &Tasks, encoder: &mut EventEncoder) {
        if now < self.next_poll {
            return;
        }
        self.next_poll = now + PERIOD_NS;
        let (earlier, mut asked) = (std::mem::take(&mut self.due), 0);
        for (&pid, process) in &tasks.processes {
            let (seen, mut due) = earlier.get(&process.id).copied().unwrap_or((now, now + 1));
            if due <= now && asked < PROCESSES_PER_POLL {
                (asked, due) = (asked + 1, now + (now - seen));
                if listens(pid) {
                    encoder.interner.note(Definition::Listens(process.id));
                    due = u64::MAX;
                }
            }
            self.due.insert(process.id, (seen, due));
        }
    }
}
