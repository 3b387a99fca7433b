//! Telling the collector when to record. The agent writes its events all the same, and the collector chooses.

use crate::names::Name;
use crate::{arena, system, thread};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use taut_wire::Features;
use taut_wire::hash::name_key;
use taut_wire::record::{PauseRequest, pause_request};

/// The ids of the chosen ranges that are open, and zeros. Any more change nothing until these have ended.
static OPEN_RANGES: [AtomicU64; 64] = [const { AtomicU64::new(0) }; 64];

/// `kind` is one of [`pause_request`].
pub fn send(kind: u8) {
    if let Some(lane) = arena::get().and_then(|_| thread::current()).map(|thread| &thread.process_lane) {
        let switch = PauseRequest { time: system::monotonic_ns(), ticks: arena::ticks(), kind };
        lane.exclusively(|| lane.send(&switch, &[]));
    }
}

#[inline(always)]
pub fn watches_regions() -> bool {
    arena::is_known_to_record(Features::CHOSEN_REGIONS)
}

pub fn is_chosen(name: Name) -> bool {
    arena::get().filter(|_| watches_regions()).is_some_and(|arena| {
        let keys = arena.control.chosen_regions.iter().map(|key| key.load(Relaxed));
        let own = name_key(name.bytes());
        keys.take_while(|&key| key != 0).any(|key| key == own)
    })
}

fn exchange_range(old: u64, new: u64) -> bool {
    OPEN_RANGES.iter().any(|range| range.compare_exchange(old, new, Relaxed, Relaxed).is_ok())
}

pub fn on_range_start(id: u64, name: Name) {
    if is_chosen(name) && exchange_range(0, id) {
        send(pause_request::ENTER);
    }
}

pub fn on_range_stop(id: u64) {
    if watches_regions() && id != 0 && exchange_range(id, 0) {
        send(pause_request::LEAVE);
    }
}
