//! Walking one stack from its registers to its root.
//!
//! Unwind tables are trusted. Where there are none, or the frame pointer that they need is unknown, the walk guesses.
//! A guess that leads nowhere is taken back, and the guessed part is kept only if it leads all the way to a root.

use super::address_space::AddressSpace;
use super::generated::{Found, FoundFrame, Search};
use super::module::{LineRequest, Role};
use super::outer_frames::Place;
use super::region::Region;
use super::sampled_stack::SampledStack;
use taut_recording::{EventEncoder, LocationId, StackQuality};
use taut_symbols::{
    Call, FRAME_RECORD_BYTES, LiveMemory, MAX_CALL_BYTES, Registers, ReturnTarget, Rule, SLOT_BYTES,
    StackMemory, Step, call_at_end, call_before, frame_bytes, return_target,
};

const MAX_FRAMES: usize = 4096;
/// How far up the stack a return address is looked for.
const SEARCH_BYTES: u64 = 16 << 10;
/// How many guesses one walk may take back. A wrong guess fails within a few frames.
const MAX_RETRIES: usize = 8;
const RETRIED_WITHIN_FRAMES: usize = 4;
/// A candidate that lies further on is likely to be the return address of a caller, which would leave frames out.
const RETRY_BYTES: u64 = 256;

pub struct Walker<'a> {
    pub space: &'a AddressSpace,
    pub memory: SampledStack<'a>,
    pub search: Search<'a>,
    pub line_requests: &'a mut Vec<LineRequest>,
    pub encoder: &'a mut EventEncoder,
    /// Innermost first.
    pub frames: &'a mut Vec<NativeFrame>,
}

#[derive(Clone, Copy)]
pub struct NativeFrame {
    pub location: LocationId,
    pub stack_pointer: u64,
    /// Where it starts in the process, if that is known.
    pub function: Option<u64>,
    pub is_interpreter: bool,
    pub role: Role,
}

impl NativeFrame {
    pub fn place(&self) -> Option<Place> {
        Some(Place { function: self.function?, stack_pointer: self.stack_pointer })
    }
}

#[derive(Clone, Copy)]
pub struct WalkEnd {
    pub quality: StackQuality,
    pub met_unknown_code: bool,
}

/// The function whose caller is sought.
#[derive(Clone)]
struct Callee {
    region: Region,
    /// As the region's file numbers it.
    start: Option<u64>,
}

#[derive(PartialEq, PartialOrd)]
enum Evidence {
    None,
    CallsAnother,
    MayCallIt,
}

/// Where a search for the caller of a frame can go on.
struct Guess {
    frame_count: usize,
    callee: Callee,
    registers: Registers,
    next_slot: u64,
}

#[derive(Default)]
struct Progress {
    is_inferred: bool,
    /// How many frames were found before the first guess.
    sure_frames: Option<usize>,
    /// How many lie on the stack on which the thread runs, if it has switched to that from another.
    frames_on_own_stack: Option<usize>,
    guesses: Vec<Guess>,
}

enum Ending {
    Root,
    UnknownCode,
    Failure,
}

