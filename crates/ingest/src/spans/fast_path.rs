//! The collector's hottest loop: spans that have been seen in the same place before, and carry nothing but times.
//!
//! It must take a call in less time than the program makes one, so it only recognises what the careful path
//! has done before, and leaves all else to that.

use super::call_tree::{CallSums, CallTree, Label, NodeId};
use super::context::AttributeNames;
use super::function_table::FunctionTable;
use super::open_spans::{OpenSpan, OpenSpans, SpanKind, add_child};
use super::wrapped_calls::describe;
use crate::joins::messages::Transfers;
use taut_recording::{Category, EventEncoder, SpanRun, StringId, TrackId, TransferCall};
use taut_wire::Ticks;
use taut_wire::record::{Tag, Transfer, Word, family::WRAPPED, split_message};

const PLACES: usize = 1024;
/// A function is looked at for throttling each time that it has had this many calls from one place.
pub const THROTTLE_CALLS: u64 = 4096;

#[derive(Clone, Copy)]
struct CacheEntry {
    key: u64,
    node: NodeId,
    label: Option<Label>,
    family: u8,
}

/// What a word that begins a span, or counts a call, has meant under each caller.
#[derive(Default)]
pub struct SpanCache {
    seen: Option<Box<[CacheEntry; PLACES]>>,
    /// Goes up when a slot gets another meaning.
    generation: u64,
}

/// Where spans go, if they are kept.
pub trait SpanSink {
    fn put(&mut self, label: Label, depth: u32, start: Ticks, end: Ticks);
    fn put_with(&mut self, label: Label, depth: u32, times: (Ticks, Ticks), attributes: &[(StringId, u64)]);
}

impl SpanSink for SpanRun<'_> {
    #[inline(always)]
    fn put(&mut self, label: Label, depth: u32, start: Ticks, end: Ticks) {
        SpanRun::put(self, label.name, label.category, depth, start.raw(), end.raw());
    }

    #[inline(always)]
    fn put_with(&mut self, label: Label, depth: u32, times: (Ticks, Ticks), attributes: &[(StringId, u64)]) {
        SpanRun::put_with(
            self,
            label.name,
            label.category,
            depth,
            (times.0.raw(), times.1.raw()),
            attributes,
        );
    }
}

impl SpanSink for () {
    fn put(&mut self, _: Label, _: u32, _: Ticks, _: Ticks) {}
    fn put_with(&mut self, _: Label, _: u32, _: (Ticks, Ticks), _: &[(StringId, u64)]) {}
}

/// Where the fast path adds up its spans.
pub trait Tally {
    fn sums(&mut self, node: NodeId) -> &mut CallSums;
    /// Counts a call, if coverage is what the function is traced for.
    fn cover(&mut self, id: usize) -> bool;
    fn throttle(&mut self, name: StringId);
    /// For a call that sends, receives or completes one thing and has no other inside it, as most do. Returns the call's
    /// end and the words after it, if `words` are all that is left of such a call.
    fn take_message<'w>(
        &mut self,
        call: &OpenSpan,
        words: &'w [[u8; 8]],
        near: Ticks,
        sink: &mut impl SpanSink,
    ) -> Option<(Ticks, &'w [[u8; 8]])>;
}

pub struct FastPath<'a, T> {
    pub open: &'a mut OpenSpans,
    pub tally: &'a mut T,
    /// A time just after those of the words.
    pub near: Ticks,
    /// A function that is shorter on average is throttled.
    pub small_ticks: Ticks,
}

/// The tally of the thread that holds what all rings share.
pub struct SharedTally<'a> {
    pub call_tree: &'a mut CallTree,
    pub functions: &'a mut FunctionTable,
    pub transfers: &'a mut Transfers,
    pub names: &'a AttributeNames,
    pub track: TrackId,
}

impl Tally for SharedTally<'_> {
    #[inline(always)]
    fn sums(&mut self, node: NodeId) -> &mut CallSums {
        self.call_tree.sums(node)
    }

    #[inline(always)]
    fn cover(&mut self, id: usize) -> bool {
        self.functions.cover(id)
    }

    fn throttle(&mut self, name: StringId) {
        self.functions.throttle(name);
    }

    #[inline(never)]
    fn take_message<'w>(
        &mut self,
        call: &OpenSpan,
        words: &'w [[u8; 8]],
        near: Ticks,
        sink: &mut impl SpanSink,
    ) -> Option<(Ticks, &'w [[u8; 8]])> {
        let (transfer, [end, rest @ ..]) = split_message::<Transfer>(words)? else { return None };
        let label = call.data.label.filter(|_| end[0] == Tag::End as u8 | WRAPPED << 4)?;
        let (start, end) = (call.start, Word(u64::from_le_bytes(*end)).ticks(near));
        let (attributes, count) = describe(&transfer, None, self.names, self.transfers);
        if let Some(&(name, bytes)) =
            attributes[..count].first().filter(|(name, _)| *name == self.names.bytes)
        {
            self.call_tree.add_attribute(call.data.node, name, bytes);
        }
        match count {
            0 => sink.put(label, call.depth(), start, end),
            _ => sink.put_with(label, call.depth(), (start, end), &attributes[..count]),
        }
        self.transfers.queue(
            TransferCall { track: self.track, name: label.name, start: start.raw(), end: end.raw() },
            false,
            &[transfer],
        );
        Some((end, rest))
    }
}

