//! The open spans of one thread.

use super::call_tree::{CallSums, CallTree, Label, NodeId};
use taut_recording::nesting::{self, SpanStack};
use taut_recording::{Detail, MAX_SPAN_DEPTH, Span, TrackId};
use taut_wire::Ticks;
use taut_wire::record::{family, measure};

/// The family of a span that has ended before those inside it, and only holds their place.
const ENDED: u8 = u8::MAX;
/// The family of what lies under all spans.
const ROOT: u8 = u8::MAX - 1;
/// Added to the family of a span that has an entry among the extras.
const HAS_EXTRA: u8 = family::COUNT;

pub type OpenSpan = nesting::OpenSpan<SpanKind, Ticks>;

#[derive(Clone, Copy)]
pub struct SpanKind {
    /// None if the span is not recorded: a filter left it out, or the recording was paused.
    pub label: Option<Label>,
    pub family: u8,
    /// The caller of any span that begins inside this span.
    pub node: NodeId,
}

/// What only some spans have.
#[derive(Default)]
pub struct Extra {
    pub detail: Detail,
    pub measures: Option<[u64; measure::COUNT]>,
}

pub struct OpenSpans {
    stack: SpanStack<SpanKind, Ticks>,
    /// Each with the number of spans under its own.
    extras: Vec<(usize, Extra)>,
}

impl Default for OpenSpans {
    fn default() -> Self {
        let root = SpanKind { label: None, family: ROOT, node: NodeId::ROOT };
        Self { stack: SpanStack::new(root), extras: Vec::new() }
    }
}

impl SpanKind {
    #[inline(always)]
    pub fn begin_in(self, parent: &OpenSpan, start: Ticks) -> OpenSpan {
        parent.child(start, self.label.is_some(), self)
    }

    fn is_of(&self, family: u8) -> bool {
        self.family & !HAS_EXTRA == family
    }
}

/// Accounts for a span that has ended directly inside `parent`. `sums` are those of the ended span's node.
#[inline(always)]
pub fn add_child(parent: &mut OpenSpan, ended: &OpenSpan, end: Ticks, sums: &mut CallSums) {
    parent.child_time += if ended.data.label.is_some() {
        sums.add(ended.start, end, ended.child_time)
    } else {
        ended.child_time
    };
}

/// None if the span is not recorded.
pub fn to_span(
    open: &OpenSpan,
    track: TrackId,
    end: Ticks,
    is_unfinished: bool,
    detail: Detail,
) -> Option<Span> {
    let (Label { name, category }, detail) =
        (open.data.label?, (detail != Detail::default()).then(|| detail.into()));
    let (start, end, depth) = (open.start.raw(), end.raw(), open.depth());
    Some(Span { track, name, category, start, end, depth, is_unfinished, detail })
}

impl OpenSpans {
    pub fn top(&self) -> OpenSpan {
        self.stack.top
    }

    pub fn set_top(&mut self, top: OpenSpan) {
        self.stack.top = top;
    }

    /// For the fast path, which holds the top itself. None if spans are nested too deeply.
    #[inline(always)]
    pub fn push_fast(&mut self, top: &OpenSpan) -> Option<()> {
        (self.stack.len() < MAX_SPAN_DEPTH as usize).then(|| self.stack.outer.push(*top))
    }

    /// For the fast path: the parent of `top`, if `top` is of that family and has no extras.
    #[inline(always)]
    pub fn pop_fast(&mut self, top: &OpenSpan, family: u8) -> Option<OpenSpan> {
        self.stack.outer.pop_if(|parent| top.data.family == family && parent.data.family != ENDED)
    }

    /// The node of a span that begins now. A span that is not recorded has its caller's node.
    pub fn node(&self, label: Option<Label>, call_tree: &mut CallTree) -> NodeId {
        let is_recursive = || self.stack.iter().rev().any(|open| open.data.label == label);
        label.map_or(self.stack.top.data.node, |label| {
            call_tree.node(self.stack.top.data.node, label, is_recursive)
        })
    }

    /// None if spans are nested too deeply.
    pub fn begin(&mut self, family: u8, label: Option<Label>, node: NodeId, start: Ticks) -> Option<()> {
        let span = SpanKind { label, family, node }.begin_in(&self.stack.top, start);
        (self.stack.len() < MAX_SPAN_DEPTH as usize).then(|| self.stack.push(span))
    }

    /// Of the innermost span. None if there is none.
    pub fn extra(&mut self) -> Option<&mut Extra> {
        if self.stack.top.data.family < HAS_EXTRA {
            self.stack.top.data.family |= HAS_EXTRA;
            self.extras.push((self.stack.outer.len(), Extra::default()));
        }
        self.extras.last_mut().filter(|(place, _)| *place == self.stack.outer.len()).map(|(_, extra)| extra)
    }

