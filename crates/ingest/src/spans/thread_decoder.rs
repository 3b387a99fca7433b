//! Decoding the records that one thread wrote into its trace ring.

use super::call_tree::Label;
use super::context::{Context, Image, Tables};
use super::fast_path::{FastPath, SharedTally, SpanCache, THROTTLE_CALLS};
use super::function_table::FunctionTable;
use super::launches::Launches;
use super::libraries::wakeups;
use super::open_spans::{Extra, OpenSpan, OpenSpans, SpanKind, to_span};
use super::pytorch::TorchCalls;
use super::wrapped_calls::WrappedCalls;
use crate::input::PythonDecoder;
use crate::memory::{MemoryChange, Origin};
use crate::process::PauseIntervals;
use crate::stacks::CallingStacks;
use taut_recording::{
    Category, Definition, Detail, Mark, RECURSIVE_ATTRIBUTE, StackId, StringId, TrackId, TransferCall,
    XLA_THUNK,
};
use taut_wire::Ticks;
use taut_wire::pytorch::Sequence;
use taut_wire::record::{
    self, KEPT_FRAMES_SHIFT, Message, NAME_SLOTS, Record, Records, Tag, Word, family, measure,
};

const MAX_SAME_WARNINGS: u32 = 4;

/// Why [`ThreadDecoder::decode`] returned.
pub enum Stop {
    End,
    Garbage,
    NewOwner(record::Owner),
    /// The next record refers to one in another ring, which may not have been decoded yet.
    TooEarly,
}

pub struct ThreadDecoder {
    names: Box<[Option<StringId>; NAME_SLOTS]>,
    python: PythonDecoder,
    /// By slot, once its code has been called: its name, or none if the filters leave it out.
    python_names: Vec<Option<Option<StringId>>>,
    calling_stacks: CallingStacks,
    last_stack: Option<StackId>,
    wrapped: WrappedCalls,
    torch: TorchCalls,

    open: OpenSpans,
    cache: SpanCache,
    launches: Launches,
    /// No later word has an earlier time.
    latest: Ticks,
    /// For the event that follows.
    correlation: Option<Word>,
    has_stack: bool,
    measures: Option<[u64; measure::COUNT]>,
}

impl Default for ThreadDecoder {
    fn default() -> Self {
        let (python, python_names, open, cache, launches, latest, correlation, measures) = Default::default();
        Self {
            names: Box::new([None; NAME_SLOTS]),
            python,
            python_names,
            calling_stacks: CallingStacks::default(),
            wrapped: WrappedCalls::default(),
            torch: TorchCalls::default(),
            has_stack: false,
            last_stack: None,
            open,
            cache,
            launches,
            latest,
            correlation,
            measures,
        }
    }
}

impl ThreadDecoder {
    /// Decodes records until the thread's own end. `near` is a time just after all of theirs.
    pub fn decode(
        &mut self,
        records: &mut Records,
        near: Ticks,
        may_wait: bool,
        context: &mut Context,
    ) -> Stop {
        loop {
            let rest = self.take_cached_spans(records.0, near, context);
            records.0 = rest;
            let taken = match records.next() {
                Some(Record::Word(Tag::Sequence, word))
                    if may_wait && self.torch.is_from_other_thread(Sequence::of(word)) =>
                {
                    records.0 = rest;
                    return Stop::TooEarly;
                }
                Some(Record::Word(tag, word)) => self.word(tag, word, near, context),
                Some(Record::Message(Message::Transfer(transfer), _)) => self.wrapped.transfer(transfer),
                Some(Record::Message(Message::Owner(owner), _)) => return Stop::NewOwner(owner),
                Some(Record::Message(message, text)) => self.message(message, text, context),
                Some(Record::Garbage) => None,
                None => return Stop::End,
            };
            if taken.is_none() {
                return Stop::Garbage;
            }
        }
    }

    /// The ring has passed to another thread.
    pub fn forget_thread(&mut self) {
        self.launches = Launches::default();
        self.torch.forget_thread();
        self.wrapped.forget_pending();
        self.cache.forget();
    }

