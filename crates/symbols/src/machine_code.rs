//! What a binary's instructions tell: where calls and frames are, if it has no call-frame information, and where it spins.

use crate::arch::{self, Call, MAX_CALL_BYTES, MAX_PROLOGUE_BYTES};
use crate::binary::Binary;

/// The call instruction that ends at `address`, if one does. That tells a return address from other data.
pub fn call_before(binary: &Binary, address: u64) -> Option<Call> {
    let code = binary.code(address.checked_sub(MAX_CALL_BYTES)?, MAX_CALL_BYTES)?;
    Some(match arch::call_at_end(code.try_into().ok()?, address)? {
        Call::To(target) if binary.is_in_linkage_table(target) => Call::Indirect,
        call => call,
    })
}

/// How far the prologue of the function at `start` moves the stack pointer after its pushes.
pub fn frame_bytes(binary: &Binary, start: u64) -> u64 {
    arch::bytes_reserved(&binary.code(start, MAX_PROLOGUE_BYTES).unwrap_or_default())
}

/// Whether the instruction at `address` is in a short loop that does nothing but wait for a change in memory.
pub fn is_spin_loop(binary: &Binary, address: u64) -> bool {
    let start = address.saturating_sub(arch::SPIN_LOOP_BYTES);
    let code = binary.code(start, 2 * arch::SPIN_LOOP_BYTES);
    code.is_some_and(|code| arch::is_spin_loop(&code, (address - start) as usize))
}
