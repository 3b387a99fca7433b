//! Following threads through `/proc`, where there are no switch records.
//!
//! The kernel's totals of running and of waiting for a CPU are exact, and the rest of the time a thread
//! was blocked. Only the order of the three between two visits is a guess.

use super::waits::{LOOK_BUDGET_NS, waiting_at};
use super::{Books, Ledger};
use crate::clock::{self, MILLISECOND};
use crate::observation::{Mapping, Observation, What};
use crate::stacks::Stacks;
use crate::tasks::Tasks;
use procfs::FromRead;
use procfs::process::{Schedstat, Stat};
use std::fs;
use taut_recording::{Activity, Writer};

const DISCOVERY_PERIOD_NS: u64 = 100 * MILLISECOND;
/// The totals of a thread that is running or runnable lag by up to about this.
const LAG_NS: u64 = 12 * MILLISECOND;

#[derive(Clone, Copy, Default, PartialEq)]
struct Totals {
    running_ns: u64,
    runnable_ns: u64,
    switches: u64,
}

/// How far a thread's time has been laid out.
pub struct Progress {
    pub until: u64,
    totals: Totals,
}

impl Progress {
    pub fn new(start: u64) -> Self {
        Self { until: start, totals: Totals::default() }
    }

    /// For a thread whose earlier time is not to be laid out.
    pub fn from_now(pid: u32, tid: u32, now: u64) -> Self {
        Self { until: now, totals: totals(pid, tid).unwrap_or_default() }
    }
}

/// None if the thread has ended.
pub fn stat(pid: u32, tid: u32) -> Option<Stat> {
    Stat::from_file(format!("/proc/{pid}/task/{tid}/stat"))
        .ok()
        .filter(|stat| !matches!(stat.state, 'Z' | 'X'))
}

fn totals(pid: u32, tid: u32) -> Option<Totals> {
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
    /// Lays out the time up to `now`, given the thread's totals.
    fn lay_out(
        books: &mut Books,
        now: u64,
        totals: Totals,
        is_blocked: bool,
        ledger: &Ledger,
        writer: &mut Writer,
    ) {
        let (was_blocked, known) = (books.activity() == Some(Activity::Blocked), books.polled.totals);
        let elapsed = now.saturating_sub(books.polled.until);
        let running = totals.running_ns.saturating_sub(known.running_ns).min(elapsed);
        let runnable = totals.runnable_ns.saturating_sub(known.runnable_ns).min(elapsed - running);
        let blocked = (elapsed - running - runnable).saturating_sub(if is_blocked { 0 } else { LAG_NS });
        let blocked_last = if !is_blocked {
            0
        } else if was_blocked {
            blocked / 2
        } else {
            blocked
        };
        books.polled.totals = Totals {
            running_ns: known.running_ns + running,
            runnable_ns: known.runnable_ns + runnable,
            ..totals
        };
        let pieces = [
            (Activity::Blocked, blocked - blocked_last),
            (Activity::Runnable, runnable),
            (Activity::Running, running),
            (Activity::Blocked, blocked_last),
        ];
        for (activity, length) in pieces.into_iter().filter(|&(_, length)| length > 0) {
            if books.activity() != Some(activity) {
                books.change(books.polled.until, Some(activity), 0, ledger, writer);
            }
            books.polled.until += length;
        }
    }

    /// Returns when the thread's known time ends. The agent gives its CPU time, unless it was killed.
    pub fn settle(
        books: &mut Books,
        end: u64,
        cpu_ns: Option<u64>,
        ledger: &Ledger,
        writer: &mut Writer,
    ) -> u64 {
        if cpu_ns.is_some() || books.activity() == Some(Activity::Blocked) {
            let totals = Totals { running_ns: cpu_ns.unwrap_or(0), ..books.polled.totals };
            let has_waited = books.activity() == Some(Activity::Blocked)
                || end.saturating_sub(books.polled.until) > LAG_NS;
            Self::lay_out(books, end, totals, has_waited, ledger, writer);
        }
        books.polled.until
    }

    /// Visits as many threads as a round has time for. `stacks` is given if blocked stacks are wanted.
    pub fn visit(
        &mut self,
        tasks: &mut Tasks,
        ledger: &Ledger,
        mut stacks: Option<&mut Stacks>,
        writer: &mut Writer,
    ) -> Vec<Observation> {
        let (mut observations, deadline) = (Vec::new(), clock::now() + LOOK_BUDGET_NS);
        if self.to_visit.is_empty() {
            self.to_visit.extend(tasks.threads.keys());
        }
        while let Some(tid) = self.to_visit.pop_if(|_| clock::now() < deadline) {
            let Some(thread) = tasks.threads.get_mut(&tid) else { continue };
            let (pid, books) = (thread.pid, &mut thread.books);
            let Some(process) = tasks.processes.get_mut(&pid) else { continue };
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
            process.context_switches += before.switches.saturating_sub(books.polled.totals.switches);
            Self::lay_out(books, now, before, is_blocked, ledger, writer);
            if let (Ok(Some(registers)), Some(stacks)) = (waiting, &mut stacks) {
                let walk = stacks.walk_waiting(pid, &process.space, registers, writer);
                if walk.met_unknown_code && process.space.may_be_out_of_date(now) {
                    observations.extend(list_maps(pid));
                } else if totals(pid, tid) == Some(before) {
                    books.catch_waiting(now, walk.stack, walk.quality);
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
            Some(Observation { time, pid, tid, what: What::Born { parent: Some(parent) } })
        };
        for &pid in tasks.processes.keys() {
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
