//! Sampling where perf events are refused: each thread has a timer on its own CPU time, whose signal
//! handler copies the registers and stack for the collector to unwind. A thread that runs Python is always
//! sampled so, since only it can read its frames in time.
//!
//! The signal is the one that glibc keeps for `setuid` across threads. glibc does not let a program
//! handle, block or wait for it, and its own handler ignores what a timer sends, so the program's use of
//! signals needs no wrapping at all. CPU-time timers expire on the way back to user space (Linux 5.10),
//! so they interrupt no system call. On an older kernel no thread has one, and perf events signal
//! Python's.

use crate::arch::{Interrupted, KernelSigaction};
use crate::channel::{Channel, count_lost_without_ring};
use crate::kernel::{FORBIDDEN, syscall};
use crate::maps::send_maps;
use crate::python::Triggers;
use crate::thread::{self, Thread};
use crate::{arena, python, seccomp, system};
use core::cell::Cell;
use core::ffi::c_int;
use core::ops::Range;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering};
use libc::{siginfo_t, ucontext_t};
use taut_wire::Features;
use taut_wire::arch::PAGE_BYTES;
use taut_wire::loss::Omission;
use taut_wire::record::{Sample, ThreadEnd, ThreadStart};

pub const SIGSETXID: c_int = 33;
/// Where samples are taken on an event, the timer only finds out which threads run Python.
const DISCOVERY_PERIOD_NS: u64 = 2_000_000;
const YOUNG_NS: u64 = 20_000_000;
pub const STACK_COPY_BYTES: usize = 128 << 10;

/// The process in which timers run. A `vfork` child shares this memory but has another id.
static TIMED_PID: AtomicU32 = AtomicU32::new(0);
static LIBC_HANDLER: AtomicUsize = AtomicUsize::new(0);
pub static HAS_SAMPLED: AtomicBool = AtomicBool::new(false);
static MAIN_STACK_TOP: AtomicUsize = AtomicUsize::new(0);

pub struct Timer {
    /// The kernel's id of the timer, plus one.
    id_plus_one: Cell<c_int>,
    /// The thread's id, as the collector knows it, while it is sampled. Else 0.
    tid: Cell<u32>,
    cpu_ns_started: Cell<u64>,
    cpu_ns_sampled: Cell<u64>,
    rests_until: Cell<u64>,
    stack: Cell<(usize, usize)>,
    /// It has sent a sample, and so the collector no longer takes the kernel's.
    is_python: Cell<bool>,
    triggers: Triggers,
}

/// Whether threads get the signal: for samples, for causal experiments, or for both.
pub fn are_on() -> bool {
    TIMED_PID.load(Ordering::Relaxed) != 0 && are_wanted()
}

fn are_wanted() -> bool {
    are_sampling()
        || python::is_present() && arena::is_known_to_record(Features::PYTHON)
        || cfg!(feature = "causal") && arena::get().is_some_and(|arena| !arena.control.is_detached())
}

pub fn are_sampling() -> bool {
    arena::records(Features::TIMERS)
}

pub fn on_process_start() {
    if !are_wanted() || !may_take_signals() {
        return;
    }
    // SAFETY: glibc alone has this variable, and points it at the top of the first thread's frames.
    let Some(top) = (unsafe { system::function::<&usize>(libc::RTLD_DEFAULT, c"__libc_stack_end") }) else {
        return;
    };
    MAIN_STACK_TOP.store(top.next_multiple_of(PAGE_BYTES), Ordering::Relaxed);
    install_handler();
    on_fork();
    send_maps();
}

/// Whether the program's seccomp filters allow a handler to be installed, and to return.
fn may_take_signals() -> bool {
    let is_allowed = seccomp::allows_any(libc::SYS_rt_sigreturn)
        && seccomp::allows(libc::SYS_rt_sigaction, &[SIGSETXID as usize, 0, 0, 8, 0, 0]);
    if !is_allowed {
        arena::note(Omission::TimerForbidden);
    }
    is_allowed
}

/// A seccomp filter is about to make the return from a handler fatal.
pub fn give_up(is_for_every_thread: bool) {
    if !are_on() {
        return;
    }
    arena::note(Omission::TimerForbidden);
    if let Some(thread) = thread::existing() {
        #[cfg(feature = "causal")]
        thread.participant.stop();
        thread.timer.disarm();
    }
    if is_for_every_thread {
        let ignored = KernelSigaction::exclusive(libc::SIG_IGN, false);
        // SAFETY: the pointer leads to the kernel's structure, whose mask has 8 bytes.
        unsafe { syscall!(SYS_rt_sigaction, SIGSETXID, &raw const ignored, 0, 8) };
    }
}

/// A child inherits the handler but no timer.
pub fn on_fork() {
    TIMED_PID.store(system::pid(), Ordering::Relaxed);
    HAS_SAMPLED.store(false, Ordering::Relaxed);
    // The kernel keeps other mappings this far from the first stack.
    let size = system::limit(libc::RLIMIT_STACK).unwrap_or(8 << 20).min(128 << 20) as usize;
    let top = MAIN_STACK_TOP.load(Ordering::Relaxed);
    start(top.saturating_sub(size)..top);
}

