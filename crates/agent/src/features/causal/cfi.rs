//! Reading the call frame information of a loaded binary, as far as [`super::unwind`] needs it.
//!
//! The collector unwinds with gimli. The agent cannot, because it has no allocator, and a test checks that it holds
//! no code that can panic:
//!
//! - gimli 0.34 builds without an allocator (`read-core`). But every encoded pointer, even in a lookup in
//!   `.eh_frame_hdr`, goes through its `parse_encoded_value`, whose `unreachable!()` survives fat LTO. Its
//!   `UnwindTable`, which runs the instructions, adds about ten more assertions, unwraps and bounds checks.
//! - framehop 0.16 needs `alloc`: it keeps its modules in a `Vec` and its caches in a `Box`. It also parses with gimli.

use core::ops::Range;
use taut_wire::arch::register;

/// The `DW_CFA_` opcodes. The first three hold an operand in their low six bits.
mod opcode {
    pub const ADVANCE_LOC: u8 = 0x40;
    pub const OFFSET: u8 = 0x80;
    pub const RESTORE: u8 = 0xc0;
    pub const NOP: u8 = 0x00;
    pub const ADVANCE_LOC1: u8 = 0x02;
    pub const ADVANCE_LOC2: u8 = 0x03;
    pub const ADVANCE_LOC4: u8 = 0x04;
    pub const OFFSET_EXTENDED: u8 = 0x05;
    pub const RESTORE_EXTENDED: u8 = 0x06;
    pub const SAME_VALUE: u8 = 0x08;
    pub const REMEMBER_STATE: u8 = 0x0a;
    pub const RESTORE_STATE: u8 = 0x0b;
    pub const DEF_CFA: u8 = 0x0c;
    pub const DEF_CFA_REGISTER: u8 = 0x0d;
    pub const DEF_CFA_OFFSET: u8 = 0x0e;
    pub const OFFSET_EXTENDED_SF: u8 = 0x11;
    pub const GNU_ARGS_SIZE: u8 = 0x2e;
}

pub const STACK_POINTER: u64 = register::STACK_POINTER as u64;
const FRAME_POINTER: u64 = register::FRAME_POINTER as u64;

#[derive(Clone, Copy)]
struct Bytes<'a>(&'a [u8]);

impl<'a> Bytes<'a> {
    /// # Safety
    /// An entry of `.eh_frame` starts at `address`: a length, and that many bytes. It stays mapped for `'a`.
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

    fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    fn number(&mut self, bytes: usize) -> Option<u64> {
        Some(self.take(bytes)?.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    /// A LEB128 number, and how many bits it had.
    fn leb128(&mut self) -> Option<(u64, u32)> {
        let bytes = self.take(self.0.iter().take(9).position(|&byte| byte < 0x80)? + 1)?;
        Some((
            bytes.iter().rev().fold(0, |number, &byte| number << 7 | u64::from(byte & 0x7f)),
            7 * bytes.len() as u32,
        ))
    }

    fn unsigned(&mut self) -> Option<u64> {
        self.leb128().map(|(number, _)| number)
    }

    fn signed(&mut self) -> Option<isize> {
        self.leb128().map(|(number, bits)| (number << (64 - bits)) as isize >> (64 - bits))
    }

    fn block(&mut self) -> Option<Self> {
        self.unsigned().and_then(|length| self.take(length as usize)).map(Self)
    }
}

/// A function's frame description entry, together with the cie information entry that it refers to.
pub struct Fde<'a> {
    pub code: Range<usize>,
    code_factor: usize,
    data_factor: isize,
    instructions: [Bytes<'a>; 2],
}

/// The caller's stack pointer is `offset` from the register `base`.
#[derive(Clone, Copy, Default)]
pub struct Rule {
    pub base: u64,
    pub offset: isize,
    /// Where the frame pointer was saved, relative to the caller's stack pointer. None if it is unchanged.
    pub frame_pointer_at: Option<isize>,
}

/// Linkers write this one form: a sorted table of 32-bit offsets, and addresses relative to their place.
const HEADER_START: [u8; 4] = [1, RELATIVE_32, 0x03, 0x3b];
const RELATIVE_32: u8 = 0x1b;

/// The entry of the last function that starts at or before `address`.
///
/// # Safety
/// `header` is a loaded binary's `.eh_frame_hdr`, and the binary stays loaded for `'a`.
pub unsafe fn find_fde<'a>(header: usize, address: usize) -> Option<Fde<'a>> {
    // SAFETY: the caller's promise. The table and the entries lead only to other entries.
    let (mut cie, mut fde) = unsafe {
        (*(header as *const [u8; 4]) == HEADER_START && header.is_multiple_of(4)).then_some(())?;
        let table = core::slice::from_raw_parts(
            (header + 12) as *const [i32; 2],
            *((header + 8) as *const u32) as usize,
        );
        let at = |offset: i32| header.wrapping_add_signed(offset as isize);
        let &[_, entry] =
            table.get(table.partition_point(|&[start, _]| at(start) <= address).checked_sub(1)?)?;
        let mut fde = Bytes::entry(at(entry))?;
        (Bytes::entry(fde.address().wrapping_sub(fde.number(4)? as usize))?, fde)
    };
    let _id_and_version = cie.take(5)?;
    let augmentation = cie.take(cie.0.iter().position(|&byte| byte == 0)? + 1)?;
    let (code_factor, data_factor, _return_register) =
        (cie.unsigned()? as usize, cie.signed()?, cie.unsigned()?);
    let is_usual = matches!(augmentation, [b'z', .., b'R', 0]) && cie.block()?.0.last() == Some(&RELATIVE_32);
    is_usual.then_some(())?;
    let start = fde.address().wrapping_add_signed(fde.number(4)? as i32 as isize);
    let code = start..start.wrapping_add(fde.number(4)? as usize);
    fde.block()?;
    Some(Fde { code, code_factor, data_factor, instructions: [cie, fde] })
}

impl Fde<'_> {
    /// Runs the call frame instructions of DWARF 5, section 6.4.2, up to `address`.
    pub fn rule_at(&self, address: usize) -> Option<Rule> {
        let (mut rule, mut remembered, mut depth) = (Rule::default(), [Rule::default(); 4], 0);
        let mut place = self.code.start;
        for mut bytes in self.instructions {
            while let Some(byte) = bytes.number(1).filter(|_| place <= address) {
                let (operation, operand) = (if byte < 0x40 { byte } else { byte & 0xc0 } as u8, byte & 0x3f);
                let factored = |number: isize| number.wrapping_mul(self.data_factor);
                let (mut advance, mut saved) = (0, None);
                match operation {
                    opcode::NOP => {}
                    opcode::ADVANCE_LOC => advance = operand,
                    opcode::ADVANCE_LOC1 => advance = bytes.number(1)?,
                    opcode::ADVANCE_LOC2 => advance = bytes.number(2)?,
                    opcode::ADVANCE_LOC4 => advance = bytes.number(4)?,
                    opcode::OFFSET => saved = Some((operand, Some(factored(bytes.unsigned()? as isize)))),
                    opcode::OFFSET_EXTENDED => {
                        saved = Some((bytes.unsigned()?, Some(factored(bytes.unsigned()? as isize))))
                    }
                    opcode::OFFSET_EXTENDED_SF => {
                        saved = Some((bytes.unsigned()?, Some(factored(bytes.signed()?))))
                    }
                    opcode::RESTORE => saved = Some((operand, None)),
                    opcode::RESTORE_EXTENDED | opcode::SAME_VALUE => saved = Some((bytes.unsigned()?, None)),
                    opcode::REMEMBER_STATE => (*remembered.get_mut(depth)?, depth) = (rule, depth + 1),
                    opcode::RESTORE_STATE => {
                        (rule, depth) = (*remembered.get(depth.checked_sub(1)?)?, depth - 1)
                    }
                    opcode::DEF_CFA => {
                        (rule.base, rule.offset) = (bytes.unsigned()?, bytes.unsigned()? as isize)
                    }
                    opcode::DEF_CFA_REGISTER => rule.base = bytes.unsigned()?,
                    opcode::DEF_CFA_OFFSET => rule.offset = bytes.unsigned()? as isize,
                    // The size of the arguments pushed, which matters only to exception handlers.
                    opcode::GNU_ARGS_SIZE => _ = bytes.unsigned()?,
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
