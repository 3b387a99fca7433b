//! A thread's part in an experiment: it earns delay while it runs the target, and pauses for what others have earned.

use super::switches::SwitchMonitor;
use super::target::{self, PythonSearch};
use crate::arch::Interrupted;
use crate::ring::arena;
use crate::sys::syscall::syscall;
use crate::sys::{self, Stack};
use crate::thread::{self, FeatureState, Place, Thread, trace};
use core::cell::Cell;
use core::ops::Range;
use core::sync::atomic::{AtomicBool, AtomicU32, Ordering, compiler_fence};
use taut_wire::Features;
use taut_wire::causal::{Account, SAMPLE_PERIOD_NS, SharedExperiment};

/// The longest pause at one check. A thread takes no signal meanwhile.
const MAX_PAUSE_NS: u64 = 100_000_000;
/// A core that has been idle is slow for a moment, which would count against the gain. So short pauses spin.
const LONGEST_SPIN_NS: u64 = 2_000_000;
/// A gap of this length in a spin is an interrupt.
const INTERRUPT_NS: Range<u64> = 2_000..150_000;
/// A sleep ends about this much later than asked, by the kernel's timer slack and the wake-up.
const USUAL_OVERSLEEP_NS: u64 = 70_000;

/// All zero is a thread that takes no part.
struct ExperimentThread {
    is_on: Cell<bool>,
    is_busy: Cell<bool>,
    account: Cell<Account>,
    switches: SwitchMonitor,
    stack: Cell<Stack>,
    cpu_ns_at_timer: Cell<u64>,
    /// This time and the next two fields count from the last tick.
    busy_ns: Cell<u64>,
    preempted_ns: Cell<u64>,
    was_woken: Cell<bool>,
    /// How long an interrupt takes, as measured while the thread spins.
    interrupt_ns: Cell<u64>,
}

// SAFETY: all zero is valid, every field is in a cell, and no other type has this place.
unsafe impl FeatureState for ExperimentThread {
    const PLACE: Place = Place::CAUSAL;
}

/// The caller also sets a timer on the thread's CPU time.
pub fn start_thread(thread: &Thread, stack: Stack, signal: i32) {
    thread.feature::<ExperimentThread>().start(stack, signal);
}

pub fn stop_thread(thread: &Thread) {
    thread.feature::<ExperimentThread>().stop();
}

/// For the signal handler. `is_timer` is false if a perf event sent the signal.
pub fn on_tick(thread: &Thread, at: &Interrupted, is_timer: bool, search: PythonSearch) {
    thread.feature::<ExperimentThread>().tick(at, is_timer, search);
}

impl ExperimentThread {
    fn start(&self, stack: Stack, signal: i32) {
        static HAS_WARNED: AtomicBool = AtomicBool::new(false);
        let Some(experiment) = arena::experiment() else { return };
        self.is_busy.set(false);
        self.cpu_ns_at_timer.set(sys::thread_cpu_ns().unwrap_or(0));
        self.account.set(Account::open(sys::tid(), sys::monotonic_ns(), &experiment.delays));
        self.stack.set(stack);
        let wants_perf = !arena::records(Features::TIMERS);
        let has_perf = self.switches.start(wants_perf.then_some(signal));
        if wants_perf && !has_perf && !HAS_WARNED.swap(true, Ordering::Relaxed) {
            trace::warn(
                b"some threads got no perf event, so their experiments are coarser. Raise `ulimit -l`",
            );
        }
        compiler_fence(Ordering::SeqCst);
        self.is_on.set(true);
    }

    fn stop(&self) {
        // A signal handler must not unmap the perf pages while the code that it interrupted reads them.
        if !self.is_busy.get() && self.is_on.replace(false) {
            compiler_fence(Ordering::SeqCst);
            self.switches.stop();
        }
    }

    /// Does nothing in a signal handler that has interrupted other work here.
    fn exclusively<T>(&self, work: impl FnOnce(&SharedExperiment, &mut Account) -> T) -> Option<T> {
        let experiment = arena::experiment().filter(|_| self.is_on.get() && !self.is_busy.replace(true))?;
        compiler_fence(Ordering::SeqCst);
        let mut account = self.account.get();
        let result = sys::keeping_errno(|| work(experiment, &mut account));
        self.account.set(account);
        compiler_fence(Ordering::SeqCst);
        self.is_busy.set(false);
        Some(result)
    }

    /// Accounts for what the scheduler has done with the thread since the last call, and returns the time.
    fn catch_up(
        &self,
        may_have_been_woken: bool,
        experiment: &SharedExperiment,
        account: &mut Account,
    ) -> u64 {
        let now = sys::monotonic_ns();
        let activity = self.switches.since_last_time(now);
        self.busy_ns.set(self.busy_ns.get().wrapping_add(activity.busy_ns));
        self.preempted_ns.set(self.preempted_ns.get().wrapping_add(activity.preempted_ns));
        if let Some(time) = activity.last_wake.filter(|_| may_have_been_woken) {
            account.wake(time, &experiment.delays);
            self.was_woken.set(true);
        }
        now
    }

