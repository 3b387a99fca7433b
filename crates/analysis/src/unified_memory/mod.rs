//! Migrations and page faults: by cause, by the allocation that they fall in, and by the kernel then running.
//!
//! Those are joined by time, so a part that has any is read again, and these events and its kernels are held in memory.

mod bouncing;
mod happening;
mod site;

use crate::filter::Selection;
use crate::{add, seconds};
use bouncing::Crossings;
use happening::{Happening, Kind, Moved};
use serde::Serialize;
pub use site::Site;
use std::collections::{BTreeMap, BTreeSet};
use taut_recording::{DeviceId, Error, Part, ProcessId, StackId, StringId, TrackKind, Window, paging};

/// Of kernels that overlap, only the latest this many are known to run.
const MAX_RUNNING: usize = 256;

/// Lists have the heaviest row first.
#[derive(Debug, Default, Serialize)]
pub struct UnifiedMemory {
    /// Some source was watching.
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
    /// Of the migrations whose time is known.
    pub bytes_per_second: Option<f64>,
    /// As the GPU's driver reports them.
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

/// All that one stack has allocated, or with no site, all other memory.
#[derive(Debug, Default, Serialize)]
pub struct AllocationRow {
    pub site: Option<Site>,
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
    /// Of its most travelled byte.
    pub round_trips: u64,
    pub migrated_bytes: u64,
    /// Of the allocation that it lies in, and how far in.
    pub site: Option<Site>,
    pub offset: Option<u64>,
}

#[derive(Debug, Serialize)]
pub struct FaultSiteRow {
    pub site: Site,
    pub host_faults: u64,
    pub lowest_address: u64,
    pub highest_address: u64,
}

impl Traffic {
    fn take(&mut self, moved: &Moved) {
        match moved.kind {
            Kind::FailedMigration => self.failed_migrations += 1,
            Kind::Migration { .. } => {
                self.migrations += 1;
                add(&mut self.migrated_bytes, moved.amount);
                self.migration_seconds += seconds(moved.ns);
                self.timed_bytes += if moved.ns > 0 { moved.amount as f64 } else { 0.0 };
                self.bytes_per_second =
                    (self.migration_seconds > 0.0).then(|| self.timed_bytes / self.migration_seconds);
            }
            Kind::Fault => {
                add(&mut self.faults, moved.amount);
                self.fault_seconds += seconds(moved.ns);
            }
            Kind::HostFault(_) => add(&mut self.host_faults, moved.amount),
        }
    }

