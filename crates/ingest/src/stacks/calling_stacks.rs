//! The Python stacks from which one thread calls operators and launches GPU work. Each shares most of its frames with
//! the one before, so only the rest are looked up.

use super::python_locations::PythonLocations;
use crate::input::{PythonCode, PythonStep};
use std::sync::Arc;
use taut_recording::{EventEncoder, StackId};

/// The frames of the latest stack from its root on, each with the stack that ends in it.
#[derive(Default)]
pub struct CallingStacks(Vec<(Arc<PythonCode>, u32, StackId)>);

impl CallingStacks {
    /// `steps` lie inside the `kept` outermost frames of the latest stack. None if there are no frames.
    pub fn stack(
        &mut self,
        (steps, kept): (Vec<PythonStep>, usize),
        locations: &mut PythonLocations,
        encoder: &mut EventEncoder,
    ) -> Option<StackId> {
        let frames = steps.into_iter().rev().filter_map(|step| match step {
            PythonStep::Frame { code, instruction } => Some((code, instruction)),
            PythonStep::Entry { .. } => None,
        });
        let outer = self.0.get(..kept)?.last().map(|&(.., stack)| stack);
        (kept..).zip(frames).fold(outer, |callers, (depth, (code, instruction))| {
            if !self.0.get(depth).is_some_and(|known| Arc::ptr_eq(&known.0, &code) && known.1 == instruction)
            {
                let location = locations.of(&code, instruction, encoder);
                self.0.truncate(depth);
                self.0.push((code, instruction, encoder.interner.stack(callers, location)));
            }
            Some(self.0[depth].2)
        })
    }
}
