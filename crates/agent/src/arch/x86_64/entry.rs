//! Entry points of wrappers, which must see their caller's registers and stack.

use super::abi::ARGUMENT_REGISTERS;
use core::arch::asm;
use taut_wire::arch::PAGE_BYTES;

/// The registers of a call that is under way. Only the entry macros below make this structure.
#[repr(C)]
pub struct CallEntry {
    pub registers: [usize; ARGUMENT_REGISTERS],
    return_slot: *const usize,
}

/// The arguments that do not fit in registers. Passed by value, this structure lies where the callee expects them.
/// If the call has fewer arguments, the rest is the caller's stack, which is copied but never interpreted.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct StackArguments<const WORDS: usize>(pub [usize; WORDS]);

/// Calls a function that takes only integers and pointers.
///
/// # Safety
/// `function` is the address of a function that takes these arguments, or the first few of them.
#[inline(always)]
pub unsafe fn call_with<const WORDS: usize>(
    function: usize,
    [a, b, c, d, e, f]: [usize; ARGUMENT_REGISTERS],
    on_stack: StackArguments<WORDS>,
) -> usize {
    type Any<const WORDS: usize> =
        unsafe extern "C" fn(usize, usize, usize, usize, usize, usize, StackArguments<WORDS>) -> usize;
    // A smaller structure would travel in registers.
    const { assert!(WORDS > 2) };
    // SAFETY: the caller's promise. A function ignores the arguments that it does not have.
    unsafe { core::mem::transmute::<usize, Any<WORDS>>(function)(a, b, c, d, e, f, on_stack) }
}

impl CallEntry {
    /// The stack slot that holds the return address. Its address tells this call from others on the thread.
    #[inline(always)]
    pub fn return_slot(&self) -> *const usize {
        self.return_slot
    }

    #[inline(always)]
    pub fn return_address(&self) -> usize {
        // SAFETY: the entry lies in the call's frame, so the call is under way.
        unsafe { self.return_slot.read() }
    }

    #[inline(always)]
    pub fn first_stack_argument(&self) -> *const usize {
        self.return_slot.wrapping_add(1)
    }

    /// How many stack arguments lie in a page that is known to be mapped, because the return address lies there too.
    #[inline(always)]
    pub fn stack_arguments_in_page(&self) -> usize {
        (PAGE_BYTES - 1 - self.return_slot.addr() % PAGE_BYTES) / size_of::<usize>()
    }

    /// # Safety
    /// `slot` holds the return address of a function with [`pass_entry_to`] for its body, whose frame is intact.
    pub unsafe fn below<'a>(slot: usize) -> &'a Self {
        // SAFETY: the caller's promise.
        unsafe { &*(slot as *const Self).sub(1) }
    }
}

/// The stack pointer that a `longjmp` would restore: first as musl stores it, then as glibc does, which mangles it.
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

/// The body of a naked function that calls `$body` with its [`CallEntry`], and returns its result.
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

/// The body of a naked function that goes on to `$body`, and so has no frame of its own.
macro_rules! jump_to {
    ($body:ident) => {
        core::arch::naked_asm!(".cfi_startproc", "jmp {}", ".cfi_endproc", sym $body)
    };
}
pub(crate) use jump_to;

/// As [`pass_entry_to`], but if `$body` returns 0 the call goes on to `$function`, with its own return address.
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
