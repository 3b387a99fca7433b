//! Sampling the host's heap. Only the agent's `heap` build has these wrappers.
//!
//! Each block must count once, though allocators call each other. So the wrappers that would only see a call on its
//! way to another wrapper are taken out of the way at the start.

mod arrow;
mod blocks;
mod malloc;
mod mappings;
mod pymalloc;
mod wrapped;

use crate::ring::arena;
use crate::sys::Stack;
use crate::sys::loader::{Binary, SymbolName, Symbols, find_binary, is_agent, next_definition};
use crate::thread::trace;
use core::ffi::CStr;
use taut_wire::Features;

fn defines(binary: &Binary, name: &CStr) -> bool {
    binary.symbols().is_some_and(|symbols| symbols.defines(SymbolName::new(name)))
}

/// Whether it is a library such as jemalloc.
fn is_allocator(binary: &Binary) -> bool {
    let name = binary.path().to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    let allocates = defines(binary, c"malloc") || name.windows(6).any(|word| word == b"malloc");
    allocates && !name.is_empty() && !binary.is_agent() && !defines(binary, c"__libc_start_main")
}

/// Binds the chosen imports to the real functions.
fn bypass(binary: &Binary, is_chosen: impl Fn(&CStr) -> bool) {
    for import in binary.imports().filter(|import| import.target() != 0 && is_chosen(import.symbol())) {
        let is_wrapped = is_agent(import.target()) || binary.range().contains(&import.target());
        if let Some(real) = next_definition(import.symbol()).filter(|_| is_wrapped) {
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
            if next_definition(export.name()).and_then(is_in_allocator) == Some(false) {
                // SAFETY: the table is writable meanwhile.
                unsafe { export.hide() };
            }
        }
    };
    Binary::agent().while_writable(exports.hashes(), hide);
    let program_defines = |name: &CStr| find_binary(|program| Some(defines(program, name))) == Some(true);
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

pub fn on_process_start() {
    malloc::resolve_real_functions();
    mappings::resolve_real_functions();
    if !arena::records(Features::HEAP) {
        return;
    }
    // A leak checker goes by who calls the allocator, so a wrapper's frame would change its verdict.
    if find_binary(|binary| defines(binary, c"__sanitizer_get_allocated_size").then_some(())).is_some() {
        return trace::warn(b"its heap is not sampled, since a sanitizer has replaced the allocator");
    }
    if find_binary(|program| Some(defines(program, c"malloc"))) == Some(true) {
        trace::warn(b"it has its own malloc, so its heap shows only as the mappings of that allocator");
    }
    Stack::of_first_thread().unwrap_or_default().remember();
    pymalloc::watch();
    blocks::start();
}

/// `code` lies in a binary whose constructors are about to run.
pub fn on_binary_load(code: usize) {
    if blocks::is_on() {
        arrow::on_binary_load(code);
    }
}
