//! Compressing a chunk for the file.

use super::chunk::{self, CHUNK_HEADER_BYTES, Chunk, ChunkKind, Header};
use std::cell::RefCell;
use std::io;
use zstd::zstd_safe::{CParameter, ParamSwitch};

/// Time stamps are mostly noise, which higher levels spend time on for little gain.
const LEVEL: i32 = 1;
/// Chunks this large come only in a flood of events. They are entropy-coded with hardly any search for
/// repeats, which takes a quarter of the time.
const FLOOD_BYTES: usize = 512 << 10;
const FLOOD_STRIDE: u32 = 1024;

thread_local! {
    static COMPRESSOR: RefCell<zstd::bulk::Compressor<'static>> = RefCell::default();
}

impl Chunk {
    /// Its header and its compressed bytes.
    pub fn to_stored(&self) -> io::Result<Vec<u8>> {
        let is_flood = self.kind == ChunkKind::Transfers
            || self.kind == ChunkKind::TalliedSpans
                && self.bytes.len() >= FLOOD_BYTES
                && self.contents.counts.spans > self.bytes.len() as u64 / 12;
        self.compressed(is_flood)
    }

    pub fn compressed(&self, is_flood: bool) -> io::Result<Vec<u8>> {
        let stored = COMPRESSOR.with_borrow_mut(|compressor| {
            compressor.set_compression_level(LEVEL)?;
            compressor.set_parameter(CParameter::TargetLength(if is_flood { FLOOD_STRIDE } else { 0 }))?;
            compressor.set_parameter(CParameter::LiteralCompressionMode(ParamSwitch::Enable))?;
            compressor.compress(&self.bytes)
        })?;
        let header = Header {
            kind: self.kind,
            stored_bytes: stored.len() as u32,
            plain_bytes: self.bytes.len() as u32,
            checksum: crc32fast::hash(&stored),
            contents: self.contents,
        };
        Ok([&chunk::seal::<CHUNK_HEADER_BYTES>(&header)[..], &stored].concat())
    }
}
