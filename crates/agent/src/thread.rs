//! Each thread's private state, from its first event to its end.
//!
//! The state lies in memory that a fork wipes, so a child never writes to its parent's rings, and all
//! zero is a valid state. A few states of ended threads are kept, with their rings, so that a program of
//! many short threads does not map a ring for each.

use crate::channel::Channel;
use crate::timers::Timer;
use crate::trace::Trace;
use crate::{arch, system};
use core::ffi::c_void;
use core::ptr::null_mut;
use core::sync::atomic::{AtomicPtr, AtomicU32, Ordering};

#[repr(C)]
pub struct Thread {
    /// First, so that its hottest fields have the shortest offsets.
    pub trace: Trace,
    pub process_lane: Channel,
    pub timer: Timer,
    pub python: crate::python::Reader,
    pub calls: crate::functions::calls::Calls,
    pub wrapped: crate::wrappers::State,
    #[cfg(feature = "causal")]
    pub participant: crate::causal::Participant,
}

impl Thread {
    pub fn stop_ticking(&self) {
        #[cfg(feature = "causal")]
        self.participant.stop();
        self.timer.stop(&self.process_lane);
    }
}

static SPARES: [AtomicPtr<Thread>; 16] = [const { AtomicPtr::new(null_mut()) }; 16];

const NO_KEY: u32 = u32::MAX;
static EXIT_KEY: AtomicU32 = AtomicU32::new(NO_KEY);

/// This thread's state, if it has one.
#[inline(always)]
pub fn existing<'a>() -> Option<&'a Thread> {
    // SAFETY: the slot is null, or points to a state that only this thread uses, until `on_exit`.
    unsafe { arch::thread_slot().cast::<Thread>().as_ref() }
}

#[inline(always)]
pub fn current<'a>() -> Option<&'a Thread> {
    existing().or_else(adopt)
}

#[cold]
fn adopt<'a>() -> Option<&'a Thread> {
    let spare = SPARES.iter().map(|spare| spare.swap(null_mut(), Ordering::Acquire)).find(|s| !s.is_null());
    let state = match spare {
        Some(spare) => spare.cast(),
        None => system::map_wiped_on_fork(size_of::<Thread>())?.as_ptr(),
    };
    arch::set_thread_slot(state);
    let key = EXIT_KEY.load(Ordering::Acquire);
    if key != NO_KEY {
        // SAFETY: the key exists. Being made early it is among libc's first, which need no allocation.
        unsafe { libc::pthread_setspecific(key, state) };
    }
    existing()
}

/// Arranges for `on_exit` to run in each thread that has a state, however the thread ends.
pub fn watch_exits() {
    let mut key = 0;
    // SAFETY: `key` is a valid place for the result.
    if unsafe { libc::pthread_key_create(&mut key, Some(on_exit)) } == 0 {
        EXIT_KEY.store(key, Ordering::Release);
    }
}

extern "C" fn on_exit(state: *mut c_void) {
    let Some(thread) = existing() else { return };
    thread.stop_ticking();
    thread.trace.disown();
    thread.wrapped.reset();
    arch::set_thread_slot(null_mut());
    let keep = |spare: &AtomicPtr<Thread>| {
        spare.compare_exchange(null_mut(), state.cast(), Ordering::Release, Ordering::Relaxed).is_ok()
    };
    if !SPARES.iter().any(keep) {
        thread.trace.channel.close();
        thread.process_lane.close();
        // SAFETY: `adopt` mapped it, and the slot no longer leads to it.
        unsafe { system::unmap(state, size_of::<Thread>()) };
    }
}

/// Does in a forked child what the kernel has done already, unless it cannot wipe on fork.
pub fn forget_parent() {
    SPARES.iter().for_each(|spare| spare.store(null_mut(), Ordering::Relaxed));
    if existing().is_some_and(|thread| thread.trace.channel.slot().or(thread.process_lane.slot()).is_some()) {
        // SAFETY: the state is this thread's alone, and all zero is a valid one.
        unsafe { arch::thread_slot().cast::<Thread>().write_bytes(0, 1) };
    }
}
