//! Whether the code under experiment is on a thread's stack.

use super::unwind::{self, Frame};
use crate::arch::Interrupted;
use crate::sys::Stack;
use crate::thread::{self, Thread};
use core::sync::atomic::Ordering::Relaxed;
use taut_wire::causal::{CodeRange, PYTHON_FUNCTION, SharedExperiment};
use taut_wire::hash::fingerprint;

/// Whether a thread, with these native frames, is in a Python function whose key is wanted.
pub type PythonSearch = fn(&Thread, &[u8], &dyn Fn(u64) -> bool) -> bool;

pub fn is_on_stack(
    experiment: &SharedExperiment,
    at: &Interrupted,
    stack: Stack,
    search: PythonSearch,
) -> bool {
    let ranges = experiment.ranges.get(..experiment.range_count.load(Relaxed) as usize).unwrap_or_default();
    let of_python = || ranges.iter().filter(|range| range.fingerprint.load(Relaxed) == PYTHON_FUNCTION);
    let is_in_python = || {
        let is_wanted = |key| of_python().any(|range| range.start.load(Relaxed) == key);
        thread::existing().is_some_and(|thread| search(&thread, stack.interrupted_frames(at), &is_wanted))
    };
    let python_count = of_python().count();
    python_count > 0 && is_in_python()
        || python_count < ranges.len()
            && unwind::frames(at, stack).any(|frame| ranges.iter().any(|range| holds(range, &frame)))
}

fn holds(range: &CodeRange, frame: &Frame) -> bool {
    let has_address = match (range.start.load(Relaxed) as usize, range.end.load(Relaxed) as usize) {
        (start, 0) => frame.function.contains(&start),
        (start, end) => (start..end).contains(&frame.address),
    };
    has_address && range.fingerprint.load(Relaxed) == fingerprint(frame.start_of_binary)
}
