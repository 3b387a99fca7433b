//! One thread's trace lane. Pairing begins with ends is the collector's hottest loop.

use super::gpu::{Call, Gpu};
use super::{Context, Image};
use crate::arena::Batch;
use crate::clock::Pace;
use crate::tasks::{Identity, Tasks};
use taut_recording::{
    Category, Clock, Definition, Detail, Link, MAX_SPAN_DEPTH, Mark, ScopeId, Span, StringId, Track, TrackId,
    TrackKind, Writer,
};
use taut_wire::record::{self, CallKind, Message, NAME_SLOTS, Record, Records, Tag, Word, family};

/// The family of a region that has ended before those inside it, and only holds their depth.
const ENDED: u8 = u8::MAX;
const MAX_SAME_NOTICES: u32 = 4;
/// GPU work is charged to this many of the ranges that its thread has open.
const MAX_OWN_RANGES: usize = 16;

#[derive(Clone, Copy)]
struct Open {
    name: StringId,
    family: u8,
    start: u64,
    /// The link key of a GPU call, else 0.
    key: u64,
}

#[derive(Clone, Copy)]
struct Owner {
    identity: Identity,
    tid: u32,
    since: u64,
    track: TrackId,
}

pub struct Lane {
    names: Box<[Option<StringId>; NAME_SLOTS]>,
    owner: Option<Owner>,
    open: Vec<Open>,
    own_ranges: Vec<u64>,
    correlation: Option<Word>,
}

impl Default for Lane {
    fn default() -> Self {
        Self {
            names: Box::new([None; NAME_SLOTS]),
            owner: None,
            open: Vec::new(),
            own_ranges: Vec::new(),
            correlation: None,
        }
    }
}

impl Open {
    #[inline(always)]
    fn span(&self, track: TrackId, depth: usize, end: u64, is_unfinished: bool) -> Span {
        let (category, detail) = match self.family {
            family::GPU_CALL => (
                Category::GpuApi,
                Some(Box::new(Detail { link: Some(Link::Cause { key: self.key }), attributes: Vec::new() })),
            ),
            _ => (Category::Region, None),
        };
        Span {
            track,
            name: self.name,
            category,
            start: self.start,
            end,
            depth: depth as u32,
            is_unfinished,
            detail,
        }
    }
}

impl Context<'_> {
    fn image(&mut self, owner: Owner, batch: &Batch) -> (&mut Image, &mut super::gpu::Devices, &mut Writer) {
        let process = owner.identity.process;
        let new = || Image { ranges: Default::default(), gpu: Gpu::new(process) };
        (self.images.entry((process, batch.image)).or_insert_with(new), self.devices, self.writer)
    }
}

impl Lane {
    /// Returns whether the batch was free of garbage.
    pub fn take(&mut self, batch: &Batch, context: &mut Context) -> bool {
        let is_sound = self.take_records(batch, context);
        if let Some(owner) = self.owner.filter(|_| batch.lost > 0) {
            context.image(owner, batch).0.ranges.has_lost_events = true;
        }
        is_sound
    }

    fn take_records(&mut self, batch: &Batch, context: &mut Context) -> bool {
        let mut records = Records(&batch.bytes);
        loop {
            records.0 = self.take_plain_regions(records.0, batch.ticks, context.writer);
            let taken = match records.next() {
                Some(Record::Word(tag, word)) => self.word(tag, word, batch, context),
                Some(Record::Message(message, text)) => self.message(message, text, batch, context),
                Some(Record::Garbage) => None,
                None => return true,
            };
            if taken.is_none() {
                return false;
            }
        }
    }

