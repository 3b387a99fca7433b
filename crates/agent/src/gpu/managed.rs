//! Allocations of managed memory, each with the stack that made it.

use crate::system::Once;
use crate::{arch, arena, python, system, thread, timers};
use core::ops::Range;
use core::sync::atomic::{AtomicBool, Ordering};
use taut_wire::Features;
use taut_wire::arch::PAGE_BYTES;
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
    crate::maps::send_maps_once();
    let (registers, start) = arch::own_registers();
    let own = stack_around(start);
    let end = own.map_or(start.next_multiple_of(PAGE_BYTES), |stack| stack.end);
    // SAFETY: the frames of this call and its callers, which stand still until it returns.
    let stack = unsafe {
        core::slice::from_raw_parts(start as *const u8, (end - start).min(timers::STACK_COPY_BYTES))
    };
    let Some(ids) = thread.identity.get() else { return };
    let allocated = Allocated { tid: ids.tid, time: system::monotonic_ns(), address, bytes, registers };
    thread.process_lane.exclusively(|| {
        python::send_interrupted_stack(thread);
        thread.process_lane.send(&allocated, stack);
    });
}

/// libc reads all of `/proc/self/maps` to find the first thread's, so that one is kept.
fn stack_around(address: usize) -> Option<Range<usize>> {
    static FIRST: Once<Range<usize>> = Once::new();
    FIRST.get().filter(|stack| stack.contains(&address)).cloned().or_else(|| {
        let stack = system::keeping_errno(system::own_stack).filter(|stack| stack.contains(&address))?;
        if system::tid() == system::pid() {
            FIRST.set(stack.clone());
        }
        Some(stack)
    })
}

/// Of any kind of memory.
pub fn note_free(address: u64) {
    if let Some(lane) =
        thread::existing().filter(|_| HAS_ANY.load(Ordering::Relaxed)).map(|thread| &thread.process_lane)
    {
        lane.exclusively(|| lane.send(&Freed { time: system::monotonic_ns(), address }, &[]));
    }
}
