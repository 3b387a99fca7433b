//! Finding Go's table of functions, and `runtime.firstmoduledata`, which starts with a pointer to it.

use crate::Bytes;
use crate::arch::relocation_type;
use crate::binary::Binary;
use crate::fields::Fields;
use gimli::Reader;
use object::LittleEndian as LE;
use object::elf::Rela64;
use std::ops::Range;

/// Places in the structure, in words.
const TEXT: u64 = 22;
const POSSIBLE_DATA: Range<u64> = 38..48;

pub struct ModuleData {
    pub text: u64,
    /// One of these is the address of the functions' data.
    pub possible_data: Vec<u64>,
}

/// Its address, and the bytes from there on. A system's linker merges the table into another section.
pub fn find_table(binary: &Binary) -> Option<(u64, Bytes)> {
    binary.has_section(".noptrdata").then_some(())?;
    [".gopclntab", ".data.rel.ro.gopclntab", ".data.rel.ro"].into_iter().find_map(|name| {
        let mut bytes = binary.section_bytes(name)?;
        let is_header = |word: &[u8; 8]| matches!(word, [0xf0 | 0xf1, 0xff, 0xff, 0xff, 0, 0, 1, 8]);
        let offset = 8 * bytes.as_chunks().0.iter().position(is_header)?;
        bytes.skip(offset).ok()?;
        Some((binary.section(name)?.address.wrapping_add(offset as u64), bytes))
    })
}

pub fn read(binary: &Binary, table: u64) -> Option<ModuleData> {
    let relocations = binary.section_bytes(".rela.dyn").or_else(|| binary.section_bytes(".rela"));
    let relocations: &[Rela64<LE>] =
        object::pod::slice_from_all_bytes(relocations.as_deref().unwrap_or_default()).unwrap_or_default();
    let pointers = relocations.iter().filter(|own| own.r_type(LE, false) == relocation_type::RELATIVE);
    let pointers = pointers.map(|own| (own.r_offset.get(LE), own.r_addend.get(LE) as u64));
    let in_section = |name| {
        let word = binary
            .section_bytes(name)?
            .as_chunks()
            .0
            .iter()
            .position(|word| u64::from_le_bytes(*word) == table)?;
        Some(binary.section(name)?.address.wrapping_add(8 * word as u64))
    };
    let start = [".go.module", ".noptrdata"]
        .into_iter()
        .find_map(in_section)
        .or_else(|| pointers.clone().find(|&(_, target)| target == table).map(|(place, _)| place))?;
    let word = |index: u64| {
        let address = start.checked_add(8 * index)?;
        let relocated = pointers.clone().find(|&(place, _)| place == address);
        relocated.map(|(_, target)| target).or_else(|| binary.bytes_at(address, 8)?.u64_at(0))
    };
    Some(ModuleData { text: word(TEXT)?, possible_data: POSSIBLE_DATA.filter_map(word).collect() })
}
