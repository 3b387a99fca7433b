//! The open spans of one thread. Pairing their starts and ends is the collector's hottest loop.

use super::tally::{Label, NodeId, Sums, Tally};
use taut_recording::{Detail, MAX_SPAN_DEPTH, Span, TrackId};
use taut_wire::record::measure;

/// The family of a span that has ended before those inside it, and only holds their place.
const ENDED: u8 = u8::MAX;

#[derive(Clone, Copy)]
pub struct Open {
    /// None if it is not recorded: a filter left it out, or the recording was paused.
    pub label: Option<Label>,
    pub family: u8,
    /// It has an entry among the extras.
    has_extra: bool,
    /// What a span inside it has for its caller and its depth.
    pub node: NodeId,
    inner_depth: u32,
    pub start: u64,
    children: u64,
}

/// What only some spans have.
#[derive(Default)]
pub struct Extra {
    pub detail: Detail,
    pub measures: Option<[u64; measure::COUNT]>,
}

#[derive(Default)]
pub struct Nest {
    open: Vec<Open>,
    /// Each with the place of its span.
    extras: Vec<(usize, Extra)>,
}

impl Open {
    pub fn depth(&self) -> u32 {
        self.inner_depth - 1
    }

    pub fn span(&self, track: TrackId, end: u64, is_unfinished: bool, detail: Detail) -> Option<Span> {
        let (Label { name, category }, detail) =
            (self.label?, (detail != Detail::default()).then(|| detail.into()));
        Some(Span {
            track,
            name,
            category,
            start: self.start,
            end,
            depth: self.depth(),
            is_unfinished,
            detail,
        })
    }
}

impl Nest {
    /// The caller and the depth of a span that begins now.
    #[inline(always)]
    fn inside(&self) -> (NodeId, u32) {
        self.open.last().map_or((NodeId::ROOT, 0), |outer| (outer.node, outer.inner_depth))
    }

    #[inline(always)]
    pub fn node(&self, label: Label, tally: &mut Tally) -> NodeId {
        tally.node(self.inside().0, label, || self.open.iter().rev().any(|open| open.label == Some(label)))
    }

    /// None if spans are nested too deeply.
    #[inline(always)]
    pub fn begin(&mut self, family: u8, label: Option<Label>, start: u64, tally: &mut Tally) -> Option<()> {
        (self.open.len() < MAX_SPAN_DEPTH as usize).then_some(())?;
        let (caller, depth) = self.inside();
        let (node, inner_depth) = label.map_or((caller, depth), |label| (self.node(label, tally), depth + 1));
        self.open.push(Open { label, family, has_extra: false, node, inner_depth, start, children: 0 });
        Some(())
    }

    /// Of the span that has just begun.
    pub fn attach(&mut self, extra: Extra) {
        if let Some(open) = self.open.last_mut() {
            open.has_extra = true;
            self.extras.push((self.open.len() - 1, extra));
        }
    }

    /// Ends the innermost span, if it is of that family and needs nothing more than to be written.
    #[inline(always)]
    pub fn end_plainly<'a>(
        &mut self,
        family: u8,
        end: u64,
        tally: &'a mut Tally,
    ) -> Option<(Open, &'a Sums)> {
        let uncovers_ended = matches!(self.open[..], [.., Open { family: ENDED, .. }, _]);
        let ended = self.open.pop_if(|open| open.family == family && !open.has_extra && !uncovers_ended)?;
        Some((ended, self.account(&ended, end, tally)))
    }

    #[inline(always)]
    fn account<'a>(&mut self, ended: &Open, end: u64, tally: &'a mut Tally) -> &'a mut Sums {
        let sums = tally.sums(ended.node);
        if ended.label.is_some() {
            sums.add(ended.start, end, ended.children);
        }
        if let Some(outer) = self.open.last_mut() {
            outer.children = outer.children.wrapping_add(if ended.label.is_some() {
                end.saturating_sub(ended.start)
            } else {
                ended.children
            });
        }
        sums
    }

    fn take_extra(&mut self, place: usize) -> Extra {
        let position = self
            .extras
            .iter()
            .rposition(|&(at, _)| at <= place)
            .filter(|&position| self.extras[position].0 == place);
        position.map(|position| self.extras.remove(position).1).unwrap_or_default()
    }

    /// Ends the innermost span, if it is of that family, or with none given, of any.
    pub fn end_in_turn(&mut self, family: Option<u8>, end: u64, tally: &mut Tally) -> Option<(Open, Extra)> {
        let ended = self.open.pop_if(|open| family.is_none_or(|family| open.family == family))?;
        let extra = self.take_extra(self.open.len());
        self.account(&ended, end, tally);
        self.drop_ended(end, tally);
        Some((ended, extra))
    }

    /// Spans of different families need not nest. Takes out the innermost of that family, for the caller to
    /// write elsewhere.
    #[cold]
    pub fn end_out_of_turn(&mut self, family: u8, end: u64, tally: &mut Tally) -> Option<(Open, Extra)> {
        // While events are dropped, the agent's idea of the families can be off. Then any end will do.
        let place =
            self.open.iter().rposition(|open| open.family == family).or(self.open.len().checked_sub(1))?;
        let (ended, extra) = (self.open[place], self.take_extra(place));
        (self.open[place].family, self.open[place].label) = (ENDED, None);
        // Spans that keep overlapping would otherwise pile these up without end.
        if place > 0 && self.open[place - 1].family == ENDED {
            self.open[place - 1].children += self.open.remove(place).children;
            self.extras.iter_mut().rev().take_while(|(at, _)| *at > place).for_each(|(at, _)| *at -= 1);
        }
        self.drop_ended(end, tally);
        Some((ended, extra))
    }

    fn drop_ended(&mut self, end: u64, tally: &mut Tally) {
        while let Some(ended) = self.open.pop_if(|open| open.family == ENDED) {
            self.account(&ended, end, tally);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    /// Outermost first.
    pub fn labels(&self) -> impl Iterator<Item = Label> {
        self.open.iter().filter_map(|open| open.label)
    }

    /// No open span ends before the innermost has begun.
    pub fn earliest_end(&self, ticks: u64) -> u64 {
        self.open.last().map_or(ticks, |innermost| ticks.max(innermost.start))
    }

    /// Innermost first, as if they ended at `ticks`.
    pub fn open_spans(&self, track: TrackId, ticks: u64) -> impl Iterator<Item = Span> {
        let (end, mut extras) = (self.earliest_end(ticks), self.extras.iter().rev().peekable());
        self.open.iter().enumerate().rev().filter_map(move |(place, open)| {
            let detail = extras.next_if(|(at, _)| *at == place).map(|(_, extra)| extra.detail.clone());
            open.span(track, end, true, detail.unwrap_or_default())
        })
    }
}
