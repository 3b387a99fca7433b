//! Which CPUs the program's threads may use. A replay shares those among the threads.

use crate::os::task_id;
use rustc_hash::FxHashMap;
use rustix::thread::{CpuSet, sched_getaffinity};
use taut_ingest::process::Tasks;
use taut_ingest::time::MILLISECOND;
use taut_recording::{Definition, EventEncoder, ThreadId};

const PERIOD_NS: u64 = 40 * MILLISECOND;
const THREADS_PER_POLL: usize = 64;

#[derive(Default)]
pub struct AffinityPoller {
    next_poll: u64,
    to_visit: Vec<u32>,
    /// The collector's own CPUs, which the program inherits.
    inherited: Option<CpuSet>,
    /// What was last written for each living thread. A thread with no entry has the inherited CPUs.
    written: FxHashMap<u32, (ThreadId, CpuSet)>,
}

fn define(thread: Option<ThreadId>, set: &CpuSet, encoder: &mut EventEncoder) {
    let cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).map(|cpu| cpu as u32).collect();
    encoder.interner.note(Definition::Affinity { thread, cpus });
}

impl AffinityPoller {
    pub fn poll(&mut self, now: u64, tasks: &Tasks, encoder: &mut EventEncoder) {
        if now < self.next_poll {
            return;
        }
        self.next_poll = now + PERIOD_NS;
        if self.inherited.is_none() {
            self.inherited = sched_getaffinity(None).ok().inspect(|set| define(None, set, encoder));
        }
        if self.to_visit.is_empty() {
            self.written.retain(|tid, (id, _)| tasks.threads.get(tid).is_some_and(|thread| thread.id == *id));
            self.to_visit.extend(tasks.threads.keys());
        }
        for tid in self.to_visit.drain(self.to_visit.len().saturating_sub(THREADS_PER_POLL)..) {
            let found = task_id(tid).and_then(|pid| sched_getaffinity(Some(pid)).ok());
            let Some((thread, set)) = tasks.threads.get(&tid).zip(found) else { continue };
            if self.written.get(&tid).map(|(_, set)| set).or(self.inherited.as_ref()) != Some(&set) {
                define(Some(thread.id), &set, encoder);
                self.written.insert(tid, (thread.id, set));
            }
        }
    }
}
