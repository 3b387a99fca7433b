//! CUPTI's records of unified memory.

use crate::paging::{Event, Step, cause};
use taut_recording::paging::COUNT;
use taut_wire::record::CudaPaging;

pub fn step(record: &CudaPaging) -> Step {
    let CudaPaging { kind, flags, end, address, value, .. } = *record;
    let (source, destination) = (Some(record.source), Some(record.destination));
    let migration = |from, to: Option<u32>| {
        let cause = match flags {
            1 => cause::PREFETCH,
            2 if to.is_some() => cause::GPU_FAULT,
            2 => cause::CPU_FAULT,
            3 => "speculation",
            4 => cause::EVICTION,
            5 => "frequent access",
            _ => cause::UNKNOWN,
        };
        Step::Until(end, Event::migration(from, to, cause, address, value))
    };
    match kind {
        1 => migration(None, destination),
        2 => migration(source, None),
        8 => migration(source, destination),
        3 => Step::Instant(Event::fault(None, "page", address)),
        4 => {
            let access =
                ["page", "read", "write", "atomic", "prefetch"].get(flags as usize).unwrap_or(&"page");
            Step::Until(end, Event::fault(source, access, address).with(COUNT, Some(value.max(1))))
        }
        5 => Step::Instant(Event::other(None, "thrashing").in_range(address, value)),
        6 => Step::Until(end, Event::other(None, "throttled for thrashing")),
        7 => Step::Instant(Event::other(None, "map remote memory").in_range(address, value)),
        _ => Step::Nothing,
    }
}
