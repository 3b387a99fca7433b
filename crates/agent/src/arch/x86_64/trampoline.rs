//! The machine code that a traced call runs through.
//!
//! ```text
//! caller -> patch -> stub -> enter -> thunk -> the rest of the function
//! caller <------------------ exit  <- thunk <-/
//! ```
//!
//! The thunk *calls* the function, in the stack slot that held the caller's return address, so stack
//! arguments stay in place and the processor predicts both returns. Each thunk stands for one return address
//! for good. So where a function returns to depends on no record of open calls, and stays right through
//! `longjmp`, `fork` and any switch of stacks. The thunks have unwind information, so exceptions pass them.
//!
//! Every register but the flags is kept, since a compiler that knows the callee uses more than the ABI allows.

use crate::functions::{self, calls, return_sites};
use crate::thread::Thread;
use crate::{channel, trace};
use taut_wire::arch::MAX_PATCH_BYTES;
use core::mem::offset_of;
use taut_wire::Ticks;
use taut_wire::arch::{stub, thunk};
use taut_wire::probe::{internal_probe, mode};
use taut_wire::record::{COARSE_BITS, Tag, WIDE_VALUE_SHIFT, Word, family};

pub const THUNK_ROW_BYTES: usize = thunk::COUNT * thunk::BYTES;
/// The x87, SSE, AVX and AVX-512 registers, and the room that `xsave` needs for them.
pub const VECTOR_STATE: u32 = 0xe7;
pub const VECTOR_STATE_BYTES: usize = 2688;

/// How far a patch can jump: a 32-bit distance, less a margin.
pub const BRANCH_REACH: usize = (1 << 31) - (1 << 20);

unsafe extern "C" {
    pub fn taut_function_enter();
    fn taut_function_exit();
    /// The row of thunks, and then at the same places the addresses that they stand for.
    static mut taut_thunks: [[u8; thunk::BYTES]; 2 * thunk::COUNT];
}

pub fn can_trace() -> bool {
    const OSXSAVE: u32 = 1 << 27;
    core::arch::x86_64::__cpuid(1).ecx & OSXSAVE != 0
}

pub fn thunk_address(index: usize) -> usize {
    &raw const taut_thunks as usize + index * thunk::BYTES
}

pub fn is_thunk(address: usize) -> bool {
    address.wrapping_sub(thunk_address(0)) < THUNK_ROW_BYTES
}

/// # Safety
/// `index` is below the number of thunks, and nothing uses that one yet.
pub unsafe fn set_return_address(index: usize, address: usize) {
    // SAFETY: the caller's promise.
    unsafe { (&raw mut taut_thunks).cast::<[usize; 2]>().add(thunk::COUNT + index).write([address, 0]) }
}

/// Returns the memory that is now to be made executable.
///
/// # Safety
/// It is called once, before any thunk is used.
pub unsafe fn write_thunks() -> core::ops::Range<usize> {
    const CALL_BODY_THEN_PUSH: u128 = u64::from_le_bytes([0xff, 0x54, 0x24, 0xc0, 0xff, 0x35, 0, 0]) as u128;
    const TO_RETURN_ADDRESS: u128 = (THUNK_ROW_BYTES - thunk::RESTORED) as u128;
    for index in 0..thunk::COUNT {
        let to_exit =
            (taut_function_exit as *const () as usize).wrapping_sub(thunk_address(index) + 15) as u32;
        let code = CALL_BODY_THEN_PUSH | TO_RETURN_ADDRESS << 48 | 0xe9 << 80 | u128::from(to_exit) << 88;
        // SAFETY: the row is that long, and by the caller's promise not in use.
        unsafe { (&raw mut taut_thunks).cast::<u128>().add(index).write(code) };
    }
    thunk_address(0)..thunk_address(thunk::COUNT)
}

/// The instruction that leads from a patch to its stub, and traps for the rest.
pub fn branch(is_call: bool, from: usize, to: usize) -> [u8; MAX_PATCH_BYTES] {
    let [a, b, c, d] = (to.wrapping_sub(from + 5 + usize::from(is_call)) as u32).to_le_bytes();
    let mut code = [0xcc; MAX_PATCH_BYTES];
    // A call keeps its length, and so its return address, by a prefix that changes nothing.
    let start = if is_call { [0x67, 0xe8, a, b, c, d] } else { [0xe9, a, b, c, d, 0xcc] };
    code.iter_mut().zip(start).for_each(|(place, byte)| *place = byte);
    code
}

