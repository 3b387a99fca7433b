//! The code of the stubs. `taut_wire::arch::stub` has their layout.

use iced_x86::Instruction;
use rustc_hash::FxHashMap;
use taut_wire::arch::stub;
use taut_wire::probe::{Patch, kind};

/// Where the jump to the agent ends, and with it the time that rax lies on the stack.
const HEAD_BYTES: usize = 14;
const IMPORT_CALL_BYTES: usize = 6;

/// A place to patch, and what its stub is to do in place of the code there.
#[derive(Clone)]
pub struct Site {
    pub address: u64,
    pub kind: u8,
    pub original: Vec<u8>,
    pub moved: Vec<Moved>,
}

#[derive(Clone)]
pub enum Moved {
    /// `from` is its old address, or 0. `distance` has the place of a 32-bit one, and the address that it leads to.
    Code { from: u64, bytes: Vec<u8>, distance: Option<(usize, u64)> },
    /// The first half of a call.
    PushResume,
}

impl Moved {
    pub fn jump(target: u64) -> Self {
        Self::Code { from: 0, bytes: vec![0xe9, 0, 0, 0, 0], distance: Some((1, target)) }
    }
}

impl Site {
    pub fn hooked(address: u64) -> Self {
        Self { address, kind: kind::HOOKED, original: Vec::new(), moved: Vec::new() }
    }

    /// For a call or a jump through the global offset table.
    pub fn of_import(instruction: &Instruction, bytes: &[u8]) -> Option<Self> {
        let (address, is_call) = (instruction.ip(), instruction.is_call_near_indirect());
        let distance = Some((bytes.len() - 4, instruction.ip_rel_memory_address()));
        let jump = Moved::Code { from: 0, bytes: as_jump(&mut bytes.to_vec())?, distance };
        let kind = if is_call { kind::CALL } else { kind::JUMP };
        (!is_call || bytes.len() == IMPORT_CALL_BYTES).then(|| Self {
            address,
            kind,
            original: bytes.into(),
            moved: vec![jump],
        })
    }

    pub fn end(&self) -> u64 {
        self.address + self.original.len() as u64
    }

    pub fn moves_nothing(&self) -> bool {
        matches!(self.moved[..], [Moved::Code { from: 0, distance: Some((_, target)), .. }] if target == self.end())
    }
}

/// An indirect call and an indirect jump differ in three bits after their opcode.
pub fn as_jump(bytes: &mut [u8]) -> Option<Vec<u8>> {
    let operand = bytes.iter().position(|&byte| byte == 0xff)? + 1;
    bytes[operand] = bytes[operand] & !0x38 | 0x20;
    Some(bytes.into())
}

/// What a stub stands for, so that a stack can be unwound from inside it.
#[derive(Clone, Copy)]
pub struct Origin {
    address: u64,
    length: u8,
    /// It has been called, and leads to an import.
    is_call: bool,
    /// The offset at which the first half of a call is done, or 0.
    pushed_at: u8,
}

impl Origin {
    /// The address in the binary that is like this offset into the stub, and how many bytes the stub has
    /// on the stack. If the address is one to return to, it also says so.
    pub fn at(self, offset: usize) -> (u64, u64, bool) {
        let saved = if (1..HEAD_BYTES).contains(&offset) { 8 } else { 0 };
        let end = self.address + u64::from(self.length);
        if self.is_call || self.pushed_at != 0 && offset >= self.pushed_at.into() {
            return (end, saved + 8, true);
        }
        ((self.address + offset.saturating_sub(stub::BODY) as u64).min(end), saved, false)
    }
}

/// Takes each site with its id.
pub fn assemble(sites: &[(u32, &Site)]) -> (Vec<Patch>, Vec<Origin>) {
    let places = || (1..).map(|index| index * stub::BYTES).zip(sites);
    // A function may begin with a call to an import that is traced too. Its stub then leads to the import's.
    let stubs: FxHashMap<_, _> = places().map(|(place, (_, site))| (site.address, place)).collect();
    let movers: FxHashMap<_, _> = places()
        .flat_map(|(place, (_, site))| site.moved.iter().map(move |moved| (moved, place)))
        .filter_map(|(moved, place)| {
            if let Moved::Code { from: from @ 1.., .. } = moved { Some((*from, place)) } else { None }
        })
        .collect();
    let assembled = places().map(|(place, &(id, site))| {
        let is_covered = movers.get(&site.address).is_some_and(|&mover| mover != place);
        let other_stub = |address| stubs.get(&address).copied().filter(|&other| other != place);
        let (patch, origin) = assemble_one(id, site, place, other_stub);
        (Patch { kind: if is_covered { kind::STUB_ONLY } else { site.kind }, ..patch }, origin)
    });
    assembled.unzip()
}

fn assemble_one(
    id: u32,
    site: &Site,
    place: usize,
    other_stub: impl Fn(u64) -> Option<usize>,
) -> (Patch, Origin) {
    let distance = |to: u64, end: usize| (to.wrapping_sub((place + end) as u64) as u32).to_le_bytes();
    // push rax; lea rax, [body]; jmp [the agent's entry]
    let mut code = [
        &[0x50, 0x48, 0x8d, 0x05][..],
        &distance((place + stub::BODY) as u64, 8),
        &[0xff, 0x25],
        &distance(0, HEAD_BYTES),
    ]
    .concat();
    code.resize(stub::ID, 0xcc);
    code.extend(id.to_le_bytes());
    let (mut distances, mut pushed_at) = (0u32, 0);
    for moved in &site.moved {
        let start = code.len();
        match moved {
            Moved::PushResume => {
                code.extend(
                    [0xff, 0x35].into_iter().chain(distance((place + stub::RESUME) as u64, start + 6)),
                );
                pushed_at = code.len() as u8;
            }
            Moved::Code { from, bytes, distance: into_binary } => match other_stub(*from) {
                Some(other) => code.extend([0xe9].into_iter().chain(distance(other as u64, start + 5))),
                None => {
                    code.extend(bytes);
                    if let Some((at, target)) = *into_binary {
                        code[start + at..][..4].copy_from_slice(&distance(target, start + bytes.len()));
                        distances |= 1 << (start + at - stub::BODY);
                    }
                }
            },
        }
    }
    let length = site.original.len() as u8;
    let mut patch = Patch {
        address: site.address.to_le_bytes(),
        kind: site.kind,
        length,
        original: [0; _],
        distances: distances.to_le_bytes(),
        stub: [0xcc; _],
    };
    // At most four bytes and one instruction are covered, and at most two short branches among them grow.
    patch.original[..site.original.len()].copy_from_slice(&site.original);
    patch.stub[..code.len()].copy_from_slice(&code);
    (patch, Origin { address: site.address, length, is_call: site.kind == kind::CALL, pushed_at })
}
