//! From registers and stack bytes to a named call stack in the recording.

mod address_space;
mod detours;
mod interleave;
mod lines;
mod memory;
mod modules;
mod outer_frames;
mod shared_lines;
mod walk;

pub use address_space::AddressSpace;
pub use lines::SOURCE_LINES;
pub use memory::read_process;

use crate::clock::{self, MILLISECOND};
use crate::component::{Component, Config, Measure, Setting};
use crate::observation::StackSample;
use crate::python::{self, Step};
use crate::schedule::waiting_at;
use lines::Lines;
use memory::Memory;
use modules::Modules;
use outer_frames::{LARGE_FRAME_BYTES, OuterFrames, Place};
use rustc_hash::FxHashMap;
use std::rc::Rc;
use taut_patching::Origin;
use taut_recording::{EventEncoder, Frame, FrameKind, Location, LocationId, StackId, StackQuality, marker};
use taut_symbols::Registers;
use walk::{Ending, Walker};

pub const SAMPLING: Component = Component {
    name: "sampling",
    summary: "Call stacks of running threads, --freq times a second of their CPU time",
    metrics: &[Measure::new("cpu", "ns", "Time on a CPU, in the program or in the kernel for it")],
    settings: &[FREQUENCY],
    probe: |config| match (crate::perf::COMPONENT.probe)(config) {
        Ok(_) => Ok("through perf events".into()),
        Err(_) => (crate::timers::COMPONENT.probe)(config).map(|_| "through timers".into()),
    },
    unfit: |run| run.keeps_no_events(),
    ..Component::BLANK
};

pub const FREQUENCY: Setting =
    Setting { key: "sampling.freq", default: "1000", summary: "As --freq", range: Some((1, 20_000)) };

/// Python's frames are not read for an older sample.
const LATE_PYTHON_NS: u64 = 50 * MILLISECOND;
/// How much deeper the native stack may have become by then.
const LATE_GROWTH_BYTES: u64 = 64 << 10;

pub struct Walk {
    pub stack: StackId,
    /// The innermost location of the program.
    pub leaf: Option<LocationId>,
    pub quality: StackQuality,
    pub met_unknown_code: bool,
}

pub struct Markers {
    pub kernel: LocationId,
    pub unsampled: LocationId,
    pub unknown: LocationId,
    cut: LocationId,
}

pub struct Stacks {
    pub modules: Modules,
    pub lines: Lines,
    pub markers: Markers,
    pub python: python::Locations,
    /// By the order that they were planned for.
    pub stub_origins: FxHashMap<u32, Rc<[Origin]>>,
    keeps_interpreter: bool,
    /// No agent tells of Python's frames.
    reads_python_from_outside: bool,
    frames: Vec<walk::Frame>,
}

impl Stacks {
    pub fn new(config: &Config, encoder: &mut EventEncoder) -> Self {
        let [kernel, unsampled, unknown, cut] =
            [marker::KERNEL, marker::UNSAMPLED, marker::UNKNOWN, marker::CUT].map(|name| {
                let frames = vec![Frame {
                    function: encoder.interner.string(name),
                    file: None,
                    line: 0,
                    kind: FrameKind::Native,
                }];
                encoder.interner.define(Location { module: None, address: 0, frames })
            });
        let markers = Markers { kernel, unsampled, unknown, cut };
        Self {
            modules: Modules::default(),
            lines: Lines::new(config),
            markers,
            python: python::Locations::default(),
            stub_origins: FxHashMap::default(),
            keeps_interpreter: config.number(&python::INTERPRETER_FRAMES) == 1,
            reads_python_from_outside: config.is_on(&python::COMPONENT) && config.is_attaching,
            frames: Vec::new(),
        }
    }

    pub fn find_python(&self, space: &mut AddressSpace) {
        if self.reads_python_from_outside && space.python.is_none() {
            let mut interpreters = space.regions().iter().filter(|region| region.module.is_interpreter);
            let found = interpreters
                .find_map(|region| python::runtime::find(region.module.binary.as_ref()?, region.bias));
            space.python = found.map(Rc::new);
        }
    }

    /// The Python frames, as they are now, of the thread that was just walked.
    fn read_python(&self, pid: u32, space: &AddressSpace, from: u64, ending: &Ending) -> Vec<Step> {
        // A stack that is cut goes on for a little, and no other thread's lies that close.
        let unseen_bytes = if ending.quality == StackQuality::Cut { 32 << 10 } else { 0 };
        let root = space.python.as_ref().filter(|_| self.frames.iter().any(|frame| frame.is_interpreter));
        let read = |(root, outermost): (&Rc<python::Root>, &walk::Frame)| {
            root.frames(pid, from..outermost.stack_pointer.saturating_add(unseen_bytes))
        };
        root.zip(self.frames.last()).map(read).unwrap_or_default()
    }

    /// With no agent, a sample gets the Python frames of a moment later. Those of a thread that has blocked since
    /// would charge its work to its wait.
    fn read_late_python(
        &self,
        (pid, tid): (u32, u32),
        time: u64,
        space: &AddressSpace,
        ending: &mut Ending,
    ) -> Vec<Step> {
        let is_fresh = || clock::now().saturating_sub(time) < LATE_PYTHON_NS;
        let Some(innermost) = self.frames.first().filter(|_| space.python.is_some() && is_fresh()) else {
            return Vec::new();
        };
        let steps =
            self.read_python(pid, space, innermost.stack_pointer.saturating_sub(LATE_GROWTH_BYTES), ending);
        if steps.is_empty() || !matches!(waiting_at(pid, tid), Ok(None)) {
            return Vec::new();
        }
        if ending.quality == StackQuality::Whole {
            ending.quality = StackQuality::Inferred;
        }
        steps
    }

