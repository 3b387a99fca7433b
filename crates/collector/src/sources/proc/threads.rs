//! Following threads through `/proc`, where there are no switch records.

use super::{POLL_BUDGET_NS, list_maps};
use crate::os::{blocked_registers, clock, sched_stat, thread_stat};
use std::fs;
use taut_ingest::input::{Observation, Observed};
use taut_ingest::process::Tasks;
use taut_ingest::time::MILLISECOND;
use taut_ingest::tracker::ProcessTracker;
use taut_recording::EventEncoder;

/// The kernel's flag for a process that has forked and not yet called `exec`.
const PF_FORKNOEXEC: u32 = 0x40;
/// Totals are all that is known of a polled thread, so a late reading is made again.
const READING_ATTEMPTS: u32 = 3;
const DISCOVERY_PERIOD_NS: u64 = 100 * MILLISECOND;

#[derive(Default)]
pub struct ThreadPoller {
    to_visit: Vec<u32>,
    next_discovery: u64,
}

impl ThreadPoller {
    /// Visits as many threads as a round has time for.
    pub fn visit(&mut self, tracker: &mut ProcessTracker, encoder: &mut EventEncoder) -> Vec<Observation> {
        let (mut observations, deadline) = (Vec::new(), clock::now() + POLL_BUDGET_NS);
        if self.to_visit.is_empty() {
            let polled = tracker.tasks.processes.values().filter(|process| !process.is_followed);
            self.to_visit.extend(polled.flat_map(|process| &process.tids));
        }
        while let Some(tid) = self.to_visit.pop_if(|_| clock::now() < deadline) {
            let Some(thread) = tracker.tasks.threads.get(&tid).filter(|thread| thread.times.is_polled())
            else {
                continue;
            };
            let (pid, times) = (thread.pid, &thread.times);
            let Some(process) = tracker.tasks.processes.get(&pid) else { continue };
            let may_lack_maps = process.space.may_be_out_of_date(clock::now());
            // Time that the totals do not explain counts as blocked, so they must not be dated late.
            let Some((totals, now)) = clock::dated(READING_ATTEMPTS, || sched_stat(pid, tid)) else {
                continue;
            };
            let Some(before) = totals else {
                observations.push(Observation {
                    time: now,
                    pid,
                    tid,
                    what: Observed::Ended { cpu_ns: None },
                });
                continue;
            };
            let is_same_wait = times.has_wait_stack() && before == times.polled.totals;
            let waiting = if is_same_wait { Ok(None) } else { blocked_registers(pid, tid) };
            let is_blocked = match &waiting {
                Ok(registers) => is_same_wait || registers.is_some(),
                Err(_) => thread_stat(pid, tid).is_some_and(|stat| stat.state != 'R'),
            };
            let at = |what| Observation { time: now, pid, tid, what };
            observations.push(at(Observed::Polled { totals: before, is_blocked }));
            let registers = waiting.ok().flatten().filter(|_| tracker.wants_blocked_stacks());
            if let Some(walk) =
                registers.and_then(|registers| tracker.unwind_blocked(pid, registers, encoder))
            {
                if walk.met_unknown_code && may_lack_maps {
                    observations.extend(list_maps(pid));
                } else if sched_stat(pid, tid) == Some(before) {
                    observations.push(at(Observed::CaughtWaiting {
                        since: now,
                        stacks: walk.stacks,
                        quality: walk.quality,
                    }));
                }
            }
        }
        observations
    }

    /// Finds the threads and processes that no agent announced, and notices new names and zombies.
    pub fn discover(&mut self, tasks: &Tasks) -> Vec<Observation> {
        let (mut found, began) = (Vec::new(), clock::now());
        if began < self.next_discovery {
            return found;
        }
        let is_new = |tid: &u32| !tasks.threads.contains_key(tid) && !tasks.has_just_ended(*tid);
        let born = |pid, tid, parent| {
            let (so_far, now) = clock::dated(READING_ATTEMPTS, || sched_stat(pid, tid))?;
            let time = so_far.map(|so_far| now.saturating_sub(so_far.running_ns + so_far.runnable_ns))?;
            let has_called_exec =
                pid == tid && thread_stat(pid, pid).is_none_or(|stat| stat.flags & PF_FORKNOEXEC == 0);
            Some(Observation { time, pid, tid, what: Observed::Found { parent, has_called_exec } })
        };
        for (&pid, _) in tasks.processes.iter().filter(|(_, process)| !process.is_followed) {
            let listed = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
            for tid in listed.filter_map(|entry| entry.file_name().to_str()?.parse().ok()) {
                let what = thread_stat(pid, tid).map_or(Observed::Ended { cpu_ns: None }, |stat| {
                    Observed::Renamed { name: stat.comm.into() }
                });
                if is_new(&tid) && matches!(what, Observed::Renamed { .. }) {
                    found.extend(born(pid, tid, (pid, pid)));
                }
                found.push(Observation { time: clock::now(), pid, tid, what });
                let children =
                    fs::read_to_string(format!("/proc/{pid}/task/{tid}/children")).unwrap_or_default();
                let children =
                    children.split_whitespace().filter_map(|child| child.parse().ok()).filter(is_new);
                found.extend(
                    children
                        .filter(|&child| thread_stat(child, child).is_some())
                        .filter_map(|child| born(child, child, (pid, tid))),
                );
            }
        }
        self.next_discovery = began + DISCOVERY_PERIOD_NS.max(50 * (clock::now() - began));
        found
    }
}
