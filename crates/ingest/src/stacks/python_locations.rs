//! Python's frames in the recording: a file is a module, and a line is an address in it.

use crate::input::{PythonCode, PythonStep};
use rustc_hash::FxHashMap;
use taut_recording::{
    EventEncoder, Frame, FrameKind, Location, LocationId, Module, ModuleId, StackId, marker,
};

/// Past this many they are forgotten, and defined again when they recur.
const MAX_KEPT: usize = 200_000;

#[derive(Default)]
pub struct PythonLocations {
    modules: FxHashMap<String, ModuleId>,
    by_instruction: FxHashMap<(u64, u32), LocationId>,
    by_line: FxHashMap<(u64, u32), LocationId>,
    backward_marker: Option<LocationId>,
    /// By pid: where a thread was last seen waiting for PyTorch's backward pass, which other threads launch. It stands
    /// in for the forward line in a release of PyTorch whose operators are not recorded.
    pub backward_callers: FxHashMap<u32, StackId>,
}

impl PythonLocations {
    pub fn of(&mut self, code: &PythonCode, instruction: u32, encoder: &mut EventEncoder) -> LocationId {
        if let Some(&known) = self.by_instruction.get(&(code.hash(), instruction)) {
            return known;
        }
        if self.by_instruction.len() == MAX_KEPT {
            (self.modules, self.by_instruction, self.by_line) = Default::default();
        }
        let line = code.line(instruction);
        let location = *self.by_line.entry((code.hash(), line)).or_insert_with(|| {
            let define = || encoder.interner.define(Module { path: code.file.clone(), build_id: Vec::new() });
            let module = Some(*self.modules.entry(code.file.clone()).or_insert_with(define));
            let frame = Frame {
                function: encoder.interner.string(&code.name),
                file: Some(encoder.interner.string(&code.file)),
                line,
                kind: FrameKind::Python,
            };
            encoder.interner.define(Location { module, address: line.into(), frames: vec![frame] })
        });
        self.by_instruction.insert((code.hash(), instruction), location);
        location
    }

    /// A stack of Python's frames alone. None if there are none.
    fn stack(&mut self, steps: &[PythonStep], encoder: &mut EventEncoder) -> Option<StackId> {
        steps.iter().rev().fold(None, |callers, step| match step {
            PythonStep::Frame { code, instruction } => {
                let location = self.of(code, *instruction, encoder);
                Some(encoder.interner.stack(callers, location))
            }
            PythonStep::Entry { .. } => callers,
        })
    }

    /// The stack of the backward pass of the operator that was called from `forward`.
    pub fn backward_of(&mut self, forward: StackId, encoder: &mut EventEncoder) -> StackId {
        let marker = *self.backward_marker.get_or_insert_with(|| {
            let function = encoder.interner.string(marker::BACKWARD);
            let frames = vec![Frame { function, file: None, line: 0, kind: FrameKind::Native }];
            encoder.interner.define(Location { module: None, address: 0, frames })
        });
        encoder.interner.stack(Some(forward), marker)
    }

    pub fn watch_for_backward(&mut self, pid: u32, steps: &[PythonStep], encoder: &mut EventEncoder) {
        if let [PythonStep::Frame { code, .. }, ..] = steps
            && ["_engine_run_backward", "backward", "grad"].contains(&code.name.as_str())
            && code.file.contains("torch/autograd/")
            && let Some(stack) = self.stack(steps, encoder)
        {
            self.backward_callers.insert(pid, stack);
        }
    }
}
