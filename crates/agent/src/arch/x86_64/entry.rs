//! Entry points of wrappers, which must see their caller's registers and stack.

use super::abi::ARGUMENT_REGISTERS;
use core::arch::{asm, global_asm, naked_asm};
use core::ffi::{c_char, c_void};
use taut_wire::arch::{REGISTER_COUNT, RegisterValues};

/// A call as it arrived.
#[repr(C)]
pub struct Entry {
    pub registers: [usize; ARGUMENT_REGISTERS],
    /// The arguments after the sixth lie above it.
    pub return_address: *const usize,
}

impl Entry {
    /// # Safety
    /// `slot` holds the return address of a function with [`pass_entry_to`] for its body, whose frame is intact.
    pub unsafe fn below<'a>(slot: usize) -> &'a Self {
        // SAFETY: the caller's promise.
        unsafe { &*(slot as *const Self).sub(1) }
    }
}

/// The stack pointer that a `longjmp` would restore: as musl keeps it, and as glibc does, which scrambles it.
///
/// # Safety
/// `target` is a `jmp_buf`.
pub unsafe fn stack_pointers_of_jump(target: *const usize) -> [usize; 2] {
    let guard: usize;
    // SAFETY: the caller's promise. The word lies in the thread's control block under either library.
    let kept = unsafe {
        asm!("mov {}, qword ptr fs:[0x30]", out(reg) guard, options(nostack, readonly, preserves_flags));
        target.add(6).read()
    };
    [kept, kept.rotate_right(17) ^ guard]
}

/// The body of a naked function that calls `$body` with its [`Entry`], and returns what that does.
macro_rules! pass_entry_to {
    ($body:ident $(, $personality:ident)?) => {
        core::arch::naked_asm!(
            ".cfi_startproc",
            // The encoding is that of a 32-bit distance.
            $(concat!(".cfi_personality 0x1b, {", stringify!($personality), "}"),)?
            "mov rax, rsp",
            ".irp word, rax, r9, r8, rcx, rdx, rsi, rdi",
            "push \\word",
            ".cfi_adjust_cfa_offset 8",
            ".endr",
            "mov rdi, rsp",
            "call {}",
            "add rsp, 56",
            ".cfi_adjust_cfa_offset -56",
            "ret",
            ".cfi_endproc",
            sym $body,
            $($personality = sym $personality,)?
        )
    };
}
pub(crate) use pass_entry_to;

/// As [`pass_entry_to`], but if `$body` returns 0 the call goes on to `$function`, as if it had been made to that.
macro_rules! answer_or_jump_to {
    ($body:ident, $function:path) => {
        core::arch::naked_asm!(
            ".cfi_startproc",
            "mov rax, rsp",
            ".irp word, rax, r9, r8, rcx, rdx, rsi, rdi",
            "push \\word",
            ".cfi_adjust_cfa_offset 8",
            ".endr",
            "mov rdi, rsp",
            "call {}",
            ".irp word, rdi, rsi, rdx, rcx, r8, r9, r11",
            "pop \\word",
            ".cfi_adjust_cfa_offset -8",
            ".endr",
            "test rax, rax",
            "jnz 2f",
            "jmp qword ptr [rip + {}@GOTPCREL]",
            "2: ret",
            ".cfi_endproc",
            sym $body,
            sym $function,
        )
    };
}
pub(crate) use answer_or_jump_to;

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
