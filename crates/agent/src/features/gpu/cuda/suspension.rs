//! Switching CUPTI off and on again, when the collector keeps to a budget of overhead.
//!
//! Once CUPTI has traced a kernel, it slows every launch until it is finalised, even with all of its records disabled.
//! But a launch during that can fault the device: it did where one thread replayed graphs and another launched. So CUPTI
//! is finalised only in a process that has no graph and one launching thread, just as that thread has waited for the
//! device.

use super::activity::{self, Flush};
use super::cupti::Cupti;
use super::{correlation, exclusion, launchers, subscriber};
use crate::sys;
use crate::thread::trace;
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, Ordering::SeqCst};

/// `CUPTI_API_VERSION` of CUDA 12.6. Before it, a graph could crash after CUPTI had been finalised.
const FIRST_SAFE_VERSION: u32 = 24;

const RECORDING: u8 = 0;
/// CUPTI makes no records.
const DISABLED: u8 = 1;
const FINALISED: u8 = 2;
/// After CUPTI was finalised, it again tells of captures, which costs nothing.
const WATCHING: u8 = 3;

static STATE: AtomicU8 = AtomicU8::new(RECORDING);
static OPEN_CALLS: AtomicU32 = AtomicU32::new(0);

static HAS_GRAPHS: AtomicBool = AtomicBool::new(false);
/// Whether finalising seemed safe when CUPTI was disabled.
static IS_TO_FINALISE: AtomicBool = AtomicBool::new(false);

pub fn note_graph() {
    HAS_GRAPHS.store(true, SeqCst);
}

/// The thread that may finalise CUPTI.
fn finalising_thread(cupti: &Cupti) -> Option<u32> {
    launchers::sole_thread().filter(|_| !HAS_GRAPHS.load(SeqCst) && cupti.is_at_least(FIRST_SAFE_VERSION))
}

#[inline(always)]
pub fn is_recording() -> bool {
    STATE.load(SeqCst) == RECORDING
}

pub fn has_buffers() -> bool {
    STATE.load(SeqCst) <= DISABLED
}

/// For each call's entry under a budget.
pub fn on_entry(id: u32) {
    OPEN_CALLS.fetch_add(1, SeqCst);
    if is_recording() {
        correlation::note_recorded(id);
    }
}

/// For each call's exit under a budget. `has_waited` is true if the call has waited for the device.
pub fn on_exit(id: u32, has_waited: bool) {
    let is_only_call = OPEN_CALLS.fetch_update(SeqCst, SeqCst, |open| open.checked_sub(1)) == Ok(1);
    if has_waited && is_only_call && IS_TO_FINALISE.load(SeqCst) {
        exclusion::unless_busy(|cupti| {
            let is_alone = || OPEN_CALLS.load(SeqCst) == 0 && finalising_thread(cupti) == Some(sys::tid());
            if STATE.load(SeqCst) != DISABLED || !is_alone() {
                return;
            }
            activity::flush(cupti, Flush::Everything);
            // Another thread may have begun a call during the flush.
            if is_alone() {
                IS_TO_FINALISE.store(false, SeqCst);
                subscriber::finalise(cupti);
                correlation::note_last(id);
                STATE.store(FINALISED, SeqCst);
            }
        });
    }
}

/// If CUPTI has been finalised, subscribes anew with `watch_captures`. Returns false if that fails.
pub fn watch_if_finalised(watch_captures: impl FnOnce() -> bool) -> bool {
    if STATE.load(SeqCst) == FINALISED {
        OPEN_CALLS.store(0, SeqCst);
        if !watch_captures() {
            return false;
        }
        STATE.store(WATCHING, SeqCst);
    }
    true
}

pub fn suspend(cupti: &Cupti) {
    static HAS_WARNED: AtomicBool = AtomicBool::new(false);
    activity::disable_kinds(cupti);
    STATE.store(DISABLED, SeqCst);
    IS_TO_FINALISE.store(finalising_thread(cupti).is_some(), SeqCst);
    if !IS_TO_FINALISE.load(SeqCst) && !HAS_WARNED.swap(true, SeqCst) {
        trace::warn(
            b"CUPTI cannot safely leave a process with graphs, with several launching threads, or before CUDA \
              12.6. So each launch stays about 1 us slower, which can be more than --overhead allows",
        );
    }
}

/// The caller then enables the callbacks and the records.
pub fn resume() {
    IS_TO_FINALISE.store(false, SeqCst);
    STATE.store(RECORDING, SeqCst);
}
