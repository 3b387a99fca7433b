//! A thread's state, from its first event to its end.
//!
//! The state lies in memory that a fork wipes, so a child never writes to its parent's rings, and all
//! zero is a valid state. A few states of ended threads are kept as spares, with their rings, so that a program of
//! many short threads does not map a ring for each.

use super::feature_storage::{FeatureState, FeatureStorage};
use super::trace_writer::TraceWriter;
use crate::arch::{EndedSlot, StateSlot};
use crate::ring::channel::Channel;
use crate::ring::identity::IdentityCache;
use crate::ring::loss::{count_lost_without_ring, note_ring_failure};
use crate::sys::memory;
use core::ffi::c_void;
use core::mem::offset_of;
use core::ops::Deref;
use core::ptr::{NonNull, null_mut};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, Ordering};
use taut_wire::record::Fields;
use taut_wire::ring::RingKind;

#[repr(C)]
pub struct Thread {
    /// It comes first, so that its hottest fields have the shortest offsets.
    pub trace: TraceWriter,
    /// The ring for samples and for news of the process. Signal handlers write to it.
    pub process_ring: Channel,
    identity: IdentityCache,
    features: FeatureStorage,
}

impl Thread {
    #[inline(always)]
    pub fn feature<T: FeatureState>(&self) -> &T {
        self.features.get()
    }

    /// For assembly that reaches a feature's state.
    pub const fn offset_of_feature<T: FeatureState>() -> usize {
        offset_of!(Self, features) + FeatureStorage::offset_of::<T>()
    }

    /// Sends a message on the process ring, unless a signal handler has interrupted another write to that ring.
    pub fn send_process_message(&self, fields: &impl Fields, text: &[u8]) {
        self.process_ring.exclusively(|| self.process_ring.send(fields, text));
    }
}

/// A handle to the calling thread's state.
///
/// The handle is neither `Send` nor `Sync`, so it cannot be kept in a static, and references to the state borrow
/// from the handle. So nothing that leads to the state outlives the call into the agent that got the handle, and
/// the state is released only when the thread ends.
#[derive(Clone, Copy)]
pub struct CurrentThread(NonNull<Thread>);

impl Deref for CurrentThread {
    type Target = Thread;

    #[inline(always)]
    fn deref(&self) -> &Thread {
        // SAFETY: only this thread uses the state, and the caller of `release` promises that no handle is left.
        unsafe { self.0.as_ref() }
    }
}

static SPARES: [AtomicPtr<Thread>; 16] = [const { AtomicPtr::new(null_mut()) }; 16];

/// Once this is set, no further thread gets a state.
static IS_CLOSED: AtomicBool = AtomicBool::new(false);

const NO_KEY: u32 = u32::MAX;
static EXIT_KEY: AtomicU32 = AtomicU32::new(NO_KEY);

/// This thread's state, if it has one.
#[inline(always)]
pub fn existing() -> Option<CurrentThread> {
    NonNull::new(StateSlot::get().cast()).map(CurrentThread)
}

/// This thread's state, which is made on first use.
#[inline(always)]
pub fn current() -> Option<CurrentThread> {
    existing().or_else(adopt)
}

/// As [`current`], for a caller with an event to write. Without a state, that event is counted as lost.
#[inline(always)]
pub fn current_or_count_lost() -> Option<CurrentThread> {
    let thread = current();
    if thread.is_none() {
        count_lost_without_ring();
    }
    thread
}

/// As [`current`], for calls that libc and allocators also make at odd moments. A state made after the thread's last
/// destructor would never be released, and a ring claimed by the child of a `vfork` would be freed under its parent.
#[inline(always)]
pub fn current_if_safe() -> Option<CurrentThread> {
    let is_safe = || EndedSlot::get().is_null() && crate::sys::is_own_process();
    existing().filter(|thread| thread.trace.channel.slot().is_some()).or_else(|| is_safe().then(current)?)
}

/// Runs `write` with the thread's state. A thread that has given up its state at its end borrows one, since its last
/// destructors free memory too.
#[inline(always)]
pub fn with_any_state(write: impl FnOnce(&Thread)) {
    let own = existing();
    let is_borrowed = own.is_none() && !EndedSlot::get().is_null();
    let Some(thread) = own.or_else(|| if is_borrowed { take_state() } else { current_if_safe() }) else {
        return count_lost_without_ring();
    };
    write(&thread);
    if is_borrowed {
        thread.trace.reset();
        // SAFETY: this is the only handle.
        unsafe { release(thread) };
    }
}

