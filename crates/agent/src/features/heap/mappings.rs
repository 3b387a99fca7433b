//! The wrappers of `mmap`, `mremap` and `munmap`. Any part of a mapping can be unmapped, so the collector hears of every
//! call, and keeps the ranges.

use super::blocks;
use super::wrapped::Wrapped;
use crate::features::allocations::{self, Sampler};
use crate::sys;
use core::ffi::{CStr, c_int};
use taut_wire::record::{Block, allocation};

const FAILED: usize = usize::MAX;

static MAP: Wrapped = Wrapped::new(c"mmap");
static MAP_64: Wrapped = Wrapped::new(c"mmap64");
static REMAP: Wrapped = Wrapped::new(c"mremap");
static UNMAP: Wrapped = Wrapped::new(c"munmap");
static ALL: [&Wrapped; 4] = [&MAP, &MAP_64, &REMAP, &UNMAP];

pub fn maps(name: &CStr) -> bool {
    [MAP.name, MAP_64.name, REMAP.name].contains(&name)
}

pub fn real_of(name: &CStr) -> Option<usize> {
    ALL.iter().find_map(|wrapped| wrapped.real_if_named(name))
}

pub fn resolve_real_functions() {
    ALL.iter().for_each(|function| _ = function.real());
}

/// # Safety
/// The arguments start with the function's own.
unsafe fn call(function: &Wrapped, [a, b, c, d, e, f]: [usize; 6]) -> usize {
    // SAFETY: the caller's promise.
    function.real().map_or(FAILED, |real| unsafe { real(a, b, c, d, e, f) })
}

fn is_watching() -> bool {
    blocks::is_on() && !Sampler::with(Sampler::is_nested)
}

fn note_mapping(kind: u8, address: usize, bytes: usize, replaces: [u64; 2]) {
    let (stream, block) =
        (Sampler::stream_of(bytes), Block { kind, bytes: bytes as u64, replaces, ..Block::default() });
    Sampler::with(|sampler| {
        let block = match address {
            FAILED if kind == allocation::RESERVATION || sys::errno() != libc::ENOMEM => return,
            FAILED => Block { weight: block.bytes, ..block },
            _ => Block { address: address as u64, weight: sampler.weigh(stream, bytes), ..block },
        };
        sampler.take_sample(stream, || allocations::send_block(block));
    });
}

fn note_unmapping(address: usize, bytes: usize, time: u64) {
    if bytes > 0 {
        allocations::send_free(allocation::MAPPING, [address as u64, bytes as u64], time);
    }
}

/// # Safety
/// The arguments are those of `mmap`.
#[inline(always)]
unsafe fn map(function: &Wrapped, arguments @ [_, bytes, access, flags, ..]: [usize; 6]) -> usize {
    let has = |flag: c_int| flags as c_int & flag != 0;
    let start = (is_watching() && has(libc::MAP_FIXED)).then(sys::monotonic_ns);
    // SAFETY: the program's own call, passed on.
    let address = unsafe { call(function, arguments) };
    start.filter(|_| address != FAILED).inspect(|&time| note_unmapping(address, bytes, time));
    if is_watching() && has(libc::MAP_ANONYMOUS) {
        let is_usable = access as c_int & libc::PROT_WRITE != 0 && !has(libc::MAP_NORESERVE);
        note_mapping(
            if is_usable { allocation::MAPPING } else { allocation::RESERVATION },
            address,
            bytes,
            [0; 2],
        );
    }
    address
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mmap(a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> usize {
    // SAFETY: the program's own arguments.
    unsafe { map(&MAP, [a, b, c, d, e, f]) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mmap64(a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> usize {
    // SAFETY: the program's own arguments.
    unsafe { map(&MAP_64, [a, b, c, d, e, f]) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mremap(
    old: usize,
    old_bytes: usize,
    bytes: usize,
    flags: usize,
    wanted: usize,
) -> usize {
    // SAFETY: the program's own call, passed on.
    let address = unsafe { call(&REMAP, [old, old_bytes, bytes, flags, wanted, 0]) };
    if is_watching() && address != FAILED {
        note_mapping(allocation::REMAPPING, address, bytes, [old as u64, old_bytes as u64]);
    }
    address
}

#[unsafe(no_mangle)]
unsafe extern "C" fn munmap(address: usize, bytes: usize) -> c_int {
    let start = is_watching().then(sys::monotonic_ns);
    // SAFETY: the program's own call, passed on.
    let result = unsafe { call(&UNMAP, [address, bytes, 0, 0, 0, 0]) } as c_int;
    start.filter(|_| result == 0).inspect(|&time| note_unmapping(address, bytes, time));
    result
}
