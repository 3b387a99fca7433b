//! The agent's own threads, which exist only in a process that uses a GPU.

use super::state;
use crate::ring::arena;
use crate::sys;
use crate::sys::pthread::CREATE_THREAD;
use crate::sys::syscall::syscall;
use core::ffi::{CStr, c_void};
use core::ptr::{null, null_mut};
use core::sync::atomic::{AtomicU32, Ordering};
use taut_wire::control::Request;

/// The longest that a thread of the program waits for a helper thread.
pub const TIMEOUT_NS: u64 = 500_000_000;
/// How often a vendor's buffers are emptied, so that a kill loses little.
pub const FLUSH_PERIOD_NS: u64 = 250_000_000;

const STARTING: u32 = 0;
const RUNNING: u32 = 1;
const ENDING: u32 = 2;
const DONE: u32 = 3;

pub struct HelperThread {
    name: &'static CStr,
    work: fn(&Self),
    /// The process in which the thread runs. A forked child inherits this value, but not the thread.
    pid: AtomicU32,
    phase: AtomicU32,
}

impl HelperThread {
    pub const fn new(name: &'static CStr, work: fn(&Self)) -> Self {
        Self { name, work, pid: AtomicU32::new(0), phase: AtomicU32::new(DONE) }
    }

    /// Starts the thread unless this process has it already. Returns whether the process has the thread.
    pub fn start(&'static self) -> bool {
        if self.pid.swap(sys::pid(), Ordering::AcqRel) == sys::pid() {
            return true;
        }
        self.enter(STARTING);
        // SAFETY: each call gets pointers to live values of its types. The thread starts with every signal
        // blocked, so that it takes no signal that is meant for the program.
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
        self.pid.load(Ordering::Acquire) == sys::pid()
    }

    fn enter(&self, phase: u32) {
        self.phase.store(phase, Ordering::Release);
        sys::wake_all(&self.phase);
    }

    /// Waits until the thread first calls [`Self::sleep_while_running`].
    pub fn wait_until_ready(&self) {
        sys::wait_while(&self.phase, STARTING, TIMEOUT_NS);
    }

    /// Called by the helper thread, to sleep for `ns`. Returns false once the process or the recording is ending.
    pub fn sleep_while_running(&self, ns: u64) -> bool {
        if self.phase.compare_exchange(STARTING, RUNNING, Ordering::AcqRel, Ordering::Relaxed).is_ok() {
            sys::wake_all(&self.phase);
        }
        if ns > 0 {
            sys::wait_while(&self.phase, RUNNING, ns);
        }
        self.phase.load(Ordering::Acquire) == RUNNING && !arena::is_detached()
    }

    /// Asks the thread to flush and end, and waits for it. Unlike vendors' libraries, this is safe in a signal handler.
    pub fn finish(&self) {
        let ask = || self.phase.fetch_max(ENDING, Ordering::AcqRel) < ENDING;
        if self.was_started() && ask() {
            sys::wake_all(&self.phase);
            sys::wait_while(&self.phase, ENDING, TIMEOUT_NS);
        }
    }
}

/// For a helper thread that has carried out the collector's request.
pub fn acknowledge(request: Request) {
    let slot = state::existing().and_then(|thread| thread.trace.channel.slot());
    slot.inspect(|slot| slot.acknowledged.store(request as u32, Ordering::Release));
}

unsafe extern "C" fn run(helper: *mut c_void) -> *mut c_void {
    // SAFETY: `start` passes a static `HelperThread`.
    let helper = unsafe { &*helper.cast::<HelperThread>() };
    // SAFETY: the name is a string.
    unsafe { syscall!(SYS_prctl, libc::PR_SET_NAME, helper.name.as_ptr()) };
    if let Some(thread) = state::current() {
        thread.trace.introduce_as_helper();
        acknowledge(Request::Record);
        (helper.work)(helper);
        acknowledge(Request::Detach);
    }
    helper.enter(DONE);
    null_mut()
}
