//! The writer of a thread's trace ring. It keeps spans balanced even when the ring is full.
//!
//! The methods that end in `_fast` are the hot path. They do nothing and return `None` unless
//! [`TraceWriter::enable_fast_path`] has found that the next events need no other work.

use super::measures::{self, SpanMeter};
use super::names::{CachedName, Name};
use crate::ring::channel::Channel;
use crate::ring::{arena, identity};
use crate::sys;
use core::cell::Cell;
use taut_wire::record::{self, Fields, NAME_SLOTS, Tag, Word, family, message_words};
use taut_wire::ring::RingKind;
use taut_wire::socket::Ids;
use taut_wire::{Features, Ticks};

#[repr(C)]
pub struct TraceWriter {
    pub channel: Channel,
    is_introduced: Cell<bool>,
    is_helper: Cell<bool>,
    /// The depth inside a region whose beginning was dropped. Everything inside that region is dropped too.
    dropped_depth: Cell<u32>,
    /// Open regions of each family, recorded or not.
    depths: [Cell<u32>; family::COUNT as usize],
    /// The time of an exception or a `longjmp` that no event has followed yet, or 0.
    pub nonlocal_exit: Cell<Ticks>,
    meter: SpanMeter,
    names: [CachedName; NAME_SLOTS],
}

impl TraceWriter {
    /// For assembly that reaches [`Self::depth`].
    pub const fn depth_offset(family: u8) -> usize {
        core::mem::offset_of!(Self, depths) + size_of::<u32>() * family as usize
    }

    #[inline(always)]
    pub fn room(&self, words: u64) -> bool {
        self.channel.has_room(words) || self.make_room(words)
    }

    #[cold]
    fn make_room(&self, words: u64) -> bool {
        if !self.channel.make_room(RingKind::Trace, words + message_words::<record::Owner>(0)) {
            return false;
        }
        if !self.is_introduced.get() {
            let Some(Ids { pid, tid, .. }) = identity::ids() else {
                self.channel.forget_room();
                return false;
            };
            let time = sys::monotonic_ns();
            self.is_introduced.set(true);
            self.channel
                .put_message(&record::Owner { pid, tid, time, is_helper: self.is_helper.get().into() }, &[]);
        }
        true
    }

    /// Makes room for `words`, and returns a name slot that the collector reads as `name`.
    pub fn prepare(&self, name: Name, words: u64) -> Option<u8> {
        let slot = name.slot();
        let known = self.names.get(usize::from(slot))?;
        if known.matches(name) {
            return self.room(words).then_some(slot);
        }
        self.send(&record::Name { slot }, name.bytes(), words).then(|| known.remember(name)).map(|()| slot)
    }

    /// Regions that were recorded and have not ended.
    fn open_regions(&self) -> u64 {
        self.depths
            .iter()
            .fold(0u32, |sum, depth| sum.wrapping_add(depth.get()))
            .saturating_sub(self.dropped_depth.get())
            .into()
    }

    pub fn exclusively<T>(&self, write: impl FnOnce() -> T) -> Option<T> {
        self.channel.exclusively(|| {
            self.channel.reserved.set(self.open_regions());
            write()
        })
    }

    pub fn send<F: Fields>(&self, fields: &F, text: &[u8], words_after: u64) -> bool {
        let text = text.get(..Channel::text_limit()).unwrap_or(text);
        let has_room = self.room(message_words::<F>(text.len()) + words_after);
        if has_room {
            self.channel.put_message(fields, text);
        }
        has_room
    }

    /// For a frequent message that must not be dropped. It leaves the fast path open.
    #[inline(always)]
    pub fn send_or_count_lost(&self, fields: &impl Fields) {
        if !self.channel.put_message_fast(fields) {
            if self.exclusively(|| self.send(fields, &[], 0)) != Some(true) {
                self.channel.count_lost();
            }
            if self.nonlocal_exit.get() == Ticks::ZERO {
                self.enable_fast_path();
            }
        }
    }

    /// Sends a message that is not worth waiting for the collector. Returns whether it was sent.
    #[inline(always)]
    pub fn send_without_waiting(&self, fields: &impl Fields) -> bool {
        self.channel.put_message_fast(fields) || {
            let is_sent = self.exclusively(|| !self.channel.is_backlogged() && self.send(fields, &[], 0));
            if is_sent == Some(true) && self.nonlocal_exit.get() == Ticks::ZERO {
                self.enable_fast_path();
            }
            is_sent == Some(true)
        }
    }

    #[inline(always)]
    pub fn depth(&self, family: u8) -> &Cell<u32> {
        let [first, ..] = &self.depths;
        self.depths.get(usize::from(family % family::COUNT)).unwrap_or(first)
    }

