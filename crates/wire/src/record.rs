//! The records in a ring.
//!
//! Frequent events are one word: `tag:4 | family:4 | name:8 | ticks:48`, from the low bits up, or if they are
//! *wide*, `tag:4 | id:20 | value:40`. The rest are *messages*: a header word, fixed 64-bit fields, and bytes padded to a whole word.

use crate::wrapped::{Library, Mode, Scope, Step, TeamStep};

/// The tag of a one-word record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Tag {
    Begin = 1,
    End = 2,
    Mark = 3,
    Progress = 4,
    /// Precedes the `Begin` of a GPU call. Holds a [`CallKind`] for a name and an id for ticks.
    Correlate = 5,
    /// The thread ended inside a region.
    Abandon = 6,
    /// Wide: a function's id and the time. An `End` of its family follows.
    Enter = 7,
    /// Wide: the id of a function whose calls are only counted.
    Count = 8,
    /// Wide: as `Enter`, with the slot of Python code.
    PythonEnter = 9,
    /// Wide: the slot of a frame's code, and its instruction.
    PythonFrame = 10,
    /// Has an address for ticks: see [`crate::python::Step::Entry`].
    PythonEntry = 11,
    /// Wide: its id says how many of the frames and entries before it are the stack of the next event.
    PythonStack = 12,
    /// Wide: as `Enter`, with the id that a [`CallName`] has given.
    Call = 13,
    /// Holds a [`crate::wrapped::Attribute`] for a name and its value for ticks.
    Attribute = 14,
}

const MESSAGE_TAG: u64 = 15;

/// Regions nest within a family, but each annotation library pushes and pops on its own.
pub mod family {
    pub const TAUT: u8 = 0;
    pub const ROCTX: u8 = 1;
    pub const GPU_CALL: u8 = 2;
    pub const FUNCTION: u8 = 3;
    pub const PYTHON: u8 = 4;
    pub const WRAPPED: u8 = 5;
    /// NVTX's default domain. Named domains share the values above it.
    pub const NVTX: u8 = 6;
    pub const COUNT: u8 = 16;
}

pub mod switch {
    pub const RESUME: u8 = 0;
    pub const PAUSE: u8 = 1;
    /// Into and out of a region that [`crate::control::Control::chosen_regions`] names.
    pub const ENTER: u8 = 2;
    pub const LEAVE: u8 = 3;
}

/// Places in [`Measures`].
pub mod measure {
    pub const CPU_NS: usize = 0;
    pub const PEAK_BYTES: usize = 1;
    pub const FAULTS: usize = 2;
    pub const READ_BYTES: usize = 3;
    pub const WRITTEN_BYTES: usize = 4;
    pub const COUNTERS: usize = 5;
    pub const COUNT: usize = COUNTERS + crate::control::SPAN_COUNTERS;
    /// The value of one that was not asked for, or could not be read.
    pub const ABSENT: u64 = u64::MAX;
}

/// What a call to a GPU driver leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum CallKind {
    Other = 0,
    /// Unless it fails or is captured into a graph, a kernel follows.
    Launch = 1,
    /// A launch whose kernel gets its times from a [`GpuCounted`].
    Counted = 2,
}

/// A ring's writer and reader each keep this many names, so that a word can stand for one.
pub const NAME_SLOTS: usize = 256;

const TICK_BITS: u32 = 48;
/// A wide word drops this many low bits of a time, which is a few nanoseconds.
pub const COARSE_BITS: u32 = 3;
pub const WIDE_VALUE_SHIFT: u32 = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Word(pub u64);

impl Word {
    #[inline(always)]
    pub const fn new(tag: Tag, family: u8, name: u8, ticks: u64) -> Self {
        Self(tag as u64 | ((family & 15) as u64) << 4 | (name as u64) << 8 | ticks << 16)
    }

