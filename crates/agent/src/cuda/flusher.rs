//! Emptying CUPTI's buffers as the run goes.

use super::activity::{self, Flush};
use crate::helper::{FLUSH_PERIOD_NS, Helper, PATIENCE_NS};
use crate::{arena, system, trace};
use core::ffi::c_void;
use core::sync::atomic::{AtomicU32, Ordering};

pub static FLUSHER: Helper = Helper::new(c"taut-cuda", |helper| {
    while helper.goes_on_after(FLUSH_PERIOD_NS) && super::active().is_some() {
        flush(Flush::Finished);
    }
    if arena::is_detached() {
        super::stop();
    }
    flush(Flush::Everything);
});

static IS_FLUSHING: AtomicU32 = AtomicU32::new(0);

pub fn start() {
    system::at_exit(on_exit);
    if !FLUSHER.start() {
        trace::notice(b"no thread could be started to flush CUDA's records: a kill will lose many");
    }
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
