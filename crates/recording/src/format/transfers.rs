//! Transfers as bytes. They lie in small chunks of their own, so that a reader can follow a thousand parts at once
//! and read nothing else.

use super::chunk::{Chunk, ChunkKind, Contents};
use super::events::{ChunkDecoder, difference, put_numbers, undo_difference};
use crate::model::{Needs, Phase, RouteId, StringId, TrackId, Transfer, TransferCall};

const PHASES: [Phase; 4] = [Phase::Post, Phase::End, Phase::Whole, Phase::Peek];
const NEEDS: [Needs; 4] = [Needs::Some, Needs::All, Needs::Root, Needs::IsRoot];
const CHUNK_BYTES: usize = 32 << 10;

/// Above the phase and the needs, which take two bits each.
mod flag {
    pub const TIMED: u8 = 0x10;
    pub const SHARES_CALL: u8 = 0x20;
    pub const NEW_TRACK: u8 = 0x40;
    pub const UNFORESEEN: u8 = 0x80;
}

/// What both the writer and the reader of a chunk expect next.
pub(crate) struct Expected {
    call: TransferCall,
    /// By a hash of route and phase: the number, the bytes and the call's name.
    next: [[u64; 3]; 64],
}

impl Default for Expected {
    fn default() -> Self {
        Self {
            call: TransferCall { track: TrackId(0), name: StringId(0), start: 0, end: 0 },
            next: [[0; 3]; 64],
        }
    }
}

impl Expected {
    #[inline(always)]
    fn of(&mut self, route: RouteId, phase: Phase) -> &mut [u64; 3] {
        &mut self.next[(route.0 as usize * 2 + phase as usize % 2) % 64]
    }

    pub fn is_inside_call(bytes: &[u8]) -> bool {
        bytes.first().is_some_and(|flags| flags & flag::SHARES_CALL != 0)
    }

    #[inline(always)]
    pub fn decode(&mut self, decoder: &mut ChunkDecoder) -> Option<Transfer> {
        let flags = decoder.byte()?;
        let (route, phase) = (RouteId(decoder.small()?), PHASES[usize::from(flags & 3)]);
        if flags & flag::SHARES_CALL == 0 {
            let end = undo_difference(decoder.number()?, &mut self.call.end);
            self.call.start = end.checked_sub(decoder.number()?)?;
        }
        if flags & flag::NEW_TRACK != 0 {
            self.call.track = TrackId(decoder.small()?);
        }
        let age = if phase == Phase::Whole { decoder.number()? } else { 0 };
        let (call, next) = (self.call, self.of(route, phase));
        if flags & flag::UNFORESEEN != 0 {
            *next = [decoder.number()?, decoder.number()?, decoder.small()?.into()];
        }
        let [number, bytes, name] = *next;
        next[0] = number.wrapping_add(1);
        Some(Transfer {
            route,
            number,
            phase,
            needs: NEEDS[usize::from(flags >> 2 & 3)],
            bytes,
            posted: call.start.checked_sub(age)?,
            call: TransferCall { name: StringId(name as u32), ..call },
            shares_call: flags & flag::SHARES_CALL != 0,
            is_timed: flags & flag::TIMED != 0,
        })
    }
}

#[derive(Default)]
pub(crate) struct TransferEncoder {
    ended: Vec<Chunk>,
    bytes: Vec<u8>,
    contents: Contents,
    expected: Expected,
}

impl TransferEncoder {
    #[inline]
    pub fn put(&mut self, transfer: &Transfer) {
        let Transfer { route, number, phase, call, .. } = *transfer;
        let shares_call = transfer.shares_call && !self.bytes.is_empty();
        if !shares_call && self.bytes.len() >= CHUNK_BYTES {
            self.end_chunk();
        }
        let (end, actual) = (call.end.max(call.start), [number, transfer.bytes, call.name.0.into()]);
        self.contents.counts.others += 1;
        self.contents.ticks.cover(call.start, end);
        let next =
            std::mem::replace(self.expected.of(route, phase), [number.wrapping_add(1), actual[1], actual[2]]);
        let is_new_track = std::mem::replace(&mut self.expected.call.track, call.track) != call.track;
        let bit = |flag: u8, is_set: bool| flag * u8::from(is_set);
        self.bytes.push(
            phase as u8
                | (transfer.needs as u8) << 2
                | bit(flag::TIMED, transfer.is_timed)
                | bit(flag::SHARES_CALL, shares_call)
                | bit(flag::NEW_TRACK, is_new_track)
                | bit(flag::UNFORESEEN, next != actual),
        );
        put_numbers(&mut self.bytes, [route.0.into()]);
        if !shares_call {
            put_numbers(&mut self.bytes, [difference(end, &mut self.expected.call.end), end - call.start]);
        }
        if is_new_track {
            put_numbers(&mut self.bytes, [call.track.0.into()]);
        }
        if phase == Phase::Whole {
            put_numbers(&mut self.bytes, [call.start.saturating_sub(transfer.posted)]);
        }
        if next != actual {
            put_numbers(&mut self.bytes, actual);
        }
    }

    fn end_chunk(&mut self) {
        let (bytes, contents) = (std::mem::take(&mut self.bytes), std::mem::take(&mut self.contents));
        self.ended.push(Chunk::new(ChunkKind::Transfers, bytes, contents));
        self.expected = Expected::default();
    }

    pub fn pending_bytes(&self) -> usize {
        self.ended.len() * CHUNK_BYTES + self.bytes.len()
    }

    pub fn take_chunks(&mut self) -> Vec<Chunk> {
        self.end_chunk();
        std::mem::take(&mut self.ended)
    }
}
