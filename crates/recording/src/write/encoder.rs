//! Encoding one worker's events into chunks, in memory.

use super::interner::Interner;
use super::running_sums::RunningSums;
use crate::format::chunk::{Chunk, ChunkKind};
use crate::format::events::{ChunkEncoder, SpanRun};
use crate::format::memory::SnapshotEncoder;
use crate::format::sync_calls::SyncCallEncoder;
use crate::format::transfers::TransferEncoder;
use crate::model::{
    Clock, Counter, Event, Mark, MemorySnapshot, Sample, Span, State, StringId, SyncCall, TrackId, Transfer,
};

/// Readers need the spans of a track, and the transfers of a process, in order. So each goes through
/// one encoder at a time.
pub struct EventEncoder {
    pub interner: Interner,
    /// A copy of the interner's, so that writing a span takes no lock.
    track_clocks: Vec<Clock>,
    events: ChunkEncoder,
    tallied: ChunkEncoder,
    transfers: TransferEncoder,
    sync_calls: SyncCallEncoder,
    memory: SnapshotEncoder,
    /// They come before the chunks that are under way.
    ended: Vec<Chunk>,
    /// Set if the part is to have only totals.
    sums: Option<RunningSums>,
}

fn take_chunk(kind: ChunkKind, encoder: &mut ChunkEncoder) -> Chunk {
    let ChunkEncoder { bytes, contents, .. } = std::mem::take(encoder);
    encoder.bytes.reserve(bytes.len());
    Chunk::new(kind, bytes, contents)
}

impl EventEncoder {
    pub(super) fn new(interner: Interner, keeps_events: bool) -> Self {
        let (track_clocks, events, tallied, transfers, sync_calls, memory, ended) = Default::default();
        let sums = (!keeps_events).then(RunningSums::default);
        Self { interner, track_clocks, events, tallied, transfers, sync_calls, memory, ended, sums }
    }

    /// For another thread. What that one encodes reaches the file through [`Self::append`].
    pub fn for_worker(&self) -> Self {
        Self::new(self.interner.clone(), self.keeps_events())
    }

    /// The worker's events come after those that this encoder has so far.
    pub fn append(&mut self, mut worker: Self) {
        let chunks = self.take_chunks().into_iter().chain(worker.take_chunks());
        self.ended = chunks.filter(|chunk| !chunk.bytes.is_empty()).collect();
    }

    /// For a worker in a flood of spans, which the one thread that writes could not compress in time.
    pub fn compress_tallied(&mut self) {
        let ChunkEncoder { bytes, contents, .. } = std::mem::take(&mut self.tallied);
        let chunk = Chunk::new(ChunkKind::TalliedSpans, bytes, contents);
        self.ended.push(Chunk { stored: chunk.compressed(true).ok(), ..chunk });
    }

    /// If not, samples and states are summed until each flush, and no tallied span is written.
    pub fn keeps_events(&self) -> bool {
        self.sums.is_none()
    }

    #[inline]
    fn clock_of(&mut self, track: TrackId) -> Clock {
        if track.0 as usize >= self.track_clocks.len() {
            self.interner.extend_track_clocks(&mut self.track_clocks);
        }
        self.track_clocks[track.0 as usize]
    }

    pub fn span(&mut self, span: &Span) {
        let clock = self.clock_of(span.track);
        self.events.span(span, clock);
    }

    /// Writes a span that the caller adds to the totals of calls. All spans of its track must be written so.
    pub fn tallied_span(&mut self, span: &Span) {
        if self.keeps_events() {
            let clock = self.clock_of(span.track);
            self.tallied.span(span, clock);
        }
    }

    /// As [`Self::tallied_span`], with `attributes` in place of the span's detail.
    #[inline]
    pub fn tallied_span_with(&mut self, span: &Span, attributes: &[(StringId, u64)]) {
        if self.keeps_events() {
            let clock = self.clock_of(span.track);
            self.tallied.span_with(span, clock, attributes);
        }
    }

    /// As [`Self::tallied_span`], for many spans. The caller checks [`Self::keeps_events`].
    #[inline(always)]
    pub fn span_run(&mut self, track: TrackId, write: impl FnOnce(&mut SpanRun)) {
        let clock = self.clock_of(track);
        self.tallied.span_run(track, clock, write);
    }

    /// The transfers of one call are written together, and calls in about the order in which they ended.
    #[inline]
    pub fn transfer(&mut self, transfer: &Transfer) {
        self.transfers.put(transfer);
    }

    #[inline]
    pub fn sync_call(&mut self, call: &SyncCall) {
        self.sync_calls.put(call);
    }

    /// The changes of one pool of memory are written in the order of their times.
    pub fn memory(&mut self, snapshot: &MemorySnapshot) {
        self.memory.put(snapshot);
    }

    pub fn mark(&mut self, mark: &Mark) {
        let clock = self.clock_of(mark.track);
        self.events.mark(mark, clock);
    }

    pub fn sample(&mut self, sample: &Sample) {
        match &mut self.sums {
            Some(sums) => sums.sample(sample),
            None => self.events.sample(sample),
        }
    }

    pub fn state(&mut self, state: &State) {
        match &mut self.sums {
            Some(sums) => sums.state(state),
            None => self.events.state(state),
        }
    }

    pub fn counter(&mut self, counter: &Counter) {
        self.events.counter(counter);
    }

    pub fn pending_bytes(&self) -> usize {
        self.ended.iter().map(|chunk| chunk.bytes.len()).sum::<usize>()
            + self.events.bytes.len()
            + self.tallied.bytes.len()
            + self.transfers.pending_bytes()
            + self.sync_calls.bytes.len()
            + self.memory.bytes.len()
    }

    /// Ends the chunks that are under way.
    pub(super) fn take_chunks(&mut self) -> Vec<Chunk> {
        self.sums.iter_mut().for_each(|sums| sums.empty_into(&mut self.events));
        let mut chunks = std::mem::take(&mut self.ended);
        chunks.extend([
            take_chunk(ChunkKind::Events, &mut self.events),
            take_chunk(ChunkKind::TalliedSpans, &mut self.tallied),
            self.sync_calls.take_chunk(),
            self.memory.take_chunk(),
        ]);
        chunks.extend(self.transfers.take_chunks());
        chunks
    }

    pub(super) fn encode_open(&mut self, open: impl IntoIterator<Item = Event>) -> Chunk {
        let mut chunk = ChunkEncoder::default();
        for event in open {
            match event {
                Event::Span(span) => chunk.span(&span, self.clock_of(span.track)),
                Event::Mark(mark) => chunk.mark(&mark, self.clock_of(mark.track)),
                Event::Sample(sample) => chunk.sample(&sample),
                Event::State(state) => chunk.state(&state),
                Event::Counter(counter) => chunk.counter(&counter),
            }
        }
        Chunk::new(ChunkKind::OpenSpans, chunk.bytes, chunk.contents)
    }
}
