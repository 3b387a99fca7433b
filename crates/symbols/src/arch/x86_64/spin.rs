//! Recognising the loops in which a thread spins.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};

/// How far a spin loop may reach to either side of an instruction.
pub const SPIN_LOOP_BYTES: u64 = 48;
const MAX_INSTRUCTIONS: usize = 12;
const PAUSE: [u8; 2] = [0xf3, 0x90];

/// Whether the instruction at `offset` is in a loop that has a `pause`, or that only loads one place and tests it.
pub fn is_spin_loop(code: &[u8], offset: usize) -> bool {
    // An interrupt nearly always finds a thread just after its `pause`, however long the loop around it is.
    code.get(..offset).is_some_and(|before| before.ends_with(&PAUSE))
        || loop_from(code, offset).is_some_and(|body| {
            body.iter().any(|instruction| instruction.mnemonic() == Mnemonic::Pause)
                || only_tests_memory(&body)
        })
}

/// The instructions from `offset` until it comes again, if backward branches are taken and forward ones are not.
fn loop_from(code: &[u8], offset: usize) -> Option<Vec<Instruction>> {
    let (mut body, mut at) = (Vec::new(), offset as u64);
    while body.len() < MAX_INSTRUCTIONS {
        let instruction = Decoder::with_ip(64, code.get(at as usize..)?, at, DecoderOptions::NONE).decode();
        at = match instruction.flow_control() {
            FlowControl::UnconditionalBranch => instruction.near_branch_target(),
            FlowControl::ConditionalBranch if instruction.near_branch_target() <= at => {
                instruction.near_branch_target()
            }
            FlowControl::Next | FlowControl::ConditionalBranch => instruction.next_ip(),
            _ => return None,
        };
        body.push(instruction);
        if at == offset as u64 {
            return Some(body);
        }
    }
    None
}

/// A loop that changes no address, no memory and no counter can end only if another thread writes.
fn only_tests_memory(body: &[Instruction]) -> bool {
    use Mnemonic::*;
    let reads_memory = |instruction: &&Instruction| {
        instruction.mnemonic() != Nop && instruction.op_kinds().any(|kind| kind == OpKind::Memory)
    };
    let is_address = |register: Register| {
        let mut used =
            body.iter().filter(reads_memory).flat_map(|load| [load.memory_base(), load.memory_index()]);
        used.any(|part| part.full_register() == register.full_register())
    };
    let changes_nothing = |instruction: &Instruction| match instruction.mnemonic() {
        Cmp | Test | Nop | Lfence => true,
        Mov | Movzx | Movsx | Movsxd | And => {
            instruction.op0_kind() == OpKind::Register && !is_address(instruction.op0_register())
        }
        _ => instruction.flow_control() != FlowControl::Next,
    };
    body.iter().any(|instruction| reads_memory(&instruction)) && body.iter().all(changes_nothing)
}

#[cfg(test)]
mod tests {
    use super::is_spin_loop;

    #[test]
    fn loops_that_wait_are_told_from_loops_that_work() {
        let cases: [(&[u8], usize, bool); 5] = [
            // mov (%rdi),%eax; test %eax,%eax; je back
            (&[0x8b, 0x07, 0x85, 0xc0, 0x74, 0xfa], 2, true),
            // pause; dec %ecx; jne back
            (&[0xf3, 0x90, 0xff, 0xc9, 0x75, 0xfa], 4, true),
            // A walk along a list: mov (%rax),%rax; test %rax,%rax; jne back
            (&[0x48, 0x8b, 0x00, 0x48, 0x85, 0xc0, 0x75, 0xf8], 3, false),
            // A search: inc %rax; cmpb $0,(%rax); jne back
            (&[0x48, 0xff, 0xc0, 0x80, 0x38, 0x00, 0x75, 0xf8], 0, false),
            // dec %ecx; jne back
            (&[0xff, 0xc9, 0x75, 0xfc], 0, false),
        ];
        for (code, offset, spins) in cases {
            assert_eq!(is_spin_loop(code, offset), spins, "{code:x?}");
        }
    }
}
