//! The collector's clocks.

use rustix::time::{ClockId, clock_gettime};
use std::sync::LazyLock;
use taut_ingest::time::SECOND;
use taut_recording::SyncPoint;
use taut_wire::{Ticks, arch};

pub fn read(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    time.tv_sec as u64 * SECOND + time.tv_nsec as u64
}

pub fn now() -> u64 {
    read(ClockId::Monotonic)
}

/// The kernel keeps the time-stamp counter as its own clock only while it is steady and equal on all CPUs.
pub static TICKS_ARE_CYCLES: LazyLock<bool> = LazyLock::new(|| {
    let source = std::fs::read_to_string("/sys/devices/system/clocksource/clocksource0/current_clocksource");
    source.is_ok_and(|source| source.trim() == arch::CYCLE_CLOCK_SOURCE)
});

/// The agent's fast clock.
pub fn ticks() -> Ticks {
    if *TICKS_ARE_CYCLES { arch::read_cycle_counter() } else { Ticks::from_raw(now()) }
}

/// The tightest of a few readings, since any one may be interrupted.
pub fn sync_point() -> SyncPoint {
    let attempt = |_| {
        let (before, monotonic, after) = (ticks().raw(), now(), ticks().raw());
        (after.wrapping_sub(before), before.midpoint(after), monotonic)
    };
    let (_, ticks, monotonic) = (0..5).map(attempt).min().unwrap_or_default();
    let ticks = if *TICKS_ARE_CYCLES { ticks } else { monotonic };
    SyncPoint { ticks, monotonic, boot: read(ClockId::Boottime), realtime: read(ClockId::Realtime) }
}
