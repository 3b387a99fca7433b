//! Regions, marks and messages on a thread's trace lane. `begin` and `end` are the hot path.

use crate::channel::{Channel, count_lost_without_ring};
use crate::measures::{self, Meter};
use crate::names::Known;
pub use crate::names::Name;
use crate::{arena, identity, switches, system, thread};
use core::cell::Cell;
use core::sync::atomic::{AtomicU64, Ordering};
use taut_wire::Ticks;
use taut_wire::record::{
    self, CallKind, Fields, NAME_SLOTS, Tag, Word, family, message_words, pause_request,
};
use taut_wire::ring::RingKind;
use taut_wire::socket::Ids;

#[repr(C)]
pub struct Trace {
    pub channel: Channel,
    is_introduced: Cell<bool>,
    is_helper: Cell<bool>,
    /// 0 until it is asked for.
    #[cfg(feature = "on-request")]
    tid: Cell<u32>,
    /// Depth inside a region whose beginning was dropped. All of its inside is dropped with it.
    dropped_depth: Cell<u32>,
    /// Open regions of each family, recorded or not.
    depths: [Cell<u32>; family::COUNT as usize],
    /// When an exception or a `longjmp` began that no event has followed yet, or 0.
    pub leap: Cell<Ticks>,
    /// One more than the family of the outermost chosen region that is open, or 0, and that region's depth.
    chosen: Cell<(u8, u32)>,
    meter: Meter,
    names: [Known; NAME_SLOTS],
}

pub const fn depth_offset(family: u8) -> usize {
    core::mem::offset_of!(Trace, depths) + 4 * family as usize
}

