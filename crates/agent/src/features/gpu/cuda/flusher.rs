//! The thread that empties CUPTI's buffers as the run goes, and carries out the collector's requests.

use super::activity::{self, Flush};
use super::cupti::Cupti;
use super::{calls, exclusion, suspension};
use crate::features::gpu::counters;
use crate::ring::arena;
use crate::sys;
use crate::thread::helper::{self, FLUSH_PERIOD_NS, HelperThread};
use crate::thread::trace;
use core::ffi::c_void;
use taut_wire::control::Request;

/// Under a budget, the collector's requests are looked at this many times between two flushes.
const POLLS_PER_FLUSH: u64 = 10;

pub static FLUSHER: HelperThread = HelperThread::new(c"taut-cuda", |helper| {
    let (polls, mut turn) = (if arena::has_budget() { POLLS_PER_FLUSH } else { 1 }, 0u64);
    while helper.sleep_while_running(FLUSH_PERIOD_NS / polls) && super::active().is_some() {
        turn = turn.wrapping_add(1);
        counters::give_up_if_overdue();
        exclusion::unless_busy(|cupti| {
            if follow_request(cupti) {
                helper::acknowledge(if suspension::is_recording() {
                    Request::Record
                } else {
                    Request::Suspend
                });
            }
            if turn % polls == 0 {
                flush(cupti, Flush::Finished);
            }
        });
    }
    if arena::is_detached() {
        super::stop();
    }
    exclusion::wait_until_idle();
    exclusion::unless_busy(|cupti| flush(cupti, Flush::Everything));
});

pub fn start() {
    sys::at_exit(on_exit);
    if !FLUSHER.start() {
        trace::warn(b"no thread could be started to flush CUDA's records: a kill will lose many");
    }
}

/// Returns false if a capture keeps it from doing what the collector asks.
fn follow_request(cupti: &Cupti) -> bool {
    if !suspension::watch_if_finalised(|| calls::subscribe(cupti, calls::Choice::Captures).is_ok()) {
        return false;
    }
    match (suspension::is_recording(), arena::is_suspended()) {
        (true, false) | (false, true) => {}
        _ if calls::is_capturing() => return false,
        (true, true) => suspension::suspend(cupti),
        (false, false) => {
            suspension::resume();
            calls::enable(cupti, calls::Choice::All);
            activity::enable(cupti).err().inspect(|why| trace::warn(why.as_bytes()));
        }
    }
    true
}

fn flush(cupti: &Cupti, what: Flush) {
    if suspension::has_buffers() {
        activity::flush(cupti, what);
    }
}

extern "C" fn on_exit(_: *mut c_void) {
    super::release().inspect(|cupti| flush(cupti, Flush::Everything));
}
