//! Perfetto's native trace format. Packets go out in the recording's order; the reader sorts them.

mod callstacks;
mod heaps;
mod messages;
mod profile;
mod proto;
mod stream;
mod tracks;

use crate::export::message::link_id;
use crate::export::{Contents, Cut, Error, Format, Request, Writer};
use profile::Profile;
use proto::{TrackEvent, kind};
use rustc_hash::FxHashMap;
use std::io::Write;
use stream::{MAX_REMEMBERED, Sequence, Stream};
use taut_analysis::job::Links;
use taut_analysis::replay::{Owner, PathStretch, Replay};
use taut_recording::nesting::SpanStack;
use taut_recording::{
    Activity, Catalog, Category, CountedKernel, Detail, Event, GPU_METRIC, Link, Mark, MetricId,
    STACK_ATTRIBUTE, Sample, Span, StackId, StackQuality, State, StringId, ThreadId, TrackKind,
};
use tracks::{TrackGroup, Tracks, UniqueIds};

pub const FORMAT: Format = Format {
    name: "perfetto",
    summary: "The whole timeline, for ui.perfetto.dev",
    writer: Writer::Binary(write),
    contents: Contents::Events { least_bytes: 20 },
    own_options: &[],
};

/// A call that launched more spans than this gets no flows to the rest.
const MAX_FAN_OUT: u32 = 1 << 20;

fn write(request: &Request, output: &mut dyn Write) -> Result<(), Error> {
    request.needs_timeline()?;
    let fan_outs = fan_outs(request)?;
    let (mut stream, mut ids) = (Stream::new(output), UniqueIds::default());
    let mut sequence = stream.sequence(None);
    for caveat in request.caveats() {
        let (track, event) =
            (stream.named_track("Taut: losses and warnings", 0), sequence.named(&caveat, "warning"));
        sequence.slice(track, (0, request.recording.end()), event, &mut stream);
    }
    let (links, path, memory) = (Links::of(request.recording), critical_path(request), request.memory()?);
    let whole_path = (!path.is_empty()).then(|| stream.named_track("Critical path", 0));
    for (index, part) in request.parts() {
        let mut writer = PartWriter {
            category_name: request.category_name,
            catalog: &part.catalog,
            fan_outs: &fan_outs,
            tracks: Tracks::new(&part.catalog, &request.cut, &mut ids, &mut stream),
            sequence: &mut sequence,
            stream: &mut stream,
            profiles: FxHashMap::default(),
            open_spans: part.catalog.tracks.iter().map(|_| SpanStack::default()).collect(),
            states: FxHashMap::default(),
            names: FxHashMap::default(),
        };
        request.read(part, |event| writer.event(event))?;
        request.read_transfers(part, |transfer| writer.message(transfer, index, &links))?;
        writer.heaps(&memory, index);
        request.counted_kernels(&part.catalog).for_each(|counted| writer.counted(counted));
        for (stretch, track) in
            path.iter().filter(|stretch| stretch.part == index).zip(whole_path.into_iter().cycle())
        {
            writer.on_path(stretch, track);
        }
        std::mem::take(&mut writer.states).values().for_each(|state| writer.write_state(state));
    }
    Ok(stream.finish()?)
}

/// The critical path needs all ranks and events, so it is left out under any cut other than by time.
fn critical_path(request: &Request) -> Vec<PathStretch> {
    let window = request.cut.window;
    let is_whole = request.cut == Cut { window, ..Cut::default() };
    is_whole
        .then(|| {
            Replay::is_quick(request.recording, window)
                .then(|| Replay::of(request.recording, window, &|_| ()).ok())?
        })
        .flatten()
        .map(Replay::into_stretches)
        .unwrap_or_default()
}

/// How many spans each call launched, where that is more than one. Every flow must be named at the slice where it
/// starts.
fn fan_outs(request: &Request) -> Result<FxHashMap<u64, u32>, Error> {
    let mut counts = FxHashMap::<u64, u32>::default();
    let quiet = Request { progress: &|_| (), ..request.clone() };
    for (_, part) in request.parts().filter(|(_, part)| !part.catalog.devices.is_empty()) {
        quiet.read(part, |event| {
            if let Event::Span(Span { detail: Some(detail), .. }) = event
                && let Some(Link::Effect { key, index: index @ 1..MAX_FAN_OUT, .. }) = detail.link
            {
                counts.entry(key).and_modify(|count| *count = (*count).max(index + 1)).or_insert(index + 1);
            }
        })?;
    }
    Ok(counts)
}