#[cold]
fn adopt() -> Option<CurrentThread> {
    let (thread, key) = (take_state()?, EXIT_KEY.load(Ordering::Acquire));
    if key != NO_KEY {
        // SAFETY: the key exists. It was made early, so it is among libc's first keys, which need no allocation.
        unsafe { libc::pthread_setspecific(key, thread.0.as_ptr().cast()) };
    }
    Some(thread)
}

#[cold]
fn take_state() -> Option<CurrentThread> {
    (!IS_CLOSED.load(Ordering::Relaxed)).then_some(())?;
    let spare = SPARES.iter().find_map(|spare| NonNull::new(spare.swap(null_mut(), Ordering::Acquire)));
    let state = spare.or_else(map_state)?;
    // SAFETY: the state is valid, and this thread's alone until `detach`.
    unsafe {
        state.as_ref().identity.install();
        StateSlot::set(state.as_ptr().cast());
    }
    Some(CurrentThread(state))
}

fn map_state() -> Option<NonNull<Thread>> {
    memory::map_wiped_on_fork(size_of::<Thread>()).map_err(note_ring_failure).ok().map(NonNull::cast)
}

/// For a process that is about to lose the right to map rings. Claims the rings of this thread, and fills the
/// spares with states that have their rings too.
pub fn claim_rings_ahead(needs_process_ring: bool) {
    let claim = |thread: &Thread| {
        thread.trace.channel.claim_ahead(RingKind::Trace);
        if needs_process_ring {
            thread.process_ring.claim_ahead(RingKind::Process);
        }
    };
    current().inspect(|thread| claim(thread));
    for _ in SPARES.iter().filter(|spare| spare.load(Ordering::Relaxed).is_null()) {
        let Some(state) = (!memory::is_half_used()).then(map_state).flatten() else { return };
        // SAFETY: all zero is a valid state, and nothing else knows of this state.
        unsafe {
            claim(state.as_ref());
            keep_or_unmap(state);
        }
    }
}

/// Arranges for `on_exit` to run in each thread that has a state, however the thread ends.
///
/// # Safety
/// `on_exit` is safe to call as a thread ends, with any argument.
pub unsafe fn watch_exits(on_exit: unsafe extern "C" fn(*mut c_void)) {
    let mut key = 0;
    // SAFETY: the caller's promise, and `key` is a valid place for the result.
    if unsafe { libc::pthread_key_create(&mut key, Some(on_exit)) } == 0 {
        EXIT_KEY.store(key, Ordering::Release);
    }
}

fn detach(thread: CurrentThread) {
    // SAFETY: the slot may always be null.
    unsafe { StateSlot::set(null_mut()) };
    thread.identity.uninstall();
}

/// The calling thread records nothing more, and no thread that is still without a state gets one. The state is
/// leaked, since a wrapper further up this thread's stack may still use it.
pub fn detach_for_good() {
    IS_CLOSED.store(true, Ordering::Relaxed);
    existing().into_iter().for_each(detach);
}

/// Gives up the state of a thread that is ending. The caller has reset the state for the next thread.
///
/// # Safety
/// No other handle to the state is used again.
pub unsafe fn release(thread: CurrentThread) {
    detach(thread);
    // SAFETY: the caller's promise, and the thread's slots no longer lead to the state.
    unsafe {
        EndedSlot::set(core::ptr::dangling_mut());
        keep_or_unmap(thread.0);
    }
}

/// # Safety
/// `state` is from `map_state`, and no thread uses it.
unsafe fn keep_or_unmap(state: NonNull<Thread>) {
    let keep = |spare: &AtomicPtr<Thread>| {
        spare.compare_exchange(null_mut(), state.as_ptr(), Ordering::Release, Ordering::Relaxed).is_ok()
    };
    if !SPARES.iter().any(keep) {
        // SAFETY: the caller's promise.
        unsafe {
            state.as_ref().trace.channel.close();
            state.as_ref().process_ring.close();
            memory::unmap(state.as_ptr().cast(), size_of::<Thread>());
        }
    }
}

/// Call it in a forked child. It wipes the thread's state if the kernel was unable to.
pub fn forget_parent() {
    SPARES.iter().for_each(|spare| spare.store(null_mut(), Ordering::Relaxed));
    let Some(thread) = existing() else { return };
    if thread.trace.channel.slot().or(thread.process_ring.slot()).is_some() {
        // SAFETY: the state is this thread's alone, it is all cells, and all zero is a valid state.
        unsafe { thread.0.write_bytes(0, 1) };
    }
    thread.identity.clear();
}
