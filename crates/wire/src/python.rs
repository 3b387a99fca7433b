//! CPython's frames and code objects. The agent reads its own thread's, and the collector a blocked thread's.
//!
//! The offsets are those of CPython's headers for 64-bit builds with the global interpreter lock.

use crate::hash::mix;

/// The stack of a deeper recursion is cut.
pub const MAX_FRAMES: usize = 1024;
/// A ring's writer and reader each keep this many code objects, so that a word can stand for one.
pub const CODE_SLOTS: usize = 4096;

const MAX_TEXT_BYTES: u64 = 1 << 20;
const OBJECT_TYPE: usize = 8;
const OBJECT_LENGTH: usize = 16;
const BYTES_DATA: u64 = 32;
const STRING_STATE: usize = 32;
const GENERATOR_FLAGS: u32 = 0x20 | 0x80 | 0x200;
/// A thread's state holds the last link of its chain of calls within this many bytes.
const STATE_BYTES: u64 = 360;
const OWNED_BY_GENERATOR: u8 = 1;

pub trait Memory {
    fn read(&mut self, address: u64, into: &mut [u8]) -> Option<()>;

    #[inline(always)]
    fn array<const N: usize>(&mut self, address: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.read(address, &mut bytes).map(|()| bytes)
    }

    #[inline(always)]
    fn word(&mut self, address: u64) -> Option<u64> {
        self.array(address).map(u64::from_ne_bytes)
    }
}

#[inline(always)]
fn word_at(bytes: &[u8], offset: usize) -> Option<u64> {
    bytes.get(offset..)?.first_chunk().copied().map(u64::from_ne_bytes)
}

#[inline(always)]
fn int_at(bytes: &[u8], offset: usize) -> Option<u32> {
    bytes.get(offset..)?.first_chunk().copied().map(u32::from_ne_bytes)
}

/// `next` is never given 0, which ends a chain.
#[inline(always)]
fn chain_length(first: u64, mut next: impl FnMut(u64) -> Option<u64>) -> usize {
    let chain = core::iter::successors((first != 0).then_some(first), |&at| next(at).filter(|&at| at != 0));
    chain.take(MAX_FRAMES).count()
}

/// How the frames that one native call of the interpreter runs are told from those of the next.
#[derive(Clone, Copy)]
enum Entries {
    /// A chain on the native stack has a link for each call. Without a flag, every frame has a call of its own.
    Chained { head: u64, previous: u64, flag: Option<usize> },
    /// A frame of this owner, which itself lies on the native stack, comes after those of the call.
    Marked { owner: u8 },
}

enum Identity {
    Version(usize),
    Name(usize),
}

/// Where a string keeps its hash.
const STRING_HASH: u64 = 24;

/// Fields of a thread's state, of a frame, and of a code object.
pub struct Layout {
    pub minor: u8,
    current_frame: u64,
    /// If set, the state points at a structure that has the frame here.
    current_frame_within: Option<u64>,
    entries: Entries,
    frame_code: usize,
    frame_previous: usize,
    frame_position: usize,
    frame_owner: Option<usize>,
    /// Where a code object's instructions start. None if a position is an index.
    code_instructions: Option<u64>,
    code_flags: usize,
    code_first_line: usize,
    /// What tells code from other that had its address: a number of its own, or else the hash of the name here.
    code_identity: Identity,
    /// The name, the file and the table of lines.
    code_texts: [usize; 3],
    /// The size of a string's header, if it is ASCII and if it is not.
    string_headers: [u64; 2],
}

const V10: Layout = Layout {
    minor: 10,
    current_frame: 24,
    current_frame_within: None,
    entries: Entries::Chained { head: 48, previous: 8, flag: None },
    frame_code: 32,
    frame_previous: 24,
    frame_position: 96,
    frame_owner: None,
    code_instructions: None,
    code_flags: 36,
    code_first_line: 40,
    code_identity: Identity::Name(112),
    code_texts: [112, 104, 120],
    string_headers: [48, 72],
};

