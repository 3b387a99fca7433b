//! Sending a part's definitions and its events to the file, in an order that lets any prefix be read.

use super::encoder::EventEncoder;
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
    pub events: EventEncoder,
    sink: Sink,
}

impl Writer {
    pub fn new(file: File, run: Run) -> io::Result<Self> {
        let interner = Interner::new(run);
        let sink = Sink::start(file, Chunk::definitions(interner.take_pending()))?;
        Ok(Self { events: EventEncoder::new(interner.clone(), true), interner, sink })
    }

    /// Makes the part one of totals alone. Call it before any event is written.
    pub fn keep_summary_only(&mut self) {
        self.events = EventEncoder::new(self.interner.clone(), false);
        self.interner.note(Definition::SummaryOnly);
    }

    /// Whether enough has gathered that the caller should [`Self::flush`] soon.
    pub fn is_full(&self) -> bool {
        self.interner.pending_bytes() + self.events.pending_bytes() >= CHUNK_BYTES
    }

    /// Ends the chunks under way. `open` are the spans and waits that have begun and not ended: readers see them
    /// only if the file stops here.
    pub fn flush(&mut self, now: SyncPoint, open: impl IntoIterator<Item = Event>) {
        self.interner.note(Definition::Sync(now));
        let open = self.events.encode_open(open);
        let mut batch = vec![Chunk::definitions(self.interner.take_pending())];
        batch.extend(self.events.take_chunks());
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
