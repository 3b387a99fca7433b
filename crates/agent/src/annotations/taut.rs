//! The functions that `taut.h` and the `taut-annotate` crate look up.

use crate::arena::{is_known_to_record, records};
use crate::switches;
use crate::trace::{self, Name};
use core::ffi::c_char;
use taut_wire::Features;
use taut_wire::record::{Tag, family, pause_request};

#[unsafe(no_mangle)]
unsafe extern "C" fn taut_begin(name: *const c_char) {
    // Apart, so that the common case needs no stack frame.
    #[inline(never)]
    fn otherwise(name: Name) {
        if records(Features::REGIONS) {
            trace::begin(family::TAUT, name);
        }
    }
    // SAFETY: the interface takes a string.
    let name = unsafe { Name::new(name) };
    if !is_known_to_record(Features::REGIONS) || trace::begin_quickly(family::TAUT, name).is_none() {
        otherwise(name);
    }
}

#[unsafe(no_mangle)]
extern "C" fn taut_end() {
    trace::end(family::TAUT);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn taut_progress(name: *const c_char) {
    // SAFETY: the interface takes a string.
    let name = unsafe { Name::new(name) };
    #[cfg(feature = "causal")]
    crate::causal::visit(name);
    if records(Features::REGIONS) {
        trace::instant(Tag::Progress, name);
    }
}

#[unsafe(no_mangle)]
extern "C" fn taut_pause() {
    switches::send(pause_request::PAUSE);
}

#[unsafe(no_mangle)]
extern "C" fn taut_resume() {
    switches::send(pause_request::RESUME);
}

/// For what cannot nest, such as a coroutine. Returns the id to stop it with.
#[unsafe(no_mangle)]
unsafe extern "C" fn taut_range_start(name: *const c_char) -> u64 {
    // SAFETY: the interface takes a string.
    if records(Features::REGIONS) { trace::start_range(unsafe { Name::new(name) }) } else { 0 }
}

#[unsafe(no_mangle)]
extern "C" fn taut_range_stop(id: u64) {
    if records(Features::REGIONS) {
        trace::stop_range(id);
    }
}

/// For libraries that stand in for another profiler's: the recording is to carry this warning.
#[unsafe(no_mangle)]
unsafe extern "C" fn taut_warn(text: *const c_char) {
    if records(Features::REGIONS) {
        // SAFETY: the interface takes a string.
        trace::notice(unsafe { Name::new(text) }.bytes());
    }
}
