//! One thread's trace lane.

use super::gpu::{Call, Launcher};
use super::nest::{Extra, Nest, Open};
use super::plain::{Messages, Plain, Shortcuts, THROTTLE_CALLS};
use super::tally::Label;
use super::wrapped::Wrapped;
use super::{Context, Image};
use crate::functions::Functions;
use crate::python::PythonLane;
use crate::rings::Batch;
use crate::tasks::Identity;
use taut_recording::{
    Category, Clock, Definition, Detail, Link, Mark, ProcessId, RECURSIVE_ATTRIBUTE, ScopeId, StackQuality,
    StringId, Track, TrackId, TrackKind, TransferCall,
};
use taut_wire::Ticks;
use taut_wire::record::{self, CallKind, Message, NAME_SLOTS, Record, Records, Tag, Word, family, measure};

const MAX_SAME_NOTICES: u32 = 4;
/// GPU work is charged to this many of the ranges that its thread has open.
const MAX_OWN_RANGES: usize = 16;

#[derive(Clone, Copy)]
pub struct Owner {
    pub identity: Identity,
    pub image: u32,
    pub pid: u32,
    pub tid: u32,
    since: u64,
    track: TrackId,
    is_helper: bool,
}

pub struct Lane {
    names: Box<[Option<StringId>; NAME_SLOTS]>,
    python: PythonLane,
    /// By slot, once its code has been called: its name, or none if the filters leave it out.
    python_names: Vec<Option<Option<StringId>>>,
    wrapped: Wrapped,
    owner: Option<Owner>,
    nest: Nest,
    shortcuts: Shortcuts,
    own_ranges: Vec<u64>,
    /// No later word has an earlier time.
    latest: Ticks,
    /// For the event that follows.
    correlation: Option<Word>,
    measures: Option<[u64; measure::COUNT]>,
}

impl Default for Lane {
    fn default() -> Self {
        let (python, python_names, owner, nest, shortcuts, own_ranges, latest, correlation, measures) =
            Default::default();
        Self {
            names: Box::new([None; NAME_SLOTS]),
            python,
            python_names,
            wrapped: Wrapped::default(),
            owner,
            nest,
            shortcuts,
            own_ranges,
            latest,
            correlation,
            measures,
        }
    }
}

impl Lane {
    /// Returns whether the batch was free of garbage.
    pub fn take(&mut self, batch: &Batch, context: &mut Context) -> bool {
        let is_sound = self.take_records(batch, context);
        if let Some(owner) = self.owner.filter(|_| batch.lost > 0 || !is_sound) {
            let image = Image::of(owner, context.images);
            image.ranges.has_lost_events |= batch.lost > 0;
            image.transfers.note_loss();
        }
        is_sound
    }

    fn take_records(&mut self, batch: &Batch, context: &mut Context) -> bool {
        let mut records = Records(&batch.bytes);
        loop {
            records.0 = self.take_plain_spans(records.0, batch.ticks, context);
            let taken = match records.next() {
                Some(Record::Word(tag, word)) => self.word(tag, word, batch, context),
                Some(Record::Message(Message::Transfer(transfer), _)) => self.wrapped.transfer(transfer),
                Some(Record::Message(message, text)) => self.message(message, text, batch, context),
                Some(Record::Garbage) => None,
                None => return true,
            };
            if taken.is_none() {
                return false;
            }
        }
    }