    fn weight(&self) -> std::cmp::Reverse<[u64; 3]> {
        std::cmp::Reverse([self.migrated_bytes, self.faults, self.host_faults])
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Allocation {
    time: u64,
    address: u64,
    bytes: u64,
    stack: StackId,
    row: usize,
}

/// What is known at a moment of one part.
#[derive(Default)]
struct Moment {
    living: BTreeMap<(ProcessId, u64), Allocation>,
    /// By process, in the order in which they started: each with its end.
    running: BTreeMap<ProcessId, Vec<(u64, DeviceId, StringId)>>,
    with_kernels: BTreeSet<DeviceId>,
}

#[derive(Default)]
pub(crate) struct Pages {
    recorded: bool,
    total: Traffic,
    causes: BTreeMap<(&'static str, String), Traffic>,
    allocations: Vec<AllocationRow>,
    allocation_rows: BTreeMap<Option<Site>, usize>,
    kernels: BTreeMap<Option<String>, Traffic>,
    bouncing: Vec<BouncingRow>,
    fault_sites: BTreeMap<Site, (u64, u64, u64)>,
}

impl Moment {
    fn allocation(&self, process: ProcessId, address: u64) -> Option<Allocation> {
        let (_, allocation) = self.living.range((process, 0)..=(process, address)).next_back()?;
        (address - allocation.address < allocation.bytes).then_some(*allocation)
    }

    /// Imported files may not agree on devices, and then any kernel of the process will do.
    fn kernel(&self, process: ProcessId, device: Option<DeviceId>, time: u64) -> Option<StringId> {
        let device = device.filter(|device| self.with_kernels.contains(device));
        let is_it = |(end, own, _): &&(u64, DeviceId, StringId)| {
            *end > time && device.is_none_or(|device| device == *own)
        };
        self.running.get(&process)?.iter().rfind(is_it).map(|&(.., name)| name)
    }
}

impl Pages {
    pub fn take_part(&mut self, part: &Part, selection: &Selection) -> Result<(), Error> {
        let catalog = selection.catalog;
        self.recorded |= catalog.watches_paging;
        if !catalog.tracks.iter().any(|track| matches!(track.kind, TrackKind::Paging(_))) {
            return Ok(());
        }
        self.recorded = true;
        let mut happenings = Vec::new();
        part.read_untallied(&|_| (), |event| happenings.extend(Happening::of(event, catalog)))?;
        happenings.retain(|&(_, process, _)| selection.has_process(process));
        happenings.sort_by_key(|(time, _, what)| (*time, matches!(what, Happening::Moved(_))));
        let (mut moment, mut crossings, mut fault_stacks) =
            (Moment::default(), Crossings::default(), BTreeMap::new());
        moment.with_kernels.extend(happenings.iter().filter_map(|(.., what)| what.kernel_device()));
        for (time, process, what) in happenings {
            match what {
                Happening::Kernel { end, device, name } => {
                    let running = moment.running.entry(process).or_default();
                    running.retain(|&(end, ..)| end > time);
                    running.drain(..running.len().saturating_sub(MAX_RUNNING));
                    running.push((end, device, name));
                }
                Happening::Allocated { address, bytes, stack } => {
                    let row = self.allocation_row(Some(Site::of(stack, catalog)));
                    self.allocations[row].count += 1;
                    add(&mut self.allocations[row].bytes, bytes);
                    moment.living.insert((process, address), Allocation { time, address, bytes, stack, row });
                }
                Happening::Freed { address } => drop(moment.living.remove(&(process, address))),
                Happening::Moved(_) if Window::clip(&selection.window, time, time).is_none() => {}
                Happening::Moved(moved) => {
                    let allocation = moment.allocation(process, moved.address).or_else(|| {
                        // A page or a block may start before an allocation that it holds.
                        let last = moved.address.saturating_add(moved.amount.saturating_sub(1));
                        moved.is_migration().then(|| moment.allocation(process, last))?
                    });
                    let kernel =
                        moment.kernel(process, moved.device, time).map(|name| catalog[name].to_owned());
                    let row =
                        allocation.map_or_else(|| self.allocation_row(None), |allocation| allocation.row);
                    [
                        &mut self.total,
                        &mut self.allocations[row].traffic,
                        self.kernels.entry(kernel).or_default(),
                    ]
                    .into_iter()
                    .for_each(|traffic| traffic.take(&moved));
                    match moved.kind {
                        Kind::Migration { from_gpu, to_gpu, name } => {
                            let directions =
                                ["host to host", "host to device", "device to host", "device to device"];
                            let cause =
                                catalog[name].split_once(paging::BEFORE_CAUSE).map_or("", |(_, cause)| cause);
                            let key =
                                (directions[2 * usize::from(from_gpu) + usize::from(to_gpu)], cause.into());
                            self.causes.entry(key).or_default().take(&moved);
                            if from_gpu != to_gpu {
                                crossings.add((process, allocation), moved.address, moved.amount, to_gpu);
                            }
                        }
                        Kind::HostFault(stack) => widen(
                            fault_stacks.entry(stack).or_insert(NO_FAULTS),
                            (moved.amount, moved.address, moved.address),
                        ),
                        _ => {}
                    }
                }
            }
        }
        for (stack, faults) in fault_stacks {
            widen(self.fault_sites.entry(Site::of(stack, catalog)).or_insert(NO_FAULTS), faults);
        }
        self.bouncing.extend(crossings.bouncing().map(|((process, allocation), range)| BouncingRow {
            pid: catalog[process].pid,
            address: range.start,
            bytes: range.end - range.start,
            round_trips: range.round_trips,
            migrated_bytes: range.migrated_bytes,
            site: allocation.map(|allocation: Allocation| Site::of(allocation.stack, catalog)),
            offset: allocation.map(|allocation| range.start.saturating_sub(allocation.address)),
        }));
        Ok(())
    }

    fn allocation_row(&mut self, site: Option<Site>) -> usize {
        *self.allocation_rows.entry(site).or_insert_with_key(|site| {
            self.allocations.push(AllocationRow { site: site.clone(), ..AllocationRow::default() });
            self.allocations.len() - 1
        })
    }

    pub fn finish(self) -> UnifiedMemory {
        let cause = |((direction, cause), traffic)| CauseRow { direction, cause, traffic };
        let fault_site = |(site, (host_faults, lowest_address, highest_address))| FaultSiteRow {
            site,
            host_faults,
            lowest_address,
            highest_address,
        };
        let mut all = UnifiedMemory {
            recorded: self.recorded,
            total: self.total,
            causes: self.causes.into_iter().map(cause).collect(),
            allocations: self.allocations,
            kernels: self
                .kernels
                .into_iter()
                .map(|(kernel, traffic)| KernelTrafficRow { kernel, traffic })
                .collect(),
            bouncing: self.bouncing,
            host_fault_sites: self.fault_sites.into_iter().map(fault_site).collect(),
        };
        all.causes.sort_by_key(|row| row.traffic.weight());
        all.allocations.sort_by_key(|row| row.traffic.weight());
        all.kernels.sort_by_key(|row| row.traffic.weight());
        all.bouncing.sort_by_key(|row| std::cmp::Reverse(row.migrated_bytes));
        all.host_fault_sites.sort_by_key(|row| std::cmp::Reverse(row.host_faults));
        all
    }
}

/// A count, and the lowest and highest address.
const NO_FAULTS: (u64, u64, u64) = (0, u64::MAX, 0);

fn widen(faults: &mut (u64, u64, u64), (count, lowest, highest): (u64, u64, u64)) {
    *faults = (faults.0.saturating_add(count), faults.1.min(lowest), faults.2.max(highest));
}
