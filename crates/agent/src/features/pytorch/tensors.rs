//! The blocks that PyTorch's caching allocator hands out on a GPU.
//!
//! The allocator has a library of its own, and reports each block to a function of `libc10.so`. The agent redirects
//! those two imports. A mangled name holds its function's signature, so a release with another one is left alone.

use super::layout;
use crate::features::python;
use crate::ring::arena;
use crate::sys::Once;
use crate::sys::loader::{Binary, next_definition};
use crate::thread;
use core::ffi::CStr;
use taut_wire::Features;
use taut_wire::record::TorchTensor;

const LIBRARIES: [&[u8]; 2] = [b"/libc10_cuda.so", b"/libc10_hip.so"];
const ON_BLOCK: &CStr = c"_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE";
const ON_FAILURE: &CStr = c"_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE";

/// A `c10::Device`: its type in the lowest byte, and its number in the next.
type Device = usize;
/// The address, the size, which is negative for a free, and the bytes that are allocated and reserved.
type OnBlock = extern "C" fn(u64, i64, u64, u64, Device);
type OnFailure = extern "C" fn(i64, u64, u64, Device);

static REAL: Once<(OnBlock, OnFailure)> = Once::new();

/// For each binary that is being loaded.
pub fn watch(binary: &Binary) {
    let is_allocator = LIBRARIES.iter().any(|name| binary.path().to_bytes().ends_with(name));
    if !is_allocator || !arena::records(Features::GPU_MEMORY) {
        return;
    }
    let Some(real) = next_definition(ON_BLOCK).zip(next_definition(ON_FAILURE)) else { return };
    let wrappers = [(ON_BLOCK, on_block as OnBlock as usize), (ON_FAILURE, on_failure as OnFailure as usize)];
    // SAFETY: the names say that these are the signatures, and each wrapper passes its call on.
    unsafe {
        REAL.set((
            core::mem::transmute::<usize, OnBlock>(real.0),
            core::mem::transmute::<usize, OnFailure>(real.1),
        ));
        for import in binary.imports().filter(|_| REAL.get().is_some()) {
            let wrapper = wrappers.iter().find(|(name, _)| import.symbol() == *name);
            wrapper.inspect(|(_, wrapper)| binary.rebind(&import, *wrapper));
        }
    }
}

#[inline(always)]
fn send(address: u64, bytes: i64, reserved: u64, device: Device) {
    if layout::current().is_none() || !arena::is_known_to_record(Features::GPU_MEMORY) {
        return;
    }
    thread::with_any_state(|thread| {
        let (device, is_at_exit) = ((device >> 8) as u8, python::is_shutting_down().into());
        let (ticks, bytes) = (arena::ticks(), bytes.max(0) as u64);
        let tensor = TorchTensor { ticks, device: device.into(), address, bytes, reserved, is_at_exit };
        if bytes > 0 {
            python::note_if_running();
            python::send_calling_stack();
        }
        thread.trace.send_or_count_lost(&tensor);
    });
}

/// The allocator holds its lock, so the times are in the order of its decisions.
extern "C" fn on_block(address: u64, bytes: i64, allocated: u64, reserved: u64, device: Device) {
    send(address, bytes, reserved, device);
    REAL.get().inspect(|(real, _)| real(address, bytes, allocated, reserved, device));
}

extern "C" fn on_failure(bytes: i64, allocated: u64, reserved: u64, device: Device) {
    send(0, bytes, reserved, device);
    REAL.get().inspect(|(_, real)| real(bytes, allocated, reserved, device));
}
