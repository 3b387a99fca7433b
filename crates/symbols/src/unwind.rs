//! One step of unwinding, by the call-frame information in `.eh_frame` or `.debug_frame`.
//!
//! Looking up a [`Rule`] is slow and applying it is fast, so callers keep one for each address. This
//! follows every saved register and evaluates expressions, which signal frames need.

use crate::Bytes;
use crate::arch::{
    FRAME_POINTER, FRAME_RECORD_BYTES, REGISTER_COUNT, RETURN_ADDRESS, Registers, SIGNAL_CONTEXT, SLOT_BYTES,
    STACK_POINTER,
};
use crate::binary::Binary;
use crate::expression::{Expression, evaluate};
use crate::memory::StackMemory;
use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, FrameDescriptionEntry,
    ParsedEhFrameHdr, RegisterRule, UnwindContext, UnwindSection,
};
use std::cell::OnceCell;
use std::ops::Range;

/// How to get from the registers at one address to those of the caller.
pub struct Rule {
    /// Known from the unwind table even where symbols are stripped.
    pub function_start: Option<u64>,
    kind: Kind,
}

enum Kind {
    Outermost,
    Missing,
    Frame { base: Base, saved: Box<[(u16, Saved)]>, is_signal_frame: bool },
}

/// The caller's stack pointer: DWARF's canonical frame address.
enum Base {
    Offset(u16, i32),
    Computed(Box<Expression>),
}

enum Saved {
    At(i32),
    InRegister(u16),
    AtComputed(Box<Expression>),
    Computed(Box<Expression>),
    Lost,
}

pub enum Step {
    /// `was_interrupted`: the caller's address is of the next instruction to run, not one after a call.
    Caller {
        registers: Registers,
        was_interrupted: bool,
    },
    Outermost,
    NoRule,
    /// The frame is found from the frame pointer, whose value is unknown. The function has pushed
    /// `pushed_bytes` below its return address.
    NeedsFramePointer {
        pushed_bytes: u64,
    },
    Failed,
}

impl Rule {
    pub const MISSING: Self = Self { function_start: None, kind: Kind::Missing };

    /// For a function with `bytes` on the stack below its return address, which start with the caller's frame pointer.
    pub(crate) fn of_size(function_start: u64, bytes: u64) -> Self {
        let base = Base::Offset(STACK_POINTER, bytes.saturating_add(SLOT_BYTES) as i32);
        Self::with_frame_record(function_start, base, bytes > 0)
    }

    pub(crate) fn by_frame_pointer(function_start: u64) -> Self {
        Self::with_frame_record(function_start, Base::Offset(FRAME_POINTER, FRAME_RECORD_BYTES as i32), true)
    }

    fn with_frame_record(function_start: u64, base: Base, saves_frame_pointer: bool) -> Self {
        let saved = [(RETURN_ADDRESS, SLOT_BYTES), (FRAME_POINTER, FRAME_RECORD_BYTES)];
        let saved = saved.into_iter().take(1 + usize::from(saves_frame_pointer));
        let saved = saved.map(|(register, below)| (register, Saved::At(-(below as i32)))).collect();
        Self {
            function_start: Some(function_start),
            kind: Kind::Frame { base, saved, is_signal_frame: false },
        }
    }

    /// For the code to which a signal handler returns.
    pub fn of_signal_frame() -> Self {
        let saved = (0..).zip(SIGNAL_CONTEXT.map(Saved::At)).collect();
        let kind = Kind::Frame { base: Base::Offset(STACK_POINTER, 0), saved, is_signal_frame: true };
        Self { function_start: None, kind }
    }

    /// The function's caller did not call it, but was stopped at some instruction.
    pub(crate) fn make_interrupting(&mut self) {
        if let Kind::Frame { is_signal_frame, .. } = &mut self.kind {
            *is_signal_frame = true;
        }
    }

    pub fn is_of_signal_frame(&self) -> bool {
        matches!(self.kind, Kind::Frame { is_signal_frame: true, .. })
    }

    pub fn make_outermost(&mut self) {
        self.kind = Kind::Outermost;
    }

