//! The open spans of one thread.

use super::call_tree::{CallSums, CallTree, Label, NodeId};
use taut_recording::{Detail, MAX_SPAN_DEPTH, Span, TrackId};
use taut_wire::Ticks;
use taut_wire::record::{family, measure};

/// The family of a span that has ended before those inside it, and only holds their place.
const ENDED: u8 = u8::MAX;
/// The family of what lies under all spans.
const ROOT: u8 = u8::MAX - 1;
/// Added to the family of a span that has an entry among the extras.
const HAS_EXTRA: u8 = family::COUNT;

#[derive(Clone, Copy)]
pub struct OpenSpan {
    /// None if it is not recorded: a filter left it out, or the recording was paused.
    pub label: Option<Label>,
    family: u8,
    /// What a span inside it has for its caller and its depth.
    pub node: NodeId,
    inner_depth: u32,
    pub start: Ticks,
    children: Ticks,
}

/// What only some spans have.
#[derive(Default)]
pub struct Extra {
    pub detail: Detail,
    pub measures: Option<[u64; measure::COUNT]>,
}

pub struct OpenSpans {
    /// The innermost, kept apart so that the hot loop can hold it in registers.
    top: OpenSpan,
    outer: Vec<OpenSpan>,
    /// Each with the number of spans under its own.
    extras: Vec<(usize, Extra)>,
}

impl Default for OpenSpans {
    fn default() -> Self {
        let top = OpenSpan {
            label: None,
            family: ROOT,
            node: NodeId::ROOT,
            inner_depth: 0,
            start: Ticks::ZERO,
            children: Ticks::ZERO,
        };
        Self { top, outer: Vec::new(), extras: Vec::new() }
    }
}

impl OpenSpan {
    #[inline(always)]
    pub fn inside(outer: &Self, family: u8, label: Option<Label>, node: NodeId, start: Ticks) -> Self {
        Self {
            label,
            family,
            node,
            inner_depth: outer.inner_depth + u32::from(label.is_some()),
            start,
            children: Ticks::ZERO,
        }
    }

    /// Accounts for a span that has ended directly inside it. `sums` are those of that span's node.
    #[inline(always)]
    pub fn take_in(&mut self, ended: &Self, end: Ticks, sums: &mut CallSums) {
        let inside =
            if ended.label.is_some() { sums.add(ended.start, end, ended.children) } else { ended.children };
        self.children += inside;
    }

    fn is_of(&self, family: u8) -> bool {
        self.family & !HAS_EXTRA == family
    }

    pub fn depth(&self) -> u32 {
        self.inner_depth - 1
    }

    pub fn span(&self, track: TrackId, end: Ticks, is_unfinished: bool, detail: Detail) -> Option<Span> {
        let (Label { name, category }, detail) =
            (self.label?, (detail != Detail::default()).then(|| detail.into()));
        Some(Span {
            track,
            name,
            category,
            start: self.start.raw(),
            end: end.raw(),
            depth: self.depth(),
            is_unfinished,
            detail,
        })
    }
}

impl OpenSpans {
    pub fn top(&self) -> OpenSpan {
        self.top
    }

    pub fn set_top(&mut self, top: OpenSpan) {
        self.top = top;
    }

    /// For a caller that holds the top itself. None if spans are nested too deeply.
    #[inline(always)]
    pub fn push_plain(&mut self, top: &OpenSpan) -> Option<()> {
        (self.outer.len() < MAX_SPAN_DEPTH as usize).then(|| self.outer.push(*top))
    }

    /// For a caller that holds the top itself: the next, if the top is of that family and needs nothing more.
    #[inline(always)]
    pub fn pop_plain(&mut self, top: &OpenSpan, family: u8) -> Option<OpenSpan> {
        self.outer.pop_if(|outer| top.family == family && outer.family != ENDED)
    }

    /// Outermost first.
    fn all(&self) -> impl DoubleEndedIterator<Item = &OpenSpan> {
        self.outer.iter().chain([&self.top])
    }

    /// Of a span that begins now. One that is not recorded has its caller's.
    pub fn node(&self, label: Option<Label>, call_tree: &mut CallTree) -> NodeId {
        let is_recursive = || self.all().rev().any(|open| open.label == label);
        label.map_or(self.top.node, |label| call_tree.node(self.top.node, label, is_recursive))
    }

