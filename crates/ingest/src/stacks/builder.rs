//! Building the call stack of a sample or of a blocked thread, with Python's frames among the native ones.

use super::address_space::AddressSpace;
use super::generated::{GeneratedLocations, Search};
use super::live::{LiveProcesses, ProcessMemory};
use super::module::{LineRequest, ModuleLoader, Role, display_path};
use super::outer_frames::{LARGE_FRAME_BYTES, OuterFrames, Place};
use super::python_locations::PythonLocations;
use super::python_runtime::PythonRuntime;
use super::region::Region;
use super::sampled_stack::SampledStack;
use super::walk::{NativeFrame, WalkEnd, Walker};
use super::{interleave, python_discovery};
use crate::input::{Mapping, MemoryEvent, PythonStep, StackSample};
use crate::settings::Settings;
use crate::time::MILLISECOND;
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;
use std::rc::Rc;
use taut_patching::Origin;
use taut_recording::{
    EventEncoder, Frame, FrameKind, Interner, Location, LocationId, StackId, StackQuality, marker,
};
use taut_symbols::Registers;

/// Python's frames are not read for an older sample.
const LATE_PYTHON_NS: u64 = 50 * MILLISECOND;
/// How much deeper the native stack may have become by then.
const LATE_GROWTH_BYTES: u64 = 64 << 10;
/// From glibc 2.41 on, a call that can be cancelled enters the kernel through three more functions.
const SYSTEM_CALL_FRAMES: usize = 4;
const MAX_WARNINGS: usize = 8;

pub struct Walk {
    pub stack: StackId,
    /// The innermost location of the program.
    pub leaf: Option<LocationId>,
    pub quality: StackQuality,
    pub met_unknown_code: bool,
    /// It passes through PyTorch's caching allocator.
    pub is_for_tensors: bool,
}

/// The stacks of a blocked thread: one, or in an event loop one for each waiting task.
pub struct WaitWalk {
    pub stacks: Box<[StackId]>,
    pub quality: StackQuality,
    pub met_unknown_code: bool,
}

impl Walk {
    fn ending_in(self, marker: Option<LocationId>, encoder: &EventEncoder) -> Self {
        Self {
            stack: marker.map_or(self.stack, |leaf| encoder.interner.stack(Some(self.stack), leaf)),
            ..self
        }
    }
}

pub struct Markers {
    pub kernel: LocationId,
    pub unsampled: LocationId,
    pub unknown: LocationId,
    cut: LocationId,
    sleep: LocationId,
}

pub struct Stacks {
    loader: Box<dyn ModuleLoader>,
    live: Box<dyn LiveProcesses>,
    /// For the collector to take and answer.
    pub line_requests: Vec<LineRequest>,
    /// The time of the present round.
    pub now: u64,
    pub markers: Markers,
    pub python: PythonLocations,
    /// By the order that they were planned for.
    pub stub_origins: FxHashMap<u32, Rc<[Origin]>>,
    keeps_interpreter: bool,
    /// No agent tells of Python's frames.
    reads_python_from_outside: bool,
    frames: Vec<NativeFrame>,
    generated: GeneratedLocations,
    warnings: FxHashSet<String>,
}

impl Stacks {
    pub fn new(
        settings: &Settings,
        loader: Box<dyn ModuleLoader>,
        live: Box<dyn LiveProcesses>,
        encoder: &mut EventEncoder,
    ) -> Self {
        let [kernel, unsampled, unknown, cut, sleep] =
            [marker::KERNEL, marker::UNSAMPLED, marker::UNKNOWN, marker::CUT, marker::SLEEP].map(|name| {
                let frames = vec![Frame {
                    function: encoder.interner.string(name),
                    file: None,
                    line: 0,
                    kind: FrameKind::Native,
                }];
                encoder.interner.define(Location { module: None, address: 0, frames })
            });
        let markers = Markers { kernel, unsampled, unknown, cut, sleep };
        Self {
            loader,
            live,
            line_requests: Vec::new(),
            now: 0,
            markers,
            python: PythonLocations::default(),
            stub_origins: FxHashMap::default(),
            keeps_interpreter: settings.keeps_interpreter_frames,
            reads_python_from_outside: settings.reads_python_from_outside,
            frames: Vec::new(),
            generated: GeneratedLocations::default(),
            warnings: FxHashSet::default(),
        }
    }

