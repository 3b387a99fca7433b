//! An ELF file: its layout, and its sections on demand.

mod in_memory;

use crate::Bytes;
use crate::arch::PAGE_BYTES;
use object::elf;
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{
    CompressedFileRange, CompressionFormat, LittleEndian, Object, ObjectSection, ReadCache, ReadRef,
};
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

/// Smaller files are read whole at once, so that they keep their names even if overwritten in place.
const READ_WHOLE_BYTES: u64 = 1 << 20;
/// No real section shrinks more. It bounds what a damaged size can make Taut allocate.
const MAX_COMPRESSION_RATIO: u64 = 1000;

/// The code at which a program or the loader starts has no unwind information, and is about this long.
const ENTRY_CODE_BYTES: u64 = 128;

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("not a 64-bit ELF file ({0})")]
    Format(#[from] object::Error),
}

/// A position in a file. It is never an address: only [`Binary`] converts between the two, by the file's segments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileOffset(pub u64);

enum Contents {
    Memory(Vec<u8>),
    File { file: File, length: u64, modified: SystemTime },
}

struct Segment {
    offset: FileOffset,
    /// In the file.
    length: u64,
    address: u64,
    is_code: bool,
}

impl Segment {
    /// Where the byte at `address` lies in the file, and how many of the segment's bytes follow from there.
    fn locate(&self, address: u64) -> Option<(FileOffset, u64)> {
        let distance = address.checked_sub(self.address).filter(|&distance| distance < self.length)?;
        Some((FileOffset(self.offset.0.checked_add(distance)?), self.length - distance))
    }
}

pub(crate) struct Section {
    pub name: String,
    pub address: u64,
    pub stored: CompressedFileRange,
    is_code: bool,
}

pub struct Binary {
    pub path: PathBuf,
    /// Empty if it has none.
    pub build_id: Vec<u8>,
    /// It names no dynamic loader, so nothing can be preloaded into it.
    pub is_static: bool,
    pub(crate) entry: u64,
    pub(crate) debug_link: Option<(PathBuf, u32)>,
    pub(crate) shared_debug_link: Option<(PathBuf, Vec<u8>)>,
    sections: Vec<Section>,
    segments: Vec<Segment>,
    contents: Contents,
}

fn path_from(bytes: &[u8]) -> PathBuf {
    <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(bytes).into()
}

impl Binary {
    pub fn open(path: &Path) -> Result<Self, OpenError> {
        Self::from_file(path, File::open(path)?)
    }

    /// `path` is where it is said to lie, which matters only for finding its debug file.
    pub fn from_file(path: &Path, file: File) -> Result<Self, OpenError> {
        let metadata = file.metadata()?;
        if metadata.len() <= READ_WHOLE_BYTES {
            let mut bytes = vec![0; metadata.len() as usize];
            file.read_exact_at(&mut bytes, 0)?;
            return Self::from_bytes(path, bytes);
        }
        let layout = Self::parse(path, &ReadCache::new(&file))?;
        Ok(Self {
            contents: Contents::File { length: metadata.len(), modified: metadata.modified()?, file },
            ..layout
        })
    }

    pub fn from_bytes(path: &Path, bytes: Vec<u8>) -> Result<Self, OpenError> {
        let layout = Self::parse(path, &bytes[..])?;
        Ok(Self { contents: Contents::Memory(bytes), ..layout })
    }

