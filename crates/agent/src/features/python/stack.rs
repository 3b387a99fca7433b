//! Writing Python's frames to a ring, and a thread's cache of the code objects that the collector knows already.

use super::layer_callers::LayerCallers;
use crate::ring::channel::Channel;
use core::cell::Cell;
use taut_wire::hash::mix;
use taut_wire::python::{CODE_SLOTS, Code, Interpreter, Memory, Step};
use taut_wire::record::{Fields, KEPT_FRAMES_SHIFT, PythonCode, PythonText, Tag, Word, message_words};

const RECENT_FRAMES: usize = 512;
/// No two frames lie closer.
const FRAME_BYTES: usize = 64;
const READ_CODES: usize = 64;
/// A new code object can get the address of a freed one, so a frame's code is read again after this many stacks.
const RECENT_STACKS: u64 = 8;
/// A key may lie in any of this many slots in a row.
const WAYS: usize = 4;

/// Makes room in a ring for that many words.
pub type Room<'a> = &'a dyn Fn(u64) -> bool;

pub struct CodeCache {
    keys: [Cell<u64>; CODE_SLOTS],
    evictions: Cell<usize>,
    stacks_sent: Cell<u64>,
    /// Outer frames stay as they are, so the key of their code need not be read again. Each entry is a frame's
    /// hash and that key.
    recent: [Cell<(u64, u64)>; RECENT_FRAMES],
    /// A recursion repeats its code objects, and none can be freed while a stack is read. Each entry is an address,
    /// the number of the stack for which it was read, and the key.
    read: [Cell<(u64, u64, u64)>; READ_CODES],
}

fn send<F: Fields>(fields: &F, text: &[u8], channel: &Channel, room: Room) -> Option<()> {
    room(message_words::<F>(text.len())).then(|| channel.put_message(fields, text))
}

impl CodeCache {
    #[inline(always)]
    fn ways(&self, key: u64) -> impl Iterator<Item = (u32, &Cell<u64>)> + Clone {
        let first = (key >> 40) as usize % CODE_SLOTS / WAYS * WAYS;
        (first as u32..).zip(self.keys.get(first..first + WAYS).unwrap_or_default())
    }

    #[inline(always)]
    pub fn slot(&self, key: u64) -> Option<u32> {
        self.ways(key).find(|(_, known)| known.get() == key).map(|(slot, _)| slot)
    }

    /// Returns the slot that the collector now reads as `code`.
    #[cold]
    pub fn introduce(
        &self,
        python: &Interpreter,
        memory: &mut impl Memory,
        code: &Code,
        channel: &Channel,
        room: Room,
    ) -> Option<u32> {
        let mut ways = self.ways(code.key());
        let oldest = self.evictions.replace(self.evictions.get().wrapping_add(1)) % WAYS;
        let (slot, known) = ways.clone().find(|(_, known)| known.get() == 0).or_else(|| ways.nth(oldest))?;
        known.set(0);
        send(
            &PythonCode { slot, minor: python.layout.minor, first_line: code.first_line },
            &[],
            channel,
            room,
        )?;
        python.texts(memory, code, |part, width, text| {
            send(&PythonText { slot, part, width }, text, channel, room)
        })?;
        known.set(code.key());
        Some(slot)
    }

    /// The key and the slot of the code at `address`, in the stack that is being sent.
    #[inline(always)]
    fn identify(
        &self,
        python: &Interpreter,
        memory: &mut impl Memory,
        address: u64,
        channel: &Channel,
        room: Room,
    ) -> Option<(u64, u32)> {
        let read = self.read.get((mix([address, 0, 0, 0]) >> 40) as usize % READ_CODES)?;
        let ((known, stack, key), sent) = (read.get(), self.stacks_sent.get());
        if let Some(slot) = (known == address && stack == sent).then(|| self.slot(key)).flatten() {
            return Some((key, slot));
        }
        let code = python.code(memory, address)?;
        read.set((address, sent, code.key()));
        let slot = self.slot(code.key()).or_else(|| self.introduce(python, memory, &code, channel, room))?;
        Some((code.key(), slot))
    }

    /// The word for a frame, which is the `place`th of its stack.
    #[inline(always)]
    fn frame_word(
        &self,
        python: &Interpreter,
        memory: &mut impl Memory,
        (place, frame, address, instruction): (u64, u64, u64, u32),
        channel: &Channel,
        room: Room,
    ) -> Option<Word> {
        let hash = mix([frame, address, instruction.into(), 0]);
        let recent = self.recent.get(frame as usize / FRAME_BYTES % RECENT_FRAMES)?;
        let slot = match Some(recent.get())
            .filter(|recent| {
                recent.0 == hash && self.stacks_sent.get().wrapping_add(place) % RECENT_STACKS != 0
            })
            .and_then(|(_, key)| self.slot(key))
        {
            Some(slot) => slot,
            None => {
                let (key, slot) = self.identify(python, memory, address, channel, room)?;
                recent.set((hash, key));
                slot
            }
        };
        Some(Word::wide(Tag::PythonFrame, slot, instruction.into()))
    }

    /// Returns the stack's depth. A stack that cannot be read or written whole is left without its last word, and so is
    /// ignored.
    pub fn send_stack<M: Memory>(
        &self,
        python: &Interpreter,
        memory: &mut M,
        state: u64,
        channel: &Channel,
        room: Room,
    ) -> Option<u64> {
        let mut steps = 0;
        self.stacks_sent.update(|sent| sent.wrapping_add(1));
        python.walk(memory, state, |memory, step| {
            steps += 1;
            let word = match step {
                Step::Entry { address } => Word::with_value(Tag::PythonEntry, 0, address),
                Step::Frame { frame, code, instruction } => {
                    self.frame_word(python, memory, (steps, frame, code, instruction), channel, room)?
                }
            };
            put(word, channel, room)
        })?;
        put(Word::with_value(Tag::PythonStack, 0, steps), channel, room).map(|()| steps)
    }

    /// As [`Self::send_stack`], for a stack with no native frames. It leaves out the frames that `callers` vouch for.
    pub fn send_frames<M: Memory>(
        &self,
        python: &Interpreter,
        memory: &mut M,
        (state, callers): (u64, &LayerCallers),
        channel: &Channel,
        room: Room,
    ) -> Option<()> {
        let (mut frames, mut search) = (0, callers.search());
        self.stacks_sent.update(|sent| sent.wrapping_add(1));
        let walked = python.walk(memory, state, |memory, step| {
            let Step::Frame { frame, code, instruction } = step else { return Some(()) };
            (!search.is_sent(frame, frames)).then_some(())?;
            frames += 1;
            put(
                self.frame_word(python, memory, (frames, frame, code, instruction), channel, room)?,
                channel,
                room,
            )
        });
        let kept = search.kept.or(walked.map(|()| 0))?;
        put(Word::with_value(Tag::PythonStack, 0, frames | kept << KEPT_FRAMES_SHIFT), channel, room)?;
        search.finish(frames);
        Some(())
    }
}

#[inline(always)]
fn put(word: Word, channel: &Channel, room: Room) -> Option<()> {
    (channel.has_room(1) || room(1)).then(|| channel.put_word(word))
}
