//! Finding a function through the list that the loader keeps for debuggers.
//!
//! A sanitizer allocates while it sets itself up, and its own `dl_iterate_phdr` does not work until it has. So the
//! allocator's wrappers cannot use that function to find the real allocator.

use super::binary::{Binary, is_agent};
use super::next::next_definition;
use super::symbols::SymbolName;
use core::ffi::{CStr, c_char};
use libc::{Elf64_Phdr, PT_DYNAMIC, PT_PHDR};

/// The public start of `struct link_map`.
#[repr(C)]
struct LinkMap {
    bias: usize,
    name: *const c_char,
    dynamic: *const [usize; 2],
    next: *const LinkMap,
}

/// The entries of a dynamic section, up to its last.
///
/// # Safety
/// `start` is that of a loaded binary's section.
unsafe fn entries<'a>(start: *const [usize; 2]) -> &'a [[usize; 2]] {
    // SAFETY: the caller's promise. The last entry has the tag 0.
    unsafe { core::slice::from_raw_parts(start, (0..).take_while(|&n| start.add(n).read()[0] != 0).count()) }
}

fn first() -> Option<&'static LinkMap> {
    const DEBUG: usize = 21;
    // SAFETY: the kernel gives the program's headers, and the loader has filled in the entry for debuggers.
    unsafe {
        let start = (libc::getauxval(libc::AT_PHDR) as *const Elf64_Phdr).as_ref()?;
        let headers = core::slice::from_raw_parts(start, libc::getauxval(libc::AT_PHNUM) as usize);
        let address = |kind| headers.iter().find(|own| own.p_type == kind).map(|own| own.p_vaddr as usize);
        let dynamic =
            headers.as_ptr().addr().wrapping_sub(address(PT_PHDR)?).wrapping_add(address(PT_DYNAMIC)?);
        let &[_, debug] = entries(dynamic as *const _).iter().find(|[tag, _]| *tag == DEBUG)?;
        (debug as *const [usize; 2]).as_ref().and_then(|&[_version, map]| (map as *const LinkMap).as_ref())
    }
}

/// As [`next_definition`], but a binary's old version of the function counts too.
///
/// # Safety
/// No binary is unloaded meanwhile.
pub unsafe fn early_definition(name: &CStr) -> Option<usize> {
    let Some(first) = first() else { return next_definition(name) };
    // SAFETY: the caller's promise.
    let all = core::iter::successors(Some(first), |map| unsafe { map.next.as_ref() });
    all.skip_while(|map| !is_agent(map.dynamic.addr())).skip(1).find_map(|map| {
        // SAFETY: the section is that of a loaded binary, all zero is a valid header, and this one describes the section.
        let found = unsafe {
            let (p_vaddr, p_memsz) =
                (map.dynamic.addr().wrapping_sub(map.bias) as u64, size_of_val(entries(map.dynamic)) as u64);
            let header = [Elf64_Phdr { p_type: PT_DYNAMIC, p_vaddr, p_memsz, ..core::mem::zeroed() }];
            Binary::with_headers(map.bias, &header).symbols()?.any_definition(SymbolName::new(name))
        };
        found.map(|found| if found.is_indirect { next_definition(name) } else { Some(found.bytes.start) })
    })?
}
