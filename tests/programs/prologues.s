# Functions whose first bytes are awkward. Each takes and returns a number; those named `bad_*` must not be patched.
    .intel_syntax noprefix
    .text
    .macro function name
    .globl \name
    .type \name, @function
\name:
    .cfi_startproc
    .endm
    .macro end name
    .cfi_endproc
    .size \name, . - \name
    .endm

function good_short_branch
    test edi, edi
    je 1f
    lea eax, [rdi + 10]
    ret
1:  mov eax, 77
    ret
end good_short_branch

function good_relative_store
    mov dword ptr [rip + value], 12345
    mov eax, [rip + value]
    ret
end good_relative_store

function good_first_call
    call good_short_branch
    inc eax
    ret
end good_first_call

function good_only_jump
    {disp32} jmp good_short_branch
end good_only_jump

function good_import_first
    jmp [rip + abs@GOTPCREL]
end good_import_first

function good_landing_pad
    endbr64
    lea eax, [rdi + rdi * 2 + 1000]
    ret
end good_landing_pad

# Its caller keeps values in registers that the ABI lets it change.
function good_keeps_registers
    lea eax, [rdi + 100000]
    ret
end good_keeps_registers

function good_trusting_caller
    .irp register, ecx, edx, esi, r8d, r9d, r10d, r11d
    lea \register, [rdi + 3]
    .endr
    movd xmm15, edi
    call good_keeps_registers
    .irp register, ecx, edx, esi, edi, r8d, r9d, r10d, r11d
    add eax, \register
    .endr
    movd ecx, xmm15
    add eax, ecx
    ret
end good_trusting_caller

function good_padded
    mov eax, edi
    ret
end good_padded
    .nops 8

function bad_tiny
    mov eax, edi
    ret
end bad_tiny

function bad_loop_inside
    xor eax, eax
1:  add eax, 2
    dec edi
    jg 1b
    ret
end bad_loop_inside

function bad_loop_at_start
    sub edi, 1000000
    jg bad_loop_at_start
    mov eax, edi
    ret
end bad_loop_at_start

function bad_table
    xor eax, eax
.Lagain:
    inc eax
    xor ecx, ecx
    cmp eax, 3
    sete cl
    lea rdx, [rip + .Lcases]
    movsxd rcx, dword ptr [rdx + rcx * 4]
    add rcx, rdx
    jmp rcx
.Ldone:
    ret
end bad_table

function bad_shared_tail
    neg edi
.Ltail:
    lea eax, [rdi + 5000]
    ret
end bad_shared_tail

function good_tail_sharer
    add edi, 1000000
    jmp .Ltail
end good_tail_sharer

function bad_counting_branch
    mov ecx, edi
    jrcxz 1f
    dec ecx
1:  mov eax, ecx
    ret
end bad_counting_branch

    .section .rodata
.Lcases:
    .long .Lagain - .Lcases, .Ldone - .Lcases
    .data
value:
    .long 0
    .globl all
all:
    .quad good_short_branch, good_relative_store, good_first_call, good_only_jump, good_import_first, good_landing_pad
    .quad good_trusting_caller, good_padded, good_tail_sharer, bad_tiny, bad_loop_inside, bad_loop_at_start, bad_table
    .quad bad_shared_tail, bad_counting_branch, 0
    .section .note.GNU-stack, "", @progbits
