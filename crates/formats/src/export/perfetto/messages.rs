//! A flow for each message, from an instant at the start of its send to an instant at the end of its receive.
//!
//! The instants are needed because Perfetto draws a flow between the starts of two slices, and a receive often starts
//! before its send.

use super::PartWriter;
use super::proto::{TrackEvent, kind};
use crate::export::message::Message;
use taut_analysis::job::Links;
use taut_recording::Transfer;

impl PartWriter<'_, '_> {
    pub(super) fn message(&mut self, transfer: &Transfer, part: u32, links: &Links) {
        let Some(thread) = self.catalog[transfer.call.track].kind.thread() else { return };
        let Some(message) = Message::of(transfer, part, self.catalog, links) else { return };
        let numbers = [
            ("bytes", Some(transfer.bytes)),
            ("rank", message.peer.map(u64::from)),
            ("tag", message.tag.try_into().ok()),
        ];
        let numbers =
            numbers.into_iter().filter_map(|(name, value)| Some(self.sequence.number(name, value?)));
        let mut event = TrackEvent {
            kind: kind::INSTANT,
            track_uuid: self.tracks.thread(thread).uuid,
            debug_annotations: numbers.collect(),
            ..self.sequence.named(message.direction(), "message")
        };
        *(if message.is_send { &mut event.flow_ids } else { &mut event.terminating_flow_ids }) =
            Vec::from_iter(message.link);
        self.sequence.event(message.time.saturating_sub((!message.is_send).into()), event, self.stream);
    }
}
