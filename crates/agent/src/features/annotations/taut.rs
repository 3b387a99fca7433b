//! The functions that `taut.h` and the `taut-annotate` crate look up.

use crate::features::{pauses, regions};
use crate::ring::arena::{is_known_to_record, records};
use crate::thread::{Name, trace};
use core::ffi::c_char;
use taut_wire::Features;
use taut_wire::record::{Tag, family, pause_request};

#[unsafe(no_mangle)]
unsafe extern "C" fn taut_begin(name: *const c_char) {
    // A function of its own, so that the common case needs no stack frame.
    #[inline(never)]
    fn slow_path(name: Name) {
        if records(Features::REGIONS) {
            regions::begin(family::TAUT, name);
        }
    }
    // SAFETY: the interface takes a string.
    let name = unsafe { Name::new(name) };
    if !is_known_to_record(Features::REGIONS) || regions::begin_fast(family::TAUT, name).is_none() {
        slow_path(name);
    }
}

#[unsafe(no_mangle)]
extern "C" fn taut_end() {
    regions::end(family::TAUT);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn taut_progress(name: *const c_char) {
    // SAFETY: the interface takes a string.
    let name = unsafe { Name::new(name) };
    #[cfg(feature = "causal")]
    crate::features::causal::visit(name);
    if records(Features::REGIONS) {
        trace::instant(Tag::Progress, name);
    }
}

#[unsafe(no_mangle)]
extern "C" fn taut_pause() {
    pauses::send(pause_request::PAUSE);
}

#[unsafe(no_mangle)]
extern "C" fn taut_resume() {
    pauses::send(pause_request::RESUME);
}

/// For work that cannot nest, such as a coroutine. Returns the id to stop the range with.
#[unsafe(no_mangle)]
unsafe extern "C" fn taut_range_start(name: *const c_char) -> u64 {
    // SAFETY: the interface takes a string.
    if records(Features::REGIONS) { regions::start_range(unsafe { Name::new(name) }) } else { 0 }
}

#[unsafe(no_mangle)]
extern "C" fn taut_range_stop(id: u64) {
    if records(Features::REGIONS) {
        regions::stop_range(id);
    }
}

/// Adds a warning to the recording. It is for libraries that stand in for those of another profiler.
#[unsafe(no_mangle)]
unsafe extern "C" fn taut_warn(text: *const c_char) {
    if records(Features::REGIONS) {
        // SAFETY: the interface takes a string.
        trace::warn(unsafe { Name::new(text) }.bytes());
    }
}
