//! Reading chunks from a part's file.

use crate::format::chunk::{self, CHUNK_HEADER_BYTES, Header};
use std::cell::RefCell;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

thread_local! {
    /// Making one takes longer than a small chunk does.
    static DECOMPRESSOR: RefCell<zstd::bulk::Decompressor<'static>> = RefCell::default();
}

pub struct LocatedChunk {
    pub offset: u64,
    pub header: Header,
}

/// Reads chunks from a file into buffers that it reuses.
pub struct ChunkReader {
    pub file: File,
    pub length: u64,
    stored: Vec<u8>,
    plain: Vec<u8>,
}

impl ChunkReader {
    pub fn open(path: &Path) -> io::Result<Self> {
        Self::of(File::open(path)?)
    }

    pub fn of(file: File) -> io::Result<Self> {
        Ok(Self { length: file.metadata()?.len(), file, stored: Vec::new(), plain: Vec::new() })
    }

    /// The chunk that starts at `offset`, if its header is sound and all of it is there.
    pub fn locate(&self, offset: u64) -> io::Result<Option<LocatedChunk>> {
        let mut block = [0; CHUNK_HEADER_BYTES];
        let Some(left) = self.length.checked_sub(offset + block.len() as u64) else { return Ok(None) };
        self.file.read_exact_at(&mut block, offset)?;
        let fits = |header: &Header| {
            u64::from(header.stored_bytes) <= left
                && header.stored_bytes.max(header.plain_bytes) <= chunk::MAX_CHUNK_BYTES
        };
        Ok(chunk::unseal(&block).filter(fits).map(|header| LocatedChunk { offset, header }))
    }

    pub fn is_intact(&mut self, chunk: &LocatedChunk) -> io::Result<bool> {
        self.stored.resize(chunk.header.stored_bytes as usize, 0);
        self.file.read_exact_at(&mut self.stored, chunk.offset + CHUNK_HEADER_BYTES as u64)?;
        Ok(crc32fast::hash(&self.stored) == chunk.header.checksum)
    }

    /// As it is stored, with its header.
    pub fn whole(&self, chunk: &LocatedChunk) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; (chunk.next_offset() - chunk.offset) as usize];
        self.file.read_exact_at(&mut bytes, chunk.offset).map(|()| bytes)
    }

    pub fn plain(&mut self, chunk: &LocatedChunk) -> io::Result<Option<&[u8]>> {
        self.plain.clear();
        self.plain.reserve(chunk.header.plain_bytes as usize);
        let is_sound = self.is_intact(chunk)?
            && DECOMPRESSOR
                .with_borrow_mut(|zstd| zstd.decompress_to_buffer(&self.stored, &mut self.plain).is_ok());
        Ok(is_sound.then_some(&self.plain))
    }
}

impl LocatedChunk {
    pub fn next_offset(&self) -> u64 {
        self.offset + CHUNK_HEADER_BYTES as u64 + u64::from(self.header.stored_bytes)
    }
}