    /// Adds code that the process has just mapped.
    pub fn map(
        &mut self,
        space: &mut AddressSpace,
        pid: u32,
        time: u64,
        mapping: &Mapping,
        interner: &Interner,
    ) {
        space.map(Region::new(mapping, self.loader.load(pid, time, mapping, interner)));
        self.note_if_generated(space, pid, mapping);
        self.find_python(space);
    }

    /// Takes a listing of all of the process's code.
    pub fn replace_maps(
        &mut self,
        space: &mut AddressSpace,
        pid: u32,
        time: u64,
        mappings: &[Mapping],
        interner: &Interner,
    ) {
        space.replace(mappings, pid, time, &mut *self.loader, interner);
        mappings.iter().for_each(|mapping| self.note_if_generated(space, pid, mapping));
        self.find_python(space);
    }

    fn note_if_generated(&self, space: &AddressSpace, pid: u32, mapping: &Mapping) {
        if space.find(mapping.start).is_some_and(|region| region.module.binary.is_none()) {
            space
                .generated
                .note_mapping(display_path(&mapping.path), ProcessMemory { live: &*self.live, pid });
        }
    }

    /// The process of that name has ended or begun another program, or the recording ends.
    pub fn end_image(&mut self, space: &AddressSpace, program: &str, interner: &Interner) {
        let warning = space.generated.finish(program, space.regions(), interner);
        if let Some(warning) = warning
            .filter(|warning| self.warnings.len() < MAX_WARNINGS && self.warnings.insert(warning.clone()))
        {
            interner.warn(warning);
        }
    }

    fn find_python(&self, space: &mut AddressSpace) {
        if self.reads_python_from_outside && space.python.is_none() {
            let mut interpreters = space.regions().iter().filter(|region| region.module.is_interpreter);
            let found = interpreters
                .find_map(|region| python_discovery::find(region.module.binary.as_ref()?, region.bias));
            space.python = found.map(Rc::new);
        }
    }

