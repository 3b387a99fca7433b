//! The writing end of one ring: room, waiting, and counting what is dropped.

use super::loss::{count_lost_without_ring, note_ring_failure};
use super::{arena, identity};
use crate::{arch, sys};
use core::cell::Cell;
use core::mem::MaybeUninit;
use core::sync::atomic::{AtomicU32, AtomicU64, Ordering, compiler_fence};
use taut_wire::loss::RingFailure;
use taut_wire::record::{Fields, Word, message_words, write_message};
use taut_wire::ring::{Ring, RingKind, Slot};

const WAIT_STEP_NS: u64 = 100_000;
/// After failing to get a ring, a thread drops this many events before it tries again.
const CLAIM_RETRY_EVENTS: u32 = 10_000;

/// A value of [`Channel::fast_limit`] that turns the fast path off.
const NOT_FAST: u64 = 0;
/// A value of [`Channel::fast_limit`] that means a write is under way, so a signal handler must not start another.
pub const BUSY: u64 = 1;

/// Field offsets for the assembly that does what [`Channel::put_word_fast`] does.
pub mod offset {
    use super::Channel;
    use core::mem::offset_of;

    pub const HEAD: usize = offset_of!(Channel, head);
    pub const FAST_LIMIT: usize = offset_of!(Channel, fast_limit);
    pub const FAST_BASE: usize = offset_of!(Channel, fast_base);
    pub const PUBLISHED_HEAD: usize = offset_of!(Channel, published_head);
}

/// All zero is a channel with no ring, which is how a forked child finds it.
#[repr(C)]
pub struct Channel {
    head: Cell<u64>,
    /// While the head stays below this, a word needs no other check: there is room, and no wrap.
    fast_limit: Cell<u64>,
    /// Where word 0 would be if the ring had never wrapped.
    fast_base: Cell<*const AtomicU64>,
    published_head: Cell<*const AtomicU64>,
    /// The head may advance to this limit without a check of the reader's position. Zero until there is a ring.
    limit: Cell<u64>,
    /// Words held back for the ends of open regions, so that no end is ever dropped.
    pub reserved: Cell<u64>,
    has_ring: Cell<bool>,
    ring: Cell<MaybeUninit<Ring<'static>>>,
    /// One more than the tail at which a wait timed out. The writer does not wait again until the reader moves.
    gave_up_at: Cell<u64>,
    claim_backoff: Cell<u32>,
}

