//! One end of a message, as the exports show it.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use taut_analysis::job::{Endpoint, Links};
use taut_recording::{Catalog, Phase, Transfer, Way};

pub struct Message {
    pub is_send: bool,
    /// The start of a send's call, or the end of a receive's.
    pub time: u64,
    /// The peer's rank in the job.
    pub peer: Option<u32>,
    pub tag: i32,
    /// The same at both ends, if both are in the recording.
    pub link: Option<u64>,
}

/// An id that fits a signed 64-bit number, which is all that SQL has.
pub fn link_id(key: impl std::hash::Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(key) >> 1
}

impl Message {
    pub fn of(transfer: &Transfer, part: u32, catalog: &Catalog, links: &Links) -> Option<Self> {
        let (tag, is_send) = match (catalog[transfer.route].way, transfer.phase) {
            (Way::Send { tag, .. }, Phase::Post | Phase::Whole) => (transfer.tag(tag), true),
            (Way::Unnumbered { .. }, _) => (-1, true),
            (Way::Receive { tag, .. }, Phase::Whole) => (transfer.tag(tag), false),
            _ => return None,
        };
        let (end, time) = (
            Endpoint { part, route: transfer.route.0 },
            if is_send { transfer.call.start } else { transfer.call.end },
        );
        let link = links.sender(end).map(|sender| link_id((sender, transfer.number)));
        Some(Self { is_send, time, peer: links.peer_rank(end), tag, link })
    }

    pub fn direction(&self) -> &'static str {
        if self.is_send { "send" } else { "receive" }
    }
}