    /// Returns the rest.
    fn take_plain_spans<'a>(&mut self, bytes: &'a [u8], near: Ticks, context: &mut Context) -> &'a [u8] {
        let plain_tags =
            [Tag::Begin, Tag::End, Tag::Enter, Tag::Count, Tag::PythonEnter, Tag::Call].map(|tag| tag as u8);
        let is_plain = self.measures.is_none()
            && self.correlation.is_none()
            && self.wrapped.is_plain()
            && bytes.first().is_some_and(|first| plain_tags.contains(&(first & 15)));
        let is_paused =
            |owner: &Owner| context.tasks.pauses.of(owner.identity.process).any_since(self.latest);
        let Some(owner) = self.owner.filter(|owner| is_plain && !is_paused(owner)) else { return bytes };
        let Image { tally, transfers, .. } = Image::of(owner, context.images);
        let plain = Plain {
            nest: &mut self.nest,
            tally,
            messages: Messages { transfers, names: context.names, track: owner.track },
            small_ticks: context
                .functions
                .small_ns
                .map_or(Ticks::ZERO, |ns| context.pace.length_in_ticks(ns)),
            functions: context.functions,
            near,
        };
        let mut words = bytes.as_chunks().0;
        if context.encoder.keeps_events() {
            context.encoder.span_run(owner.track, |run| words = self.shortcuts.take(words, plain, run));
        } else {
            words = self.shortcuts.take(words, plain, &mut ());
        }
        words.as_flattened()
    }

    /// The family, the label and the time of a word that begins a span.
    fn beginning(
        &self,
        word: Word,
        near: Ticks,
        functions: &Functions,
    ) -> Option<(u8, Option<Label>, Ticks)> {
        let label = |name, category| Label { name, category };
        if word.is(Tag::Enter) {
            let name = (*functions.strings.get(word.id())?)?;
            Some((family::FUNCTION, Some(label(name, Category::Function)), word.wide_ticks(near)))
        } else if word.is(Tag::Begin) {
            let category =
                if word.family() == family::GPU_CALL { Category::GpuApi } else { Category::Region };
            Some((
                word.family(),
                Some(label(self.names[usize::from(word.name())]?, category)),
                word.ticks(near),
            ))
        } else {
            let name = self.python_names.get(word.id()).filter(|_| word.is(Tag::PythonEnter)).copied()??;
            Some((family::PYTHON, name.map(|name| label(name, Category::Python)), word.wide_ticks(near)))
        }
    }

    fn count(&mut self, word: Word, context: &mut Context) -> Option<()> {
        let label = Some(Label {
            name: context.functions.name(word.id(), context.encoder)?,
            category: Category::Function,
        });
        // A count has no time, so it goes by whether the pause has been heard of.
        if context.tasks.pauses.of(self.owner?.identity.process).goes_on() {
            return Some(());
        }
        let tally = &mut Image::of(self.owner?, context.images).tally;
        let node = if context.functions.cover(word.id()) {
            self.nest.top().node
        } else {
            let node = self.nest.node(label, tally);
            tally.sums(node).untimed += 1;
            node
        };
        self.shortcuts.learn(word, self.nest.top().node, family::FUNCTION, label, node);
        Some(())
    }

    fn word(&mut self, tag: Tag, word: Word, batch: &Batch, context: &mut Context) -> Option<()> {
        let (owner, ticks) = (self.owner?, word.ticks(batch.ticks));
        match tag {
            Tag::Begin | Tag::Enter | Tag::PythonEnter | Tag::Call => {
                self.begin(word, batch.ticks, context)?
            }
            Tag::End => self.end(word.family(), ticks, context)?,
            Tag::Count => self.count(word, context)?,
            Tag::Mark | Tag::Progress => {
                let category = if tag == Tag::Mark { Category::Region } else { Category::Progress };
                let name = self.names[usize::from(word.name())]?;
                match context.encoder.keeps_events() {
                    _ if context.is_hidden(owner, ticks) => {}
                    true => context.encoder.mark(&Mark {
                        track: owner.track,
                        name,
                        category,
                        time: ticks.raw(),
                        detail: None,
                    }),
                    false => Image::of(owner, context.images).tally.add_mark(Label { name, category }, ticks),
                }
            }
            Tag::Attribute => self.wrapped.attribute(word, context)?,
            Tag::Correlate => self.correlation = Some(word),
            Tag::Abandon => self.abandon(ticks, context),
            Tag::PythonFrame | Tag::PythonEntry | Tag::PythonStack => self.python.word(tag, word)?,
        }
        Some(())
    }

    fn begin(&mut self, word: Word, near: Ticks, context: &mut Context) -> Option<()> {
        if word.is(Tag::Enter) {
            context.functions.name(word.id(), context.encoder)?;
        } else if word.is(Tag::PythonEnter) {
            let code = self.python.code(word.id())?;
            let name = || {
                context
                    .functions
                    .wants_python(&code.name, &code.file)
                    .then(|| context.encoder.interner.string(&code.name))
            };
            self.python_names.resize(self.python_names.len().max(word.id() + 1), None);
            self.python_names[word.id()].get_or_insert_with(name);
        }
        let (owner, is_always_so_named) = (self.owner?, self.wrapped.is_plain());
        let (family, label, start) = match word.is(Tag::Call) {
            true => {
                (family::WRAPPED, Some(self.wrapped.label(word.id(), owner, context)?), word.wide_ticks(near))
            }
            false => self.beginning(word, near, context.functions)?,
        };
        let is_hidden = owner.is_helper || context.is_hidden(owner, start);
        let correlation = self.correlation.take().filter(|_| family == family::GPU_CALL);
        let link =
            correlation.map(|correlation| self.note_gpu_call(owner, correlation, start, is_hidden, context));
        let (label, caller) = (label.filter(|_| !is_hidden), self.nest.top().node);
        let node = self.nest.node(label, &mut Image::of(owner, context.images).tally);
        self.nest.begin(family, label, node, start)?;
        self.latest = start;
        if link.is_some() || self.measures.is_some() {
            *self.nest.extra()? =
                Extra { detail: Detail { link, attributes: Vec::new() }, measures: self.measures.take() };
        } else if !is_hidden && is_always_so_named {
            self.shortcuts.learn(word, caller, family, label, node);
        }
        Some(())
    }

    fn end(&mut self, family: u8, ticks: Ticks, context: &mut Context) -> Option<()> {
        let (owner, measures) = (self.owner?, self.measures.take());
        self.nest.raise(family);
        let (Image { tally, ranges, transfers, .. }, encoder) =
            (Image::of(owner, context.images), &mut *context.encoder);
        if let Some((ended, Extra { mut detail, measures: before })) =
            self.nest.end_in_turn(Some(family), ticks, tally)
        {
            if family == family::WRAPPED && !self.wrapped.is_plain() {
                let name = ended.label.map_or(StringId(0), |label| label.name);
                let call =
                    TransferCall { track: owner.track, name, start: ended.start.raw(), end: ticks.raw() };
                self.wrapped.end(call, ended.label.is_none(), context.names, transfers);
                let attributes = &mut self.wrapped.attributes;
                let bytes = attributes
                    .first()
                    .filter(|(name, _)| *name == context.names.bytes && ended.label.is_some());
                bytes.inspect(|&&(name, bytes)| tally.add_attribute(ended.node, name, bytes));
                if before.is_none() && !attributes.is_empty() {
                    let span = ended.span(owner.track, ticks, false, detail);
                    span.inspect(|span| encoder.tallied_span_with(span, attributes));
                    attributes.clear();
                    return Some(());
                }
                detail.attributes.append(attributes);
            }
            if let Some((before, after)) = before.zip(measures).filter(|_| ended.label.is_some()) {
                let ns = |ticks: Ticks| context.pace.length_in_ns(ticks) as u64;
                let (mut after, sums) = (after, tally.sums(ended.node));
                let is_small =
                    sums.count % THROTTLE_CALLS == 0 && Some(ns(sums.mean())) < context.functions.small_ns;
                ended
                    .label
                    .filter(|label| is_small && label.category == Category::Function)
                    .inspect(|label| context.functions.throttle(label.name));
                // Part of reading the clock lies outside the span.
                let latest = before[measure::CPU_NS].saturating_add(ns(ticks.since(ended.start)));
                after[measure::CPU_NS] = after[measure::CPU_NS].min(latest);
                let used = context.measures.between(before, after, encoder);
                used.iter().for_each(|&(name, value)| tally.add_attribute(ended.node, name, value));
                detail.attributes.extend(used);
                detail.attributes.extend(
                    tally.is_recursive(ended.node).then(|| (encoder.interner.string(RECURSIVE_ATTRIBUTE), 1)),
                );
            }
            ended.span(owner.track, ticks, false, detail).inspect(|span| encoder.tallied_span(span));
        } else if let Some((ended @ Open { label: Some(_), .. }, extra)) =
            self.nest.end_out_of_turn(family, ticks, tally)
        {
            self.wrapped.forget_pending();
            let span = ended.span(ranges.track(encoder), ticks, false, extra.detail)?;
            tally.write_range(&taut_recording::Span { depth: 0, ..span }, encoder);
        }
        Some(())
    }

    fn note_gpu_call(
        &mut self,
        owner: Owner,
        correlation: Word,
        ticks: Ticks,
        is_hidden: bool,
        context: &mut Context,
    ) -> Link {
        let (image, encoder) = (Image::of(owner, context.images), &mut *context.encoder);
        self.own_ranges.retain(|&id| image.ranges.name_if_open(id).is_some());
        let ranges = self.own_ranges.iter().filter_map(|&id| image.ranges.name_if_open(id));
        let spans = self.nest.labels().filter(|label| label.category != Category::GpuApi);
        let labels = ranges.chain(spans.map(|label| label.name));
        let scope = labels.fold(None::<ScopeId>, |outer, region| Some(encoder.interner.scope(outer, region)));
        let own_stack = context
            .python
            .stack(&self.python.take_stack(), encoder)
            .map(|stack| (stack, StackQuality::Whole));
        let backward = || {
            let caller =
                context.python.backward_callers.get(&owner.pid).filter(|_| owner.identity.runs_backward_pass);
            caller.map(|&stack| (stack, StackQuality::Inferred))
        };
        let launcher = own_stack.or_else(backward).map(|(stack, quality)| Launcher {
            thread: owner.identity.thread,
            stack,
            quality,
        });
        let is_counted = correlation.name() == CallKind::Counted as u8;
        let is_owed_work = correlation.name() != CallKind::Other as u8 && !is_hidden;
        let call = Call {
            track: owner.track,
            ticks,
            scope,
            launcher,
            is_hidden,
            is_owed_work,
            is_counted,
            effects: 0,
        };
        Link::Cause { key: image.gpu.call(correlation.value() as u32, call) }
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
                self.shortcuts.forget();
                self.names[usize::from(name.slot)] = Some(context.encoder.interner.string_from_bytes(text))
            }
            Message::CallName(_)
            | Message::CallSubject(_)
            | Message::NewCommunicator(_)
            | Message::ParallelRegion(_) => self.wrapped.message(message, text, owner, context)?,
            Message::Measures(measures) => self.measures = Some(measures.values),
            Message::PythonCode(record::PythonCode { slot, .. })
            | Message::PythonText(record::PythonText { slot, .. }) => {
                if self.python_names.get_mut(slot as usize).and_then(Option::take).is_some() {
                    self.shortcuts.forget();
                }
                self.python.message(message, text)?;
            }
            Message::RangeStart(start) => {
                let name = (!context.is_hidden(owner, start.ticks))
                    .then(|| context.encoder.interner.string_from_bytes(text));
                let Image { ranges, tally, .. } = Image::of(owner, context.images);
                ranges.start(start.id, name, start.ticks, tally, context.encoder);
                self.own_ranges.retain(|&id| ranges.name_if_open(id).is_some());
                self.own_ranges.extend((self.own_ranges.len() < MAX_OWN_RANGES).then_some(start.id));
            }
            Message::RangeStop(stop) => {
                let Image { ranges, tally, .. } = Image::of(owner, context.images);
                ranges.stop(stop.id, stop.ticks, tally, context.encoder);
            }
            Message::ThreadName(record::ThreadName { tid }) => {
                let name = context.encoder.interner.string_from_bytes(text);
                // NVTX takes any number for a thread, and programs often pass one of their own.
                let sibling = context.tasks.threads.get(&tid).filter(|thread| thread.pid == batch.pid);
                context.encoder.interner.note(Definition::ThreadName {
                    thread: sibling.map_or(owner.identity.thread, |thread| thread.id),
                    name,
                });
            }
            Message::Warning(notice) => {
                let given = context.notices.entry(text.into()).or_default();
                *given += 1;
                if *given <= MAX_SAME_NOTICES {
                    let (seconds, text) =
                        (context.pace.seconds_into_run(notice.ticks), String::from_utf8_lossy(text));
                    context
                        .encoder
                        .interner
                        .warn(format!("process {}, at {seconds:.2} s: {text}", batch.pid));
                }
            }
            _ => {
                Image::of(owner, context.images).gpu.take(message, text, context.devices, context.encoder)?
            }
        }
        Some(())
    }

    fn change_owner(&mut self, owner: record::Owner, batch: &Batch, context: &mut Context) {
        self.interrupt(batch.ticks, context);
        let (identity, is_helper) =
            (context.tasks.identify(batch.pid, owner.tid, owner.time, context.encoder), owner.is_helper != 0);
        if is_helper {
            context.encoder.interner.note(Definition::Helper(identity.thread));
        }
        let track = context.encoder.interner.define(Track {
            process: identity.process,
            kind: TrackKind::Thread(identity.thread),
            clock: Clock::Ticks,
        });
        self.owner = Some(Owner {
            identity,
            image: batch.image,
            pid: batch.pid,
            tid: owner.tid,
            since: owner.time,
            track,
            is_helper,
        });
        self.own_ranges.clear();
        self.wrapped.forget_pending();
        self.shortcuts.forget();
    }

    /// Innermost first.
    pub fn open_spans(&self, ticks: Ticks) -> impl Iterator<Item = taut_recording::Span> {
        self.owner.iter().flat_map(move |owner| self.nest.open_spans(owner.track, ticks))
    }

    fn abandon(&mut self, ticks: Ticks, context: &mut Context) {
        let Some(owner) = self.owner.filter(|_| !self.nest.is_empty()) else { return };
        let (tally, end) = (&mut Image::of(owner, context.images).tally, ticks.max(self.nest.top().start));
        while let Some((ended, extra)) = self.nest.end_in_turn(None, end, tally) {
            if let Some(span) = ended.span(owner.track, end, true, extra.detail) {
                tally.sums(ended.node).unfinished += 1;
                context.encoder.tallied_span(&span);
            }
        }
    }

    /// Lets go of its places in that process's tally. A ring that was scribbled on may outlive its owner.
    pub fn forget(&mut self, gone: ProcessId) {
        if self.owner.is_some_and(|owner| owner.identity.process == gone) {
            self.nest = Nest::default();
            self.shortcuts.forget();
        }
    }

    /// Ends what is open at the thread's end, or at `ticks` if that is not known.
    pub fn interrupt(&mut self, ticks: Ticks, context: &mut Context) {
        let end =
            self.owner.and_then(|owner| context.tasks.interruption(owner.tid, owner.identity, owner.since));
        self.abandon(end.map_or(ticks, |end| context.pace.ticks_at(end)), context);
    }
}