    /// If the thread that was just walked runs Python: the interpreter, and the addresses of the thread's native frames.
    fn python_stack<'a>(
        &self,
        space: &'a AddressSpace,
        from: u64,
        ending: &WalkEnd,
    ) -> Option<(&'a PythonRuntime, Range<u64>)> {
        // A stack that is cut goes on for a little, and no other thread's lies that close.
        let unseen_bytes = if ending.quality == StackQuality::Cut { 32 << 10 } else { 0 };
        let runtime =
            space.python.as_deref().filter(|_| self.frames.iter().any(|frame| frame.is_interpreter))?;
        Some((runtime, from..self.frames.last()?.stack_pointer.saturating_add(unseen_bytes)))
    }

    /// With no agent, a sample gets the Python frames of a moment later. Those of a thread that has blocked since
    /// would charge its work to its wait.
    fn read_late_python(
        &self,
        (pid, tid): (u32, u32),
        time: u64,
        space: &AddressSpace,
        ending: &mut WalkEnd,
    ) -> Vec<PythonStep> {
        let is_fresh = || self.now.saturating_sub(time) < LATE_PYTHON_NS;
        let Some(innermost) = self.frames.first().filter(|_| space.python.is_some() && is_fresh()) else {
            return Vec::new();
        };
        let found =
            self.python_stack(space, innermost.stack_pointer.saturating_sub(LATE_GROWTH_BYTES), ending);
        let steps = found
            .map(|(runtime, stack)| runtime.frames(ProcessMemory { live: &*self.live, pid }, stack))
            .unwrap_or_default();
        if steps.is_empty() || !self.live.is_running(pid, tid) {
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
            Some(registers) => self.walk((pid, time), space, &sample.stack, registers, encoder),
            None => WalkEnd { quality: StackQuality::Cut, met_unknown_code: false },
        };
        if sample.in_kernel && self.frames.is_empty() {
            // In `exec` and `exit`, a thread has no user stack.
            let stack = encoder.interner.stack(None, self.markers.kernel);
            return Walk {
                stack,
                leaf: None,
                quality: StackQuality::Absent,
                met_unknown_code: ending.met_unknown_code,
                is_for_tensors: false,
            };
        }
        if matches!(sample.memory_event, Some(MemoryEvent::Allocation(_))) {
            self.frames.retain(|frame| frame.role != Role::Wrapper);
        }
        let late = self
            .reads_python_from_outside
            .then(|| self.read_late_python((pid, tid), time, space, &mut ending));
        let python = late.as_deref().or(sample.python.as_deref()).unwrap_or_default();
        let walk = self.define(pid, ending, python, space, encoder);
        if let Some(leaf) =
            self.frames.first().filter(|leaf| leaf.role == Role::Unnamed && !leaf.is_interpreter)
        {
            space.generated.count_unnamed_sample(pid, leaf.location);
        }
        let marker =
            if sample.in_kernel { Some(self.markers.kernel) } else { self.sleep_marker(sample.registers) };
        walk.ending_in(marker, encoder)
    }

    /// Python before 3.11, and much older C, sleep by waiting for no descriptors. The kernel keeps a call's arguments.
    fn sleep_marker(&self, registers: Option<Registers>) -> Option<LocationId> {
        let is_in_poll = || self.frames.iter().take(SYSTEM_CALL_FRAMES).any(|frame| frame.role == Role::Poll);
        (registers?.first_argument() == Some(0) && is_in_poll()).then_some(self.markers.sleep)
    }

    pub fn walk_waiting(
        &mut self,
        pid: u32,
        space: &AddressSpace,
        registers: Registers,
        encoder: &mut EventEncoder,
    ) -> WaitWalk {
        self.frames.clear();
        let ending = self.walk((pid, self.now), space, &[], registers, encoder);
        let process = ProcessMemory { live: &*self.live, pid };
        let found = self
            .python_stack(space, registers.stack_pointer(), &ending)
            .map(|(runtime, stack)| runtime.waits(process, stack));
        let (mut stacks, mut quality) = (Vec::new(), ending.quality);
        for python in found.unwrap_or_else(|| vec![Vec::new()]) {
            let walk = self
                .define(pid, ending, &python, space, encoder)
                .ending_in(self.sleep_marker(Some(registers)), encoder);
            stacks.extend((!stacks.contains(&walk.stack)).then_some(walk.stack));
            quality = walk.quality;
        }
        WaitWalk { stacks: stacks.into(), quality, met_unknown_code: ending.met_unknown_code }
    }

    /// `copy` is the stack from its pointer up. If it is empty, all is read from the living process.
    fn walk(
        &mut self,
        (pid, time): (u32, u64),
        space: &AddressSpace,
        copy: &[u8],
        registers: Registers,
        encoder: &mut EventEncoder,
    ) -> WalkEnd {
        let process = ProcessMemory { live: &*self.live, pid };
        let memory = SampledStack::new(process, registers.stack_pointer(), copy);
        let (loader, locations) = (&mut *self.loader, &mut self.generated);
        let search = Search { process, time, now: self.now, regions: space.regions(), loader, locations };
        Walker {
            space,
            memory,
            search,
            line_requests: &mut self.line_requests,
            encoder,
            frames: &mut self.frames,
        }
        .walk(registers)
    }

    fn define(
        &mut self,
        pid: u32,
        ending: WalkEnd,
        python: &[PythonStep],
        space: &AddressSpace,
        encoder: &mut EventEncoder,
    ) -> Walk {
        if self.frames.is_empty() {
            self.frames.push(NativeFrame {
                location: self.markers.unknown,
                stack_pointer: 0,
                function: None,
                is_interpreter: false,
                role: Role::Other,
            });
        }
        // A wrapper shows only where the time is its own.
        let mut is_leaf = true;
        self.frames.retain(|frame| std::mem::take(&mut is_leaf) || frame.role != Role::Wrapper);
        let (stack, quality) = match python.iter().any(|step| matches!(step, PythonStep::Frame { .. })) {
            true => self.define_with_python(pid, ending.quality, python, encoder),
            false => self.define_native(ending.quality, &space.outer_frames, encoder),
        };
        let stack = stack.expect("there is at least one frame");
        Walk {
            stack,
            leaf: Some(self.frames[0].location),
            quality,
            met_unknown_code: ending.met_unknown_code,
            is_for_tensors: self.frames.iter().any(|frame| frame.role == Role::TensorAllocator),
        }
    }

    fn define_with_python(
        &mut self,
        pid: u32,
        found: StackQuality,
        python: &[PythonStep],
        encoder: &mut EventEncoder,
    ) -> (Option<StackId>, StackQuality) {
        self.python.watch_for_backward(pid, python, encoder);
        // CPython's own compiler names nothing, and its code is called straight from the interpreter.
        for callee in (1..self.frames.len()).rev() {
            let is_called_by_interpreter = self.frames[callee].is_interpreter;
            let frame = &mut self.frames[callee - 1];
            frame.is_interpreter |= frame.role == Role::Unnamed && is_called_by_interpreter;
        }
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
