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

use crate::arch::patching::{THUNK_ROW_BYTES, VECTOR_STATE, VECTOR_STATE_BYTES};
use crate::features::functions::calls::{self, CallStack};
use crate::features::functions::{patch_mailbox, return_sites};
use crate::ring::channel;
use crate::thread::{Thread, TraceWriter};
use core::arch::global_asm;
use core::mem::offset_of;
use taut_wire::Ticks;
use taut_wire::arch::{stub, thunk};
use taut_wire::probe::{internal_probe, mode};
use taut_wire::record::{COARSE_BITS, Tag, WIDE_VALUE_SHIFT, Word, family};

const CHANNEL: usize = offset_of!(Thread, trace) + offset_of!(TraceWriter, channel);

unsafe extern "C" {
    fn taut_function_enter();
    fn taut_function_exit();
}

/// Where a stub goes when its function is called.
pub fn enter_address() -> usize {
    taut_function_enter as *const () as usize
}

/// Where a thunk goes when its function has returned.
pub fn exit_address() -> usize {
    taut_function_exit as *const () as usize
}

global_asm!(
    r#"
    // Both entry points save the registers that they use in the red zone, where no signal writes.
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

    // Leaves the thread in rsi, marked busy, and its limit for fast writes in r8.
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

    // Find the thunk for the return address. If the address is already in a thunk, this is a tail call.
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
    jz .Lenter_slowly
    add eax, 8
    xor rcx, rdx
    cmp rcx, {thunks}
    jae 1b
    shl ecx, 4
    add rcx, r8
    mov [rsp - 56], rcx

    taut_claim_ring .Lenter_slowly, .Lenter_unclaim
    mov edx, [rsi + {depth}]
    lea rax, [rsp + 8]
    not rax
    cmp rax, [rsi + 8 * rdx + {frames}]
    jbe .Lenter_unclaim
.Lopen:
    cmp byte ptr [rsi + {switch}], {tracing}
    jne .Lnot_tracing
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
    taut_claim_ring .Lenter_slowly, .Lenter_unclaim
    mov edx, [rsi + {depth}]
    lea rax, [rsp + 8]
    not rax
    cmp rax, [rsi + 8 * rdx + {frames}]
    jne .Lenter_unclaim
    cmp rax, [rsi + 8 * rdx + {frames} - 8 * ({max_chain} - 1)]
    jne .Lopen
.Lenter_unclaim:
    mov [rsi + {limit}], r8
.Lenter_slowly:
    lea rsi, [rsp + 8]
    mov rdx, [rsp - 32]
    taut_call {on_enter}, 16
    mov [rsp - 56], rax
    jmp .Lgo_on

.Lnot_tracing:
    jb .Lenter_unclaim
    mov [rsi + {limit}], r8
    mov qword ptr [rsp - 56], 0
    jmp .Lgo_on

.Lnot_timed:
    mov qword ptr [rsp - 56], 0
    cmp byte ptr [rax + rdi], {off}
    je .Lgo_on
    ja .Lenter_slowly
    taut_claim_ring .Lenter_slowly, .Lenter_unclaim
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
    // A chain of tail calls ends as a whole.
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
    row = const THUNK_ROW_BYTES,
    thunks = const thunk::COUNT,
    index_bits = const return_sites::INDEX_BITS,
    site_slots = const return_sites::SLOTS,
    sites = sym return_sites::SITES,
    modes = sym patch_mailbox::MODES,
    time = const mode::TIME,
    off = const mode::OFF,
    hook_enter = const internal_probe::HOOK_ENTER,
    id = const stub::ID as isize - stub::BODY as isize,
    head = const CHANNEL + channel::offset::HEAD,
    limit = const CHANNEL + channel::offset::FAST_LIMIT,
    base = const CHANNEL + channel::offset::FAST_BASE,
    published = const CHANNEL + channel::offset::PUBLISHED_HEAD,
    busy = const channel::BUSY,
    depth = const offset_of!(Thread, trace) + TraceWriter::depth_offset(family::FUNCTION),
    frames = const Thread::offset_of_feature::<CallStack>() + calls::FRAMES_OFFSET,
    switch = const Thread::offset_of_feature::<CallStack>() + calls::SWITCH_OFFSET,
    tracing = const calls::TRACING,
    max_depth = const calls::MAX_DEPTH,
    max_chain = const calls::MAX_TAIL_CALLS,
    value_shift = const WIDE_VALUE_SHIFT,
    coarse_bits = const COARSE_BITS,
    enter_tag = const Tag::Enter as u8,
    count_tag = const Tag::Count as u8,
    end_word = const Word::new(Tag::End, family::FUNCTION, 0, Ticks::ZERO).0,
    vector_state = const VECTOR_STATE,
    vector_bytes = const VECTOR_STATE_BYTES,
    on_enter = sym calls::on_enter,
    on_exit = sym calls::on_exit,
);
