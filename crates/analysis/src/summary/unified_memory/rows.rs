//! The tables of unified memory.

use super::call_site::CallSite;
use super::event::{PagingEvent, PagingKind};
use crate::{add, seconds};
use serde::Serialize;

/// Lists have the heaviest row first.
#[derive(Debug, Default, Serialize)]
pub struct UnifiedMemory {
    /// Whether any source was watching unified memory.
    pub recorded: bool,
    #[serde(flatten)]
    pub total: Traffic,
    pub causes: Vec<CauseRow>,
    pub allocations: Vec<AllocationRow>,
    pub kernels: Vec<KernelTrafficRow>,
    pub bouncing: Vec<BouncingRow>,
    pub host_fault_sites: Vec<FaultSiteRow>,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Traffic {
    pub migrations: u64,
    pub failed_migrations: u64,
    pub migrated_bytes: u64,
    pub migration_seconds: f64,
    /// The bandwidth of the migrations whose duration is known.
    pub bytes_per_second: Option<f64>,
    /// The faults that the GPU's driver reports.
    pub faults: u64,
    pub fault_seconds: f64,
    /// Estimated from samples.
    pub host_faults: u64,
    #[serde(skip)]
    timed_bytes: f64,
}

#[derive(Debug, Serialize)]
pub struct CauseRow {
    pub direction: &'static str,
    pub cause: String,
    #[serde(flatten)]
    pub traffic: Traffic,
}

/// All the memory that one call site has allocated. The row with no site stands for all other memory.
#[derive(Debug, Default, Serialize)]
pub struct AllocationRow {
    pub site: Option<CallSite>,
    pub count: u64,
    pub bytes: u64,
    #[serde(flatten)]
    pub traffic: Traffic,
}

#[derive(Debug, Serialize)]
pub struct KernelTrafficRow {
    /// None for the time in which no kernel ran.
    pub kernel: Option<String>,
    #[serde(flatten)]
    pub traffic: Traffic,
}

#[derive(Debug, Serialize)]
pub struct BouncingRow {
    pub pid: u32,
    pub address: u64,
    pub bytes: u64,
    /// The most round trips that any byte of the range made.
    pub round_trips: u64,
    pub migrated_bytes: u64,
    /// The call site of the allocation that holds the range, and the range's offset in that allocation.
    pub site: Option<CallSite>,
    pub offset: Option<u64>,
}

#[derive(Debug, Serialize)]
pub struct FaultSiteRow {
    pub site: CallSite,
    pub host_faults: u64,
    pub lowest_address: u64,
    pub highest_address: u64,
}

impl Traffic {
    pub(super) fn add(&mut self, paging: &PagingEvent) {
        match paging.kind {
            PagingKind::FailedMigration => self.failed_migrations += 1,
            PagingKind::Migration { .. } => {
                self.migrations += 1;
                add(&mut self.migrated_bytes, paging.amount);
                self.migration_seconds += seconds(paging.ns);
                self.timed_bytes += if paging.ns > 0 { paging.amount as f64 } else { 0.0 };
                self.bytes_per_second =
                    (self.migration_seconds > 0.0).then(|| self.timed_bytes / self.migration_seconds);
            }
            PagingKind::Fault => {
                add(&mut self.faults, paging.amount);
                self.fault_seconds += seconds(paging.ns);
            }
            PagingKind::HostFault(_) => add(&mut self.host_faults, paging.amount),
        }
    }

    pub(super) fn weight(&self) -> std::cmp::Reverse<[u64; 3]> {
        std::cmp::Reverse([self.migrated_bytes, self.faults, self.host_faults])
    }
}
