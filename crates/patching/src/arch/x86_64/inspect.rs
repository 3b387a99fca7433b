//! Reading a whole function, for anything that a patch or a changed return address could break.

use super::prologue;
use super::stub::Site;
use super::sweep::{Sweep, decoder};
use crate::functions::Function;
use crate::{Method, Refusal, known};
use iced_x86::{Instruction, Mnemonic, OpKind, Register};
use rustc_hash::FxHashMap;
use taut_symbols::{Binary, FrameBase, UnwindTable};

const MAX_TABLE_BYTES: u64 = 16 << 10;
/// A longer chain of tail calls is taken to end badly.
const MAX_TAIL_DEPTH: usize = 200;

pub struct Inspector<'a> {
    binary: &'a Binary,
    sweep: &'a Sweep<'a>,
    functions: &'a [Function<'a>],
    unwind: &'a mut UnwindTable,
    /// By function: whether it needs its true return address.
    needs_return_address: FxHashMap<u64, bool>,
}

impl<'a> Inspector<'a> {
    pub fn new(
        binary: &'a Binary,
        sweep: &'a Sweep,
        functions: &'a [Function],
        unwind: &'a mut UnwindTable,
    ) -> Self {
        Self { binary, sweep, functions, unwind, needs_return_address: FxHashMap::default() }
    }

    fn instructions(&self, function: &Function) -> Vec<Instruction> {
        let code = self.sweep.code_from(function.start);
        decoder(&code[..code.len().min((function.end - function.start) as usize)], function.start)
            .into_iter()
            .collect()
    }

    /// A function that `is_timed` returns through a thunk.
    pub fn plan(&mut self, function: &Function, is_timed: bool) -> Result<(Method, Site), Refusal> {
        let instructions = self.instructions(function);
        if function.is_resolver {
            return Err(Refusal::Resolver);
        }
        if instructions.is_empty() || instructions.iter().any(Instruction::is_invalid) {
            return Err(Refusal::Undecodable);
        }
        if function.symbols.is_empty() && !self.sweep.is_called(function.start) {
            return Err(Refusal::NeverCalled);
        }
        let calls_hook = |call: &Instruction| {
            (call.is_call_near() || call.is_call_near_indirect())
                && self.sweep.import_behind(call).is_some_and(|import| import.symbol == known::ENTER_HOOK)
        };
        // The hook may be called only for a function that is inlined into this one.
        let names_itself = |load: &Instruction| {
            load.is_ip_rel_memory_operand() && load.ip_rel_memory_address() == function.start
                || load.try_immediate(1).is_ok_and(|value| value == function.start)
                || self
                    .sweep
                    .import_loaded_by(load)
                    .is_some_and(|import| function.symbols.contains(&import.symbol.as_str().into()))
        };
        if instructions.iter().any(calls_hook) && instructions.iter().any(names_itself) {
            return Ok((Method::Hooks, Site::hooked(function.start)));
        }
        let site = prologue::displace(function, self.sweep)?;
        let bases = self.unwind.frame_bases(self.binary, function.start);
        match bases.first() {
            Some(first) if first.is_as_at_entry => {}
            Some(_) => return Err(Refusal::NotCalled),
            None if site.moves_nothing() => {}
            None => return Err(Refusal::NoUnwindTable),
        }
        for target in self.own_targets(function, &instructions) {
            if (function.start..=site.address).contains(&target) {
                return Err(Refusal::LoopsToStart);
            } else if (site.address..site.end()).contains(&target) {
                return Err(Refusal::EnteredInside);
            }
        }
        if is_timed && self.needs_return_address(function, &instructions, &bases, 0) {
            return Err(Refusal::ReadsReturnAddress);
        }
        Ok((if site.moves_nothing() { Method::PatchableEntry } else { Method::Patched }, site))
    }

