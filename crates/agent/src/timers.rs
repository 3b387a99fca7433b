//! Sampling where perf events are refused: each thread has a timer on its own CPU time, whose signal
//! handler copies the registers and stack for the collector to unwind. A thread that runs Python is always
//! sampled so, since only it can read its frames in time.
//!
//! The signal is the one that glibc keeps for `setuid` across threads. glibc does not let a program
//! handle, block or wait for it, and its own handler ignores what a timer sends, so the program's use of
//! signals needs no wrapping at all. CPU-time timers expire on the way back to user space (Linux 5.10),
//! so they interrupt no system call.

use crate::arch::{Interrupted, KernelSigaction};
use crate::channel::Channel;
use crate::maps::send_maps;
use crate::system;
use crate::thread::{self, Thread};
use crate::{arena, perf, python};
use core::cell::Cell;
use core::ffi::{c_int, c_void};
use core::ops::Range;
use core::ptr::null;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering};
use libc::{siginfo_t, ucontext_t};
use rustix::process::{Resource, getrlimit};
use taut_wire::control::{PAGE_BYTES, feature};
use taut_wire::record::{Sample, ThreadEnd, ThreadStart};

const SIGSETXID: c_int = 33;
pub const STACK_COPY_BYTES: usize = 128 << 10;

/// The process in which timers run. A `vfork` child shares this memory but has another id.
static TIMED_PID: AtomicU32 = AtomicU32::new(0);
static LIBC_HANDLER: AtomicUsize = AtomicUsize::new(0);
pub static HAS_SAMPLED: AtomicBool = AtomicBool::new(false);
static MAIN_STACK_TOP: AtomicUsize = AtomicUsize::new(0);

pub struct Timer {
    id: Cell<c_int>,
    /// The thread's id while the timer runs, else 0.
    tid: Cell<u32>,
    cpu_ns_sampled: Cell<u64>,
    rests_until: Cell<u64>,
    stack: Cell<(usize, usize)>,
    /// It has sent a sample, and so the collector no longer takes the kernel's.
    is_python: Cell<bool>,
    /// Ticks at the full rate, which the timer cannot.
    clock: perf::Clock,
}

/// Whether threads get the signal: for samples, for causal experiments, or for both.
pub fn are_on() -> bool {
    TIMED_PID.load(Ordering::Relaxed) != 0 && are_wanted()
}

fn are_wanted() -> bool {
    are_sampling()
        || python::is_present() && arena::is_known_to_record(feature::PYTHON)
        || cfg!(feature = "causal") && arena::get().is_some_and(|arena| !arena.control.is_detached())
}

pub fn are_sampling() -> bool {
    arena::records(feature::TIMERS)
}

