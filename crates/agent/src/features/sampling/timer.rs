//! A thread's timer, and taking a sample when the timer or a perf event signals the thread.

use super::maps;
use super::mode::{SIGNAL, is_sampling, period_ns, signal_period_ns};
use super::pacing::Pacing;
use super::triggers::Triggers;
use crate::arch::Interrupted;
use crate::features::python;
use crate::ring::arena;
use crate::sys::syscall::{FORBIDDEN, syscall};
use crate::sys::{self, Stack, omissions};
use crate::thread::{FeatureState, Place, Thread};
use core::cell::Cell;
use core::ffi::c_int;
use taut_wire::Features;
use taut_wire::loss::Omission;
use taut_wire::record::{Sample, ThreadEnd};

/// A thread that has used less CPU time than this counts as short.
const YOUNG_NS: u64 = 20_000_000;

/// What raised a signal.
#[derive(Clone, Copy)]
pub enum SignalSource {
    Timer {
        overruns: u64,
    },
    /// A perf event, by the descriptor that it had.
    Event(c_int),
}

impl SignalSource {
    pub fn descriptor(self) -> Option<c_int> {
        if let Self::Event(descriptor) = self { Some(descriptor) } else { None }
    }
}

/// All zero is a thread that is not sampled.
pub struct Timer {
    /// The kernel's id of the timer, plus one.
    id_plus_one: Cell<c_int>,
    /// The thread's id, as the collector knows it, while the thread is sampled. Otherwise 0.
    tid: Cell<u32>,
    cpu_ns_started: Cell<u64>,
    cpu_ns_sampled: Cell<u64>,
    pacing: Pacing,
    stack: Cell<Stack>,
    /// The thread has sent Python frames, so the collector now ignores the kernel's samples of it.
    is_python: Cell<bool>,
    triggers: Triggers,
}

// SAFETY: all zero is valid, every field is in a cell, and no other type has this place.
unsafe impl FeatureState for Timer {
    const PLACE: Place = Place::SAMPLING;
}

/// Ends the thread's sampling, and its part in causal experiments.
pub fn stop_thread(thread: &Thread) {
    #[cfg(feature = "causal")]
    crate::features::causal::stop_thread(thread);
    thread.feature::<Timer>().stop(thread);
}

impl Timer {
    /// `tid` is the thread's id as the collector knows it. No signal comes before [`Self::start_signals`].
    pub fn prepare(&self, tid: u32, stack: Stack) {
        self.stack.set(stack);
        self.cpu_ns_sampled.set(sys::thread_cpu_ns().unwrap_or(0));
        self.cpu_ns_started.set(self.cpu_ns_sampled.get());
        self.tid.set(tid);
    }

    pub fn is_prepared(&self) -> bool {
        self.tid.get() != 0
    }

    pub fn start_signals(&self) {
        if arena::is_known_to_record(Features::SAFE_TIMERS) {
            self.arm();
        } else if python::is_present() {
            self.triggers.open_clock();
        }
    }

    pub fn on_signal(&self, thread: &Thread, at: &Interrupted, source: SignalSource) {
        if self.tid.get() != 0 && (is_sampling() || python::is_present()) {
            let is_of_event = source.descriptor().is_some_and(|descriptor| self.triggers.count(descriptor));
            let sample = || thread.process_ring.exclusively(|| self.sample(thread, at, source)).flatten();
            self.pacing.unless_resting(is_of_event, sample);
        }
    }

