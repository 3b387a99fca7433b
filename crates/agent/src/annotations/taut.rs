//! The functions that `taut.h` and the `taut-annotate` crate look up.

use crate::arena::{self, is_known_to_record, records};
use crate::trace::{self, Name};
use crate::{system, thread};
use core::ffi::c_char;
use taut_wire::control::feature::REGIONS;
use taut_wire::record::{Pause, Tag, family};

#[unsafe(no_mangle)]
unsafe extern "C" fn taut_begin(name: *const c_char) {
    // Apart, so that the common case needs no stack frame.
    #[inline(never)]
    fn otherwise(name: Name) {
        if records(REGIONS) {
            trace::begin(family::TAUT, name);
        }
    }
    // SAFETY: the interface takes a string.
    let name = unsafe { Name::new(name) };
    if !is_known_to_record(REGIONS) || trace::begin_quickly(family::TAUT, name).is_none() {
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
    if records(REGIONS) {
        trace::instant(Tag::Progress, name);
    }
}

fn set_paused(is_paused: bool) {
    if let Some(lane) = arena::get().and_then(|_| thread::current()).map(|thread| &thread.process_lane) {
        let pause =
            Pause { time: system::monotonic_ns(), ticks: arena::ticks(), is_paused: is_paused.into() };
        lane.exclusively(|| lane.send(&pause, &[]));
    }
}

#[unsafe(no_mangle)]
extern "C" fn taut_pause() {
    set_paused(true);
}

#[unsafe(no_mangle)]
extern "C" fn taut_resume() {
    set_paused(false);
}

/// For what cannot nest, such as a coroutine. Returns the id to stop it with.
#[unsafe(no_mangle)]
unsafe extern "C" fn taut_range_start(name: *const c_char) -> u64 {
    // SAFETY: the interface takes a string.
    if records(REGIONS) { trace::start_range(unsafe { Name::new(name) }) } else { 0 }
}

#[unsafe(no_mangle)]
extern "C" fn taut_range_stop(id: u64) {
    if records(REGIONS) {
        trace::stop_range(id);
    }
}
