//! One end of a message, as the exports show it.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use taut_analysis::{End, Links};
use taut_recording::{Catalog, Phase, Transfer, Way};

pub struct Message {
    pub is_send: bool,
    /// When a send's call starts, or a receive's ends.
    pub time: u64,
    /// Its rank in the job.
    pub peer: Option<u32>,
    pub tag: i32,
    /// The same at both ends, if both are in the recording.
    pub link: Option<u64>,
}

/// It fits a signed number.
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
            End { part, route: transfer.route.0 },
            if is_send { transfer.call.start } else { transfer.call.end },
        );
        let link = links.sender(end).map(|sender| link_id((sender, transfer.number)));
        Some(Self { is_send, time, peer: links.peer_rank(end), tag, link })
    }

    pub fn direction(&self) -> &'static str {
        if self.is_send { "send" } else { "receive" }
    }
}
