//! Sampling the host's heap. Only the agent's `heap` build has these wrappers.

mod arrow;
mod bindings;
mod blocks;
mod malloc;
mod mappings;
mod pymalloc;
mod wrapped;

pub use bindings::{answer_for, bypass_nested_wrappers};

use crate::ring::arena;
use crate::sys::Stack;
use crate::sys::loader::find_binary;
use crate::thread::trace;
use bindings::{defines, program_defines};
use taut_wire::Features;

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
    if program_defines(c"malloc") {
        trace::warn(b"it has its own malloc, so its heap shows only as the mappings of that allocator");
    }
    Stack::of_first_thread().unwrap_or_default().remember();
    pymalloc::watch();
    blocks::start();
}

/// `code` lies in a binary whose constructors are about to run.
pub fn on_binary_load(code: usize) {
    if blocks::is_on() {
        find_binary(|binary| binary.range().contains(&code).then(|| bindings::wrap_deep_bindings(binary)));
        arrow::on_binary_load(code);
    }
}
