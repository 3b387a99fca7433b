//! Messages and collectives. A part has its own side of each, and a reader joins the sides by route and number.
//!
//! Like all definitions, [`Communicator`] and [`Route`] are the file format, and never change.

use super::ids::{CommunicatorId, ProcessId, RouteId, StringId, TrackId};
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
    /// The default group of `torch.distributed`.
    GlooWorld,
    Gloo,
}

impl CommunicatorKind {
    /// Whether its ranks are those of the job.
    pub fn is_world(self) -> bool {
        matches!(self, Self::MpiWorld | Self::GlooWorld)
    }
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