pub fn on_process_start() {
    if !are_wanted() {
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

/// A child inherits the handler but no timer.
pub fn on_fork() {
    TIMED_PID.store(system::pid(), Ordering::Relaxed);
    HAS_SAMPLED.store(false, Ordering::Relaxed);
    // The kernel keeps other mappings this far from the first stack.
    let size = getrlimit(Resource::Stack).current.unwrap_or(u64::MAX).min(128 << 20) as usize;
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

pub fn start(stack: Range<usize>) {
    let Some(thread) = thread::current() else { return };
    let (timer, tid) = (&thread.timer, system::tid());
    #[cfg(feature = "causal")]
    thread.participant.start(stack.clone(), SIGSETXID);
    if are_sampling() {
        // This also claims the ring, which the handler should not have to do.
        thread.process_lane.send(&ThreadStart { tid, time: system::monotonic_ns() }, &[]);
    }
    let period = system::timespec(period_ns());
    let schedule = libc::itimerspec { it_interval: period, it_value: period };
    // SAFETY: all zero is a valid `sigevent`, and each call gets pointers to live values of its types.
    unsafe {
        let mut event: libc::sigevent = core::mem::zeroed();
        event.sigev_notify = libc::SIGEV_THREAD_ID;
        event.sigev_signo = SIGSETXID;
        event.sigev_notify_thread_id = tid as c_int;
        if libc::syscall(libc::SYS_timer_create, libc::CLOCK_THREAD_CPUTIME_ID, &event, timer.id.as_ptr())
            == 0
        {
            timer.stack.set((stack.start, stack.end));
            timer.cpu_ns_sampled.set(system::clock_ns(libc::CLOCK_THREAD_CPUTIME_ID));
            timer.tid.set(tid);
            libc::syscall(libc::SYS_timer_settime, timer.id.get(), 0, &schedule, null::<c_void>());
        }
    }
}

impl Timer {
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
        self.clock.close();
        self.is_python.set(false);
        let mut name = [0u8; 16];
        // SAFETY: the timer is this thread's own, and a thread's name takes at most 16 bytes.
        system::keeping_errno(|| unsafe {
            libc::syscall(libc::SYS_timer_delete, self.id.get());
            libc::syscall(libc::SYS_prctl, libc::PR_GET_NAME, name.as_mut_ptr());
        });
        let cpu_ns = system::clock_ns(libc::CLOCK_THREAD_CPUTIME_ID);
        let name = name.split(|&byte| byte == 0).next().unwrap_or_default();
        if are_sampling() {
            lane.exclusively(|| lane.send(&ThreadEnd { tid, time: system::monotonic_ns(), cpu_ns }, name));
        }
    }

    /// The CPU time that a signal stands for, if any.
    fn weight_ns(&self, at: &Interrupted, is_timer: bool) -> Option<u64> {
        if !is_timer {
            return Some(period_ns());
        }
        // The timer fires only at the kernel's tick, so the clock says what a sample stands for.
        let cpu_ns = system::clock_ns(libc::CLOCK_THREAD_CPUTIME_ID);
        let elapsed = cpu_ns.saturating_sub(self.cpu_ns_sampled.replace(cpu_ns));
        (self.clock.get().is_none() || at.in_system_call).then_some(elapsed)
    }

    fn sample(&self, thread: &Thread, at: &Interrupted, is_timer: bool) {
        let Some(weight_ns) = self.weight_ns(at, is_timer) else { return };
        let time = system::monotonic_ns();
        if python::send_interrupted_stack(thread)
            && !self.is_python.replace(true)
            && arena::is_known_to_record(feature::PYTHON_FULL_RATE)
            && !are_sampling()
        {
            self.clock.keep(perf::clock(period_ns(), SIGSETXID));
        }
        if !self.is_python.get() && !are_sampling() {
            return;
        }
        let (tid, in_system_call) = (self.tid.get(), at.in_system_call.into());
        let sample = Sample { tid, time, weight_ns, in_system_call, registers: at.registers };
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

type Handler = extern "C" fn(c_int, &siginfo_t, &ucontext_t);

extern "C" fn on_signal(signal: c_int, info: &siginfo_t, context: &ucontext_t) {
    // What a descriptor with `O_ASYNC` sends, as the perf event of a causal experiment does.
    const POLL_IN: c_int = 1;
    if ![libc::SI_TIMER, POLL_IN].contains(&info.si_code) {
        let handler = LIBC_HANDLER.load(Ordering::Acquire);
        if handler > libc::SIG_IGN {
            // SAFETY: glibc installed this address as a handler with `SA_SIGINFO`.
            unsafe { core::mem::transmute::<usize, Handler>(handler)(signal, info, context) };
        }
    } else if let Some(thread) = thread::existing() {
        if arena::get().is_some_and(|arena| arena.control.is_detached()) {
            return thread.stop_ticking();
        }
        let (at, is_timer) = (Interrupted::at(context), info.si_code == libc::SI_TIMER);
        if thread.timer.tid.get() != 0 && (are_sampling() || python::is_present()) {
            thread.timer.unless_resting(|| {
                _ = thread.process_lane.exclusively(|| thread.timer.sample(thread, &at, is_timer))
            });
        }
        #[cfg(feature = "causal")]
        thread.participant.tick(&at, is_timer);
    }
}

/// glibc installs its handler when the first thread is made, so this runs around each.
///
/// A program's alternate stack may be too small for any handler. But Go's own stacks are, so Go moves this
/// handler to the alternate one, and that is kept.
pub fn install_handler() {
    static IS_ON_ALTERNATE_STACK: AtomicBool = AtomicBool::new(false);
    let ours = KernelSigaction::exclusive(
        on_signal as Handler as usize,
        IS_ON_ALTERNATE_STACK.load(Ordering::Relaxed),
    );
    let mut present = KernelSigaction::default();
    // SAFETY: both pointers are null or lead to the kernel's structure, whose mask has 8 bytes.
    unsafe {
        libc::syscall(libc::SYS_rt_sigaction, SIGSETXID, null::<c_void>(), &mut present, 8);
        if present.handler == ours.handler {
            IS_ON_ALTERNATE_STACK.store(present.is_on_alternate_stack(), Ordering::Relaxed);
        } else {
            LIBC_HANDLER.store(present.handler, Ordering::Release);
            libc::syscall(libc::SYS_rt_sigaction, SIGSETXID, &ours, null::<c_void>(), 8);
        }
    }
}
