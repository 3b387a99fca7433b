//! The collector's clocks.

use rustix::time::{ClockId, clock_gettime};
use std::sync::LazyLock;
use taut_recording::SyncPoint;
use taut_wire::{Ticks, arch};

pub const MILLISECOND: u64 = 1_000_000;
pub const SECOND: u64 = 1_000_000_000;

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

/// Converts between the two clocks for recent times, at the mean rate since the start.
#[derive(Clone, Copy)]
pub struct Pace {
    pub start: SyncPoint,
    pub latest: SyncPoint,
}

impl Pace {
    pub fn ticks_per_ns(&self) -> f64 {
        (self.latest.ticks - self.start.ticks) as f64
            / (self.latest.monotonic - self.start.monotonic).max(1) as f64
    }

    pub fn ticks_at(&self, monotonic: u64) -> Ticks {
        let offset = monotonic.wrapping_sub(self.latest.monotonic) as i64 as f64 * self.ticks_per_ns();
        Ticks::from_raw(self.latest.ticks.saturating_add_signed(offset as i64))
    }

    pub fn length_in_ns(&self, length: Ticks) -> f64 {
        length.raw() as f64 / self.ticks_per_ns()
    }

    pub fn length_in_ticks(&self, ns: u64) -> Ticks {
        Ticks::from_raw((ns as f64 * self.ticks_per_ns()) as u64)
    }

    pub fn point_at(&self, monotonic: u64) -> SyncPoint {
        let shift = |time: u64| time.wrapping_add(monotonic.wrapping_sub(self.latest.monotonic));
        let (boot, realtime) = (shift(self.latest.boot), shift(self.latest.realtime));
        SyncPoint { ticks: self.ticks_at(monotonic).raw(), monotonic, boot, realtime }
    }

    pub fn seconds_into_run(&self, ticks: Ticks) -> f64 {
        self.length_in_ns(ticks.since(Ticks::from_raw(self.start.ticks))) / SECOND as f64
    }
}
