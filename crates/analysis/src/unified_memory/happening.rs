//! The events that bear on unified memory, in little room.

use taut_recording::{
    ADDRESS_ATTRIBUTE, BYTES_ATTRIBUTE, Catalog, Category, DeviceId, Event, ProcessId, STACK_ATTRIBUTE,
    StackId, StringId, TrackKind, paging,
};

pub enum Happening {
    Kernel { end: u64, device: DeviceId, name: StringId },
    Allocated { address: u64, bytes: u64, stack: StackId },
    Freed { address: u64 },
    Moved(Moved),
}

pub struct Moved {
    pub kind: Kind,
    pub device: Option<DeviceId>,
    pub address: u64,
    /// Bytes, or faults.
    pub amount: u64,
    pub ns: u64,
}

#[derive(Clone, Copy)]
pub enum Kind {
    Migration { from_gpu: bool, to_gpu: bool, name: StringId },
    FailedMigration,
    Fault,
    HostFault(StackId),
}

impl Moved {
    pub fn is_migration(&self) -> bool {
        matches!(self.kind, Kind::Migration { .. })
    }
}

impl Happening {
    pub fn kernel_device(&self) -> Option<DeviceId> {
        if let Self::Kernel { device, .. } = self { Some(*device) } else { None }
    }

    /// With its time and its process.
    pub fn of(event: &Event, catalog: &Catalog) -> Option<(u64, ProcessId, Self)> {
        let (track, name, category, start, end, detail) = match event {
            Event::Span(span) => (span.track, span.name, span.category, span.start, span.end, &span.detail),
            Event::Mark(mark) => (mark.track, mark.name, mark.category, mark.time, mark.time, &mark.detail),
            _ => return None,
        };
        let attribute = |wanted| {
            detail
                .as_ref()?
                .attributes
                .iter()
                .find(|&&(name, _)| &catalog[name] == wanted)
                .map(|&(_, value)| value)
        };
        let stack = || catalog.stack_numbered(attribute(STACK_ATTRIBUTE)?);
        let what = match (catalog[track].kind, category) {
            (TrackKind::Stream { device, .. }, Category::GpuKernel) => Self::Kernel { end, device, name },
            (TrackKind::Paging(device), _) => {
                let (address, ns) = (attribute(ADDRESS_ATTRIBUTE)?, end - start);
                let moved = |kind, amount| Self::Moved(Moved { kind, device, address, amount, ns });
                match category {
                    Category::Migration if attribute(paging::ERROR).is_some() => {
                        moved(Kind::FailedMigration, 0)
                    }
                    Category::Migration => {
                        let [from_gpu, to_gpu] =
                            [paging::FROM_GPU, paging::TO_GPU].map(|side| attribute(side).is_some());
                        moved(Kind::Migration { from_gpu, to_gpu, name }, attribute(BYTES_ATTRIBUTE)?)
                    }
                    Category::PageFault => moved(
                        stack().map_or(Kind::Fault, Kind::HostFault),
                        attribute(paging::COUNT).unwrap_or(1),
                    ),
                    _ if &catalog[name] == paging::FREE => Self::Freed { address },
                    _ => Self::Allocated { address, bytes: attribute(BYTES_ATTRIBUTE)?, stack: stack()? },
                }
            }
            _ => return None,
        };
        Some((start, catalog[track].process, what))
    }
}
