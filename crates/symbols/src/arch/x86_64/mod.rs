//! Registers, call instructions and prologues on x86-64.

mod spin;

pub(crate) use spin::{SPIN_LOOP_BYTES, is_spin_loop};

// DWARF's numbers for the registers.
const FIRST_ARGUMENT: u16 = 5;
pub(crate) const FRAME_POINTER: u16 = 6;
pub(crate) const STACK_POINTER: u16 = 7;
pub(crate) const RETURN_ADDRESS: u16 = 16;
pub(crate) const REGISTER_COUNT: u16 = 17;
/// rbx, rbp and r12 to r15.
const CALLEE_SAVED: u32 = 1 << 3 | 1 << 6 | 0xf << 12;

/// What a call or a push takes of the stack.
pub const SLOT_BYTES: u64 = 8;
/// The frame pointer points to the caller's frame pointer, which the return address follows.
pub const FRAME_RECORD_BYTES: u64 = 2 * SLOT_BYTES;
pub const MAX_CALL_BYTES: u64 = 7;
pub(crate) const MAX_PROLOGUE_BYTES: u64 = 64;
/// The alignment at which the loader maps segments.
pub const PAGE_BYTES: u64 = 4096;

/// Where a signal's frame has each register, in DWARF's order: the places in `ucontext_t`.
pub(crate) const SIGNAL_CONTEXT: [i32; REGISTER_COUNT as usize] =
    [144, 136, 152, 128, 112, 104, 120, 160, 40, 48, 56, 64, 72, 80, 88, 96, 168];
/// The two ways to write `mov $SYS_rt_sigreturn, %rax; syscall`.
pub(crate) const SIGNAL_RETURNS: [&[u8]; 2] =
    [&[0x48, 0xc7, 0xc0, 15, 0, 0, 0, 0x0f, 0x05], &[0xb8, 15, 0, 0, 0, 0x0f, 0x05]];
/// How musl starts a thread: `xor %ebp, %ebp; pop %rdi; call *%r9`.
pub(crate) const THREAD_START: &[u8] = &[0x31, 0xed, 0x5f, 0x41, 0xff, 0xd1];
/// r13, in which HotSpot's interpreter keeps the address of its bytecode.
pub(crate) const BYTECODE_POINTER: u16 = 13;

/// The dynamic relocations that hold addresses.
pub mod relocation_type {
    pub use object::elf::{
        R_X86_64_64 as ABSOLUTE, R_X86_64_GLOB_DAT as GLOBAL_DATA, R_X86_64_JUMP_SLOT as JUMP_SLOT,
        R_X86_64_RELATIVE as RELATIVE,
    };
}

/// The registers of one frame, of which only some may be known.
#[derive(Clone, Copy, Debug)]
pub struct Registers {
    values: [u64; REGISTER_COUNT as usize],
    known: u32,
}

impl Registers {
    pub fn from_dwarf_order(values: [u64; REGISTER_COUNT as usize]) -> Self {
        Self { values, known: (1 << REGISTER_COUNT) - 1 }
    }

    /// What `/proc` tells of a waiting thread.
    pub fn from_pointers(instruction: u64, stack: u64) -> Self {
        Self { values: [0; _], known: 0 }.returned_to(instruction, stack)
    }

    #[inline]
    pub fn instruction_pointer(&self) -> u64 {
        self.values[usize::from(RETURN_ADDRESS)]
    }

    #[inline]
    pub fn stack_pointer(&self) -> u64 {
        self.values[usize::from(STACK_POINTER)]
    }

    pub fn first_argument(&self) -> Option<u64> {
        self.get(FIRST_ARGUMENT)
    }

    pub fn with_first_argument(mut self, value: Option<u64>) -> Self {
        self.set(FIRST_ARGUMENT, value);
        self
    }

    pub fn frame_pointer(&self) -> Option<u64> {
        self.get(FRAME_POINTER)
    }

    pub fn with_frame_pointer(mut self, value: Option<u64>) -> Self {
        self.set(FRAME_POINTER, value);
        self
    }