/// Innermost first.
fn functions(stack: StackId, catalog: &Catalog) -> Vec<&str> {
    catalog.frames(stack).map(|frame| &catalog[frame.function]).collect()
}

struct PartWriter<'a, 'b> {
    catalog: &'a Catalog,
    fan_outs: &'a FxHashMap<u64, u32>,
    tracks: Tracks<'a>,
    sequence: &'a mut Sequence,
    stream: &'a mut Stream<'b>,
    profiles: FxHashMap<MetricId, Profile<'a>>,
    /// By track.
    open_spans: Vec<SpanStack<()>>,
    /// Each thread's latest state, which is held back because the next state may continue it.
    states: FxHashMap<ThreadId, State>,
    category_name: fn(Category) -> &'static str,
    /// The interned ids of each name and category.
    names: FxHashMap<(StringId, Category), (u64, u64)>,
}

impl PartWriter<'_, '_> {
    fn event(&mut self, event: &Event) {
        match event {
            Event::Span(span) => self.span(span),
            Event::Mark(mark) => self.mark(mark),
            Event::State(state) => self.state(state),
            Event::Sample(sample) if sample.metric == MetricId::BLOCKED => self.wait(sample),
            Event::Sample(sample) if self.catalog[sample.metric].name == GPU_METRIC => {}
            Event::Sample(sample) => {
                let new = || Profile::new(self.catalog, sample.metric, self.stream);
                self.profiles.entry(sample.metric).or_insert_with(new).sample(
                    sample,
                    self.tracks.thread(sample.thread),
                    self.stream,
                );
            }
            Event::Counter(counter) => {
                let (track_uuid, double_counter_value) =
                    (self.tracks.counter(counter.series, self.stream), Some(counter.value));
                let event = TrackEvent {
                    kind: kind::COUNTER,
                    track_uuid,
                    double_counter_value,
                    ..Default::default()
                };
                self.sequence.event(counter.time, event, self.stream);
            }
        }
    }

    fn described(&mut self, name: &str, category: Category, detail: Option<&Detail>) -> TrackEvent {
        let attributes = detail.iter().flat_map(|detail| &detail.attributes);
        let annotation = |&(name, value): &(StringId, u64)| match (
            &self.catalog[name],
            self.catalog.stack_numbered(value),
        ) {
            (STACK_ATTRIBUTE, Some(stack)) => {
                self.sequence.text(STACK_ATTRIBUTE, &functions(stack, self.catalog).join("\n"))
            }
            (name, _) => self.sequence.number(name, value),
        };
        let debug_annotations = attributes.map(annotation).collect();
        TrackEvent { debug_annotations, ..self.sequence.named(name, (self.category_name)(category)) }
    }

    fn span(&mut self, span: &Span) {
        if let (None, false, TrackKind::Thread(thread)) =
            (&span.detail, span.is_unfinished, self.catalog[span.track].kind)
            && let Some(&names) = self.names.get(&(span.name, span.category))
        {
            let (track, start) = (self.tracks.thread(thread).uuid, self.start_before_children(span));
            return self.sequence.plain_slice(track, (start, span.end), names, self.stream);
        }
        let mut event = self.described(&self.catalog[span.name], span.category, span.detail.as_deref());
        if self.names.len() == MAX_REMEMBERED {
            self.names.clear();
        }
        self.names.insert((span.name, span.category), (event.name_iid, event.category_iid));
        event.debug_annotations.extend(span.is_unfinished.then(|| self.sequence.number("unfinished", 1)));
        match span.detail.as_ref().and_then(|detail| detail.link) {
            Some(Link::Cause { key }) => {
                event.flow_ids = (0..self.fan_outs.get(&key).copied().unwrap_or(1))
                    .map(|index| link_id((key, index)))
                    .collect();
            }
            Some(Link::Effect { key, index, .. }) => event.terminating_flow_ids = vec![link_id((key, index))],
            None => {}
        }
        let (track, start) = match self.catalog[span.track].kind {
            TrackKind::Thread(thread) => (self.tracks.thread(thread).uuid, self.start_before_children(span)),
            _ => (
                self.tracks.free_track(TrackGroup::Track(span.track), (span.start, span.end), self.stream),
                span.start,
            ),
        };
        // Perfetto drops a flow if it reads the flow's end before its start.
        let link = span.detail.as_ref().and_then(|detail| detail.link);
        let delay = u64::from(matches!(link, Some(Link::Effect { caused_at, .. }) if caused_at == start));
        self.sequence.slice(track, (start + delay, span.end.saturating_add(delay)), event, self.stream);
    }

