//! The five kinds of event. Analyses and exports know these, and no vendor.
//!
//! A writer gives times in the clock of the event's track, or monotonic nanoseconds where it has none.
//! A reader gets nanoseconds since the recording began.

use super::ids::{MetricId, ScopeId, SeriesId, StackId, StringId, ThreadId, TrackId};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Span(Span),
    Mark(Mark),
    Sample(Sample),
    State(State),
    Counter(Counter),
}

macro_rules! categories {
    ($($number:literal $variant:ident $name:literal),*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum Category { $($variant = $number),* }

        impl Category {
            pub const ALL: [Self; [$($number),*].len()] = [$(Self::$variant),*];

            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name),* }
            }

            pub(crate) fn from_number(number: u8) -> Option<Self> {
                match number { $($number => Some(Self::$variant),)* _ => None }
            }
        }
    };
}

categories!(
    0 Region "region", 1 Progress "progress", 2 GpuApi "gpu_api", 3 GpuKernel "gpu_kernel",
    4 GpuCopy "gpu_copy", 5 GpuMemory "gpu_memory", 6 GpuDependency "gpu_dependency",
    7 Function "function", 8 Python "python", 9 Mpi "mpi", 10 OpenMp "openmp", 11 Thread "thread",
    12 Kokkos "kokkos", 13 Nccl "nccl", 14 Io "io", 15 Numa "numa",
    16 Migration "migration", 17 PageFault "page_fault", 18 Paging "paging",
    19 Operator "operator", 20 Layer "layer", 21 Gloo "gloo"
);

#[derive(Clone, Debug, PartialEq)]
pub struct Span {
    pub track: TrackId,
    pub name: StringId,
    pub category: Category,
    pub start: u64,
    pub end: u64,
    /// How many spans of its track enclose it. Always 0 where spans need not nest.
    pub depth: u32,
    /// The thread or the recording ended first, so `end` is only a lower bound.
    pub is_unfinished: bool,
    pub detail: Option<Box<Detail>>,
}

/// Something that happened at an instant.
#[derive(Clone, Debug, PartialEq)]
pub struct Mark {
    pub track: TrackId,
    pub name: StringId,
    pub category: Category,
    pub time: u64,
    pub detail: Option<Box<Detail>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Detail {
    pub link: Option<Link>,
    pub attributes: Vec<(StringId, u64)>,
}

/// The attribute that holds the size of a copy or an allocation.
pub const BYTES_ATTRIBUTE: &str = "bytes";
pub const ADDRESS_ATTRIBUTE: &str = "address";
/// The number of the stack that caused the event, which [`crate::Catalog::stack_numbered`] checks.
pub const STACK_ATTRIBUTE: &str = "stack";
/// Of a wait for a lock or a condition: its address, and the id of the thread that held or signalled it.
pub const OBJECT_ATTRIBUTE: &str = "object";
pub const HOLDER_ATTRIBUTE: &str = "holder";
/// Starts the name of each attribute that is a thread's use of something during the span, such as CPU time.
pub const MEASURE_PREFIX: &str = "measure.";
/// A span with measures has this if one of the same name encloses it.
pub const RECURSIVE_ATTRIBUTE: &str = "recursive";

/// Joins events by a key that is unique in the whole recording. Either end may come first, or be missing.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Link {
    /// A host call.
    Cause { key: u64 },
    /// What the call led to.
    Effect {
        key: u64,
        /// Numbers the spans of a call that led to several, such as the launch of a graph.
        index: u32,
        /// Where the call lies.
        track: TrackId,
        /// When the call began: in ticks for a writer. A device's clock is only roughly aligned, so a
        /// reader moves a span that seems to start sooner.
        caused_at: u64,
        /// The regions that were open around the call.
        scope: Option<ScopeId>,
    },
}

impl Link {
    pub fn key(self) -> u64 {
        let (Self::Cause { key } | Self::Effect { key, .. }) = self;
        key
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sample {
    pub thread: ThreadId,
    pub time: u64,
    pub stack: StackId,
    pub metric: MetricId,
    pub weight: u64,
    pub quality: StackQuality,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StackQuality {
    /// Unwound to its root, from memory copied at the sample's time.
    Whole,
    /// It reaches its root, but some frames were read a little later, or found by searching the stack.
    Inferred,
    /// It does not reach its root.
    Cut,
    /// There was no stack to unwind: the weight comes from the scheduler's records.
    Absent,
}

/// What the scheduler did with a thread. A long state is written in pieces as it goes on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct State {
    pub thread: ThreadId,
    pub start: u64,
    pub end: u64,
    pub activity: Activity,
    pub cpu: u32,
    /// From polled totals: the length is right, the place only to within the polling interval.
    pub is_estimated: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    Running,
    /// Preempted, or new and not yet run.
    Runnable,
    /// From giving up the CPU until running again, so with any wait for a CPU after the wake-up.
    Blocked,
}

impl Activity {
    pub const ALL: [Self; 3] = [Self::Running, Self::Runnable, Self::Blocked];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Runnable => "waiting for a CPU",
            Self::Blocked => "blocked",
        }
    }
}

/// A polled value is written again this often even if it has not changed, so that a reader who skips to a
/// later time need look back only a little.
pub const COUNTER_REFRESH_NS: u64 = 5_000_000_000;

/// The value of a series from this time on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Counter {
    pub series: SeriesId,
    pub time: u64,
    pub value: f64,
}