    /// Where the function's jumps lead. If one is indirect, whatever it refers to is read as a table of them.
    fn own_targets(&self, function: &Function, instructions: &[Instruction]) -> Vec<u64> {
        let is_jump = |jump: &&Instruction| jump.op0_kind() == OpKind::NearBranch64 && !jump.is_call_near();
        let mut targets: Vec<_> =
            instructions.iter().filter(is_jump).map(Instruction::near_branch64).collect();
        if !instructions.iter().any(|jump| jump.is_jmp_near_indirect() && !jump.is_ip_rel_memory_operand()) {
            return targets;
        }
        let is_code = |address: &u64| !self.sweep.code_from(*address).is_empty();
        for table in instructions.iter().filter_map(possible_table).filter(|table| !is_code(table)) {
            let bytes = self.binary.bytes_at(table, MAX_TABLE_BYTES).unwrap_or_default();
            let relative = bytes
                .as_chunks()
                .0
                .iter()
                .map(|entry| table.wrapping_add_signed(i32::from_le_bytes(*entry).into()));
            let absolute = bytes.as_chunks().0.iter().map(|entry| u64::from_le_bytes(*entry));
            targets.extend(relative.take_while(is_code));
            // A table of pointers to functions may well hold this one.
            targets.extend(absolute.take_while(is_code).filter(|&target| target != function.start));
        }
        targets
    }

    fn needs_return_address(
        &mut self,
        function: &Function,
        instructions: &[Instruction],
        bases: &[FrameBase],
        depth: usize,
    ) -> bool {
        if let Some(&known) = self.needs_return_address.get(&function.start) {
            return known;
        }
        // Functions that jump to each other end the search here.
        self.needs_return_address.insert(function.start, false);
        let reads = |instruction: &Instruction| {
            let base = bases.get(bases.partition_point(|base| base.until <= instruction.ip()));
            base.is_some_and(|base| reads_return_address(instruction, base))
        };
        let leaves = |jump: &&Instruction| {
            jump.is_jmp_near_indirect()
                || jump.op0_kind() == OpKind::NearBranch64
                    && !jump.is_call_near()
                    && !(function.start..function.end).contains(&jump.near_branch64())
        };
        let sweep = self.sweep;
        let is_tail_call_by_pointer = |jump: &Instruction| {
            let base = || bases.get(bases.partition_point(|base| base.until <= jump.ip()));
            jump.is_jmp_near_indirect()
                && sweep.import_behind(jump).is_none()
                && base().is_some_and(|base| base.return_address_at == Some(0))
        };
        let needs = depth == MAX_TAIL_DEPTH
            || function
                .symbols
                .iter()
                .any(|symbol| known::refusal(symbol).is_some() && known::watched_as(symbol).is_none())
            || instructions.iter().any(reads)
            || self.sweep.points_to_caller_reader && instructions.iter().any(is_tail_call_by_pointer)
            || instructions.iter().filter(leaves).any(|jump| self.leads_to_need(jump, depth));
        self.needs_return_address.insert(function.start, needs);
        needs
    }

    fn leads_to_need(&mut self, jump: &Instruction, depth: usize) -> bool {
        let functions = self.functions;
        if let Ok(index) =
            functions.binary_search_by_key(&jump.near_branch_target(), |function| function.start)
        {
            let bases = self.unwind.frame_bases(self.binary, functions[index].start);
            return self.needs_return_address(
                &functions[index],
                &self.instructions(&functions[index]),
                &bases,
                depth + 1,
            );
        }
        let import =
            self.sweep.import_behind(jump).filter(|import| known::watched_as(&import.symbol).is_none());
        import.is_some_and(|import| known::refusal(&import.symbol).is_some())
    }
}

fn possible_table(instruction: &Instruction) -> Option<u64> {
    match instruction.memory_base() {
        Register::RIP => {
            (instruction.mnemonic() == Mnemonic::Lea).then(|| instruction.ip_rel_memory_address())
        }
        Register::None => {
            (instruction.memory_index() != Register::None).then(|| instruction.memory_displacement64())
        }
        _ => None,
    }
}

fn reads_return_address(instruction: &Instruction, base: &FrameBase) -> bool {
    let register = if base.is_frame_pointer { Register::RBP } else { Register::RSP };
    let Some(offset) = base.return_address_at else { return false };
    let is_at_slot = instruction.memory_base() == register
        && instruction.memory_index() == Register::None
        && instruction.memory_displacement64() as i64 == offset;
    // A fence is a locked change of nothing at the top of the stack.
    let is_idle = instruction.has_lock_prefix() || instruction.mnemonic() == Mnemonic::Nop;
    is_at_slot && !is_idle
        || instruction.mnemonic() == Mnemonic::Pop && register == Register::RSP && offset == 0
}
