//! Raw system calls, and the entry of the wrapper of libc's `syscall`.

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

/// The body of a naked `syscall`. It jumps to the address in `$real`, so that it adds no frame. It jumps to `$watched`
/// instead while `$real` is zero, and for the calls that can install a seccomp filter. Otherwise `futex` goes
/// to `$futex`.
macro_rules! watch_system_calls {
    ($real:ident, $watched:ident, $futex:ident) => {
        core::arch::naked_asm!(
            ".cfi_startproc",
            "cmp edi, {seccomp}",
            "je {watched}",
            "cmp edi, {prctl}",
            "je {watched}",
            "mov r11, qword ptr [rip + {real}]",
            "test r11, r11",
            "jz {watched}",
            "cmp edi, {futex_number}",
            "je {futex}",
            "jmp r11",
            ".cfi_endproc",
            seccomp = const libc::SYS_seccomp,
            prctl = const libc::SYS_prctl,
            futex_number = const libc::SYS_futex,
            futex = sym $futex,
            real = sym $real,
            watched = sym $watched,
        )
    };
}
pub(crate) use watch_system_calls;

/// The number and arguments of `readlink`. Newer architectures have only `readlinkat`, which a seccomp filter here is
/// less likely to allow.
pub fn readlink_call(path: usize, buffer: usize, bytes: usize) -> (i64, [usize; 3]) {
    (libc::SYS_readlink, [path, buffer, bytes])
}

/// The number and arguments of `access`, which newer architectures have only as `faccessat`.
pub fn access_call(path: usize, mode: usize) -> (i64, [usize; 2]) {
    (libc::SYS_access, [path, mode])
}
