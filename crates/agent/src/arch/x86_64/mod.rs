pub mod calls;
pub mod trampoline;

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

/// Starts to take over a cache line that another processor has read. Any address will do.
#[inline(always)]
pub fn prepare_to_write<T>(address: *const T) {
    // SAFETY: a prefetch changes no value and never faults.
    unsafe { asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags)) }
}

pub const WIDE_BYTES: usize = 32;

/// A bit for each of the first [`WIDE_BYTES`] that is equal in both.
///
/// # Safety
/// That many bytes are mapped at each, and `aligned` is a multiple of 16. They may lie past the end of an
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

/// DWARF's numbers for the registers that unwinding needs.
#[cfg(feature = "causal")]
pub mod register {
    pub const FRAME_POINTER: u64 = 6;
    pub const STACK_POINTER: u64 = 7;
    pub const INSTRUCTION_POINTER: u64 = 16;
}

/// Where a signal interrupted a thread.
pub struct Interrupted {
    /// In DWARF order, with the instruction pointer last.
    pub registers: RegisterValues,
    pub stack_pointer: usize,
    pub in_system_call: bool,
}

impl Interrupted {
    pub fn at(context: &libc::ucontext_t) -> Self {
        use libc::*;
        let register = |index: c_int| context.uc_mcontext.gregs.get(index as usize).map_or(0, |&r| r as u64);
        let order = [
            REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI, REG_RBP, REG_RSP, REG_R8, REG_R9, REG_R10,
            REG_R11, REG_R12, REG_R13, REG_R14, REG_R15, REG_RIP,
        ];
        Self {
            registers: order.map(register),
            stack_pointer: register(REG_RSP) as usize,
            // `syscall` leaves its return address in rcx and the flags in r11.
            in_system_call: register(REG_RCX) == register(REG_RIP) && register(REG_R11) == register(REG_EFL),
        }
    }
}

/// The caller's registers that unwinding needs, in DWARF order, and its stack pointer.
#[inline(always)]
pub fn own_registers() -> (RegisterValues, usize) {
    let mut registers = [0u64; REGISTER_COUNT];
    // SAFETY: it writes within the array.
    unsafe {
        asm!(
            "mov [rdi + 8 * 3], rbx",
            "mov [rdi + 8 * 6], rbp",
            "mov [rdi + 8 * 7], rsp",
            "mov [rdi + 8 * 12], r12",
            "mov [rdi + 8 * 13], r13",
            "mov [rdi + 8 * 14], r14",
            "mov [rdi + 8 * 15], r15",
            "lea rax, [rip]",
            "mov [rdi + 8 * 16], rax",
            in("rdi") &mut registers,
            out("rax") _,
            options(preserves_flags),
        );
    }
    (registers, registers[7] as usize)
}

/// The kernel's `struct sigaction`, which differs from libc's.
#[repr(C)]
#[derive(Default)]
pub struct KernelSigaction {
    pub handler: usize,
    flags: u64,
    restorer: usize,
    mask: u64,
}

impl KernelSigaction {
    pub fn is_on_alternate_stack(&self) -> bool {
        self.flags & libc::SA_ONSTACK as u64 != 0
    }

    /// Runs `handler` with every signal blocked.
    pub fn exclusive(handler: usize, is_on_alternate_stack: bool) -> Self {
        let stack = if is_on_alternate_stack { libc::SA_ONSTACK } else { 0 };
        const SA_RESTORER: u64 = 0x0400_0000;
        let flags = (libc::SA_SIGINFO | libc::SA_RESTART | stack) as u64 | SA_RESTORER;
        Self { handler, flags, restorer: return_from_signal as *const () as usize, mask: u64::MAX }
    }
}

#[unsafe(naked)]
extern "C" fn return_from_signal() {
    naked_asm!("mov rax, {}", "syscall", const libc::SYS_rt_sigreturn)
}

/// A call as it arrived.
#[repr(C)]
pub struct Entry {
    pub registers: [usize; 6],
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
