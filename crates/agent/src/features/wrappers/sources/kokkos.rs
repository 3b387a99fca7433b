//! Kokkos Tools. Kokkos loads the library in `KOKKOS_TOOLS_LIBS`, and calls what it finds of these.
//! The signatures are those of `Kokkos_Profiling_C_Interface.h`.

use crate::features::wrappers::source::WrappedSource;
use crate::features::wrappers::span::{About, Label, Span, recording};
use crate::ring::arena::records;
use crate::sys::{Environment, Text};
use crate::thread::{FeatureState, Name, Place, trace};
use core::cell::Cell;
use core::ffi::{CStr, c_char};
use taut_wire::Features;
use taut_wire::record::Tag;
use taut_wire::wrapped::{Attribute, Source};

pub const SOURCE: WrappedSource = WrappedSource {
    tool_prefix: Some(b"kokkosp_"),
    on_process_start: yield_to_other_tool,
    ..WrappedSource::DEFAULT
};

/// The size of the deep copy that Kokkos has begun on this thread.
struct CopiedBytes(Cell<u64>);

// SAFETY: all zero is valid, every field is in a cell, and no other type has this place.
unsafe impl FeatureState for CopiedBytes {
    const PLACE: Place = Place::of_source(Source::Kokkos);
}

/// Kokkos stops the program if its old and its new variable differ, as when a script sets the old variable.
fn yield_to_other_tool() {
    const NEW: &CStr = c"KOKKOS_TOOLS_LIBS";
    let environment = Environment::current();
    let Some((old, new)) = environment.get(c"KOKKOS_PROFILE_LIBRARY").zip(environment.get(NEW)) else {
        return;
    };
    if old != new
        && new
            .to_bytes()
            .rsplit(|&byte| byte == b'/')
            .next()
            .is_some_and(|name| name.starts_with(b"taut-agent"))
    {
        // SAFETY: the process has one thread so far, and the values above are not used again.
        unsafe { libc::unsetenv(NEW.as_ptr()) };
    }
}

fn begin(label: &Label, name: &[u8]) {
    recording(Features::of(Source::Kokkos)).map(|thread| label.begin_about(thread, About::Text(name)));
}

fn end() {
    Span::innermost().filter(|_| records(Features::of(Source::Kokkos))).into_iter().for_each(Span::end);
}

macro_rules! kernels {
    ($($kind:literal),*) => {$(
        const _: () = {
            #[unsafe(export_name = concat!("kokkosp_begin_", $kind))]
            unsafe extern "C" fn on_begin(name: *const c_char, _device: u32, _id: *mut u64) {
                static LABEL: Label = Label::new(Source::Kokkos, symbol!($kind));
                // SAFETY: Kokkos passes a string.
                begin(&LABEL, unsafe { Name::new(name) }.bytes());
            }

            #[unsafe(export_name = concat!("kokkosp_end_", $kind))]
            extern "C" fn on_end(_id: u64) {
                end();
            }
        };
    )*};
}

kernels!("parallel_for", "parallel_reduce", "parallel_scan", "fence");

#[unsafe(no_mangle)]
unsafe extern "C" fn kokkosp_push_profile_region(name: *const c_char) {
    static LABEL: Label = Label::new(Source::Kokkos, c"region");
    // SAFETY: Kokkos passes a string.
    begin(&LABEL, unsafe { Name::new(name) }.bytes());
}

#[unsafe(no_mangle)]
extern "C" fn kokkosp_pop_profile_region() {
    end();
}

#[unsafe(no_mangle)]
unsafe extern "C" fn kokkosp_profile_event(name: *const c_char) {
    if records(Features::of(Source::Kokkos)) {
        // SAFETY: Kokkos passes a string.
        trace::instant(Tag::Mark, unsafe { Name::new(name) });
    }
}

/// The name of a memory space, passed by value.
#[repr(C)]
struct Space([c_char; 64]);

#[unsafe(no_mangle)]
unsafe extern "C" fn kokkosp_begin_deep_copy(
    _: Space,
    to: *const c_char,
    _: usize,
    _: Space,
    from: *const c_char,
    _: usize,
    bytes: u64,
) {
    static LABEL: Label = Label::new(Source::Kokkos, c"deep_copy");
    let Some(thread) = recording(Features::of(Source::Kokkos)) else { return };
    // SAFETY: Kokkos passes strings.
    let names = unsafe { Text::<256>::of(&[Name::new(from).bytes(), b" to ", Name::new(to).bytes()]) };
    LABEL.begin_about(thread, About::Text(names.as_bytes()));
    thread.feature::<CopiedBytes>().0.set(bytes);
}

#[unsafe(no_mangle)]
extern "C" fn kokkosp_end_deep_copy() {
    if let Some((thread, span)) = recording(Features::of(Source::Kokkos)).zip(Span::innermost()) {
        span.note(Attribute::Bytes, thread.feature::<CopiedBytes>().0.get());
        span.end();
    }
}

/// Unless told not to, Kokkos waits for the device around every kernel once a tool is loaded.
#[unsafe(no_mangle)]
unsafe extern "C" fn kokkosp_request_tool_settings(_count: u32, requires_global_fencing: *mut bool) {
    // SAFETY: Kokkos passes its settings, of which this is the first.
    unsafe { requires_global_fencing.write(false) };
}
