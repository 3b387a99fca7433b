//! The numbers by which events and definitions refer to earlier definitions.

use serde::{Deserialize, Serialize};

pub trait Id: Copy {
    /// Which of the [`TABLES`] it numbers.
    const TABLE: usize;
    fn new(index: u32) -> Self;
    fn index(self) -> usize;
}

macro_rules! ids {
    ($($table:literal $id:ident),*) => {
        pub const TABLES: usize = [$($table),*].len();
        $(
            #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
            pub struct $id(pub u32);

            impl Id for $id {
                const TABLE: usize = $table;
                fn new(index: u32) -> Self {
                    Self(index)
                }
                fn index(self) -> usize {
                    self.0 as usize
                }
            }
        )*
    };
}

ids!(
    0 StringId, 1 ProcessId, 2 ThreadId, 3 DeviceId, 4 TrackId, 5 ModuleId, 6 LocationId, 7 StackId, 8 ScopeId,
    9 MetricId, 10 SeriesId, 11 CallId, 12 CommunicatorId, 13 RouteId, 14 GpuCounterId, 15 MemorySiteId
);

impl MetricId {
    /// Nanoseconds on a CPU. Every part defines it first.
    pub const CPU: Self = Self(0);
    /// Nanoseconds blocked, ending at the sample's time. Every part defines it second.
    pub const BLOCKED: Self = Self(1);
}