const V11: Layout = Layout {
    minor: 11,
    current_frame: 56,
    current_frame_within: Some(8),
    entries: Entries::Chained { head: 56, previous: 16, flag: Some(68) },
    frame_previous: 48,
    frame_position: 56,
    frame_owner: Some(69),
    code_instructions: Some(184),
    code_flags: 48,
    code_first_line: 72,
    code_identity: Identity::Name(120),
    code_texts: [128, 112, 136],
    ..V10
};

const V12: Layout = Layout {
    minor: 12,
    current_frame_within: Some(0),
    entries: Entries::Marked { owner: 3 },
    frame_code: 0,
    frame_previous: 8,
    frame_owner: Some(70),
    code_instructions: Some(192),
    code_first_line: 68,
    code_identity: Identity::Version(92),
    string_headers: [40, 56],
    ..V11
};

const V13: Layout =
    Layout { minor: 13, current_frame: 72, current_frame_within: None, code_instructions: Some(200), ..V12 };

const V14: Layout = Layout { minor: 14, frame_owner: Some(74), code_instructions: Some(208), ..V13 };

static LAYOUTS: [Layout; 5] = [V10, V11, V12, V13, V14];

/// Innermost first.
#[derive(Clone, Copy)]
pub enum Step {
    /// `instruction` counts them from the start of the code.
    Frame { frame: u64, code: u64, instruction: u32 },
    /// The frames since the last entry are run by the native call whose own frame has this address in it.
    Entry { address: u64 },
}

#[derive(Clone, Copy)]
pub struct Code {
    address: u64,
    texts: [u64; 3],
    identity: u64,
    flags: u32,
    pub first_line: u32,
}

impl Code {
    #[inline(always)]
    pub fn is_generator(&self) -> bool {
        self.flags & GENERATOR_FLAGS != 0
    }

    /// Tells it from another that had the same address before. Never 0.
    #[inline(always)]
    pub fn key(&self) -> u64 {
        let [name, file, lines] = self.texts;
        mix([
            self.address,
            name,
            file ^ self.identity.rotate_left(40),
            lines ^ u64::from(self.first_line) << 47,
        ])
    }
}

#[derive(Clone, Copy)]
pub struct Interpreter {
    pub layout: &'static Layout,
    /// The address of `PyCode_Type`.
    pub code_type: u64,
}

impl Interpreter {
    /// None for a version of Python 3 whose layout is unknown.
    pub fn new(minor: u8, code_type: u64) -> Option<Self> {
        Some(Self { layout: LAYOUTS.iter().find(|layout| layout.minor == minor)?, code_type })
    }

    /// The address of a thread's innermost frame, or 0.
    #[inline(always)]
    pub fn current_frame(&self, memory: &mut impl Memory, state: u64) -> Option<u64> {
        let first = memory.word(state.wrapping_add(self.layout.current_frame))?;
        self.layout.current_frame_within.map_or(Some(first), |offset| memory.word(first.wrapping_add(offset)))
    }

