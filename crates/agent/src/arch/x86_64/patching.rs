//! The instructions that function tracing writes into memory: branches, stubs and return thunks.

use core::arch::global_asm;
use taut_wire::arch::{MAX_PATCH_BYTES, PAGE_BYTES, stub, thunk};
use taut_wire::probe::Patch;

pub const THUNK_ROW_BYTES: usize = thunk::COUNT * thunk::BYTES;
/// The x87, SSE, AVX and AVX-512 registers, and the room that `xsave` needs for them.
pub const VECTOR_STATE: u32 = 0xe7;
pub const VECTOR_STATE_BYTES: usize = 2688;

/// How far a patch can jump: a 32-bit distance, less a margin.
pub const BRANCH_REACH: usize = (1 << 31) - (1 << 20);

unsafe extern "C" {
    /// The row of thunks, followed by a row with the return address of each thunk.
    static mut taut_thunks: [[u8; thunk::BYTES]; 2 * thunk::COUNT];
}

/// An error says why this processor cannot trace functions.
pub fn check_support() -> Result<(), &'static [u8]> {
    const OSXSAVE: u32 = 1 << 27;
    match core::arch::x86_64::__cpuid(1).ecx & OSXSAVE {
        0 => Err(b"the processor cannot save its vector registers with xsave"),
        _ => Ok(()),
    }
}

pub fn thunk_address(index: usize) -> usize {
    &raw const taut_thunks as usize + index * thunk::BYTES
}

pub fn is_thunk(address: usize) -> bool {
    address.wrapping_sub(thunk_address(0)) < THUNK_ROW_BYTES
}

/// # Safety
/// `index` is below the number of thunks, and nothing uses that thunk yet.
pub unsafe fn set_return_address(index: usize, address: usize) {
    // SAFETY: the caller's promise.
    unsafe { (&raw mut taut_thunks).cast::<[usize; 2]>().add(thunk::COUNT + index).write([address, 0]) }
}

/// Each thunk calls its function and then jumps to `exit`. Returns the memory that must now be made executable.
///
/// # Safety
/// This function is called once, before any thunk is used.
pub unsafe fn write_thunks(exit: usize) -> core::ops::Range<usize> {
    const CALL_BODY_THEN_PUSH: u128 = u64::from_le_bytes([0xff, 0x54, 0x24, 0xc0, 0xff, 0x35, 0, 0]) as u128;
    const TO_RETURN_ADDRESS: u128 = (THUNK_ROW_BYTES - thunk::RESTORED) as u128;
    for index in 0..thunk::COUNT {
        let to_exit = exit.wrapping_sub(thunk_address(index) + 15) as u32;
        let code = CALL_BODY_THEN_PUSH | TO_RETURN_ADDRESS << 48 | 0xe9 << 80 | u128::from(to_exit) << 88;
        // SAFETY: the row is that long, and by the caller's promise not in use.
        unsafe { (&raw mut taut_thunks).cast::<u128>().add(index).write(code) };
    }
    thunk_address(0)..thunk_address(thunk::COUNT)
}

/// The instruction that leads from a patch to its stub, padded with traps.
pub fn branch(is_call: bool, from: usize, to: usize) -> [u8; MAX_PATCH_BYTES] {
    let [a, b, c, d] = (to.wrapping_sub(from + 5 + usize::from(is_call)) as u32).to_le_bytes();
    let mut code = [0xcc; MAX_PATCH_BYTES];
    // A call keeps its length, and so its return address, by a prefix that changes nothing.
    let start = if is_call { [0x67, 0xe8, a, b, c, d] } else { [0xe9, a, b, c, d, 0xcc] };
    code.iter_mut().zip(start).for_each(|(place, byte)| *place = byte);
    code
}

/// The planned stub of `patch`, adjusted for where it runs. `row` is where the binary's stubs start.
pub fn relocated_stub(patch: &Patch, bias: usize, row: usize) -> [u8; stub::BYTES] {
    let (mut stub, distances) = (patch.stub, u32::from_le_bytes(patch.distances));
    let resume = bias.wrapping_add(usize::from_le_bytes(patch.address)).wrapping_add(patch.length.into());
    if let Some(place) = stub.get_mut(stub::RESUME..).and_then(<[u8]>::first_chunk_mut) {
        *place = resume.to_le_bytes();
    }
    // Each bit marks a 32-bit distance in the displaced instructions.
    for offset in (0..32).filter(|offset| distances >> offset & 1 != 0) {
        if let Some(place) = stub.get_mut(stub::BODY + offset..).and_then(<[u8]>::first_chunk_mut) {
            *place = u32::from_le_bytes(*place).wrapping_sub(row.wrapping_sub(bias) as u32).to_le_bytes();
        }
    }
    stub
}

global_asm!(
    r#"
    .pushsection .bss.taut_thunks, "aw", @nobits
    .balign {page}
    .globl taut_thunks
    .hidden taut_thunks
taut_thunks:
    .cfi_startproc simple
    // A frame of no size would pass for its caller's when an exception looks for its handler. An unwinder tells
    // the two apart if this frame is marked as a signal frame, and then wants an address within the call, not after it.
    .cfi_signal_frame
    // CFA = rsp + (rip % 16 >= RESTORED) * 8
    .cfi_escape 0x0f, 11, 0x77, 0, 0x80, 0, 0x3f, 0x1a, 0x30 + {restored}, 0x2a, 0x33, 0x24, 0x22
    // rip = *((rip & -16) + THUNK_ROW_BYTES) - 1
    .cfi_escape 0x16, 16, 14, 0x80, 0, 0x09, 0xf0, 0x1a, 0x0c, 0, 0, {row} >> 16, 0, 0x22, 0x06, 0x31, 0x1c
    .zero {row}
    .cfi_endproc
    .zero {row}
    .popsection
    "#,
    page = const PAGE_BYTES,
    row = const THUNK_ROW_BYTES,
    restored = const thunk::RESTORED,
);
