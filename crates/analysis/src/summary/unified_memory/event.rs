//! The events that concern unified memory, in a compact form.

use taut_recording::{
    ADDRESS_ATTRIBUTE, BYTES_ATTRIBUTE, Catalog, Category, DeviceId, Event, ProcessId, STACK_ATTRIBUTE,
    StackId, StringId, TrackKind, paging,
};

pub enum MemoryEvent {
    Kernel { end: u64, device: DeviceId, name: StringId },
    Allocated { address: u64, bytes: u64, stack: StackId },
    Freed { address: u64 },
    Paging(PagingEvent),
}

pub struct PagingEvent {
    pub kind: PagingKind,
    pub device: Option<DeviceId>,
    pub address: u64,
    /// The bytes of a migration, or the number of faults.
    pub amount: u64,
    pub ns: u64,
}

#[derive(Clone, Copy)]
pub enum PagingKind {
    Migration { from_gpu: bool, to_gpu: bool, name: StringId },
    FailedMigration,
    Fault,
    HostFault(StackId),
}

impl PagingEvent {
    pub fn is_migration(&self) -> bool {
        matches!(self.kind, PagingKind::Migration { .. })
    }
}

impl MemoryEvent {
    pub fn kernel_device(&self) -> Option<DeviceId> {
        if let Self::Kernel { device, .. } = self { Some(*device) } else { None }
    }

    /// The event's time, its process and its compact form. `None` if it does not concern unified memory.
    pub fn of(event: &Event, catalog: &Catalog) -> Option<(u64, ProcessId, Self)> {
        let (track, name, category, start, end, detail) = match event {
            Event::Span(span) => (span.track, span.name, span.category, span.start, span.end, &span.detail),
            Event::Mark(mark) => (mark.track, mark.name, mark.category, mark.time, mark.time, &mark.detail),
            _ => return None,
        };
        let attribute = |name| catalog.attribute(detail, name);
        let stack = || catalog.stack_numbered(attribute(STACK_ATTRIBUTE)?);
        let found = match (catalog[track].kind, category) {
            (TrackKind::Stream { device, .. }, Category::GpuKernel) => Self::Kernel { end, device, name },
            (TrackKind::Paging(device), _) => {
                let (address, ns) = (attribute(ADDRESS_ATTRIBUTE)?, end - start);
                let event = |kind, amount| Self::Paging(PagingEvent { kind, device, address, amount, ns });
                match category {
                    Category::Migration if attribute(paging::ERROR).is_some() => {
                        event(PagingKind::FailedMigration, 0)
                    }
                    Category::Migration => {
                        let [from_gpu, to_gpu] =
                            [paging::FROM_GPU, paging::TO_GPU].map(|side| attribute(side).is_some());
                        event(PagingKind::Migration { from_gpu, to_gpu, name }, attribute(BYTES_ATTRIBUTE)?)
                    }
                    Category::PageFault => event(
                        stack().map_or(PagingKind::Fault, PagingKind::HostFault),
                        attribute(paging::COUNT).unwrap_or(1),
                    ),
                    _ if &catalog[name] == paging::FREE => Self::Freed { address },
                    _ => Self::Allocated { address, bytes: attribute(BYTES_ATTRIBUTE)?, stack: stack()? },
                }
            }
            _ => return None,
        };
        Some((start, catalog[track].process, found))
    }
}
