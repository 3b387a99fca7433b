//! Sending a part's definitions and its workers' events to the file, in an order that lets any prefix be read.

use super::encoder::{EncodedEvents, EventEncoder};
use super::interner::Interner;
use super::sink::Sink;
use super::trim::Trim;
use crate::format::chunk::Chunk;
use crate::model::{Definition, Event, Run, SyncPoint};
use std::fs::File;
use std::io;

const CHUNK_BYTES: usize = 1 << 20;

pub struct Writer {
    pub interner: Interner,
    /// The encoder of the thread that holds the writer.
    pub events: EventEncoder,
    /// From other workers, since the last flush.
    appended: Vec<Chunk>,
    sink: Sink,
}

impl Writer {
    pub fn new(file: File, run: Run) -> io::Result<Self> {
        let interner = Interner::new(run);
        let sink = Sink::start(file, Chunk::definitions(interner.take_pending()))?;
        Ok(Self { events: EventEncoder::new(interner.clone(), true), interner, appended: Vec::new(), sink })
    }

    /// Makes the part one of totals alone. Call it before any event is written.
    pub fn keep_summary_only(&mut self) {
        self.events = EventEncoder::new(self.interner.clone(), false);
        self.interner.note(Definition::SummaryOnly);
    }

    /// For another worker, which hands what it has encoded to [`Self::append`].
    pub fn new_encoder(&self) -> EventEncoder {
        EventEncoder::new(self.interner.clone(), self.events.keeps_events())
    }

    /// The events reach the file with the next flush, after the definitions that they refer to.
    pub fn append(&mut self, encoded: EncodedEvents) {
        self.appended.extend(encoded.0);
    }

    /// Whether enough has gathered that the caller should [`Self::flush`] soon.
    pub fn is_full(&self) -> bool {
        let appended_bytes: usize = self.appended.iter().map(|chunk| chunk.bytes.len()).sum();
        self.interner.pending_bytes() + self.events.pending_bytes() + appended_bytes >= CHUNK_BYTES
    }

    /// Ends the chunks under way. `open` are the spans and waits that have begun and not ended: readers see them
    /// only if the file stops here.
    pub fn flush(&mut self, now: SyncPoint, open: impl IntoIterator<Item = Event>) {
        self.interner.note(Definition::Sync(now));
        let open = self.events.encode_open(open);
        let mut batch = vec![Chunk::definitions(self.interner.take_pending())];
        batch.append(&mut self.appended);
        batch.extend(self.events.take_encoded().0);
        batch.push(open);
        self.sink.send(batch);
    }

    /// Removes from the file what was flushed and lies before a new start.
    pub fn trim(&self, trim: Trim) {
        self.sink.trim(trim);
    }

    /// Waits until all that was flushed is in the file.
    pub fn wait_until_written(&self) {
        self.sink.wait_until_written();
    }

    pub fn finish(mut self, now: SyncPoint) -> io::Result<()> {
        self.flush(now, []);
        self.sink.finish()
    }
}