    /// The start to write for the span, moved just before its first child's if the two are equal. The child is written
    /// first, so Perfetto would otherwise take it for the parent.
    fn start_before_children(&mut self, span: &Span) -> u64 {
        let (open, mut start) = (&mut self.open_spans[span.track.0 as usize], span.start);
        while let Some(children) = open.pop_deeper_than(span.depth) {
            if (start.saturating_sub(u64::from(span.depth) + 64)..=start).contains(&children.start) {
                start = children.start.saturating_sub(1);
            }
        }
        open.parent_at(span.depth, start);
        start
    }

    fn mark(&mut self, mark: &Mark) {
        let event = self.described(&self.catalog[mark.name], mark.category, mark.detail.as_deref());
        let track_uuid = match self.catalog[mark.track].kind {
            TrackKind::Thread(thread) => self.tracks.thread(thread).uuid,
            _ => self.tracks.free_track(TrackGroup::Track(mark.track), (u64::MAX, 0), self.stream),
        };
        self.sequence.event(mark.time, TrackEvent { kind: kind::INSTANT, track_uuid, ..event }, self.stream);
    }

    fn state(&mut self, state: &State) {
        let continues = |before: &&mut State| {
            (before.end, before.activity, before.cpu) == (state.start, state.activity, state.cpu)
        };
        if let Some(before) = self.states.get_mut(&state.thread).filter(continues) {
            before.end = state.end;
        } else if let Some(before) = self.states.insert(state.thread, *state) {
            self.write_state(&before);
        }
    }

    fn write_state(&mut self, state: &State) {
        let mut event = self.sequence.named(state.activity.name(), "thread_state");
        if state.is_estimated {
            event.debug_annotations.push(self.sequence.number("estimated", 1));
        } else if state.activity == Activity::Running {
            event.debug_annotations.push(self.sequence.number("cpu", state.cpu.into()));
        }
        let track =
            self.tracks.free_track(TrackGroup::States(state.thread), (state.start, state.end), self.stream);
        self.sequence.slice(track, (state.start, state.end), event, self.stream);
    }

    /// A blocked stack is written as an instant, since its weight can include other waits than the wait that it ends.
    fn wait(&mut self, sample: &Sample) {
        if sample.quality == StackQuality::Absent {
            return;
        }
        let names = functions(sample.stack, self.catalog);
        let event = TrackEvent {
            kind: kind::INSTANT,
            track_uuid: self.tracks.free_track(TrackGroup::Waits(sample.thread), (u64::MAX, 0), self.stream),
            debug_annotations: vec![
                self.sequence.text("stack", &names.join("\n")),
                self.sequence.number("blocked_ns", sample.weight),
            ],
            ..self.sequence.named(names[0], "blocked")
        };
        self.sequence.event(sample.time.saturating_sub(1), event, self.stream);
    }

    /// Writes a piece of the critical path on the track of the whole path, and again beside its own thread or stream.
    fn on_path(&mut self, stretch: &PathStretch, whole_path: u64) {
        let (mut event, times) =
            (self.sequence.named(stretch.kind.title(), "critical_path"), (stretch.start, stretch.end));
        let place = match stretch.owner {
            Owner::Thread(thread) => {
                format!("{} {}", self.catalog.text(self.catalog[thread].name), self.catalog[thread].tid)
            }
            Owner::Stream(track) => self.catalog.track_name(track),
        };
        event.debug_annotations = vec![
            self.sequence.text("on", &place),
            self.sequence.number("inferred", stretch.is_inferred.into()),
        ];
        let own = self.tracks.free_track(TrackGroup::Path(stretch.owner), times, self.stream);
        [whole_path, own]
            .into_iter()
            .for_each(|track| self.sequence.slice(track, times, event.clone(), self.stream));
    }

    fn counted(&mut self, counted: &CountedKernel) {
        let mut event = self.sequence.named(&self.catalog[counted.kernel], "gpu_counters");
        event.debug_annotations.extend(counted.values.iter().map(|(id, parts)| {
            let (counter, annotation) =
                (&self.catalog[*id], self.sequence.number(&self.catalog[*id].name, 0));
            proto::DebugAnnotation {
                uint_value: None,
                double_value: Some(counter.rule.combine(parts)),
                ..annotation
            }
        }));
        let times = (counted.start, counted.end);
        let track =
            self.tracks.free_track(TrackGroup::Counted(counted.process, counted.device), times, self.stream);
        self.sequence.slice(track, times, event, self.stream);
    }
}
