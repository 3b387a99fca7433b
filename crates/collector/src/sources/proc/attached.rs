//! The threads that were running before Taut attached, of whose start no record tells.

use super::list_maps;
use crate::job::rank_of;
use crate::launch::ProcessTree;
use crate::os::{command_line_of, read_cpu_clock, sched_stat, thread_stat};
use taut_ingest::input::{AttachedProcess, AttachedThread, Observation, Observed};

/// Every process of the tree and then each of its threads, parents first, all dated `time`.
pub fn observe_attached(tree: &ProcessTree, time: u64) -> Vec<Observation> {
    let mut observations = Vec::new();
    for tasks in tree.tasks().chunk_by(|a, b| a.pid == b.pid) {
        let (pid, parent) = (tasks[0].pid, tasks[0].parent);
        let process = AttachedProcess {
            parent,
            cpu_ns: read_cpu_clock(pid),
            arguments: command_line_of(pid),
            rank: rank_of(pid),
        };
        let threads = Vec::from_iter(tasks.iter().filter_map(|task| observe_thread(pid, task.tid, time)));
        if !threads.is_empty() {
            observations.push(Observation {
                time,
                pid,
                tid: pid,
                what: Observed::AttachedProcess(process.into()),
            });
            observations.extend(list_maps(pid).into_iter().chain(threads));
        }
    }
    observations
}

/// None if the thread has ended.
fn observe_thread(pid: u32, tid: u32, time: u64) -> Option<Observation> {
    let stat = thread_stat(pid, tid)?;
    let thread = AttachedThread {
        is_running: stat.state == 'R',
        cpu: stat.processor.unwrap_or(0) as u32,
        name: stat.comm,
        totals: sched_stat(pid, tid).unwrap_or_default(),
    };
    Some(Observation { time, pid, tid, what: Observed::AttachedThread(thread.into()) })
}
