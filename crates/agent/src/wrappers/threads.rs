//! Creating and joining threads, and barriers.

use super::span::Label;
use crate::system::Next;
use core::ffi::{c_int, c_void};
use libc::{pthread_barrier_t, pthread_t};
use taut_wire::wrapped::Source;

// SAFETY: these are the functions' signatures.
static JOIN: Next<unsafe extern "C" fn(pthread_t, *mut *mut c_void) -> c_int> =
    unsafe { Next::new(c"pthread_join") };
// SAFETY: as above.
static BARRIER: Next<unsafe extern "C" fn(*mut pthread_barrier_t) -> c_int> =
    unsafe { Next::new(c"pthread_barrier_wait") };

pub fn find_real_ones() {
    let _ = (JOIN.get(), BARRIER.get());
}

pub fn creating(create: impl FnOnce() -> c_int) -> c_int {
    static LABEL: Label = Label::new(Source::Threads, c"pthread_create");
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