    /// Fails where the frames make no sense, as when the interpreter was just changing them.
    #[inline(always)]
    pub fn walk<M: Memory>(
        &self,
        memory: &mut M,
        state: u64,
        mut visit: impl FnMut(&mut M, Step) -> Option<()>,
    ) -> Option<()> {
        let (layout, mut frame) = (self.layout, self.current_frame(memory, state)?);
        let mut link = match layout.entries {
            Entries::Chained { head, .. } => memory.word(state.wrapping_add(head))?,
            Entries::Marked { .. } => 0,
        };
        // Python 3.10 leaves the last link's own pointer unset.
        let next_link =
            |memory: &mut M, link: u64, previous: u64| match link.wrapping_sub(state) < STATE_BYTES {
                true => Some(0),
                false => memory.word(link.wrapping_add(previous)),
            };
        // A frame and its link are not added or removed at the same instant, so they are paired from the outside.
        let mut unlinked_frames = 0;
        if let Entries::Chained { previous, flag: None, .. } = layout.entries {
            let frames = chain_length(frame, |at| memory.word(at.wrapping_add(layout.frame_previous as u64)));
            // The last link is the thread's own, and stands for no call.
            let links = chain_length(link, |at| next_link(memory, at, previous));
            unlinked_frames = usize::from(frames == links && frames < MAX_FRAMES);
            if links == frames + 2 {
                link = next_link(memory, link, previous)?;
            }
        }
        let length = layout.frame_owner.map_or(layout.frame_position + 8, |owner| owner + 1);
        let mut buffer = [0; 104];
        let fields = buffer.get_mut(..length)?;
        for depth in 0..MAX_FRAMES {
            if frame == 0 {
                break;
            }
            memory.read(frame, fields)?;
            let owner = layout.frame_owner.and_then(|owner| fields.get(owner).copied());
            if matches!(layout.entries, Entries::Marked { owner: mark } if owner >= Some(mark)) {
                visit(memory, Step::Entry { address: frame })?;
            } else {
                let code = word_at(fields, layout.frame_code)? & !3;
                let position = word_at(fields, layout.frame_position)?;
                let index = layout.code_instructions.map_or(position as i32 as i64, |start| {
                    position.wrapping_sub(code).wrapping_sub(start) as i64 / 2
                });
                visit(memory, Step::Frame { frame, code, instruction: index.max(0) as u32 })?;
            }
            if let Entries::Chained { previous, flag, .. } = layout.entries
                && flag.is_none_or(|flag| fields.get(flag) != Some(&0))
                && link != 0
                && depth >= unlinked_frames
            {
                visit(memory, Step::Entry { address: link })?;
                link = next_link(memory, link, previous)?;
            }
            frame = word_at(fields, layout.frame_previous)?;
        }
        Some(())
    }

    /// None if there is no code object at that address.
    #[inline(always)]
    pub fn code(&self, memory: &mut impl Memory, address: u64) -> Option<Code> {
        let (layout, fields) = (self.layout, memory.array::<144>(address)?);
        (word_at(&fields, OBJECT_TYPE)? == self.code_type).then_some(())?;
        let [name, file, lines] = layout.code_texts;
        Some(Code {
            address,
            texts: [word_at(&fields, name)?, word_at(&fields, file)?, word_at(&fields, lines)?],
            identity: match layout.code_identity {
                Identity::Version(version) => int_at(&fields, version)?.into(),
                Identity::Name(name) => memory.word(word_at(&fields, name)?.wrapping_add(STRING_HASH))?,
            },
            flags: int_at(&fields, layout.code_flags)?,
            first_line: int_at(&fields, layout.code_first_line)?,
        })
    }

    /// What a frame is about to run. None if it will only make a generator, which is no call of its body.
    #[inline(always)]
    pub fn called(&self, memory: &mut impl Memory, frame: u64) -> Option<Code> {
        let address = memory.word(frame.wrapping_add(self.layout.frame_code as u64))? & !3;
        let code = self.code(memory, address)?;
        match self.layout.frame_owner.filter(|_| code.is_generator()) {
            Some(owner) => {
                (memory.array(frame.wrapping_add(owner as u64))? == [OWNED_BY_GENERATOR]).then_some(code)
            }
            None => Some(code),
        }
    }

    /// Passes `take` the name, the file and the table of lines, in pieces: each with its place in that order,
    /// and the number of bytes in a character.
    pub fn texts(
        &self,
        memory: &mut impl Memory,
        code: &Code,
        mut take: impl FnMut(u8, u8, &[u8]) -> Option<()>,
    ) -> Option<()> {
        let mut buffer = [0; 512];
        for (part, object) in (0..).zip(code.texts) {
            let header = memory.array::<33>(object)?;
            let state = *header.get(STRING_STATE)?;
            let [ascii, other] = self.layout.string_headers;
            let (start, width) = match (part, state >> 5 & 3) {
                (2, _) => (BYTES_DATA, 1),
                (_, 3) => (ascii, 1),
                (_, 1) => (other, state >> 2 & 7),
                // A subclass of `str` keeps its text elsewhere.
                _ => continue,
            };
            let length = word_at(&header, OBJECT_LENGTH)?.saturating_mul(width.into()).min(MAX_TEXT_BYTES);
            let mut done = 0;
            while done < length {
                let piece = buffer.get_mut(..(length - done).min(512) as usize)?;
                memory.read(object.wrapping_add(start + done), piece)?;
                take(part, width, piece)?;
                done += piece.len() as u64;
            }
        }
        Some(())
    }
}
