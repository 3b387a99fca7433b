//! Units of time, and the conversion between nanoseconds and the agent's ticks.

use taut_recording::SyncPoint;
use taut_wire::Ticks;

pub const MILLISECOND: u64 = 1_000_000;
pub const SECOND: u64 = 1_000_000_000;

/// Converts between the two clocks for recent times, at the mean rate since the start.
#[derive(Clone, Copy)]
pub struct TscCalibration {
    pub start: SyncPoint,
    pub latest: SyncPoint,
}

impl TscCalibration {
    pub fn ticks_per_ns(&self) -> f64 {
        (self.latest.ticks - self.start.ticks) as f64
            / (self.latest.monotonic - self.start.monotonic).max(1) as f64
    }

    pub fn ticks_at(&self, monotonic: u64) -> Ticks {
        let offset = monotonic.wrapping_sub(self.latest.monotonic) as i64 as f64 * self.ticks_per_ns();
        Ticks::from_raw(self.latest.ticks.saturating_add_signed(offset as i64))
    }

    pub fn time_at(&self, ticks: Ticks) -> u64 {
        let offset = ticks.raw().wrapping_sub(self.latest.ticks) as i64 as f64 / self.ticks_per_ns();
        self.latest.monotonic.saturating_add_signed(offset as i64)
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
