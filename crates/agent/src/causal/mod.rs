//! Causal experiments, as each thread takes part in them. `taut_wire::causal` has the accounting.
//!
//! Only the build of the agent that `taut causal` preloads has this module, so its wrappers are in no
//! plain recording.

mod progress;
mod sleeps;
mod switches;
mod target;
mod unwind;

pub use progress::{note_launch, note_span, visit};

use crate::arch::Interrupted;
use crate::system::{self, Next};
use crate::{arena, thread, trace};
use core::cell::Cell;
use core::ops::Range;
use core::sync::atomic::{AtomicBool, AtomicU32, Ordering, compiler_fence};
use switches::Switches;
use taut_wire::causal::{Account, Lab};

/// The longest pause at one check. A thread takes no signal meanwhile.
const MAX_PAUSE_NS: u64 = 100_000_000;
/// A sleep ends about this much later than asked, by the kernel's timer slack and the wake-up.
const USUAL_OVERSLEEP_NS: u64 = 70_000;

/// All zero is a thread that takes no part.
pub struct Participant {
    is_on: Cell<bool>,
    is_busy: Cell<bool>,
    account: Cell<Account>,
    switches: Switches,
    stack: Cell<(usize, usize)>,
    /// Since the last tick.
    busy_ns: Cell<u64>,
    preempted_ns: Cell<u64>,
    was_woken: Cell<bool>,
}

pub fn on_process_start() {
    sleeps::find_real_ones();
    if !unwind::prepare() {
        trace::notice(b"causal experiments need glibc 2.35 or later, so no code of this process is sped up");
    }
}

impl Participant {
    /// Returns whether perf events tick for it. If not, the caller must set a timer.
    pub fn start(&self, stack: Range<usize>, signal: i32) -> bool {
        static HAS_WARNED: AtomicBool = AtomicBool::new(false);
        let Some(lab) = arena::lab() else { return true };
        self.account.set(Account::open(system::tid(), system::monotonic_ns(), &lab.delays));
        self.stack.set((stack.start, stack.end));
        let wants_perf = !crate::timers::are_sampling();
        let has_perf = self.switches.start(wants_perf.then_some(signal));
        if wants_perf && !has_perf && !HAS_WARNED.swap(true, Ordering::Relaxed) {
            trace::notice(
                b"some threads got no perf event, so their experiments are coarser. Raise `ulimit -l`",
            );
        }
        compiler_fence(Ordering::SeqCst);
        self.is_on.set(true);
        has_perf
    }

    pub fn stop(&self) {
        // A signal handler must not take the pages from under the code that it interrupted.
        if !self.is_busy.get() && self.is_on.replace(false) {
            compiler_fence(Ordering::SeqCst);
            self.switches.stop();
        }
    }

    /// Does nothing in a signal handler that has interrupted other work here.
    fn exclusively<T>(&self, work: impl FnOnce(&Lab, &mut Account) -> T) -> Option<T> {
        let lab = arena::lab().filter(|_| self.is_on.get() && !self.is_busy.replace(true))?;
        compiler_fence(Ordering::SeqCst);
        let mut account = self.account.get();
        let result = system::keeping_errno(|| work(lab, &mut account));
        self.account.set(account);
        compiler_fence(Ordering::SeqCst);
        self.is_busy.set(false);
        Some(result)
    }

    /// Takes in what the scheduler has done with the thread, and returns the time.
    fn catch_up(&self, may_have_been_woken: bool, lab: &Lab, account: &mut Account) -> u64 {
        let now = system::monotonic_ns();
        let past = self.switches.since_last_time(now);
        self.busy_ns.set(self.busy_ns.get().wrapping_add(past.busy_ns));
        self.preempted_ns.set(self.preempted_ns.get().wrapping_add(past.preempted_ns));
        if let Some(time) = past.last_wake.filter(|_| may_have_been_woken) {
            account.wake(time, &lab.delays);
            self.was_woken.set(true);
        }
        now
    }

    pub fn tick(&self, at: &Interrupted) {
        self.exclusively(|lab, account| {
            let (bottom, top) = self.stack.get();
            let is_hit = target::is_on_stack(lab, at, bottom..top);
            let now = self.catch_up(true, lab, account);
            let busy_ns = self.busy_ns.take();
            if is_hit && now < lab.lease.load(Ordering::Relaxed) {
                let percent = lab.speedup_percent.load(Ordering::Relaxed).min(100);
                account.earn(busy_ns / 100 * u64::from(percent), &lab.delays);
            }
            let tallies = &lab.tallies;
            for (tally, more) in [
                (&tallies.ticks, 1),
                (&tallies.hits, is_hit.into()),
                (&tallies.wakes, self.was_woken.take().into()),
                (&tallies.busy_ns, busy_ns),
                (&tallies.preempted_ns, self.preempted_ns.take()),
            ] {
                tally.fetch_add(more, Ordering::Relaxed);
            }
            progress::date_coz_visits(lab, account.virtual_time(now));
            self.pause(now, lab, account);
        });
    }

    fn pause(&self, mut now: u64, lab: &Lab, account: &mut Account) {
        let start = now;
        while let Some(wanted) = account.debt(&lab.delays).checked_sub(USUAL_OVERSLEEP_NS)
            && let Some(allowed) = (start + MAX_PAUSE_NS).checked_sub(now)
        {
            account.publish(now, true, &lab.delays);
            system::wait_while(&AtomicU32::new(0), 0, wanted.min(allowed).max(1));
            let before = core::mem::replace(&mut now, system::monotonic_ns());
            account.pay(now - before);
        }
        if now != start {
            self.switches.since_last_time(now);
        }
        account.publish(now, false, &lab.delays);
    }
}

fn this_thread<'a>() -> Option<&'a Participant> {
    thread::existing().map(|thread| &thread.participant)
}

/// This thread's time, had the target really been faster.
fn virtual_now(lab: &Lab) -> u64 {
    let own = this_thread().and_then(|thread| {
        thread.exclusively(|lab, account| {
            let now = thread.catch_up(true, lab, account);
            account.virtual_time(now)
        })
    });
    own.unwrap_or_else(|| system::monotonic_ns().wrapping_sub(lab.delays.total.load(Ordering::Relaxed)))
}

/// Runs a call that may wait for a time to pass. If it did, nobody woke the thread, and the wait is
/// lengthened by all the delay that there was meanwhile.
fn around_wait<F: Copy>(
    real: &Next<F>,
    call: impl FnOnce(F) -> i32,
    has_timed_out: impl FnOnce(i32) -> bool,
) -> i32 {
    let Some(real) = real.get() else { return -1 };
    this_thread().and_then(|thread| thread.exclusively(|lab, account| thread.catch_up(true, lab, account)));
    let result = call(real);
    if let Some(thread) = this_thread().filter(|_| has_timed_out(result)) {
        thread.exclusively(|lab, account| {
            let now = thread.catch_up(false, lab, account);
            thread.pause(now, lab, account);
        });
    }
    result
}
