//! A thread's own view of the scheduler: a signal for each tick of its CPU time, and when it was switched.
//!
//! Each perf event's descriptor is closed at once. Its mapping keeps it alive, out of the program's sight.

use crate::system::{self, File};
use core::cell::Cell;
use core::sync::atomic::{AtomicU64, Ordering};
use rustix::process::{Resource, getrlimit};
use taut_wire::causal::TICK_NS;
use taut_wire::control::PAGE_BYTES;

// From `linux/perf_event.h`.
const SOFTWARE: u64 = 1;
const TASK_CLOCK: u64 = 1;
const DUMMY: u64 = 9;
const SAMPLE_TIME: u64 = 1 << 2;
const EXCLUDE_KERNEL_AND_HV: u64 = 0b11 << 5;
const SAMPLE_ID_ALL: u64 = 1 << 18;
const USE_CLOCKID: u64 = 1 << 25;
const CONTEXT_SWITCH: u64 = 1 << 26;
const REMOVE_ON_EXEC: u64 = 1 << 36;
const CLOSE_ON_EXEC: u64 = 8;
const RECORD_SWITCH: u32 = 14;
const SWITCH_OUT: u64 = 1 << 13 << 32;
const PREEMPTED: u64 = 1 << 14 << 32;
const HEAD_WORD: usize = 1024 / 8;
// From `linux/fcntl.h`.
const F_SETSIG: i32 = 10;
const F_SETOWN_EX: i32 = 15;
const F_OWNER_TID: u32 = 0;

const PAGE_WORDS: usize = PAGE_BYTES / 8;
/// A header and a time.
const RECORD_BYTES: u64 = 16;

/// A header page and a page of records. Being read-only, it is overwritten when full.
type Pages = [AtomicU64; 2 * PAGE_WORDS];

pub struct Switches {
    /// It has no records: a filling ring also sends the signal, even to a thread that is about to sleep.
    clock: Cell<Option<&'static [AtomicU64; PAGE_WORDS]>>,
    pages: Cell<Option<&'static Pages>>,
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

/// An event of this thread. It has a page of records only if `T` is that long.
fn open<T>(config: u64, period: u64, flags: u64, signal: Option<i32>) -> Option<&'static T> {
    let (flags, clock) = (flags | EXCLUDE_KERNEL_AND_HV | USE_CLOCKID, (libc::CLOCK_MONOTONIC as u64) << 32);
    let attributes: [u64; 12] =
        [SOFTWARE | 96 << 32, config, period, SAMPLE_TIME, 0, flags, 0, 0, 0, 0, 0, clock];
    // SAFETY: the attributes are the first 96 bytes of the kernel's structure, and a result is a new
    // descriptor. The mapping is that long, holds only atomics, and stays until `close`.
    unsafe {
        let event =
            File::adopt(libc::syscall(libc::SYS_perf_event_open, &attributes, 0, -1, -1, CLOSE_ON_EXEC))?;
        let pages = event.map_shared(0, size_of::<T>(), libc::PROT_READ)?;
        if let Some(signal) = signal {
            libc::syscall(libc::SYS_fcntl, event.descriptor(), F_SETOWN_EX, &[F_OWNER_TID, system::tid()]);
            libc::syscall(libc::SYS_fcntl, event.descriptor(), F_SETSIG, signal);
            libc::syscall(libc::SYS_fcntl, event.descriptor(), libc::F_SETFL, libc::O_ASYNC);
        }
        pages.cast::<T>().as_ref()
    }
}

fn close<T>(event: &Cell<Option<&'static T>>) {
    if let Some(pages) = event.take() {
        // SAFETY: `open` mapped them, and this was the only reference.
        unsafe { system::unmap(core::ptr::from_ref(pages).cast(), size_of::<T>()) };
    }
}

impl Switches {
    /// Returns whether `signal` will come at each tick.
    pub fn start(&self, signal: Option<i32>) -> bool {
        self.pages.set(signal.and_then(|_| open(DUMMY, 0, SAMPLE_ID_ALL | CONTEXT_SWITCH, None)));
        self.head.set(0);
        self.since_last_time(system::monotonic_ns());
        // A signal that cannot be queued becomes SIGIO, which kills.
        let signal =
            signal.filter(|_| getrlimit(Resource::Sigpending).current.is_none_or(|limit| limit >= 256));
        // The flag is Linux 5.13's. Without it, a fork at the wrong moment can keep the event past an `exec`.
        let clock = |flags| signal.and_then(|_| open(TASK_CLOCK, TICK_NS, flags, signal));
        self.clock.set(clock(REMOVE_ON_EXEC).or_else(|| clock(0)));
        self.has_clock()
    }

    pub fn has_clock(&self) -> bool {
        self.clock.get().is_some()
    }

    pub fn stop(&self) {
        close(&self.clock);
        close(&self.pages);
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
        let cpu_ns = system::clock_ns(libc::CLOCK_THREAD_CPUTIME_ID);
        let busy_ns = cpu_ns.saturating_sub(self.cpu_ns.replace(cpu_ns));
        // SAFETY: all zero is a valid `rusage`, and a valid place for the result.
        let sleeps = unsafe {
            let mut usage: libc::rusage = core::mem::zeroed();
            libc::syscall(libc::SYS_getrusage, libc::RUSAGE_THREAD, &mut usage);
            usage.ru_nvcsw
        };
        let has_slept = self.sleeps.replace(sleeps) != sleeps;
        let preempted_ns = if has_slept { 0 } else { now.saturating_sub(since).saturating_sub(busy_ns) };
        Past {
            busy_ns: busy_ns + preempted_ns,
            preempted_ns,
            last_wake: has_slept.then(|| now.saturating_sub(busy_ns / 2)),
        }
    }
}