    pub fn walk_sample(
        &mut self,
        pid: u32,
        tid: u32,
        time: u64,
        space: &AddressSpace,
        sample: &StackSample,
        encoder: &mut EventEncoder,
    ) -> Walk {
        self.frames.clear();
        let mut ending = match sample.registers.filter(|_| !sample.stack.is_empty()) {
            Some(registers) => self.walk(
                space,
                Memory::new(pid, registers.stack_pointer(), &sample.stack),
                registers,
                encoder,
            ),
            None => Ending { quality: StackQuality::Cut, met_unknown_code: false },
        };
        if sample.in_kernel && self.frames.is_empty() {
            // In `exec` and `exit`, a thread has no user stack.
            let stack = encoder.interner.stack(None, self.markers.kernel);
            return Walk {
                stack,
                leaf: None,
                quality: StackQuality::Absent,
                met_unknown_code: ending.met_unknown_code,
            };
        }
        let late = self
            .reads_python_from_outside
            .then(|| self.read_late_python((pid, tid), time, space, &mut ending));
        let python = late.as_deref().or(sample.python.as_deref()).unwrap_or_default();
        let walk = self.define(pid, ending, python, space, encoder);
        Walk {
            stack: if sample.in_kernel {
                encoder.interner.stack(Some(walk.stack), self.markers.kernel)
            } else {
                walk.stack
            },
            ..walk
        }
    }

    pub fn walk_waiting(
        &mut self,
        pid: u32,
        space: &AddressSpace,
        registers: Registers,
        encoder: &mut EventEncoder,
    ) -> Walk {
        self.frames.clear();
        let ending = self.walk(space, Memory::new(pid, 0, &[]), registers, encoder);
        let python = self.read_python(pid, space, registers.stack_pointer(), &ending);
        self.define(pid, ending, &python, space, encoder)
    }

    fn walk(
        &mut self,
        space: &AddressSpace,
        memory: Memory,
        registers: Registers,
        encoder: &mut EventEncoder,
    ) -> Ending {
        Walker { space, memory, lines: &mut self.lines, encoder, frames: &mut self.frames }.walk(registers)
    }

    fn define(
        &mut self,
        pid: u32,
        ending: Ending,
        python: &[Step],
        space: &AddressSpace,
        encoder: &mut EventEncoder,
    ) -> Walk {
        if self.frames.is_empty() {
            self.frames.push(walk::Frame {
                location: self.markers.unknown,
                stack_pointer: 0,
                function: None,
                is_interpreter: false,
                is_wrapper: false,
            });
        }
        // A wrapper shows only where the time is its own.
        let mut is_leaf = true;
        self.frames.retain(|frame| std::mem::take(&mut is_leaf) || !frame.is_wrapper);
        let (stack, quality) = match python.iter().any(|step| matches!(step, Step::Frame { .. })) {
            true => self.define_with_python(pid, ending.quality, python, encoder),
            false => self.define_native(ending.quality, &space.outer_frames, encoder),
        };
        let stack = stack.expect("there is at least one frame");
        Walk {
            stack,
            leaf: Some(self.frames[0].location),
            quality,
            met_unknown_code: ending.met_unknown_code,
        }
    }

    fn define_with_python(
        &mut self,
        pid: u32,
        found: StackQuality,
        python: &[Step],
        encoder: &mut EventEncoder,
    ) -> (Option<StackId>, StackQuality) {
        self.python.watch_for_backward(pid, python, encoder);
        let (locations, is_whole) =
            interleave::interleave(&self.frames, python, self.keeps_interpreter, &mut self.python, encoder);
        let quality = if is_whole { found } else { StackQuality::Cut };
        let root = (quality == StackQuality::Cut).then(|| encoder.interner.stack(None, self.markers.cut));
        (
            locations
                .into_iter()
                .rev()
                .fold(root, |callers, location| Some(encoder.interner.stack(callers, location))),
            quality,
        )
    }

    fn define_native(
        &self,
        found: StackQuality,
        outer_frames: &OuterFrames,
        encoder: &mut EventEncoder,
    ) -> (Option<StackId>, StackQuality) {
        let mut quality = found;
        let mut stack = None;
        if quality == StackQuality::Cut {
            let remembered = self.frames.last().and_then(|frame| outer_frames.callers(frame.place()?));
            quality = remembered.map_or(quality, |_| StackQuality::Inferred);
            stack = Some(remembered.unwrap_or_else(|| encoder.interner.stack(None, self.markers.cut)));
        }
        let mut above = None;
        for (location, place) in self.frames.iter().rev().map(|frame| (frame.location, frame.place())) {
            if let (Some(callers), Some(place), Some(Place { stack_pointer: top, .. })) =
                (stack, place, above)
                && found != StackQuality::Cut
                && top.saturating_sub(place.stack_pointer) >= LARGE_FRAME_BYTES
            {
                outer_frames.learn(place, callers);
            }
            (stack, above) = (Some(encoder.interner.stack(stack, location)), place);
        }
        (stack, quality)
    }
}
