//! The span of a wrapped call. Its name is sent once for each thread, and then stands as an id.

use crate::thread::{self, Thread};
use crate::trace::{self, Trace};
use crate::{arena, channel};
use core::cell::Cell;
use core::ffi::CStr;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
use taut_wire::Features;
use taut_wire::record::{CallName, CallSubject, Fields, Tag, Word, family::WRAPPED};
use taut_wire::wrapped::{Attribute, CALL_IDS, Source};

pub struct Label {
    pub name: &'static CStr,
    source: Source,
    /// 0 until its first use.
    id: AtomicU32,
}

/// By id: whether the reader of this thread's ring knows the label.
pub struct Told([Cell<bool>; CALL_IDS]);

/// What a span's name says beyond its label.
#[derive(Clone, Copy)]
pub enum About<'a> {
    Nothing,
    Code(usize),
    Text(&'a [u8]),
}

/// An open span on this thread. A call that never returns leaves it open until the thread ends.
#[derive(Clone, Copy)]
pub struct Span<'a>(&'a Trace);

/// This thread's state, if that feature is being recorded.
#[inline(always)]
pub fn recording<'a>(feature: Features) -> Option<&'a Thread> {
    let thread = arena::records(feature).then(thread::current)?;
    if thread.is_none() {
        channel::count_lost_without_ring();
    }
    thread
}

impl Label {
    pub const fn new(source: Source, name: &'static CStr) -> Self {
        Self { name, source, id: AtomicU32::new(0) }
    }

    #[inline(always)]
    pub fn begin<'a>(&self, thread: &'a Thread) -> Span<'a> {
        let id = self.id.load(Relaxed);
        let known = || thread.wrapped.labels.0.get(id as usize)?.get().then_some(id);
        match thread.trace.open_quickly(WRAPPED, known, |id, ticks| Word::wide_at(Tag::Call, id, ticks)) {
            Some(_) => Span(&thread.trace),
            None => self.begin_about(thread, About::Nothing),
        }
    }

    #[inline(never)]
    pub fn begin_about<'a>(&self, thread: &'a Thread, about: About) -> Span<'a> {
        #[cfg(feature = "causal")]
        crate::causal::note_span(self.name.into());
        let (trace, id) = (&thread.trace, self.id());
        let prepare = || {
            let is_told = thread.wrapped.labels.0.get(id as usize)?;
            let name = CallName { id, source: self.source };
            is_told.set(is_told.get() || trace.send(&name, self.name.to_bytes(), 0));
            let has_room = is_told.get()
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
        Span(trace)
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

impl<'a> Span<'a> {
    /// For a tool interface, whose end comes in a callback of its own.
    pub fn innermost() -> Option<Self> {
        thread::existing().map(|thread| Self(&thread.trace)).filter(|span| span.0.depth(WRAPPED).get() > 0)
    }

    /// The value has 48 bits.
    #[inline]
    pub fn note(self, which: Attribute, value: u64) {
        let (trace, word) = (self.0, attribute(which, value));
        if trace.channel.quickly(|| Some((word, ()))).is_none() {
            trace.add_detail(|| trace.room(1).then(|| trace.channel.put_word(word)).is_some());
        }
    }

    #[inline(always)]
    pub fn tell(self, fields: &impl Fields) {
        if !self.0.channel.put_message_quickly(fields) {
            self.0.add_detail(|| self.0.send(fields, &[], 0));
        }
    }

    #[inline(always)]
    pub fn end(self) {
        trace::end(WRAPPED);
    }
}