    #[inline]
    pub fn step(&self, registers: &Registers, memory: &mut impl StackMemory) -> Step {
        let (base, saved, is_signal_frame) = match &self.kind {
            Kind::Outermost => return Step::Outermost,
            Kind::Missing => return Step::NoRule,
            Kind::Frame { base, saved, is_signal_frame } => (base, saved, *is_signal_frame),
        };
        let base = match base {
            Base::Offset(FRAME_POINTER, _) if registers.frame_pointer().is_none() => {
                let offsets = saved
                    .iter()
                    .filter_map(|(_, place)| if let Saved::At(at) = place { Some(*at) } else { None });
                return Step::NeedsFramePointer {
                    pushed_bytes: u64::from(offsets.min().unwrap_or(0).unsigned_abs()).saturating_sub(8),
                };
            }
            Base::Offset(register, offset) => {
                registers.get(*register).map(|value| value.wrapping_add_signed((*offset).into()))
            }
            Base::Computed(expression) => evaluate(expression, None, registers, memory),
        };
        let Some(base) = base else {
            return if registers.frame_pointer().is_none() { Step::NoRule } else { Step::Failed };
        };
        let mut caller = registers.returned_to(0, base);
        caller.set(RETURN_ADDRESS, None);
        for (register, place) in saved {
            let value = match place {
                Saved::At(offset) => match base.wrapping_add_signed((*offset).into()) {
                    // An epilogue has popped it already, though the table does not say so.
                    address if address < registers.stack_pointer() && *register != RETURN_ADDRESS => {
                        registers.get(*register)
                    }
                    address => memory.word(address),
                },
                Saved::InRegister(other) => registers.get(*other),
                Saved::AtComputed(expression) => match evaluate(expression, Some(base), registers, memory) {
                    Some(address) => memory.word(address),
                    None => None,
                },
                Saved::Computed(expression) => evaluate(expression, Some(base), registers, memory),
                Saved::Lost => None,
            };
            caller.set(*register, value);
        }
        match (caller.get(RETURN_ADDRESS), caller.get(STACK_POINTER)) {
            (Some(_), Some(_)) => Step::Caller { registers: caller, was_interrupted: is_signal_frame },
            _ => Step::Failed,
        }
    }
}

/// The entries of a section with no search table: start address and offset, sorted.
type Index = Vec<(u64, usize)>;

pub struct UnwindTable {
    bases: BaseAddresses,
    eh_frame: Option<EhFrame<Bytes>>,
    search_table: Option<ParsedEhFrameHdr<Bytes>>,
    eh_frame_index: OnceCell<Index>,
    debug_frame: OnceCell<Option<(DebugFrame<Bytes>, Index)>>,
    context: Box<UnwindContext<usize>>,
}

impl UnwindTable {
    pub fn read(binary: &Binary) -> Self {
        let address = |name| binary.section(name).map_or(0, |section| section.address);
        let bases = BaseAddresses::default()
            .set_eh_frame(address(".eh_frame"))
            .set_eh_frame_hdr(address(".eh_frame_hdr"))
            .set_text(address(".text"))
            .set_got(address(".got"));
        let header = binary.section_bytes(".eh_frame_hdr").map(EhFrameHdr::from);
        Self {
            eh_frame: binary.section_bytes(".eh_frame").map(EhFrame::from),
            search_table: header.and_then(|header| header.parse(&bases, 8).ok()),
            eh_frame_index: OnceCell::new(),
            debug_frame: OnceCell::new(),
            context: Box::default(),
            bases,
        }
    }

    pub fn rule(&mut self, binary: &Binary, address: u64) -> Rule {
        self.ask(binary, address, RuleAt(address)).unwrap_or_else(|| match binary.is_entry_code(address) {
            true => Rule { function_start: Some(binary.entry), kind: Kind::Outermost },
            false => Rule::MISSING,
        })
    }

    /// From `address` to the end of its function. Empty if the tables do not cover it.
    pub fn frame_bases(&mut self, binary: &Binary, address: u64) -> Vec<FrameBase> {
        self.ask(binary, address, BasesFrom(address)).unwrap_or_default()
    }

    /// The code that each entry of `.eh_frame` covers.
    pub fn functions(&self) -> impl Iterator<Item = Range<u64>> {
        let entries = self.eh_frame.iter().flat_map(|section| entries(section, &self.bases));
        entries.map(|entry| entry.initial_address()..entry.end_address())
    }

    fn ask<Q: Question>(&mut self, binary: &Binary, address: u64, question: Q) -> Option<Q::Answer> {
        self.ask_eh_frame(address, &question).or_else(|| self.ask_debug_frame(binary, address, &question))
    }

    fn ask_eh_frame<Q: Question>(&mut self, address: u64, question: &Q) -> Option<Q::Answer> {
        let section = self.eh_frame.as_ref()?;
        let entry = match self.search_table.as_ref().and_then(ParsedEhFrameHdr::table) {
            Some(table) => {
                table.fde_for_address(section, &self.bases, address, EhFrame::cie_from_offset).ok()?
            }
            None => search(
                section,
                &self.bases,
                self.eh_frame_index.get_or_init(|| index(section, &self.bases)),
                address,
            )?,
        };
        question.answer(&entry, section, &self.bases, &mut self.context)
    }

    fn ask_debug_frame<Q: Question>(
        &mut self,
        binary: &Binary,
        address: u64,
        question: &Q,
    ) -> Option<Q::Answer> {
        let read = || {
            let section = DebugFrame::from(binary.section_bytes(".debug_frame")?);
            let entries = index(&section, &self.bases);
            Some((section, entries))
        };
        let (section, entries) = self.debug_frame.get_or_init(read).as_ref()?;
        question.answer(
            &search(section, &self.bases, entries, address)?,
            section,
            &self.bases,
            &mut self.context,
        )
    }
}

type Entry = FrameDescriptionEntry<Bytes>;
type Context = UnwindContext<usize>;

