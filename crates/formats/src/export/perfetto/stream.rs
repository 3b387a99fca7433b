//! Writing packets, and interning the names that they use.

use super::proto::{self, InternedData, InternedString, TracePacket, TrackDescriptor, TrackEvent};
use rustc_hash::FxHashMap;
use std::io::{self, Write};

const BUFFER_BYTES: usize = 1 << 16;

pub struct Stream<'a> {
    output: &'a mut dyn Write,
    buffer: Vec<u8>,
    /// The first failure. Nothing is written after it.
    result: io::Result<()>,
    sequences: u32,
    tracks: u64,
}

impl<'a> Stream<'a> {
    pub fn new(output: &'a mut dyn Write) -> Self {
        Self { output, buffer: Vec::new(), result: Ok(()), sequences: 0, tracks: 0 }
    }

    fn put(&mut self, packet: &TracePacket) {
        prost::encoding::message::encode(proto::PACKET_FIELD, packet, &mut self.buffer);
        if self.buffer.len() >= BUFFER_BYTES {
            self.flush();
        }
    }

    /// Writes what [`Self::put`] would for an event that has only a kind, a track, a name and a category. Nearly every
    /// packet of a large trace is such an event, and this is several times faster.
    #[inline]
    fn put_plain(&mut self, sequence: u32, time: u64, event: [u64; 4]) {
        fn field(bytes: &mut [u8; 80], mut at: usize, number: u8, mut value: u64) -> usize {
            bytes[at] = number << 3;
            while value >= 0x80 {
                bytes[at + 1] = value as u8 | 0x80;
                (at, value) = (at + 1, value >> 7);
            }
            bytes[at + 1] = value as u8;
            at + 2
        }
        const HAS_LENGTH: u8 = 2;
        let (mut bytes, mut end) = ([0; 80], 2);
        for (number, value) in
            [(8, time.min(i64::MAX as u64)), (10, sequence.into()), (13, proto::NEEDS_STATE.into())]
        {
            end = field(&mut bytes, end, number, value);
        }
        let inner = end;
        end += 2;
        for (number, value) in [9, 11, 10, 3].into_iter().zip(event).filter(|&(_, value)| value != 0) {
            end = field(&mut bytes, end, number, value);
        }
        for (at, number) in [(0, proto::PACKET_FIELD as u8), (inner, 11)] {
            (bytes[at], bytes[at + 1]) = (number << 3 | HAS_LENGTH, (end - at - 2) as u8);
        }
        self.buffer.extend_from_slice(&bytes[..end]);
        if self.buffer.len() >= BUFFER_BYTES {
            self.flush();
        }
    }

    fn flush(&mut self) {
        if self.result.is_ok() {
            self.result = self.output.write_all(&self.buffer);
        }
        self.buffer.clear();
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.flush();
        self.result
    }

    pub fn sequence(&mut self, defaults: Option<proto::TracePacketDefaults>) -> Sequence {
        self.sequences += 1;
        self.put(&TracePacket {
            timestamp: Some(0),
            trusted_packet_sequence_id: self.sequences,
            sequence_flags: proto::STATE_CLEARED,
            trace_packet_defaults: defaults.map(Box::new),
            ..Default::default()
        });
        Sequence { id: self.sequences, new_interned: None, known: Default::default(), last_iids: [0; 6] }
    }

    /// Declares a track, and returns its uuid.
    pub fn track(&mut self, descriptor: TrackDescriptor) -> u64 {
        self.tracks += 1;
        let track_descriptor = Some(Box::new(TrackDescriptor { uuid: self.tracks, ..descriptor }));
        self.put(&TracePacket { trusted_packet_sequence_id: 1, track_descriptor, ..Default::default() });
        self.tracks
    }

    pub fn named_track(&mut self, name: &str, parent_uuid: u64) -> u64 {
        self.track(TrackDescriptor { name: name.into(), parent_uuid, ..Default::default() })
    }
}

