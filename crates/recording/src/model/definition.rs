//! What events refer to. Each kind is numbered from 0 in the order written, within one part.
//!
//! These types are the file format: postcard encodes fields by position and variants by number. So never
//! change or reorder what is here; add a variant at the end.

use super::call_totals::{Call, Totals};
use super::clock::{Clock, SyncPoint};
use super::event::Category;
use super::experiment::Experiment;
use super::gpu::{CountedKernel, Device, Energy, GpuCounter};
use super::ids::*;
use super::long_wait::Awaited;
use super::memory::{MemoryLimit, MemorySite};
use super::neural::{Layer, Shapes};
use super::sync_call::SocketEnd;
use super::transfer::{Communicator, Route};
use serde::{Deserialize, Serialize};

/// Something that gets a number when it is defined.
pub trait Entity: Into<Definition> {
    type Id: Id;
}

macro_rules! entities {
    ($($entity:ident $id:ident),*) => {$(
        impl Entity for $entity {
            type Id = $id;
        }

        impl From<$entity> for Definition {
            fn from(entity: $entity) -> Self {
                Self::$entity(entity)
            }
        }
    )*};
}

entities!(
    String StringId, Process ProcessId, Thread ThreadId, Device DeviceId, Track TrackId, Module ModuleId,
    Location LocationId, Stack StackId, Scope ScopeId, Metric MetricId, Series SeriesId, Call CallId,
    Communicator CommunicatorId, Route RouteId, GpuCounter GpuCounterId, MemorySite MemorySiteId
);

/// Times are `CLOCK_MONOTONIC` in nanoseconds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Definition {
    /// Always the first.
    Run(Run),
    Sync(SyncPoint),
    String(String),
    Process(Process),
    Thread(Thread),
    Device(Device),
    Track(Track),
    Module(Module),
    Location(Location),
    Stack(Stack),
    Scope(Scope),
    Metric(Metric),
    Series(Series),
    /// The process began a new program image: its exec generation went up by one.
    Exec {
        process: ProcessId,
        time: u64,
    },
    /// The command of the process's latest image.
    Command {
        process: ProcessId,
        command: StringId,
        rank: Option<u32>,
    },
    ProcessEnd {
        process: ProcessId,
        time: u64,
    },
    ThreadName {
        thread: ThreadId,
        name: StringId,
    },
    ThreadEnd {
        thread: ThreadId,
        time: u64,
    },
    /// The thread is Taut's own.
    Helper(ThreadId),
    /// Better frames for a location, once its debug information has been read.
    Refine {
        location: LocationId,
        frames: Vec<Frame>,
    },
    Warning(String),
    Loss {
        cause: String,
        count: u64,
    },
    /// The exact count over the whole run, or why there is none.
    Total {
        metric: MetricId,
        count: Result<u64, String>,
    },
    Outcome(Outcome),
    Experiment(Experiment),
    Call(Call),
    /// Since the start, in place of any that came before.
    CallTotals {
        call: CallId,
        totals: Totals,
    },
    /// The part has no spans or marks, only their totals, and its other events stand for long stretches.
    SummaryOnly,
    /// About what recording one span of this category costs the program.
    SpanCost {
        category: Category,
        ns: u64,
    },
    /// How often the function that starts here has been called so far, or why that is not known.
    Covered {
        location: LocationId,
        calls: Result<u64, String>,
    },
    Communicator(Communicator),
    Route(Route),
    /// The collector was started as this rank of a job.
    Rank {
        rank: u32,
        size: u32,
    },
    GpuCounter(GpuCounter),
    CountedKernel(CountedKernel),
    Energy(Energy),
    /// A driver reports its unified memory, so no events means that there were none.
    WatchesPaging,
    /// The run began before [`Run::start`]. What came earlier is gone, or is to be ignored.
    Excerpt {
        /// Nothing was tallied before the start, so the totals of calls are those of the excerpt.
        has_totals: bool,
    },
    /// Some stretches of the run were not recorded.
    HasPauses,
    /// Only some ranks were asked for.
    ChoosesRanks,
    /// The process is a rank that was not.
    LeftOut(ProcessId),
    SocketEnd(SocketEnd),
    /// The CPUs on which a thread may run, in place of any given before. With no thread: those of the collector, which
    /// the program inherits.
    Affinity {
        thread: Option<ThreadId>,
        cpus: Vec<u32>,
    },
    /// The code there does nothing but wait for a change in memory.
    SpinLoop(LocationId),
    /// The inodes of a process's standard input and output, where those are pipes.
    StandardPipes {
        process: ProcessId,
        pipes: [Option<u64>; 2],
    },
    /// What the thread's long waits in the kernel are for, from this time on.
    LongWait {
        thread: ThreadId,
        time: u64,
        awaited: Awaited,
    },
    /// What the thread's latest long call of MPI is for. A call that waits for requests has no route.
    LongCall {
        thread: ThreadId,
        route: Option<Route>,
    },
    /// Some of the receives that the process had posted and not completed, when it last stopped communicating.
    OpenReceives {
        process: ProcessId,
        routes: Vec<Route>,
    },
    /// The process has a TCP socket that listens for connections.
    Listens(ProcessId),
    Layer(Layer),
    Shapes(Shapes),
    MemorySite(MemorySite),
    MemoryLimit {
        limit: MemoryLimit,
        bytes: u64,
    },
    /// Since the collector last looked, the kernel has killed a process of the job's control group for want of memory.
    /// With no such group, the process may be any on the host.
    OutOfMemoryKill {
        time: u64,
    },
    /// When it was last seen, the process had mapped this much, which is about all that its limit allows.
    AddressSpaceFull {
        process: ProcessId,
        bytes: u64,
        limit: u64,
    },
    /// The recording of all processes is paused from this time on, or goes on again: for a budget of overhead, between
    /// periods, or between the cycles of an imported trace.
    Suspension {
        time: u64,
        begins: bool,
    },
}

