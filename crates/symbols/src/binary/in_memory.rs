//! Binaries that have no file: objects that a compiler has loaded at run time, and libraries whose files are gone.

use super::{Binary, Contents, FileOffset, Section, Segment};
use crate::arch::PAGE_BYTES;
use crate::fields::Fields;
use crate::memory::LiveMemory;
use object::elf::{self, FileHeader64, Sym64};
use object::read::elf::{ElfFile64, FileHeader, NoteIterator, ProgramHeader};
use object::{
    CompressedFileRange, CompressionFormat, LittleEndian as LE, Object, ObjectKind, ObjectSection,
    ObjectSymbol, RelocationKind, RelocationTarget,
};
use std::path::Path;

/// A larger library is not copied.
const MAX_IMAGE_BYTES: u64 = 512 << 20;
/// How far a linker moves code from its place in the file, in pages.
const MAX_SHIFT_PAGES: u64 = 1024;

/// Bytes to write at a place in a file.
struct Patch {
    offset: u64,
    value: u64,
    bytes: usize,
}

/// What makes the symbols, unwind tables and DWARF of a relocatable object hold the addresses at which it was loaded.
fn relocations(file: &ElfFile64<LE>) -> Vec<Patch> {
    let section_start = |index| file.section_by_index(index).map_or(0, |section| section.address());
    let address_of = |index| {
        let symbol = file.symbol_by_index(index).ok()?;
        let (value, section) = (symbol.elf_symbol().st_value.get(LE), symbol.section_index()?);
        // DWARF refers to its own sections by offsets, though some loaders give them addresses.
        let is_debug = file.section_by_index(section).ok()?.name().ok()?.starts_with(".debug");
        Some(value.wrapping_add(if is_debug { 0 } else { section_start(section) }))
    };
    let mut patches = Vec::new();
    for section in file.sections() {
        let (Ok(name), Some((start, _))) = (section.name(), section.file_range()) else { continue };
        if name == ".symtab" {
            patches.extend(file.symbols().filter_map(|symbol| {
                let field =
                    symbol.index().0 * size_of::<Sym64<LE>>() + std::mem::offset_of!(Sym64<LE>, st_value);
                Some(Patch {
                    offset: start.checked_add(field as u64)?,
                    value: address_of(symbol.index())?,
                    bytes: 8,
                })
            }));
        } else if name == ".eh_frame" || name.starts_with(".debug") {
            patches.extend(section.relocations().filter_map(|(place, relocation)| {
                let RelocationTarget::Symbol(symbol) = relocation.target() else { return None };
                let base = match relocation.kind() {
                    RelocationKind::Absolute => 0,
                    RelocationKind::Relative => section.address().wrapping_add(place),
                    _ => return None,
                };
                let value = address_of(symbol)?.wrapping_add_signed(relocation.addend()).wrapping_sub(base);
                Some(Patch {
                    offset: start.checked_add(place)?,
                    value,
                    bytes: usize::from(relocation.size() / 8),
                })
            }));
        }
    }
    patches
}

impl Binary {
    /// An ELF file as GDB's interface for compilers gives it. Its sections have their addresses in the process.
    pub fn from_loaded_object(path: &Path, mut bytes: Vec<u8>) -> Option<Self> {
        let file = ElfFile64::<LE>::parse(&bytes[..]).ok()?;
        let patches = if file.kind() == ObjectKind::Relocatable { relocations(&file) } else { Vec::new() };
        // Some compilers leave the code itself out of the file.
        let code = file.sections().filter(|section| {
            section.address() != 0
                && section.elf_section_header().sh_flags.get(LE).contains(elf::SHF_EXECINSTR)
        });
        let segments = Vec::from_iter(code.map(|section| Segment {
            offset: FileOffset(section.file_range().map_or(u64::MAX / 2, |(start, _)| start)),
            length: section.size(),
            address: section.address(),
            is_code: true,
        }));
        for Patch { offset, value, bytes: length } in patches {
            let place = bytes.get_mut(offset as usize..).unwrap_or_default();
            place.iter_mut().zip(value.to_le_bytes()).take(length).for_each(|(place, byte)| *place = byte);
        }
        Some(Self { segments, ..Self::from_bytes(path, bytes).ok()? })
    }

