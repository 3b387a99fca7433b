//! What the dynamic loader fills in: the addresses of imported functions, and pointers into the binary itself.

use crate::arch::relocation_type;
use crate::binary::Binary;
use object::elf::{self, Rela64, Sym64, Vernaux, Verneed};
use object::{LittleEndian as LE, pod};
use std::collections::HashMap;
use std::ffi::CStr;

pub struct Import {
    /// Its place in the global offset table.
    pub slot: u64,
    pub symbol: String,
    /// The file that the symbol's version comes from, if it has one.
    pub library: Option<String>,
}

#[derive(Default)]
pub struct Linkage {
    pub imports: Vec<Import>,
    pub pointers: Vec<u64>,
    /// The symbols whose addresses lie in its data.
    pub pointed_to: Vec<String>,
    /// The loader writes into its code.
    pub has_text_relocations: bool,
}

fn text(strings: &[u8], offset: u32) -> Option<String> {
    Some(CStr::from_bytes_until_nul(strings.get(offset as usize..)?).ok()?.to_string_lossy().into())
}

/// Adds the file of each version's number.
fn read_needs(mut needs: &[u8], strings: &[u8], files: &mut HashMap<u16, String>) -> Option<()> {
    let next = |bytes, offset: u32| <[u8]>::get(bytes, offset as usize..).filter(|_| offset > 0);
    loop {
        let (need, _) = pod::from_bytes::<Verneed<LE>>(needs).ok()?;
        let mut versions = next(needs, need.vn_aux.get(LE));
        while let Some(bytes) = versions {
            let (version, _) = pod::from_bytes::<Vernaux<LE>>(bytes).ok()?;
            files.insert(version.vna_other.get(LE).0, text(strings, need.vn_file.get(LE))?);
            versions = next(bytes, version.vna_next.get(LE));
        }
        needs = next(needs, need.vn_next.get(LE))?;
    }
}

impl Linkage {
    pub fn read(binary: &Binary) -> Self {
        let [symbols, strings, versions, needs, data, calls] =
            [".dynsym", ".dynstr", ".gnu.version", ".gnu.version_r", ".rela.dyn", ".rela.plt"]
                .map(|name| binary.section_bytes(name).map(|bytes| bytes.to_vec()).unwrap_or_default());
        let symbols: &[Sym64<LE>] = pod::slice_from_all_bytes(&symbols).unwrap_or_default();
        let (mut linkage, mut files) = (Self::default(), HashMap::new());
        read_needs(&needs, &strings, &mut files);
        let import = |relocation: &Rela64<LE>| {
            let index = relocation.r_sym(LE, false) as usize;
            let version = versions.as_chunks().0.get(index).map(|number| u16::from_le_bytes(*number));
            let symbol = symbols.get(index).filter(|symbol| symbol.st_type() != elf::STT_OBJECT)?;
            Some(Import {
                slot: relocation.r_offset.get(LE),
                symbol: text(&strings, symbol.st_name.get(LE))?,
                library: version.and_then(|version| files.get(&version).cloned()),
            })
        };
        for table in [&data, &calls] {
            for relocation in pod::slice_from_all_bytes::<Rela64<LE>>(table).unwrap_or_default() {
                linkage.has_text_relocations |= binary.is_code(relocation.r_offset.get(LE));
                match relocation.r_type(LE, false) {
                    relocation_type::ABSOLUTE => {
                        linkage.pointed_to.extend(import(relocation).map(|import| import.symbol))
                    }
                    relocation_type::JUMP_SLOT | relocation_type::GLOBAL_DATA => {
                        linkage.imports.extend(import(relocation))
                    }
                    relocation_type::RELATIVE => linkage.pointers.push(relocation.r_addend.get(LE) as u64),
                    _ => {}
                }
            }
        }
        linkage
    }
}
