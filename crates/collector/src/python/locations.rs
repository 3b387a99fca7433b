//! Python's frames in the recording: a file is a module, and a line is an address in it.

use super::{Code, Step};
use rustc_hash::FxHashMap;
use taut_recording::{EventEncoder, Frame, FrameKind, Location, LocationId, Module, ModuleId, StackId};

/// Past this many they are forgotten, and defined again when they recur.
const MAX_KEPT: usize = 200_000;

#[derive(Default)]
pub struct Locations {
    modules: FxHashMap<String, ModuleId>,
    by_instruction: FxHashMap<(u64, u32), LocationId>,
    by_line: FxHashMap<(u64, u32), LocationId>,
    /// By pid: where a thread was last seen waiting for PyTorch's backward pass, which other threads launch.
    pub backward_callers: FxHashMap<u32, StackId>,
}

impl Locations {
    pub fn of(&mut self, code: &Code, instruction: u32, encoder: &mut EventEncoder) -> LocationId {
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
    pub fn stack(&mut self, steps: &[Step], encoder: &mut EventEncoder) -> Option<StackId> {
        steps.iter().rev().fold(None, |callers, step| match step {
            Step::Frame { code, instruction } => {
                let location = self.of(code, *instruction, encoder);
                Some(encoder.interner.stack(callers, location))
            }
            Step::Entry { .. } => callers,
        })
    }

    pub fn watch_for_backward(&mut self, pid: u32, steps: &[Step], encoder: &mut EventEncoder) {
        if let [Step::Frame { code, .. }, ..] = steps
            && ["_engine_run_backward", "backward", "grad"].contains(&code.name.as_str())
            && code.file.contains("torch/autograd/")
            && let Some(stack) = self.stack(steps, encoder)
        {
            self.backward_callers.insert(pid, stack);
        }
    }
}