    /// The registers after a return, if the callee restored what it had to.
    #[inline]
    pub fn returned_to(mut self, instruction: u64, stack: u64) -> Self {
        self.known &= CALLEE_SAVED;
        self.set(RETURN_ADDRESS, Some(instruction));
        self.set(STACK_POINTER, Some(stack));
        self
    }

    #[inline]
    pub(crate) fn get(&self, register: u16) -> Option<u64> {
        self.values.get(usize::from(register)).copied().filter(|_| self.known >> register & 1 != 0)
    }

    #[inline]
    pub(crate) fn set(&mut self, register: u16, value: Option<u64>) {
        self.values[usize::from(register)] = value.unwrap_or_default();
        self.known = self.known & !(1 << register) | u32::from(value.is_some()) << register;
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Call {
    To(u64),
    /// Through a register, memory or the linkage table.
    Indirect,
}

/// The call instruction with which `code` ends, if it does. `end` is the address after it.
pub fn call_at_end(code: [u8; MAX_CALL_BYTES as usize], end: u64) -> Option<Call> {
    if let [_, _, 0xe8, a, b, c, d] = code {
        return Some(Call::To(end.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into())));
    }
    (0..=5).any(|start| indirect_call_length(&code[start..]) == Some(7 - start)).then_some(Call::Indirect)
}

fn indirect_call_length(code: &[u8]) -> Option<usize> {
    let [0xff, operand, rest @ ..] = code else { return None };
    let (mode, operation, base) = (operand >> 6, operand >> 3 & 7, operand & 7);
    let has_index = mode != 3 && base == 4;
    let displacement = match mode {
        0 if base == 5 || has_index && rest.first()? & 7 == 5 => 4,
        1 => 1,
        2 => 4,
        _ => 0,
    };
    (operation == 2).then_some(2 + usize::from(has_index) + displacement)
}

/// If `code` is in the epilogue of a method that HotSpot has compiled, after its locals are freed: how much is left on
/// the stack below the return address.
pub(crate) fn bytes_left_in_epilogue(code: &[u8]) -> Option<u64> {
    match code {
        [0x5d, ..] => Some(SLOT_BYTES),
        // A `ret`, or the poll for a safepoint before it.
        [0xc3, ..]
        | [0x49, 0x3b, 0xa7 | 0x67, ..]
        | [0x0f, 0x87, _, _, _, _, 0xc3, ..]
        | [0x41, 0x85, 0x02, 0xc3, ..] => Some(0),
        _ => None,
    }
}

/// How far the prologue in `code` moves the stack pointer after its pushes.
pub(crate) fn bytes_reserved(code: &[u8]) -> u64 {
    let mut bytes = 0;
    for at in 0..code.len() {
        match code[at..] {
            [0x48, 0x83, 0xec, size, ..] => return bytes + u64::from(size),
            [0x48, 0x83, 0xc4, 0x80, ..] => return bytes + 128,
            // A frame of several pages is made a page at a time, touching each.
            [0x48, 0x81, 0xec, 0, 0x10, 0, 0, 0x48, 0x83 | 0xc7, ..]
                if matches!(code.get(at + 9), Some(0x0c | 0x04)) =>
            {
                bytes += 0x1000
            }
            [0x48, 0x81, 0xec, a, b, c, d, ..] => return bytes + u64::from(u32::from_le_bytes([a, b, c, d])),
            _ => {}
        }
    }
    bytes
}

#[cfg(test)]
mod tests {
    use super::indirect_call_length;

    #[test]
    fn indirect_calls_have_their_length() {
        let calls: [&[u8]; 5] = [
            &[0xff, 0xd0],                   // call *%rax
            &[0xff, 0x50, 0x18],             // call *0x18(%rax)
            &[0xff, 0x54, 0x24, 0x08],       // call *0x8(%rsp)
            &[0xff, 0x15, 1, 2, 3, 4],       // call *x(%rip)
            &[0xff, 0x14, 0xc5, 1, 2, 3, 4], // call *x(,%rax,8)
        ];
        for call in calls {
            assert_eq!(indirect_call_length(call), Some(call.len()));
        }
        assert_eq!(indirect_call_length(&[0xff, 0xe0]), None); // jmp *%rax
    }
}
