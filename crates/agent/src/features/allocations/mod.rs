//! Telling the collector of blocks of memory, on the host or on a GPU, each with the stack that asked for it.
//!
//! A block is sent before the program has its address, and a free before the address can be handed out again. So the
//! times put the events of all threads in order.

mod address_set;
mod sampler;

pub use address_set::AddressSet;
pub use sampler::{Sampler, Stream};

use crate::features::python;
use crate::features::sampling::maps;
use crate::ring::identity;
use crate::sys::{self, Stack};
use crate::{arch, thread};
use taut_wire::record::{Allocated, Block, Fields, Freed};

fn send(message: &impl Fields, stack: &[u8], thread: &thread::Thread) {
    let write = || {
        if !stack.is_empty() {
            python::send_interrupted_stack(thread, stack);
        }
        thread.process_ring.send(message, stack);
    };
    if thread.process_ring.exclusively(write).is_none() {
        thread.process_ring.count_lost();
    }
}

/// A block of no weight gets no stack. It allocates nothing and takes no lock, so an allocator may call it.
#[inline(never)]
pub fn send_block(block: Block) {
    python::note_if_running();
    let (registers, start) = arch::own_registers();
    // SAFETY: the frames of this call and its callers stay intact until it returns.
    let stack = unsafe { Stack::remembered().bytes_above(start) };
    sys::keeping_errno(|| {
        thread::with_any_state(|thread| {
            let Some(ids) = identity::ids() else { return thread.process_ring.count_lost() };
            maps::send_once();
            let allocated = Allocated { tid: ids.tid, time: sys::monotonic_ns(), block, registers };
            send(&allocated, if block.weight > 0 { stack } else { &[] }, thread);
        })
    });
}

/// `time` was read before the memory was given back.
#[inline(never)]
pub fn send_free(kind: u8, [address, bytes]: [u64; 2], time: u64) {
    let freed = Freed { time, kind, address, bytes, is_at_exit: python::is_shutting_down().into() };
    sys::keeping_errno(|| thread::with_any_state(|thread| send(&freed, &[], thread)));
}