impl Walker<'_> {
    pub fn walk(&mut self, registers: Registers) -> WalkEnd {
        let mut progress = Progress::default();
        let mut ending = self.follow(registers, true, &mut progress);
        let met_unknown_code = matches!(ending, Ending::UnknownCode);
        for _ in 0..MAX_RETRIES {
            let Some(caller) =
                (!matches!(ending, Ending::Root)).then(|| self.retry(&mut progress.guesses)).flatten()
            else {
                break;
            };
            ending = self.follow(caller, false, &mut progress);
        }
        let quality = match (ending, progress.frames_on_own_stack) {
            (Ending::Root, _) if progress.is_inferred || self.memory.is_late() => StackQuality::Inferred,
            (Ending::Root, _) => StackQuality::Whole,
            (_, Some(count)) => {
                self.frames.truncate(count);
                StackQuality::Inferred
            }
            (_, None) => {
                self.frames.truncate(progress.sure_frames.unwrap_or(MAX_FRAMES));
                return WalkEnd { quality: StackQuality::Cut, met_unknown_code };
            }
        };
        WalkEnd { quality, met_unknown_code: false }
    }

    /// Goes back to the latest guess that has another candidate, and returns that caller.
    fn retry(&mut self, guesses: &mut Vec<Guess>) -> Option<Registers> {
        let reached = self.frames.len();
        while let Some(guess) =
            guesses.pop().filter(|guess| reached - guess.frame_count <= RETRIED_WITHIN_FRAMES)
        {
            let is_near = |&(slot, _): &(u64, u64)| slot - guess.next_slot < RETRY_BYTES;
            if let Some((slot, word)) = self.search(&guess.callee, guess.next_slot).filter(is_near) {
                self.frames.truncate(guess.frame_count);
                let caller = self.returned_from(&guess.callee, &guess.registers, slot, word);
                guesses.push(Guess { next_slot: slot + SLOT_BYTES, ..guess });
                return Some(caller);
            }
        }
        None
    }

    fn follow(
        &mut self,
        mut registers: Registers,
        mut was_interrupted: bool,
        progress: &mut Progress,
    ) -> Ending {
        loop {
            (registers, was_interrupted) =
                self.space.detours.undo(&registers, was_interrupted).unwrap_or((registers, was_interrupted));
            // A return address may lie past the end of the function that made the call.
            let address = registers.instruction_pointer().wrapping_sub(u64::from(!was_interrupted));
            let Some(region) = self.space.find(address) else { return Ending::UnknownCode };
            let (callee, mut step, target) = self.add_frame(region, address, &registers, was_interrupted);
            match target {
                ReturnTarget::EndOfFibre if progress.sure_frames.is_none() => {
                    return self.end_fibre(&callee.region, address + 1, &registers);
                }
                ReturnTarget::EndOfSignalHandler => {
                    step = Rule::of_signal_frame().step(&registers, &mut self.memory)
                }
                ReturnTarget::Root if matches!(step, Step::NoRule) => return Ending::Root,
                _ => {}
            }
            let switches_stacks = self.frames.last().is_some_and(|frame| frame.role == Role::StackSwitch);
            if switches_stacks {
                progress.frames_on_own_stack.get_or_insert(self.frames.len());
            }
            if matches!(step, Step::NoRule | Step::NeedsFramePointer { .. }) || self.memory.is_late() {
                progress.sure_frames.get_or_insert(self.frames.len());
            }
            if let Step::NeedsFramePointer { pushed_bytes } = step {
                let Some((slot, is_exact)) = self.find_frame(&callee, &registers, pushed_bytes) else {
                    return Ending::Failure;
                };
                progress.is_inferred |= !is_exact;
                step = self
                    .step(
                        &callee.region,
                        address,
                        &registers.with_frame_pointer(slot.checked_sub(SLOT_BYTES)),
                    )
                    .0
                    .step;
            } else if let Step::NoRule = step {
                progress.is_inferred = true;
                let Some((caller, next_slot)) = self.guess(&callee, &registers, was_interrupted) else {
                    return Ending::Failure;
                };
                progress.guesses.push(Guess {
                    frame_count: self.frames.len(),
                    callee: callee.clone(),
                    registers,
                    next_slot,
                });
                step = Step::Caller { registers: caller, was_interrupted: false };
            }
            match step {
                Step::Caller { registers: caller, was_interrupted: interrupted }
                    if caller.instruction_pointer() != 0 =>
                {
                    let has_risen = interrupted
                        || switches_stacks
                        || caller.stack_pointer()
                            >= registers.stack_pointer().saturating_add(u64::from(!was_interrupted));
                    let is_first_late = self.frames.len() == 1 && self.memory.is_unverified();
                    if !has_risen
                        || self.frames.len() >= MAX_FRAMES
                        || is_first_late
                            && self.evidence(&callee, caller.instruction_pointer()) < Evidence::MayCallIt
                    {
                        return Ending::Failure;
                    }
                    (registers, was_interrupted) = (caller, interrupted);
                }
                Step::Caller { .. } if progress.sure_frames.is_some() => return Ending::Failure,
                Step::Caller { .. } | Step::Outermost => return Ending::Root,
                _ => return Ending::Failure,
            }
        }
    }

    /// The function that ends a fibre starts at its return address, so the frame before that address is another's.
    fn end_fibre(&mut self, region: &Region, address: u64, registers: &Registers) -> Ending {
        self.frames.pop();
        self.add_frame(region, address, registers, true);
        Ending::Root
    }

    #[inline]
    fn add_frame(
        &mut self,
        region: &Region,
        address: u64,
        registers: &Registers,
        was_interrupted: bool,
    ) -> (Callee, Step, ReturnTarget) {
        let generated = region.module.binary.is_none().then(|| {
            let (place, thread) = ((address, !was_interrupted), (registers, &mut self.memory));
            self.space.generated.find(place, region, thread, &mut self.search, &self.encoder.interner)
        });
        let (region, (frame, target)) = match generated.flatten() {
            Some(Found::Frame(frame)) => {
                (Region { bias: 0, ..region.clone() }, (frame, ReturnTarget::Caller))
            }
            Some(Found::Binary(region)) => (region.clone(), self.step(&region, address, registers)),
            None => (region.clone(), self.step(region, address, registers)),
        };
        let FoundFrame { location, role, is_interpreter, start, step } = frame;
        let function = start.map(|start| start.wrapping_add(region.bias));
        self.frames.push(NativeFrame {
            location,
            stack_pointer: registers.stack_pointer(),
            function,
            is_interpreter,
            role,
        });
        (Callee { region, start }, step, if was_interrupted { ReturnTarget::Caller } else { target })
    }

    #[inline]
    fn step(&mut self, region: &Region, address: u64, registers: &Registers) -> (FoundFrame, ReturnTarget) {
        region.module.with_site(address.wrapping_sub(region.bias), self.line_requests, self.encoder, |site| {
            // The other stack stays as it is for as long as the function that was called from it runs.
            if let Some(called) = self.frames.last().filter(|_| site.role == Role::StackSwitch) {
                self.memory.checked_from = called.stack_pointer.saturating_sub(SLOT_BYTES);
            }
            let frame = FoundFrame {
                location: site.location,
                role: site.role,
                is_interpreter: region.module.is_interpreter || site.role == Role::PythonCompiler,
                start: site.rule.function_start,
                step: site.rule.step(registers, &mut self.memory),
            };
            (frame, site.next)
        })
    }

    /// How well `word` would do as the callee's return address.
    fn evidence(&self, callee: &Callee, word: u64) -> Evidence {
        let word = self.space.detours.true_return_address(word).unwrap_or(word);
        let Some(region) = self.space.find(word) else { return Evidence::None };
        let Some(binary) = &region.module.binary else {
            let mut code = [0; MAX_CALL_BYTES as usize];
            let is_call = self
                .search
                .process
                .fill(word.wrapping_sub(MAX_CALL_BYTES), &mut code)
                .and_then(|()| call_at_end(code, word));
            return if is_call.is_some() { Evidence::MayCallIt } else { Evidence::CallsAnother };
        };
        let in_file = word.wrapping_sub(region.bias);
        match call_before(binary, in_file) {
            None => Evidence::None,
            Some(Call::Indirect) => Evidence::MayCallIt,
            Some(Call::To(target))
                if callee.start.is_none_or(|start| start == target) && region.bias == callee.region.bias =>
            {
                Evidence::MayCallIt
            }
            // A program's first code gets to `main` by jumps.
            Some(Call::To(_)) if return_target(binary, in_file) == ReturnTarget::Root => Evidence::MayCallIt,
            Some(Call::To(_)) => Evidence::CallsAnother,
        }
    }

    fn search(&mut self, callee: &Callee, from: u64) -> Option<(u64, u64)> {
        for slot in (from..from.saturating_add(SEARCH_BYTES)).step_by(8) {
            let word = self.memory.peek(slot)?;
            if self.evidence(callee, word) == Evidence::MayCallIt {
                return Some((slot, word));
            }
        }
        None
    }

    /// Where the return address lies, and whether that is just where the prologue put it.
    fn find_frame(
        &mut self,
        callee: &Callee,
        registers: &Registers,
        pushed_bytes: u64,
    ) -> Option<(u64, bool)> {
        let locals = frame_bytes(callee.region.module.binary.as_ref()?, callee.start?);
        let expected = registers.stack_pointer().checked_add(locals + pushed_bytes.max(SLOT_BYTES))?;
        let word = self.memory.peek(expected)?;
        if self.evidence(callee, word) > Evidence::None {
            return Some((expected, true));
        }
        self.search(callee, expected).map(|(slot, _)| (slot, false))
    }

    fn by_frame_pointer(&mut self, callee: &Callee, registers: &Registers) -> Option<Registers> {
        let frame = registers
            .frame_pointer()
            .filter(|frame| frame.wrapping_sub(registers.stack_pointer()) < SEARCH_BYTES)?;
        let word = self.memory.word(frame.checked_add(SLOT_BYTES)?)?;
        let is_generated = self.space.find(word).is_some_and(|region| region.module.binary.is_none());
        (is_generated || self.evidence(callee, word) > Evidence::None).then_some(())?;
        Some(
            registers
                .returned_to(word, frame.checked_add(FRAME_RECORD_BYTES)?)
                .with_frame_pointer(self.memory.word(frame)),
        )
    }

    /// Returns a caller, and the slot from which to search for another.
    fn guess(
        &mut self,
        callee: &Callee,
        registers: &Registers,
        was_interrupted: bool,
    ) -> Option<(Registers, u64)> {
        let top = registers.stack_pointer();
        // CPython's compiler and libraries of kernels use that register for other things, or leave it to a distant caller.
        let lacks_frame_pointer = self.frames.last().is_some_and(|frame| {
            frame.role == Role::Kernel || frame.role == Role::Unnamed && self.space.python.is_some()
        });
        // Generated code leaves slots as it found them, so the top one may be the return address of an earlier call.
        let is_top_likely = was_interrupted && callee.region.module.binary.is_some();
        let on_top = self
            .memory
            .peek(top)
            .filter(|&word| is_top_likely && self.evidence(callee, word) == Evidence::MayCallIt);
        let likely =
            if lacks_frame_pointer { self.search(callee, top) } else { on_top.map(|word| (top, word)) };
        if let Some(caller) = likely.is_none().then(|| self.by_frame_pointer(callee, registers)).flatten() {
            return Some((caller, top));
        }
        let (slot, word) = likely.or_else(|| self.search(callee, top))?;
        Some((self.returned_from(callee, registers, slot, word), slot + SLOT_BYTES))
    }

    /// The caller, if the return address lies in `slot`. Its frame pointer is still in the register, or the callee has
    /// pushed it. If the caller keeps one, it leads to another return address.
    fn returned_from(&mut self, callee: &Callee, registers: &Registers, slot: u64, word: u64) -> Registers {
        const MOST_PUSHES: usize = 8;
        let (top, caller) = (registers.stack_pointer(), registers.returned_to(word, slot + SLOT_BYTES));
        let pushed = Vec::from_iter(
            (top..slot).rev().skip(7).step_by(8).take(MOST_PUSHES).filter_map(|at| self.memory.peek(at)),
        );
        let is_frame = |&frame: &u64| {
            frame > slot
                && self
                    .memory
                    .peek(frame.wrapping_add(SLOT_BYTES))
                    .is_some_and(|word| self.evidence(callee, word) > Evidence::None)
        };
        if slot == top {
            caller
        } else {
            caller.with_frame_pointer(registers.frame_pointer().into_iter().chain(pushed).find(is_frame))
        }
    }
}
