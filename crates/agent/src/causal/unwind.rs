//! Walking a thread's own stack from a signal handler, by `.eh_frame`, with no lock and no allocation.
//!
//! It follows the rules that compilers write for ordinary functions, which need only the stack and frame
//! pointers. At anything else, such as a signal frame, it stops. It reads only the thread's stack and the
//! tables of the binaries whose code is on it.

use crate::arch::Interrupted;
use crate::arch::register::{FRAME_POINTER, INSTRUCTION_POINTER, STACK_POINTER};
use crate::system::{self, Next};
use core::ffi::{c_char, c_int};
use core::ops::Range;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use taut_wire::arch::PAGE_BYTES;
use taut_wire::hash::FINGERPRINT_BYTES;

const MAX_FRAMES: usize = 512;

/// `struct dl_find_object`.
#[repr(C)]
struct Object {
    flags: u64,
    start: usize,
    end: usize,
    /// The first fields of `struct link_map`: the bias and the name.
    link_map: *const (usize, *const c_char),
    eh_frame_hdr: usize,
    reserved: [u64; 7],
}

// SAFETY: this is its signature. glibc made it for this purpose, and safe in signal handlers.
static FIND_OBJECT: Next<unsafe extern "C" fn(usize, *mut Object) -> c_int> =
    unsafe { Next::new(c"_dl_find_object") };
static IS_READY: AtomicBool = AtomicBool::new(false);
static PROGRAM_START: AtomicUsize = AtomicUsize::new(0);

/// Returns whether this C library allows unwinding.
pub fn prepare() -> bool {
    // SAFETY: `getauxval` has no preconditions.
    let program_headers = system::keeping_errno(|| unsafe { libc::getauxval(libc::AT_PHDR) }) as usize;
    PROGRAM_START.store(program_headers & !(PAGE_BYTES - 1), Ordering::Relaxed);
    IS_READY.store(FIND_OBJECT.get().is_some(), Ordering::Release);
    IS_READY.load(Ordering::Relaxed)
}

/// Addresses are as the binary's file numbers them.
pub struct Frame {
    pub address: usize,
    pub function: Range<usize>,
    pub start_of_binary: &'static [u8],
}

/// Innermost first.
pub fn frames(at: &Interrupted, stack: Range<usize>) -> impl Iterator<Item = Frame> {
    let register = |number: u64| at.registers.get(number as usize).map_or(0, |&value| value as usize);
    let mut next = Some((register(INSTRUCTION_POINTER), at.stack_pointer, register(FRAME_POINTER)));
    // Leaf functions may keep values just below the stack pointer.
    let readable =
        at.stack_pointer.saturating_sub(128)..if stack.contains(&at.stack_pointer) { stack.end } else { 0 };
    let read = move |address: usize| {
        // SAFETY: the interrupted code's frames, which are mapped and stand still while its handler runs.
        (readable.contains(&address) && address.is_multiple_of(8))
            .then(|| unsafe { *(address as *const usize) })
    };
    let step = move || {
        let (address, stack_pointer, frame_pointer) =
            next.take().filter(|_| IS_READY.load(Ordering::Acquire))?;
        let (frame, rule) = describe(address)?;
        next = rule.and_then(|rule| {
            let base = if rule.base == STACK_POINTER { stack_pointer } else { frame_pointer };
            let top = base.wrapping_add_signed(rule.offset);
            let frame_pointer =
                rule.frame_pointer_at.map_or(Some(frame_pointer), |at| read(top.wrapping_add_signed(at)))?;
            // A return address may lie past the end of the function that made the call.
            (top > stack_pointer).then_some((read(top.wrapping_sub(8))?.checked_sub(1)?, top, frame_pointer))
        });
        Some(frame)
    };
    core::iter::from_fn(step).take(MAX_FRAMES)
}

fn describe(address: usize) -> Option<(Frame, Option<Rule>)> {
    // SAFETY: all zero is a valid result to fill in. A binary that has code on this stack stays loaded, and
    // its first page, its link map and its unwind tables are readable.
    unsafe {
        let mut object: Object = core::mem::zeroed();
        (FIND_OBJECT.get()?(address, &mut object) == 0 && object.eh_frame_hdr != 0).then_some(())?;
        let (bias, name) = *object.link_map;
        // For the program itself, the object may be just one of its segments.
        let start = if *name == 0 { PROGRAM_START.load(Ordering::Relaxed) } else { object.start };
        let entry = find_entry(object.eh_frame_hdr, address).filter(|entry| entry.code.contains(&address));
        let function = entry
            .as_ref()
            .map_or(0..0, |entry| entry.code.start.wrapping_sub(bias)..entry.code.end.wrapping_sub(bias));
        let start_of_binary = core::slice::from_raw_parts(start as *const u8, FINGERPRINT_BYTES);
        Some((
            Frame { address: address.wrapping_sub(bias), function, start_of_binary },
            entry.and_then(|entry| entry.rule_at(address)),
        ))
    }
}

