//! Events as bytes: a tag, then variable-length integers, with times as differences within a chunk.

use crate::format::chunk::{Contents, Extent};
use crate::model::{
    Activity, Category, Clock, Counter, Detail, Event, Mark, MetricId, Sample, SeriesId, Span, StackId,
    StackQuality, State, StringId, ThreadId, TrackId,
};

mod tag {
    /// Sets the track of the spans and marks that follow.
    pub const TRACK: u8 = 0;
    pub const MARK: u8 = 1;
    pub const SAMPLE: u8 = 2;
    pub const STATE: u8 = 3;
    pub const COUNTER: u8 = 4;
    /// A span's tag has this bit, the two flags below, and its category.
    pub const SPAN: u8 = 0x80;
    pub const UNFINISHED: u8 = 0x40;
    pub const DETAILED: u8 = 0x20;
    pub const CATEGORY: u8 = 0x1f;
}

const QUALITIES: [StackQuality; 4] =
    [StackQuality::Whole, StackQuality::Inferred, StackQuality::Cut, StackQuality::Absent];
const ACTIVITIES: [Activity; 3] = [Activity::Running, Activity::Runnable, Activity::Blocked];

/// What the times that follow are differences from.
#[derive(Default)]
struct Previous {
    track: Option<TrackId>,
    on_track: u64,
    elsewhere: u64,
}

#[derive(Default)]
pub struct ChunkEncoder {
    pub bytes: Vec<u8>,
    pub contents: Contents,
    previous: Previous,
}

#[inline(always)]
pub fn difference(time: u64, previous: &mut u64) -> u64 {
    let signed = time.wrapping_sub(std::mem::replace(previous, time)) as i64;
    ((signed << 1) ^ (signed >> 63)) as u64
}

/// A tag and five numbers, and a byte to spare for [`put_number`].
const LONGEST_EVENT: usize = 1 + 5 * 10 + 1;
/// How postcard starts a detail that has only attributes.
const NO_LINK: u8 = 0;
const STAGE_BYTES: usize = 256;

/// A byte can index it with no check, even for a whole word.
type Stage = [u8; STAGE_BYTES + 8];

/// The bytes of a number below 2^14, and how many they are. Which it is cannot be predicted, so no branch.
#[inline(always)]
fn short_number(number: u64) -> (u64, u8) {
    let is_long = number >= 0x80;
    ((number + (number & !0x7f)) | u64::from(is_long) << 7, 1 + u8::from(is_long))
}

#[inline(always)]
fn put_number(stage: &mut Stage, at: &mut u8, mut number: u64) {
    while number >= 1 << 14 {
        stage[usize::from(*at)] = number as u8 | 0x80;
        (*at, number) = (at.wrapping_add(1), number >> 7);
    }
    let (pair, length) = short_number(number);
    stage[usize::from(*at)] = pair as u8;
    stage[usize::from(at.wrapping_add(1))] = (pair >> 8) as u8;
    *at = at.wrapping_add(length);
}

#[inline(always)]
fn put_event<const N: usize>(stage: &mut Stage, at: &mut u8, tag: u8, numbers: [u64; N]) {
    stage[usize::from(*at)] = tag;
    *at = at.wrapping_add(1);
    for number in numbers {
        put_number(stage, at, number);
    }
}

#[inline(always)]
pub fn put_numbers<const N: usize>(bytes: &mut Vec<u8>, numbers: [u64; N]) {
    for mut number in numbers {
        while number >= 0x80 {
            bytes.push(number as u8 | 0x80);
            number >>= 7;
        }
        bytes.push(number as u8);
    }
}

/// Writes spans of one track that have no detail. It is several times as fast as
/// [`ChunkEncoder::span`], since its state stays in registers.
pub struct SpanRun<'a> {
    encoder: &'a mut ChunkEncoder,
    stage: &'a mut Stage,
    at: u8,
    previous: u64,
    extent: Extent,
    count: u64,
}

