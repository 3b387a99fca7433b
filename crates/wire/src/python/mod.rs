//! CPython's frames and code objects. The agent reads its own thread's, and the collector a blocked thread's.

mod coroutines;
mod layout;

pub use coroutines::{SuspendedFrame, TASK_SLOTS};
pub use layout::Layout;

use crate::hash::mix;
use layout::{Entries, Identity, LAYOUTS};

/// The stack of a deeper recursion is cut.
pub const MAX_FRAMES: usize = 1024;
/// A ring's writer and reader each keep this many code objects, so that a word can stand for one.
pub const CODE_SLOTS: usize = 4096;

const MAX_TEXT_BYTES: u64 = 1 << 20;
const OBJECT_TYPE: usize = 8;
const OBJECT_LENGTH: usize = 16;
const BYTES_DATA: u64 = 32;
const STRING_HASH: u64 = 24;
const MAX_THREADS: usize = 4096;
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

fn add_to_key(key: u64, character: u32) -> u64 {
    mix([key, character.into(), 0, 0])
}

/// Names a function in any process.
pub fn name_key(name: &str, file: &str) -> u64 {
    name.chars().chain(file.chars()).map(u32::from).fold(0, add_to_key)
}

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
    pub fn new(minor: u8, is_free_threaded: bool, code_type: u64) -> Option<Self> {
        let is_it = |layout: &&Layout| layout.minor == minor && (layout.extra_header > 0) == is_free_threaded;
        Some(Self { layout: LAYOUTS.iter().find(is_it)?, code_type })
    }

    /// The address from which the fields of `object` lie as they do with the global interpreter lock.
    #[inline(always)]
    fn fields_of(&self, object: u64) -> u64 {
        object.wrapping_add(self.layout.extra_header as u64)
    }

    pub fn type_of(&self, memory: &mut impl Memory, object: u64) -> Option<u64> {
        memory.word(self.fields_of(object).wrapping_add(OBJECT_TYPE as u64))
    }

    /// Whether `state` is that of the thread with this `pthread_t`, and has a frame of some call.
    pub fn is_running_on(&self, memory: &mut impl Memory, state: u64, thread: u64) -> bool {
        let caller = self
            .current_frame(memory, state)
            .and_then(|frame| memory.word(frame.wrapping_add(self.layout.frame_previous as u64)));
        caller.is_some_and(|caller| caller != 0)
            && memory.word(state.wrapping_add(self.layout.thread_id)) == Some(thread)
    }

    /// Among the states from `newest` on, that of the thread with this `pthread_t`.
    pub fn state_of(&self, memory: &mut impl Memory, newest: u64, thread: u64) -> Option<u64> {
        let mut state = newest;
        for _ in 0..MAX_THREADS {
            if memory.word(state.wrapping_add(self.layout.thread_id))? == thread {
                return Some(state);
            }
            state = memory.word(state.wrapping_add(8)).filter(|&older| older != 0)?;
        }
        None
    }

    /// The code of a frame, and the number of the instruction that it has reached. `fields` are the frame's bytes.
    #[inline(always)]
    fn position(&self, memory: &mut impl Memory, fields: &[u8]) -> Option<(u64, u32)> {
        let layout = self.layout;
        let (code, position) =
            (word_at(fields, layout.frame_code)? & !3, word_at(fields, layout.frame_position)?);
        let Some(offset) = layout.code_instructions else {
            return Some((code, (position as i32).max(0) as u32));
        };
        let start =
            match layout.thread_code.and_then(|(index, copies)| Some((int_at(fields, index)?, copies))) {
                Some((index @ 1.., copies)) => {
                    let list = memory.word(self.fields_of(code).wrapping_add(copies))?;
                    memory.word(list.wrapping_add(8 + 8 * u64::from(index)))?
                }
                _ => self.fields_of(code).wrapping_add(offset),
            };
        Some((code, (position.wrapping_sub(start) as i64 / 2).max(0) as u32))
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
                if !layout.has_base_frame || word_at(fields, layout.frame_previous)? != 0 {
                    visit(memory, Step::Entry { address: frame })?;
                }
            } else {
                let (code, instruction) = self.position(memory, fields)?;
                visit(memory, Step::Frame { frame, code, instruction })?;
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
        let (layout, fields) = (self.layout, memory.array::<144>(self.fields_of(address))?);
        (word_at(&fields, OBJECT_TYPE)? == self.code_type).then_some(())?;
        let [name, file, lines] = layout.code_texts;
        Some(Code {
            address,
            texts: [word_at(&fields, name)?, word_at(&fields, file)?, word_at(&fields, lines)?],
            identity: match layout.code_identity {
                Identity::Version(version) => int_at(&fields, version)?.into(),
                Identity::Name(name) => {
                    memory.word(self.fields_of(word_at(&fields, name)?).wrapping_add(STRING_HASH))?
                }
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

    /// [`name_key`] of a code object's name and file.
    pub fn name_key(&self, memory: &mut impl Memory, code: &Code) -> u64 {
        let mut key = 0;
        self.texts(memory, code, |part, width, text| {
            (part < 2 && width > 0).then_some(())?;
            let number =
                |unit: &[u8]| unit.iter().rev().fold(0, |number, &byte| number << 8 | u32::from(byte));
            key = text.chunks(width.into()).map(number).fold(key, add_to_key);
            Some(())
        });
        key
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
            let (object, (byte, bit)) = (self.fields_of(object), self.layout.string_kind);
            let header = memory.array::<34>(object)?;
            let state = *header.get(byte)? >> bit;
            let [ascii, other] = self.layout.string_headers;
            let (start, width) = match (part, state >> 3 & 3) {
                (2, _) => (BYTES_DATA, 1),
                (_, 3) => (ascii, 1),
                (_, 1) => (other, state & 7),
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