    /// The call tree that the open spans and the cache refer to is gone.
    pub fn forget_call_tree(&mut self) {
        self.open = OpenSpans::default();
        self.torch.forget_thread();
        self.cache.forget();
    }

    pub fn has_open_spans(&self) -> bool {
        !self.open.is_empty()
    }

    /// Innermost first, as if they ended at `ticks`.
    pub fn open_spans(&self, track: TrackId, ticks: Ticks) -> impl Iterator<Item = taut_recording::Span> {
        self.open.open_spans(track, ticks)
    }
    /// Returns the rest.
    fn take_cached_spans<'a>(&mut self, bytes: &'a [u8], near: Ticks, context: &mut Context) -> &'a [u8] {
        let plain_tags =
            [Tag::Begin, Tag::End, Tag::Enter, Tag::Count, Tag::PythonEnter, Tag::Call, Tag::Torch]
                .map(|tag| tag as u8);
        if !bytes.first().is_some_and(|first| plain_tags.contains(&(first & 15)))
            || !self.is_plain(context.pauses())
        {
            return bytes;
        }
        let (track, small_ticks) = (context.owner.track, context.small_ticks());
        let (Image { call_tree, transfers, .. }, Tables { functions, names, .. }) =
            (&mut *context.image, &mut *context.tables);
        let tally = &mut SharedTally { call_tree, functions, transfers, names, track };
        let fast_path = FastPath { open: &mut self.open, tally, near, small_ticks };
        self.cache.take_into(bytes.as_chunks().0, fast_path, track, context.encoder).as_flattened()
    }

    /// Whether the next span needs no more than the fast path does.
    #[inline]
    pub fn is_plain(&self, pauses: &PauseIntervals) -> bool {
        self.measures.is_none()
            && self.correlation.is_none()
            && self.wrapped.is_plain()
            && self.torch.is_plain()
            && !pauses.any_since(self.latest)
    }

    pub fn fast_path_state(&mut self) -> (&SpanCache, &mut OpenSpans) {
        (&self.cache, &mut self.open)
    }

    /// The family, the label and the time of a word that begins a span.
    fn beginning(
        &self,
        word: Word,
        near: Ticks,
        functions: &FunctionTable,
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
            name: context.tables.functions.name(word.id(), context.encoder)?,
            category: Category::Function,
        });
        // A count has no time, so it goes by whether the pause has been heard of.
        if context.pauses().goes_on() {
            return Some(());
        }
        let call_tree = &mut context.image.call_tree;
        let node = if context.tables.functions.cover(word.id()) {
            self.open.top().data.node
        } else {
            let node = self.open.node(label, call_tree);
            call_tree.sums(node).untimed += 1;
            node
        };
        self.cache.learn(word, self.open.top().data.node, family::FUNCTION, label, node);
        Some(())
    }

    fn word(&mut self, tag: Tag, word: Word, near: Ticks, context: &mut Context) -> Option<()> {
        let (owner, ticks) = (context.owner, word.ticks(near));
        match tag {
            Tag::Begin | Tag::Enter | Tag::PythonEnter | Tag::Call | Tag::Torch => {
                self.begin(word, near, context)?
            }
            Tag::End => {
                if word.family() == family::OPERATOR {
                    (0..self.torch.layers_to_end(&self.open))
                        .try_for_each(|_| self.end(family::LAYER, ticks, context))?;
                } else if word.family() == family::GPU_CALL {
                    self.launches.end_call(context);
                }
                self.end(word.family(), ticks, context)?
            }
            Tag::Sequence => self.torch.sequence = Some(Sequence::of(word)),
            Tag::PythonAgain => self.has_stack = true,
            Tag::Count => self.count(word, context)?,
            Tag::Mark | Tag::Progress => {
                let category = if tag == Tag::Mark { Category::Region } else { Category::Progress };
                let name = self.names[usize::from(word.name())]?;
                match context.encoder.keeps_events() {
                    _ if context.pauses().covers(ticks) => {}
                    true => context.encoder.mark(&Mark {
                        track: owner.track,
                        name,
                        category,
                        time: ticks.raw(),
                        detail: None,
                    }),
                    false => context.image.call_tree.add_mark(Label { name, category }, ticks),
                }
            }
            Tag::Attribute => self.wrapped.attribute(word, context)?,
            Tag::Correlate => self.correlation = Some(word),
            Tag::Abandon => self.abandon(ticks, context),
            Tag::PythonFrame | Tag::PythonEntry => self.python.word(tag, word)?,
            Tag::PythonStack => self.end_stack(word, context)?,
        }
        Some(())
    }

    fn begin(&mut self, word: Word, near: Ticks, context: &mut Context) -> Option<()> {
        if word.is(Tag::Enter) {
            context.tables.functions.name(word.id(), context.encoder)?;
        } else if word.is(Tag::PythonEnter) {
            let code = self.python.code(word.id())?;
            let name = || {
                context
                    .tables
                    .functions
                    .wants_python(&code.name, &code.file)
                    .then(|| context.encoder.interner.string(&code.name))
            };
            self.python_names.resize(self.python_names.len().max(word.id() + 1), None);
            self.python_names[word.id()].get_or_insert_with(name);
        }
        let (owner, is_always_so_named) = (context.owner, self.wrapped.is_plain() && self.torch.is_plain());
        let (family, label, start) = if word.is(Tag::Call) {
            (family::WRAPPED, Some(self.wrapped.label(word.id(), context)?), word.wide_ticks(near))
        } else if word.is(Tag::Torch) {
            let (family, label) =
                self.torch.label(word.id(), &self.open, &mut context.tables.torch, context.encoder)?;
            (family, Some(label), word.wide_ticks(near))
        } else {
            self.beginning(word, near, &context.tables.functions)?
        };
        if let Some(sequence) = self.torch.sequence.take() {
            self.note_sequence(sequence, start, context)?;
        }
        let is_hidden = owner.is_helper || context.pauses().covers(start);
        let correlation = self.correlation.take().filter(|_| family == family::GPU_CALL);
        let link = correlation.map(|correlation| {
            let stack = self.launching_stack(context);
            self.launches.add_call((correlation, start, is_hidden), stack, &self.open, context)
        });
        let (label, caller) = (label.filter(|_| !is_hidden), self.open.top().data.node);
        let node = self.open.node(label, &mut context.image.call_tree);
        self.open.begin(family, label, node, start)?;
        self.latest = start;
        if link.is_some() || self.measures.is_some() {
            *self.open.extra()? =
                Extra { detail: Detail { link, attributes: Vec::new() }, measures: self.measures.take() };
        } else if !is_hidden && is_always_so_named {
            self.cache.learn(word, caller, family, label, node);
        }
        Some(())
    }

    fn end_stack(&mut self, word: Word, context: &mut Context) -> Option<()> {
        self.python.word(Tag::PythonStack, word)?;
        let frames = (self.python.take_stack(), (word.value() >> KEPT_FRAMES_SHIFT) as usize);
        self.last_stack = self.calling_stacks.stack(frames, context.python, context.encoder);
        self.has_stack = true;
        Some(())
    }

    fn sent_stack(&mut self) -> Option<StackId> {
        self.last_stack.filter(|_| std::mem::take(&mut self.has_stack))
    }

    fn backward_stack(&self, context: &mut Context) -> Option<StackId> {
        self.torch.backward_stack().map(|forward| context.python.backward_of(forward, context.encoder))
    }

    /// The backward pass goes by the stack of its forward operator, whatever Python runs meanwhile.
    fn launching_stack(&mut self, context: &mut Context) -> Option<StackId> {
        let own = self.sent_stack();
        self.backward_stack(context).or(own)
    }

    fn innermost_layer(&self) -> Option<StringId> {
        self.open.labels().filter(|label| label.category == Category::Layer).last().map(|label| label.name)
    }

    fn note_tensor(&mut self, tensor: record::TorchTensor, context: &mut Context) {
        let (stack, layer) = match tensor.bytes {
            0 => (None, None),
            _ => (self.launching_stack(context), self.innermost_layer()),
        };
        context.memory.add_tensor(context.owner.identity.process, tensor, stack, layer);
    }

    fn note_request(
        &mut self,
        record::GpuRequest { time, address }: record::GpuRequest,
        context: &mut Context,
    ) {
        let origin = Origin { stack: self.backward_stack(context), layer: self.innermost_layer() };
        context.memory.add(time, context.owner.identity.process, MemoryChange::Requested { address, origin });
    }

    fn note_sequence(&mut self, sequence: Sequence, start: Ticks, context: &mut Context) -> Option<()> {
        if sequence.is_backward {
            let Image { origins, call_tree, .. } = &mut *context.image;
            return self.torch.on_backward(
                (sequence, start),
                &mut self.open,
                origins,
                call_tree,
                context.encoder,
            );
        }
        let stack = self.sent_stack();
        self.torch.on_forward(
            (sequence, stack),
            &self.open,
            &mut context.image.origins,
            &context.tables.torch,
        );
        Some(())
    }

    fn end(&mut self, family: u8, ticks: Ticks, context: &mut Context) -> Option<()> {
        let (owner, measures) = (context.owner, self.measures.take());
        self.open.raise(family);
        let (Image { call_tree, ranges, transfers, .. }, encoder) =
            (&mut *context.image, &mut *context.encoder);
        if let Some((ended, Extra { mut detail, measures: before })) =
            self.open.end_in_turn(Some(family), ticks, call_tree)
        {
            if family == family::WRAPPED && !self.wrapped.is_plain() {
                let name = ended.data.label.map_or(StringId(0), |label| label.name);
                let call =
                    TransferCall { track: owner.track, name, start: ended.start.raw(), end: ticks.raw() };
                self.wrapped.end(call, ended.data.label.is_none(), &context.tables.names, transfers);
                let attributes = &mut self.wrapped.attributes;
                let bytes = attributes
                    .first()
                    .filter(|(name, _)| *name == context.tables.names.bytes && ended.data.label.is_some());
                bytes.inspect(|&&(name, bytes)| call_tree.add_attribute(ended.data.node, name, bytes));
                if before.is_none() && !attributes.is_empty() {
                    let span = to_span(&ended, owner.track, ticks, false, detail);
                    span.inspect(|span| encoder.tallied_span_with(span, attributes));
                    attributes.clear();
                    return Some(());
                }
                detail.attributes.append(attributes);
            }
            if let Some((before, after)) = before.zip(measures).filter(|_| ended.data.label.is_some()) {
                let ns = |ticks: Ticks| context.calibration.length_in_ns(ticks) as u64;
                let (mut after, sums) = (after, call_tree.sums(ended.data.node));
                let is_small = sums.count % THROTTLE_CALLS == 0
                    && Some(ns(sums.mean())) < context.tables.functions.small_ns;
                ended
                    .data
                    .label
                    .filter(|label| is_small && label.category == Category::Function)
                    .inspect(|label| context.tables.functions.throttle(label.name));
                // Part of reading the clock lies outside the span.
                let latest = before[measure::CPU_NS].saturating_add(ns(ticks.since(ended.start)));
                after[measure::CPU_NS] = after[measure::CPU_NS].min(latest);
                let used = context.tables.measures.between(before, after, encoder);
                used.iter().for_each(|&(name, value)| call_tree.add_attribute(ended.data.node, name, value));
                detail.attributes.extend(used);
                detail.attributes.extend(
                    call_tree
                        .is_recursive(ended.data.node)
                        .then(|| (encoder.interner.string(RECURSIVE_ATTRIBUTE), 1)),
                );
            }
            to_span(&ended, owner.track, ticks, false, detail).inspect(|span| encoder.tallied_span(span));
        } else if let Some((ended @ OpenSpan { data: SpanKind { label: Some(_), .. }, .. }, extra)) =
            self.open.end_out_of_turn(family, ticks, call_tree)
        {
            self.wrapped.forget_pending();
            let span = to_span(&ended, ranges.track(encoder), ticks, false, extra.detail)?;
            call_tree.write_range(&taut_recording::Span { depth: 0, ..span }, encoder);
        }
        Some(())
    }

    #[inline(never)]
    fn message(&mut self, message: Message, text: &[u8], context: &mut Context) -> Option<()> {
        let owner = context.owner;
        match message {
            Message::Name(name) => {
                self.cache.forget();
                let string = context.encoder.interner.string_from_bytes(text);
                context.tables.thunks.extend(text.starts_with(XLA_THUNK.as_bytes()).then_some(string));
                self.names[usize::from(name.slot)] = Some(string);
            }
            Message::CallName(_)
            | Message::CallSubject(_)
            | Message::NewCommunicator(_)
            | Message::ParallelRegion(_) => self.wrapped.message(message, text, context)?,
            Message::TorchName(name) => {
                self.cache.forget();
                self.torch.define(name, text, &mut context.tables.torch, context.encoder)?
            }
            Message::TorchInputs(inputs) => self.torch.set_inputs(inputs, text),
            Message::TorchTensor(tensor) => self.note_tensor(tensor, context),
            Message::GpuRequest(request) => self.note_request(request, context),
            Message::GpuGraphNode(node) => self.launches.add_graph_node(node, &self.open, context),
            Message::SyncCall(call) => wakeups::decode(call, context),
            Message::Measures(measures) => self.measures = Some(measures.values),
            Message::PythonCode(record::PythonCode { slot, .. })
            | Message::PythonText(record::PythonText { slot, .. }) => {
                if self.python_names.get_mut(slot as usize).and_then(Option::take).is_some() {
                    self.cache.forget();
                }
                self.python.message(message, text)?;
            }
            Message::RangeStart(start) => {
                let name = (!context.pauses().covers(start.ticks))
                    .then(|| context.encoder.interner.string_from_bytes(text));
                let Image { ranges, call_tree, .. } = &mut *context.image;
                ranges.start(start.id, name, start.ticks, call_tree, context.encoder);
                self.launches.add_range(start.id, context);
            }
            Message::RangeStop(stop) => {
                let Image { ranges, call_tree, .. } = &mut *context.image;
                ranges.stop(stop.id, stop.ticks, call_tree, context.encoder);
            }
            Message::ThreadName(record::ThreadName { tid }) => {
                let name = context.encoder.interner.string_from_bytes(text);
                // NVTX takes any number for a thread, and programs often pass one of their own.
                let sibling = context.tasks.threads.get(&tid).filter(|thread| thread.pid == owner.pid);
                context.encoder.interner.note(Definition::ThreadName {
                    thread: sibling.map_or(owner.identity.thread, |thread| thread.id),
                    name,
                });
            }
            Message::Warning(warning) => {
                let given = context.tables.agent_warnings.entry(text.into()).or_default();
                *given += 1;
                if *given <= MAX_SAME_WARNINGS {
                    let (seconds, text) =
                        (context.calibration.seconds_into_run(warning.ticks), String::from_utf8_lossy(text));
                    context
                        .encoder
                        .interner
                        .warn(format!("process {}, at {seconds:.2} s: {text}", owner.pid));
                }
            }
            _ => context.image.gpu.take(message, text, &mut context.tables.devices, context.encoder)?,
        }
        Some(())
    }

    /// Ends every open span, as unfinished.
    pub fn abandon(&mut self, ticks: Ticks, context: &mut Context) {
        let owner = context.owner;
        self.torch.forget_thread();
        let (call_tree, end) = (&mut context.image.call_tree, ticks.max(self.open.top().start));
        while let Some((ended, extra)) = self.open.end_in_turn(None, end, call_tree) {
            if let Some(span) = to_span(&ended, owner.track, end, true, extra.detail) {
                call_tree.sums(ended.data.node).unfinished += 1;
                context.encoder.tallied_span(&span);
            }
        }
    }
}