impl SpanRun<'_> {
    #[inline(always)]
    pub fn put(&mut self, name: StringId, category: Category, depth: u32, start: u64, end: u64) {
        let (tag, end) = (tag::SPAN | category as u8, end.max(start));
        self.extent.cover(start, end);
        self.count += 1;
        let (name, depth, since, length) =
            (u64::from(name.0), u64::from(depth), difference(end, &mut self.previous), end - start);
        if name | depth << 7 | since | length < 1 << 14 {
            // The usual span fits one word.
            let [(name, first), (since, second), (length, third)] =
                [short_number(name), short_number(since), short_number(length)];
            let rest = depth | (since | length << (8 * second)) << 8;
            let word = u64::from(tag) | (name | rest << (8 * first)) << 8;
            self.stage[usize::from(self.at)..][..8].copy_from_slice(&word.to_le_bytes());
            self.at += 2 + first + second + third;
        } else {
            put_event(self.stage, &mut self.at, tag, [name, depth, since, length]);
        }
        self.make_room();
    }

    /// As [`ChunkEncoder::span_with`].
    #[inline(always)]
    pub fn put_with(
        &mut self,
        name: StringId,
        category: Category,
        depth: u32,
        (start, end): (u64, u64),
        attributes: &[(StringId, u64)],
    ) {
        let (tag, end) = (tag::SPAN | tag::DETAILED | category as u8, end.max(start));
        self.extent.cover(start, end);
        self.count += 1;
        let since = difference(end, &mut self.previous);
        put_event(self.stage, &mut self.at, tag, [name.0.into(), depth.into(), since, end - start]);
        put_event(self.stage, &mut self.at, NO_LINK, [attributes.len() as u64]);
        for &(name, value) in attributes {
            self.make_room();
            [name.0.into(), value]
                .into_iter()
                .for_each(|number| put_number(self.stage, &mut self.at, number));
        }
        self.make_room();
    }

    #[inline(always)]
    fn make_room(&mut self) {
        if usize::from(self.at) >= STAGE_BYTES - LONGEST_EVENT {
            self.encoder.bytes.extend_from_slice(&self.stage[..std::mem::take(&mut self.at).into()]);
        }
    }
}

impl ChunkEncoder {
    #[inline(always)]
    pub fn span_run(&mut self, track: TrackId, clock: Clock, write: impl FnOnce(&mut SpanRun)) {
        let (mut stage, previous) = ([0; size_of::<Stage>()], self.previous.on_track);
        let (length_before, track_before) = (self.bytes.len(), self.previous.track);
        self.enter(track, clock, u64::MAX, 0);
        let mut run = SpanRun {
            encoder: self,
            stage: &mut stage,
            at: 0,
            previous,
            extent: Extent::default(),
            count: 0,
        };
        write(&mut run);
        let SpanRun { at, previous, extent, count, .. } = run;
        if count == 0 {
            self.previous.track = track_before;
            return self.bytes.truncate(length_before);
        }
        self.bytes.extend_from_slice(&stage[..at.into()]);
        self.enter(track, clock, extent.0, extent.1);
        self.previous.on_track = previous;
        self.contents.counts.spans += count;
    }

    #[inline(always)]
    fn put<const N: usize>(&mut self, tag: u8, numbers: [u64; N]) {
        self.bytes.push(tag);
        put_numbers(&mut self.bytes, numbers);
    }

    #[inline(always)]
    fn enter(&mut self, track: TrackId, clock: Clock, start: u64, end: u64) {
        if self.previous.track.replace(track) != Some(track) {
            self.put(tag::TRACK, [track.0.into()]);
        }
        let extent =
            if clock == Clock::Ticks { &mut self.contents.ticks } else { &mut self.contents.nanoseconds };
        extent.cover(start, end);
    }

    #[inline(never)]
    fn put_detail(&mut self, detail: &Detail) {
        postcard::to_io(detail, &mut self.bytes).expect("a vector takes any write");
    }

