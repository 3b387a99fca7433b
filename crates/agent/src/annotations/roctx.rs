//! ROCTx, as `libroctx64` and `librocprofiler-sdk-roctx` export it. These stand in for theirs.

use crate::arena::records;
use crate::trace::{self, Name};
use crate::{switches, system};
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
    unsafe { if_recording(text, |name| trace::begin(family::ROCTX, name) as c_int) }
}

#[unsafe(no_mangle)]
extern "C" fn roctxRangePop() -> c_int {
    if records(Features::ROCTX) { super::pop_result(trace::end(family::ROCTX)) } else { 0 }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn roctxRangeStartA(text: *const c_char) -> u64 {
    // SAFETY: the interface takes a string.
    unsafe { if_recording(text, trace::start_range) }
}

#[unsafe(no_mangle)]
extern "C" fn roctxRangeStop(id: u64) {
    if records(Features::ROCTX) {
        trace::stop_range(id);
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn roctxNameOsThread(text: *const c_char) -> c_int {
    // SAFETY: the interface takes a string.
    unsafe { if_recording(text, |name| trace::message(&ThreadName { tid: system::tid() }, name.bytes())) };
    0
}

/// Whichever thread it names, the whole process pauses.
#[unsafe(no_mangle)]
extern "C" fn roctxProfilerPause(_thread: u64) -> c_int {
    switches::send(pause_request::PAUSE);
    0
}

#[unsafe(no_mangle)]
extern "C" fn roctxProfilerResume(_thread: u64) -> c_int {
    switches::send(pause_request::RESUME);
    0
}

#[unsafe(no_mangle)]
extern "C" fn roctxGetThreadId(place: Option<&mut u64>) -> c_int {
    place.map(|place| *place = system::tid().into()).map_or(-1, |()| 0)
}
