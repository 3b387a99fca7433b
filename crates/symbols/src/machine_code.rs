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

/// What a return to some address leads to.
#[derive(Clone, Copy, PartialEq)]
pub enum ReturnTarget {
    Caller,
    /// The code that starts a program or a thread, and has no caller itself.
    Root,
    EndOfSignalHandler,
    /// No call has pushed that address. A library has put it at the bottom of a fibre's stack.
    EndOfFibre,
}

pub fn return_target(binary: &Binary, address: u64) -> ReturnTarget {
    const BEFORE: usize = MAX_CALL_BYTES as usize;
    let code = address.checked_sub(MAX_CALL_BYTES).and_then(|start| binary.code(start, 3 * MAX_CALL_BYTES));
    match code.as_deref().and_then(<[u8]>::split_first_chunk::<BEFORE>) {
        Some((_, after)) if arch::SIGNAL_RETURNS.iter().any(|code| after.starts_with(code)) => {
            ReturnTarget::EndOfSignalHandler
        }
        Some((before, _)) if arch::call_at_end(*before, address).is_none() => ReturnTarget::EndOfFibre,
        Some((before, _)) if before.ends_with(arch::THREAD_START) || binary.is_entry_code(address) => {
            ReturnTarget::Root
        }
        _ => ReturnTarget::Caller,
    }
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