    /// What the loader has mapped of a library: its exported symbols and its unwind tables. The code at `offset` of
    /// the file lies at `start`.
    pub fn from_image(path: &Path, memory: &impl LiveMemory, start: u64, offset: FileOffset) -> Option<Self> {
        let places = (0..MAX_SHIFT_PAGES)
            .map_while(|pages| start.checked_sub(offset.0)?.checked_sub(pages * PAGE_BYTES));
        let base =
            { places }.find(|&place| memory.bytes(place, 4).is_some_and(|magic| magic == elf::ELFMAG))?;
        let first_page = memory.bytes(base, PAGE_BYTES)?;
        let headers =
            FileHeader64::<LE>::parse(&first_page[..]).ok()?.program_headers(LE, &first_page[..]).ok()?;
        let of_type = |kind| headers.iter().filter(move |header| header.p_type(LE) == kind);
        let bias = base.wrapping_sub(of_type(elf::PT_LOAD).next()?.p_vaddr(LE));
        let (mut bytes, mut segments) = (Vec::new(), Vec::new());
        for header in of_type(elf::PT_LOAD) {
            let ((offset, length), address) = (header.file_range(LE), header.p_vaddr(LE));
            let end = offset.checked_add(length).filter(|&end| end <= MAX_IMAGE_BYTES)? as usize;
            bytes.resize(bytes.len().max(end), 0);
            memory.fill(address.wrapping_add(bias), &mut bytes[offset as usize..end])?;
            let is_code = header.p_flags(LE).contains(elf::PF_X);
            segments.push(Segment { offset: FileOffset(offset), length, address, is_code });
        }
        let contents = |header: &elf::ProgramHeader64<LE>| header.data(LE, &bytes[..]).ok();
        let notes = of_type(elf::PT_NOTE).filter_map(|header| {
            NoteIterator::<FileHeader64<LE>>::new(LE, header.p_align(LE), contents(header)?).ok()
        });
        let build_id = notes
            .flat_map(|notes| notes.map_while(Result::ok).take(16))
            .find(|note| note.name() == elf::ELF_NOTE_GNU && note.n_type(LE) == elf::NT_GNU_BUILD_ID)
            .map(|note| note.desc().to_vec());
        let image = Image { segments: &segments, bytes: &bytes, bias };
        let mut sections = Vec::from_iter(
            segments
                .iter()
                .filter(|segment| segment.is_code)
                .filter_map(|code| image.section(".text", code.address, code.length)),
        );
        sections.extend(
            of_type(elf::PT_DYNAMIC)
                .find_map(|header| image.symbols(contents(header)?))
                .into_iter()
                .flatten(),
        );
        sections.extend(
            of_type(elf::PT_GNU_EH_FRAME)
                .find_map(|header| image.unwind_tables(header))
                .into_iter()
                .flatten(),
        );
        let binary = Self {
            path: path.into(),
            build_id: build_id.unwrap_or_default(),
            is_static: of_type(elf::PT_INTERP).next().is_none(),
            entry: 0,
            debug_link: None,
            shared_debug_link: None,
            sections,
            segments,
            contents: Contents::Memory(bytes),
        };
        (binary.address_of_offset(offset)?.wrapping_add(bias) == start).then_some(binary)
    }
}

/// The loaded segments of a library, each at its place in the file.
struct Image<'a> {
    segments: &'a [Segment],
    bytes: &'a [u8],
    bias: u64,
}

