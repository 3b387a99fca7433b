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

/// What is added to a host's times to align them with those of the others.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Correction {
    /// When the recording began.
    pub offset_ns: i64,
    /// Nanoseconds more for each nanosecond since, times 2^48.
    drift: i64,
    /// The most that it can still be off by, if that is known.
    pub error_ns: Option<u64>,
}

impl Correction {
    pub fn new(offset_ns: i64, drift: f64, error_ns: Option<u64>) -> Self {
        Self { offset_ns, drift: (drift * (1u64 << SLOPE_BITS) as f64) as i64, error_ns }
    }

    /// Nanoseconds more for each nanosecond since the recording began.
    pub fn drift(&self) -> f64 {
        self.drift as f64 / (1u64 << SLOPE_BITS) as f64
    }

    #[inline(always)]
    pub fn apply(&self, time: u64) -> u64 {
        let drifted = (i128::from(time as i64) * i128::from(self.drift)) >> SLOPE_BITS;
        (time as i64).wrapping_add(self.offset_ns).wrapping_add(drifted as i64).max(0) as u64
    }
}

/// Maps a part's clocks onto nanoseconds since the recording began.
#[derive(Debug, Default)]
pub(crate) struct Timeline {
    /// One for each sync point. They rise in both ticks and monotonic time.
    segments: Vec<Segment>,
    /// The part's monotonic time at which the recording began.
    pub origin: i64,
    pub correction: Option<Correction>,
}

thread_local! {
    /// A guess at the segment that is needed next, of whichever timeline.
    static LAST_USED: Cell<usize> = const { Cell::new(0) };
}

/// A straight line from one sync point to the next, carried on past the first and the last.
#[derive(Clone, Copy, Debug, Default)]
struct Segment {
    valid: (u64, u64),
    ticks: u64,
    monotonic: u64,
    /// Nanoseconds per tick, times 2^48.
    slope: u64,
}

const SLOPE_BITS: u32 = 48;

impl Timeline {
    pub fn add(&mut self, SyncPoint { ticks, monotonic, .. }: SyncPoint) {
        let mut new = Segment { valid: (0, u64::MAX), ticks, monotonic, slope: 0 };
        match self.segments.last_mut() {
            Some(last) if last.ticks >= ticks || last.monotonic >= monotonic => return,
            Some(last) => {
                let slope =
                    (u128::from(monotonic - last.monotonic) << SLOPE_BITS) / u128::from(ticks - last.ticks);
                (last.slope, last.valid.1) = (slope as u64, ticks);
                (new.slope, new.valid.0) = (slope as u64, ticks);
            }
            None => {}
        }
        self.segments.push(new);
    }

    pub fn last_monotonic(&self) -> u64 {
        self.segments.last().map_or(0, |segment| segment.monotonic)
    }

    #[inline(always)]
    pub fn place(&self, clock: Clock, time: u64) -> u64 {
        let monotonic = if clock == Clock::Ticks { self.monotonic_at(time) } else { time };
        let placed = monotonic.saturating_add_signed(self.origin.saturating_neg());
        self.correction.as_ref().map_or(placed, |correction| correction.apply(placed))
    }

    #[inline(always)]
    fn monotonic_at(&self, ticks: u64) -> u64 {
        let segment = match self.segments.get(LAST_USED.get()) {
            Some(&segment) if (segment.valid.0..segment.valid.1).contains(&ticks) => segment,
            _ => self.segment_at(ticks),
        };
        let elapsed = i128::from(ticks.wrapping_sub(segment.ticks) as i64);
        segment.monotonic.saturating_add_signed(((elapsed * i128::from(segment.slope)) >> SLOPE_BITS) as i64)
    }

    #[cold]
    fn segment_at(&self, ticks: u64) -> Segment {
        let index = self.segments.partition_point(|segment| segment.ticks <= ticks).saturating_sub(1);
        LAST_USED.set(index);
        self.segments.get(index).copied().unwrap_or_default()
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
