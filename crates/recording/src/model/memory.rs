//! Memory by the stack that allocated it. Like all definitions these types are the file format, and never change.

use super::ids::{MemorySiteId, ProcessId, StackId, StringId};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum MemoryKind {
    /// From the host's allocators, or mapped anonymously. Its bytes are estimated from samples.
    Heap,
    /// Address space that an allocator hands out where Taut cannot see it.
    Reservation,
    /// From PyTorch's caching allocator, on the GPU that has this number in the process.
    Tensor(u32),
    /// From the GPU's driver, other than for that allocator.
    Device(u32),
    /// What that allocator has from the driver and has not handed out. It has no stack.
    Cached(u32),
    /// All of the part's processes together, with each shared page counted once. It has no stack.
    Resident,
}

impl MemoryKind {
    pub fn gpu(self) -> Option<u32> {
        if let Self::Tensor(gpu) | Self::Device(gpu) | Self::Cached(gpu) = self { Some(gpu) } else { None }
    }

    /// Whether it counts towards the total whose peak is recorded.
    pub fn is_in_use(self) -> bool {
        !matches!(self, Self::Reservation | Self::Cached(_))
    }
}

/// The blocks that one stack has allocated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct MemorySite {
    pub process: ProcessId,
    pub kind: MemoryKind,
    pub stack: Option<StackId>,
    /// The innermost layer of a model that was running.
    pub layer: Option<StringId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct MemoryLevel {
    pub site: MemorySiteId,
    pub live_bytes: u64,
    /// Since the site's previous level.
    pub allocated_bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MemorySnapshot {
    pub time: u64,
    pub cause: SnapshotCause,
    pub levels: Vec<MemoryLevel>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum SnapshotCause {
    /// The levels are those that have changed, on the host or on one GPU. Each holds until the site's next one.
    Change,
    /// The levels are all that a program had live as it ended. They replace none.
    End,
    /// An allocation has failed. The levels are all that its process had live in that kind of memory, and replace none.
    Failure { site: MemorySiteId, bytes: u64 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum MemoryLimit {
    Host,
    /// Parts with the same inode on one host share the limit.
    Cgroup {
        inode: u64,
    },
    /// That of the largest process so far, in place of any given before.
    AddressSpace,
    Gpu(ProcessId, u32),
}
