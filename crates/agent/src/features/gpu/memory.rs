//! The calls of a GPU's runtime that allocate. CUDA's and HIP's take the same arguments.

use crate::features::allocations::{self, AddressSet, Sampler, Stream};
use crate::ring::arena;
use crate::sys::{self, Stack};
use crate::thread::{self, CurrentThread};
use core::sync::atomic::{AtomicBool, Ordering};
use taut_wire::Features;
use taut_wire::record::{Block, GpuRequest, allocation, family};

static HAS_ANY: AtomicBool = AtomicBool::new(false);
/// The handles of device memory that this process has created and not yet mapped. Other handles are of host memory or
/// of a peer's.
static UNMAPPED: AddressSet = AddressSet::new();

/// Each with the first arguments of its calls.
#[derive(Clone, Copy, PartialEq)]
pub enum Allocator {
    /// Where the address goes, and the size.
    Managed,
    Linear,
    /// As `Linear`. Its calls can be as frequent as launches, so they are sampled.
    Pool,
    /// Where the address and the pitch go, the width and the height.
    Pitched,
    /// Where the handle goes, the size and a `CUmemAllocationProp`. The memory counts once it is mapped.
    Physical,
    /// The address, the size, an offset and the handle.
    Mapping,
}

fn on_device(handle: usize, device: u32) -> usize {
    handle ^ (device as usize) << 56
}

/// The block's address, which is 0 for a failure, and its size. A mapping may be of another device than the current one.
///
/// # Safety
/// As for [`note_allocation`].
unsafe fn block_of(
    allocator: Allocator,
    arguments: *const usize,
    own_device: &mut u32,
    has_failed: bool,
) -> Option<[usize; 2]> {
    const ON_DEVICE: u32 = 1;
    // SAFETY: the caller's promise.
    unsafe {
        let argument = |place| arguments.add(place).read();
        let result =
            |place| (argument(place) as *const usize).as_ref().map(|&own| if has_failed { 0 } else { own });
        match allocator {
            Allocator::Managed | Allocator::Linear | Allocator::Pool => Some([result(0)?, argument(1)]),
            Allocator::Pitched => Some([result(0)?, result(1)?.max(argument(2)).saturating_mul(argument(3))]),
            Allocator::Physical => {
                let &[.., location, device] = (argument(2) as *const [u32; 4]).as_ref()?;
                (location == ON_DEVICE).then_some(())?;
                if !has_failed {
                    UNMAPPED.insert(on_device(result(0)?, device));
                }
                has_failed.then_some([0, argument(1)])
            }
            Allocator::Mapping => {
                let is_its = |&own: &u32| !has_failed && UNMAPPED.remove(on_device(argument(3), own));
                *own_device = (0..super::MAX_DEVICES as u32).find(is_its)?;
                Some([argument(0), argument(1)])
            }
        }
    }
}

/// # Safety
/// `arguments` are those of a call of this allocator that has just returned.
#[inline(never)]
pub unsafe fn note_allocation(
    allocator: Allocator,
    arguments: *const usize,
    mut device: u32,
    has_failed: bool,
) {
    let (feature, kind) = match allocator {
        Allocator::Managed => (Features::UNIFIED_MEMORY, allocation::MANAGED),
        _ => (Features::GPU_MEMORY, allocation::DEVICE),
    };
    // SAFETY: the caller's promise.
    let found =
        arena::records(feature).then(|| unsafe { block_of(allocator, arguments, &mut device, has_failed) });
    let Some([address, bytes]) = found.flatten().filter(|&[_, bytes]| bytes > 0) else { return };
    HAS_ANY.store(true, Ordering::Relaxed);
    if Stack::remembered().range().is_empty() {
        sys::keeping_errno(Stack::of_this_thread).unwrap_or_default().remember();
    }
    let block = Block { kind, device, address: address as u64, bytes: bytes as u64, ..Block::default() };
    Sampler::with(|sampler| match allocator {
        Allocator::Pool if address != 0 => {
            if let weight @ 1.. = sampler.weigh(Stream::GpuPool, bytes) {
                sampler.take_sample(Stream::GpuPool, || send(Block { weight, ..block }));
            }
        }
        Allocator::Managed if address == 0 => {}
        _ => send(Block { weight: block.bytes, ..block }),
    });
}

/// Only the trace ring tells which layer asked, and for which line a backward pass runs.
#[inline(always)]
fn send(block: Block) {
    let is_in_model = |thread: &CurrentThread| {
        [family::OPERATOR, family::LAYER].iter().any(|&family| thread.trace.depth(family).get() > 0)
    };
    if let Some(thread) = thread::existing().filter(is_in_model) {
        thread.trace.send_or_count_lost(&GpuRequest { time: sys::monotonic_ns(), address: block.address });
    }
    allocations::send_block(block);
}

/// For the end of a context, which frees all that it has.
pub fn note_reset(device: u32) {
    if HAS_ANY.load(Ordering::Relaxed) {
        allocations::send_free(allocation::WHOLE_DEVICE, [device.into(), 0], sys::monotonic_ns());
    }
}

/// The address may be of any kind of memory. A size of 0 stands for the whole block.
pub fn note_free(address_and_size: [u64; 2]) {
    if HAS_ANY.load(Ordering::Relaxed) {
        allocations::send_free(allocation::DEVICE, address_and_size, sys::monotonic_ns());
    }
}
