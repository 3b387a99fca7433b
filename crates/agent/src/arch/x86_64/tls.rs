//! The agent's thread-local words.

use core::arch::{asm, global_asm};
use core::ffi::c_void;

// Initial-exec slots: `thread_local!` goes through `__tls_get_addr`, which can allocate.
global_asm!(
    ".pushsection .tbss,\"awT\",@nobits",
    ".balign 8",
    ".globl taut_thread_slot",
    ".hidden taut_thread_slot",
    "taut_thread_slot: .zero 24",
    ".popsection",
);

/// Points to the thread's state. The trampoline of traced calls also reads this slot.
pub type StateSlot = ThreadLocal<0>;
/// Points to the thread's cached ids.
pub type IdentitySlot = ThreadLocal<8>;
/// Not null once the thread has given up its state because it is ending. Nothing reads through it.
pub type EndedSlot = ThreadLocal<16>;

/// A pointer that each thread has its own copy of. It starts as null.
pub struct ThreadLocal<const OFFSET: usize>;

impl<const OFFSET: usize> ThreadLocal<OFFSET> {
    #[inline(always)]
    pub fn get() -> *mut c_void {
        const { assert!(OFFSET == 0 || OFFSET == 8 || OFFSET == 16) };
        let value;
        // SAFETY: reads this thread's copy of a slot defined above.
        unsafe {
            asm!(
                "mov {0}, qword ptr [rip + taut_thread_slot@GOTTPOFF]",
                "mov {0}, qword ptr fs:[{0} + {offset}]",
                out(reg) value,
                offset = const OFFSET,
                options(nostack, readonly, preserves_flags),
            );
        }
        value
    }

    /// # Safety
    /// `value` is null, or points to what the slot's readers expect for as long as the slot holds it.
    pub unsafe fn set(value: *mut c_void) {
        const { assert!(OFFSET == 0 || OFFSET == 8 || OFFSET == 16) };
        // SAFETY: writes this thread's copy of a slot defined above.
        unsafe {
            asm!(
                "mov {base}, qword ptr [rip + taut_thread_slot@GOTTPOFF]",
                "mov qword ptr fs:[{base} + {offset}], {value}",
                base = out(reg) _,
                offset = const OFFSET,
                value = in(reg) value,
                options(nostack, preserves_flags),
            );
        }
    }
}
