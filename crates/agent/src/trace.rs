//! Regions, marks and messages on a thread's trace lane. `begin` and `end` are the hot path.

use crate::channel::{Channel, count_lost_without_ring};
use crate::{arena, system, thread};
use core::cell::Cell;
use core::ffi::{CStr, c_char};
use core::sync::atomic::{AtomicU64, Ordering};
use taut_wire::record::{self, CallKind, Fields, NAME_SLOTS, Tag, Word, family, message_words};
use taut_wire::ring::Lane;

/// Longer names are sent with every event.
const CACHED_NAME_BYTES: usize = 64;

/// A name as the program gave it: a string that may change after the call.
#[derive(Clone, Copy)]
pub struct Name<'a>(&'a c_char);

impl<'a> Name<'a> {
    /// # Safety
    /// `text` is null, or a string that lives for `'a`.
    #[inline(always)]
    pub unsafe fn new(text: *const c_char) -> Self {
        // SAFETY: the caller's promise.
        unsafe { text.as_ref() }.filter(|&&first| first != 0).map_or(Self::from(c"(unnamed)"), Self)
    }

    pub fn bytes(self) -> &'a [u8] {
        // SAFETY: a `Name` starts a string.
        unsafe { CStr::from_ptr(self.0) }.to_bytes()
    }

    /// The address picks the place in the cache; only the text decides whether it is a hit.
    #[inline(always)]
    fn slot(self) -> u8 {
        ((core::ptr::from_ref(self.0) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8
    }
}

impl<'a> From<&'a CStr> for Name<'a> {
    fn from(text: &'a CStr) -> Self {
        // SAFETY: a C string has at least its final zero.
        Self(unsafe { &*text.as_ptr() })
    }
}

pub struct Trace {
    pub channel: Channel,
    is_introduced: Cell<bool>,
    is_helper: Cell<bool>,
    /// Depth inside a region whose beginning was dropped. All of its inside is dropped with it.
    dropped_depth: Cell<u32>,
    /// Open regions of each family, recorded or not.
    depths: [Cell<u32>; family::COUNT as usize],
    /// What the collector takes each name slot for. An empty one matches nothing: names are never empty.
    names: [Cell<[u8; CACHED_NAME_BYTES]>; NAME_SLOTS],
}

impl Trace {
    #[inline(always)]
    fn room(&self, words: u64) -> bool {
        self.channel.has_room(words) || self.make_room(words)
    }

    #[cold]
    fn make_room(&self, words: u64) -> bool {
        if !self.channel.make_room(Lane::Trace, words + message_words::<record::Owner>(0)) {
            return false;
        }
        if !self.is_introduced.replace(true) {
            let (pid, tid, time) = (system::pid(), system::tid(), system::monotonic_ns());
            self.channel
                .put_message(&record::Owner { pid, tid, time, is_helper: self.is_helper.get().into() }, &[]);
        }
        true
    }

    /// Makes room for `words`, and returns a slot that the collector reads as `name`.
    #[inline(always)]
    fn prepare(&self, name: Name, words: u64) -> Option<u8> {
        let slot = name.slot();
        let cached = self.names.get(usize::from(slot))?;
        // SAFETY: both are strings: the last byte of a cached name is always zero.
        let is_known = unsafe { libc::strcmp(cached.as_ptr().cast(), name.0) } == 0;
        (if is_known { self.room(words) } else { self.send_name(name, cached, words) }).then_some(slot)
    }

    #[inline(never)]
    fn send_name(&self, name: Name, cached: &Cell<[u8; CACHED_NAME_BYTES]>, words: u64) -> bool {
        let text = name.bytes();
        if !self.send(&record::Name { slot: name.slot() }, text, words) {
            return false;
        }
        let mut copy = [0; CACHED_NAME_BYTES];
        if text.len() < CACHED_NAME_BYTES {
            copy.iter_mut().zip(text).for_each(|(place, &byte)| *place = byte);
        }
        cached.set(copy);
        true
    }

    fn send<F: Fields>(&self, fields: &F, text: &[u8], words_after: u64) -> bool {
        let text = text.get(..Channel::text_limit()).unwrap_or(text);
        let has_room = self.room(message_words::<F>(text.len()) + words_after);
        if has_room {
            self.channel.put_message(fields, text);
        }
        has_room
    }