global_asm!(
    r#"
    .pushsection .bss.taut_thunks, "aw", @nobits
    .balign 4096
    .globl taut_thunks
    .hidden taut_thunks
taut_thunks:
    .cfi_startproc simple
    // A frame of no size would pass for its caller's when an exception looks for its handler. An unwinder tells
    // them apart if this is a signal's, and then wants an address within the call and not after it.
    .cfi_signal_frame
    // CFA = rsp + (rip % 16 >= RESTORED) * 8
    .cfi_escape 0x0f, 11, 0x77, 0, 0x80, 0, 0x3f, 0x1a, 0x30 + {restored}, 0x2a, 0x33, 0x24, 0x22
    // rip = *((rip & -16) + THUNK_ROW_BYTES) - 1
    .cfi_escape 0x16, 16, 14, 0x80, 0, 0x09, 0xf0, 0x1a, 0x0c, 0, 0, {row} >> 16, 0, 0x22, 0x06, 0x31, 0x1c
    .zero {row}
    .cfi_endproc
    .zero {row}
    .popsection

    // Both entries keep what they use below the stack pointer, where no signal writes.
    .macro taut_save
    mov [rsp - 8], rcx
    mov [rsp - 16], rdx
    mov [rsp - 24], rsi
    mov [rsp - 32], rdi
    mov [rsp - 40], r8
    .endm

    .macro taut_restore
    mov rcx, [rsp - 8]
    mov rdx, [rsp - 16]
    mov rsi, [rsp - 24]
    mov rdi, [rsp - 32]
    mov r8, [rsp - 40]
    .endm

    // Leaves the thread in rsi, marked busy, and its limit for quick writes in r8.
    .macro taut_claim_ring none, full
    mov rsi, [rip + taut_thread_slot@GOTTPOFF]
    mov rsi, fs:[rsi]
    test rsi, rsi
    jz \none
    mov r8, [rsi + {limit}]
    mov qword ptr [rsi + {limit}], {busy}
    mov rcx, [rsi + {head}]
    inc rcx
    cmp rcx, r8
    jae \full
    .endm

    // Writes rax as the word before rcx.
    .macro taut_publish
    mov rdx, [rsi + {base}]
    mov [rdx + 8 * rcx - 8], rax
    mov [rsi + {head}], rcx
    mov rax, [rsi + {published}]
    mov [rax], rcx
    mov [rsi + {limit}], r8
    .endm

    // Calls a Rust function with rdi, rsi and rdx, keeping the registers that `taut_save` does not.
    .macro taut_call function, cfa
    sub rsp, 96
    .cfi_adjust_cfa_offset 96
    mov [rsp], rbp
    .cfi_rel_offset rbp, 0
    mov rbp, rsp
    .cfi_def_cfa_register rbp
    mov [rbp + 8], r9
    mov [rbp + 16], r10
    mov [rbp + 24], r11
    sub rsp, {vector_bytes}
    and rsp, -64
    mov r8, rdx
    // The compiler's hooks are ordinary calls, so no vector register is live.
    lea r9d, [rdi - {hook_enter}]
    cmp r9d, 2
    jae 8f
    call \function
    jmp 9f
8:  xor edx, edx
    .irp at, 512, 520, 528, 536, 544, 552, 560, 568
    mov [rsp + \at], rdx
    .endr
    mov eax, {vector_state}
    xsave64 [rsp]
    mov rdx, r8
    call \function
    mov r8, rax
    mov eax, {vector_state}
    xor edx, edx
    xrstor64 [rsp]
    mov rax, r8
9:  mov r9, [rbp + 8]
    mov r10, [rbp + 16]
    mov r11, [rbp + 24]
    mov rsp, rbp
    mov rbp, [rsp]
    .cfi_restore rbp
    add rsp, 96
    .cfi_def_cfa rsp, \cfa
    .endm

    // A stub has pushed rax, and pointed it at its body.
    .text
    .balign 64
    .globl taut_function_enter
    .hidden taut_function_enter
    .type taut_function_enter, @function
taut_function_enter:
    .cfi_startproc
    .cfi_def_cfa_offset 16
    taut_save
    mov [rsp - 48], rax
    mov edi, [rax + {id}]
    mov rax, [rip + {modes}]
    cmp byte ptr [rax + rdi], {time}
    jne .Lnot_timed

    // Find the thunk for the return address. If that is a thunk's already, this is a tail call.
    mov rdx, [rsp + 8]
    lea r8, [rip + taut_thunks]
    mov rax, rdx
    sub rax, r8
    cmp rax, {row}
    jb .Ltail_call
    mov eax, edx
    shl rdx, {index_bits}
    lea rsi, [rip + {sites}]
1:  and eax, ({site_slots} - 1) * 8
    mov rcx, [rsi + rax]
    test rcx, rcx
    jz .Lenter_carefully
    add eax, 8
    xor rcx, rdx
    cmp rcx, {thunks}
    jae 1b
    shl ecx, 4
    add rcx, r8
    mov [rsp - 56], rcx

    taut_claim_ring .Lenter_carefully, .Lenter_unclaim
    mov edx, [rsi + {depth}]
    lea rax, [rsp + 8]
    not rax
    cmp rax, [rsi + 8 * rdx + {frames}]
    jbe .Lenter_unclaim
.Lopen:
    cmp edx, {max_depth}
    jae .Lenter_unclaim
    mov [rsi + 8 * rdx + {frames} + 8], rax
    inc edx
    mov [rsi + {depth}], edx
    shl edi, 4
    rdtsc
    shl rdx, 32 + {value_shift} - {coarse_bits}
    shr eax, {coarse_bits}
    shl rax, {value_shift}
    lea rdx, [rdx + rdi + {enter_tag}]
    or rax, rdx
    taut_publish
.Lgo_on:
    // Through the thunk if there is one, and else straight to the body.
    mov rax, [rsp - 56]
    taut_restore
    test rax, rax
    jz .Lto_body
    mov rax, [rsp]
    add rsp, 16
    .cfi_def_cfa_offset 0
    jmp [rsp - 72]
    .cfi_def_cfa_offset 16
.Lto_body:
    pop rax
    .cfi_def_cfa_offset 8
    jmp [rsp - 56]
    .cfi_def_cfa_offset 16

.Ltail_call:
    mov qword ptr [rsp - 56], 0
    taut_claim_ring .Lenter_carefully, .Lenter_unclaim
    mov edx, [rsi + {depth}]
    lea rax, [rsp + 8]
    not rax
    cmp rax, [rsi + 8 * rdx + {frames}]
    jne .Lenter_unclaim
    cmp rax, [rsi + 8 * rdx + {frames} - 8 * ({max_chain} - 1)]
    jne .Lopen
.Lenter_unclaim:
    mov [rsi + {limit}], r8
.Lenter_carefully:
    lea rsi, [rsp + 8]
    mov rdx, [rsp - 32]
    taut_call {on_enter}, 16
    mov [rsp - 56], rax
    jmp .Lgo_on

.Lnot_timed:
    mov qword ptr [rsp - 56], 0
    cmp byte ptr [rax + rdi], {off}
    je .Lgo_on
    ja .Lenter_carefully
    taut_claim_ring .Lenter_carefully, .Lenter_unclaim
    shl edi, 4
    lea eax, [rdi + {count_tag}]
    taut_publish
    jmp .Lgo_on
    .cfi_endproc
    .size taut_function_enter, . - taut_function_enter

    // A thunk has pushed the true return address.
    .balign 64
    .globl taut_function_exit
    .hidden taut_function_exit
    .type taut_function_exit, @function
taut_function_exit:
    .cfi_startproc
    taut_save
    mov [rsp - 48], rax
    mov rdi, rsp
    not rdi
1:  taut_claim_ring .Lexit_done, .Lexit_unclaim
    mov edx, [rsi + {depth}]
    cmp rdi, [rsi + 8 * rdx + {frames}]
    jne .Lexit_unclaim
    dec edx
    mov [rsi + {depth}], edx
    rdtsc
    shl rdx, 48
    shl rax, 16
    lea rax, [rax + rdx + {end_word}]
    taut_publish
    prefetchw [rdx + 8 * rcx + 512]
    // The functions that it was a tail call of end with it.
    mov edx, [rsi + {depth}]
    cmp rdi, [rsi + 8 * rdx + {frames}]
    je 1b
.Lexit_done:
    mov rax, [rsp - 48]
    taut_restore
    ret
.Lexit_unclaim:
    mov [rsi + {limit}], r8
    xor edi, edi
    mov rsi, rsp
    taut_call {on_exit}, 8
    jmp .Lexit_done
    .cfi_endproc
    .size taut_function_exit, . - taut_function_exit
    "#,
    row = pub const THUNK_ROW_BYTES,
    restored = const thunk::RESTORED,
    thunks = const thunk::COUNT,
    index_bits = const return_sites::INDEX_BITS,
    site_slots = const return_sites::SLOTS,
    sites = sym return_sites::SITES,
    modes = sym functions::MODES,
    time = const mode::TIME,
    off = const mode::OFF,
    hook_enter = const internal_probe::HOOK_ENTER,
    id = const stub::ID as isize - stub::BODY as isize,
    head = const CHANNEL + channel::offset::HEAD,
    limit = const CHANNEL + channel::offset::QUICK_LIMIT,
    base = const CHANNEL + channel::offset::QUICK_BASE,
    published = const CHANNEL + channel::offset::PUBLISHED_HEAD,
    busy = const channel::BUSY,
    depth = const offset_of!(Thread, trace) + trace::depth_offset(family::FUNCTION),
    frames = const offset_of!(Thread, calls) + calls::FRAMES_OFFSET,
    max_depth = const calls::MAX_DEPTH,
    max_chain = const calls::MAX_TAIL_CALLS,
    value_shift = const WIDE_VALUE_SHIFT,
    coarse_bits = const COARSE_BITS,
    enter_tag = const Tag::Enter as u8,
    count_tag = const Tag::Count as u8,
    end_word = const Word::new(Tag::End, family::FUNCTION, 0, Ticks::ZERO).0,
    vector_state = pub const VECTOR_STATE,
    vector_bytes = pub const VECTOR_STATE_BYTES,
    on_enter = sym calls::on_enter,
    on_exit = sym calls::on_exit,
);
