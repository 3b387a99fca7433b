//! Putting Python's frames among the native ones.
//!
//! Each native call of the interpreter keeps something in its own frame, whose address comes with the Python
//! frames that it runs. So no name is needed, which the interpreter's rare paths lack in a stripped binary.

use super::walk::Frame;
use crate::python::{Locations, Step};
use taut_recording::{EventEncoder, LocationId};

/// Innermost first. Also returns whether all of Python's frames had a place.
pub fn interleave(
    native: &[Frame],
    python: &[Step],
    keeps_interpreter: bool,
    locations: &mut Locations,
    encoder: &mut EventEncoder,
) -> (Vec<LocationId>, bool) {
    let mut calls = python.split_inclusive(|step| matches!(step, Step::Entry { .. })).peekable();
    let mut add = |steps: &[Step], merged: &mut Vec<LocationId>| {
        for step in steps {
            if let Step::Frame { code, instruction } = step {
                merged.push(locations.of(code, *instruction, encoder));
            }
        }
    };
    let mut merged = Vec::new();
    for (index, frame) in native.iter().enumerate() {
        let top = native.get(index + 1).map_or(0, |caller| caller.stack_pointer);
        let is_run_here =
            |steps: &&[Step]| matches!(steps.last(), Some(&Step::Entry { address }) if address < top);
        while let Some(steps) = calls.next_if(is_run_here) {
            add(steps, &mut merged);
        }
        // The frames of a deep recursion break off before the call that runs them.
        if frame.is_interpreter
            && calls.peek().is_some_and(|steps| matches!(steps.last(), Some(Step::Frame { .. })))
        {
            break;
        }
        merged.extend((keeps_interpreter || !frame.is_interpreter).then_some(frame.location));
    }
    let is_whole = calls.peek().is_none();
    calls.for_each(|steps| add(steps, &mut merged));
    (merged, is_whole)
}