#[derive(Clone, Copy)]
pub enum InternTable {
    Category,
    EventName,
    AnnotationName,
    AnnotationValue,
    Function,
    PathPart,
}

/// Past this many names in a table, all are forgotten, and each that comes again is sent again under a new id.
pub const MAX_REMEMBERED: usize = 1 << 17;

/// Packets that share interned names.
pub struct Sequence {
    id: u32,
    /// The newly interned data, which is sent with the next packet.
    new_interned: Option<Box<InternedData>>,
    known: [FxHashMap<String, u64>; 6],
    last_iids: [u64; 6],
}

impl Sequence {
    pub fn new_interned(&mut self) -> &mut InternedData {
        self.new_interned.get_or_insert_default()
    }

    pub fn intern(&mut self, table: InternTable, text: &str) -> u64 {
        let known = &mut self.known[table as usize];
        if let Some(&iid) = known.get(text) {
            return iid;
        }
        if known.len() == MAX_REMEMBERED {
            known.clear();
        }
        self.last_iids[table as usize] += 1;
        let iid = self.last_iids[table as usize];
        known.insert(text.into(), iid);
        let new_interned = self.new_interned();
        let list = match table {
            InternTable::Category => &mut new_interned.event_categories,
            InternTable::EventName => &mut new_interned.event_names,
            InternTable::AnnotationName => &mut new_interned.debug_annotation_names,
            InternTable::AnnotationValue => &mut new_interned.debug_annotation_string_values,
            InternTable::Function => &mut new_interned.function_names,
            InternTable::PathPart => &mut new_interned.mapping_paths,
        };
        list.push(InternedString { iid, text: text.into() });
        iid
    }

    pub fn send(&mut self, time: u64, packet: TracePacket, stream: &mut Stream) {
        stream.put(&TracePacket {
            timestamp: Some(time.min(i64::MAX as u64)),
            trusted_packet_sequence_id: self.id,
            sequence_flags: proto::NEEDS_STATE,
            interned_data: self.new_interned.take(),
            ..packet
        });
    }

    pub fn event(&mut self, time: u64, event: TrackEvent, stream: &mut Stream) {
        self.send(time, TracePacket { track_event: Some(event), ..Default::default() }, stream);
    }

    /// The start of a slice, or an instant, still without its track.
    pub fn named(&mut self, name: &str, category: &str) -> TrackEvent {
        let (name_iid, category_iid) =
            (self.intern(InternTable::EventName, name), self.intern(InternTable::Category, category));
        TrackEvent { name_iid, category_iid, ..Default::default() }
    }

    pub fn slice(
        &mut self,
        track_uuid: u64,
        (start, end): (u64, u64),
        event: TrackEvent,
        stream: &mut Stream,
    ) {
        self.event(start, TrackEvent { kind: proto::kind::BEGIN, track_uuid, ..event }, stream);
        stream.put_plain(self.id, end, [proto::kind::END.into(), track_uuid, 0, 0]);
    }

    /// A slice that has only a name and a category, both of which have been sent already.
    #[inline]
    pub fn plain_slice(
        &self,
        track: u64,
        (start, end): (u64, u64),
        (name, category): (u64, u64),
        stream: &mut Stream,
    ) {
        stream.put_plain(self.id, start, [proto::kind::BEGIN.into(), track, name, category]);
        stream.put_plain(self.id, end, [proto::kind::END.into(), track, 0, 0]);
    }

    pub fn number(&mut self, name: &str, value: u64) -> proto::DebugAnnotation {
        proto::DebugAnnotation {
            name_iid: self.intern(InternTable::AnnotationName, name),
            uint_value: Some(value),
            ..Default::default()
        }
    }

    pub fn text(&mut self, name: &str, value: &str) -> proto::DebugAnnotation {
        let (name_iid, string_value_iid) = (
            self.intern(InternTable::AnnotationName, name),
            self.intern(InternTable::AnnotationValue, value),
        );
        proto::DebugAnnotation { name_iid, string_value_iid, ..Default::default() }
    }
}