impl Image<'_> {
    /// It ends with its segment at the latest.
    fn section(&self, name: &str, address: u64, most_bytes: u64) -> Option<Section> {
        let (FileOffset(offset), available) =
            self.segments.iter().find_map(|segment| segment.locate(address))?;
        let size = most_bytes.min(available);
        let stored = CompressedFileRange {
            format: CompressionFormat::None,
            offset,
            compressed_size: size,
            uncompressed_size: size,
        };
        Some(Section { name: name.into(), address, stored, is_code: name == ".text" })
    }

    /// No entry gives the size of the table of symbols, but linkers put another of these tables right after it.
    fn symbols(&self, dynamic: &[u8]) -> Option<[Section; 2]> {
        const STRINGS: u64 = 5;
        const SYMBOLS: u64 = 6;
        const STRING_BYTES: u64 = 10;
        const TABLES: [u64; 6] = [4, STRINGS, 0x6fff_fef5, 0x6fff_fff0, 0x6fff_fffc, 0x6fff_fffe];
        let value = |tag| dynamic.chunks(16).find(|entry| entry.u64_at(0) == Some(tag))?.u64_at(8);
        // glibc has added the bias, and musl has not.
        let address = |tag| value(tag).map(|value| value.checked_sub(self.bias).unwrap_or(value));
        let start = address(SYMBOLS)?;
        let length =
            TABLES.into_iter().filter_map(address).filter_map(|next| next.checked_sub(start)).min()?;
        Some([
            self.section(".dynsym", start, length - length % size_of::<Sym64<LE>>() as u64)?,
            self.section(".dynstr", address(STRINGS)?, value(STRING_BYTES)?)?,
        ])
    }

    fn unwind_tables(&self, header: &elf::ProgramHeader64<LE>) -> Option<[Section; 2]> {
        let address = header.p_vaddr(LE);
        let bases = gimli::BaseAddresses::default().set_eh_frame_hdr(address);
        let parsed = gimli::EhFrameHdr::new(header.data(LE, self.bytes).ok()?, gimli::LittleEndian)
            .parse(&bases, 8)
            .ok()?;
        Some([
            self.section(".eh_frame_hdr", address, header.p_filesz(LE))?,
            self.section(".eh_frame", parsed.eh_frame_ptr().direct().ok()?, u64::MAX)?,
        ])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fields::damaged_copies;
    use crate::{SymbolTable, UnwindTable};
    use std::io::Write;
    use std::process::{Command, Stdio};

    fn compiled(flags: &[&str]) -> Vec<u8> {
        let path = std::env::temp_dir().join(format!("taut-symbols-{}{}", std::process::id(), flags[0]));
        let mut compiler = Command::new("cc")
            .args(flags)
            .args(["-xc", "-", "-o"])
            .arg(&path)
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        compiler.stdin.take().unwrap().write_all(b"int twice(int n) { return 2 * n; }").unwrap();
        assert!(compiler.wait().unwrap().success());
        let bytes = std::fs::read(&path).unwrap();
        std::fs::remove_file(path).unwrap();
        bytes
    }

    fn function_at(binary: &Binary, address: u64) -> Option<(String, Option<u64>)> {
        let start = UnwindTable::read(binary).rule(binary, address).function_start;
        Some((SymbolTable::read(binary).lookup(address, start)?.name, start))
    }

    #[test]
    fn a_loaded_object_has_its_names_and_rules_at_its_addresses_and_damage_does_no_harm() {
        const LOADED_AT: u64 = 0x7000_0000;
        let mut object = compiled(&["-c", "-g"]);
        let text_header = object.u64_at(40).unwrap() as usize + 64;
        object[text_header + 16..][..8].copy_from_slice(&LOADED_AT.to_le_bytes());
        let read = |bytes| function_at(&Binary::from_loaded_object("jit".as_ref(), bytes)?, LOADED_AT + 2);
        assert_eq!(read(object.clone()), Some(("twice".into(), Some(LOADED_AT))));
        assert!((1..2000).contains(&damaged_copies(&object, 2000).filter_map(read).count()));
    }

    #[test]
    fn an_image_has_the_exports_of_its_library_and_damage_does_no_harm() {
        let library = Binary::from_bytes(
            "gone".as_ref(),
            compiled(&["-shared", "-nostdlib", "-Wl,-z,noseparate-code"]),
        )
        .unwrap();
        let (mut memory, twice) = (Vec::new(), library.export("twice").unwrap());
        for segment in &library.segments {
            memory.resize(segment.address as usize, 0);
            memory.extend(library.bytes_at(segment.address, segment.length).unwrap());
        }
        memory.resize(memory.len().max(PAGE_BYTES as usize), 0);
        let read =
            |memory| function_at(&Binary::from_image("gone".as_ref(), &memory, 0, FileOffset(0))?, twice + 2);
        assert_eq!(read(memory.clone()), Some(("twice".into(), Some(twice))));
        assert!((1..2000).contains(&damaged_copies(&memory, 2000).filter_map(read).count()));
    }
}
