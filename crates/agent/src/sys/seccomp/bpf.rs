//! Classic BPF, as far as seccomp accepts it. See `linux/bpf_common.h` and `linux/seccomp.h`.

/// `struct seccomp_data`.
pub type Data = [u32; 16];

pub const ALLOW: u32 = 0x7fff_0000;
const LOG: u32 = 0x7ffc_0000;
const ACTION_MASK: u32 = 0xffff_0000;

/// The instruction that ends a filter with `action`.
pub const fn return_of(action: u32) -> u64 {
    (action as u64) << 32 | 0x06
}

/// `instruction` gives each `struct sock_filter` as a word. An invalid filter allows nothing.
pub fn allows(instruction: impl Fn(usize) -> Option<u64>, data: &Data) -> bool {
    run(instruction, data).is_some_and(|action| [ALLOW, LOG].contains(&(action & ACTION_MASK)))
}

fn run(instruction: impl Fn(usize) -> Option<u64>, data: &Data) -> Option<u32> {
    const DATA_BYTES: u32 = size_of::<Data>() as u32;
    let (mut a, mut x, mut memory, mut next) = (0u32, 0u32, [0u32; 16], 0usize);
    loop {
        let word = instruction(next)?;
        let (code, if_true, if_false, k) =
            (word as u16, (word >> 16) as u8, (word >> 24) as u8, (word >> 32) as u32);
        let operand = if code & 0x08 == 0 { k } else { x };
        let jump = |is_true| usize::from(if is_true { if_true } else { if_false });
        next += 1;
        match code {
            0x00 => a = k,
            0x01 => x = k,
            0x20 => a = *data.get(k as usize / 4)?,
            0x60 => a = *memory.get(k as usize)?,
            0x61 => x = *memory.get(k as usize)?,
            0x80 => a = DATA_BYTES,
            0x81 => x = DATA_BYTES,
            0x02 => *memory.get_mut(k as usize)? = a,
            0x03 => *memory.get_mut(k as usize)? = x,
            0x04 | 0x0c => a = a.wrapping_add(operand),
            0x14 | 0x1c => a = a.wrapping_sub(operand),
            0x24 | 0x2c => a = a.wrapping_mul(operand),
            0x34 | 0x3c => a = a.checked_div(operand)?,
            0x44 | 0x4c => a |= operand,
            0x54 | 0x5c => a &= operand,
            0x64 | 0x6c => a = a.wrapping_shl(operand),
            0x74 | 0x7c => a = a.wrapping_shr(operand),
            0x84 => a = a.wrapping_neg(),
            0xa4 | 0xac => a ^= operand,
            0x05 => next += k as usize,
            0x15 | 0x1d => next += jump(a == operand),
            0x25 | 0x2d => next += jump(a > operand),
            0x35 | 0x3d => next += jump(a >= operand),
            0x45 | 0x4d => next += jump(a & operand != 0),
            0x06 => return Some(k),
            0x16 => return Some(a),
            0x07 => x = a,
            0x87 => a = x,
            _ => return None,
        }
    }
}
