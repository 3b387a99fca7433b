//! Reading from `/proc` and from the CPU clocks what no record tells.

mod affinity;
mod attached;
mod blocked;
mod descriptors;
mod listeners;
mod long_waits;
mod pipes;
mod threads;

pub use attached::observe_attached;

use crate::os::{
    blocked_registers, clock, command_line_of, executable_mappings, is_alive, read_cpu_clock, read_process,
};
use crate::sources::generated_code::RuntimeFile;
use affinity::AffinityPoller;
use blocked::BlockedStackPoller;
use listeners::ListenerPoller;
use long_waits::LongWaitPoller;
use pipes::PipePoller;
use taut_config::{Component, Measure};
use taut_ingest::input::{Mapping, Observation, Observed};
use taut_ingest::stacks::{GrowingFile, LiveProcesses, NameFile};
use taut_ingest::time::MILLISECOND;
use taut_ingest::tracker::ProcessTracker;
use taut_recording::EventEncoder;
use threads::ThreadPoller;

pub const BLOCKED_STACKS: Component = Component {
    name: "blocked-stacks",
    summary: "The call stacks in which threads block, sampled from outside",
    metrics: &[Measure::new("blocked", "ns", "Time off the CPU, other than by preemption")],
    probe: |_| match std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").as_deref().map(str::trim) {
        Ok(scope @ "3") => Err(refusal(scope)),
        Ok(scope @ "2") if !rustix::process::geteuid().is_root() => Err(refusal(scope)),
        _ => std::fs::metadata("/proc/self/syscall")
            .map(|_| String::new())
            .map_err(|_| "this kernel has no /proc/PID/syscall".into()),
    },
    unsupported_reason: |run| run.needs_events(),
    ..Component::BLANK
};

fn refusal(scope: &str) -> String {
    format!("kernel.yama.ptrace_scope is {scope}, which forbids reading a child's memory")
}

/// Rounds can come much faster than polling is worth its cost.
const SHORTEST_GAP_NS: u64 = 4 * MILLISECOND;
/// For each kind of polling in one round.
const POLL_BUDGET_NS: u64 = MILLISECOND;

/// The program's processes on this host.
pub struct HostProcesses;

impl LiveProcesses for HostProcesses {
    fn read_memory(&self, pid: u32, address: u64, into: &mut [u8]) -> usize {
        read_process(pid, address, into)
    }

    fn is_running(&self, pid: u32, tid: u32) -> bool {
        matches!(blocked_registers(pid, tid), Ok(None))
    }

    fn name_file(&self, pid: u32, file: NameFile) -> Option<Box<dyn GrowingFile>> {
        Some(Box::new(RuntimeFile::of(pid, file)?))
    }

    fn files_beside(&self, pid: u32, address: u64) -> Vec<Mapping> {
        let maps = std::fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
        let mut files =
            Mapping::parse_those(&maps, |line| line.inode != 0 && !(line.start..line.end).contains(&address));
        let above = files.partition_point(|file| file.end <= address);
        files.drain(above.saturating_sub(1)..files.len().min(above + 1)).collect()
    }
}

#[derive(Default)]
pub struct ProcPoller {
    threads: ThreadPoller,
    blocked: BlockedStackPoller,
    affinity: AffinityPoller,
    pipes: PipePoller,
    long_waits: LongWaitPoller,
    listeners: ListenerPoller,
    last_poll: u64,
}

impl ProcPoller {
    /// Call it after each round's observations have been applied.
    pub fn poll(&mut self, tracker: &mut ProcessTracker, encoder: &mut EventEncoder) {
        let now = clock::now();
        self.answer_requests(tracker, now);
        let gap_ns = now - self.last_poll;
        if gap_ns < SHORTEST_GAP_NS {
            return;
        }
        self.last_poll = now;
        tracker.note_poll_gap(gap_ns);
        tracker.observe(self.threads.discover(&tracker.tasks));
        let visits = self.threads.visit(tracker, encoder);
        tracker.observe(visits);
        self.blocked.poll(tracker, encoder);
        self.affinity.poll(now, &tracker.tasks, encoder);
        self.pipes.poll(now, &tracker.tasks, encoder);
        if tracker.wants_blocked_stacks() {
            self.long_waits.poll(now, &tracker.tasks, encoder);
            self.listeners.poll(now, &tracker.tasks, encoder);
        }
        read_cpu_clocks(tracker);
    }

    fn answer_requests(&mut self, tracker: &mut ProcessTracker, now: u64) {
        let requests = tracker.take_proc_requests(now);
        // Stamped before the reading, so that it comes before the end of the process.
        let command = |pid| {
            let arguments = Some(command_line_of(pid)).filter(|arguments| !arguments.is_empty())?;
            Some(Observation { time: now, pid, tid: pid, what: Observed::Command { arguments } })
        };
        tracker.observe(requests.commands.into_iter().filter_map(command));
        tracker.observe(requests.maps.into_iter().filter_map(list_maps));
        requests.newly_blocked.into_iter().for_each(|tid| self.blocked.note_blocked(tid));
        if requests.may_have_missed_ends {
            let gone = tracker.tasks.threads.iter().filter(|(tid, _)| !is_alive(**tid));
            let ended = |pid, tid| Observation {
                time: clock::now(),
                pid,
                tid,
                what: Observed::Ended { cpu_ns: None },
            };
            tracker.observe(Vec::from_iter(gone.map(|(&tid, thread)| ended(thread.pid, tid))));
        }
    }
}

fn read_cpu_clocks(tracker: &mut ProcessTracker) {
    let (start, mut readings) = (clock::now(), Vec::new());
    for pid in tracker.take_clocks_to_read(start) {
        if let Some((Some(cpu_ns), time)) = clock::dated(1, || read_cpu_clock(pid)) {
            readings.push(Observation { time, pid, tid: pid, what: Observed::Charged { cpu_ns } });
        }
        if clock::now() - start >= POLL_BUDGET_NS {
            break;
        }
    }
    for pid in tracker.take_exits_to_read() {
        let what = Observed::ChargedAtExit { cpu_ns: read_cpu_clock(pid) };
        readings.push(Observation { time: clock::now(), pid, tid: pid, what });
    }
    tracker.observe(readings);
}

/// Stamped after the reading, so that the agent's listing from before any unloading comes first.
fn list_maps(pid: u32) -> Option<Observation> {
    let mappings = Some(executable_mappings(pid)).filter(|mappings| !mappings.is_empty())?;
    Some(Observation { time: clock::now(), pid, tid: pid, what: Observed::Maps(mappings) })
}
