//! What the kernel, the agent and `/proc` tell of the program, in one form, so that all feed one path.

use super::python_code::PythonStep;
use std::path::PathBuf;
use taut_recording::{StackId, StackQuality};
use taut_symbols::{FileOffset, Registers};
use taut_wire::maps;
use taut_wire::record::{Block, Freed, PauseRequest, PythonRoot, ReturnSite, Stubs};

pub struct Observation {
    pub time: u64,
    pub pid: u32,
    pub tid: u32,
    pub what: Observed,
}

/// The two kinds of the kernel's records, which have rings of their own.
#[derive(Clone, Copy, PartialEq)]
pub enum PerfRing {
    /// Context switches, and the starts and ends of threads and of their mappings.
    Lifecycle,
    Samples,
}

pub enum Observed {
    /// A new thread, or a new process if its id is its process's. The kernel names its parent, and the agent does not.
    Started {
        parent: Option<(u32, u32)>,
    },
    /// As `Started`, but found by polling `/proc`.
    Found {
        parent: (u32, u32),
        /// False for a process that is still a copy of its parent.
        has_called_exec: bool,
    },
    /// Taut has started the program. Each argument is followed by a zero byte.
    Launched {
        arguments: Vec<u8>,
    },
    /// A process that was running when Taut attached. Parents come before their children.
    AttachedProcess(Box<AttachedProcess>),
    AttachedThread(Box<AttachedThread>),
    /// The process's command line, from `/proc`.
    Command {
        arguments: Vec<u8>,
    },
    Ended {
        cpu_ns: Option<u64>,
    },
    /// The agent's timer ran for this much of the thread's CPU time.
    TimerStopped {
        timed_ns: u64,
    },
    Exec {
        name: Vec<u8>,
    },
    Renamed {
        name: Vec<u8>,
    },
    AgentLoaded {
        parent: u32,
        command: Vec<u8>,
        rank: Option<u32>,
    },
    /// A process that has the agent forked. Sent only where timers are in use.
    AgentForked {
        parent: u32,
    },
    Mapped(Box<Mapping>),
    /// All of the process's code, in place of what was known.
    Maps(Vec<Mapping>),
    SwitchedIn {
        cpu: u32,
    },
    SwitchedOut {
        cpu: u32,
        was_preempted: bool,
    },
    Sampled(Box<StackSample>),
    SampledInBurst(Box<StackSample>),
    /// The clock took a sample, and the collector was too far behind to keep it.
    SampleSkipped,
    /// The fast clock starts. If it is stopped later than `latest_end`, its further samples are not used.
    BurstStart {
        period_ns: u64,
        latest_end: u64,
    },
    BurstEnd,
    /// From now on the clock has this period.
    ClockChange {
        period_ns: u64,
    },
    /// What `/proc` says of a thread that has no switch records.
    Polled {
        totals: SchedStat,
        is_blocked: bool,
    },
    /// The process's CPU clock.
    Charged {
        cpu_ns: u64,
    },
    /// The CPU clock of a process whose last thread has ended. None once the process has been reaped.
    ChargedAtExit {
        cpu_ns: Option<u64>,
    },
    /// The stack of a thread that seemed blocked from `since` until this observation's time.
    CaughtWaiting {
        since: u64,
        /// It has one for each task, if it waits in an event loop.
        stacks: Box<[StackId]>,
        quality: StackQuality,
    },
    /// The kernel's ring was full.
    Lost {
        count: u64,
        ring_kind: PerfRing,
    },
    /// A CPU's ring had no room from this observation's time on.
    Gap {
        cpu: u32,
        until: u64,
        ring_kind: PerfRing,
    },
    /// `until` is set if it is the clock that takes no samples.
    Throttled {
        cpu: u32,
        until: Option<u64>,
    },
    ReturnSite(ReturnSite),
    Stubs(Stubs),
    PythonRoot(Box<PythonRoot>),
    /// A library has generated a kernel.
    Generated(Box<taut_symbols::jit::Function>),
    PauseRequest(PauseRequest),
    /// The chosen window of time begins or ends.
    WindowEdge {
        closes: bool,
    },
    /// A pause for the budget of overhead begins or ends.
    Suspension {
        begins: bool,
    },
    Freed(Freed),
}

pub struct AttachedProcess {
    /// None if the parent is not being watched.
    pub parent: Option<u32>,
    pub cpu_ns: Option<u64>,
    pub arguments: Vec<u8>,
    pub rank: Option<u32>,
}

pub struct AttachedThread {
    pub name: String,
    pub is_running: bool,
    pub cpu: u32,
    pub totals: SchedStat,
}

/// A thread's totals, as in `/proc/PID/task/TID/schedstat`.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct SchedStat {
    pub running_ns: u64,
    pub runnable_ns: u64,
    pub switches: u64,
}

/// An event that has an address as well as a stack.
#[derive(Clone, Copy)]
pub enum MemoryEvent {
    Fault { address: u64, count: u64 },
    Allocation(Block),
}

/// Executable memory.
#[derive(Clone, Debug)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    pub offset: FileOffset,
    pub path: PathBuf,
    /// 0 if the kernel gave the build id in its place.
    pub inode: u64,
    /// Empty if the kernel did not say.
    pub build_id: Vec<u8>,
}

pub struct StackSample {
    /// Which of the chosen CPU events fired, or none for the clock.
    pub event: Option<usize>,
    pub weight: u64,
    pub in_kernel: bool,
    /// None where the thread has no 64-bit user state.
    pub registers: Option<Registers>,
    /// From the stack pointer up.
    pub stack: Vec<u8>,
    /// Set if the thread took the sample itself, though it may have had no frames.
    pub python: Option<Vec<PythonStep>>,
    pub memory_event: Option<MemoryEvent>,
}

impl Observation {
    /// Roughly, for bounding the queue.
    pub fn bytes(&self) -> usize {
        match &self.what {
            Observed::Sampled(sample) | Observed::SampledInBurst(sample) => {
                size_of::<Self>() + sample.stack.len()
            }
            _ => size_of::<Self>(),
        }
    }
}

impl Mapping {
    /// The executable lines of a `/proc/PID/maps`.
    pub fn parse_all(maps: &[u8]) -> Vec<Self> {
        Self::parse_those(maps, |line| line.is_executable)
    }

    pub fn parse_those(maps: &[u8], is_wanted: impl Fn(&maps::Mapping) -> bool) -> Vec<Self> {
        let own = |line: maps::Mapping| Self {
            start: line.start,
            end: line.end,
            offset: FileOffset(line.file_offset),
            path: path_from(line.path),
            inode: line.inode,
            build_id: Vec::new(),
        };
        maps::parse(maps).filter(is_wanted).map(own).collect()
    }
}

pub fn path_from(bytes: &[u8]) -> PathBuf {
    <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(bytes).into()
}
