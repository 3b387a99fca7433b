//! The agent's one thread. It empties CUPTI's buffers as the run goes, so that a kill loses little, and
//! carries out the collector's requests.

use super::activity::{self, Flush};
use crate::timers::CREATE_THREAD;
use crate::{arena, system, thread, trace};
use core::ffi::{c_int, c_void};
use core::ptr::{null, null_mut};
use core::sync::atomic::{AtomicU32, Ordering};
use taut_wire::control::Request;

const PERIOD_NS: u64 = 250_000_000;
/// The longest that a thread of the program waits for this one.
const PATIENCE_NS: u64 = 500_000_000;

const RUNNING: u32 = 0;
const LAST_FLUSH_WANTED: u32 = 1;
const DONE: u32 = 2;
static PHASE: AtomicU32 = AtomicU32::new(RUNNING);
static IS_FLUSHING: AtomicU32 = AtomicU32::new(0);

unsafe extern "C" {
    fn __cxa_atexit(handler: extern "C" fn(*mut c_void), argument: *mut c_void, owner: *mut c_void) -> c_int;
}

pub fn start() {
    // SAFETY: each call gets pointers to live values of its types. The thread starts with every signal
    // blocked, so that it takes none that is meant for the program.
    let has_started = unsafe {
        __cxa_atexit(on_exit, null_mut(), null_mut());
        let (mut all, mut previous, mut handle) = core::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut previous);
        let error = CREATE_THREAD.get().map(|create| create(&mut handle, null(), run, null_mut()));
        libc::pthread_sigmask(libc::SIG_SETMASK, &previous, null_mut());
        error == Some(0)
    };
    if !has_started {
        PHASE.store(DONE, Ordering::Release);
        trace::notice(b"no thread could be started to flush CUDA's records: a kill will lose many");
    }
}

extern "C" fn run(_: *mut c_void) -> *mut c_void {
    let _ = rustix::thread::set_name(c"taut-cuda");
    let (Some(arena), Some(thread)) = (arena::get(), thread::current()) else { return null_mut() };
    thread.trace.introduce_as_helper();
    let acknowledge = |request: Request| {
        thread
            .trace
            .channel
            .slot()
            .inspect(|slot| slot.acknowledged.store(request as u32, Ordering::Release));
    };
    acknowledge(Request::Record);
    while PHASE.load(Ordering::Acquire) == RUNNING && super::active().is_some() {
        system::wait_while(&PHASE, RUNNING, PERIOD_NS);
        if arena.control.is_detached() {
            super::stop();
        }
        flush(Flush::Finished);
    }
    flush(Flush::Everything);
    acknowledge(Request::Detach);
    PHASE.store(DONE, Ordering::Release);
    system::wake_all(&PHASE);
    null_mut()
}

fn flush(what: Flush) {
    IS_FLUSHING.swap(1, Ordering::SeqCst);
    if let Some(cupti) = super::active() {
        activity::flush(cupti, what);
    }
    IS_FLUSHING.store(0, Ordering::Release);
    system::wake_all(&IS_FLUSHING);
}

/// Once Taut has let go, a flush that is still under way must not outlast CUPTI's next user or its end.
pub fn wait_until_idle() {
    system::wait_while(&IS_FLUSHING, 1, PATIENCE_NS);
}

extern "C" fn on_exit(_: *mut c_void) {
    if let Some(cupti) = super::let_go() {
        activity::flush(cupti, Flush::Everything);
    }
}

/// Has the thread flush for a last time. Safe in a signal handler, where CUPTI itself is not.
pub fn hand_in_before_exit() {
    let ask = || PHASE.compare_exchange(RUNNING, LAST_FLUSH_WANTED, Ordering::AcqRel, Ordering::Relaxed);
    if super::active().is_some() && ask().is_ok() {
        system::wake_all(&PHASE);
        system::wait_while(&PHASE, LAST_FLUSH_WANTED, PATIENCE_NS);
    }
}
