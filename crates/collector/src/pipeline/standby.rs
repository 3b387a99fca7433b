//! Further threads that empty the rings when the usual one gets no CPU.
//!
//! On a machine with hundreds of busy threads, one that wakes waits about a second for its turn, and a ring of samples
//! lasts a twentieth of that. An ordinary user cannot raise a priority. But of many waiting threads, one always comes soon.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{Builder, Scope, Thread};
use std::time::Duration;
use taut_ingest::time::MILLISECOND;

/// With a longer gap between two rounds, a standby thread makes the next.
pub const LATE_NS: u64 = 20 * MILLISECOND;
const MAX_THREADS: usize = 32;
/// Each busy thread on a CPU makes the wait a slice longer, so one standby thread is needed for this many.
const THREADS_PER_STANDBY: usize = 8;
const STACK_BYTES: usize = 256 << 10;

pub struct Standby<'scope, 'env> {
    scope: &'scope Scope<'scope, 'env>,
    is_over: &'env AtomicBool,
    threads: Vec<Thread>,
    cpus: usize,
}

impl<'scope, 'env> Standby<'scope, 'env> {
    pub fn new(scope: &'scope Scope<'scope, 'env>, is_over: &'env AtomicBool) -> Self {
        let cpus = std::thread::available_parallelism().map_or(1, usize::from);
        Self { scope, is_over, threads: Vec::new(), cpus }
    }

    /// Starts more if the program's threads could keep Taut waiting, or if something has, for `gap_ns` between two rounds.
    pub fn grow(&mut self, living_threads: usize, gap_ns: u64, stand_in: impl Fn() + Copy + Send + 'scope) {
        let for_gap = self.threads.len() + (gap_ns / (3 * LATE_NS)) as usize;
        let wanted = for_gap.max(living_threads / self.cpus / THREADS_PER_STANDBY).min(MAX_THREADS);
        for place in self.threads.len() as u64..wanted as u64 {
            let is_over = self.is_over;
            let stand_by = move || {
                while !is_over.load(Ordering::Relaxed) {
                    stand_in();
                    // The more there are, the longer each sleeps.
                    std::thread::park_timeout(Duration::from_nanos(fastrand::u64(..(place + 8) * LATE_NS)));
                }
            };
            let thread = Builder::new().name("taut-standby".into()).stack_size(STACK_BYTES);
            self.threads
                .extend(thread.spawn_scoped(self.scope, stand_by).ok().map(|handle| handle.thread().clone()));
        }
    }
}

impl Drop for Standby<'_, '_> {
    fn drop(&mut self) {
        self.is_over.store(true, Ordering::Relaxed);
        self.threads.iter().for_each(Thread::unpark);
    }
}
