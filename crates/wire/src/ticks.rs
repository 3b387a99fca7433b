//! The agent's fast clock.

use core::ops::{Add, AddAssign};

/// A reading of the agent's fast clock, or a length of time on that clock.
///
/// A tick is a cycle of the processor's time-stamp counter under [`crate::Features::CYCLE_CLOCK`], and a monotonic
/// nanosecond otherwise. Only the collector knows the rate. Times that are plain integers are nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[repr(transparent)]
pub struct Ticks(u64);

impl Ticks {
    pub const ZERO: Self = Self(0);
    pub const MAX: Self = Self(u64::MAX);

    #[inline(always)]
    pub const fn from_raw(count: u64) -> Self {
        Self(count)
    }

    #[inline(always)]
    pub const fn raw(self) -> u64 {
        self.0
    }

    /// Zero if `earlier` is in fact later, as it can be across processors.
    #[inline(always)]
    pub const fn since(self, earlier: Self) -> Self {
        Self(self.0.saturating_sub(earlier.0))
    }
}

/// Wraps, because the program can overwrite a ring with any value.
impl Add for Ticks {
    type Output = Self;

    #[inline(always)]
    fn add(self, length: Self) -> Self {
        Self(self.0.wrapping_add(length.0))
    }
}

impl AddAssign for Ticks {
    #[inline(always)]
    fn add_assign(&mut self, length: Self) {
        *self = *self + length;
    }
}
