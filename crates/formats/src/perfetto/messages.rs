//! An arrow for each message, from an instant at the start of its send to one at the end of its receive.
//!
//! Perfetto draws an arrow between the starts of two slices, and a receive often starts before its send.

use super::proto::{TrackEvent, kind};
use super::{Timeline, flow_id};
use taut_analysis::{End, Links};
use taut_recording::{Phase, TrackKind, Transfer, Way};

impl Timeline<'_, '_> {
    pub(super) fn message(&mut self, transfer: &Transfer, part: u32, links: &Links) {
        let (end, call) = (End { part, route: transfer.route.0 }, &transfer.call);
        let TrackKind::Thread(thread) = self.catalog[call.track].kind else { return };
        let (tag, is_send) = match (self.catalog[transfer.route].way, transfer.phase) {
            (Way::Send { tag, .. }, Phase::Post | Phase::Whole) => (tag, true),
            (Way::Receive { tag, .. }, Phase::Whole) => (tag, false),
            _ => return,
        };
        let flows = links.sender(end).map(|sender| flow_id((sender, transfer.number)));
        let numbers = [
            ("bytes", Some(transfer.bytes)),
            ("rank", links.peer_rank(end).map(u64::from)),
            ("tag", tag.try_into().ok()),
        ];
        let numbers =
            numbers.into_iter().filter_map(|(name, value)| Some(self.sequence.number(name, value?)));
        let mut event = TrackEvent {
            kind: kind::INSTANT,
            track_uuid: self.tracks.thread(thread).uuid,
            debug_annotations: numbers.collect(),
            ..self.sequence.named(if is_send { "send" } else { "receive" }, "message")
        };
        *(if is_send { &mut event.flow_ids } else { &mut event.terminating_flow_ids }) =
            Vec::from_iter(flows);
        self.sequence.event(
            if is_send { call.start } else { call.end.saturating_sub(1) },
            event,
            self.stream,
        );
    }
}
