//! Clocks are stored raw, with sync points, and aligned only when read.

use serde::{Deserialize, Serialize};
use std::cell::Cell;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Clock {
    Monotonic,
    /// The agent's fast clock: the time-stamp counter where the kernel trusts it.
    Ticks,
    /// A device's clock, as its vendor's library mapped it onto the monotonic one.
    Device,
}

/// Every clock, read at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SyncPoint {
    pub ticks: u64,
    pub monotonic: u64,
    pub boot: u64,
    pub realtime: u64,
}

/// Maps a part's clocks onto nanoseconds since the recording began.
#[derive(Debug, Default)]
pub(crate) struct Timeline {
    /// Rising in both ticks and monotonic time.
    points: Vec<SyncPoint>,
    /// The part's monotonic time at which the recording began.
    pub origin: i64,
    last_used: Cell<Segment>,
}

/// A straight line between two sync points, carried on past the first and the last.
#[derive(Clone, Copy, Debug, Default)]
struct Segment {
    valid: (u64, u64),
    through: SyncPoint,
    /// Nanoseconds per tick, times 2^48.
    slope: u64,
}

const SLOPE_BITS: u32 = 48;

impl Timeline {
    pub fn add(&mut self, point: SyncPoint) {
        if self.points.last().is_none_or(|last| last.ticks < point.ticks && last.monotonic < point.monotonic)
        {
            self.points.push(point);
        }
    }

    pub fn last_monotonic(&self) -> u64 {
        self.points.last().map_or(0, |point| point.monotonic)
    }

    #[inline]
    pub fn place(&self, clock: Clock, time: u64) -> u64 {
        let monotonic = if clock == Clock::Ticks { self.monotonic_at(time) } else { time };
        monotonic.saturating_add_signed(self.origin.saturating_neg())
    }

    #[inline]
    fn monotonic_at(&self, ticks: u64) -> u64 {
        let mut segment = self.last_used.get();
        if !(segment.valid.0..segment.valid.1).contains(&ticks) {
            segment = self.segment_at(ticks);
            self.last_used.set(segment);
        }
        let elapsed = i128::from(ticks.wrapping_sub(segment.through.ticks) as i64);
        segment
            .through
            .monotonic
            .saturating_add_signed(((elapsed * i128::from(segment.slope)) >> SLOPE_BITS) as i64)
    }

    #[cold]
    fn segment_at(&self, ticks: u64) -> Segment {
        let Some(last) = self.points.len().checked_sub(2) else {
            return Segment {
                through: self.points.first().copied().unwrap_or_default(),
                ..Segment::default()
            };
        };
        let index = self.points.partition_point(|point| point.ticks <= ticks).saturating_sub(1).min(last);
        let (from, to) = (self.points[index], self.points[index + 1]);
        Segment {
            valid: (if index == 0 { 0 } else { from.ticks }, if index == last { u64::MAX } else { to.ticks }),
            through: from,
            slope: ((u128::from(to.monotonic - from.monotonic) << SLOPE_BITS)
                / u128::from(to.ticks - from.ticks)) as u64,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_follow_a_clock_that_changes_pace() {
        let mut timeline = Timeline { origin: 500, ..Timeline::default() };
        for (ticks, monotonic) in [(10_000, 1_000), (12_000, 2_000), (11_000, 2_500), (16_000, 3_000)] {
            timeline.add(SyncPoint { ticks, monotonic, ..SyncPoint::default() });
        }
        let placed = [9_600, 11_000, 14_000, 20_000, 10_000].map(|ticks| timeline.place(Clock::Ticks, ticks));
        assert_eq!(placed, [300, 1_000, 2_000, 3_500, 500]);
        assert_eq!(timeline.place(Clock::Monotonic, 100), 0);
    }
}
