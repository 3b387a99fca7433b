//! The agent's thread-local words.

use core::arch::{asm, global_asm};
use core::ffi::c_void;

// Initial-exec slots: `thread_local!` goes through `__tls_get_addr`, which can allocate.
global_asm!(
    ".pushsection .tbss,\"awT\",@nobits",
    ".balign 8",
    ".globl taut_thread_slot",
    ".hidden taut_thread_slot",
    "taut_thread_slot: .zero {}",
    ".popsection",
    const SAMPLER_OFFSET + SAMPLER_BYTES,
);

const SAMPLER_OFFSET: usize = 56;
pub const SAMPLER_BYTES: usize = 160;

/// Points to the thread's state. The trampoline of traced calls also reads this slot.
pub type StateSlot = ThreadLocal<0>;
/// Points to the thread's cached ids.
pub type IdentitySlot = ThreadLocal<8>;
/// Not null once the thread has given up its state because it is ending. Nothing reads through it.
pub type EndedSlot = ThreadLocal<16>;
/// The bounds of the thread's stack, once they are known.
pub type StackBottomSlot = ThreadLocal<24>;
pub type StackTopSlot = ThreadLocal<32>;
/// Holds the number of the thread's current HIP device, and is no pointer.
pub type HipDeviceSlot = ThreadLocal<40>;
/// Holds the tag of the stream that the thread's present HIP call names, or 0, and is no pointer.
pub type HipStreamSlot = ThreadLocal<48>;

/// The thread's own [`SAMPLER_BYTES`] for the sampler of allocations, which must work in a thread that has no state.
#[inline(always)]
pub fn sampler_storage() -> *const c_void {
    let address;
    // SAFETY: it only reads the thread pointer, and the distance of the slots from it.
    unsafe {
        asm!(
            "mov {0}, qword ptr fs:[0]",
            "add {0}, qword ptr [rip + taut_thread_slot@GOTTPOFF]",
            out(reg) address,
            options(nostack, pure, nomem),
        );
    }
    <*const c_void>::wrapping_byte_add(address, SAMPLER_OFFSET)
}

/// A pointer that each thread has its own copy of. It starts as null.
pub struct ThreadLocal<const OFFSET: usize>;

impl<const OFFSET: usize> ThreadLocal<OFFSET> {
    #[inline(always)]
    pub fn get() -> *mut c_void {
        const { assert!(OFFSET.is_multiple_of(8) && OFFSET < SAMPLER_OFFSET) };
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
        const { assert!(OFFSET.is_multiple_of(8) && OFFSET < SAMPLER_OFFSET) };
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