    #[inline(always)]
    pub fn span(&mut self, span: &Span, clock: Clock) {
        self.bare_span(span, clock, span.detail.is_some());
        if let Some(detail) = &span.detail {
            self.put_detail(detail);
        }
    }

    /// The bytes that postcard makes of a detail with these and no link, in a fraction of the time.
    #[inline(always)]
    pub fn span_with(&mut self, span: &Span, clock: Clock, attributes: &[(StringId, u64)]) {
        self.bare_span(span, clock, true);
        put_numbers(&mut self.bytes, [NO_LINK.into(), attributes.len() as u64]);
        attributes.iter().for_each(|&(name, value)| put_numbers(&mut self.bytes, [name.0.into(), value]));
    }

    #[inline(always)]
    fn bare_span(&mut self, span: &Span, clock: Clock, has_detail: bool) {
        let end = span.end.max(span.start);
        self.enter(span.track, clock, span.start, end);
        self.contents.counts.spans += 1;
        let flags =
            if span.is_unfinished { tag::UNFINISHED } else { 0 } | if has_detail { tag::DETAILED } else { 0 };
        let since = difference(end, &mut self.previous.on_track);
        self.put(
            tag::SPAN | flags | span.category as u8,
            [span.name.0.into(), span.depth.into(), since, end - span.start],
        );
    }

    pub fn mark(&mut self, mark: &Mark, clock: Clock) {
        self.enter(mark.track, clock, mark.time, mark.time);
        self.contents.counts.others += 1;
        let flags = mark.category as u8 | if mark.detail.is_some() { tag::DETAILED } else { 0 };
        let since = difference(mark.time, &mut self.previous.on_track);
        self.put(tag::MARK, [flags.into(), mark.name.0.into(), since]);
        if let Some(detail) = &mark.detail {
            self.put_detail(detail);
        }
    }

    fn advance(&mut self, start: u64, end: u64) -> u64 {
        self.contents.counts.others += 1;
        self.contents.nanoseconds.cover(start, end);
        difference(end, &mut self.previous.elsewhere)
    }

    pub fn sample(&mut self, sample: &Sample) {
        let length = if sample.metric == MetricId::BLOCKED { sample.weight } else { 0 };
        let since = self.advance(sample.time.saturating_sub(length), sample.time);
        let kind = u64::from(sample.metric.0) << 2 | sample.quality as u64;
        self.put(tag::SAMPLE, [sample.thread.0.into(), kind, sample.weight, sample.stack.0.into(), since]);
    }

    pub fn state(&mut self, state: &State) {
        let since = self.advance(state.start, state.end);
        let kind = u64::from(state.cpu) << 3 | u64::from(state.is_estimated) << 2 | state.activity as u64;
        self.put(tag::STATE, [state.thread.0.into(), kind, since, state.end.saturating_sub(state.start)]);
    }

    pub fn counter(&mut self, counter: &Counter) {
        let since = self.advance(counter.time, counter.time);
        // Round numbers have their zeros at the low end, where a varint cannot drop them.
        self.put(tag::COUNTER, [counter.series.0.into(), since, counter.value.to_bits().swap_bytes()]);
    }
}

pub struct ChunkDecoder<'a> {
    bytes: &'a [u8],
    previous: Previous,
}

pub fn blank_event() -> Event {
    let (track, name, category) = (TrackId(0), StringId(0), Category::Region);
    Event::Span(Span {
        track,
        name,
        category,
        start: 0,
        end: 0,
        depth: 0,
        is_unfinished: false,
        detail: None,
    })
}

#[inline(always)]
pub fn undo_difference(coded: u64, previous: &mut u64) -> u64 {
    *previous = previous.wrapping_add((coded >> 1) ^ (coded & 1).wrapping_neg());
    *previous
}