    #[inline(always)]
    pub const fn wide(tag: Tag, id: u32, value: u64) -> Self {
        Self(tag as u64 | (id as u64 & 0xf_ffff) << 4 | value << WIDE_VALUE_SHIFT)
    }

    #[inline(always)]
    pub const fn wide_at(tag: Tag, id: u32, ticks: u64) -> Self {
        Self::wide(tag, id, ticks >> COARSE_BITS)
    }

    #[inline(always)]
    pub const fn id(self) -> usize {
        (self.0 >> 4 & 0xf_ffff) as usize
    }

    pub const fn wide_value(self) -> u64 {
        self.0 >> WIDE_VALUE_SHIFT
    }

    /// The time of a wide word, given one from at most 45 minutes later. It is rounded up, so that a call
    /// never seems to start before the one before it has ended.
    #[inline(always)]
    pub const fn wide_ticks(self, later: u64) -> u64 {
        // The clocks of two processors may differ by a little.
        let latest = later.wrapping_add(1 << 32) >> COARSE_BITS;
        let age = latest.wrapping_sub(self.wide_value()) << WIDE_VALUE_SHIFT >> WIDE_VALUE_SHIFT;
        latest.wrapping_sub(age) << COARSE_BITS | ((1 << COARSE_BITS) - 1)
    }

    #[inline(always)]
    pub const fn is(self, tag: Tag) -> bool {
        self.0 & 15 == tag as u64
    }

    #[inline(always)]
    pub const fn family(self) -> u8 {
        (self.0 >> 4 & 15) as u8
    }

    #[inline(always)]
    pub const fn name(self) -> u8 {
        (self.0 >> 8) as u8
    }

    pub const fn value(self) -> u64 {
        self.0 >> 16
    }

    /// The whole tick count, given one read within half a wrap of it (13 hours at 3 GHz).
    #[inline(always)]
    pub const fn ticks(self, near: u64) -> u64 {
        let difference = (self.value().wrapping_sub(near) << (64 - TICK_BITS)) as i64 >> (64 - TICK_BITS);
        near.wrapping_add(difference as u64)
    }
}

/// The fixed part of a message.
pub trait Fields: Sized {
    const KIND: u8;
    const WORDS: usize;
    fn write(&self, put: &mut impl FnMut(u64));
    fn read(next: &mut impl FnMut() -> u64) -> Self;
}

pub(crate) trait Field {
    const WORDS: usize;
    fn write(&self, put: &mut impl FnMut(u64));
    fn read(next: &mut impl FnMut() -> u64) -> Self;
}

macro_rules! integer_fields {
    ($($integer:ty),*) => {$(
        impl Field for $integer {
            const WORDS: usize = 1;
            fn write(&self, put: &mut impl FnMut(u64)) {
                put(*self as u64);
            }
            fn read(next: &mut impl FnMut() -> u64) -> Self {
                next() as Self
            }
        }
    )*};
}
integer_fields!(u8, i32, u32, u64);

impl<T: Field, const N: usize> Field for [T; N] {
    const WORDS: usize = N * T::WORDS;
    fn write(&self, put: &mut impl FnMut(u64)) {
        self.iter().for_each(|item| item.write(put));
    }
    fn read(next: &mut impl FnMut() -> u64) -> Self {
        core::array::from_fn(|_| T::read(next))
    }
}

