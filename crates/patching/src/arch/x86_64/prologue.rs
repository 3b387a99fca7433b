//! Making room for a jump at the start of a function.

use super::stub::{Moved, Site, as_jump};
use super::sweep::{Sweep, decoder};
use crate::Refusal;
use crate::functions::Function;
use iced_x86::{FlowControl, Instruction, Mnemonic, Register};
use taut_wire::probe::kind;

const JUMP_BYTES: u64 = 5;
/// An indirect branch must land on it, so it stays in place.
const ENDBR64: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];

pub fn displace(function: &Function, sweep: &Sweep) -> Result<Site, Refusal> {
    let address = function.start + if sweep.code_from(function.start).starts_with(&ENDBR64) { 4 } else { 0 };
    let code = sweep.code_from(address);
    let (mut decoder, mut moved, mut has_left) = (decoder(code, address), Vec::new(), false);
    while decoder.ip() < address + JUMP_BYTES {
        let instruction = decoder.decode();
        let is_padding = [Mnemonic::Nop, Mnemonic::Int3].contains(&instruction.mnemonic());
        if has_left && !is_padding || !has_left && instruction.next_ip() > function.end {
            return Err(if instruction.ip() < function.end {
                Refusal::EnteredInside
            } else {
                Refusal::TooShort
            });
        }
        if has_left || instruction.mnemonic() == Mnemonic::Nop {
            continue;
        }
        let bytes = code[(instruction.ip() - address) as usize..][..instruction.len()].to_vec();
        let distance_at = instruction
            .is_ip_rel_memory_operand()
            .then(|| decoder.get_constant_offsets(&instruction).displacement_offset());
        // A call comes back to the function's own code, so that its unwind information holds.
        let is_last = instruction.next_ip() >= address + JUMP_BYTES;
        moved.extend(relocate(&instruction, bytes, distance_at, is_last).ok_or(Refusal::Unmovable)?);
        has_left = ![FlowControl::Next, FlowControl::ConditionalBranch].contains(&instruction.flow_control());
    }
    let end = decoder.ip();
    if (function.start + 1..end).any(|inside| sweep.is_entered(inside)) {
        return Err(if end > function.end { Refusal::TooShort } else { Refusal::EnteredInside });
    }
    moved.extend((!has_left).then(|| Moved::jump(end)));
    Ok(Site { address, kind: kind::JUMP, original: code[..(end - address) as usize].into(), moved })
}

fn relocate(
    instruction: &Instruction,
    mut bytes: Vec<u8>,
    distance_at: Option<usize>,
    is_last: bool,
) -> Option<Vec<Moved>> {
    let from = instruction.ip();
    let copy = |bytes| Moved::Code {
        from,
        bytes,
        distance: distance_at.map(|at| (at, instruction.ip_rel_memory_address())),
    };
    Some(match instruction.flow_control() {
        FlowControl::Next | FlowControl::Return | FlowControl::IndirectBranch => vec![copy(bytes)],
        FlowControl::UnconditionalBranch if instruction.is_jmp_short_or_near() => {
            vec![Moved::jump(instruction.near_branch64())]
        }
        FlowControl::ConditionalBranch if instruction.is_jcc_short_or_near() => {
            let condition = bytes[bytes.len() - if instruction.is_jcc_short() { 2 } else { 5 }] & 15;
            vec![Moved::Code {
                from,
                bytes: vec![0x0f, 0x80 | condition, 0, 0, 0, 0],
                distance: Some((2, instruction.near_branch64())),
            }]
        }
        FlowControl::Call if instruction.is_call_near() && is_last => {
            vec![Moved::PushResume, Moved::jump(instruction.near_branch64())]
        }
        FlowControl::IndirectCall
            if instruction.is_call_near_indirect()
                && is_last
                && instruction.memory_base() != Register::RSP =>
        {
            vec![Moved::PushResume, copy(as_jump(&mut bytes)?)]
        }
        _ => return None,
    })
}