    /// Opens a span in the common case: `known` finds its name, the ring has room, and nothing is being dropped.
    #[inline(always)]
    pub fn open_fast<T>(
        &self,
        family: u8,
        known: impl FnOnce() -> Option<T>,
        word: impl FnOnce(T, Ticks) -> Word,
    ) -> Option<u32> {
        self.channel.put_word_fast(|| {
            let name = known()?;
            let depth = self.depth(family).replace(self.depth(family).get().wrapping_add(1));
            Some((word(name, taut_wire::arch::read_cycle_counter()), depth))
        })
    }

    #[inline(always)]
    pub fn begin_fast(&self, family: u8, name: Name) -> Option<u32> {
        let slot = name.slot();
        let known = || self.names.get(usize::from(slot))?.matches_fast(name).then_some(slot);
        self.open_fast(family, known, |slot, ticks| Word::new(Tag::Begin, family, slot, ticks))
    }

    #[inline(always)]
    pub fn end_fast(&self, family: u8) -> Option<u32> {
        self.channel.put_word_fast(|| {
            let depth = self.depth(family).get().checked_sub(1)?;
            self.depth(family).set(depth);
            self.channel.look_ahead();
            Some((Word::new(Tag::End, family, 0, taut_wire::arch::read_cycle_counter()), depth))
        })
    }

    fn put_measures(&self, words_after: u64) -> bool {
        !measures::are_wanted() || self.send(&self.meter.read(), &[], words_after)
    }

    /// Opens a span if there is room for both of its ends. Call it inside [`Self::exclusively`].
    pub fn put_begin(&self, family: u8, word: impl FnOnce(Ticks) -> Word) -> Option<()> {
        (self.dropped_depth.get() == 0 && self.room(2) && self.put_measures(2)).then_some(())?;
        self.channel.reserved.set(self.channel.reserved.get() + 1);
        self.depth(family).set(self.depth(family).get().wrapping_add(1));
        self.channel.put_word(word(arena::ticks()));
        Some(())
    }

    /// Closes a span that [`Self::put_begin`] opened. Call it inside [`Self::exclusively`].
    pub fn put_end(&self, family: u8, ticks: Ticks) {
        if !self.put_measures(0) {
            self.channel.count_lost();
        }
        self.channel.reserved.set(self.channel.reserved.get().saturating_sub(1));
        self.depth(family).set(self.depth(family).get().saturating_sub(1));
        self.channel.put_word(Word::new(Tag::End, family, 0, ticks));
    }

    /// Lets the next events take the fast path, unless they need work that only the slow path does.
    pub fn enable_fast_path(&self) {
        let is_plain = arena::ticks_are_cycles() && !measures::are_wanted() && !cfg!(feature = "causal");
        if is_plain && self.dropped_depth.get() == 0 && !arena::is_known_to_record(Features::CHOSEN_REGIONS) {
            self.nonlocal_exit.set(Ticks::ZERO);
            self.channel.allow_fast_writes();
        }
    }

    /// Opens a span, or drops it. `prepare` writes the definitions that `word` refers to. Returns how many were open
    /// already.
    pub fn open<T>(
        &self,
        family: u8,
        prepare: impl FnOnce() -> Option<T>,
        word: impl FnOnce(T, Ticks) -> Word,
    ) -> u32 {
        let depth = self.depth(family).get();
        let write = || prepare().and_then(|name| self.put_begin(family, |ticks| word(name, ticks)));
        if self.dropped_depth.get() > 0 || self.exclusively(write).flatten().is_none() {
            self.depth(family).set(depth.wrapping_add(1));
            self.dropped_depth.set(self.dropped_depth.get().wrapping_add(1));
            self.channel.count_lost();
        }
        self.enable_fast_path();
        depth
    }

    /// Closes the family's innermost span, and returns how many stay open.
    pub fn close(&self, family: u8) -> Option<u32> {
        let depth = self.depth(family).get().checked_sub(1)?;
        match self.dropped_depth.get().checked_sub(1) {
            Some(dropped) => self.dropped_depth.set(dropped),
            None => _ = self.exclusively(|| self.put_end(family, arena::ticks())),
        }
        self.depth(family).set(depth);
        Some(depth)
    }

    /// Writes something about the innermost span, unless that span was dropped. `write` returns whether it had room.
    #[inline(never)]
    pub fn add_detail(&self, write: impl FnOnce() -> bool) {
        if self.dropped_depth.get() == 0 && self.exclusively(write) != Some(true) {
            self.channel.count_lost();
        }
        self.enable_fast_path();
    }

    /// Readies the ring for another thread.
    pub fn reset(&self) {
        if self.open_regions() > 0 {
            self.channel.put_word(Word::new(Tag::Abandon, 0, 0, arena::ticks()));
        }
        self.depths.iter().for_each(|depth| depth.set(0));
        self.dropped_depth.set(0);
        self.is_introduced.set(false);
        self.is_helper.set(false);
        self.nonlocal_exit.set(Ticks::ZERO);
        self.meter.reset();
        self.channel.forget_room();
    }

    /// Tells the collector that this thread is Taut's, not the program's.
    pub fn introduce_as_helper(&self) {
        self.is_helper.set(true);
        self.exclusively(|| self.room(1));
    }
}