/// Something to find out from a function's entry, in either kind of section.
trait Question {
    type Answer;
    fn answer(
        &self,
        entry: &Entry,
        section: &impl UnwindSection<Bytes>,
        bases: &BaseAddresses,
        context: &mut Context,
    ) -> Option<Self::Answer>;
}

struct RuleAt(u64);

impl Question for RuleAt {
    type Answer = Rule;
    fn answer(
        &self,
        entry: &Entry,
        section: &impl UnwindSection<Bytes>,
        bases: &BaseAddresses,
        context: &mut Context,
    ) -> Option<Rule> {
        translate(entry, section, bases, context, self.0)
    }
}

/// Where the return address lies, for the instructions up to an address.
pub struct FrameBase {
    pub until: u64,
    /// From the frame pointer or the stack pointer. None if it is found in another way.
    pub return_address_at: Option<i64>,
    pub is_frame_pointer: bool,
    /// It is on top of the stack, and nothing is saved.
    pub is_as_at_entry: bool,
}

struct BasesFrom(u64);

impl Question for BasesFrom {
    type Answer = Vec<FrameBase>;
    fn answer(
        &self,
        entry: &Entry,
        section: &impl UnwindSection<Bytes>,
        bases: &BaseAddresses,
        context: &mut Context,
    ) -> Option<Self::Answer> {
        let (mut rows, mut found) = (entry.rows(section, bases, context).ok()?, Vec::new());
        while let Some(row) = rows.next_row().ok()? {
            let (base, return_address_at) = match (row.cfa(), row.register(gimli::Register(RETURN_ADDRESS))) {
                (CfaRule::RegisterAndOffset { register, offset }, Some(RegisterRule::Offset(at)))
                    if [STACK_POINTER, FRAME_POINTER].contains(&register.0) =>
                {
                    (register.0, offset.checked_add(at))
                }
                _ => (STACK_POINTER, None),
            };
            found.extend((row.end_address() > self.0).then(|| FrameBase {
                until: row.end_address(),
                return_address_at,
                is_frame_pointer: base == FRAME_POINTER,
                is_as_at_entry: (base, return_address_at, row.registers().count())
                    == (STACK_POINTER, Some(0), 1),
            }));
        }
        Some(found)
    }
}

fn entries<S: UnwindSection<Bytes>>(section: &S, bases: &BaseAddresses) -> impl Iterator<Item = Entry> {
    let mut entries = section.entries(bases);
    std::iter::from_fn(move || entries.next().ok()?).filter_map(|entry| match entry {
        CieOrFde::Fde(partial) => partial.parse(S::cie_from_offset).ok(),
        CieOrFde::Cie(_) => None,
    })
}

fn index<S: UnwindSection<Bytes>>(section: &S, bases: &BaseAddresses) -> Index {
    let mut index: Index =
        entries(section, bases).map(|entry| (entry.initial_address(), entry.offset())).collect();
    index.sort_unstable();
    index
}

fn search<S: UnwindSection<Bytes>>(
    section: &S,
    bases: &BaseAddresses,
    index: &Index,
    address: u64,
) -> Option<FrameDescriptionEntry<Bytes>> {
    let &(_, offset) = index[..index.partition_point(|&(start, _)| start <= address)].last()?;
    section
        .fde_from_offset(bases, offset.into(), S::cie_from_offset)
        .ok()
        .filter(|entry| entry.contains(address))
}

fn translate<S: UnwindSection<Bytes>>(
    entry: &FrameDescriptionEntry<Bytes>,
    section: &S,
    bases: &BaseAddresses,
    context: &mut UnwindContext<usize>,
    address: u64,
) -> Option<Rule> {
    let function_start = Some(entry.initial_address());
    let row = entry.unwind_info_for_address(section, bases, context, address).ok()?;
    if matches!(row.register(gimli::Register(RETURN_ADDRESS)), None | Some(RegisterRule::Undefined)) {
        return Some(Rule { function_start, kind: Kind::Outermost });
    }
    let expression = |expression: &gimli::UnwindExpression<usize>| expression.get(section).ok().map(Box::new);
    let base = match row.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => {
            Base::Offset(register.0, (*offset).try_into().ok()?)
        }
        CfaRule::Expression(code) => Base::Computed(expression(code)?),
    };
    let saved =
        row.registers().filter(|(register, _)| register.0 < REGISTER_COUNT).map(|(register, rule)| {
            let place = match rule {
                RegisterRule::Offset(offset) => (*offset).try_into().ok().map(Saved::At),
                RegisterRule::SameValue => Some(Saved::InRegister(register.0)),
                RegisterRule::Register(other) => Some(Saved::InRegister(other.0)),
                RegisterRule::Expression(code) => expression(code).map(Saved::AtComputed),
                RegisterRule::ValExpression(code) => expression(code).map(Saved::Computed),
                _ => None,
            };
            (register.0, place.unwrap_or(Saved::Lost))
        });
    let kind = Kind::Frame { base, saved: saved.collect(), is_signal_frame: entry.is_signal_trampoline() };
    Some(Rule { function_start, kind })
}
