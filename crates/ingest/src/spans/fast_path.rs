//! The collector's hottest loop: spans that have been seen in the same place before, and carry nothing but times.
//!
//! It must take a call in less time than the program makes one, so it only recognises what the careful path
//! has done before, and leaves all else to that.

use super::call_tree::{CallTree, Label, NodeId};
use super::context::AttributeNames;
use super::function_table::FunctionTable;
use super::open_spans::{OpenSpan, OpenSpans, SpanKind, add_child};
use super::wrapped_calls::describe;
use crate::joins::messages::Transfers;
use taut_recording::{Category, SpanRun, StringId, TrackId, TransferCall};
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

pub struct FastPath<'a> {
    pub open: &'a mut OpenSpans,
    pub call_tree: &'a mut CallTree,
    pub functions: &'a mut FunctionTable,
    /// A time just after those of the words.
    pub near: Ticks,
    /// A function that is shorter on average is throttled.
    pub small_ticks: Ticks,
    pub messages: Messages<'a>,
}

/// What a call needs that sends, receives or completes one thing and has no other inside it, as most do.
pub struct Messages<'a> {
    pub transfers: &'a mut Transfers,
    pub names: &'a AttributeNames,
    pub track: TrackId,
}

impl Messages<'_> {
    /// Returns the call's end and the words after it, if `words` are all that is left of such a call.
    #[inline(never)]
    fn take<'w>(
        &mut self,
        call: &OpenSpan,
        words: &'w [[u8; 8]],
        near: Ticks,
        call_tree: &mut CallTree,
        sink: &mut impl SpanSink,
    ) -> Option<(Ticks, &'w [[u8; 8]])> {
        let (transfer, [end, rest @ ..]) = split_message::<Transfer>(words)? else { return None };
        let label = call.data.label.filter(|_| end[0] == Tag::End as u8 | WRAPPED << 4)?;
        let (start, end) = (call.start, Word(u64::from_le_bytes(*end)).ticks(near));
        let (attributes, count) = describe(&transfer, None, self.names, self.transfers);
        if let Some(&(name, bytes)) =
            attributes[..count].first().filter(|(name, _)| *name == self.names.bytes)
        {
            call_tree.add_attribute(call.data.node, name, bytes);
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
    #[inline(never)]
    pub fn take<'a>(
        &self,
        mut words: &'a [[u8; 8]],
        fast_path: FastPath,
        sink: &mut impl SpanSink,
    ) -> &'a [[u8; 8]] {
        let (Some(seen), generation) = (&self.seen, self.generation) else { return words };
        let FastPath { open, call_tree, functions, near, small_ticks, mut messages } = fast_path;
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
                if word.is(Tag::Count) && functions.cover(word.id()) {
                    words = rest;
                    continue;
                } else if known != key {
                    break;
                } else if word.is(Tag::Count) {
                    call_tree.sums(node).untimed += 1;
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
                        && let Some((end, rest)) = messages.take(&{ begun }, rest, near, call_tree, sink) =>
                    {
                        add_child(&mut top, &begun, end, call_tree.sums(node));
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
            let sums = call_tree.sums(ended.data.node);
            add_child(&mut top, &ended, end, sums);
            if let Some(label) = ended.data.label {
                sink.put(label, ended.depth(), ended.start, end);
                if sums.count % THROTTLE_CALLS == 0
                    && sums.mean() < small_ticks
                    && label.category == Category::Function
                {
                    functions.throttle(label.name);
                }
            }
        }
        open.set_top(top);
        words
    }
}
