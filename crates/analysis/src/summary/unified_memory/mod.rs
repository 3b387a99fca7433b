//! Migrations and page faults: by cause, by the allocation that they fall in, and by the kernel that was running.
//!
//! Paging events are joined to allocations and kernels by time. So a part that has paging events is read again, and
//! all three kinds of event are held in memory and sorted.

mod bouncing;
mod call_site;
mod event;
mod rows;

pub use call_site::CallSite;
pub use rows::{
    AllocationRow, BouncingRow, CauseRow, FaultSiteRow, KernelTrafficRow, Traffic, UnifiedMemory,
};

use crate::add;
use crate::filter::Selection;
use bouncing::Crossings;
use event::{MemoryEvent, PagingKind};
use std::collections::{BTreeMap, BTreeSet};
use taut_recording::{DeviceId, Error, Part, ProcessId, StackId, StringId, TrackKind, Window, paging};

/// Of overlapping kernels, only this many of the latest are tracked.
const MAX_RUNNING: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Allocation {
    time: u64,
    address: u64,
    bytes: u64,
    stack: StackId,
    row: usize,
}

/// The allocations that are live and the kernels that are running, at one moment of one part.
#[derive(Default)]
struct LiveState {
    allocations: BTreeMap<(ProcessId, u64), Allocation>,
    /// By process: the end, device and name of each kernel, in the order of their starts.
    running: BTreeMap<ProcessId, Vec<(u64, DeviceId, StringId)>>,
    with_kernels: BTreeSet<DeviceId>,
}

#[derive(Default)]
pub(crate) struct UnifiedMemoryTotals {
    recorded: bool,
    total: Traffic,
    causes: BTreeMap<(&'static str, String), Traffic>,
    allocations: Vec<AllocationRow>,
    allocation_rows: BTreeMap<Option<CallSite>, usize>,
    kernels: BTreeMap<Option<String>, Traffic>,
    bouncing: Vec<BouncingRow>,
    fault_sites: BTreeMap<CallSite, (u64, u64, u64)>,
}

impl LiveState {
    fn allocation(&self, process: ProcessId, address: u64) -> Option<Allocation> {
        let (_, allocation) = self.allocations.range((process, 0)..=(process, address)).next_back()?;
        (address - allocation.address < allocation.bytes).then_some(*allocation)
    }

    /// The kernel that runs on `device` at `time`. Imported files may number devices differently, and then any kernel
    /// of the process will do.
    fn kernel(&self, process: ProcessId, device: Option<DeviceId>, time: u64) -> Option<StringId> {
        let device = device.filter(|device| self.with_kernels.contains(device));
        let is_running = |(end, own, _): &&(u64, DeviceId, StringId)| {
            *end > time && device.is_none_or(|device| device == *own)
        };
        self.running.get(&process)?.iter().rfind(is_running).map(|&(.., name)| name)
    }
}

impl UnifiedMemoryTotals {
    pub fn add_part(&mut self, part: &Part, selection: &Selection) -> Result<(), Error> {
        let catalog = selection.catalog;
        self.recorded |= catalog.watches_paging;
        if !catalog.tracks.iter().any(|track| matches!(track.kind, TrackKind::Paging(_))) {
            return Ok(());
        }
        self.recorded = true;
        let mut events = Vec::new();
        part.read_untallied(&|_| (), |event| events.extend(MemoryEvent::of(event, catalog)))?;
        events.retain(|&(_, process, _)| selection.has_process(process));
        events.sort_by_key(|(time, _, event)| (*time, matches!(event, MemoryEvent::Paging(_))));
        let (mut live, mut crossings, mut fault_stacks) =
            (LiveState::default(), Crossings::default(), BTreeMap::new());
        live.with_kernels.extend(events.iter().filter_map(|(.., event)| event.kernel_device()));
        for (time, process, event) in events {
            match event {
                MemoryEvent::Kernel { end, device, name } => {
                    let running = live.running.entry(process).or_default();
                    running.retain(|&(end, ..)| end > time);
                    running.drain(..running.len().saturating_sub(MAX_RUNNING));
                    running.push((end, device, name));
                }
                MemoryEvent::Allocated { address, bytes, stack } => {
                    let row = self.allocation_row(Some(CallSite::of(stack, catalog)));
                    self.allocations[row].count += 1;
                    add(&mut self.allocations[row].bytes, bytes);
                    live.allocations
                        .insert((process, address), Allocation { time, address, bytes, stack, row });
                }
                MemoryEvent::Freed { address } => drop(live.allocations.remove(&(process, address))),
                MemoryEvent::Paging(_) if Window::clip(&selection.window, time, time).is_none() => {}
                MemoryEvent::Paging(paging) => {
                    let allocation = live.allocation(process, paging.address).or_else(|| {
                        // A page or a block may start before an allocation that it holds.
                        let last = paging.address.saturating_add(paging.amount.saturating_sub(1));
                        paging.is_migration().then(|| live.allocation(process, last))?
                    });
                    let kernel =
                        live.kernel(process, paging.device, time).map(|name| catalog[name].to_owned());
                    let row =
                        allocation.map_or_else(|| self.allocation_row(None), |allocation| allocation.row);
                    [
                        &mut self.total,
                        &mut self.allocations[row].traffic,
                        self.kernels.entry(kernel).or_default(),
                    ]
                    .into_iter()
                    .for_each(|traffic| traffic.add(&paging));
                    match paging.kind {
                        PagingKind::Migration { from_gpu, to_gpu, name } => {
                            let directions =
                                ["host to host", "host to device", "device to host", "device to device"];
                            let cause =
                                catalog[name].split_once(paging::BEFORE_CAUSE).map_or("", |(_, cause)| cause);
                            let key =
                                (directions[2 * usize::from(from_gpu) + usize::from(to_gpu)], cause.into());
                            self.causes.entry(key).or_default().add(&paging);
                            if from_gpu != to_gpu {
                                crossings.add((process, allocation), paging.address, paging.amount, to_gpu);
                            }
                        }
                        PagingKind::HostFault(stack) => widen(
                            fault_stacks.entry(stack).or_insert(NO_FAULTS),
                            (paging.amount, paging.address, paging.address),
                        ),
                        _ => {}
                    }
                }
            }
        }
        for (stack, faults) in fault_stacks {
            widen(self.fault_sites.entry(CallSite::of(stack, catalog)).or_insert(NO_FAULTS), faults);
        }
        self.bouncing.extend(crossings.bouncing().map(|((process, allocation), range)| BouncingRow {
            pid: catalog[process].pid,
            address: range.start,
            bytes: range.end - range.start,
            round_trips: range.round_trips,
            migrated_bytes: range.migrated_bytes,
            site: allocation.map(|allocation: Allocation| CallSite::of(allocation.stack, catalog)),
            offset: allocation.map(|allocation| range.start.saturating_sub(allocation.address)),
        }));
        Ok(())
    }

    fn allocation_row(&mut self, site: Option<CallSite>) -> usize {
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
