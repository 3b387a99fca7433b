//! Instructions that make the hot paths cheap.

use core::arch::asm;
use core::ffi::c_char;

/// Starts to take over a cache line that another processor has read. Any address will do.
#[inline(always)]
pub fn prefetch_for_write<T>(address: *const T) {
    // SAFETY: a prefetch changes no value and never faults.
    unsafe { asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags)) }
}

pub const WIDE_BYTES: usize = 32;

/// A bit for each of the first [`WIDE_BYTES`] that is equal in both buffers.
///
/// # Safety
/// [`WIDE_BYTES`] are mapped at both addresses, and `aligned` is a multiple of 16. They may lie past the end of an
/// object, which assembly may read though Rust may not.
#[inline(always)]
pub unsafe fn equal_bytes(text: *const c_char, aligned: *const u8) -> u32 {
    let (low, high): (u32, u32);
    // SAFETY: the caller's promise.
    unsafe {
        asm!(
            "movdqu {half}, [{text}]",
            "pcmpeqb {half}, [{aligned}]",
            "pmovmskb {low:e}, {half}",
            "movdqu {half}, [{text} + 16]",
            "pcmpeqb {half}, [{aligned} + 16]",
            "pmovmskb {high:e}, {half}",
            text = in(reg) text,
            aligned = in(reg) aligned,
            half = out(xmm_reg) _,
            low = out(reg) low,
            high = lateout(reg) high,
            options(nostack, readonly, pure, preserves_flags),
        );
    }
    low | high << 16
}
