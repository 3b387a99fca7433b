//! The first page of the arena: settings, the doorbell, and requests from collector to agents.

use crate::arch::PAGE_BYTES;
use crate::causal::SharedExperiment;
use crate::features::{AtomicFeatures, Features};
use crate::hash::name_key;
use crate::loss::RingFailure;
use crate::ring::Slot;
use core::ffi::CStr;
use core::sync::atomic::{AtomicU32, AtomicU64, Ordering};

/// Holds `/proc/COLLECTOR/fd/N/NAME`: where to open the arena, then the name that it must have.
///
/// A memory file reached through `/proc` is private to the user, needs no inherited descriptor, and
/// vanishes with its last mapping. The name guards against the collector's pid being reused. Where `/proc`
/// does not lead there, the name leads to a [`crate::socket`].
pub const ARENA_VARIABLE: &CStr = c"TAUT_ARENA";

/// AddressSanitizer would stop the program on seeing any library loaded before its own.
pub const ASAN_FLAG: &str = "verify_asan_link_order=0";

/// Changes with any layout in this crate, so that a stray agent from another build stays out.
pub const MAGIC: u64 = u64::from_le_bytes(*b"tautwir8");

/// How many CPU events a span can carry.
pub const SPAN_COUNTERS: usize = 4;
pub const CHOSEN_REGIONS: usize = 32;
/// How many CPU events a thread that runs Python can sample.
pub const SAMPLED_EVENTS: usize = 16;
const EXPECTED_IMAGES: usize = 256;

#[repr(C)]
pub struct Control {
    pub magic: AtomicU64,
    pub features: AtomicFeatures,
    pub slot_count: AtomicU32,
    pub ring_bytes: AtomicU64,
    pub timer_period_ns: AtomicU64,
    /// How long a writer waits for room in a full ring before it drops events.
    pub max_wait_ns: AtomicU64,
    /// Events of threads that could get no ring, by [`RingFailure`].
    pub lost_without_ring: [AtomicU64; RingFailure::COUNT],
    /// Events of signal handlers that had interrupted another write.
    pub lost_while_busy: AtomicU64,
    /// A futex that the collector sleeps on, and that a writer with a filling ring sets to 1.
    pub doorbell: AtomicU32,
    /// One more than the highest slot ever claimed.
    pub slots_used: AtomicU32,
    /// Numbers each program image, so that rings left behind by an `exec` can be told apart.
    pub images: AtomicU32,
    /// The latest [`Request`]. Agents that listen copy it to [`Slot::acknowledged`] once it is done.
    pub request: AtomicU32,
    /// The bit of each [`crate::loss::Omission`] that some process has.
    pub omissions: AtomicU32,
    /// The CPU events that spans carry: each one more than its perf type, or 0, and its config.
    pub span_counters: [[AtomicU64; 2]; SPAN_COUNTERS],
    /// The [`name_key`] of each region outside which nothing is recorded, and then zeros.
    pub chosen_regions: [AtomicU64; CHOSEN_REGIONS],
    /// The CPU events that samples are taken on: each one's perf type, its config, and its period or 0.
    pub sampled_events: [[AtomicU64; 3]; SAMPLED_EVENTS],
    /// For each of AMD's GPUs, the monotonic time until which some process alone samples its counters.
    pub sampling_leases: [AtomicU64; 64],
    expected_images: [AtomicU64; EXPECTED_IMAGES],
}

const _: () = assert!(size_of::<Control>() <= PAGE_BYTES);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Request {
    Record = 1,
    /// The recording is over: hand in what is buffered, and cost nothing from now on.
    Detach = 2,
    /// Leave out what costs most, until the next `Record`.
    Suspend = 3,
}

impl Control {
    pub fn has(&self, features: Features) -> bool {
        self.features.get().has_any(features)
    }

    pub fn is_detached(&self) -> bool {
        self.request.load(Ordering::Acquire) == Request::Detach as u32
    }

    /// A process that perf events follow says that it, or a new child, is about to run the program at `path`. That
    /// program then need not ask whether they follow it too.
    pub fn expect_image(&self, pid: u32, path: &[u8]) {
        self.expected_image(pid, path).inspect(|(place, key)| place.store(*key, Ordering::Relaxed));
    }

    /// Whether it was expected, which it then no longer is.
    pub fn take_expected_image(&self, pid: u32, path: &[u8]) -> bool {
        self.expected_image(pid, path).is_some_and(|(place, key)| {
            place.compare_exchange(key, 0, Ordering::Relaxed, Ordering::Relaxed).is_ok()
        })
    }

    /// Only the file's name counts, since `execvp` finds the folder.
    fn expected_image(&self, pid: u32, path: &[u8]) -> Option<(&AtomicU64, u64)> {
        let key = name_key(path.rsplit(|&byte| byte == b'/').next()?) ^ u64::from(pid) << 32;
        Some((self.expected_images.get((key >> 32) as usize % EXPECTED_IMAGES)?, key))
    }
}

/// Where things lie in the arena.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub slot_count: usize,
    /// A power of two, and a whole number of pages.
    pub ring_bytes: usize,
}

impl Layout {
    pub const EXPERIMENT_OFFSET: usize = PAGE_BYTES;
    pub const SLOTS_OFFSET: usize =
        Self::EXPERIMENT_OFFSET + size_of::<SharedExperiment>().next_multiple_of(PAGE_BYTES);

    /// All that comes before the rings.
    pub const fn header_bytes(&self) -> usize {
        Self::SLOTS_OFFSET + (self.slot_count * size_of::<Slot>()).next_multiple_of(PAGE_BYTES)
    }

    pub const fn ring_offset(&self, slot: usize) -> usize {
        self.header_bytes() + slot * self.ring_bytes
    }

    pub const fn total_bytes(&self) -> usize {
        self.ring_offset(self.slot_count)
    }
}
