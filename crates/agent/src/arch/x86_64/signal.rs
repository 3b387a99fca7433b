//! Signal handlers, and the registers of the code that a signal interrupts.

use core::arch::{asm, naked_asm};
use core::marker::PhantomData;
use taut_wire::arch::{REGISTER_COUNT, RegisterValues, register};

/// Where a signal interrupted a thread.
pub struct Interrupted<'a> {
    registers: RegisterValues,
    pub in_system_call: bool,
    /// The interrupted frames stand still only while the handler runs, on this thread.
    handler: PhantomData<&'a libc::ucontext_t>,
}

impl<'a> Interrupted<'a> {
    /// # Safety
    /// The kernel passed `context` to a signal handler that is running on this thread.
    pub unsafe fn at(context: &'a libc::ucontext_t) -> Self {
        use libc::*;
        let register = |index: c_int| context.uc_mcontext.gregs.get(index as usize).map_or(0, |&r| r as u64);
        let order = [
            REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI, REG_RBP, REG_RSP, REG_R8, REG_R9, REG_R10,
            REG_R11, REG_R12, REG_R13, REG_R14, REG_R15, REG_RIP,
        ];
        Self {
            registers: order.map(register),
            handler: PhantomData,
            // `syscall` leaves its return address in rcx and the flags in r11.
            in_system_call: register(REG_RCX) == register(REG_RIP) && register(REG_R11) == register(REG_EFL),
        }
    }

    pub fn registers(&self) -> &RegisterValues {
        &self.registers
    }

    pub fn stack_pointer(&self) -> usize {
        self.registers[register::STACK_POINTER] as usize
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
    (registers, registers[register::STACK_POINTER] as usize)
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
