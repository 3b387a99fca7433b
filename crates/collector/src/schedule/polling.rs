//! Following threads through `/proc`, where there are no switch records.

use super::polled_time::Totals;
use super::waits::{LOOK_BUDGET_NS, waiting_at};
use crate::clock::{self, MILLISECOND};
use crate::observation::{Mapping, Observation, What};
use crate::stacks::Stacks;
use crate::tasks::Tasks;
use procfs::FromRead;
use procfs::process::{Schedstat, Stat};
use std::fs;
use taut_recording::EventEncoder;

const DISCOVERY_PERIOD_NS: u64 = 100 * MILLISECOND;

/// None if the thread has ended.
pub fn stat(pid: u32, tid: u32) -> Option<Stat> {
    Stat::from_file(format!("/proc/{pid}/task/{tid}/stat"))
        .ok()
        .filter(|stat| !matches!(stat.state, 'Z' | 'X'))
}

pub fn totals(pid: u32, tid: u32) -> Option<Totals> {
    match Schedstat::from_file(format!("/proc/{pid}/task/{tid}/schedstat")) {
        Ok(exact) => Some(Totals {
            running_ns: exact.sum_exec_runtime,
            runnable_ns: exact.run_delay,
            switches: exact.pcount,
        }),
        // Not every kernel is built with it.
        Err(_) => stat(pid, tid).map(|stat| Totals {
            running_ns: (stat.utime + stat.stime) * (clock::SECOND / procfs::ticks_per_second()),
            ..Totals::default()
        }),
    }
}

#[derive(Default)]
pub struct Polling {
    to_visit: Vec<u32>,
    next_discovery: u64,
}

impl Polling {
    /// Visits as many threads as a round has time for. `stacks` is given if blocked stacks are wanted.
    pub fn visit(
        &mut self,
        tasks: &Tasks,
        mut stacks: Option<&mut Stacks>,
        encoder: &mut EventEncoder,
    ) -> Vec<Observation> {
        let (mut observations, deadline) = (Vec::new(), clock::now() + LOOK_BUDGET_NS);
        if self.to_visit.is_empty() {
            let polled = tasks.processes.values().filter(|process| !process.is_followed);
            self.to_visit.extend(polled.flat_map(|process| &process.tids));
        }
        while let Some(tid) = self.to_visit.pop_if(|_| clock::now() < deadline) {
            let Some(thread) = tasks.threads.get(&tid).filter(|thread| thread.books.is_polled()) else {
                continue;
            };
            let (pid, books) = (thread.pid, &thread.books);
            let Some(process) = tasks.processes.get(&pid) else { continue };
            let (Some(before), now) = (totals(pid, tid), clock::now()) else {
                observations.push(Observation {
                    time: clock::now(),
                    pid,
                    tid,
                    what: What::Ended { cpu_ns: None },
                });
                continue;
            };
            let is_same_wait = books.has_wait_stack() && before == books.polled.totals;
            let waiting = if is_same_wait { Ok(None) } else { waiting_at(pid, tid) };
            let is_blocked = match &waiting {
                Ok(registers) => is_same_wait || registers.is_some(),
                Err(_) => stat(pid, tid).is_some_and(|stat| stat.state != 'R'),
            };
            let at = |what| Observation { time: now, pid, tid, what };
            observations.push(at(What::Polled { totals: before, is_blocked }));
            if let (Ok(Some(registers)), Some(stacks)) = (waiting, &mut stacks) {
                let walk = stacks.walk_waiting(pid, &process.space, registers, encoder);
                if walk.met_unknown_code && process.space.may_be_out_of_date(now) {
                    observations.extend(list_maps(pid));
                } else if totals(pid, tid) == Some(before) {
                    observations.push(at(What::CaughtWaiting {
                        since: now,
                        stack: walk.stack,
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
            let so_far = totals(pid, tid)?;
            let time = clock::now().saturating_sub(so_far.running_ns + so_far.runnable_ns);
            Some(Observation { time, pid, tid, what: What::Found { parent } })
        };
        for (&pid, _) in tasks.processes.iter().filter(|(_, process)| !process.is_followed) {
            let listed = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
            for tid in listed.filter_map(|entry| entry.file_name().to_str()?.parse().ok()) {
                let what = stat(pid, tid)
                    .map_or(What::Ended { cpu_ns: None }, |stat| What::Renamed { name: stat.comm.into() });
                if is_new(&tid) && matches!(what, What::Renamed { .. }) {
                    found.extend(born(pid, tid, (pid, pid)));
                }
                found.push(Observation { time: clock::now(), pid, tid, what });
                let children =
                    fs::read_to_string(format!("/proc/{pid}/task/{tid}/children")).unwrap_or_default();
                let children =
                    children.split_whitespace().filter_map(|child| child.parse().ok()).filter(is_new);
                found.extend(
                    children
                        .filter(|&child| stat(child, child).is_some())
                        .filter_map(|child| born(child, child, (pid, tid))),
                );
            }
        }
        self.next_discovery = began + DISCOVERY_PERIOD_NS.max(50 * (clock::now() - began));
        found
    }
}

/// Stamped after the reading: the agent's listing from before any unloading then comes first.
pub fn list_maps(pid: u32) -> Option<Observation> {
    let mappings = Mapping::parse_all(&fs::read(format!("/proc/{pid}/maps")).ok()?);
    (!mappings.is_empty()).then(|| Observation {
        time: clock::now(),
        pid,
        tid: pid,
        what: What::Maps(mappings),
    })
}
