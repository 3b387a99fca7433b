//! Each thread's private state, from its first event to its end.
//!
//! The state lies in memory that a fork wipes, so a child never writes to its parent's rings, and all
//! zero is a valid state. A few states of ended threads are kept, with their rings, so that a program of
//! many short threads does not map a ring for each.

use crate::channel::{Channel, note_ring_failure};
use crate::identity::Identity;
use crate::timers::Timer;
use crate::trace::Trace;
use crate::{address_space, arch, arena, system};
use core::ffi::c_void;
use core::ptr::null_mut;
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, Ordering};
use taut_wire::Features;
use taut_wire::ring::RingKind;

#[repr(C)]
pub struct Thread {
    /// First, so that its hottest fields have the shortest offsets.
    pub trace: Trace,
    pub process_lane: Channel,
    pub identity: Identity,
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

/// No thread gets a state any more.
static IS_OVER: AtomicBool = AtomicBool::new(false);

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
    (!IS_OVER.load(Ordering::Relaxed)).then_some(())?;
    let spare = SPARES.iter().map(|spare| spare.swap(null_mut(), Ordering::Acquire)).find(|s| !s.is_null());
    let state = match spare {
        Some(spare) => spare.cast(),
        None => map_state()?,
    };
    arch::set_thread_slot(state);
    let key = EXIT_KEY.load(Ordering::Acquire);
    if key != NO_KEY {
        // SAFETY: the key exists. Being made early it is among libc's first, which need no allocation.
        unsafe { libc::pthread_setspecific(key, state) };
    }
    existing()
}

fn map_state() -> Option<*mut c_void> {
    address_space::map_wiped_on_fork(size_of::<Thread>())
        .map_err(note_ring_failure)
        .ok()
        .map(|state| state.as_ptr())
}

/// For a process that is about to lose the means: gives this thread its rings, and as many more as there are spares.
pub fn claim_rings_ahead() {
    let claim = |thread: &Thread| {
        thread.trace.channel.claim_ahead(RingKind::Trace);
        if arena::is_known_to_record(Features::TIMERS) || crate::python::is_present() {
            thread.process_lane.claim_ahead(RingKind::Process);
        }
    };
    current().map(claim);
    for _ in SPARES.iter().filter(|spare| spare.load(Ordering::Relaxed).is_null()) {
        let Some(state) = (!address_space::is_half_used()).then(map_state).flatten() else { return };
        // SAFETY: all zero is a valid state, and nothing else knows of this one.
        unsafe {
            claim(&*state.cast());
            put_aside(state);
        }
    }
}

/// The calling thread records nothing more, and neither does any that has not begun to.
pub fn leave_for_good() {
    IS_OVER.store(true, Ordering::Relaxed);
    on_exit(arch::thread_slot());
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
    thread.identity.reset();
    arch::set_thread_slot(null_mut());
    // SAFETY: the slot no longer leads to it.
    unsafe { put_aside(state) };
}

/// # Safety
/// `state` is from `map_state`, and no thread uses it.
unsafe fn put_aside(state: *mut c_void) {
    let keep = |spare: &AtomicPtr<Thread>| {
        spare.compare_exchange(null_mut(), state.cast(), Ordering::Release, Ordering::Relaxed).is_ok()
    };
    if !SPARES.iter().any(keep) {
        // SAFETY: the caller's promise.
        unsafe {
            let thread = &*state.cast::<Thread>();
            thread.trace.channel.close();
            thread.process_lane.close();
            system::unmap(state, size_of::<Thread>());
        }
    }
}

/// Does in a forked child what the kernel has done already, unless it cannot wipe on fork.
pub fn forget_parent() {
    SPARES.iter().for_each(|spare| spare.store(null_mut(), Ordering::Relaxed));
    if existing().is_some_and(|thread| thread.trace.channel.slot().or(thread.process_lane.slot()).is_some()) {
        // SAFETY: the state is this thread's alone, and all zero is a valid one.
        unsafe { arch::thread_slot().cast::<Thread>().write_bytes(0, 1) };
    }
    existing().inspect(|thread| thread.identity.reset());
}
