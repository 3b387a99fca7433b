//! The memory pools of Apache Arrow, in which pandas keeps its strings. Their allocators are linked into Arrow's library,
//! where no wrapper reaches them. So the agent replaces three virtual methods of each pool.

use super::bindings::{bypass, defines};
use super::{blocks, mappings};
use crate::sys::Once;
use crate::sys::loader::{find_binary, next_definition};
use core::ffi::CStr;
use core::ops::RangeInclusive;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The major versions that have these methods in this order.
const KNOWN: RangeInclusive<u32> = 11..=27;
const BUILD_INFO: &CStr = c"_ZN5arrow12GetBuildInfoEv";
const POOLS: [&CStr; 2] = [
    c"_ZN5arrow20mimalloc_memory_poolEPPNS_10MemoryPoolE",
    c"_ZN5arrow20jemalloc_memory_poolEPPNS_10MemoryPoolE",
];

/// An `arrow::Status`, which is null for success. The caller passes the place for it first, and the pool next.
type Status = *mut usize;

/// They follow the two destructors in a pool's table. Each takes an alignment after its sizes.
#[derive(Clone, Copy)]
#[repr(C)]
struct Methods {
    allocate: unsafe extern "C" fn(Status, usize, usize, usize, *mut usize) -> Status,
    reallocate: unsafe extern "C" fn(Status, usize, usize, usize, usize, *mut usize) -> Status,
    free: unsafe extern "C" fn(usize, usize, usize, usize),
}

static REAL: [Once<Methods>; POOLS.len()] = [const { Once::new() }; POOLS.len()];

/// Arrow's constructors have run by the time that those of the next binary are about to.
pub fn on_binary_load(code: usize) {
    static IS_DUE: AtomicBool = AtomicBool::new(false);
    let is_arrow = find_binary(|binary| binary.range().contains(&code).then(|| defines(binary, BUILD_INFO)));
    if IS_DUE.swap(is_arrow == Some(true), Relaxed) && version().is_some_and(|major| KNOWN.contains(&major)) {
        wrap::<0>();
        wrap::<1>();
    }
}

fn version() -> Option<u32> {
    // SAFETY: the function returns a static structure, which starts with the version as one number.
    let all = unsafe {
        *core::mem::transmute::<usize, extern "C" fn() -> &'static u32>(next_definition(BUILD_INFO)?)()
    };
    Some(all / 1_000_000)
}

fn wrap<const POOL: usize>() -> Option<()> {
    type GetPool = unsafe extern "C" fn(Status, &mut *const *mut usize) -> Status;
    let (real, mut status, mut pool) =
        (REAL.get(POOL).filter(|real| real.get().is_none())?, 0, core::ptr::null());
    let wrapped = Methods { allocate: allocate::<POOL>, reallocate: reallocate::<POOL>, free: free::<POOL> };
    // SAFETY: this is the function's signature. A pool starts with the address of its table, and the wrappers pass
    // each call on.
    unsafe {
        core::mem::transmute::<usize, GetPool>(next_definition(POOLS.get(POOL)?)?)(
            &raw mut status,
            &mut pool,
        );
        let methods = pool.as_ref().filter(|_| status == 0)?.add(2).cast::<Methods>();
        real.set(methods.read())?;
        find_binary(|arrow| {
            arrow.range().contains(&methods.addr()).then(|| {
                arrow.while_writable(methods.addr()..methods.add(1).addr(), || methods.write(wrapped));
                bypass(arrow, mappings::maps);
            })
        })
    }
}

/// All empty buffers share one address.
unsafe fn result(status: Status, place: *const usize, bytes: usize) -> usize {
    // SAFETY: the caller passes the places that a method has just written to.
    unsafe { if *status == 0 && bytes > 0 { *place } else { 0 } }
}

unsafe extern "C" fn allocate<const POOL: usize>(
    status: Status,
    pool: usize,
    bytes: usize,
    alignment: usize,
    place: *mut usize,
) -> Status {
    // SAFETY: Arrow's own call, passed on.
    unsafe {
        REAL.get(POOL).and_then(Once::get).map(|real| (real.allocate)(status, pool, bytes, alignment, place));
        blocks::allocated(result(status, place, bytes), bytes);
    }
    status
}

unsafe extern "C" fn reallocate<const POOL: usize>(
    status: Status,
    pool: usize,
    old_bytes: usize,
    bytes: usize,
    alignment: usize,
    place: *mut usize,
) -> Status {
    // SAFETY: Arrow's own call, passed on. The place holds the old address.
    unsafe {
        blocks::reallocate(*place, bytes, || {
            let real = REAL.get(POOL).and_then(Once::get);
            real.map(|real| (real.reallocate)(status, pool, old_bytes, bytes, alignment, place));
            result(status, place, bytes)
        });
    }
    status
}

unsafe extern "C" fn free<const POOL: usize>(pool: usize, address: usize, bytes: usize, alignment: usize) {
    blocks::note_free(address);
    // SAFETY: Arrow's own call, passed on.
    REAL.get(POOL)
        .and_then(Once::get)
        .inspect(|real| unsafe { (real.free)(pool, address, bytes, alignment) });
}