#[derive(Clone, Copy)]
struct Bytes(&'static [u8]);

impl Bytes {
    /// # Safety
    /// An entry of `.eh_frame` starts there: a length, and that many bytes.
    unsafe fn entry(address: usize) -> Option<Self> {
        // SAFETY: the caller's promise.
        unsafe {
            let length = (address as *const u32).read_unaligned();
            (length != u32::MAX)
                .then(|| Self(core::slice::from_raw_parts((address + 4) as *const u8, length as usize)))
        }
    }

    fn address(self) -> usize {
        self.0.as_ptr() as usize
    }

    fn take(&mut self, count: usize) -> Option<&'static [u8]> {
        self.0.split_off(..count)
    }

    fn number(&mut self, bytes: usize) -> Option<u64> {
        Some(self.take(bytes)?.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    /// A LEB128 number, and how many bits it had.
    fn variable(&mut self) -> Option<(u64, u32)> {
        let bytes = self.take(self.0.iter().take(9).position(|&byte| byte < 0x80)? + 1)?;
        Some((
            bytes.iter().rev().fold(0, |number, &byte| number << 7 | u64::from(byte & 0x7f)),
            7 * bytes.len() as u32,
        ))
    }

    fn unsigned(&mut self) -> Option<u64> {
        self.variable().map(|(number, _)| number)
    }

    fn signed(&mut self) -> Option<isize> {
        self.variable().map(|(number, bits)| (number << (64 - bits)) as isize >> (64 - bits))
    }

    fn block(&mut self) -> Option<Self> {
        self.unsigned().and_then(|length| self.take(length as usize)).map(Self)
    }
}

/// One function's frame description, with what it shares with others.
struct Entry {
    code: Range<usize>,
    code_factor: usize,
    data_factor: isize,
    instructions: [Bytes; 2],
}

/// The caller's stack pointer is `offset` from the register `base`.
#[derive(Clone, Copy, Default)]
struct Rule {
    base: u64,
    offset: isize,
    frame_pointer_at: Option<isize>,
}

/// Linkers write this one form: a sorted table of 32-bit offsets, and addresses relative to their place.
const HEADER_START: [u8; 4] = [1, RELATIVE_32, 0x03, 0x3b];
const RELATIVE_32: u8 = 0x1b;

/// # Safety
/// `header` is a loaded binary's `.eh_frame_hdr`.
unsafe fn find_entry(header: usize, address: usize) -> Option<Entry> {
    // SAFETY: the caller's promise. The table and the entries lead only to other entries.
    let (mut common, mut own) = unsafe {
        (*(header as *const [u8; 4]) == HEADER_START && header.is_multiple_of(4)).then_some(())?;
        let table = core::slice::from_raw_parts(
            (header + 12) as *const [i32; 2],
            *((header + 8) as *const u32) as usize,
        );
        let at = |offset: i32| header.wrapping_add_signed(offset as isize);
        let &[_, entry] =
            table.get(table.partition_point(|&[start, _]| at(start) <= address).checked_sub(1)?)?;
        let mut own = Bytes::entry(at(entry))?;
        (Bytes::entry(own.address().wrapping_sub(own.number(4)? as usize))?, own)
    };
    let _id_and_version = common.take(5)?;
    let augmentation = common.take(common.0.iter().position(|&byte| byte == 0)? + 1)?;
    let (code_factor, data_factor, _return_register) =
        (common.unsigned()? as usize, common.signed()?, common.unsigned()?);
    let is_usual =
        matches!(augmentation, [b'z', .., b'R', 0]) && common.block()?.0.last() == Some(&RELATIVE_32);
    is_usual.then_some(())?;
    let start = own.address().wrapping_add_signed(own.number(4)? as i32 as isize);
    let code = start..start.wrapping_add(own.number(4)? as usize);
    own.block()?;
    Some(Entry { code, code_factor, data_factor, instructions: [common, own] })
}

impl Entry {
    /// Runs the call frame instructions of DWARF 5, section 6.4.2, up to `address`.
    fn rule_at(&self, address: usize) -> Option<Rule> {
        let (mut rule, mut remembered, mut depth) = (Rule::default(), [Rule::default(); 4], 0);
        let mut place = self.code.start;
        for mut bytes in self.instructions {
            while let Some(operation) = bytes.number(1).filter(|_| place <= address) {
                let factored = |number: isize| number.wrapping_mul(self.data_factor);
                let (mut advance, mut saved) = (0, None);
                match operation {
                    0x00 => {}
                    0x40..=0x7f => advance = operation & 0x3f,
                    0x02..=0x04 => advance = bytes.number(1 << (operation - 2))?,
                    0x80..=0xbf => {
                        saved = Some((operation & 0x3f, Some(factored(bytes.unsigned()? as isize))))
                    }
                    0x05 => saved = Some((bytes.unsigned()?, Some(factored(bytes.unsigned()? as isize)))),
                    0x11 => saved = Some((bytes.unsigned()?, Some(factored(bytes.signed()?)))),
                    0xc0..=0xff => saved = Some((operation & 0x3f, None)),
                    0x06 | 0x08 => saved = Some((bytes.unsigned()?, None)),
                    0x0a => (*remembered.get_mut(depth)?, depth) = (rule, depth + 1),
                    0x0b => (rule, depth) = (*remembered.get(depth.checked_sub(1)?)?, depth - 1),
                    0x0c => (rule.base, rule.offset) = (bytes.unsigned()?, bytes.unsigned()? as isize),
                    0x0d => rule.base = bytes.unsigned()?,
                    0x0e => rule.offset = bytes.unsigned()? as isize,
                    // The size of the arguments pushed, which matters only to exception handlers.
                    0x2e => _ = bytes.unsigned()?,
                    // Expressions, and the undefined return address of the outermost frame.
                    _ => return None,
                }
                place = place.wrapping_add((advance as usize).wrapping_mul(self.code_factor));
                if let Some((FRAME_POINTER, at)) = saved {
                    rule.frame_pointer_at = at;
                }
            }
        }
        [STACK_POINTER, FRAME_POINTER].contains(&rule.base).then_some(rule)
    }
}