impl Definition {
    pub(crate) fn encode(&self, bytes: &mut Vec<u8>) {
        postcard::to_io(self, bytes).expect("a vector takes any write");
    }
}

/// One collector's run of one command.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Run {
    /// The same in every part that one job wrote.
    pub job: String,
    pub host: String,
    /// Parts with the same boot id share their monotonic clock.
    pub boot_id: String,
    pub command: String,
    pub taut_version: String,
    pub cpu_count: u32,
    /// The components that were on.
    pub components: Vec<String>,
    /// The time between clock samples that was asked for, or 0 if there are none.
    pub sample_period_ns: u64,
    pub start: SyncPoint,
}

impl Run {
    /// It was made from another tool's files.
    pub fn is_imported(&self) -> bool {
        self.cpu_count == 0 && self.components.is_empty()
    }
}

/// One life of a pid, through any number of `exec`s.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Process {
    pub pid: u32,
    pub parent: Option<ProcessId>,
    pub start: u64,
}

/// No real thread has an id from here on. One that does stands for CPU time that no thread was seen to use.
pub const FIRST_UNFOLLOWED_TID: u32 = 1 << 22;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Thread {
    pub process: ProcessId,
    pub tid: u32,
    /// Its place in the order in which its process made threads. Unlike the id, it repeats between runs.
    pub index: u32,
    pub start: u64,
}

/// A line of the timeline that spans and marks lie on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Track {
    pub process: ProcessId,
    pub kind: TrackKind,
    pub clock: Clock,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum TrackKind {
    /// Its spans nest, and each is written after those inside it.
    Thread(ThreadId),
    /// Spans of the process as a whole, which may overlap in any way.
    Ranges,
    /// Work queued on a device, which may overlap in any way.
    Stream { device: DeviceId, context: u32, stream: u32 },
    /// Allocations and frees on a device.
    Memory(DeviceId),
    /// What happens to the pages of a process, on a device or on the host. It may overlap in any way.
    Paging(Option<DeviceId>),
}

impl TrackKind {
    pub fn thread(self) -> Option<ThreadId> {
        if let Self::Thread(thread) = self { Some(thread) } else { None }
    }

    pub fn device(self) -> Option<DeviceId> {
        match self {
            Self::Stream { device, .. } | Self::Memory(device) => Some(device),
            Self::Paging(device) => device,
            Self::Thread(_) | Self::Ranges => None,
        }
    }

    pub fn stream(self) -> Option<u32> {
        if let Self::Stream { stream, .. } = self { Some(stream) } else { None }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Module {
    pub path: String,
    pub build_id: Vec<u8>,
}

/// One address in a module, or a marker such as `[kernel]` with no module.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Location {
    pub module: Option<ModuleId>,
    /// As the module's own file numbers it.
    pub address: u64,
    /// Outermost first, and never empty.
    pub frames: Vec<Frame>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Frame {
    pub function: StringId,
    pub file: Option<StringId>,
    /// 0 where unknown.
    pub line: u32,
    pub kind: FrameKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FrameKind {
    Native,
    Inlined,
    Python,
}

/// Function names that stand for something other than code.
pub mod marker {
    /// A leaf: time in the kernel. With no caller, it is time that no sample could see.
    pub const KERNEL: &str = "[kernel]";
    /// A leaf: `select` or `poll` was given no descriptors, so it waits only for its timeout.
    pub const SLEEP: &str = "[sleep]";
    /// CPU time that is known, and that no sample stands for.
    pub const UNSAMPLED: &str = "[unsampled]";
    /// Blocked time for which no stack was caught, or an address outside all known code.
    pub const UNKNOWN: &str = "[unknown]";
    /// Between the Python stack of a forward operator and the GPU work of its backward pass.
    pub const BACKWARD: &str = "[backward pass]";
    /// A root: the callers above could not be found.
    pub const CUT: &str = "[cut stack]";
}

/// A call stack: its innermost location, on top of the stack of its callers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stack {
    pub callers: Option<StackId>,
    pub location: LocationId,
}

/// The regions open at some moment: the innermost, inside the scope of the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Scope {
    pub outer: Option<ScopeId>,
    pub region: StringId,
}

/// What a sample's weight measures.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Metric {
    pub name: String,
    pub unit: String,
}

/// The metric of a sample that stands for one piece of GPU work: its nanoseconds, at the Python stack that launched it.
pub const GPU_METRIC: &str = "gpu";

/// A quantity measured over time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Series {
    pub name: StringId,
    pub unit: StringId,
    /// None for the host as a whole.
    pub process: Option<ProcessId>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub end: u64,
    pub exit: Exit,
    /// The kernel's own account of the program and the children that it waited for.
    pub user_ns: u64,
    pub system_ns: u64,
    pub peak_memory_bytes: u64,
    pub cost: Cost,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    Status(i32),
    Signal(i32),
    /// The recording ended first, or the program was no child of Taut's.
    Unknown,
}

impl Default for Exit {
    fn default() -> Self {
        Self::Status(0)
    }
}

/// What Taut itself used.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cost {
    pub collector_cpu_ns: u64,
    pub collector_peak_memory_bytes: u64,
    /// Time that the program's threads spent waiting for room in a ring.
    pub ring_wait_ns: u64,
}
