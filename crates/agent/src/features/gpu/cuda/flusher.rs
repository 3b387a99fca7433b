//! Emptying CUPTI's buffers as the run goes.

use super::activity::{self, Flush};
use crate::ring::arena;
use crate::sys;
use crate::thread::helper::{FLUSH_PERIOD_NS, HelperThread, TIMEOUT_NS};
use crate::thread::trace;
use core::ffi::c_void;
use core::sync::atomic::{AtomicU32, Ordering};

pub static FLUSHER: HelperThread = HelperThread::new(c"taut-cuda", |helper| {
    while helper.sleep_while_running(FLUSH_PERIOD_NS) && super::active().is_some() {
        flush(Flush::Finished);
    }
    if arena::is_detached() {
        super::stop();
    }
    flush(Flush::Everything);
});

static IS_FLUSHING: AtomicU32 = AtomicU32::new(0);

pub fn start() {
    sys::at_exit(on_exit);
    if !FLUSHER.start() {
        trace::warn(b"no thread could be started to flush CUDA's records: a kill will lose many");
    }
}

fn flush(what: Flush) {
    IS_FLUSHING.swap(1, Ordering::SeqCst);
    if let Some(cupti) = super::active() {
        activity::flush(cupti, what);
    }
    IS_FLUSHING.store(0, Ordering::Release);
    sys::wake_all(&IS_FLUSHING);
}

/// Once Taut has released CUPTI, a flush that is still under way must not outlast CUPTI's next user or its end.
pub fn wait_until_idle() {
    sys::wait_while(&IS_FLUSHING, 1, TIMEOUT_NS);
}

extern "C" fn on_exit(_: *mut c_void) {
    if let Some(cupti) = super::release() {
        activity::flush(cupti, Flush::Everything);
    }
}
