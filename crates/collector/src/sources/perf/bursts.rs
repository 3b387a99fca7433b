//! When to run the fast clock.
//!
//! The kernel starts each new thread's timer at a whole period, so the clock never samples a thread that is shorter.
//! A much faster clock does, but costs too much to leave on. It runs in short bursts at random times, and only while
//! many threads are ending.

use taut_ingest::time::{MILLISECOND, SECOND};

const SHORTEST_PERIOD_NS: u64 = MILLISECOND / 16;
const LONGEST_BURST_NS: u64 = 4 * MILLISECOND;
pub const STACK_BYTES: u32 = 16 << 10;
/// The counts of ends and samples halve in this time.
const HALF_LIFE_NS: u64 = SECOND / 4;
const FEWEST_ENDS: u64 = 8;
/// A thread leaves about half a period unsampled at its end, so with one end in this many samples that is 2%.
const SAMPLES_PER_END: u64 = 25;
/// The pause after a burst, in bursts: short while there are few samples, then long enough to cost next to nothing.
const PAUSES: std::ops::RangeInclusive<u64> = 3..=50;

/// The fast clock's period, if it can be much shorter than the clock's.
pub fn period_ns(clock_period_ns: u64) -> Option<u64> {
    let most_hz = std::fs::read_to_string("/proc/sys/kernel/perf_event_max_sample_rate");
    let most_hz: u64 = most_hz.ok()?.trim().parse().ok()?;
    let unthrottled_ns = (2 * SECOND).checked_div(most_hz)?;
    Some((clock_period_ns / 16).max(SHORTEST_PERIOD_NS).max(unthrottled_ns))
        .filter(|&period_ns| period_ns <= clock_period_ns / 4)
}

pub struct Bursts {
    pub period_ns: u64,
    pub length_ns: u64,
    ends: u64,
    samples: u64,
    last_halving: u64,
    count: u64,
    /// The present burst's end, or the earliest start of the next.
    next_change: u64,
    is_on: bool,
}

impl Bursts {
    /// A burst takes a quarter of the ring at most.
    pub fn new(period_ns: u64, ring_bytes: usize) -> Self {
        let samples = ring_bytes as u64 / 4 / u64::from(STACK_BYTES);
        let length_ns = period_ns * samples.clamp(2, LONGEST_BURST_NS / SHORTEST_PERIOD_NS);
        Self {
            period_ns,
            length_ns,
            ends: 0,
            samples: 0,
            last_halving: 0,
            count: 0,
            next_change: 0,
            is_on: false,
        }
    }

    /// Takes the ends and the clock's samples since the last call. Returns the fast clock's new setting, if it changes.
    pub fn step(&mut self, now: u64, ends: u64, samples: u64, may_begin: bool) -> Option<bool> {
        if now - self.last_halving >= HALF_LIFE_NS {
            (self.ends, self.samples, self.last_halving) = (self.ends / 2, self.samples / 2, now);
        }
        (self.ends, self.samples) = (self.ends + ends, self.samples + samples);
        let is_wanted = may_begin && self.ends >= FEWEST_ENDS && self.ends * SAMPLES_PER_END >= self.samples;
        if now < self.next_change || !(self.is_on || is_wanted) {
            return None;
        }
        self.is_on = !self.is_on;
        if self.is_on {
            self.next_change = now + self.length_ns;
        } else {
            // A burst that could not be ended in time is followed by a longer pause.
            let length_ns = now - self.next_change + self.length_ns;
            self.count += self.length_ns / self.period_ns;
            let pause_ns = length_ns * (PAUSES.start() + self.count / 512).min(*PAUSES.end());
            self.next_change = now + fastrand::u64(0..=2 * pause_ns);
        }
        Some(self.is_on)
    }

    /// When the burst that goes on is to end.
    pub fn deadline(&self) -> Option<u64> {
        self.is_on.then_some(self.next_change)
    }
}
