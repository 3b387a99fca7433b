//! A thread's own view of the scheduler: a signal for each tick of its CPU time, and when it was switched.

use crate::perf::{self, Clock, EXCLUDE_KERNEL_AND_HV, Mapped, PAGE_WORDS, SOFTWARE};
use crate::system;
use core::cell::Cell;
use core::sync::atomic::{AtomicU64, Ordering};
use taut_wire::arch::PAGE_BYTES;
use taut_wire::causal::SAMPLE_PERIOD_NS;

// From `linux/perf_event.h`.
const DUMMY: u64 = 9;
const SAMPLE_ID_ALL: u64 = 1 << 18;
const CONTEXT_SWITCH: u64 = 1 << 26;
const RECORD_SWITCH: u32 = 14;
const SWITCH_OUT: u64 = 1 << 13 << 32;
const PREEMPTED: u64 = 1 << 14 << 32;
const HEAD_WORD: usize = 1024 / 8;

/// A header and a time.
const RECORD_BYTES: u64 = 16;

/// A header page and a page of records. Being read-only, it is overwritten when full.
type Pages = [AtomicU64; 2 * PAGE_WORDS];

pub struct Switches {
    clock: Clock,
    pages: Mapped<{ 2 * PAGE_WORDS }>,
    head: Cell<u64>,
    time: Cell<u64>,
    /// Used where there are no perf events.
    cpu_ns: Cell<u64>,
    sleeps: Cell<i64>,
}

pub struct Past {
    /// Running, or waiting for a CPU.
    pub busy_ns: u64,
    pub preempted_ns: u64,
    pub last_wake: Option<u64>,
}

impl Switches {
    /// Returns whether `signal` will come at each tick.
    pub fn start(&self, signal: Option<i32>) -> bool {
        let flags = SAMPLE_ID_ALL | CONTEXT_SWITCH | EXCLUDE_KERNEL_AND_HV;
        self.pages.keep(signal.and_then(|_| perf::open(SOFTWARE, DUMMY, 0, flags)));
        self.head.set(0);
        self.since_last_time(system::monotonic_ns());
        self.clock.keep(signal.and_then(|signal| perf::clock(SAMPLE_PERIOD_NS, signal)));
        self.has_clock()
    }

    pub fn has_clock(&self) -> bool {
        self.clock.get().is_some()
    }

    pub fn stop(&self) {
        self.clock.close();
        self.pages.close();
    }

    pub fn since_last_time(&self, now: u64) -> Past {
        let since = self.time.replace(now);
        self.pages.get().map_or_else(|| self.estimate(since, now), |pages| self.read(pages, since, now))
    }

    /// Goes back from the newest record, since the oldest may have been overwritten.
    fn read(&self, pages: &Pages, since: u64, now: u64) -> Past {
        let word = |index: usize| pages.get(index).map_or(0, |word| word.load(Ordering::Acquire));
        let data = |position: u64| word(PAGE_WORDS + position as usize / 8 % PAGE_WORDS);
        let mut position = word(HEAD_WORD);
        let oldest =
            self.head.replace(position).max(position.saturating_sub(PAGE_BYTES as u64 - 4 * RECORD_BYTES));
        let mut past = Past { busy_ns: now.saturating_sub(since), preempted_ns: 0, last_wake: None };
        let mut back_at = now;
        while position >= oldest + RECORD_BYTES && data(position - RECORD_BYTES) >> 48 == RECORD_BYTES {
            position -= RECORD_BYTES;
            let (header, time) = (data(position), data(position + 8));
            if header as u32 != RECORD_SWITCH {
                continue;
            } else if header & SWITCH_OUT == 0 {
                back_at = time;
            } else if header & PREEMPTED != 0 {
                past.preempted_ns += back_at.saturating_sub(time);
            } else {
                past.busy_ns = past.busy_ns.saturating_sub(back_at.saturating_sub(time));
                past.last_wake.get_or_insert(back_at);
            }
        }
        past
    }

    /// All that is known is whether the thread blocked, so it is taken to have woken halfway through its work.
    fn estimate(&self, since: u64, now: u64) -> Past {
        let cpu_ns = system::thread_cpu_ns().unwrap_or(0);
        let busy_ns = cpu_ns.saturating_sub(self.cpu_ns.replace(cpu_ns));
        let sleeps = system::thread_usage().ru_nvcsw;
        let has_slept = self.sleeps.replace(sleeps) != sleeps;
        let preempted_ns = if has_slept { 0 } else { now.saturating_sub(since).saturating_sub(busy_ns) };
        Past {
            busy_ns: busy_ns + preempted_ns,
            preempted_ns,
            last_wake: has_slept.then(|| now.saturating_sub(busy_ns / 2)),
        }
    }
}
