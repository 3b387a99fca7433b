//! Following a part's transfers, a few at a time.

use super::part::{Part, Window};
use crate::error::Error;
use crate::format::chunk_reader::LocatedChunk;
use crate::format::events::ChunkDecoder;
use crate::format::transfers::Expected;
use crate::model::Transfer;
use std::io;

/// It holds one small chunk and no open file, so there can be one for each of thousands of parts.
pub struct Transfers<'a> {
    part: &'a Part,
    chunks: std::slice::Iter<'a, LocatedChunk>,
    plain: Vec<u8>,
    position: usize,
    expected: Expected,
}

impl Part {
    pub fn transfers(&self) -> Transfers<'_> {
        self.transfers_of(&self.transfer_chunks)
    }

    /// Those whose calls lie in the window, and some others.
    pub fn transfers_in(&self, window: Window) -> Transfers<'_> {
        let (all, meets) =
            (&self.transfer_chunks, |chunk: &LocatedChunk| self.may_meet(&chunk.header, window));
        self.transfers_of(
            all.iter()
                .position(meets)
                .zip(all.iter().rposition(meets))
                .map_or(&[], |(first, last)| &all[first..=last]),
        )
    }

    fn transfers_of<'a>(&'a self, chunks: &'a [LocatedChunk]) -> Transfers<'a> {
        let (plain, position, expected) = Default::default();
        Transfers { part: self, chunks: chunks.iter(), plain, position, expected }
    }

    pub fn transfer_count(&self) -> u64 {
        self.transfer_chunks
            .iter()
            .fold(0, |sum, chunk| chunk.header.contents.counts.others.saturating_add(sum))
    }
}

impl Transfers<'_> {
    /// Passes `visit` about `count` more, in the order in which their calls ended. It stops only between
    /// calls. Returns whether there may be more.
    #[inline]
    pub fn read(&mut self, mut count: usize, mut visit: impl FnMut(&Transfer)) -> Result<bool, Error> {
        let failed = |cause| Error::Read { path: self.part.path.clone(), cause };
        let malformed = || failed(io::Error::other("bad messages"));
        let cut_start = self.part.cut_start();
        while count > 0 {
            if self.position == self.plain.len() {
                let Some(chunk) = self.chunks.next() else { return Ok(false) };
                let mut source = self.part.source().map_err(failed)?;
                source.plain(chunk).map_err(failed)?.ok_or_else(malformed)?.clone_into(&mut self.plain);
                (self.position, self.expected) = Default::default();
            }
            let (mut decoder, mut last_call) = (ChunkDecoder::new(&self.plain[self.position..]), (0, 0));
            while !decoder.is_done() && (count > 0 || Expected::is_inside_call(decoder.rest())) {
                let mut transfer = self.expected.decode(&mut decoder).ok_or_else(malformed)?;
                self.part.catalog.place_transfer(&mut transfer, &mut last_call).ok_or_else(malformed)?;
                if cut_start.is_none_or(|start| transfer.call.start > start) {
                    visit(&transfer);
                }
                count = count.saturating_sub(1);
            }
            self.position = self.plain.len() - decoder.rest().len();
        }
        Ok(true)
    }
}