    fn take_extra(&mut self, place: usize) -> Extra {
        let position = self
            .extras
            .iter()
            .rposition(|&(at, _)| at <= place)
            .filter(|&position| self.extras[position].0 == place);
        position.map(|position| self.extras.remove(position).1).unwrap_or_default()
    }

    fn pop(&mut self, end: Ticks, call_tree: &mut CallTree) -> Option<OpenSpan> {
        let ended = self.stack.pop()?;
        add_child(&mut self.stack.top, &ended, end, call_tree.sums(ended.data.node));
        Some(ended)
    }

    /// Puts the innermost span of that family on top, if only unrecorded ones are in its way, as Python's `__exit__` is.
    #[inline]
    pub fn raise(&mut self, family: u8) {
        let is_in_the_way = |open: &OpenSpan| {
            open.data.label.is_none() && open.data.family < HAS_EXTRA && !open.data.is_of(family)
        };
        if is_in_the_way(&self.stack.top)
            && let Some(place) =
                self.stack.outer.iter().rposition(|open| open.data.family != ENDED).filter(|&place| place > 0)
            && self.stack.outer[place].data.family == family
        {
            let ended =
                self.stack.outer.drain(place + 1..).fold(Ticks::ZERO, |sum, open| sum + open.child_time);
            let (below, span) = (self.stack.outer[place - 1], &mut self.stack.outer[place]);
            span.child_time += ended + std::mem::take(&mut self.stack.top.child_time);
            (self.stack.top.data.node, self.stack.top.child_depth) = (below.data.node, below.child_depth);
            std::mem::swap(span, &mut self.stack.top);
        }
    }

    /// Ends the innermost span, if it is of that family, or with none given, of any.
    pub fn end_in_turn(
        &mut self,
        family: Option<u8>,
        end: Ticks,
        call_tree: &mut CallTree,
    ) -> Option<(OpenSpan, Extra)> {
        family.is_none_or(|family| self.stack.top.data.is_of(family)).then_some(())?;
        let ended = (self.take_extra(self.stack.outer.len()), self.pop(end, call_tree)?);
        self.drop_ended(end, call_tree);
        Some((ended.1, ended.0))
    }

    /// Spans of different families need not nest. Takes out the innermost of that family, for the caller to
    /// write elsewhere.
    #[cold]
    pub fn end_out_of_turn(
        &mut self,
        family: u8,
        end: Ticks,
        call_tree: &mut CallTree,
    ) -> Option<(OpenSpan, Extra)> {
        let Some(place) = self.stack.outer.iter().rposition(|open| open.data.is_of(family)) else {
            // While events are dropped, the agent's idea of the families can be off. Then any end will do.
            let (ended, extra) = (self.stack.top, self.take_extra(self.stack.outer.len()));
            self.stack.outer.last()?;
            (self.stack.top.data.family, self.stack.top.data.label) = (ENDED, None);
            self.drop_ended(end, call_tree);
            return Some((ended, extra));
        };
        let (ended, extra) = (self.stack.outer[place], self.take_extra(place));
        (self.stack.outer[place].data.family, self.stack.outer[place].data.label) = (ENDED, None);
        // Spans that keep overlapping would otherwise pile these up without end.
        if self.stack.outer[place - 1].data.family == ENDED {
            let removed = self.stack.outer.remove(place);
            self.stack.outer[place - 1].child_time += removed.child_time;
            self.extras.iter_mut().rev().take_while(|(at, _)| *at > place).for_each(|(at, _)| *at -= 1);
        }
        Some((ended, extra))
    }

    fn drop_ended(&mut self, end: Ticks, call_tree: &mut CallTree) {
        while self.stack.top.data.family == ENDED && self.pop(end, call_tree).is_some() {}
    }

    pub fn is_empty(&self) -> bool {
        self.stack.outer.is_empty()
    }

    pub fn len(&self) -> usize {
        self.stack.outer.len()
    }

    /// Of the span that has this many under it.
    pub fn label_at(&self, depth: usize) -> Option<Label> {
        self.stack.iter().nth(depth + 1)?.data.label
    }

    /// Outermost first.
    pub fn labels(&self) -> impl Iterator<Item = Label> {
        self.stack.iter().filter_map(|open| open.data.label)
    }

    /// Innermost first, as if they ended at `ticks`.
    pub fn open_spans(&self, track: TrackId, ticks: Ticks) -> impl Iterator<Item = Span> {
        let (end, mut extras) = (ticks.max(self.stack.top.start), self.extras.iter().rev().peekable());
        self.stack.iter().rev().zip((0..=self.stack.outer.len()).rev()).filter_map(move |(open, place)| {
            let detail = extras.next_if(|(at, _)| *at == place).map(|(_, extra)| extra.detail.clone());
            to_span(open, track, end, true, detail.unwrap_or_default())
        })
    }
}