pub extern "C" fn on_process_exit() {
    if TIMED_PID.load(Ordering::Relaxed) == system::pid()
        && let Some(thread) = thread::existing()
    {
        if HAS_SAMPLED.load(Ordering::Relaxed) {
            send_maps();
        }
        thread.stop_ticking();
    }
}

fn period_ns() -> u64 {
    arena::get().map_or(0, |arena| arena.control.timer_period_ns.load(Ordering::Relaxed))
}

/// None if nothing is sampled.
pub fn signal_period_ns() -> Option<u64> {
    Some(period_ns()).filter(|&ns| ns > 0).or(Triggers::has_events().then_some(DISCOVERY_PERIOD_NS))
}

pub fn start(stack: Range<usize>) {
    let Some(thread) = thread::current() else { return };
    let Some(tid) = thread.identity.get().map(|ids| ids.tid) else { return count_lost_without_ring() };
    if are_sampling() {
        // This also claims the ring, which the handler should not have to do.
        thread.process_lane.send(&ThreadStart { tid, time: system::monotonic_ns() }, &[]);
    }
    let timer = &thread.timer;
    timer.stack.set((stack.start, stack.end));
    timer.cpu_ns_sampled.set(system::thread_cpu_ns().unwrap_or(0));
    timer.cpu_ns_started.set(timer.cpu_ns_sampled.get());
    timer.tid.set(tid);
    if !may_take_signals() {
        return;
    }
    #[cfg(feature = "causal")]
    thread.participant.start(stack, SIGSETXID);
    if arena::is_known_to_record(Features::SAFE_TIMERS) {
        timer.arm();
    } else if python::is_present() {
        timer.triggers.open_clock();
    }
}

impl Timer {
    fn arm(&self) {
        let Some(it_interval) = signal_period_ns().map(system::timespec) else { return };
        // The first tick that finds the thread running samples it, however short its life.
        let schedule = libc::itimerspec { it_interval, it_value: system::timespec(1) };
        let mut id: c_int = 0;
        // SAFETY: all zero is a valid `sigevent`, and each call gets pointers to live values of its types.
        let result = unsafe {
            let mut event: libc::sigevent = core::mem::zeroed();
            event.sigev_notify = libc::SIGEV_THREAD_ID;
            event.sigev_signo = SIGSETXID;
            event.sigev_notify_thread_id = system::tid() as c_int;
            match syscall!(SYS_timer_create, libc::CLOCK_THREAD_CPUTIME_ID, &raw const event, &raw mut id) {
                0 => {
                    self.id_plus_one.set(id.wrapping_add(1));
                    syscall!(SYS_timer_settime, id, 0, &raw const schedule, 0)
                }
                error => error,
            }
        };
        if result != 0 {
            arena::note(if result == FORBIDDEN { Omission::TimerForbidden } else { Omission::TimerFailed });
        }
    }

    fn disarm(&self) {
        if let id @ 0.. = self.id_plus_one.take().wrapping_sub(1) {
            // SAFETY: the timer is this thread's own.
            unsafe { syscall!(SYS_timer_delete, id) };
        }
        self.triggers.close();
    }

    /// A very deep stack can take longer to read than the period, and the program would then never run. So a slow
    /// sample is followed by as long a rest. The next one weighs for those that were skipped.
    fn unless_resting(&self, sample: impl FnOnce()) {
        let start = system::monotonic_ns();
        if start >= self.rests_until.get() {
            sample();
            let end = system::monotonic_ns();
            self.rests_until.set(end.wrapping_add(end.wrapping_sub(start)));
        }
    }

    pub fn stop(&self, lane: &Channel) {
        let tid = self.tid.replace(0);
        if tid == 0 {
            return;
        }
        self.disarm();
        self.is_python.set(false);
        if let Some(cpu_ns) = are_sampling().then(system::thread_cpu_ns).flatten() {
            let mut name = [0u8; 16];
            // SAFETY: a thread's name takes at most 16 bytes.
            unsafe { syscall!(SYS_prctl, libc::PR_GET_NAME, name.as_mut_ptr()) };
            let name = name.split(|&byte| byte == 0).next().unwrap_or_default();
            let (time, timed_ns) = (system::monotonic_ns(), cpu_ns.saturating_sub(self.cpu_ns_started.get()));
            lane.exclusively(|| lane.send(&ThreadEnd { tid, time, cpu_ns, timed_ns }, name));
        }
    }

    /// The event that a signal stands for, if it is not the clock, and how much of it.
    fn weigh(&self, at: &Interrupted, source: Source) -> Option<(Option<u8>, u64)> {
        let Source::Timer { overruns } = source else {
            return Some(
                self.triggers
                    .take(source.descriptor()?)
                    .map_or((None, period_ns()), |(event, count)| (Some(event), count)),
            );
        };
        // The timer fires only at the kernel's tick, so the clock says what a sample stands for.
        let elapsed = system::thread_cpu_ns().map_or(period_ns().wrapping_mul(overruns + 1), |cpu_ns| {
            cpu_ns.saturating_sub(self.cpu_ns_sampled.replace(cpu_ns))
        });
        (!self.triggers.has_clock() || at.in_system_call).then_some((None, elapsed))
    }

