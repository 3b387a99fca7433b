//! Creating and joining threads, and barriers.

use crate::features::wrappers::source::WrappedSource;
use crate::features::wrappers::span::Label;
use crate::sys::loader::Next;
use core::ffi::{c_int, c_void};
use libc::{pthread_barrier_t, pthread_t};
use taut_wire::wrapped::Source;

pub const SOURCE: WrappedSource =
    WrappedSource { on_process_start: resolve_real_functions, ..WrappedSource::DEFAULT };

// SAFETY: these are the functions' signatures.
static JOIN: Next<unsafe extern "C" fn(pthread_t, *mut *mut c_void) -> c_int> =
    unsafe { Next::new(c"pthread_join") };
// SAFETY: as above.
static BARRIER: Next<unsafe extern "C" fn(*mut pthread_barrier_t) -> c_int> =
    unsafe { Next::new(c"pthread_barrier_wait") };

fn resolve_real_functions() {
    let _ = (JOIN.get(), BARRIER.get());
}

pub fn around_thread_creation(create: impl FnOnce() -> c_int) -> c_int {
    static LABEL: Label = Label::new(Source::Threads, c"pthread_create");
    super::wakeups::note_thread_creation();
    LABEL.around(create)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_join(thread: pthread_t, result: *mut *mut c_void) -> c_int {
    static LABEL: Label = Label::new(Source::Threads, c"pthread_join");
    // SAFETY: the program's own call, passed on.
    JOIN.get().map_or(libc::ENOSYS, |join| LABEL.around(|| unsafe { join(thread, result) }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_barrier_wait(barrier: *mut pthread_barrier_t) -> c_int {
    static LABEL: Label = Label::new(Source::Threads, c"pthread_barrier_wait");
    // SAFETY: the program's own call, passed on.
    BARRIER.get().map_or(libc::ENOSYS, |wait| LABEL.around(|| unsafe { wait(barrier) }))
}