    /// None if spans are nested too deeply.
    pub fn begin(&mut self, family: u8, label: Option<Label>, node: NodeId, start: Ticks) -> Option<()> {
        self.push_plain(&self.top())?;
        self.top = OpenSpan::inside(&self.top, family, label, node, start);
        Some(())
    }

    /// Of the innermost span. None if there is none.
    pub fn extra(&mut self) -> Option<&mut Extra> {
        if self.top.family < HAS_EXTRA {
            self.top.family |= HAS_EXTRA;
            self.extras.push((self.outer.len(), Extra::default()));
        }
        self.extras.last_mut().filter(|(place, _)| *place == self.outer.len()).map(|(_, extra)| extra)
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
        let ended = std::mem::replace(&mut self.top, self.outer.pop()?);
        self.top.take_in(&ended, end, call_tree.sums(ended.node));
        Some(ended)
    }

    /// Puts the innermost span of that family on top, if only unrecorded ones are in its way, as Python's `__exit__` is.
    #[inline]
    pub fn raise(&mut self, family: u8) {
        let is_in_the_way =
            |open: &OpenSpan| open.label.is_none() && open.family < HAS_EXTRA && !open.is_of(family);
        if is_in_the_way(&self.top)
            && let Some(place) =
                self.outer.iter().rposition(|open| open.family != ENDED).filter(|&place| place > 0)
            && self.outer[place].family == family
        {
            let ended = self.outer.drain(place + 1..).fold(Ticks::ZERO, |sum, open| sum + open.children);
            let (below, span) = (self.outer[place - 1], &mut self.outer[place]);
            span.children += ended + std::mem::take(&mut self.top.children);
            (self.top.node, self.top.inner_depth) = (below.node, below.inner_depth);
            std::mem::swap(span, &mut self.top);
        }
    }

    /// Ends the innermost span, if it is of that family, or with none given, of any.
    pub fn end_in_turn(
        &mut self,
        family: Option<u8>,
        end: Ticks,
        call_tree: &mut CallTree,
    ) -> Option<(OpenSpan, Extra)> {
        family.is_none_or(|family| self.top.is_of(family)).then_some(())?;
        let ended = (self.take_extra(self.outer.len()), self.pop(end, call_tree)?);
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
        let Some(place) = self.outer.iter().rposition(|open| open.is_of(family)) else {
            // While events are dropped, the agent's idea of the families can be off. Then any end will do.
            let (ended, extra) = (self.top, self.take_extra(self.outer.len()));
            self.outer.last()?;
            (self.top.family, self.top.label) = (ENDED, None);
            self.drop_ended(end, call_tree);
            return Some((ended, extra));
        };
        let (ended, extra) = (self.outer[place], self.take_extra(place));
        (self.outer[place].family, self.outer[place].label) = (ENDED, None);
        // Spans that keep overlapping would otherwise pile these up without end.
        if self.outer[place - 1].family == ENDED {
            let removed = self.outer.remove(place);
            self.outer[place - 1].children += removed.children;
            self.extras.iter_mut().rev().take_while(|(at, _)| *at > place).for_each(|(at, _)| *at -= 1);
        }
        Some((ended, extra))
    }

    fn drop_ended(&mut self, end: Ticks, call_tree: &mut CallTree) {
        while self.top.family == ENDED && self.pop(end, call_tree).is_some() {}
    }

    pub fn is_empty(&self) -> bool {
        self.outer.is_empty()
    }

    /// Outermost first.
    pub fn labels(&self) -> impl Iterator<Item = Label> {
        self.all().filter_map(|open| open.label)
    }

    /// Innermost first, as if they ended at `ticks`.
    pub fn open_spans(&self, track: TrackId, ticks: Ticks) -> impl Iterator<Item = Span> {
        let (end, mut extras) = (ticks.max(self.top.start), self.extras.iter().rev().peekable());
        self.all().rev().zip((0..=self.outer.len()).rev()).filter_map(move |(open, place)| {
            let detail = extras.next_if(|(at, _)| *at == place).map(|(_, extra)| extra.detail.clone());
            open.span(track, end, true, detail.unwrap_or_default())
        })
    }
}
