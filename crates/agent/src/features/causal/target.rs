//! Whether the code under experiment is on a thread's stack.

use super::unwind::{self, Frame};
use crate::arch::Interrupted;
use crate::sys::Stack;
use core::sync::atomic::Ordering::Relaxed;
use taut_wire::causal::{CodeRange, SharedExperiment};
use taut_wire::hash::fingerprint;

pub fn is_on_stack(experiment: &SharedExperiment, at: &Interrupted, stack: Stack) -> bool {
    let ranges = experiment.ranges.get(..experiment.range_count.load(Relaxed) as usize).unwrap_or_default();
    !ranges.is_empty()
        && unwind::frames(at, stack).any(|frame| ranges.iter().any(|range| holds(range, &frame)))
}

fn holds(range: &CodeRange, frame: &Frame) -> bool {
    let has_address = match (range.start.load(Relaxed) as usize, range.end.load(Relaxed) as usize) {
        (start, 0) => frame.function.contains(&start),
        (start, end) => (start..end).contains(&frame.address),
    };
    has_address && range.fingerprint.load(Relaxed) == fingerprint(frame.start_of_binary)
}