impl<'a> ChunkDecoder<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, previous: Previous::default() }
    }

    pub fn rest(&self) -> &'a [u8] {
        self.bytes
    }

    pub fn is_done(&self) -> bool {
        self.bytes.is_empty()
    }

    #[inline(always)]
    pub fn byte(&mut self) -> Option<u8> {
        self.bytes.split_off_first().copied()
    }

    #[inline(always)]
    pub fn number(&mut self) -> Option<u64> {
        if let [first, second, ..] = *self.bytes
            && first & second < 0x80
        {
            let is_long = first >> 7;
            self.bytes = &self.bytes[1 + usize::from(is_long)..];
            return Some(u64::from(first & 0x7f) | u64::from(second * is_long) << 7);
        }
        self.long_number()
    }

    #[inline(always)]
    fn long_number(&mut self) -> Option<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(number);
            }
        }
        None
    }

    #[inline(always)]
    pub fn small(&mut self) -> Option<u32> {
        self.number()?.try_into().ok()
    }

    #[inline(never)]
    fn detail(&mut self, flags: u8) -> Option<Option<Box<Detail>>> {
        if flags & tag::DETAILED == 0 {
            return Some(None);
        }
        let (detail, rest) = postcard::take_from_bytes(self.bytes).ok()?;
        self.bytes = rest;
        Some(Some(Box::new(detail)))
    }

    fn time(&mut self) -> Option<u64> {
        Some(undo_difference(self.number()?, &mut self.previous.elsewhere))
    }

    /// Replaces `event` with the next one, or returns none if the bytes are not one. Spans are by far the
    /// commonest, and are filled in where they lie.
    #[inline(always)]
    pub fn next_into(&mut self, event: &mut Event) -> Option<()> {
        let mut tag = self.byte()?;
        if tag == tag::TRACK {
            self.previous.track = Some(TrackId(self.small()?));
            tag = self.byte()?;
        }
        if tag & tag::SPAN == 0 {
            *event = self.other_than_span(tag)?;
            return Some(());
        }
        if !matches!(event, Event::Span(Span { detail: None, .. })) {
            *event = blank_event();
        }
        let Event::Span(span) = event else { return None };
        (span.track, span.category) = (self.previous.track?, Category::from_number(tag & tag::CATEGORY)?);
        (span.name, span.depth) = (StringId(self.small()?), self.small()?);
        span.end = undo_difference(self.number()?, &mut self.previous.on_track);
        span.start = span.end.checked_sub(self.number()?)?;
        span.is_unfinished = tag & tag::UNFINISHED != 0;
        if tag & tag::DETAILED != 0 {
            span.detail = self.detail(tag)?;
        }
        Some(())
    }

    #[inline(never)]
    fn other_than_span(&mut self, tag: u8) -> Option<Event> {
        Some(match tag {
            tag::MARK => {
                let flags = self.byte()?;
                Event::Mark(Mark {
                    track: self.previous.track?,
                    category: Category::from_number(flags & tag::CATEGORY)?,
                    name: StringId(self.small()?),
                    time: undo_difference(self.number()?, &mut self.previous.on_track),
                    detail: self.detail(flags)?,
                })
            }
            tag::SAMPLE => {
                let (thread, kind) = (ThreadId(self.small()?), self.small()?);
                Event::Sample(Sample {
                    thread,
                    metric: MetricId(kind >> 2),
                    quality: QUALITIES[kind as usize & 3],
                    weight: self.number()?,
                    stack: StackId(self.small()?),
                    time: self.time()?,
                })
            }
            tag::STATE => {
                let (thread, kind, end) = (ThreadId(self.small()?), self.small()?, self.time()?);
                Event::State(State {
                    thread,
                    start: end.checked_sub(self.number()?)?,
                    end,
                    activity: *ACTIVITIES.get(kind as usize & 3)?,
                    is_estimated: kind & 4 != 0,
                    cpu: kind >> 3,
                })
            }
            tag::COUNTER => Event::Counter(Counter {
                series: SeriesId(self.small()?),
                time: self.time()?,
                value: f64::from_bits(self.number()?.swap_bytes()),
            }),
            _ => return None,
        })
    }
}
