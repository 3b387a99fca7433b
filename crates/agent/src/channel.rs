//! The writing end of one ring: room, waiting, and counting what is dropped.

use crate::{arch, arena, identity, system};
use core::cell::Cell;
use core::mem::MaybeUninit;
use core::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering, compiler_fence};
use taut_wire::loss::RingFailure;
use taut_wire::record::{Fields, Word, message_words, write_message};
use taut_wire::ring::{Ring, RingKind, Slot};

const WAIT_STEP_NS: u64 = 100_000;
/// After failing to get a ring, a thread drops this many events before it tries again.
const CLAIM_RETRY_EVENTS: u32 = 10_000;

/// Values of [`Channel::quick_limit`] that no write passes.
const NOT_QUICK: u64 = 0;
/// A write is under way, so one from a signal handler must not start.
pub const BUSY: u64 = 1;

/// For the machine code that does what [`Channel::quickly`] does.
pub mod offset {
    use super::Channel;
    use core::mem::offset_of;

    pub const HEAD: usize = offset_of!(Channel, head);
    pub const QUICK_LIMIT: usize = offset_of!(Channel, quick_limit);
    pub const QUICK_BASE: usize = offset_of!(Channel, quick_base);
    pub const PUBLISHED_HEAD: usize = offset_of!(Channel, published_head);
}

