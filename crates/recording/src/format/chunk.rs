//! The framing of a part: a file header with a status block, then checksummed chunks.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub const FORMAT_VERSION: u32 = 3;
pub const MAGIC: [u8; 8] = *b"\x89taut\r\n\x1a";
pub const EXTENSION: &str = "taut";

pub const VERSION_BYTES: usize = 16;
pub const STATUS_BYTES: usize = 112;
pub const FILE_HEADER_BYTES: usize = VERSION_BYTES + STATUS_BYTES;
pub const CHUNK_HEADER_BYTES: usize = 80;

/// Far above the size at which a writer ends a chunk. It bounds what a reader allocates.
pub const MAX_CHUNK_BYTES: u32 = 256 << 20;

/// The one block that is rewritten. Its room is taken at the start, so a full disk cannot hide the loss.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Status {
    /// The file's length, once the collector has ended in good order.
    pub final_length: Option<u64>,
    /// The `errno` of the write that failed. Nothing is appended after that.
    pub write_error: Option<i32>,
    pub unwritten: Counts,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counts {
    pub spans: u64,
    pub others: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ChunkKind {
    Definitions,
    Events,
    /// Spans that had not ended when the chunks before were written. Void once more events follow.
    OpenSpans,
    /// Spans that the totals of calls include.
    TalliedSpans,
    Transfers,
    SyncCalls,
    Memory,
}

/// The earliest and latest time in a chunk. Empty when reversed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Extent(pub u64, pub u64);

impl Default for Extent {
    fn default() -> Self {
        Self(u64::MAX, 0)
    }
}

impl Extent {
    #[inline]
    pub fn cover(&mut self, start: u64, end: u64) {
        *self = Self(self.0.min(start), self.1.max(end));
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Contents {
    pub counts: Counts,
    pub nanoseconds: Extent,
    pub ticks: Extent,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Header {
    pub kind: ChunkKind,
    pub stored_bytes: u32,
    pub plain_bytes: u32,
    pub checksum: u32,
    pub contents: Contents,
}

/// A chunk on its way to the file.
pub struct Chunk {
    pub kind: ChunkKind,
    pub bytes: Vec<u8>,
    pub contents: Contents,
    /// Its form in the file, if it has been compressed already.
    pub stored: Option<Vec<u8>>,
}

impl Chunk {
    pub fn new(kind: ChunkKind, bytes: Vec<u8>, contents: Contents) -> Self {
        Self { kind, bytes, contents, stored: None }
    }

    pub fn definitions(bytes: Vec<u8>) -> Self {
        Self::new(ChunkKind::Definitions, bytes, Contents::default())
    }
}

/// A value in a block of fixed size: postcard, zeros, and last a CRC-32 of the rest.
pub fn seal<const N: usize>(value: &impl Serialize) -> [u8; N] {
    let mut block = [0; N];
    let (body, checksum) = block.split_at_mut(N - 4);
    postcard::to_slice(value, body).expect("each block is larger than its value's longest encoding");
    checksum.copy_from_slice(&crc32fast::hash(body).to_le_bytes());
    block
}

pub fn unseal<T: DeserializeOwned>(block: &[u8]) -> Option<T> {
    let (body, checksum) = block.split_last_chunk::<4>()?;
    (crc32fast::hash(body) == u32::from_le_bytes(*checksum)).then(|| postcard::from_bytes(body).ok())?
}

/// The part of the file header that every later version keeps.
pub fn version_block() -> [u8; VERSION_BYTES] {
    let mut block = [0; VERSION_BYTES];
    block[..8].copy_from_slice(&MAGIC);
    block[8..12].copy_from_slice(&FORMAT_VERSION.to_le_bytes());
    block
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_values_fit_their_blocks() {
        let most = u64::from(MAX_CHUNK_BYTES);
        let extent = Extent(u64::MAX, u64::MAX);
        let contents =
            Contents { counts: Counts { spans: most, others: most }, nanoseconds: extent, ticks: extent };
        let header = Header {
            kind: ChunkKind::Events,
            stored_bytes: u32::MAX,
            plain_bytes: u32::MAX,
            checksum: u32::MAX,
            contents,
        };
        assert_eq!(unseal(&seal::<CHUNK_HEADER_BYTES>(&header)), Some(header));
        let unwritten = Counts { spans: u64::MAX, others: u64::MAX };
        let status = Status { final_length: Some(u64::MAX), write_error: Some(i32::MIN), unwritten };
        assert_eq!(unseal(&seal::<STATUS_BYTES>(&status)), Some(status));
    }
}
