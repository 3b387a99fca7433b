//! The span of a wrapped call. Its name is sent once for each thread, and later spans refer to the name by an id.

use crate::features::regions;
use crate::ring::arena;
use crate::thread::{self, CurrentThread, FeatureState, Place};
use core::cell::Cell;
use core::ffi::CStr;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
use taut_wire::Features;
use taut_wire::record::{CallName, CallSubject, Fields, Tag, Word, family::WRAPPED};
use taut_wire::wrapped::{Attribute, BlockingCall, CALL_IDS, Source};

/// The name and source of a wrapped function.
pub struct Label {
    pub name: &'static CStr,
    source: Source,
    /// 0 until the label's first use.
    id: AtomicU32,
}

/// For each label id, whether the label has been sent on this thread's ring.
struct SentLabels([Cell<bool>; CALL_IDS]);

/// What a span's name says beyond its label.
#[derive(Clone, Copy)]
pub enum About<'a> {
    Nothing,
    Code(usize),
    Text(&'a [u8]),
}

/// An open span on this thread. A call that never returns leaves it open until the thread ends.
#[derive(Clone, Copy)]
pub struct Span(CurrentThread);

// SAFETY: all zero is valid, every field is in a cell, and no other type has this place.
unsafe impl FeatureState for SentLabels {
    const PLACE: Place = Place::CALL_LABELS;
}

/// This thread's state, if that feature is being recorded.
#[inline(always)]
pub fn recording(feature: Features) -> Option<CurrentThread> {
    arena::records(feature).then(thread::current_or_count_lost)?
}

impl Label {
    pub const fn new(source: Source, name: &'static CStr) -> Self {
        Self { name, source, id: AtomicU32::new(0) }
    }

    #[inline(always)]
    pub fn begin(&self, thread: CurrentThread) -> Span {
        let id = self.id.load(Relaxed);
        let known = || thread.feature::<SentLabels>().0.get(id as usize)?.get().then_some(id);
        match thread.trace.open_fast(WRAPPED, known, |id, ticks| Word::wide_at(Tag::Call, id, ticks)) {
            Some(_) => Span(thread),
            None => self.begin_about(thread, About::Nothing),
        }
    }

    #[inline(never)]
    pub fn begin_about(&self, thread: CurrentThread, about: About) -> Span {
        #[cfg(feature = "causal")]
        crate::features::causal::note_span(self.name.into());
        let (trace, id) = (&thread.trace, self.id());
        let prepare = || {
            let is_sent = thread.feature::<SentLabels>().0.get(id as usize)?;
            let name = CallName { id, source: self.source };
            is_sent.set(is_sent.get() || trace.send(&name, self.name.to_bytes(), 0));
            let has_room = is_sent.get()
                && match about {
                    About::Nothing => true,
                    About::Text(text) => trace.send(&CallSubject { id }, text, 2),
                    About::Code(address) => {
                        let place = attribute(Attribute::CodeAddress, address as u64);
                        trace.room(3).then(|| trace.channel.put_word(place)).is_some()
                    }
                };
            has_room.then_some(id)
        };
        trace.open(WRAPPED, prepare, |id, ticks| Word::wide_at(Tag::Call, id, ticks));
        Span(thread)
    }

    /// Runs `call`, in a span if that feature is being recorded.
    #[inline(always)]
    pub fn around<T>(&self, call: impl FnOnce() -> T) -> T {
        let span = recording(Features::of(self.source)).map(|thread| self.begin(thread));
        let result = call();
        span.into_iter().for_each(Span::end);
        result
    }

    #[inline(always)]
    pub fn id(&self) -> u32 {
        static LAST: AtomicU32 = AtomicU32::new(0);
        let first_use = |id| (id == 0).then(|| LAST.fetch_add(1, Relaxed).wrapping_add(1));
        self.id.fetch_update(Relaxed, Relaxed, first_use).map_or_else(|id| id, |_| self.id.load(Relaxed))
    }
}

fn attribute(which: Attribute, value: u64) -> Word {
    Word::with_value(Tag::Attribute, which as u8, value)
}

impl Span {
    /// The thread's innermost open span. A tool interface needs it, because the end of a call is a separate callback.
    pub fn innermost() -> Option<Self> {
        thread::existing().map(Self).filter(|span| span.0.trace.depth(WRAPPED).get() > 0)
    }

    /// Adds an attribute to the span. Only the low 48 bits of the value are kept.
    #[inline]
    pub fn note(self, which: Attribute, value: u64) {
        let (trace, word) = (&self.0.trace, attribute(which, value));
        if trace.channel.put_word_fast(|| Some((word, ()))).is_none() {
            trace.add_detail(|| trace.room(1).then(|| trace.channel.put_word(word)).is_some());
        }
    }

    #[inline(always)]
    pub fn send(self, fields: &impl Fields) {
        let trace = &self.0.trace;
        if !trace.channel.put_message_fast(fields) {
            trace.add_detail(|| trace.send(fields, &[], 0));
        }
    }

    #[inline(always)]
    pub fn note_blocking_call(self, call: BlockingCall) {
        self.0.trace.channel.slot().inspect(|slot| slot.set_blocking_call(call));
    }

    #[inline(always)]
    pub fn end(self) {
        regions::end(WRAPPED);
    }
}
