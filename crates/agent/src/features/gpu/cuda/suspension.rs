//! Switching CUPTI off and on again, when the collector keeps to a budget of overhead.
//!
//! Once CUPTI has traced a kernel, it slows every launch until it is finalised, even with all of its records disabled.
//! Finalising waits for the device, so it is done only where the program has just waited for it too.

use super::activity::{self, Flush};
use super::cupti::Cupti;
use super::{calls, exclusion};
use crate::ring::arena;
use crate::thread::trace;
use core::sync::atomic::{AtomicU8, AtomicU32, Ordering::SeqCst};

/// `CUPTI_API_VERSION` of CUDA 12.6. Before it, a graph could crash after CUPTI had been finalised.
const FIRST_SAFE_VERSION: u32 = 24;
/// Above the ids that calls of other threads can have had.
const ID_MARGIN: u32 = 1 << 12;

const RECORDING: u8 = 0;
/// CUPTI makes no records.
const DISABLED: u8 = 1;
const FINALISED: u8 = 2;
/// After CUPTI was finalised, it again tells of captures, which costs nothing.
const WATCHING: u8 = 3;

static STATE: AtomicU8 = AtomicU8::new(RECORDING);
static OPEN_CALLS: AtomicU32 = AtomicU32::new(0);
/// CUPTI's id of the call in which it was finalised, until another call has been recorded.
static LAST_ID: AtomicU32 = AtomicU32::new(0);
static ID_OFFSET: AtomicU32 = AtomicU32::new(0);

#[inline(always)]
pub fn is_recording() -> bool {
    STATE.load(SeqCst) == RECORDING
}

pub fn has_buffers() -> bool {
    STATE.load(SeqCst) <= DISABLED
}

/// A correlation id that stays unique if CUPTI starts to count anew.
#[inline(always)]
pub fn correlation(id: u32) -> u32 {
    id.wrapping_add(ID_OFFSET.load(SeqCst))
}

/// For each call's entry under a budget.
pub fn on_entry(id: u32) {
    OPEN_CALLS.fetch_add(1, SeqCst);
    if is_recording()
        && let last @ 1.. = LAST_ID.swap(0, SeqCst)
        && id <= last.saturating_add(ID_MARGIN)
    {
        ID_OFFSET.fetch_add(last.wrapping_add(ID_MARGIN), SeqCst);
    }
}

/// For each call's exit under a budget. `has_waited` is true if the call has waited for the device.
pub fn on_exit(id: u32, has_waited: bool) {
    let is_only_call = OPEN_CALLS.fetch_update(SeqCst, SeqCst, |open| open.checked_sub(1)) == Ok(1);
    if has_waited && is_only_call && STATE.load(SeqCst) == DISABLED {
        exclusion::unless_busy(|cupti| {
            if STATE.load(SeqCst) == DISABLED
                && !calls::is_capturing()
                && cupti.is_at_least(FIRST_SAFE_VERSION)
            {
                activity::flush(cupti, Flush::Everything);
                calls::finalise(cupti);
                LAST_ID.store(id, SeqCst);
                STATE.store(FINALISED, SeqCst);
            }
        });
    }
}

/// For the helper thread. Returns false if a capture keeps it from doing what the collector asks.
pub fn follow_request(cupti: &Cupti) -> bool {
    if STATE.load(SeqCst) == FINALISED {
        OPEN_CALLS.store(0, SeqCst);
        if calls::subscribe(cupti, calls::Choice::Captures).is_err() {
            return false;
        }
        STATE.store(WATCHING, SeqCst);
    }
    match (is_recording(), arena::is_suspended()) {
        (true, false) | (false, true) => {}
        _ if calls::is_capturing() => return false,
        (true, true) => {
            activity::disable_kinds(cupti);
            STATE.store(DISABLED, SeqCst);
        }
        (false, false) => {
            STATE.store(RECORDING, SeqCst);
            calls::enable(cupti, calls::Choice::All);
            activity::enable(cupti).err().inspect(|why| trace::warn(why.as_bytes()));
        }
    }
    true
}
