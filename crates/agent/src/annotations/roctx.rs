//! ROCTx, as `libroctx64` and `librocprofiler-sdk-roctx` export it. These stand in for theirs.

use crate::arena::records;
use crate::system;
use crate::trace::{self, Name};
use core::ffi::{c_char, c_int};
use taut_wire::control::feature::ROCTX;
use taut_wire::record::{Tag, ThreadName, family};

/// # Safety
/// `text` is null or a string.
unsafe fn if_recording<T: Default>(text: *const c_char, record: impl FnOnce(Name) -> T) -> T {
    // SAFETY: the caller's promise.
    if records(ROCTX) { record(unsafe { Name::new(text) }) } else { T::default() }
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
    if records(ROCTX) { super::pop_result(trace::end(family::ROCTX)) } else { 0 }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn roctxRangeStartA(text: *const c_char) -> u64 {
    // SAFETY: the interface takes a string.
    unsafe { if_recording(text, trace::start_range) }
}

#[unsafe(no_mangle)]
extern "C" fn roctxRangeStop(id: u64) {
    if records(ROCTX) {
        trace::stop_range(id);
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn roctxNameOsThread(text: *const c_char) -> c_int {
    // SAFETY: the interface takes a string.
    unsafe { if_recording(text, |name| trace::message(&ThreadName { tid: system::tid() }, name.bytes())) };
    0
}
