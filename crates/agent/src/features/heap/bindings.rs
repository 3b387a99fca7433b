//! Which calls reach the allocators' wrappers.
//!
//! Each block must count once, though allocators call each other. So the wrappers that would only see a call on its way
//! to another wrapper are taken out of the way. And no free may go past the wrappers, or its block would seem to leak.

use super::{malloc, mappings};
use crate::sys::loader::{Binary, Import, SymbolName, Symbols, early_definition, find_binary, is_agent};
use core::ffi::CStr;

pub fn defines(binary: &Binary, name: &CStr) -> bool {
    binary.symbols().is_some_and(|symbols| symbols.defines(SymbolName::new(name)))
}

pub fn program_defines(name: &CStr) -> bool {
    find_binary(|program| Some(defines(program, name))) == Some(true)
}

/// Whether a binary other than libc and the agent has `malloc`.
fn replaces_malloc(binary: &Binary) -> bool {
    defines(binary, c"malloc") && !binary.is_agent() && !defines(binary, c"__libc_start_main")
}

fn is_malloc_replaced() -> bool {
    find_binary(|binary| replaces_malloc(binary).then_some(())).is_some()
}

/// Whether it is a library such as jemalloc. TBB's allocator lies behind a library that has only `malloc`.
fn is_allocator(binary: &Binary) -> bool {
    let name = binary.path().to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    let is_behind = || name.windows(6).any(|word| word == b"malloc") && is_malloc_replaced();
    !name.is_empty()
        && !binary.is_agent()
        && (replaces_malloc(binary) || defines(binary, c"mi_malloc") || is_behind())
}

/// Call it only while a binary is being loaded.
fn real(name: &CStr) -> Option<usize> {
    // SAFETY: the loader unloads nothing meanwhile.
    unsafe { early_definition(name) }
}

fn is_lazy(import: &Import, binary: &Binary) -> bool {
    binary.range().contains(&import.target())
}

/// Binds the chosen imports to the real functions.
pub fn bypass(binary: &Binary, is_chosen: impl Fn(&CStr) -> bool) {
    for import in binary.imports().filter(|import| import.target() != 0 && is_chosen(import.symbol())) {
        if let Some(real) =
            real(import.symbol()).filter(|_| is_agent(import.target()) || is_lazy(&import, binary))
        {
            // SAFETY: without the agent, the loader would have found this function.
            unsafe { binary.rebind(&import, real) };
        }
    }
}

/// Call it once, before any constructor has run if possible.
pub fn bypass_nested_wrappers(exports: &Symbols) {
    let is_in_allocator =
        |real| find_binary(|binary| binary.range().contains(&real).then(|| is_allocator(binary)));
    // libstdc++'s `new` calls `malloc`, and jemalloc's does not.
    let hide = || {
        for export in exports.hashed().filter(|export| malloc::may_call_malloc(export.name())) {
            if real(export.name()).and_then(is_in_allocator) == Some(false) {
                // SAFETY: the table is writable meanwhile.
                unsafe { export.hide() };
            }
        }
    };
    Binary::agent().while_writable(exports.hashes(), hide);
    find_binary(|binary| {
        let is_allocator = is_allocator(binary);
        let is_nested = |name: &CStr| match is_allocator {
            true => mappings::maps(name) || malloc::is_wrapped(name) && defines(binary, name),
            false => malloc::may_call_malloc(name) && exports.hidden(SymbolName::new(name)).is_some(),
        };
        bypass(binary, |name| is_nested(name) && !program_defines(name));
        None::<()>
    });
}

/// The agent's wrapper of one of libc's functions that allocate or free, and the function that it calls.
fn wrapper_of(name: &CStr) -> Option<(usize, usize)> {
    let real = malloc::real_of(name).or_else(|| mappings::real_of(name))?;
    Some((Binary::agent().symbols()?.definition(SymbolName::new(name))?.bytes.start, real))
}

/// A library that is loaded with `RTLD_DEEPBIND` finds libc's functions before the agent's.
pub fn wrap_deep_bindings(binary: &Binary) {
    const NAMES: [&[u8]; 8] = [
        b"malloc",
        b"calloc",
        b"realloc",
        b"free",
        b"posix_memalign",
        b"aligned_alloc",
        b"mremap",
        b"munmap",
    ];
    // With a second allocator, only the loader knows where a lazy import leads.
    let imports =
        binary.imports().filter(|import| import.starts_with_any(&NAMES) && !is_agent(import.target()));
    for import in imports.filter(|import| !defines(binary, import.symbol()) && !is_allocator(binary)) {
        let is_real = |&(_, real): &(usize, usize)| {
            import.target() == real || is_lazy(&import, binary) && !is_malloc_replaced()
        };
        if let Some((wrapper, _)) = wrapper_of(import.symbol()).filter(is_real) {
            // SAFETY: the wrapper calls the function that the import leads to.
            unsafe { binary.rebind(&import, wrapper) };
        }
    }
}

/// What `dlsym` should answer in place of the real function, as when Python's `ctypes` asks libc for `free`.
///
/// # Safety
/// The program has passed these arguments to `dlsym`.
pub unsafe fn answer_for(handle: usize, name: &CStr) -> Option<usize> {
    let is_library = ![libc::RTLD_DEFAULT, libc::RTLD_NEXT].contains(&(handle as _));
    // SAFETY: the caller's promise. With a library's handle, the answer does not depend on who asks.
    let is_real =
        |&(_, real): &(usize, usize)| unsafe { libc::dlsym(handle as _, name.as_ptr()) }.addr() == real;
    is_library.then(|| wrapper_of(name))?.filter(is_real).map(|(wrapper, _)| wrapper)
}
