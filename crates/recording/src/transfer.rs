//! Messages and collectives. A part has its own side of each, and a reader joins the sides by route and number.
//!
//! They lie in small chunks of their own, so that a reader can follow a thousand parts at once and read nothing
//! else. Like all definitions, [`Communicator`] and [`Route`] are the file format, and never change.

use crate::chunk::{Contents, Kind};
use crate::codec::{Decoder, difference, put_numbers, undo_difference};
use crate::definition::{CommunicatorId, ProcessId, RouteId, StringId, TrackId};
use crate::sink::Chunk;
use serde::{Deserialize, Serialize};

/// A process's place in a group of ranks.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Communicator {
    pub process: ProcessId,
    pub kind: CommunicatorKind,
    /// The same for all its members.
    pub key: u64,
    pub rank: u32,
    pub size: u32,
    /// 0, or if it joins two groups, 1 for one of them and 2 for the other. Peers are then of the other.
    pub side: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CommunicatorKind {
    MpiWorld,
    Mpi,
    /// Its calls only queue work, so their times say nothing of when a message went.
    Nccl,
}

/// Transfers that keep their order, and so are numbered alike at both ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Route {
    pub communicator: CommunicatorId,
    pub way: Way,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Way {
    Send {
        peer: u32,
        tag: i32,
    },
    Receive {
        peer: u32,
        tag: i32,
    },
    Collective,
    /// Sends whose numbers are not known.
    Unnumbered {
        peer: u32,
    },
}

/// A tag below this has routes of its own.
const FIRST_SHARING_TAG: i32 = 256;
/// The tag of a route that all larger tags share. A transfer's own tag is then in the high bits of its number.
const SHARED: i32 = i32::MIN;
const TAG_SHIFT: u32 = 33;

impl Route {
    /// The route that stands for it in a recording, if that is another, and its tag.
    pub fn shared(self) -> Option<(Self, u32)> {
        let (way, tag) = match self.way {
            Way::Send { peer, tag } => (Way::Send { peer, tag: SHARED }, tag),
            Way::Receive { peer, tag } => (Way::Receive { peer, tag: SHARED }, tag),
            _ => return None,
        };
        (tag >= FIRST_SHARING_TAG).then_some((Self { way, ..self }, tag as u32))
    }

    /// Its numbers then rise only within each tag.
    pub fn is_shared(self) -> bool {
        matches!(self.way, Way::Send { tag: SHARED, .. } | Way::Receive { tag: SHARED, .. })
    }

    /// Of a tag on a shared route.
    pub fn first_number(tag: u32) -> u64 {
        u64::from(tag) << TAG_SHIFT
    }
}

impl Transfer {
    pub fn tag(&self, tag_of_route: i32) -> i32 {
        if tag_of_route == SHARED { (self.number >> TAG_SHIFT) as i32 } else { tag_of_route }
    }

    /// The same at both ends, and mostly one more than that of the message before, even if each has a new tag.
    pub fn ordinal(&self) -> u64 {
        (self.number >> TAG_SHIFT) + self.number % (1 << TAG_SHIFT)
    }
}

/// What a call did about a transfer. Each number is posted once and ended once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Post,
    End,
    /// Both. A receive is always written so, when it ends, since a wildcard has no route before that.
    Whole,
    /// It waited for the message, and left it to be received.
    Peek,
}

/// Whom a member of a collective needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Needs {
    /// Some members, or for a message its peer.
    Some,
    All,
    Root,
    /// It is the root that the others need.
    IsRoot,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Transfer {
    pub route: RouteId,
    pub number: u64,
    pub phase: Phase,
    pub needs: Needs,
    pub bytes: u64,
    /// At the call's start, or for a receive, at that of an earlier call.
    pub posted: u64,
    pub call: TransferCall,
    /// The transfer before it is of the same call.
    pub shares_call: bool,
    /// The call's time went to it. If not, the call only polled or queued, or the recording was paused.
    pub is_timed: bool,
}

/// Times are in ticks for a writer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TransferCall {
    pub track: TrackId,
    pub name: StringId,
    pub start: u64,
    pub end: u64,
}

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
    pub fn decode(&mut self, decoder: &mut Decoder) -> Option<Transfer> {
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
        self.ended.push(Chunk { kind: Kind::Transfers, bytes, contents });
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