#[inline(always)]
fn place(word: Word, caller: NodeId, generation: u64) -> (usize, u64) {
    let meaning = word.0 & if word.is(Tag::Begin) { 0xffff } else { 0xff_ffff };
    let key = meaning | caller.number() << 24 | generation << 42;
    ((key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 54) as usize % PLACES, key)
}

impl SpanCache {
    pub fn learn(&mut self, word: Word, caller: NodeId, family: u8, label: Option<Label>, node: NodeId) {
        let (place, key) = place(word, caller, self.generation);
        let blank = CacheEntry { key: 0, node, label: None, family };
        self.seen.get_or_insert_with(|| Box::new([blank; PLACES]))[place] =
            CacheEntry { key, node, label, family };
    }

    pub fn forget(&mut self) {
        self.generation += 1;
        if self.generation == 1 << 22 {
            *self = Self::default();
        }
    }

    /// Returns the words that it did not take.
    #[inline(always)]
    pub fn take_into<'a>(
        &self,
        mut words: &'a [[u8; 8]],
        fast_path: FastPath<impl Tally>,
        track: TrackId,
        encoder: &mut EventEncoder,
    ) -> &'a [[u8; 8]] {
        if !encoder.keeps_events() {
            return self.take(words, fast_path, &mut ());
        }
        encoder.span_run(track, |run| words = self.take(words, fast_path, run));
        words
    }

    #[inline(never)]
    fn take<'a>(
        &self,
        mut words: &'a [[u8; 8]],
        fast_path: FastPath<impl Tally>,
        sink: &mut impl SpanSink,
    ) -> &'a [[u8; 8]] {
        let (Some(seen), generation) = (&self.seen, self.generation) else { return words };
        let FastPath { open, tally, near, small_ticks } = fast_path;
        let word_of = |bytes: &[u8; 8]| Word(u64::from_le_bytes(*bytes));
        let mut top = open.top();
        while let [word, rest @ ..] = words {
            let word = word_of(word);
            let (ended, end, rest) = if word.is(Tag::End) {
                let Some(outer) = open.pop_fast(&top, word.family()) else { break };
                (std::mem::replace(&mut top, outer), word.ticks(near), rest)
            } else {
                let (place, key) = place(word, top.data.node, generation);
                let CacheEntry { key: known, node, label, family } = seen[place];
                if word.is(Tag::Count) && tally.cover(word.id()) {
                    words = rest;
                    continue;
                } else if known != key {
                    break;
                } else if word.is(Tag::Count) {
                    tally.sums(node).untimed += 1;
                    words = rest;
                    continue;
                }
                let start = if word.is(Tag::Begin) { word.ticks(near) } else { word.wide_ticks(near) };
                let begun = SpanKind { label, family, node }.begin_in(&top, start);
                match rest {
                    [next, rest @ ..] if next[0] == Tag::End as u8 | family << 4 => {
                        (begun, word_of(next).ticks(near), rest)
                    }
                    _ if family == WRAPPED
                        && let Some((end, rest)) = tally.take_message(&{ begun }, rest, near, sink) =>
                    {
                        add_child(&mut top, &begun, end, tally.sums(node));
                        words = rest;
                        continue;
                    }
                    _ if open.push_fast(&top).is_none() => break,
                    _ => {
                        (top, words) = (begun, rest);
                        continue;
                    }
                }
            };
            words = rest;
            let sums = tally.sums(ended.data.node);
            add_child(&mut top, &ended, end, sums);
            if let Some(label) = ended.data.label {
                sink.put(label, ended.depth(), ended.start, end);
                if sums.count % THROTTLE_CALLS == 0
                    && sums.mean() < small_ticks
                    && label.category == Category::Function
                {
                    tally.throttle(label.name);
                }
            }
        }
        open.set_top(top);
        words
    }
}
