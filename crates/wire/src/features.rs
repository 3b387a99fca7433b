//! What the collector asks the agent to record.

use crate::wrapped::Source;
use core::ops::BitOr;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A set of features. The named features take bits from the bottom of a 64-bit word, and each wrapped [`Source`] takes
/// one from the top. The build fails if the two ever meet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct Features(u64);

macro_rules! features {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        #[allow(non_camel_case_types, clippy::upper_case_acronyms)]
        enum Bit { $($name,)* FIRST_FREE }

        impl Features {
            $($(#[$doc])* pub const $name: Self = Self(1 << Bit::$name as u32);)*
        }
    };
}

features! {
    REGIONS,
    ROCTX,
    NVTX,
    /// Nothing is recorded outside [`crate::control::Control::chosen_regions`].
    CHOSEN_REGIONS,
    FUNCTIONS,
    /// [`crate::Ticks`] are cycles of the processor's time-stamp counter, not monotonic nanoseconds.
    CYCLE_CLOCK,
    TIMERS,
    /// A timer on CPU time interrupts no system call on this kernel, or the user accepts that it does.
    SAFE_TIMERS,
    /// A process that perf events do not follow switches [`Self::TIMERS`] on for itself.
    FALLBACK_TIMERS,
    PYTHON,
    /// Threads that run Python sample themselves at the full rate, and not only at the kernel's tick.
    PYTHON_FULL_RATE,
    PYTHON_CALLS,
    PYTORCH,
    PYTORCH_SHAPES,
    SPAN_CPU,
    SPAN_MEMORY,
    SPAN_FAULTS,
    SPAN_IO,
    SPAN_COUNTERS,
    CUDA,
    ROCM,
    GPU_COUNTERS,
    GPU_SAMPLING,
    UNIFIED_MEMORY,
    GPU_MEMORY,
    HEAP,
    /// The collector may ask for [`crate::control::Request::Suspend`].
    BUDGET,
}

const _: () = assert!(Bit::FIRST_FREE as usize + Source::ALL.len() <= u64::BITS as usize);

impl Features {
    pub const NONE: Self = Self(0);
    pub const SPAN_MEASURES: Self = Self(
        Self::SPAN_CPU.0
            | Self::SPAN_MEMORY.0
            | Self::SPAN_FAULTS.0
            | Self::SPAN_IO.0
            | Self::SPAN_COUNTERS.0,
    );

    #[inline(always)]
    pub const fn of(source: Source) -> Self {
        Self(1 << (u64::BITS - 1 - source as u32))
    }

    #[inline(always)]
    pub const fn has_any(self, wanted: Self) -> bool {
        self.0 & wanted.0 != 0
    }

    pub const fn only_if(self, condition: bool) -> Self {
        if condition { self } else { Self::NONE }
    }
}

impl BitOr for Features {
    type Output = Self;

    #[inline(always)]
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// [`Features`] that threads or processes share. All zero is none.
#[repr(transparent)]
pub struct AtomicFeatures(AtomicU64);

impl AtomicFeatures {
    pub const fn none() -> Self {
        Self(AtomicU64::new(0))
    }

    #[inline(always)]
    pub fn get(&self) -> Features {
        Features(self.0.load(Relaxed))
    }

    pub fn set(&self, features: Features) {
        self.0.store(features.0, Relaxed);
    }

    pub fn add(&self, features: Features) {
        self.0.fetch_or(features.0, Relaxed);
    }

    pub fn keep_only(&self, features: Features) {
        self.0.fetch_and(features.0, Relaxed);
    }
}
