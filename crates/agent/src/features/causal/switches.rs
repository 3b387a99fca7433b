//! A thread's own view of the scheduler: a signal for each tick of its CPU time, and when it was switched.

use crate::sys;
use crate::sys::perf::{self, Clock, EXCLUDE_KERNEL_AND_HV, Mapped, PAGE_WORDS, SOFTWARE};
use core::cell::Cell;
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

/// A header page and a page of records. The mapping is read-only, so the kernel overwrites the oldest records.
type Pages = Mapped<{ 2 * PAGE_WORDS }>;

pub struct SwitchMonitor {
    clock: Clock,
    pages: Pages,
    head: Cell<u64>,
    time: Cell<u64>,
    /// This field and the next are used only without perf events.
    cpu_ns: Cell<u64>,
    sleeps: Cell<i64>,
}

pub struct SchedulerActivity {
    /// Running, or waiting for a CPU.
    pub busy_ns: u64,
    pub preempted_ns: u64,
    pub last_wake: Option<u64>,
}

impl SwitchMonitor {
    /// Returns whether `signal` will come at each tick.
    pub fn start(&self, signal: Option<i32>) -> bool {
        let flags = SAMPLE_ID_ALL | CONTEXT_SWITCH | EXCLUDE_KERNEL_AND_HV;
        self.pages.keep(signal.and_then(|_| perf::open(SOFTWARE, DUMMY, 0, flags)));
        self.head.set(0);
        self.since_last_time(sys::monotonic_ns());
        self.clock.keep(signal.and_then(|signal| perf::clock(SAMPLE_PERIOD_NS, signal)));
        self.has_clock()
    }

    pub fn has_clock(&self) -> bool {
        self.clock.is_open()
    }

    pub fn stop(&self) {
        self.clock.close();
        self.pages.close();
    }

    pub fn since_last_time(&self, now: u64) -> SchedulerActivity {
        let since = self.time.replace(now);
        if self.pages.is_open() { self.read(since, now) } else { self.estimate(since, now) }
    }

    /// Goes back from the newest record, since the oldest may have been overwritten.
    fn read(&self, since: u64, now: u64) -> SchedulerActivity {
        let word = |index: usize| self.pages.word(index);
        let data = |position: u64| word(PAGE_WORDS + position as usize / 8 % PAGE_WORDS);
        let mut position = word(HEAD_WORD);
        let oldest =
            self.head.replace(position).max(position.saturating_sub(PAGE_BYTES as u64 - 4 * RECORD_BYTES));
        let mut activity =
            SchedulerActivity { busy_ns: now.saturating_sub(since), preempted_ns: 0, last_wake: None };
        let mut back_at = now;
        while position >= oldest + RECORD_BYTES && data(position - RECORD_BYTES) >> 48 == RECORD_BYTES {
            position -= RECORD_BYTES;
            let (header, time) = (data(position), data(position + 8));
            if header as u32 != RECORD_SWITCH {
                continue;
            } else if header & SWITCH_OUT == 0 {
                back_at = time;
            } else if header & PREEMPTED != 0 {
                activity.preempted_ns += back_at.saturating_sub(time);
            } else {
                activity.busy_ns = activity.busy_ns.saturating_sub(back_at.saturating_sub(time));
                activity.last_wake.get_or_insert(back_at);
            }
        }
        activity
    }

    /// Without perf events it is only known whether the thread blocked. If it did, it is assumed to have woken
    /// halfway through its work.
    fn estimate(&self, since: u64, now: u64) -> SchedulerActivity {
        let cpu_ns = sys::thread_cpu_ns().unwrap_or(0);
        let busy_ns = cpu_ns.saturating_sub(self.cpu_ns.replace(cpu_ns));
        let sleeps = sys::thread_usage().ru_nvcsw;
        let has_slept = self.sleeps.replace(sleeps) != sleeps;
        let preempted_ns = if has_slept { 0 } else { now.saturating_sub(since).saturating_sub(busy_ns) };
        SchedulerActivity {
            busy_ns: busy_ns + preempted_ns,
            preempted_ns,
            last_wake: has_slept.then(|| now.saturating_sub(busy_ns / 2)),
        }
    }
}
