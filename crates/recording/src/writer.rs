//! Writing a part.

use crate::chunk::Kind;
use crate::clock::{Clock, SyncPoint};
use crate::codec::{Encoder, SpanRun};
use crate::definition::*;
use crate::event::{Counter, Event, Mark, Sample, Span, State};
use crate::excerpt::Trim;
use crate::fold::Fold;
use crate::secrets::Masking;
use crate::sink::{Chunk, Sink};
use crate::transfer::{Transfer, TransferEncoder};
use rustc_hash::FxHashMap;
use std::fs::File;
use std::io;

const CHUNK_BYTES: usize = 1 << 20;

// What is interned is forgotten past these limits, and then defined again under a new number when it
// recurs. So a writer's memory is bounded however many distinct names and stacks a run has.
const INTERNED_STRING_BYTES: usize = 8 << 20;
const INTERNED_NODES: usize = 400_000;

pub struct Writer {
    sink: Sink,
    masking: Masking,
    definitions: Vec<u8>,
    events: Encoder,
    tallied: Encoder,
    transfers: TransferEncoder,
    fold: Option<Fold>,
    defined: [u32; TABLES],
    track_clocks: Vec<Clock>,
    strings: FxHashMap<Box<str>, StringId>,
    string_bytes: usize,
    has_forgotten_strings: bool,
    stacks: FxHashMap<Stack, StackId>,
    scopes: FxHashMap<Scope, ScopeId>,
}

impl Writer {
    pub fn new(file: File, run: Run) -> io::Result<Self> {
        let mut first = Vec::new();
        let masking = Masking::of(&run);
        masking.apply(Definition::Run(run)).encode(&mut first);
        let mut defined = [0; TABLES];
        for name in ["cpu", "blocked"] {
            Definition::from(Metric { name: name.into(), unit: "ns".into() }).encode(&mut first);
            defined[MetricId::TABLE] += 1;
        }
        Ok(Self {
            sink: Sink::start(file, Chunk::definitions(first))?,
            masking,
            definitions: Vec::new(),
            events: Encoder::default(),
            tallied: Encoder::default(),
            transfers: TransferEncoder::default(),
            fold: None,
            defined,
            track_clocks: Vec::new(),
            strings: FxHashMap::default(),
            string_bytes: 0,
            has_forgotten_strings: false,
            stacks: FxHashMap::default(),
            scopes: FxHashMap::default(),
        })
    }

    pub fn define<E: Entity>(&mut self, entity: E) -> E::Id {
        let definition = entity.into();
        if let Definition::Track(track) = &definition {
            self.track_clocks.push(track.clock);
        }
        self.note(definition);
        self.defined[E::Id::TABLE] += 1;
        E::Id::new(self.defined[E::Id::TABLE] - 1)
    }

    /// Writes a definition that gets no number.
    pub fn note(&mut self, definition: Definition) {
        self.masking.apply(definition).encode(&mut self.definitions);
    }

    pub fn warn(&mut self, text: impl Into<String>) {
        self.note(Definition::Warning(text.into()));
    }

    pub fn lose(&mut self, cause: &str, count: u64) {
        if count > 0 {
            self.note(Definition::Loss { cause: cause.into(), count });
        }
    }

    pub fn string(&mut self, text: &str) -> StringId {
        if let Some(&id) = self.strings.get(text) {
            return id;
        }
        if self.string_bytes > INTERNED_STRING_BYTES {
            self.strings.clear();
            (self.string_bytes, self.has_forgotten_strings) = (0, true);
        }
        let id = self.define(text.to_owned());
        self.string_bytes += text.len() + 48;
        self.strings.insert(text.into(), id);
        id
    }

    /// A command line, quoted as by [`crate::command_line`].
    pub fn command(&mut self, line: &str) -> StringId {
        self.string(&self.masking.command(line))
    }

    pub fn may_have_string(&self, text: &str) -> bool {
        self.has_forgotten_strings || self.strings.contains_key(text)
    }

    /// Bytes that are not UTF-8 become U+FFFD.
    pub fn string_from_bytes(&mut self, bytes: &[u8]) -> StringId {
        self.string(&String::from_utf8_lossy(bytes))
    }

    pub fn stack(&mut self, callers: Option<StackId>, location: LocationId) -> StackId {
        self.intern(Stack { callers, location }, |writer| &mut writer.stacks)
    }