macro_rules! messages {
    ($($(#[$doc:meta])* $kind:literal $name:ident { $($(#[$note:meta])* $field:ident: $type:ty),* $(,)? })*) => {
        $(
            $(#[$doc])*
            #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
            pub struct $name { $($(#[$note])* pub $field: $type),* }

            impl Fields for $name {
                const KIND: u8 = $kind;
                const WORDS: usize = 0 $(+ <$type as Field>::WORDS)*;
                #[inline(always)]
                fn write(&self, put: &mut impl FnMut(u64)) {
                    $(Field::write(&self.$field, put);)*
                }
                #[inline(always)]
                fn read(next: &mut impl FnMut() -> u64) -> Self {
                    Self { $($field: Field::read(next)),* }
                }
            }
        )*

        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Message { $($name($name)),* }

        fn read_message(kind: u8, bytes: &[u8]) -> Option<(Message, &[u8])> {
            match kind {
                $($kind => read_fields(bytes).map(|(fields, rest)| (Message::$name(fields), rest)),)*
                _ => None,
            }
        }
    };
}

// `time` is CLOCK_MONOTONIC in nanoseconds. `ticks` is the agent's fast clock.
messages! {
    /// This thread writes the ring from here on.
    1 Owner { pid: u32, tid: u32, time: u64, is_helper: u8 }
    /// From here on, `slot` stands for the text.
    2 Name { slot: u8 }
    /// A range that need not nest and that any thread may stop. Text: its name.
    3 RangeStart { id: u64, ticks: u64 }
    4 RangeStop { id: u64, ticks: u64 }
    /// Text: the name that the program gave the writing thread.
    5 ThreadName { tid: u32 }
    /// Text: something that the user should know.
    6 Notice { ticks: u64 }
    /// The thread's running totals, for the start or end of a span that follows. See [`measure`].
    7 Measures { values: [u64; measure::COUNT] }

    /// The agent has loaded. Text: the command line, each argument ended by a zero.
    10 Attach { parent: u32, rank_plus_one: u32, time: u64 }
    11 Forked { parent: u32, time: u64 }
    12 ThreadStart { tid: u32, time: u64 }
    /// Text: the thread's name. Its timer ran for `timed_ns` of its CPU time.
    13 ThreadEnd { tid: u32, time: u64, cpu_ns: u64, timed_ns: u64 }
    /// Text: the stack, from the stack pointer up. Registers are in DWARF order. The weight is in nanoseconds, or in
    /// counts of one of [`crate::control::Control::sampled_events`].
    14 Sample { tid: u32, time: u64, event_plus_one: u8, weight: u64, in_system_call: u8, registers: [u64; 17] }
    /// Text: the next piece of `/proc/self/maps`, as it was at `time`.
    15 Maps { time: u64, is_last: u8 }
    /// A return to `thunk` stands for one to `address`.
    16 ReturnSite { time: u64, thunk: u64, address: u64 }
    /// The row of stubs for the plan of an order, and the bias of the binary.
    17 Stubs { time: u64, order: u32, start: u64, bias: u64 }
    /// The program has done something to its recording: one of [`switch`].
    18 Switch { time: u64, ticks: u64, kind: u8 }

    /// Text: the device's name, if it is known. With 0 for its first word, the UUID is the id that AMD's driver gives.
    20 GpuDevice { device: u32, uuid: [u64; 2] }
    /// Text: the kernel's symbol.
    21 GpuKernel { work: GpuWork, grid: [u32; 3], block: [u32; 3], registers: u32, shared_bytes: u32 }
    /// A copy or a fill. Text: its name.
    22 GpuCopy { work: GpuWork, bytes: u64 }
    /// Text: the kind of memory.
    23 GpuAllocation { time: u64, device: u32, correlation: u32, address: u64, bytes: u64, is_free: u8 }
    /// Ties a call to the stream and event that it recorded or waited for. Text: which of those it did.
    24 GpuDependency { correlation: u32, context: u32, stream: u32, event: u64 }
    /// The launch with this id put no work on a device: it failed, or was captured into a graph.
    25 GpuNoWork { correlation: u32 }
    /// The vendor's library dropped this many records.
    26 GpuDropped { count: u64 }
    /// Where and when a device did something. Part of other messages.
    27 GpuWork { start: u64, end: u64, device: u32, context: u32, stream: u32, correlation: u32, graph: u32, graph_node: u64 }
    /// The call with this id has queued a kernel.
    28 GpuQueued { correlation: u32 }

    /// Python is running. `state` is that of its oldest thread.
    30 PythonRoot { time: u64, minor: u8, code_type: u64, state: u64 }
    /// From here on, `slot` stands for the code whose texts follow.
    31 PythonCode { slot: u32, minor: u8, first_line: u32 }
    /// Text: the next piece, as [`crate::python::Interpreter::texts`] gives it.
    32 PythonText { slot: u32, part: u8, width: u8 }

    /// From here on, `id` stands for the text.
    40 CallName { id: u32, library: Library }
    /// Text: what the call that follows, which has this id, works on.
    41 Subject { id: u32 }
    /// Like an attribute, it comes just before its call's end. The first two numbers are the library's handles.
    42 Transfer { step: Step, mode: Mode, communicator: u64, request: u64, peer: i32, tag: i32, bytes: u64 }
    /// From here on, `handle` stands for a new communicator. With a parent, the key is unique only within that.
    43 Members { scope: Scope, handle: u64, key: u64, parent: u64, rank: u32, size: u32, side: u8, ticks: u64 }
    44 Team { step: TeamStep, team: u64, place: u64, ticks: u64 }

    /// Text: a counter's name and its unit, each ended by a zero, and then some instances' values as floats.
    50 GpuValues { reading: u64 }
    /// The values of `reading` are all there, and are those of a kernel. Text: its symbol.
    51 GpuCounted { reading: u64, correlation: u32, device: u32, passes: u32, start: u64, end: u64 }
    /// The same for a stretch of time.
    52 GpuSampled { reading: u64, device: u32, start: u64, end: u64 }
    53 PagingWatched { time: u64 }
    /// With CUPTI's own numbers.
    54 CudaPaging { kind: u32, flags: u32, source: u32, destination: u32, start: u64, end: u64, address: u64, value: u64 }
    /// Text: the next piece of a device's stream of events.
    55 KfdLines { time: u64, device: u32, was_full: u8 }
    /// Of managed memory. Text: the stack, as in a [`Sample`].
    56 Allocated { tid: u32, time: u64, address: u64, bytes: u64, registers: [u64; 17] }
    57 Freed { time: u64, address: u64 }
}

impl Field for GpuWork {
    const WORDS: usize = <Self as Fields>::WORDS;
    fn write(&self, put: &mut impl FnMut(u64)) {
        Fields::write(self, put);
    }
    fn read(next: &mut impl FnMut() -> u64) -> Self {
        Fields::read(next)
    }
}

/// Stands for no stream in [`GpuDependency`], where 0 is no event.
pub const NO_STREAM: u32 = u32::MAX;

pub const fn message_words<F: Fields>(text_bytes: usize) -> u64 {
    (1 + F::WORDS + text_bytes.div_ceil(8)) as u64
}

/// Passes the [`message_words`] words of a message to `put`.
#[inline(always)]
pub fn write_message<F: Fields>(fields: &F, text: &[u8], mut put: impl FnMut(u64)) {
    put(MESSAGE_TAG | u64::from(F::KIND) << 8 | (text.len() as u64) << 32);
    fields.write(&mut put);
    let (whole, rest) = text.as_chunks::<8>();
    whole.iter().for_each(|chunk| put(u64::from_le_bytes(*chunk)));
    if !rest.is_empty() {
        put(rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)));
    }
}

/// The fields and what follows them, if `words` start with a message of that kind that has no text.
#[inline(always)]
pub fn split_message<F: Fields>(words: &[[u8; 8]]) -> Option<(F, &[[u8; 8]])> {
    let ([header, fields @ ..], rest) = words.split_at_checked(1 + F::WORDS)? else { return None };
    let mut fields = fields.iter().map(|word| u64::from_le_bytes(*word));
    (u64::from_le_bytes(*header) == MESSAGE_TAG | u64::from(F::KIND) << 8)
        .then(|| (F::read(&mut || fields.next().unwrap_or(0)), rest))
}

fn read_fields<F: Fields>(bytes: &[u8]) -> Option<(F, &[u8])> {
    let (fields, rest) = bytes.split_at_checked(F::WORDS * 8)?;
    let mut words = fields.as_chunks::<8>().0.iter();
    Some((F::read(&mut || words.next().map_or(0, |word| u64::from_le_bytes(*word))), rest))
}

#[derive(Debug, PartialEq, Eq)]
pub enum Record<'a> {
    Word(Tag, Word),
    Message(Message, &'a [u8]),
    /// Bytes that no agent wrote. Nothing after them is read.
    Garbage,
}

/// The records in bytes drained from a ring.
pub struct Records<'a>(pub &'a [u8]);

impl<'a> Records<'a> {
    fn message(&mut self, header: u64) -> Option<Record<'a>> {
        if header & 15 != MESSAGE_TAG {
            return None;
        }
        let (message, rest) = read_message((header >> 8) as u8, self.0)?;
        let length = (header >> 32) as usize;
        let (padded, rest) = rest.split_at_checked(length.next_multiple_of(8))?;
        self.0 = rest;
        Some(Record::Message(message, padded.get(..length)?))
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Record<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Record<'a>> {
        let (word, rest) = self.0.split_first_chunk::<8>()?;
        self.0 = rest;
        let word = u64::from_le_bytes(*word);
        let tag = match word & 15 {
            1 => Tag::Begin,
            2 => Tag::End,
            3 => Tag::Mark,
            4 => Tag::Progress,
            5 => Tag::Correlate,
            6 => Tag::Abandon,
            7 => Tag::Enter,
            8 => Tag::Count,
            9 => Tag::PythonEnter,
            10 => Tag::PythonFrame,
            11 => Tag::PythonEntry,
            12 => Tag::PythonStack,
            13 => Tag::Call,
            14 => Tag::Attribute,
            _ => {
                return self.message(word).or_else(|| {
                    self.0 = &[];
                    Some(Record::Garbage)
                });
            }
        };
        Some(Record::Word(tag, Word(word)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn messages_and_words_read_back(text: Vec<u8>, end: u64, grid: [u32; 3], name: u8) {
            let kernel = GpuKernel { work: GpuWork { end, ..Default::default() }, grid, ..Default::default() };
            let word = Word::new(Tag::Begin, family::NVTX, name, end);
            let mut bytes = Vec::new();
            write_message(&kernel, &text, |word| bytes.extend(word.to_le_bytes()));
            prop_assert_eq!(bytes.len() as u64, 8 * message_words::<GpuKernel>(text.len()));
            bytes.extend(word.0.to_le_bytes());
            let expected = [Record::Message(Message::GpuKernel(kernel), &text), Record::Word(Tag::Begin, word)];
            prop_assert_eq!(Records(&bytes).collect::<Vec<_>>(), expected);
            prop_assert_eq!((word.family(), word.name()), (family::NVTX, name));
        }

        #[test]
        fn ticks_survive_the_wrap(ticks: u64, skew in -(1i64 << 46)..1 << 46) {
            prop_assert_eq!(Word::new(Tag::End, 0, 0, ticks).ticks(ticks.wrapping_add_signed(skew)), ticks);
        }

        #[test]
        fn wide_words_keep_their_id_and_all_but_the_finest_time(id in 0..1u32 << 20, ticks in 0..1u64 << 62, age in 0..1u64 << 42) {
            let word = Word::wide_at(Tag::Enter, id, ticks);
            prop_assert_eq!((word.id(), word.wide_ticks(ticks + age)), (id as usize, ticks | 7));
        }

        #[test]
        fn reading_stops_at_the_first_garbage(bytes in prop::collection::vec(any::<u8>(), 0..400)) {
            let records: Vec<_> = Records(&bytes).collect();
            prop_assert!(records.iter().rev().skip(1).all(|record| *record != Record::Garbage));
        }
    }
}
