//! The collector's clocks.

use rustix::time::{ClockId, clock_gettime};
use std::sync::LazyLock;
use taut_ingest::time::{MILLISECOND, SECOND};
use taut_recording::SyncPoint;
use taut_wire::{Ticks, arch};

pub fn read(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    time.tv_sec as u64 * SECOND + time.tv_nsec as u64
}

pub fn now() -> u64 {
    read(ClockId::Monotonic)
}

/// What `read` finds, and when. None if that cannot be told, since Taut lost its CPU in every attempt.
/// The first attempt may take a quarter of a millisecond.
pub fn dated<T>(attempts: u32, read: impl FnMut() -> T) -> Option<(T, u64)> {
    dated_by(now, attempts, read)
}

fn dated_by<T>(now: impl Fn() -> u64, attempts: u32, mut read: impl FnMut() -> T) -> Option<(T, u64)> {
    // A reading that is slow in itself must still count, so each attempt may take longer than the last.
    (0..attempts).find_map(|attempt| {
        let (before, found, after) = (now(), read(), now());
        (after - before < (MILLISECOND / 4) << (2 * attempt)).then_some((found, after))
    })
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

#[cfg(test)]
mod tests {
    use super::*;
    use std::cell::Cell;

    /// Reads a counter that follows the clock. Each reading is followed by the next of these delays.
    fn read_with_delays(delays_ms: [u64; 3]) -> Option<(u64, u64)> {
        let (time, mut delays_ms) = (Cell::new(0), delays_ms.into_iter());
        dated_by(|| time.get(), 3, || time.replace(time.get() + delays_ms.next().unwrap() * MILLISECOND))
    }

    #[test]
    fn a_reading_is_never_dated_long_after_it_was_made() {
        assert_eq!(read_with_delays([0, 9, 9]), Some((0, 0)));
        assert_eq!(read_with_delays([300, 0, 9]), Some((300 * MILLISECOND, 300 * MILLISECOND)));
        assert_eq!(read_with_delays([2, 2, 2]), Some((4 * MILLISECOND, 6 * MILLISECOND)));
        assert_eq!(read_with_delays([300, 300, 300]), None);
    }
}
