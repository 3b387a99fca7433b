//! Allocations of managed memory, each with the stack that made it.

use crate::features::python;
use crate::features::sampling::maps;
use crate::ring::{arena, identity};
use crate::sys::{self, Once, Stack};
use crate::{arch, thread};
use core::ops::Range;
use core::sync::atomic::{AtomicBool, Ordering};
use taut_wire::Features;
use taut_wire::record::{Allocated, Freed};

static HAS_ANY: AtomicBool = AtomicBool::new(false);

/// # Safety
/// `arguments` start with those of a call that has just allocated: where it put the address, and the size.
#[inline(never)]
pub unsafe fn note_allocation(arguments: *const usize) {
    let Some(thread) = thread::current().filter(|_| arena::records(Features::UNIFIED_MEMORY)) else { return };
    // SAFETY: the caller's promise.
    let (address, bytes) =
        unsafe { ((arguments.read() as *const u64).as_ref(), arguments.add(1).read() as u64) };
    let Some(&address) = address.filter(|&&address| address != 0) else { return };
    HAS_ANY.store(true, Ordering::Relaxed);
    maps::send_once();
    let (registers, start) = arch::own_registers();
    // SAFETY: the frames of this call and its callers stay intact until it returns.
    let stack = unsafe { stack_around(start).unwrap_or_default().bytes_above(start) };
    let Some(ids) = identity::ids() else { return };
    let allocated = Allocated { tid: ids.tid, time: sys::monotonic_ns(), address, bytes, registers };
    thread.process_ring.exclusively(|| {
        python::send_interrupted_stack(&thread);
        thread.process_ring.send(&allocated, stack);
    });
}

/// libc reads all of `/proc/self/maps` to find the first thread's stack, so that result is cached.
fn stack_around(address: usize) -> Option<Stack> {
    static FIRST: Once<Range<usize>> = Once::new();
    if let Some(first) = FIRST.get().filter(|first| first.contains(&address)) {
        // SAFETY: libc gave these bounds for the first thread's stack, which is never unmapped.
        return Some(unsafe { Stack::new(first.clone()) });
    }
    let stack = sys::keeping_errno(Stack::of_this_thread).filter(|stack| stack.range().contains(&address))?;
    if sys::tid() == sys::pid() {
        FIRST.set(stack.range());
    }
    Some(stack)
}

/// The address may be of any kind of memory.
pub fn note_free(address: u64) {
    if let Some(thread) = thread::existing().filter(|_| HAS_ANY.load(Ordering::Relaxed)) {
        thread.send_process_message(&Freed { time: sys::monotonic_ns(), address }, &[]);
    }
}