    fn sample(&self, thread: &Thread, at: &Interrupted, source: Source) {
        let Some((event, weight)) = self.weigh(at, source) else { return };
        let is_wanted = event.is_some() || period_ns() > 0;
        if !is_wanted && self.is_python.get() {
            return;
        }
        let time = system::monotonic_ns();
        if python::send_interrupted_stack(thread) && !self.is_python.replace(true) && !are_sampling() {
            self.triggers.open_all();
        }
        // In a process with Python, the collector divides the time of all short threads by such samples.
        let is_young = self.cpu_ns_sampled.get().saturating_sub(self.cpu_ns_started.get()) < YOUNG_NS;
        if !is_wanted || !(self.is_python.get() || are_sampling() || is_young && python::is_present()) {
            return;
        }
        let (tid, in_system_call) = (self.tid.get(), at.in_system_call.into());
        let event_plus_one = event.map_or(0, |event| event.wrapping_add(1));
        let sample = Sample { tid, time, event_plus_one, weight, in_system_call, registers: at.registers };
        let (bottom, top) = self.stack.get();
        let start = at.stack_pointer;
        // Of a stack that the program made itself, only the page in use is known to be there.
        let end = if (bottom..top).contains(&start) { top } else { start.next_multiple_of(PAGE_BYTES) };
        // SAFETY: the interrupted code's frames, which are mapped and stand still while its handler runs.
        let stack =
            unsafe { core::slice::from_raw_parts(start as *const u8, (end - start).min(STACK_COPY_BYTES)) };
        HAS_SAMPLED.store(true, Ordering::Relaxed);
        thread.process_lane.send(&sample, stack);
    }
}

#[derive(Clone, Copy)]
enum Source {
    Timer {
        overruns: u64,
    },
    /// A perf event, by the descriptor that it had.
    Event(c_int),
}

impl Source {
    /// None for libc's own use of the signal.
    fn of(info: &siginfo_t) -> Option<Self> {
        // What a descriptor with `O_ASYNC` sends.
        const POLL_IN: c_int = 1;
        // SAFETY: the kernel's structure has 128 bytes. These are `si_overrun` and `si_fd`, for the code that has each.
        let [.., overruns, descriptor] = unsafe { *core::ptr::from_ref(info).cast::<[c_int; 7]>() };
        match info.si_code {
            libc::SI_TIMER => Some(Self::Timer { overruns: overruns as u32 as u64 }),
            POLL_IN => Some(Self::Event(descriptor)),
            _ => None,
        }
    }

    fn descriptor(self) -> Option<c_int> {
        if let Self::Event(descriptor) = self { Some(descriptor) } else { None }
    }
}

type Handler = extern "C" fn(c_int, &siginfo_t, &ucontext_t);

extern "C" fn on_signal(signal: c_int, info: &siginfo_t, context: &ucontext_t) {
    let Some(source) = Source::of(info) else {
        let handler = LIBC_HANDLER.load(Ordering::Acquire);
        if handler > libc::SIG_IGN {
            // SAFETY: glibc installed this address as a handler with `SA_SIGINFO`.
            unsafe { core::mem::transmute::<usize, Handler>(handler)(signal, info, context) };
        }
        return;
    };
    let Some(thread) = thread::existing() else { return };
    if arena::get().is_some_and(|arena| arena.control.is_detached()) {
        return thread.stop_ticking();
    }
    let (at, timer) = (Interrupted::at(context), &thread.timer);
    if timer.tid.get() != 0 && (are_sampling() || python::is_present()) {
        source.descriptor().inspect(|&descriptor| timer.triggers.count(descriptor));
        timer.unless_resting(|| _ = thread.process_lane.exclusively(|| timer.sample(thread, &at, source)));
    }
    #[cfg(feature = "causal")]
    thread.participant.tick(&at, source.descriptor().is_none());
}

/// glibc installs its handler when the first thread is made, so this runs around each.
///
/// A program's alternate stack may be too small for any handler. But Go's own stacks are, so Go moves this
/// handler to the alternate one, and that is kept.
pub fn install_handler() {
    static IS_ON_ALTERNATE_STACK: AtomicBool = AtomicBool::new(false);
    if !may_take_signals() {
        return;
    }
    let ours = KernelSigaction::exclusive(
        on_signal as Handler as usize,
        IS_ON_ALTERNATE_STACK.load(Ordering::Relaxed),
    );
    let mut present = KernelSigaction::default();
    // SAFETY: both pointers are null or lead to the kernel's structure, whose mask has 8 bytes.
    unsafe {
        syscall!(SYS_rt_sigaction, SIGSETXID, 0, &raw mut present, 8);
        if present.handler == ours.handler {
            IS_ON_ALTERNATE_STACK.store(present.is_on_alternate_stack(), Ordering::Relaxed);
        } else {
            LIBC_HANDLER.store(present.handler, Ordering::Release);
            syscall!(SYS_rt_sigaction, SIGSETXID, &raw const ours, 0, 8);
        }
    }
}
