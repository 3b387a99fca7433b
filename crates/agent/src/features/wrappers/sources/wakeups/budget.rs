//! Sending a thread's calls to the collector, up to a rate.

use crate::features::python;
use crate::ring::arena;
use crate::thread::{self, FeatureState, Place, Thread};
use core::cell::Cell;
use taut_wire::record::SyncCall;
use taut_wire::wrapped::{ObjectKind, Source, SyncOperation};
use taut_wire::{Features, Ticks};

/// About 200 ms, or 540 ms where ticks are nanoseconds.
const PERIOD: Ticks = Ticks::from_raw(1 << 29);
const CALLS_PER_PERIOD: u32 = 2048;
/// A thread that has made few calls may make this many at once.
const BURST_CALLS: u32 = 16384;
/// Past its budget, a thread reads the clock again only after this many more reads and writes.
const SKIPPED_TRANSFERS: u32 = 15;
const FREE_LOCKS_PER_PERIOD: u32 = 256;
/// Past its share of free locks, a thread reads the clock again only after this many more.
const SKIPPED_LOCKS: u32 = 256;

pub type Object = (ObjectKind, u64);

struct Budget {
    period_start: Cell<Ticks>,
    /// The calls that the passing of time has not yet made up for.
    calls: Cell<u32>,
    transfers_to_skip: Cell<u32>,
    free_locks: Cell<u32>,
    locks_to_skip: Cell<u32>,
    /// Calls that were left out, since `thinned_from`.
    thinned: Cell<u32>,
    thinned_from: Cell<Ticks>,
    /// The last two locks or semaphores whose taking was recorded, until the thread releases them. 0 is none.
    held: Cell<[u64; 2]>,
}

// SAFETY: all zero is valid, every field is in a cell, and no other type has this place.
unsafe impl FeatureState for Budget {
    const PLACE: Place = Place::of_source(Source::Wakeups);
}

#[inline(always)]
pub fn is_on() -> bool {
    arena::is_known_to_record(Features::of(Source::Wakeups))
}

impl Budget {
    fn renew(&self, now: Ticks) {
        if let periods @ 1.. = now.since(self.period_start.get()).raw() / PERIOD.raw() {
            self.period_start.set(now);
            let earned = periods.min(BURST_CALLS.into()) as u32 * CALLS_PER_PERIOD;
            self.calls.set(self.calls.get().saturating_sub(earned));
            self.free_locks.set(0);
        }
    }

    fn leave_out(&self, now: Ticks) {
        if self.thinned.replace(self.thinned.get().saturating_add(1)) == 0 {
            self.thinned_from.set(now);
        }
    }
}

/// The time at which a call starts, or None if the thread has used up its budget.
#[inline]
pub fn start() -> Option<Ticks> {
    let now = arena::ticks();
    let Some(thread) = thread::existing() else { return Some(now) };
    python::before_waiting(&thread);
    let budget = thread.feature::<Budget>();
    budget.renew(now);
    let is_within = budget.calls.get() < BURST_CALLS;
    if !is_within {
        budget.leave_out(now);
        budget.transfers_to_skip.set(SKIPPED_TRANSFERS);
    }
    is_within.then_some(now)
}

/// Records a call that ends now.
#[inline(never)]
pub fn record(operation: SyncOperation, (kind, number): Object, amount: u64, start: Ticks) {
    let end = arena::ticks();
    let Some(thread) = thread::current_if_safe() else { return };
    let budget = thread.feature::<Budget>();
    report_thinned(&thread, start);
    budget.calls.set(budget.calls.get().saturating_add(1));
    if !thread.trace.send_without_waiting(&SyncCall { operation, kind, number, amount, start, end }) {
        budget.leave_out(start);
    }
}

#[inline(always)]
fn report_thinned(thread: &Thread, end: Ticks) {
    let budget = thread.feature::<Budget>();
    let (amount, start) = (budget.thinned.get().into(), budget.thinned_from.get());
    let thinned =
        || SyncCall { operation: SyncOperation::Thinned, amount, start, end, ..SyncCall::default() };
    if amount > 0 && thread.trace.send_without_waiting(&thinned()) {
        budget.thinned.set(0);
    }
}

#[inline(always)]
fn count_down(left: &Cell<u32>) -> bool {
    left.get().checked_sub(1).map(|fewer| left.set(fewer)).is_some()
}

/// Whether the thread takes free locks so often that this one is not even to be timed.
#[inline(always)]
pub fn skips_free_lock() -> bool {
    thread::existing().is_some_and(|thread| count_down(&thread.feature::<Budget>().locks_to_skip))
}

/// The same for a read or a write, which is counted as left out.
#[inline(always)]
pub fn skips_transfer() -> bool {
    thread::existing().is_some_and(|thread| {
        let budget = thread.feature::<Budget>();
        let skips = count_down(&budget.transfers_to_skip);
        budget.thinned.set(budget.thinned.get().saturating_add(skips.into()));
        skips
    })
}

/// Free locks show where workers take their tasks, and how long a lock is held. Long tasks and long holds matter most,
/// so few of these calls are enough.
pub fn record_free_lock(lock: usize) {
    let Some(thread) = thread::current_if_safe() else { return };
    let (budget, now) = (thread.feature::<Budget>(), arena::ticks());
    budget.renew(now);
    if budget.free_locks.get() < FREE_LOCKS_PER_PERIOD && budget.calls.get() < BURST_CALLS {
        budget.free_locks.set(budget.free_locks.get() + 1);
        record(SyncOperation::Take, (ObjectKind::Address, lock as u64), 0, now);
        note_held((ObjectKind::Address, lock as u64));
    } else {
        budget.locks_to_skip.set(SKIPPED_LOCKS);
    }
}

/// The release of this object is then recorded even if no thread waits, so that its critical section is known.
pub fn note_held((_, address): Object) {
    let push = |held: &Cell<[u64; 2]>| {
        held.update(|[last, older]| [address, if last == 0 || last == address { older } else { last }])
    };
    thread::existing().inspect(|thread| push(&thread.feature::<Budget>().held));
}

#[inline(always)]
pub fn take_held((_, address): Object) -> bool {
    let take = |held: &Cell<[u64; 2]>| {
        let is_held = held.get().contains(&address);
        if is_held {
            held.update(|both| both.map(|own| if own == address { 0 } else { own }));
        }
        is_held
    };
    thread::existing().is_some_and(|thread| take(&thread.feature::<Budget>().held))
}

pub fn on_thread_exit(thread: &Thread) {
    let budget = thread.feature::<Budget>();
    [&budget.calls, &budget.transfers_to_skip, &budget.free_locks, &budget.locks_to_skip, &budget.thinned]
        .iter()
        .for_each(|count| count.set(0));
    budget.held.set([0; 2]);
}
