//! The agent's own threads, which exist only in a process that uses a GPU.

use crate::kernel::syscall;
use crate::spawn::CREATE_THREAD;
use crate::{arena, system, thread};
use core::ffi::{CStr, c_void};
use core::ptr::{null, null_mut};
use core::sync::atomic::{AtomicU32, Ordering};
use taut_wire::control::Request;

/// The longest that a thread of the program waits for one of these.
pub const PATIENCE_NS: u64 = 500_000_000;
/// How often a vendor's buffers are emptied, so that a kill loses little.
pub const FLUSH_PERIOD_NS: u64 = 250_000_000;

const STARTING: u32 = 0;
const RUNNING: u32 = 1;
const ENDING: u32 = 2;
const DONE: u32 = 3;

pub struct Helper {
    name: &'static CStr,
    work: fn(&Self),
    /// Of the process that has the thread. A forked child has none.
    pid: AtomicU32,
    phase: AtomicU32,
}

impl Helper {
    pub const fn new(name: &'static CStr, work: fn(&Self)) -> Self {
        Self { name, work, pid: AtomicU32::new(0), phase: AtomicU32::new(DONE) }
    }

    /// Does nothing if the process has it already. Returns whether it has.
    pub fn start(&'static self) -> bool {
        if self.pid.swap(system::pid(), Ordering::AcqRel) == system::pid() {
            return true;
        }
        self.enter(STARTING);
        // SAFETY: each call gets pointers to live values of its types. The thread starts with every signal
        // blocked, so that it takes none that is meant for the program.
        let has_started = unsafe {
            let (mut all, mut previous, mut handle) = core::mem::zeroed();
            libc::sigfillset(&mut all);
            libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut previous);
            let argument = core::ptr::from_ref(self).cast_mut().cast();
            let error = CREATE_THREAD.get().map(|create| create(&mut handle, null(), run, argument));
            libc::pthread_sigmask(libc::SIG_SETMASK, &previous, null_mut());
            error == Some(0)
        };
        if !has_started {
            self.enter(DONE);
        }
        has_started
    }

    pub fn was_started(&self) -> bool {
        self.pid.load(Ordering::Acquire) == system::pid()
    }

    fn enter(&self, phase: u32) {
        self.phase.store(phase, Ordering::Release);
        system::wake_all(&self.phase);
    }

    /// Until it first calls [`Self::goes_on_after`].
    pub fn wait_until_ready(&self) {
        system::wait_while(&self.phase, STARTING, PATIENCE_NS);
    }

    /// For the thread itself. False once the process or the recording is ending.
    pub fn goes_on_after(&self, ns: u64) -> bool {
        if self.phase.compare_exchange(STARTING, RUNNING, Ordering::AcqRel, Ordering::Relaxed).is_ok() {
            system::wake_all(&self.phase);
        }
        if ns > 0 {
            system::wait_while(&self.phase, RUNNING, ns);
        }
        self.phase.load(Ordering::Acquire) == RUNNING && !arena::is_detached()
    }

    /// Has it hand in what is left. Safe in a signal handler, where vendors' libraries are not.
    pub fn finish(&self) {
        let ask = || self.phase.fetch_max(ENDING, Ordering::AcqRel) < ENDING;
        if self.was_started() && ask() {
            system::wake_all(&self.phase);
            system::wait_while(&self.phase, ENDING, PATIENCE_NS);
        }
    }
}

extern "C" fn run(helper: *mut c_void) -> *mut c_void {
    // SAFETY: `start` passes a static one.
    let helper = unsafe { &*helper.cast::<Helper>() };
    // SAFETY: the name is a string.
    unsafe { syscall!(SYS_prctl, libc::PR_SET_NAME, helper.name.as_ptr()) };
    if let Some(thread) = thread::current() {
        thread.trace.introduce_as_helper();
        let acknowledge = |request: Request| {
            thread
                .trace
                .channel
                .slot()
                .inspect(|slot| slot.acknowledged.store(request as u32, Ordering::Release));
        };
        acknowledge(Request::Record);
        (helper.work)(helper);
        acknowledge(Request::Detach);
    }
    helper.enter(DONE);
    null_mut()
}