    fn arm(&self) {
        let Some(it_interval) = signal_period_ns().map(sys::timespec) else { return };
        // The first tick that finds the thread running samples it, however short its life.
        let schedule = libc::itimerspec { it_interval, it_value: sys::timespec(1) };
        let mut id: c_int = 0;
        // SAFETY: all zero is a valid `sigevent`, and each call gets pointers to live values of its types.
        let result = unsafe {
            let mut event: libc::sigevent = core::mem::zeroed();
            event.sigev_notify = libc::SIGEV_THREAD_ID;
            event.sigev_signo = SIGNAL;
            event.sigev_notify_thread_id = sys::tid() as c_int;
            match syscall!(SYS_timer_create, libc::CLOCK_THREAD_CPUTIME_ID, &raw const event, &raw mut id) {
                0 => {
                    self.id_plus_one.set(id.wrapping_add(1));
                    syscall!(SYS_timer_settime, id, 0, &raw const schedule, 0)
                }
                error => error,
            }
        };
        if result != 0 {
            omissions::note(if result == FORBIDDEN {
                Omission::TimerForbidden
            } else {
                Omission::TimerFailed
            });
        }
    }

    pub fn disarm(&self) {
        if let id @ 0.. = self.id_plus_one.take().wrapping_sub(1) {
            // SAFETY: the timer is this thread's own.
            unsafe { syscall!(SYS_timer_delete, id) };
        }
        self.triggers.close();
    }

    fn stop(&self, thread: &Thread) {
        let tid = self.tid.replace(0);
        if tid == 0 {
            return;
        }
        self.disarm();
        self.is_python.set(false);
        if let Some(cpu_ns) = is_sampling().then(sys::thread_cpu_ns).flatten() {
            let mut name = [0u8; 16];
            // SAFETY: a thread's name takes at most 16 bytes.
            unsafe { syscall!(SYS_prctl, libc::PR_GET_NAME, name.as_mut_ptr()) };
            let name = name.split(|&byte| byte == 0).next().unwrap_or_default();
            let (time, timed_ns) = (sys::monotonic_ns(), cpu_ns.saturating_sub(self.cpu_ns_started.get()));
            thread.send_process_message(&ThreadEnd { tid, time, cpu_ns, timed_ns }, name);
        }
    }

    /// The index of the event that raised the signal, or `None` for time, and the sample's weight. Returns `None` if
    /// the signal should not become a sample.
    fn weigh(&self, at: &Interrupted, source: SignalSource) -> Option<(Option<u8>, u64)> {
        let SignalSource::Timer { overruns } = source else {
            return Some(
                self.triggers
                    .take(source.descriptor()?)
                    .map_or((None, period_ns()), |(event, count)| (Some(event), count)),
            );
        };
        // The timer fires only at the kernel's tick, so the clock says what a sample stands for.
        let elapsed = sys::thread_cpu_ns().map_or(period_ns().wrapping_mul(overruns + 1), |cpu_ns| {
            cpu_ns.saturating_sub(self.cpu_ns_sampled.replace(cpu_ns))
        });
        (!self.triggers.has_clock() || at.in_system_call).then_some((None, elapsed))
    }

    /// Returns the depth of the Python stack, or `None` if no sample was sent.
    fn sample(&self, thread: &Thread, at: &Interrupted, source: SignalSource) -> Option<u64> {
        let (event, weight) = self.weigh(at, source)?;
        let is_wanted = event.is_some() || period_ns() > 0;
        if !is_wanted && self.is_python.get() {
            return None;
        }
        let time = sys::monotonic_ns();
        let depth = python::send_interrupted_stack(thread, self.stack.get().interrupted_frames(at));
        if depth.is_some() && !self.is_python.replace(true) && !is_sampling() {
            self.triggers.open_all();
        }
        // In a process with Python, the collector divides the time of all short threads by such samples.
        let is_young = self.cpu_ns_sampled.get().saturating_sub(self.cpu_ns_started.get()) < YOUNG_NS;
        if !is_wanted || !(self.is_python.get() || is_sampling() || is_young && python::is_present()) {
            return None;
        }
        let (tid, in_system_call) = (self.tid.get(), at.in_system_call.into());
        let event_plus_one = event.map_or(0, |event| event.wrapping_add(1));
        let sample = Sample { tid, time, event_plus_one, weight, in_system_call, registers: *at.registers() };
        maps::note_stack_sent();
        thread.process_ring.send(&sample, self.stack.get().interrupted_bytes(at));
        Some(depth.unwrap_or(0))
    }
}
