//! Walking one stack from its registers to its root.
//!
//! Unwind tables are trusted. Where there are none, or the frame pointer that they need is unknown, the
//! walk guesses; the guessed part is kept only if it leads all the way to a root.

use super::address_space::{AddressSpace, Region};
use super::module::{LineRequest, Role};
use super::outer_frames::Place;
use super::sampled_stack::SampledStack;
use taut_recording::{EventEncoder, LocationId, StackQuality};
use taut_symbols::{
    Call, FRAME_RECORD_BYTES, Registers, SLOT_BYTES, StackMemory, Step, call_before, frame_bytes,
};

const MAX_FRAMES: usize = 4096;
/// How far up the stack a return address is looked for.
const SEARCH_BYTES: u64 = 16 << 10;

pub struct Walker<'a> {
    pub space: &'a AddressSpace,
    pub memory: SampledStack<'a>,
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

pub struct WalkEnd {
    pub quality: StackQuality,
    pub met_unknown_code: bool,
}

/// The function whose caller is sought.
#[derive(Clone, Copy)]
struct Callee<'a> {
    region: &'a Region,
    start: Option<u64>,
}

#[derive(PartialEq, PartialOrd)]
enum Evidence {
    None,
    CallsAnother,
    MayCallIt,
}

impl<'a> Walker<'a> {
    pub fn walk(&mut self, mut registers: Registers) -> WalkEnd {
        let (mut was_interrupted, mut is_inferred) = (true, false);
        let mut sure_frames = None;
        let met_unknown_code = loop {
            (registers, was_interrupted) =
                self.space.detours.undo(&registers, was_interrupted).unwrap_or((registers, was_interrupted));
            // A return address may lie past the end of the function that made the call.
            let address = registers.instruction_pointer().wrapping_sub(u64::from(!was_interrupted));
            let Some(region) = self.space.find(address) else { break true };
            let ((location, role), start, mut step) = self.step(region, address, &registers);
            let (function, is_interpreter) =
                (start.map(|start| start.wrapping_add(region.bias)), region.module.is_interpreter);
            self.frames.push(NativeFrame {
                location,
                stack_pointer: registers.stack_pointer(),
                function,
                is_interpreter,
                role,
            });
            let callee = Callee { region, start };
            if matches!(step, Step::NoRule | Step::NeedsFramePointer { .. }) || self.memory.is_late() {
                sure_frames.get_or_insert(self.frames.len());
            }
            if let Step::NeedsFramePointer { pushed_bytes } = step {
                let Some((slot, is_exact)) = self.find_frame(callee, &registers, pushed_bytes) else {
                    break false;
                };
                is_inferred |= !is_exact;
                step =
                    self.step(region, address, &registers.with_frame_pointer(slot.checked_sub(SLOT_BYTES))).2;
            } else if let Step::NoRule = step {
                is_inferred = true;
                step = self.guess(callee, &registers, was_interrupted).unwrap_or(Step::Failed);
            }
            match step {
                Step::Caller { registers: caller, was_interrupted: interrupted }
                    if caller.instruction_pointer() != 0 =>
                {
                    let has_risen = interrupted
                        || caller.stack_pointer()
                            >= registers.stack_pointer().saturating_add(u64::from(!was_interrupted));
                    let is_first_late = self.frames.len() == 1 && self.memory.is_unverified();
                    if !has_risen
                        || self.frames.len() == MAX_FRAMES
                        || is_first_late
                            && self.evidence(callee, caller.instruction_pointer()) < Evidence::MayCallIt
                    {
                        break false;
                    }
                    (registers, was_interrupted) = (caller, interrupted);
                }
                Step::Caller { .. } if sure_frames.is_some() => break false,
                Step::Caller { .. } | Step::Outermost => {
                    let quality = if is_inferred || self.memory.is_late() {
                        StackQuality::Inferred
                    } else {
                        StackQuality::Whole
                    };
                    return WalkEnd { quality, met_unknown_code: false };
                }
                _ => break false,
            }
        };
        self.frames.truncate(sure_frames.unwrap_or(MAX_FRAMES));
        WalkEnd { quality: StackQuality::Cut, met_unknown_code }
    }

    #[inline]
    fn step(
        &mut self,
        region: &Region,
        address: u64,
        registers: &Registers,
    ) -> ((LocationId, Role), Option<u64>, Step) {
        region.module.with_site(address.wrapping_sub(region.bias), self.line_requests, self.encoder, |site| {
            (
                (site.location, site.role),
                site.rule.function_start,
                site.rule.step(registers, &mut self.memory),
            )
        })
    }

    /// How well `word` would do as the callee's return address.
    fn evidence(&self, callee: Callee, word: u64) -> Evidence {
        let word = self.space.detours.true_return_address(word).unwrap_or(word);
        let Some(region) = self.space.find(word) else { return Evidence::None };
        let Some(binary) = &region.module.binary else { return Evidence::CallsAnother };
        match call_before(binary, word.wrapping_sub(region.bias)) {
            None => Evidence::None,
            Some(Call::Indirect) => Evidence::MayCallIt,
            Some(Call::To(target))
                if callee.start.is_none_or(|start| start == target) && region.bias == callee.region.bias =>
            {
                Evidence::MayCallIt
            }
            Some(Call::To(_)) => Evidence::CallsAnother,
        }
    }

    fn search(&mut self, callee: Callee, from: u64) -> Option<(u64, u64)> {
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
        callee: Callee,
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

    fn guess(&mut self, callee: Callee, registers: &Registers, was_interrupted: bool) -> Option<Step> {
        let to = |registers| Some(Step::Caller { registers, was_interrupted: false });
        let top = registers.stack_pointer();
        if let Some(word) = self
            .memory
            .peek(top)
            .filter(|&word| was_interrupted && self.evidence(callee, word) == Evidence::MayCallIt)
        {
            return to(registers.returned_to(word, top.checked_add(SLOT_BYTES)?));
        }
        if let Some(frame) = registers.frame_pointer().filter(|frame| frame.wrapping_sub(top) < SEARCH_BYTES)
            && let Some(word) = self
                .memory
                .peek(frame.checked_add(SLOT_BYTES)?)
                .filter(|&word| self.evidence(callee, word) > Evidence::None)
        {
            return to(registers
                .returned_to(word, frame.checked_add(FRAME_RECORD_BYTES)?)
                .with_frame_pointer(self.memory.word(frame)));
        }
        let (slot, word) = self.search(callee, top)?;
        to(registers.returned_to(word, slot.checked_add(SLOT_BYTES)?))
    }
}