    fn parse<'a>(path: &Path, data: impl ReadRef<'a>) -> Result<Self, OpenError> {
        let file = ElfFile64::<LittleEndian, _>::parse(data)?;
        let headers = file.elf_program_headers();
        let loaded = headers.iter().filter(|header| header.p_type(LittleEndian) == elf::PT_LOAD);
        let segments = loaded.map(|header| {
            let (offset, length) = header.file_range(LittleEndian);
            let is_code = header.p_flags(LittleEndian).contains(elf::PF_X);
            Segment { offset: FileOffset(offset), length, address: header.p_vaddr(LittleEndian), is_code }
        });
        let sections = file.sections().filter_map(|section| {
            let stored = section.compressed_file_range().ok().filter(|range| range.compressed_size > 0)?;
            Some(Section {
                name: section.name().ok()?.replace(".zdebug", ".debug"),
                address: section.address(),
                stored,
                is_code: section.kind() == object::SectionKind::Text,
            })
        });
        Ok(Self {
            path: path.into(),
            build_id: file.build_id().ok().flatten().unwrap_or_default().into(),
            is_static: !headers.iter().any(|header| header.p_type(LittleEndian) == elf::PT_INTERP),
            entry: file.entry(),
            debug_link: file
                .gnu_debuglink()
                .ok()
                .flatten()
                .map(|(name, checksum)| (path_from(name), checksum)),
            shared_debug_link: file
                .gnu_debugaltlink()
                .ok()
                .flatten()
                .map(|(name, id)| (path_from(name), id.into())),
            sections: sections.collect(),
            segments: segments.collect(),
            contents: Contents::Memory(Vec::new()),
        })
    }

    /// The file's name up to its first dot, which for an extension of Python is the name of its module.
    pub(crate) fn stem(&self) -> &str {
        let name = self.path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        name.split('.').next().unwrap_or_default()
    }

    /// The segment of code around `address`.
    pub fn code_range(&self, address: u64) -> Option<Range<u64>> {
        self.code_ranges().find(|range| range.contains(&address))
    }

    pub fn code_ranges(&self) -> impl Iterator<Item = Range<u64>> {
        let segments = self.segments.iter().filter(|segment| segment.is_code);
        segments.map(|segment| segment.address..segment.address.saturating_add(segment.length))
    }

    /// The address at which code mapped from `offset` starts. Segments can share their first page.
    pub fn address_of_offset(&self, FileOffset(offset): FileOffset) -> Option<u64> {
        let holds = |segment: &&Segment| {
            (segment.offset.0 & !(PAGE_BYTES - 1)..segment.offset.0.saturating_add(segment.length))
                .contains(&offset)
        };
        let segment = self.segments.iter().filter(holds).max_by_key(|segment| segment.is_code)?;
        Some(segment.address.wrapping_add(offset).wrapping_sub(segment.offset.0))
    }

    pub(crate) fn length(&self) -> u64 {
        match &self.contents {
            Contents::Memory(bytes) => bytes.len() as u64,
            Contents::File { length, .. } => *length,
        }
    }

    /// It was overwritten in place after it was opened, so nothing more can be read from it.
    pub fn has_changed(&self) -> bool {
        let Contents::File { file, modified, .. } = &self.contents else { return false };
        file.metadata().and_then(|now| now.modified()).ok() != Some(*modified)
    }

    pub(crate) fn read_into(&self, FileOffset(offset): FileOffset, buffer: &mut [u8]) -> Option<()> {
        match &self.contents {
            Contents::Memory(bytes) => {
                buffer.copy_from_slice(bytes.get(offset as usize..)?.get(..buffer.len())?)
            }
            Contents::File { file, .. } => {
                file.read_exact_at(buffer, offset).ok().filter(|()| !self.has_changed())?
            }
        }
        Some(())
    }

    /// Up to `length` bytes of code from `address` on.
    pub(crate) fn code(&self, address: u64, length: u64) -> Option<Vec<u8>> {
        self.read_loaded(address, length, |segment| segment.is_code)
    }

    /// Up to `length` bytes from `address` on, as they are before relocation.
    pub fn bytes_at(&self, address: u64, length: u64) -> Option<Vec<u8>> {
        self.read_loaded(address, length, |_| true)
    }

    fn read_loaded(&self, address: u64, length: u64, is_wanted: fn(&&Segment) -> bool) -> Option<Vec<u8>> {
        let (offset, available) =
            self.segments.iter().filter(is_wanted).find_map(|segment| segment.locate(address))?;
        let mut code = vec![0; length.min(available) as usize];
        self.read_into(offset, &mut code).map(|()| code)
    }

    pub(crate) fn section(&self, name: &str) -> Option<&Section> {
        self.sections.iter().find(|section| section.name == name)
    }

    pub(crate) fn is_code(&self, address: u64) -> bool {
        let holds =
            |section: &Section| address.wrapping_sub(section.address) < section.stored.uncompressed_size;
        self.segments.iter().any(|segment| segment.is_code && segment.locate(address).is_some())
            && self.sections.iter().any(|section| section.is_code && holds(section))
    }

    pub(crate) fn is_entry_code(&self, address: u64) -> bool {
        self.entry != 0 && address.wrapping_sub(self.entry) < ENTRY_CODE_BYTES
    }

    /// Whether it has DWARF of its own.
    pub fn has_debug_info(&self) -> bool {
        self.has_section(".debug_info")
    }

    pub fn has_section(&self, name: &str) -> bool {
        self.section(name).is_some()
    }

    /// Each with its address.
    pub fn code_sections(&self) -> impl Iterator<Item = (u64, Vec<u8>)> {
        let sections = self.sections.iter().filter(|section| section.is_code);
        sections.filter_map(|section| {
            Some((section.address, self.code(section.address, section.stored.compressed_size)?))
        })
    }

    /// The start of the file, which is also that of its first mapping.
    pub fn start<const BYTES: usize>(&self) -> Option<[u8; BYTES]> {
        let mut bytes = [0; BYTES];
        self.read_into(FileOffset(0), &mut bytes).map(|()| bytes)
    }

    pub fn is_in_linkage_table(&self, address: u64) -> bool {
        let holds =
            |section: &Section| address.wrapping_sub(section.address) < section.stored.uncompressed_size;
        self.sections.iter().any(|section| section.name.starts_with(".plt") && holds(section))
    }

    /// The section's contents, decompressed. None if it is missing or damaged.
    pub(crate) fn section_bytes(&self, name: &str) -> Option<Bytes> {
        let CompressedFileRange { format, offset, compressed_size, uncompressed_size } =
            self.section(name)?.stored;
        if offset.checked_add(compressed_size)? > self.length()
            || uncompressed_size / MAX_COMPRESSION_RATIO > compressed_size
        {
            return None;
        }
        let mut shared: Arc<[u8]> = std::iter::repeat_n(0, uncompressed_size as usize).collect();
        let plain = Arc::get_mut(&mut shared)?;
        if format == CompressionFormat::None {
            self.read_into(FileOffset(offset), plain)?;
        } else {
            let mut stored = vec![0; compressed_size as usize];
            self.read_into(FileOffset(offset), &mut stored)?;
            match format {
                CompressionFormat::Zlib => {
                    flate2::bufread::ZlibDecoder::new(&stored[..]).read_exact(plain).ok()?
                }
                _ => drop(zstd::bulk::decompress_to_buffer(&stored, plain).ok()?),
            }
        }
        Some(Bytes::new(shared, gimli::LittleEndian))
    }
}
