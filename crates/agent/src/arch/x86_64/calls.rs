//! System calls, and the entries of libc's functions that Rust cannot express.

use core::arch::asm;

/// What a seccomp filter sees for this architecture: `AUDIT_ARCH_X86_64`.
pub const AUDIT_ARCH: u32 = 0xc000_003e;

/// Returns the result, or the error's number negated.
///
/// # Safety
/// As for the call with that number.
#[inline(always)]
pub unsafe fn system_call(number: i64, [a, b, c, d, e, f]: [usize; 6]) -> i64 {
    let result;
    // SAFETY: the caller's promise.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") number => result,
            in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d, in("r8") e, in("r9") f,
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    result
}

/// The body of a naked `syscall`. It jumps to the address in `$real`, so that it adds no frame, or to `$watched`
/// while there is none, and for the calls that can install a seccomp filter.
macro_rules! watch_system_calls {
    ($real:ident, $watched:ident) => {
        core::arch::naked_asm!(
            ".cfi_startproc",
            "cmp edi, {seccomp}",
            "je {watched}",
            "cmp edi, {prctl}",
            "je {watched}",
            "mov r11, qword ptr [rip + {real}]",
            "test r11, r11",
            "jz {watched}",
            "jmp r11",
            ".cfi_endproc",
            seccomp = const libc::SYS_seccomp,
            prctl = const libc::SYS_prctl,
            real = sym $real,
            watched = sym $watched,
        )
    };
}
pub(crate) use watch_system_calls;

/// The body of a naked variadic function that calls `$body` with its first argument and an array of the others.
macro_rules! pass_rest_as_array_to {
    ($body:ident) => {
        core::arch::naked_asm!(
            ".cfi_startproc",
            // The arguments in registers go where the return address was, just below those on the stack.
            "pop r11",
            ".cfi_adjust_cfa_offset -8",
            ".cfi_register rip, r11",
            ".irp word, r9, r8, rcx, rdx, rsi, r11",
            "push \\word",
            ".cfi_adjust_cfa_offset 8",
            ".endr",
            ".cfi_offset rip, -48",
            "lea rsi, [rsp + 8]",
            "call {}",
            "mov r11, [rsp]",
            "add rsp, 40",
            ".cfi_adjust_cfa_offset -40",
            ".cfi_register rip, r11",
            "mov [rsp], r11",
            ".cfi_offset rip, -8",
            "ret",
            ".cfi_endproc",
            sym $body,
        )
    };
}
pub(crate) use pass_rest_as_array_to;