/// All zero is a channel with no ring, which is how a forked child finds it.
#[repr(C)]
pub struct Channel {
    head: Cell<u64>,
    /// While the head stays below this, a word needs no other check: there is room, and no wrap.
    quick_limit: Cell<u64>,
    /// Where word 0 would be if the ring had never wrapped.
    quick_base: Cell<*const AtomicU64>,
    published_head: Cell<*const AtomicU64>,
    /// Writing up to here needs no look at the reader. Zero until there is a ring.
    limit: Cell<u64>,
    /// Words held back for the ends of open regions, so that no end is ever dropped.
    pub reserved: Cell<u64>,
    has_ring: Cell<bool>,
    ring: Cell<MaybeUninit<Ring<'static>>>,
    /// One more than the tail at which a wait ran out. No wait follows until the reader moves.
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
        self.while_busy(|before| if before == BUSY { (None, BUSY) } else { (Some(write()), NOT_QUICK) })
    }

    /// Writes the word that `make` gives, if there is room left from [`Self::allow_quick_writes`].
    #[inline(always)]
    pub fn quickly<T>(&self, make: impl FnOnce() -> Option<(Word, T)>) -> Option<T> {
        self.while_busy(|limit| {
            let head = self.head.get();
            let written = (head + 1 < limit).then(make).flatten().map(|(word, result)| {
                // SAFETY: below the limit there is a ring, and this word lies in it.
                unsafe {
                    (*self.quick_base.get().wrapping_add(head as usize)).store(word.0, Ordering::Relaxed);
                    (*self.published_head.get()).store(head + 1, Ordering::Release);
                }
                self.head.set(head + 1);
                result
            });
            (written, limit)
        })
    }

    /// As [`Self::quickly`], for a message with no text. Returns whether it was written.
    #[inline(always)]
    pub fn put_message_quickly<F: Fields>(&self, fields: &F) -> bool {
        self.while_busy(|limit| {
            let (mut head, base) = (self.head.get(), self.quick_base.get());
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

    /// The collector has read every line of the ring, so each must be fetched back before it is written.
    #[inline(always)]
    pub fn look_ahead(&self) {
        const AHEAD_WORDS: usize = 64;
        arch::prepare_to_write(self.quick_base.get().wrapping_add(self.head.get() as usize + AHEAD_WORDS));
    }

    /// Allows only half of the room that there is, since each word may open a region that needs another.
    pub fn allow_quick_writes(&self) {
        self.while_busy(|before| {
            let head = self.head.get();
            let Some(ring) = self.ring().filter(|_| before != BUSY && head > BUSY) else {
                return ((), before);
            };
            let lap_start = head & !ring.capacity().wrapping_sub(1);
            let room = self.limit.get().saturating_sub(head + self.reserved.get());
            self.quick_base.set(ring.words.as_ptr().wrapping_sub(lap_start as usize));
            ((), (head + room / 2).min(lap_start + ring.capacity()))
        });
    }

    /// `write` gets the quick limit, and returns the one to follow.
    #[inline(always)]
    fn while_busy<T>(&self, write: impl FnOnce(u64) -> (T, u64)) -> T {
        let before = self.quick_limit.replace(BUSY);
        compiler_fence(Ordering::SeqCst);
        let (result, afterwards) = write(before);
        compiler_fence(Ordering::SeqCst);
        self.quick_limit.set(afterwards);
        result
    }

    #[inline(always)]
    pub fn has_room(&self, words: u64) -> bool {
        self.head.get() + self.reserved.get() + words <= self.limit.get()
    }

    /// Sends the next write through [`Self::make_room`], even if a `longjmp` left one unfinished.
    pub fn forget_room(&self) {
        self.limit.set(0);
        self.quick_limit.set(NOT_QUICK);
    }

    /// Claims a ring if need be, wakes the collector if it is behind, and waits a bounded time for it.
    #[cold]
    pub fn make_room(&self, lane: RingKind, words: u64) -> bool {
        let Some(arena) = arena::get() else { return false };
        if arena.control.is_detached() {
            arena::stop_recording();
            return false;
        }
        let Some(ring) = self.ring().or_else(|| self.claim(arena, lane)) else { return false };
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
            let now = system::monotonic_ns();
            if now - *waiting_since.get_or_insert(now) >= arena.control.max_wait_ns.load(Ordering::Relaxed) {
                self.gave_up_at.set(tail + 1);
                return false;
            }
            system::wait_while(&AtomicU32::new(0), 0, WAIT_STEP_NS);
            ring.slot.waited_ns.fetch_add(system::monotonic_ns() - now, Ordering::Relaxed);
        }
    }

    fn claim(&self, arena: &arena::Arena, lane: RingKind) -> Option<Ring<'static>> {
        if let Some(left) = self.claim_backoff.get().checked_sub(1) {
            self.claim_backoff.set(left);
            return None;
        }
        let Ok(ring) = arena.claim_ring(lane).map_err(note_ring_failure) else {
            self.claim_backoff.set(CLAIM_RETRY_EVENTS);
            return None;
        };
        self.ring.set(MaybeUninit::new(ring));
        self.published_head.set(&ring.slot.head);
        self.has_ring.set(true);
        Some(ring)
    }

    /// Claims the ring now, for a thread that may not be able to later.
    pub fn claim_ahead(&self, lane: RingKind) {
        self.exclusively(|| self.ring().or_else(|| self.claim(arena::get()?, lane)));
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

    /// Sends a message on the process lane, cutting its text to fit, or counts it as lost.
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
        // A thread may have taken over a ring, and have no ids to write under.
        match self.slot().filter(|_| identity::ids().is_some()) {
            Some(slot)
                if self.quick_limit.get() == BUSY
                    && slot.kind.load(Ordering::Relaxed) == RingKind::Trace as u32 =>
            {
                arena::get().map(|arena| arena.control.lost_while_busy.fetch_add(1, Ordering::Relaxed));
            }
            Some(slot) => drop(slot.lost.fetch_add(1, Ordering::Relaxed)),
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

/// Why a thread of this process last went without a ring.
static RING_FAILURE: AtomicUsize = AtomicUsize::new(0);

pub fn note_ring_failure(failure: RingFailure) {
    RING_FAILURE.store(failure as usize, Ordering::Relaxed);
}

#[cold]
pub fn count_lost_without_ring() {
    arena::get()
        .and_then(|arena| arena.control.lost_without_ring.get(RING_FAILURE.load(Ordering::Relaxed)))
        .map(|counter| counter.fetch_add(1, Ordering::Relaxed));
}