impl Channel {
    #[inline(always)]
    fn ring(&self) -> Option<Ring<'static>> {
        // SAFETY: `has_ring` is set only after the ring is stored.
        self.has_ring.get().then(|| unsafe { self.ring.get().assume_init() })
    }

    pub fn slot(&self) -> Option<&'static Slot> {
        self.ring().map(|ring| ring.slot)
    }

    /// Runs `write`, unless a signal handler has interrupted another write on this thread.
    #[inline(always)]
    pub fn exclusively<T>(&self, write: impl FnOnce() -> T) -> Option<T> {
        self.while_busy(|before| if before == BUSY { (None, BUSY) } else { (Some(write()), NOT_FAST) })
    }

    /// Writes the word that `make` gives, if there is room left from [`Self::allow_fast_writes`].
    #[inline(always)]
    pub fn put_word_fast<T>(&self, make: impl FnOnce() -> Option<(Word, T)>) -> Option<T> {
        self.while_busy(|limit| {
            let head = self.head.get();
            let written = (head + 1 < limit).then(make).flatten().map(|(word, result)| {
                // SAFETY: below the limit there is a ring, and this word lies in it.
                unsafe {
                    (*self.fast_base.get().wrapping_add(head as usize)).store(word.0, Ordering::Relaxed);
                    (*self.published_head.get()).store(head + 1, Ordering::Release);
                }
                self.head.set(head + 1);
                result
            });
            (written, limit)
        })
    }

    /// As [`Self::put_word_fast`], for a message with no text. Returns whether it was written.
    #[inline(always)]
    pub fn put_message_fast<F: Fields>(&self, fields: &F) -> bool {
        self.while_busy(|limit| {
            let (mut head, base) = (self.head.get(), self.fast_base.get());
            let has_room = head + message_words::<F>(0) < limit;
            if has_room {
                write_message(fields, &[], |word| {
                    // SAFETY: below the limit there is a ring, and this word lies in it.
                    unsafe { (*base.wrapping_add(head as usize)).store(word, Ordering::Relaxed) };
                    head += 1;
                });
                // SAFETY: there is a ring, so this points to its head.
                unsafe { (*self.published_head.get()).store(head, Ordering::Release) };
                self.head.set(head);
                self.look_ahead();
            }
            (has_room, limit)
        })
    }

    /// The collector has read every line of the ring, so each line must return to this core's cache before it is
    /// written.
    #[inline(always)]
    pub fn look_ahead(&self) {
        const AHEAD_WORDS: usize = 64;
        arch::prefetch_for_write(self.fast_base.get().wrapping_add(self.head.get() as usize + AHEAD_WORDS));
    }

    /// Lets the fast path use only half of the free room, since each word may open a region whose end needs a word too.
    pub fn allow_fast_writes(&self) {
        self.while_busy(|before| {
            let head = self.head.get();
            let Some(ring) = self.ring().filter(|_| before != BUSY && head > BUSY) else {
                return ((), before);
            };
            let lap_start = head & !ring.capacity().wrapping_sub(1);
            let room = self.limit.get().saturating_sub(head + self.reserved.get());
            self.fast_base.set(ring.words.as_ptr().wrapping_sub(lap_start as usize));
            ((), (head + room / 2).min(lap_start + ring.capacity()))
        });
    }

    /// `write` gets the fast limit, and returns its result and the new fast limit.
    #[inline(always)]
    fn while_busy<T>(&self, write: impl FnOnce(u64) -> (T, u64)) -> T {
        let before = self.fast_limit.replace(BUSY);
        compiler_fence(Ordering::SeqCst);
        let (result, afterwards) = write(before);
        compiler_fence(Ordering::SeqCst);
        self.fast_limit.set(afterwards);
        result
    }

    #[inline(always)]
    pub fn has_room(&self, words: u64) -> bool {
        self.head.get() + self.reserved.get() + words <= self.limit.get()
    }

    /// Whether the collector is so far behind that a write might have to wait for it.
    pub fn is_backlogged(&self) -> bool {
        self.ring().is_some_and(|ring| self.head.get().saturating_sub(ring.slot.tail()) > ring.capacity() / 2)
    }

    /// Sends the next write through [`Self::make_room`], even if a `longjmp` left a write unfinished.
    pub fn forget_room(&self) {
        self.limit.set(0);
        self.fast_limit.set(NOT_FAST);
    }

    /// Claims a ring if need be, wakes the collector if it is behind, and waits a bounded time for it.
    #[cold]
    pub fn make_room(&self, kind: RingKind, words: u64) -> bool {
        let Some(arena) = arena::get() else { return false };
        if arena.control.is_detached() {
            arena::stop_recording();
            return false;
        }
        let Some(ring) = self.ring().or_else(|| self.claim(arena, kind)) else { return false };
        let (capacity, needed) = (ring.capacity(), self.head.get() + self.reserved.get() + words);
        if self.reserved.get() + words > capacity / 2 {
            return false;
        }
        let mut waiting_since = None;
        loop {
            let tail = ring.slot.tail();
            if needed > tail + capacity / 4 {
                arena.ring_doorbell();
            }
            if needed <= tail + capacity {
                self.limit.set((needed + capacity / 8).min(tail + capacity));
                return true;
            }
            if self.gave_up_at.get() == tail + 1 {
                return false;
            }
            let now = sys::monotonic_ns();
            if now - *waiting_since.get_or_insert(now) >= arena.control.max_wait_ns.load(Ordering::Relaxed) {
                self.gave_up_at.set(tail + 1);
                return false;
            }
            sys::wait_while(&AtomicU32::new(0), 0, WAIT_STEP_NS);
            ring.slot.waited_ns.fetch_add(sys::monotonic_ns() - now, Ordering::Relaxed);
        }
    }

    fn claim(&self, arena: &arena::Arena, kind: RingKind) -> Option<Ring<'static>> {
        if let Some(left) = self.claim_backoff.get().checked_sub(1) {
            self.claim_backoff.set(left);
            return None;
        }
        let pid = identity::ids().map(|ids| ids.pid).ok_or(RingFailure::Ids);
        let Ok(ring) = pid.and_then(|pid| arena.claim_ring(kind, pid)).map_err(note_ring_failure) else {
            self.claim_backoff.set(CLAIM_RETRY_EVENTS);
            return None;
        };
        self.ring.set(MaybeUninit::new(ring));
        self.published_head.set(&ring.slot.head);
        self.has_ring.set(true);
        Some(ring)
    }

    /// Claims the ring now, for a thread that may be unable to claim a ring later.
    pub fn claim_ahead(&self, kind: RingKind) {
        self.exclusively(|| self.ring().or_else(|| self.claim(arena::get()?, kind)));
    }

    /// The longest text that a message may carry: a quarter of the ring.
    pub fn text_limit() -> usize {
        arena::get().map_or(0, |arena| arena.control.ring_bytes.load(Ordering::Relaxed) as usize / 4)
    }

    /// Writes into room that the caller has made.
    #[inline(always)]
    pub fn put_word(&self, word: Word) {
        if let Some(ring) = self.ring() {
            let head = self.head.get();
            ring.put(head, word.0);
            self.head.set(head + 1);
            ring.publish(head + 1);
        }
    }

    /// Writes into room that the caller has made.
    pub fn put_message(&self, fields: &impl Fields, text: &[u8]) {
        if let Some(ring) = self.ring() {
            let mut head = self.head.get();
            write_message(fields, text, |word| {
                ring.put(head, word);
                head += 1;
            });
            self.head.set(head);
            ring.publish(head);
        }
    }

    /// Sends a message on the process ring, cutting its text to fit, or counts it as lost.
    pub fn send<F: Fields>(&self, fields: &F, text: &[u8]) {
        let text = text.get(..Self::text_limit()).unwrap_or(text);
        let words = message_words::<F>(text.len());
        if self.has_room(words) || self.make_room(RingKind::Process, words) {
            self.put_message(fields, text);
        } else {
            self.count_lost();
        }
    }

    #[cold]
    pub fn count_lost(&self) {
        // A process that outlives the recording loses nothing of it.
        if arena::is_detached() {
            return;
        }
        // A thread may have taken over a ring, and have no ids to write under.
        match self.slot().filter(|_| identity::ids().is_some()) {
            Some(slot)
                if self.fast_limit.get() == BUSY
                    && slot.kind.load(Ordering::Relaxed) == RingKind::Trace as u32 =>
            {
                arena::get().map(|arena| arena.control.lost_while_busy.fetch_add(1, Ordering::Relaxed));
            }
            Some(slot) => _ = slot.lost.fetch_add(1, Ordering::Relaxed),
            None => count_lost_without_ring(),
        }
    }

    pub fn close(&self) {
        if let Some(ring) = self.ring() {
            self.has_ring.set(false);
            self.forget_room();
            // SAFETY: the channel held the only copy, and has just let go of it.
            unsafe { arena::close_ring(ring) };
        }
    }
}