    /// Takes the records up to the first that is not the start or the timely end of a region.
    #[inline(never)]
    fn take_plain_regions<'a>(&mut self, bytes: &'a [u8], near: u64, writer: &mut Writer) -> &'a [u8] {
        let is_plain =
            |word: Word| word.family() != family::GPU_CALL && (word.is(Tag::Begin) || word.is(Tag::End));
        let first = |words: &[[u8; 8]]| words.first().map(|word| Word(u64::from_le_bytes(*word)));
        let (mut words, Self { open, names, owner, .. }) = (bytes.as_chunks().0, self);
        let Some(owner) = owner.filter(|_| first(words).is_some_and(is_plain)) else { return bytes };
        writer.span_run(owner.track, Category::Region, |run| {
            while let Some(word) = first(words).filter(|&word| is_plain(word)) {
                let (family, ticks, depth) = (word.family(), word.ticks(near), open.len() as u32);
                if word.is(Tag::End) {
                    let uncovers_ended = matches!(open[..], [.., Open { family: ENDED, .. }, _]);
                    let Some(ended) = open.pop_if(|open| open.family == family && !uncovers_ended) else {
                        break;
                    };
                    run.put(ended.name, depth - 1, ended.start, ticks);
                } else {
                    let Some(name) = names[usize::from(word.name())].filter(|_| depth < MAX_SPAN_DEPTH)
                    else {
                        break;
                    };
                    if let Some(end) =
                        first(&words[1..]).filter(|next| next.is(Tag::End) && next.family() == family)
                    {
                        run.put(name, depth, ticks, end.ticks(near));
                        words = &words[1..];
                    } else {
                        open.push(Open { name, family, start: ticks, key: 0 });
                    }
                }
                words = &words[1..];
            }
        });
        words.as_flattened()
    }

    fn word(&mut self, tag: Tag, word: Word, batch: &Batch, context: &mut Context) -> Option<()> {
        let (track, ticks) = (self.owner.as_ref()?.track, word.ticks(batch.ticks));
        let name = self.names[usize::from(word.name())];
        match tag {
            Tag::Begin if self.open.len() < MAX_SPAN_DEPTH as usize => {
                let key = if word.family() == family::GPU_CALL {
                    self.begin_gpu_call(ticks, batch, context)?
                } else {
                    0
                };
                self.open.push(Open { name: name?, family: word.family(), start: ticks, key });
            }
            Tag::Begin => return None,
            Tag::End => match self.open.pop_if(|open| open.family == word.family()) {
                Some(open) => {
                    context.writer.span(&open.span(track, self.open.len(), ticks, false));
                    while self.open.pop_if(|open| open.family == ENDED).is_some() {}
                }
                None => self.end_out_of_turn(word.family(), ticks, batch, context)?,
            },
            Tag::Mark | Tag::Progress => {
                let category = if tag == Tag::Mark { Category::Region } else { Category::Progress };
                context.writer.mark(&Mark { track, name: name?, category, time: ticks, detail: None });
            }
            Tag::Correlate => self.correlation = Some(word),
            Tag::Abandon => self.abandon(ticks, context.writer),
        }
        Some(())
    }

    /// Regions of different libraries or NVTX domains need not nest. One that does not becomes a range.
    #[cold]
    fn end_out_of_turn(
        &mut self,
        family: u8,
        ticks: u64,
        batch: &Batch,
        context: &mut Context,
    ) -> Option<()> {
        let owner = self.owner?;
        // While events are dropped, the agent's idea of the families can be off. Then any end will do.
        let position =
            self.open.iter().rposition(|open| open.family == family).or(self.open.len().checked_sub(1));
        let Some(open) = position.map(|position| &mut self.open[position]) else { return Some(()) };
        let (image, _, writer) = context.image(owner, batch);
        let track = image.ranges.track(owner.identity.process, writer);
        writer.span(&open.span(track, 0, ticks, false));
        open.family = ENDED;
        // Regions that keep overlapping would otherwise pile these up without end.
        if let Some(position) = position.filter(|&at| at > 0 && self.open[at - 1].family == ENDED) {
            self.open.remove(position);
        }
        while self.open.pop_if(|open| open.family == ENDED).is_some() {}
        Some(())
    }

    #[inline(never)]
    fn begin_gpu_call(&mut self, ticks: u64, batch: &Batch, context: &mut Context) -> Option<u64> {
        let (owner, correlation) = (self.owner?, self.correlation.take()?);
        let (image, _, writer) = context.image(owner, batch);
        self.own_ranges.retain(|&id| image.ranges.name_if_open(id).is_some());
        let ranges = self.own_ranges.iter().filter_map(|&id| image.ranges.name_if_open(id));
        let regions = self
            .open
            .iter()
            .filter(|open| ![family::GPU_CALL, ENDED].contains(&open.family))
            .map(|open| open.name);
        let scope =
            ranges.chain(regions).fold(None::<ScopeId>, |outer, region| Some(writer.scope(outer, region)));
        let is_owed_work = correlation.name() == CallKind::Launch as u8;
        Some(image.gpu.call(
            correlation.value() as u32,
            Call { track: owner.track, ticks, scope, is_owed_work, effects: 0 },
        ))
    }

    #[inline(never)]
    fn message(&mut self, message: Message, text: &[u8], batch: &Batch, context: &mut Context) -> Option<()> {
        if let Message::Owner(owner) = message {
            self.change_owner(owner, batch, context);
            return Some(());
        }
        let owner = self.owner?;
        match message {
            Message::Name(name) => {
                self.names[usize::from(name.slot)] = Some(context.writer.string_from_bytes(text))
            }
            Message::RangeStart(start) => {
                let (image, _, writer) = context.image(owner, batch);
                let name = writer.string_from_bytes(text);
                image.ranges.start(owner.identity.process, start.id, name, start.ticks, writer);
                self.own_ranges.retain(|&id| image.ranges.name_if_open(id).is_some());
                self.own_ranges.extend((self.own_ranges.len() < MAX_OWN_RANGES).then_some(start.id));
            }
            Message::RangeStop(stop) => {
                let (image, _, writer) = context.image(owner, batch);
                image.ranges.stop(owner.identity.process, stop.id, stop.ticks, writer);
            }
            Message::ThreadName(record::ThreadName { tid }) => {
                let name = context.writer.string_from_bytes(text);
                // NVTX takes any number for a thread, and programs often pass one of their own.
                let is_sibling =
                    context.tasks.threads.get(&tid).is_some_and(|thread| thread.pid == batch.pid);
                let thread = if is_sibling { context.tasks.threads[&tid].id } else { owner.identity.thread };
                context.writer.note(Definition::ThreadName { thread, name });
            }
            Message::Notice(notice) => {
                let given = context.notices.entry(text.into()).or_default();
                *given += 1;
                if *given <= MAX_SAME_NOTICES {
                    let (seconds, text) =
                        (context.pace.seconds_into_run(notice.ticks), String::from_utf8_lossy(text));
                    context.writer.warn(format!("process {}, at {seconds:.2} s: {text}", batch.pid));
                }
            }
            _ => {
                let (image, devices, writer) = context.image(owner, batch);
                image.gpu.take(message, text, devices, writer)?;
            }
        }
        Some(())
    }

    fn change_owner(&mut self, owner: record::Owner, batch: &Batch, context: &mut Context) {
        self.interrupt(batch.ticks, context.tasks, context.pace, context.writer);
        let identity = context.tasks.identify(batch.pid, owner.tid, owner.time, context.writer);
        if owner.is_helper != 0 {
            context.writer.note(Definition::Helper(identity.thread));
        }
        let track = Track {
            process: identity.process,
            kind: TrackKind::Thread(identity.thread),
            clock: Clock::Ticks,
        };
        self.owner =
            Some(Owner { identity, tid: owner.tid, since: owner.time, track: context.writer.define(track) });
        self.own_ranges.clear();
    }

    /// Innermost first.
    pub fn open_spans(&self, ticks: u64) -> impl Iterator<Item = Span> {
        let end = self.open.last().map_or(ticks, |innermost| ticks.max(innermost.start));
        let open = self.open.iter().enumerate().rev().filter(|(_, open)| open.family != ENDED);
        open.filter_map(move |(depth, open)| Some(open.span(self.owner?.track, depth, end, true)))
    }

    fn abandon(&mut self, ticks: u64, writer: &mut Writer) {
        self.open_spans(ticks).for_each(|span| writer.span(&span));
        self.open.clear();
    }

    /// Ends what is open at the thread's end, or at `ticks` if that is not known.
    pub fn interrupt(&mut self, ticks: u64, tasks: &Tasks, pace: Pace, writer: &mut Writer) {
        let end = self.owner.and_then(|owner| tasks.interruption(owner.tid, owner.identity, owner.since));
        self.abandon(end.map_or(ticks, |end| pace.ticks_at(end)), writer);
    }
}
