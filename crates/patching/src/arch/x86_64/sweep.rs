//! One pass over all of a binary's code, to learn where control can arrive and where imports are called.

use super::stub::Site;
use crate::functions::Function;
use crate::known;
use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind};
use rustc_hash::FxHashMap;
use taut_symbols::{Binary, Import, Linkage};

/// Something may jump here, or has the address.
const ENTERED: u8 = 1;
const CALLED: u8 = 2;

struct Section {
    start: u64,
    code: Vec<u8>,
    /// For each byte.
    marks: Vec<u8>,
}

pub struct Sweep<'a> {
    sections: Vec<Section>,
    imports: FxHashMap<u64, &'a Import>,
    /// Each jump or call through the global offset table.
    pub import_sites: Vec<(&'a Import, Site)>,
    /// It has a pointer to a function such as `dlopen`, so any jump through a pointer may lead there.
    pub points_to_caller_reader: bool,
}

pub fn decoder(code: &[u8], address: u64) -> Decoder<'_> {
    Decoder::with_ip(64, code, address, DecoderOptions::NONE)
}

impl<'a> Sweep<'a> {
    pub fn of(binary: &Binary, functions: &[Function], linkage: &'a Linkage) -> Self {
        let section = |(start, code): (u64, Vec<u8>)| Section { start, marks: vec![0; code.len()], code };
        let mut sweep = Self {
            sections: binary.code_sections().map(section).collect(),
            imports: linkage.imports.iter().map(|import| (import.slot, import)).collect(),
            import_sites: Vec::new(),
            points_to_caller_reader: linkage
                .pointed_to
                .iter()
                .any(|symbol| known::searches_from_caller(symbol)),
        };
        let starts = functions.iter().map(|function| function.start);
        starts.chain(linkage.pointers.iter().copied()).for_each(|address| sweep.mark(address, ENTERED));
        for index in 0..sweep.sections.len() {
            let (start, code) =
                (sweep.sections[index].start, std::mem::take(&mut sweep.sections[index].code));
            // Decoding starts afresh at each function, so data among the code misleads it no further.
            let offsets = functions.iter().filter_map(|function| function.start.checked_sub(start));
            let inside = offsets.map(|offset| offset as usize).take_while(|&offset| offset < code.len());
            let bounds: Vec<_> = [0].into_iter().chain(inside).chain([code.len()]).collect();
            for piece in bounds.windows(2) {
                sweep.scan(&code[piece[0]..piece[1]], start + piece[0] as u64);
            }
            sweep.sections[index].code = code;
        }
        sweep
    }

    fn scan(&mut self, code: &[u8], address: u64) {
        let (mut decoder, mut instruction) = (decoder(code, address), Instruction::default());
        while decoder.can_decode() {
            decoder.decode_out(&mut instruction);
            if instruction.op0_kind() == OpKind::NearBranch64 {
                let mark = if instruction.is_call_near() { ENTERED | CALLED } else { ENTERED };
                self.mark(instruction.near_branch64(), mark);
            } else if let Some(import) = self.import_through(&instruction) {
                let bytes = &code[(instruction.ip() - address) as usize..][..instruction.len()];
                self.import_sites.extend(Site::of_import(&instruction, bytes).map(|site| (import, site)));
            } else if instruction.mnemonic() == Mnemonic::Lea && instruction.is_ip_rel_memory_operand() {
                self.mark(instruction.ip_rel_memory_address(), ENTERED);
            } else if let Some(import) = self.import_loaded_by(&instruction) {
                self.points_to_caller_reader |= known::searches_from_caller(&import.symbol);
            }
        }
    }

    fn mark(&mut self, address: u64, mark: u8) {
        let place = |section: &'_ mut Section| {
            section.marks.get_mut(address.wrapping_sub(section.start) as usize).map(|marks| *marks |= mark)
        };
        self.sections.iter_mut().find_map(place);
    }

    fn marks(&self, address: u64) -> u8 {
        self.sections
            .iter()
            .find_map(|section| section.marks.get(address.wrapping_sub(section.start) as usize))
            .map_or(0, |&marks| marks)
    }

    pub fn is_entered(&self, address: u64) -> bool {
        self.marks(address) & ENTERED != 0
    }

    pub fn is_called(&self, address: u64) -> bool {
        self.marks(address) & CALLED != 0
    }

    /// From `address` to the end of its section.
    pub fn code_from(&self, address: u64) -> &[u8] {
        let from = |section: &'_ Section| (address.wrapping_sub(section.start) as usize) < section.code.len();
        self.sections
            .iter()
            .find(|section| from(section))
            .map_or(&[], |section| &section.code[(address - section.start) as usize..])
    }

    pub fn import_loaded_by(&self, instruction: &Instruction) -> Option<&'a Import> {
        let is_load = instruction.mnemonic() == Mnemonic::Mov && instruction.is_ip_rel_memory_operand();
        is_load.then(|| self.imports.get(&instruction.ip_rel_memory_address()).copied())?
    }

    fn import_through(&self, instruction: &Instruction) -> Option<&'a Import> {
        let is_indirect = instruction.is_call_near_indirect() || instruction.is_jmp_near_indirect();
        (is_indirect && instruction.is_ip_rel_memory_operand())
            .then(|| self.imports.get(&instruction.ip_rel_memory_address()).copied())?
    }

    /// The import that a call or a jump leads to, by itself or through the linkage table.
    pub fn import_behind(&self, instruction: &Instruction) -> Option<&'a Import> {
        if instruction.op0_kind() != OpKind::NearBranch64 {
            return self.import_through(instruction);
        }
        let target = instruction.near_branch64();
        let first = decoder(self.code_from(target), target)
            .into_iter()
            .find(|first| first.mnemonic() != Mnemonic::Endbr64)?;
        self.import_through(&first).filter(|_| first.is_jmp_near_indirect())
    }
}