    /// Perf events tick only in the program's own code. The timer is coarser, but also fires in system calls,
    /// so if the thread has both, the timer accounts for the time in system calls.
    fn tick(&self, at: &Interrupted, is_timer: bool, search: PythonSearch) {
        self.exclusively(|experiment, account| {
            let in_kernel_ns = (is_timer && self.switches.has_clock()).then(|| {
                let cpu_ns = sys::thread_cpu_ns().unwrap_or(0);
                cpu_ns.saturating_sub(self.cpu_ns_at_timer.replace(cpu_ns))
            });
            if in_kernel_ns.is_some() && !at.in_system_call {
                return;
            }
            let is_hit = target::is_on_stack(experiment, at, self.stack.get(), search);
            let now = self.catch_up(true, experiment, account);
            let (busy_ns, preempted_ns) = (self.busy_ns.take(), self.preempted_ns.take());
            let has_skipped_ticks =
                !is_timer && busy_ns.saturating_sub(preempted_ns) > SAMPLE_PERIOD_NS * 3 / 2;
            let weight_ns = in_kernel_ns
                .or(has_skipped_ticks.then_some(SAMPLE_PERIOD_NS))
                .map_or(busy_ns, |ns| ns + preempted_ns);
            if is_hit && now < experiment.expires_ns.load(Ordering::Relaxed) {
                let percent = experiment.speedup_percent.load(Ordering::Relaxed).min(100);
                account.earn(weight_ns / 100 * u64::from(percent), &experiment.delays);
            }
            let totals = &experiment.totals;
            for (tally, more) in [
                (&totals.samples, 1),
                (&totals.target_ns, if is_hit { weight_ns } else { 0 }),
                (&totals.wakes, self.was_woken.take().into()),
                (&totals.busy_ns, busy_ns),
                (&totals.preempted_ns, preempted_ns),
            ] {
                tally.fetch_add(more, Ordering::Relaxed);
            }
            date_coz_visits(experiment, account.virtual_time(now));
            self.pause(now, experiment, account);
        });
    }

    fn spin(&self, start: u64, ns: u64) {
        let mut now = start;
        while now < start + ns {
            let before = core::mem::replace(&mut now, sys::monotonic_ns());
            if INTERRUPT_NS.contains(&(now - before)) {
                self.interrupt_ns.set((15 * self.interrupt_ns.get() + now - before) / 16);
            }
        }
    }

    fn pause(&self, mut now: u64, experiment: &SharedExperiment, account: &mut Account) {
        let (start, mut spun_ns) = (now, 0);
        while let Some(wanted) = account.debt(&experiment.delays).checked_sub(USUAL_OVERSLEEP_NS)
            && let Some(allowed) = (start + MAX_PAUSE_NS).checked_sub(now)
        {
            account.publish(now, true, &experiment.delays);
            if wanted < LONGEST_SPIN_NS && self.switches.has_clock() {
                self.spin(now, wanted + USUAL_OVERSLEEP_NS);
                spun_ns += wanted + USUAL_OVERSLEEP_NS;
            } else {
                sys::wait_while(&AtomicU32::new(0), 0, wanted.min(allowed).max(1));
            }
            let before = core::mem::replace(&mut now, sys::monotonic_ns());
            account.pay(now - before);
        }
        if now != start {
            // Spinning runs the clock, so it brings a tick sooner, whose cost the real program would not have.
            account.pay(self.interrupt_ns.get() * (spun_ns % SAMPLE_PERIOD_NS) / SAMPLE_PERIOD_NS);
            self.switches.since_last_time(now);
            self.cpu_ns_at_timer.set(self.cpu_ns_at_timer.get().wrapping_add(spun_ns));
        }
        account.publish(now, false, &experiment.delays);
    }
}

/// This thread's time, had the target really been faster.
pub fn virtual_now(experiment: &SharedExperiment) -> u64 {
    let own = thread::existing().and_then(|thread| {
        let thread = thread.feature::<ExperimentThread>();
        thread.exclusively(|experiment, account| {
            let now = thread.catch_up(true, experiment, account);
            account.virtual_time(now)
        })
    });
    own.unwrap_or_else(|| sys::monotonic_ns().wrapping_sub(experiment.delays.total.load(Ordering::Relaxed)))
}

/// Gives a time to the visits that `coz.h` has counted since the last call.
pub fn date_coz_visits(experiment: &SharedExperiment, virtual_ns: u64) {
    experiment
        .points
        .iter()
        .take_while(|point| point.kind().is_some())
        .for_each(|point| point.catch_up(virtual_ns));
}

/// After a timeout nobody woke the thread, so the thread owes all the delay that was inserted while it waited.
/// Unless `may_pause`, it pays at its next tick.
pub fn after_timeout(may_pause: bool) {
    let Some(thread) = thread::existing() else { return };
    let thread = thread.feature::<ExperimentThread>();
    let owes = thread.exclusively(|experiment, account| {
        thread.catch_up(false, experiment, account);
        account.debt(&experiment.delays) > USUAL_OVERSLEEP_NS
    });
    if may_pause && owes == Some(true) {
        // A handler that left by `longjmp` would leave the thread marked as busy for good.
        without_signals(|| {
            thread.exclusively(|experiment, account| thread.pause(sys::monotonic_ns(), experiment, account))
        });
    }
}

fn without_signals<T>(work: impl FnOnce() -> T) {
    let set_mask = |mask: u64| {
        let mut before = 0u64;
        // SAFETY: both pointers lead to the kernel's 8-byte mask.
        unsafe { syscall!(SYS_rt_sigprocmask, libc::SIG_SETMASK, &raw const mask, &raw mut before, 8) };
        before
    };
    let before = set_mask(u64::MAX);
    work();
    set_mask(before);
}
