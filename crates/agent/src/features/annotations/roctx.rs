//! ROCTx, as `libroctx64` and `librocprofiler-sdk-roctx` export it. The agent's functions replace those libraries' own.

use crate::features::{pauses, regions};
use crate::ring::arena::records;
use crate::ring::identity;
use crate::sys;
use crate::thread::{Name, trace};
use core::ffi::{c_char, c_int};
use taut_wire::Features;
use taut_wire::record::{Tag, ThreadName, family, pause_request};

/// # Safety
/// `text` is null or a string.
unsafe fn if_recording<T: Default>(text: *const c_char, record: impl FnOnce(Name) -> T) -> T {
    // SAFETY: the caller's promise.
    if records(Features::ROCTX) { record(unsafe { Name::new(text) }) } else { T::default() }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn roctxMarkA(text: *const c_char) {
    // SAFETY: the interface takes a string.
    unsafe { if_recording(text, |name| trace::instant(Tag::Mark, name)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn roctxRangePushA(text: *const c_char) -> c_int {
    // SAFETY: the interface takes a string.
    unsafe { if_recording(text, |name| regions::begin(family::ROCTX, name) as c_int) }
}

#[unsafe(no_mangle)]
extern "C" fn roctxRangePop() -> c_int {
    if records(Features::ROCTX) { super::pop_result(regions::end(family::ROCTX)) } else { 0 }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn roctxRangeStartA(text: *const c_char) -> u64 {
    // SAFETY: the interface takes a string.
    unsafe { if_recording(text, regions::start_range) }
}

#[unsafe(no_mangle)]
extern "C" fn roctxRangeStop(id: u64) {
    if records(Features::ROCTX) {
        regions::stop_range(id);
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn roctxNameOsThread(text: *const c_char) -> c_int {
    let send = |name: Name| {
        trace::message(&ThreadName { tid: identity::ids().map_or(0, |ids| ids.tid) }, name.bytes())
    };
    // SAFETY: the interface takes a string.
    unsafe { if_recording(text, send) };
    0
}

/// Whichever thread the call names, the whole process pauses.
#[unsafe(no_mangle)]
extern "C" fn roctxProfilerPause(_thread: u64) -> c_int {
    pauses::send(pause_request::PAUSE);
    0
}

#[unsafe(no_mangle)]
extern "C" fn roctxProfilerResume(_thread: u64) -> c_int {
    pauses::send(pause_request::RESUME);
    0
}

/// As without Taut, the program gets the id that `gettid` gives it, also in a pid namespace.
#[unsafe(no_mangle)]
extern "C" fn roctxGetThreadId(place: Option<&mut u64>) -> c_int {
    place.map(|place| *place = sys::tid().into()).map_or(-1, |()| 0)
}
