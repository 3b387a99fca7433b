//! Synchronisation calls as bytes. They lie in chunks of their own, which only a replay reads.

use super::chunk::{Chunk, ChunkKind, Contents};
use super::events::{ChunkDecoder, difference, put_numbers, undo_difference};
use crate::model::{ObjectKind, SyncCall, SyncObject, SyncOperation, TrackId};

#[derive(Default)]
pub(crate) struct SyncCallEncoder {
    pub bytes: Vec<u8>,
    contents: Contents,
    last_end: u64,
}

impl SyncCallEncoder {
    #[inline]
    pub fn put(&mut self, call: &SyncCall) {
        let end = call.end.max(call.start);
        self.contents.counts.others += 1;
        self.contents.ticks.cover(call.start, end);
        self.bytes.push(call.operation as u8 | (call.object.kind as u8) << 4);
        let (track, step) = (call.track.0.into(), difference(end, &mut self.last_end));
        put_numbers(&mut self.bytes, [track, call.object.number, call.amount, step, end - call.start]);
    }

    pub fn take_chunk(&mut self) -> Chunk {
        let Self { bytes, contents, .. } = std::mem::take(self);
        Chunk::new(ChunkKind::SyncCalls, bytes, contents)
    }
}

/// `last_end` is 0 at the start of a chunk.
#[inline]
pub(crate) fn decode(decoder: &mut ChunkDecoder, last_end: &mut u64) -> Option<SyncCall> {
    let tag = usize::from(decoder.byte()?);
    let (operation, kind) = (*SyncOperation::ALL.get(tag & 15)?, *ObjectKind::ALL.get(tag >> 4)?);
    let (track, number, amount) = (TrackId(decoder.small()?), decoder.number()?, decoder.number()?);
    let end = undo_difference(decoder.number()?, last_end);
    let start = end.checked_sub(decoder.number()?)?;
    Some(SyncCall { track, operation, object: SyncObject { kind, number }, amount, start, end })
}
