//! The first page of the arena: settings, the doorbell, and requests from collector to agents.

use crate::causal::Lab;
use crate::gap::Shortage;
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
pub const MAGIC: u64 = u64::from_le_bytes(*b"tautwir5");

pub const PAGE_BYTES: usize = 4096;

/// What the agent records: bits of [`Control::features`].
pub mod feature {
    pub const REGIONS: u32 = 1;
    pub const ROCTX: u32 = 1 << 1;
    pub const NVTX: u32 = 1 << 2;
    pub const CUDA: u32 = 1 << 3;
    pub const TIMERS: u32 = 1 << 4;
    /// Ticks are the processor's time-stamp counter, not monotonic nanoseconds.
    pub const CYCLE_CLOCK: u32 = 1 << 5;
    pub const FUNCTIONS: u32 = 1 << 6;
    pub const PYTHON: u32 = 1 << 7;
    /// Threads that run Python sample themselves at the full rate, and not only at the kernel's tick.
    pub const PYTHON_FULL_RATE: u32 = 1 << 8;
    pub const PYTHON_CALLS: u32 = 1 << 9;
    pub const SPAN_CPU: u32 = 1 << 10;
    pub const SPAN_MEMORY: u32 = 1 << 11;
    pub const SPAN_FAULTS: u32 = 1 << 12;
    pub const SPAN_IO: u32 = 1 << 13;
    pub const SPAN_COUNTERS: u32 = 1 << 14;
    pub const SPAN_MEASURES: u32 = SPAN_CPU | SPAN_MEMORY | SPAN_FAULTS | SPAN_IO | SPAN_COUNTERS;
    pub const MPI: u32 = 1 << 15;
    pub const OPENMP: u32 = 1 << 16;
    pub const THREADS: u32 = 1 << 17;
    pub const KOKKOS: u32 = 1 << 18;
    pub const NCCL: u32 = 1 << 19;
    pub const LOCKS: u32 = 1 << 20;
    pub const FILES: u32 = 1 << 21;
    pub const NUMA: u32 = 1 << 22;
    pub const ROCM: u32 = 1 << 23;
    pub const GPU_COUNTERS: u32 = 1 << 24;
    pub const GPU_SAMPLING: u32 = 1 << 25;
    pub const UNIFIED_MEMORY: u32 = 1 << 26;
    pub const CHOSEN_REGIONS: u32 = 1 << 27;
    /// A timer on CPU time interrupts no system call here, or the user accepts that it does.
    pub const SAFE_TIMERS: u32 = 1 << 28;
    /// [`TIMERS`] holds for a process that perf events do not follow.
    pub const FALLBACK_TIMERS: u32 = 1 << 29;
}

/// How many CPU events a span can carry.
pub const SPAN_COUNTERS: usize = 4;
pub const CHOSEN_REGIONS: usize = 32;
/// How many CPU events a thread that runs Python can sample.
pub const SAMPLED_EVENTS: usize = 16;
const EXPECTED_IMAGES: usize = 256;

/// FNV-1a, and never 0.
pub fn name_key(name: &[u8]) -> u64 {
    name.iter()
        .fold(0xcbf2_9ce4_8422_2325, |key, &byte| (key ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
        | 1
}

#[repr(C)]
pub struct Control {
    pub magic: AtomicU64,
    pub features: AtomicU32,
    pub slot_count: AtomicU32,
    pub ring_bytes: AtomicU64,
    pub timer_period_ns: AtomicU64,
    /// How long a writer waits for room in a full ring before it drops events.
    pub patience_ns: AtomicU64,
    /// Events of threads that could get no ring, by [`Shortage`].
    pub lost_without_ring: [AtomicU64; Shortage::COUNT],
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
    /// The bit of each [`crate::gap::Gap`] that some process has.
    pub gaps: AtomicU32,
    /// The CPU events that spans carry: each one more than its perf type, or 0, and its config.
    pub span_counters: [[AtomicU64; 2]; SPAN_COUNTERS],
    /// The [`name_key`] of each region outside which nothing is recorded, and then zeros.
    pub chosen_regions: [AtomicU64; CHOSEN_REGIONS],
    /// The CPU events that samples are taken on: each one's perf type, its config, and its period or 0.
    pub sampled_events: [[AtomicU64; 3]; SAMPLED_EVENTS],
    expected_images: [AtomicU64; EXPECTED_IMAGES],
}

const _: () = assert!(size_of::<Control>() <= PAGE_BYTES);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Request {
    Record = 1,
    /// The recording is over: hand in what is buffered, and cost nothing from now on.
    Detach = 2,
}

impl Control {
    pub fn has(&self, feature: u32) -> bool {
        self.features.load(Ordering::Relaxed) & feature != 0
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
    pub const LAB_OFFSET: usize = PAGE_BYTES;
    pub const SLOTS_OFFSET: usize = Self::LAB_OFFSET + size_of::<Lab>().next_multiple_of(PAGE_BYTES);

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
