//! What the accounts of all threads share.

use crate::time::MILLISECOND;
use rustc_hash::FxHashMap;
use std::ops::Range;
use taut_recording::{EventEncoder, Sample, StackId, State};

/// Where the accounts write.
pub trait Output {
    fn state(&mut self, state: &State);
    fn sample(&mut self, sample: &Sample);
}

impl Output for EventEncoder {
    fn state(&mut self, state: &State) {
        EventEncoder::state(self, state);
    }

    fn sample(&mut self, sample: &Sample) {
        EventEncoder::sample(self, sample);
    }
}

/// The stacks that are only a marker.
#[derive(Clone, Copy)]
pub struct MarkerStacks {
    pub kernel: StackId,
    pub unsampled: StackId,
    pub unknown: StackId,
}

#[derive(Default)]
pub struct Cpu {
    /// The latest stretch in which the kernel dropped this CPU's samples, or took none.
    pub unsampled: Range<u64>,
    /// Which thread last left it, and when.
    pub last_switch: (u32, u64),
}

pub struct Accounting {
    pub markers: MarkerStacks,
    /// Between the clock's samples. None if there are none.
    pub period_ns: Option<u64>,
    /// The clock takes no sample of a thread that is in the kernel.
    pub is_blind_to_kernel: bool,
    pub cpus: FxHashMap<u32, Cpu>,
    /// The latest burst of fast samples, and their period.
    pub burst: (Range<u64>, u64),
    /// The recent mean time between polls of blocked threads.
    pub poll_gap_ns: u64,
    /// The running time of all threads that no sample has been written for.
    pub(super) uncovered_ns: u64,
    /// The part of it that other threads' samples have weighed for already. At a switch between two threads of one
    /// family the kernel exchanges their timers, so one's time can bring about the other's sample.
    pub(super) overclaimed_ns: u64,
    /// The most of it that can lie in timers that have not fired yet.
    pub(super) in_timers_ns: u64,
}

impl Accounting {
    pub fn new(markers: MarkerStacks, period_ns: Option<u64>, is_blind_to_kernel: bool) -> Self {
        Self {
            markers,
            period_ns,
            is_blind_to_kernel,
            cpus: FxHashMap::default(),
            burst: (0..0, 0),
            poll_gap_ns: 10 * MILLISECOND,
            uncovered_ns: 0,
            overclaimed_ns: 0,
            in_timers_ns: 0,
        }
    }

    pub fn cpu(&mut self, cpu: u32) -> &mut Cpu {
        self.cpus.entry(cpu).or_default()
    }
}
