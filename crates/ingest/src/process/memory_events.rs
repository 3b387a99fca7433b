//! Events that have an address and a stack: managed allocations, and sampled page faults on the host.

use crate::input::MemoryEvent;
use rustc_hash::FxHashSet;
use taut_recording::{
    ADDRESS_ATTRIBUTE, BYTES_ATTRIBUTE, Category, Clock, Detail, EventEncoder, Mark, ProcessId,
    STACK_ATTRIBUTE, StackId, Track, TrackId, TrackKind, paging,
};
use taut_wire::record::{Block, allocation};

/// Of one process.
#[derive(Default)]
pub struct MemoryEventWriter {
    track: Option<TrackId>,
    living: FxHashSet<u64>,
}

impl MemoryEventWriter {
    /// Its stack may have to wait for a listing of the code, so it is written later.
    pub fn expect(&mut self, memory_event: MemoryEvent) {
        if let MemoryEvent::Allocation(Block { kind: allocation::MANAGED, address, .. }) = memory_event {
            self.living.insert(address);
        }
    }

    pub fn write(
        &mut self,
        process: ProcessId,
        time: u64,
        memory_event: MemoryEvent,
        stack: StackId,
        encoder: &mut EventEncoder,
    ) {
        let (what, address, amount) = match memory_event {
            MemoryEvent::Fault { address, count } => {
                (("sampled host fault", Category::PageFault), address, (paging::COUNT, count))
            }
            MemoryEvent::Allocation(Block { address, bytes, .. }) => {
                ((paging::ALLOCATION, Category::Paging), address, (BYTES_ATTRIBUTE, bytes))
            }
        };
        self.mark(
            process,
            time,
            what,
            &[(ADDRESS_ATTRIBUTE, address), amount, (STACK_ATTRIBUTE, stack.0.into())],
            encoder,
        );
    }

    pub fn free(&mut self, process: ProcessId, time: u64, address: u64, encoder: &mut EventEncoder) {
        if self.living.remove(&address) {
            self.mark(
                process,
                time,
                (paging::FREE, Category::Paging),
                &[(ADDRESS_ATTRIBUTE, address)],
                encoder,
            );
        }
    }

    fn mark(
        &mut self,
        process: ProcessId,
        time: u64,
        (name, category): (&str, Category),
        attributes: &[(&str, u64)],
        encoder: &mut EventEncoder,
    ) {
        let define = || {
            encoder.interner.define(Track { process, kind: TrackKind::Paging(None), clock: Clock::Monotonic })
        };
        let track = *self.track.get_or_insert_with(define);
        let attributes =
            attributes.iter().map(|&(name, value)| (encoder.interner.string(name), value)).collect();
        let (name, detail) =
            (encoder.interner.string(name), Some(Box::new(Detail { link: None, attributes })));
        encoder.mark(&Mark { track, name, category, time, detail });
    }
}
