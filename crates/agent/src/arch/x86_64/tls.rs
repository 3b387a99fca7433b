//! The one thread-local word, which points to the agent's state for the thread.

use core::arch::{asm, global_asm, naked_asm};
use core::ffi::{c_char, c_void};
use taut_wire::arch::{REGISTER_COUNT, RegisterValues};

// An initial-exec slot: `thread_local!` goes through `__tls_get_addr`, which can allocate.
global_asm!(
    ".pushsection .tbss,\"awT\",@nobits",
    ".balign 8",
    ".globl taut_thread_slot",
    ".hidden taut_thread_slot",
    "taut_thread_slot: .zero 8",
    ".popsection",
);

#[inline(always)]
pub fn thread_slot() -> *mut c_void {
    let value;
    // SAFETY: reads this thread's copy of the slot defined above.
    unsafe {
        asm!(
            "mov {0}, qword ptr [rip + taut_thread_slot@GOTTPOFF]",
            "mov {0}, qword ptr fs:[{0}]",
            out(reg) value,
            options(nostack, readonly, preserves_flags),
        );
    }
    value
}

pub fn set_thread_slot(value: *mut c_void) {
    // SAFETY: writes this thread's copy of the slot defined above.
    unsafe {
        asm!(
            "mov {offset}, qword ptr [rip + taut_thread_slot@GOTTPOFF]",
            "mov qword ptr fs:[{offset}], {value}",
            offset = out(reg) _,
            value = in(reg) value,
            options(nostack, preserves_flags),
        );
    }
}