    #[inline(always)]
    fn depth(&self, family: u8) -> &Cell<u32> {
        let [first, ..] = &self.depths;
        self.depths.get(usize::from(family % family::COUNT)).unwrap_or(first)
    }

    #[inline(always)]
    fn begin(&self, family: u8, name: Name, correlation: Option<Word>) -> u32 {
        let depth = self.depth(family).replace(self.depth(family).get().wrapping_add(1));
        let write = || {
            let slot = self.prepare(name, 3)?;
            self.channel.reserved.set(self.channel.reserved.get() + 1);
            if let Some(word) = correlation {
                self.channel.put_word(word);
            }
            self.channel.put_word(Word::new(Tag::Begin, family, slot, arena::ticks()));
            Some(())
        };
        if self.dropped_depth.get() > 0 || self.channel.exclusively(write).flatten().is_none() {
            self.dropped_depth.set(self.dropped_depth.get().wrapping_add(1));
            self.channel.count_lost();
        }
        depth
    }

    #[inline(always)]
    fn end(&self, family: u8) -> Option<u32> {
        let depth = self.depth(family).get().checked_sub(1)?;
        self.depth(family).set(depth);
        if let Some(dropped) = self.dropped_depth.get().checked_sub(1) {
            self.dropped_depth.set(dropped);
            return Some(depth);
        }
        self.channel.exclusively(|| {
            if let Some(reserved) = self.channel.reserved.get().checked_sub(1) {
                self.channel.reserved.set(reserved);
                self.channel.put_word(Word::new(Tag::End, family, 0, arena::ticks()));
            }
        });
        Some(depth)
    }

    /// Readies the lane for another thread.
    pub fn disown(&self) {
        if self.channel.reserved.replace(0) > 0 {
            self.channel.put_word(Word::new(Tag::Abandon, 0, 0, arena::ticks()));
        }
        self.depths.iter().for_each(|depth| depth.set(0));
        self.dropped_depth.set(0);
        self.is_introduced.set(false);
        self.is_helper.set(false);
        self.channel.forget_room();
    }

    /// Tells the collector that this thread is Taut's, not the program's.
    pub fn introduce_as_helper(&self) {
        self.is_helper.set(true);
        self.channel.exclusively(|| self.room(1));
    }
}

#[inline(always)]
fn current<'a>() -> Option<&'a Trace> {
    let trace = thread::current().map(|thread| &thread.trace);
    if trace.is_none() {
        count_lost_without_ring();
    }
    trace
}

/// Opens a region, and returns how many of its family were open already.
#[inline(always)]
pub fn begin(family: u8, name: Name) -> u32 {
    current().map_or(0, |trace| trace.begin(family, name, None))
}

pub fn begin_gpu_call(name: Name, kind: CallKind, correlation: u32) {
    let word = Word::new(Tag::Correlate, 0, kind as u8, correlation.into());
    current().map(|trace| trace.begin(family::GPU_CALL, name, Some(word)));
}

/// Closes the family's innermost region, if there is one, and returns how many stay open.
#[inline(always)]
pub fn end(family: u8) -> Option<u32> {
    thread::existing()?.trace.end(family)
}

fn write_or_count(write: impl FnOnce(&Trace) -> bool) {
    if let Some(trace) = current()
        && trace.channel.exclusively(|| write(trace)) != Some(true)
    {
        trace.channel.count_lost();
    }
}

pub fn instant(tag: Tag, name: Name) {
    write_or_count(|trace| {
        let slot = trace.prepare(name, 1);
        slot.map(|slot| trace.channel.put_word(Word::new(tag, 0, slot, arena::ticks()))).is_some()
    });
}

pub fn message(fields: &impl Fields, text: &[u8]) {
    write_or_count(|trace| trace.send(fields, text, 0));
}

pub fn notice(text: &[u8]) {
    message(&record::Notice { ticks: arena::ticks() }, text);
}

pub fn start_range(name: Name) -> u64 {
    static LAST_ID: AtomicU64 = AtomicU64::new(0);
    let id = LAST_ID.fetch_add(1, Ordering::Relaxed) + 1;
    message(&record::RangeStart { id, ticks: arena::ticks() }, name.bytes());
    id
}

pub fn stop_range(id: u64) {
    message(&record::RangeStop { id, ticks: arena::ticks() }, &[]);
}
