//! A ring of 64-bit words with one writer, a thread of the program, and one reader, the collector.
//!
//! `head` and `tail` count words and never wrap. The writer fills words and then releases `head`; the
//! reader acquires `head`, copies, and then releases `tail`. So a writer killed at any point leaves only
//! whole records, and no lock spans the two processes.

use crate::wrapped::{BlockingCall, BlockingKind};
use core::sync::atomic::{AtomicU32, AtomicU64, Ordering};

/// Values of [`Slot::state`]. The agent moves a slot forward; only the collector frees it.
pub mod state {
    /// Free, or claimed and not yet filled in. Zeroed memory is a free slot.
    pub const UNUSED: u32 = 0;
    pub const OPEN: u32 = 1;
    pub const CLOSED: u32 = 2;
}

/// What a ring carries. A signal handler writes samples, so they cannot share a ring with regions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum RingKind {
    /// Regions and GPU work, which need no order across threads.
    Trace = 0,
    /// Samples and changes to the process, which the collector merges by time.
    Process = 1,
}

/// The directory entry of one ring.
#[repr(C, align(64))]
#[derive(Default)]
pub struct Slot {
    /// The owning process, or 0. Swapping it from 0 claims the slot.
    pub pid: AtomicU32,
    pub state: AtomicU32,
    pub kind: AtomicU32,
    pub image: AtomicU32,
    pub head: AtomicU64,
    /// Events dropped. It lies outside the ring, so that it survives a full ring and a kill.
    pub lost: AtomicU64,
    pub waited_ns: AtomicU64,
    /// The last request carried out, or 0 if this ring's thread does not listen for requests.
    pub acknowledged: AtomicU32,
    /// The words of a [`BlockingCall`]. A call is described in the ring only once it returns, which it may never do.
    blocking_call: [AtomicU64; 2],
    tail: OwnCacheLine,
}

#[repr(align(64))]
#[derive(Default)]
struct OwnCacheLine(AtomicU64);

const _: () = assert!(size_of::<Slot>() == 128);

impl Slot {
    pub fn tail(&self) -> u64 {
        self.tail.0.load(Ordering::Acquire)
    }

    /// Says what the thread's latest call of MPI waits for.
    #[inline(always)]
    pub fn set_blocking_call(&self, BlockingCall { kind, communicator, peer, tag }: BlockingCall) {
        let [handle, rest] = &self.blocking_call;
        handle.store(communicator, Ordering::Relaxed);
        rest.store(
            (kind as u64) << 62 | u64::from(peer as u32 & (u32::MAX >> 2)) << 32 | u64::from(tag as u32),
            Ordering::Relaxed,
        );
    }

    pub fn blocking_call(&self) -> BlockingCall {
        let [communicator, rest] = self.blocking_call.each_ref().map(|word| word.load(Ordering::Relaxed));
        let (kind, peer, tag) =
            (BlockingKind::from_number(rest >> 62), (rest >> 30) as i32 >> 2, rest as i32);
        BlockingCall { kind, communicator, peer, tag }
    }

    /// Makes the slot claimable again. Its writer must be gone.
    pub fn free(&self) {
        for counter in [&self.head, &self.tail.0, &self.lost, &self.waited_ns] {
            counter.store(0, Ordering::Relaxed);
        }
        self.set_blocking_call(BlockingCall::default());
        self.acknowledged.store(0, Ordering::Relaxed);
        self.state.store(state::UNUSED, Ordering::Relaxed);
        self.pid.store(0, Ordering::Release);
    }
}

#[derive(Clone, Copy)]
pub struct Ring<'a> {
    pub slot: &'a Slot,
    /// A power of two of them.
    pub words: &'a [AtomicU64],
}

/// The ring's head lay where no writer could have put it.
#[derive(Debug, PartialEq, Eq)]
pub struct Corrupted;

impl Ring<'_> {
    pub fn capacity(&self) -> u64 {
        self.words.len() as u64
    }

    #[inline(always)]
    fn word(&self, position: u64) -> Option<&AtomicU64> {
        self.words.get(position as usize & self.words.len().wrapping_sub(1))
    }

    /// Stores a word that the reader does not see until [`Self::publish`].
    #[inline(always)]
    pub fn put(&self, position: u64, value: u64) {
        if let Some(word) = self.word(position) {
            word.store(value, Ordering::Relaxed);
        }
    }

    #[inline(always)]
    pub fn publish(&self, head: u64) {
        self.slot.head.store(head, Ordering::Release);
    }

    /// Hands `read` the published words after `tail`, in two runs, and then frees their room.
    /// The reader keeps `tail` itself, since the shared copy could be overwritten.
    pub fn drain(&self, tail: &mut u64, mut read: impl FnMut(&[AtomicU64])) -> Result<(), Corrupted> {
        let head = self.slot.head.load(Ordering::Acquire);
        let count = head.checked_sub(*tail).filter(|&count| count <= self.capacity()).ok_or(Corrupted)?;
        if count == 0 {
            return Ok(());
        }
        let start = *tail as usize & self.words.len().wrapping_sub(1);
        let (wrapped, straight) = self.words.split_at_checked(start).ok_or(Corrupted)?;
        let first = straight.len().min(count as usize);
        read(straight.get(..first).ok_or(Corrupted)?);
        read(wrapped.get(..count as usize - first).ok_or(Corrupted)?);
        *tail = head;
        self.slot.tail.0.store(head, Ordering::Release);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(count: usize) -> Vec<AtomicU64> {
        (0..count).map(|_| AtomicU64::new(0)).collect()
    }

    #[test]
    fn every_word_crosses_between_threads_once_and_in_order() {
        const TOTAL: u64 = 50_000;
        let (slot, words) = (Slot::default(), words(256));
        let ring = Ring { slot: &slot, words: &words };
        let mut seen = Vec::new();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for position in 0..TOTAL {
                    while position - ring.slot.tail() == ring.capacity() {
                        std::thread::yield_now();
                    }
                    ring.put(position, position * 3);
                    ring.publish(position + 1);
                }
            });
            let mut tail = 0;
            while tail < TOTAL {
                let collect = |run: &[AtomicU64]| seen.extend(run.iter().map(|w| w.load(Ordering::Relaxed)));
                ring.drain(&mut tail, collect).unwrap();
                std::thread::yield_now();
            }
        });
        assert!(seen.into_iter().eq((0..TOTAL).map(|position| position * 3)));
    }

    #[test]
    fn an_impossible_head_is_refused() {
        let (slot, words) = (Slot::default(), words(8));
        let ring = Ring { slot: &slot, words: &words };
        for head in [3, 13, u64::MAX] {
            ring.publish(head);
            assert_eq!(ring.drain(&mut 4, |_| unreachable!()), Err(Corrupted));
        }
    }
}
