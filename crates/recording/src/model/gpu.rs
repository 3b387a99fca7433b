//! Hardware counters and energy. Like all definitions these types are the file format, and never change.

use super::ids::{DeviceId, GpuCounterId, ProcessId, StringId};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Device {
    pub name: String,
    /// The same for one device in every process, however each numbers it.
    pub uuid: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GpuCounter {
    /// The vendor's.
    pub name: String,
    pub unit: String,
    pub rule: Rule,
    pub meaning: Option<Meaning>,
}

/// How the values of a device's several instances of a counter make one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Rule {
    Sum,
    Mean,
    Max,
    /// The vendor's library has done it, as the counter's name says.
    ByName,
}

/// What an analysis may take a counter for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Meaning {
    /// Percent of the peak of some part of the memory system. The busiest part is the limit.
    MemoryShare,
    /// The same for the units that compute.
    ComputeShare,
    Occupancy,
    L1Hits,
    L2Hits,
    /// Read from the device's memory, in units of this many bytes.
    Read(u32),
    Written(u32),
    /// Numbers of accesses, on a device that has no counter for [`Self::L2Hits`].
    L2HitCount,
    L2MissCount,
}

/// One launch that ran alone on its device to be counted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CountedKernel {
    pub process: ProcessId,
    pub device: DeviceId,
    pub kernel: StringId,
    /// Equal where the vendor does not say how long it took.
    pub start: u64,
    pub end: u64,
    /// How many times it was run.
    pub passes: u32,
    /// With the value of each instance.
    pub values: Vec<(GpuCounterId, Vec<f64>)>,
}

/// What a whole device has used so far, for any program, in place of what was known.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Energy {
    pub device: Device,
    pub joules: f64,
    /// For how long it was watched.
    pub ns: u64,
}

impl Rule {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Sum => "sum",
            Self::Mean => "mean",
            Self::Max => "max",
            Self::ByName => "by name",
        }
    }

    pub fn combine(self, parts: &[f64]) -> f64 {
        match self {
            Self::Sum | Self::ByName => parts.iter().sum(),
            Self::Mean => parts.iter().sum::<f64>() / parts.len() as f64,
            Self::Max => parts.iter().copied().fold(f64::NAN, f64::max),
        }
    }
}

/// What events on a [`crate::TrackKind::Paging`] track are called, and the attributes that they have.
pub mod paging {
    /// Marks of the category `paging`.
    pub const ALLOCATION: &str = "managed allocation";
    pub const FREE: &str = "managed free";
    /// Precedes the cause in a migration's name.
    pub const BEFORE_CAUSE: &str = ": ";

    /// Of a migration: the devices' numbers, each absent for the host.
    pub const FROM_GPU: &str = "from_gpu";
    pub const TO_GPU: &str = "to_gpu";
    /// Of a migration that failed.
    pub const ERROR: &str = "error";
    /// How many faults the event stands for, if not one.
    pub const COUNT: &str = "count";
}