    pub fn scope(&mut self, outer: Option<ScopeId>, region: StringId) -> ScopeId {
        self.intern(Scope { outer, region }, |writer| &mut writer.scopes)
    }

    #[inline]
    fn intern<E: Entity + Copy + Eq + std::hash::Hash>(
        &mut self,
        node: E,
        table: fn(&mut Self) -> &mut FxHashMap<E, E::Id>,
    ) -> E::Id {
        if let Some(&id) = table(self).get(&node) {
            return id;
        }
        if table(self).len() >= INTERNED_NODES {
            table(self).clear();
        }
        let id = self.define(node);
        table(self).insert(node, id);
        id
    }

    pub fn span(&mut self, span: &Span) {
        self.events.span(span, self.track_clocks[span.track.index()]);
    }

    /// Writes a span that the caller adds to the totals of calls. All on its track must be written so.
    pub fn tallied_span(&mut self, span: &Span) {
        if self.keeps_events() {
            self.tallied.span(span, self.track_clocks[span.track.index()]);
        }
    }

    /// As [`Self::tallied_span`], with these in place of its detail.
    #[inline]
    pub fn tallied_span_with(&mut self, span: &Span, attributes: &[(StringId, u64)]) {
        if self.keeps_events() {
            self.tallied.span_with(span, self.track_clocks[span.track.index()], attributes);
        }
    }

    /// Those of one call are written together, and calls in about the order in which they ended.
    #[inline]
    pub fn transfer(&mut self, transfer: &Transfer) {
        self.transfers.put(transfer);
    }

    /// As [`Self::tallied_span`], for many. The caller checks [`Self::keeps_events`].
    #[inline(always)]
    pub fn span_run(&mut self, track: TrackId, write: impl FnOnce(&mut SpanRun)) {
        self.tallied.span_run(track, self.track_clocks[track.index()], write);
    }

    /// From here on, samples and states are summed until each flush, and no tallied span is written.
    pub fn keep_summary_only(&mut self) {
        self.fold = Some(Fold::default());
        self.note(Definition::SummaryOnly);
    }

    pub fn keeps_events(&self) -> bool {
        self.fold.is_none()
    }

    pub fn mark(&mut self, mark: &Mark) {
        self.events.mark(mark, self.track_clocks[mark.track.index()]);
    }

    pub fn sample(&mut self, sample: &Sample) {
        match &mut self.fold {
            Some(fold) => fold.sample(sample),
            None => self.events.sample(sample),
        }
    }

    pub fn state(&mut self, state: &State) {
        match &mut self.fold {
            Some(fold) => fold.state(state),
            None => self.events.state(state),
        }
    }

    pub fn counter(&mut self, counter: &Counter) {
        self.events.counter(counter);
    }

    /// Whether enough has gathered that the caller should [`Self::flush`] soon.
    pub fn is_full(&self) -> bool {
        let events = self.events.bytes.len() + self.tallied.bytes.len() + self.transfers.pending_bytes();
        events + self.definitions.len() >= CHUNK_BYTES
    }

    /// Ends the chunks under way. `open` are the spans and waits that have begun and not ended: readers see them
    /// only if the file stops here.
    pub fn flush(&mut self, now: SyncPoint, open: impl IntoIterator<Item = Event>) {
        self.note(Definition::Sync(now));
        let mut open_spans = Encoder::default();
        for event in open {
            match event {
                Event::Span(span) => open_spans.span(&span, self.track_clocks[span.track.index()]),
                Event::Mark(mark) => open_spans.mark(&mark, self.track_clocks[mark.track.index()]),
                Event::Sample(sample) => open_spans.sample(&sample),
                Event::State(state) => open_spans.state(&state),
                Event::Counter(counter) => open_spans.counter(&counter),
            }
        }
        self.fold.iter_mut().for_each(|fold| fold.empty_into(&mut self.events));
        let chunk = |kind, encoder: &mut Encoder| {
            let Encoder { bytes, contents, .. } = std::mem::take(encoder);
            encoder.bytes.reserve(bytes.len());
            Chunk { kind, bytes, contents }
        };
        let mut batch = vec![
            Chunk::definitions(std::mem::take(&mut self.definitions)),
            chunk(Kind::Events, &mut self.events),
            chunk(Kind::TalliedSpans, &mut self.tallied),
            chunk(Kind::OpenSpans, &mut open_spans),
        ];
        batch.extend(self.transfers.take_chunks());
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
