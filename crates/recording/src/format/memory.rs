//! Snapshots of memory as bytes. They lie in chunks of their own, one after another in postcard.

use super::chunk::{Chunk, ChunkKind, Contents};
use crate::model::MemorySnapshot;

#[derive(Default)]
pub(crate) struct SnapshotEncoder {
    pub bytes: Vec<u8>,
    contents: Contents,
}

impl SnapshotEncoder {
    pub fn put(&mut self, snapshot: &MemorySnapshot) {
        self.contents.counts.others += 1;
        self.contents.nanoseconds.cover(snapshot.time, snapshot.time);
        postcard::to_io(snapshot, &mut self.bytes).expect("a vector takes any write");
    }

    pub fn take_chunk(&mut self) -> Chunk {
        let Self { bytes, contents } = std::mem::take(self);
        Chunk::new(ChunkKind::Memory, bytes, contents)
    }
}

/// None if the bytes are damaged, or if `visit` returns none.
pub(crate) fn decode(mut bytes: &[u8], mut visit: impl FnMut(MemorySnapshot) -> Option<()>) -> Option<()> {
    while !bytes.is_empty() {
        let (snapshot, rest) = postcard::take_from_bytes(bytes).ok()?;
        visit(snapshot)?;
        bytes = rest;
    }
    Some(())
}
