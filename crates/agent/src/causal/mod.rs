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
use crate::kernel::syscall;
use crate::system::{self, Next};
use crate::{arena, thread, trace};
use core::cell::Cell;
use core::ops::Range;
use core::sync::atomic::{AtomicBool, AtomicU32, Ordering, compiler_fence};
use switches::Switches;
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
pub struct Participant {
    is_on: Cell<bool>,
    is_busy: Cell<bool>,
    account: Cell<Account>,
    switches: Switches,
    stack: Cell<(usize, usize)>,
    cpu_ns_at_timer: Cell<u64>,
    /// Since the last tick.
    busy_ns: Cell<u64>,
    preempted_ns: Cell<u64>,
    was_woken: Cell<bool>,
    /// What an interrupt takes from the thread, as seen in its spins.
    interrupt_ns: Cell<u64>,
}

pub fn on_process_start() {
    sleeps::find_real_ones();
    if !unwind::prepare() {
        trace::notice(b"causal experiments need glibc 2.35 or later, so no code of this process is sped up");
    }
}

impl Participant {
    /// The caller also sets a timer on the thread's CPU time.
    pub fn start(&self, stack: Range<usize>, signal: i32) {
        static HAS_WARNED: AtomicBool = AtomicBool::new(false);
        let Some(experiment) = arena::experiment() else { return };
        self.is_busy.set(false);
        self.cpu_ns_at_timer.set(system::thread_cpu_ns().unwrap_or(0));
        self.account.set(Account::open(system::tid(), system::monotonic_ns(), &experiment.delays));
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
    }

    pub fn stop(&self) {
        // A signal handler must not take the pages from under the code that it interrupted.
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
        let result = system::keeping_errno(|| work(experiment, &mut account));
        self.account.set(account);
        compiler_fence(Ordering::SeqCst);
        self.is_busy.set(false);
        Some(result)
    }

    /// Takes in what the scheduler has done with the thread, and returns the time.
    fn catch_up(
        &self,
        may_have_been_woken: bool,
        experiment: &SharedExperiment,
        account: &mut Account,
    ) -> u64 {
        let now = system::monotonic_ns();
        let past = self.switches.since_last_time(now);
        self.busy_ns.set(self.busy_ns.get().wrapping_add(past.busy_ns));
        self.preempted_ns.set(self.preempted_ns.get().wrapping_add(past.preempted_ns));
        if let Some(time) = past.last_wake.filter(|_| may_have_been_woken) {
            account.wake(time, &experiment.delays);
            self.was_woken.set(true);
        }
        now
    }

    /// Perf events tick only in the program's own code. The timer is coarser, but also fires in system calls,
    /// so where there are both it stands for the time in those.
    pub fn tick(&self, at: &Interrupted, is_timer: bool) {
        self.exclusively(|experiment, account| {
            let in_kernel_ns = (is_timer && self.switches.has_clock()).then(|| {
                let cpu_ns = system::thread_cpu_ns().unwrap_or(0);
                cpu_ns.saturating_sub(self.cpu_ns_at_timer.replace(cpu_ns))
            });
            if in_kernel_ns.is_some() && !at.in_system_call {
                return;
            }
            let (bottom, top) = self.stack.get();
            let is_hit = target::is_on_stack(experiment, at, bottom..top);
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
            progress::date_coz_visits(experiment, account.virtual_time(now));
            self.pause(now, experiment, account);
        });
    }

    fn spin(&self, start: u64, ns: u64) {
        let mut now = start;
        while now < start + ns {
            let before = core::mem::replace(&mut now, system::monotonic_ns());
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
                system::wait_while(&AtomicU32::new(0), 0, wanted.min(allowed).max(1));
            }
            let before = core::mem::replace(&mut now, system::monotonic_ns());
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

fn this_thread<'a>() -> Option<&'a Participant> {
    thread::existing().map(|thread| &thread.participant)
}

/// This thread's time, had the target really been faster.
fn virtual_now(experiment: &SharedExperiment) -> u64 {
    let own = this_thread().and_then(|thread| {
        thread.exclusively(|experiment, account| {
            let now = thread.catch_up(true, experiment, account);
            account.virtual_time(now)
        })
    });
    own.unwrap_or_else(|| {
        system::monotonic_ns().wrapping_sub(experiment.delays.total.load(Ordering::Relaxed))
    })
}

/// How a call that can wait for a time to pass has ended.
#[derive(PartialEq)]
enum Ending {
    Woken,
    TimedOut,
    /// It returns with the program's mutex held, so the thread pays at its next tick and not now.
    TimedOutWithLock,
}

/// After a timeout nobody woke the thread, so its wait is lengthened by all the delay that there was meanwhile.
fn around_wait<F: Copy>(
    real: &Next<F>,
    call: impl FnOnce(F) -> i32,
    ending: impl FnOnce(i32) -> Ending,
) -> i32 {
    let Some(real) = real.get() else { return -1 };
    progress::catch_up();
    let result = call(real);
    let ending = ending(result);
    if let Some(thread) = this_thread().filter(|_| ending != Ending::Woken) {
        let mut owes = false;
        thread.exclusively(|experiment, account| {
            thread.catch_up(false, experiment, account);
            owes = account.debt(&experiment.delays) > USUAL_OVERSLEEP_NS;
        });
        if owes && ending == Ending::TimedOut {
            // A handler that left by `longjmp` would leave the thread busy for good.
            without_signals(|| {
                thread.exclusively(|experiment, account| {
                    thread.pause(system::monotonic_ns(), experiment, account)
                })
            });
        }
    }
    result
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
