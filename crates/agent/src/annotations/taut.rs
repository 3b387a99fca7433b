//! The functions that `taut.h` and the `taut-annotate` crate look up.

use crate::arena::records;
use crate::trace::{self, Name};
use core::ffi::c_char;
use taut_wire::control::feature::REGIONS;
use taut_wire::record::{Tag, family};

#[unsafe(no_mangle)]
unsafe extern "C" fn taut_begin(name: *const c_char) {
    if records(REGIONS) {
        // SAFETY: the interface takes a string.
        trace::begin(family::TAUT, unsafe { Name::new(name) });
    }
}

#[unsafe(no_mangle)]
extern "C" fn taut_end() {
    trace::end(family::TAUT);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn taut_progress(name: *const c_char) {
    if records(REGIONS) {
        // SAFETY: the interface takes a string.
        trace::instant(Tag::Progress, unsafe { Name::new(name) });
    }
}