impl Trace {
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
            let time = system::monotonic_ns();
            self.is_introduced.set(true);
            self.channel
                .put_message(&record::Owner { pid, tid, time, is_helper: self.is_helper.get().into() }, &[]);
        }
        true
    }

    /// Makes room for `words`, and returns a slot that the collector reads as `name`.
    fn prepare(&self, name: Name, words: u64) -> Option<u8> {
        let slot = name.slot();
        let known = self.names.get(usize::from(slot))?;
        if known.is(name) {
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

    #[inline(always)]
    pub fn depth(&self, family: u8) -> &Cell<u32> {
        let [first, ..] = &self.depths;
        self.depths.get(usize::from(family % family::COUNT)).unwrap_or(first)
    }

    /// The common case in as few instructions as will do: a name that `known` finds, room, and nothing being dropped.
    #[inline(always)]
    pub fn open_quickly<T>(
        &self,
        family: u8,
        known: impl FnOnce() -> Option<T>,
        word: impl FnOnce(T, Ticks) -> Word,
    ) -> Option<u32> {
        self.channel.quickly(|| {
            let name = known()?;
            let depth = self.depth(family).replace(self.depth(family).get().wrapping_add(1));
            Some((word(name, taut_wire::arch::read_cycle_counter()), depth))
        })
    }

    #[inline(always)]
    fn begin_quickly(&self, family: u8, name: Name) -> Option<u32> {
        let slot = name.slot();
        let known = || self.names.get(usize::from(slot))?.is_surely(name).then_some(slot);
        self.open_quickly(family, known, |slot, ticks| Word::new(Tag::Begin, family, slot, ticks))
    }

    #[inline(always)]
    fn end_quickly(&self, family: u8) -> Option<u32> {
        self.channel.quickly(|| {
            let depth = self.depth(family).get().checked_sub(1)?;
            self.depth(family).set(depth);
            self.channel.look_ahead();
            Some((Word::new(Tag::End, family, 0, taut_wire::arch::read_cycle_counter()), depth))
        })
    }

    fn put_measures(&self, words_after: u64) -> bool {
        !measures::are_wanted() || self.send(&self.meter.read(), &[], words_after)
    }

    /// Opens a span if there is room for both of its ends. Call it [`Self::exclusively`].
    pub fn put_begin(&self, family: u8, word: impl FnOnce(Ticks) -> Word) -> Option<()> {
        (self.dropped_depth.get() == 0 && self.room(2) && self.put_measures(2)).then_some(())?;
        self.channel.reserved.set(self.channel.reserved.get() + 1);
        self.depth(family).set(self.depth(family).get().wrapping_add(1));
        self.channel.put_word(word(arena::ticks()));
        Some(())
    }

    /// Closes a span that [`Self::put_begin`] opened. Call it [`Self::exclusively`].
    pub fn put_end(&self, family: u8, ticks: Ticks) {
        if !self.put_measures(0) {
            self.channel.count_lost();
        }
        self.channel.reserved.set(self.channel.reserved.get().saturating_sub(1));
        self.depth(family).set(self.depth(family).get().saturating_sub(1));
        self.channel.put_word(Word::new(Tag::End, family, 0, ticks));
    }

    /// Lets the next events take the quick path, if they need nothing that only the careful one does.
    pub fn hurry(&self) {
        let is_plain = arena::ticks_are_cycles() && !measures::are_wanted() && !cfg!(feature = "causal");
        if is_plain && self.dropped_depth.get() == 0 && !switches::watches_regions() {
            self.leap.set(Ticks::ZERO);
            self.channel.allow_quick_writes();
        }
    }

    /// Opens a span, or drops it. `prepare` writes what its word refers to. Returns how many were open already.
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
        self.hurry();
        depth
    }

    fn begin(&self, family: u8, name: Name, correlation: Option<Word>) -> u32 {
        #[cfg(feature = "causal")]
        crate::causal::note_span(name);
        if self.chosen.get().0 == 0 && switches::is_chosen(name) {
            self.chosen.set((family + 1, self.depth(family).get()));
            switches::send(pause_request::ENTER);
        }
        let prepare = || {
            self.prepare(name, 3)
                .inspect(|_| correlation.into_iter().for_each(|word| self.channel.put_word(word)))
        };
        self.open(family, prepare, |slot, ticks| Word::new(Tag::Begin, family, slot, ticks))
    }

    #[inline(never)]
    fn end(&self, family: u8) -> Option<u32> {
        let depth = self.depth(family).get().checked_sub(1)?;
        match self.dropped_depth.get().checked_sub(1) {
            Some(dropped) => self.dropped_depth.set(dropped),
            None => drop(self.exclusively(|| self.put_end(family, arena::ticks()))),
        }
        self.depth(family).set(depth);
        if self.chosen.get() == (family + 1, depth) {
            self.leave_chosen();
        }
        Some(depth)
    }

    fn leave_chosen(&self) {
        if self.chosen.take().0 != 0 {
            switches::send(pause_request::LEAVE);
        }
    }

    /// Writes something about the innermost span, unless that was dropped. `write` returns whether it had room.
    #[inline(never)]
    pub fn add_detail(&self, write: impl FnOnce() -> bool) {
        if self.dropped_depth.get() == 0 && self.exclusively(write) != Some(true) {
            self.channel.count_lost();
        }
        self.hurry();
    }

    #[cfg(feature = "on-request")]
    pub fn tid(&self) -> u32 {
        if self.tid.get() == 0 {
            self.tid.set(system::tid());
        }
        self.tid.get()
    }

    /// Readies the lane for another thread.
    pub fn disown(&self) {
        if self.open_regions() > 0 {
            self.channel.put_word(Word::new(Tag::Abandon, 0, 0, arena::ticks()));
        }
        self.leave_chosen();
        self.depths.iter().for_each(|depth| depth.set(0));
        self.dropped_depth.set(0);
        self.is_introduced.set(false);
        self.is_helper.set(false);
        #[cfg(feature = "on-request")]
        self.tid.set(0);
        self.leap.set(Ticks::ZERO);
        self.meter.reset();
        self.channel.forget_room();
    }

    /// Tells the collector that this thread is Taut's, not the program's.
    pub fn introduce_as_helper(&self) {
        self.is_helper.set(true);
        self.exclusively(|| self.room(1));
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
    begin_quickly(family, name).unwrap_or_else(|| begin_carefully(family, name))
}

/// Does nothing, and returns none, unless all is ready for it.
#[inline(always)]
pub fn begin_quickly(family: u8, name: Name) -> Option<u32> {
    thread::existing()?.trace.begin_quickly(family, name)
}

#[inline(never)]
fn begin_carefully(family: u8, name: Name) -> u32 {
    current().map_or(0, |trace| trace.begin(family, name, None))
}

pub fn begin_gpu_call(name: Name, kind: CallKind, correlation: u32) {
    let word = Word::with_value(Tag::Correlate, kind as u8, correlation.into());
    current().map(|trace| trace.begin(family::GPU_CALL, name, Some(word)));
}

/// Closes the family's innermost region, if there is one, and returns how many stay open.
#[inline(always)]
pub fn end(family: u8) -> Option<u32> {
    let trace = &thread::existing()?.trace;
    trace.end_quickly(family).or_else(|| trace.end(family))
}

/// Returns whether it was written.
fn write_or_count(write: impl FnOnce(&Trace) -> bool) -> bool {
    let Some(trace) = current() else { return false };
    let is_written = trace.exclusively(|| write(trace)) == Some(true);
    if !is_written {
        trace.channel.count_lost();
    }
    is_written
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
    message(&record::Warning { ticks: arena::ticks() }, text);
}

/// The id of a range whose start was dropped, and counted.
const DROPPED_RANGE: u64 = u64::MAX - 1;

pub fn start_range(name: Name) -> u64 {
    #[cfg(feature = "causal")]
    crate::causal::note_span(name);
    static LAST_ID: AtomicU64 = AtomicU64::new(0);
    let id = LAST_ID.fetch_add(1, Ordering::Relaxed) + 1;
    if start_range_with_id(id, name) { id } else { DROPPED_RANGE }
}

/// Returns whether it was written.
pub fn start_range_with_id(id: u64, name: Name) -> bool {
    switches::on_range_start(id, name);
    let start = record::RangeStart { id, ticks: arena::ticks() };
    let is_written = write_or_count(|trace| trace.send(&start, name.bytes(), 0));
    if !is_written {
        switches::on_range_stop(id);
    }
    is_written
}

pub fn stop_range(id: u64) {
    if id != DROPPED_RANGE {
        message(&record::RangeStop { id, ticks: arena::ticks() }, &[]);
        switches::on_range_stop(id);
    }
}
