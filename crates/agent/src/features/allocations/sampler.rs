//! Choosing the allocations that get a stack.
//!
//! A thread's allocated bytes are cut into intervals, and one byte of each is drawn at random. The block that holds that
//! byte stands for the whole interval. That is unbiased whatever the intervals are, and varies less than drawing each
//! gap on its own. A block as large as the interval stands for itself.
//!
//! If samples take more than a small share of a thread's time, the interval doubles. Blocks of different sizes have
//! intervals of their own, so that a flood of large temporary blocks does not blur a leak of small ones.

use crate::{arch, sys};
use core::cell::Cell;

const LEAST_INTERVAL_BYTES: i64 = 256 << 10;
const MOST_DOUBLINGS: u8 = 7;
/// Samples may take one part in this many of a thread's time.
const TIME_DIVISOR: u64 = 64;
/// They may take this long at a stretch.
const BURST_NS: u64 = 4_000_000;
/// A sample that took longer was preempted.
const LONGEST_SAMPLE_NS: u64 = 100_000;

/// The allocations that share an interval.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "heap"), expect(dead_code))]
pub enum Stream {
    Small,
    Medium,
    Large,
    Huge,
    GpuPool,
}

/// All zero is an empty interval that has just ended.
struct Interval {
    /// The bytes before the drawn one.
    countdown: Cell<i64>,
    bytes: Cell<u32>,
    /// The bytes from the drawn one to the interval's end.
    rest: Cell<u32>,
    doublings: Cell<u8>,
}

/// Each thread has one. All zero is a valid sampler.
pub struct Sampler {
    intervals: [Interval; 5],
    random: Cell<u64>,
    /// The time that samples have taken beyond their share, as it was at `settled_at`.
    debt_ns: Cell<u64>,
    settled_at: Cell<u64>,
    /// The allocations under way are on behalf of one that is counted already.
    is_nested: Cell<bool>,
}

impl Sampler {
    #[inline(always)]
    pub fn with<T>(work: impl FnOnce(&Self) -> T) -> T {
        const { assert!(size_of::<Self>() <= arch::SAMPLER_BYTES && align_of::<Self>() <= 8) };
        // SAFETY: the storage is this thread's, starts as zeros, and is used for nothing else.
        work(unsafe { &*arch::sampler_storage().cast() })
    }

    #[inline(always)]
    fn interval(&self, stream: Stream) -> &Interval {
        let [first, ..] = &self.intervals;
        self.intervals.get(stream as usize).unwrap_or(first)
    }

    /// For the child of a fork, which would otherwise draw the same bytes as all its siblings.
    pub fn forget_parent(&self) {
        self.random.take();
        self.intervals.iter().for_each(|own| _ = (own.countdown.take(), own.bytes.take(), own.rest.take()));
    }

    fn draw_below(&self, limit: i64) -> i64 {
        let state = if self.random.get() == 0 { sys::monotonic_ns() } else { self.random.get() };
        self.random.set(state.wrapping_add(0x9e37_79b9_7f4a_7c15));
        let mixed = u128::from(state).wrapping_mul(u128::from(state ^ 0xe703_7ed1_a0b4_28db));
        ((mixed >> 64) as i64 ^ mixed as i64) & (limit - 1)
    }

    /// The bytes that a new block stands for. For most blocks that is 0.
    #[inline(always)]
    pub fn weigh(&self, stream: Stream, bytes: usize) -> u64 {
        let own = self.interval(stream);
        let length = LEAST_INTERVAL_BYTES << (own.doublings.get() & MOST_DOUBLINGS);
        if self.is_nested.get() {
            return 0;
        } else if bytes >= length as usize {
            return bytes as u64;
        }
        let (mut countdown, mut weight) = (own.countdown.get() - bytes as i64, 0);
        while countdown < 0 {
            let drawn = self.draw_below(length);
            weight += u64::from(own.bytes.replace(length as u32));
            countdown += i64::from(own.rest.replace((length - drawn) as u32)) + drawn;
        }
        own.countdown.set(countdown);
        weight
    }

    /// Runs `send`, and adapts the stream's interval to what samples cost.
    pub fn take_sample(&self, stream: Stream, send: impl FnOnce()) {
        let (start, doublings) = (sys::monotonic_ns(), &self.interval(stream).doublings);
        self.nested(send);
        let end = sys::monotonic_ns();
        let paid_ns = end.saturating_sub(self.settled_at.replace(end)) / TIME_DIVISOR;
        let owed_ns = self.debt_ns.get().saturating_sub(paid_ns);
        self.debt_ns.set(owed_ns + end.saturating_sub(start).min(LONGEST_SAMPLE_NS));
        if owed_ns > BURST_NS {
            doublings.set(MOST_DOUBLINGS.min(doublings.get() + 1));
            self.debt_ns.set(BURST_NS - BURST_NS / 8);
        } else if owed_ns < BURST_NS / 2 && doublings.get() > 0 {
            doublings.set(doublings.get() - 1);
            self.debt_ns.set(self.debt_ns.get() + BURST_NS / 8);
        }
    }

    /// Nothing that `work` allocates is counted. It must return, and not unwind.
    #[inline(always)]
    pub fn nested<T>(&self, work: impl FnOnce() -> T) -> T {
        let countdown = &self.interval(Stream::Small).countdown;
        let (left, was_nested) = (countdown.replace(0), self.is_nested.replace(true));
        let result = work();
        countdown.set(left);
        self.is_nested.set(was_nested);
        result
    }
}

#[cfg(feature = "heap")]
impl Sampler {
    const SMALL_BYTES: usize = 4 << 10;

    pub fn stream_of(bytes: usize) -> Stream {
        match bytes {
            ..Self::SMALL_BYTES => Stream::Small,
            Self::SMALL_BYTES..0x1_0000 => Stream::Medium,
            0x1_0000..0x10_0000 => Stream::Large,
            _ => Stream::Huge,
        }
    }

    /// Counts a block in the common case that it is small and has no weight. Otherwise it needs [`Self::weigh`].
    #[inline(always)]
    pub fn skips(&self, bytes: usize) -> bool {
        let countdown = &self.interval(Stream::Small).countdown;
        let is_skipped = bytes < Self::SMALL_BYTES && (bytes as i64) < countdown.get();
        if is_skipped {
            countdown.set(countdown.get() - bytes as i64);
        }
        is_skipped
    }

    pub fn is_nested(&self) -> bool {
        self.is_nested.get()
    }
}
