//! Listing the suspended tasks of asyncio, so that the collector can tell what an idle event loop waits for.
//!
//! A task runs its coroutine through a slot of the coroutines' type, which the agent takes over. The list holds no
//! references, so the collector checks what it finds there.

use super::interpreter::{PYTHON, Python};
use core::ffi::c_int;
use core::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use taut_wire::hash::mix;
use taut_wire::python::TASK_SLOTS;

/// The places of `tp_as_async` in a type, and of `am_send` in that.
const ASYNC_METHODS: usize = 80;
const SEND: usize = 24;
/// `PYGEN_NEXT`.
const HAS_YIELDED: c_int = 1;
/// A coroutine may lie in any of this many slots in a row.
const WAYS: usize = 4;
/// Before this version, a coroutine also runs the one that it awaits through the slot.
const FIRST_WITH_INLINED_AWAITS: u8 = 12;

type Send = unsafe extern "C" fn(u64, usize, usize) -> c_int;
type Slot = [AtomicU64; 2];

static SUSPENDED: [Slot; TASK_SLOTS] = [const { [const { AtomicU64::new(0) }; 2] }; TASK_SLOTS];
static REAL_SEND: AtomicUsize = AtomicUsize::new(0);
/// The coroutine that was suspended last, unless one has been resumed since.
static LAST_SUSPENDED: AtomicU64 = AtomicU64::new(0);

pub fn list() -> u64 {
    SUSPENDED.as_ptr().addr() as u64
}

/// Call it before the interpreter starts.
pub fn watch(python: &Python) {
    let methods = python.coroutine_type as usize + python.interpreter.layout.extra_header + ASYNC_METHODS;
    // SAFETY: the type and its methods are writable variables of the interpreter, and the wrapper passes each call on.
    let slot = unsafe { AtomicUsize::from_ptr(((methods as *const usize).read() + SEND) as *mut usize) };
    REAL_SEND.store(slot.load(Relaxed), Relaxed);
    slot.store(send as Send as usize, Relaxed);
}

fn ways(coroutine: u64) -> impl Iterator<Item = &'static Slot> {
    SUSPENDED.iter().skip((mix([coroutine, 0, 0, 0]) >> 40) as usize % TASK_SLOTS / WAYS * WAYS).take(WAYS)
}

/// Returns the state of the thread that had suspended it.
fn remove(coroutine: u64) -> Option<u64> {
    let [place, thread] = ways(coroutine).find(|[place, _]| place.load(Relaxed) == coroutine)?;
    place.store(0, Relaxed);
    Some(thread.load(Relaxed))
}

fn add(coroutine: u64, state: u64) {
    let free = ways(coroutine).find(|[place, _]| place.load(Relaxed) == 0);
    if let Some([place, thread]) = free.or_else(|| ways(coroutine).nth(coroutine as usize / 64 % WAYS)) {
        place.store(coroutine, Relaxed);
        thread.store(state, Relaxed);
    }
}

/// Holds nothing that needs dropping, since a thread that ends within Python unwinds through it.
unsafe extern "C" fn send(coroutine: u64, value: usize, result: usize) -> c_int {
    remove(coroutine);
    LAST_SUSPENDED.store(0, Relaxed);
    // SAFETY: Python's own call, passed on to what was in the slot.
    let outcome =
        unsafe { core::mem::transmute::<usize, Send>(REAL_SEND.load(Relaxed))(coroutine, value, result) };
    if let Some(python) = PYTHON.get().filter(|_| outcome == HAS_YIELDED) {
        let state = (python.thread_state)();
        if python.interpreter.layout.minor < FIRST_WITH_INLINED_AWAITS
            && let awaited @ 1.. = LAST_SUSPENDED.swap(coroutine, Relaxed)
            && let Some(other_thread) = remove(awaited).filter(|&thread| thread != state)
        {
            add(awaited, other_thread);
        }
        add(coroutine, state);
    }
    outcome
}
