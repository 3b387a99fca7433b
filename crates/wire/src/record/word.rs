//! The records that take one word.

use crate::Ticks;

/// The low four bits of every extended word. The next four bits say which [`Tag`] it has.
const EXTENDED: u8 = 14;

macro_rules! tags {
    ($($(#[$doc:meta])* $name:ident = $number:literal,)*) => {
        /// What a [`Word`] stands for. The parent module has the layouts.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u8)]
        pub enum Tag { $($(#[$doc])* $name = $number,)* }

        impl Tag {
            pub const ALL: &[Self] = &[$(Self::$name),*];

            #[inline(always)]
            pub(super) fn of(word: u64) -> Option<Self> {
                match word as u8 & tag_mask(word as u8) {
                    $($number => Some(Self::$name),)*
                    _ => None,
                }
            }
        }
    };
}

tags! {
    Begin = 1,
    End = 2,

    /// Wide: a function's id and the time. An `End` of its family follows.
    Enter = 3,
    /// Wide: the id of a function whose calls are only counted.
    Count = 4,
    /// Wide: like `Enter`, with the slot of a Python code object for the id.
    PythonEnter = 5,
    /// Wide: the slot of a frame's code object, and the frame's instruction.
    PythonFrame = 6,
    /// Wide: like `Enter`, with the id that a [`super::CallName`] has defined.
    Call = 7,
    /// Wide: like `Enter`, with the slot that a [`super::TorchName`] has defined.
    Torch = 8,

    /// Extended: a name and the time.
    Mark = 0x0e,
    /// Extended: a name and the time.
    Progress = 0x1e,
    /// Extended: a [`super::CallKind`] and a correlation id. It precedes the `Begin` of a GPU call.
    Correlate = 0x2e,
    /// Extended: the time at which the thread ended inside a region.
    Abandon = 0x3e,
    /// Extended: the address of a [`crate::python::Step::Entry`].
    PythonEntry = 0x4e,
    /// Extended: how many of the frames and entries before it make up the stack of the next event. From
    /// [`KEPT_FRAMES_SHIFT`] on: how many outer frames it shares with the stack before.
    PythonStack = 0x5e,
    /// Extended: a [`crate::wrapped::Attribute`] and its value.
    Attribute = 0x6e,
    /// Extended: a [`crate::pytorch::Sequence`]. It precedes the start of its operator.
    Sequence = 0x7e,
    /// Extended: the stack of the next event is the one that came with the latest forward `Sequence`.
    PythonAgain = 0x8e,
}

/// Which bits of a word's first byte are its tag.
#[inline(always)]
const fn tag_mask(first_byte: u8) -> u8 {
    if first_byte & 15 == EXTENDED { 0xff } else { 15 }
}

/// Regions nest within a family, but each annotation library pushes and pops on its own.
pub mod family {
    pub const TAUT: u8 = 0;
    pub const ROCTX: u8 = 1;
    pub const GPU_CALL: u8 = 2;
    pub const FUNCTION: u8 = 3;
    pub const PYTHON: u8 = 4;
    pub const WRAPPED: u8 = 5;
    pub const OPERATOR: u8 = 6;
    pub const LAYER: u8 = 7;
    /// The regions of PyTorch's `record_function`.
    pub const TORCH_REGION: u8 = 8;
    /// NVTX's default domain. Named domains share the values above it.
    pub const NVTX: u8 = 9;
    pub const COUNT: u8 = 16;
}

/// A ring's writer and reader each keep this many names, so that a word can stand for one.
pub const NAME_SLOTS: usize = 256;

const TICK_BITS: u32 = 48;
/// A wide word drops this many low bits of a time, which is a few nanoseconds.
pub const COARSE_BITS: u32 = 3;
pub const WIDE_VALUE_SHIFT: u32 = 24;
pub const KEPT_FRAMES_SHIFT: u32 = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Word(pub u64);

impl Word {
    /// A narrow word, or an extended word that holds a time and so has no family.
    #[inline(always)]
    pub const fn new(tag: Tag, family: u8, name: u8, ticks: Ticks) -> Self {
        let first_byte = tag as u8 | family << 4 & !tag_mask(tag as u8);
        Self(first_byte as u64 | (name as u64) << 8 | ticks.raw() << 16)
    }

    /// An extended word that holds the low 48 bits of a number.
    #[inline(always)]
    pub const fn with_value(tag: Tag, name: u8, value: u64) -> Self {
        Self(tag as u64 | (name as u64) << 8 | value << 16)
    }

    #[inline(always)]
    pub const fn wide(tag: Tag, id: u32, value: u64) -> Self {
        Self(tag as u64 | (id as u64 & 0xf_ffff) << 4 | value << WIDE_VALUE_SHIFT)
    }

    #[inline(always)]
    pub const fn wide_at(tag: Tag, id: u32, ticks: Ticks) -> Self {
        Self::wide(tag, id, ticks.raw() >> COARSE_BITS)
    }

    #[inline(always)]
    pub const fn id(self) -> usize {
        (self.0 >> 4 & 0xf_ffff) as usize
    }

    pub const fn wide_value(self) -> u64 {
        self.0 >> WIDE_VALUE_SHIFT
    }

    /// The time of a wide word, given a time from at most 45 minutes later. It is rounded up, so that a call
    /// never seems to start before the one before it has ended.
    #[inline(always)]
    pub const fn wide_ticks(self, later: Ticks) -> Ticks {
        // The clocks of two processors may differ by a little.
        let latest = later.raw().wrapping_add(1 << 32) >> COARSE_BITS;
        let age = latest.wrapping_sub(self.wide_value()) << WIDE_VALUE_SHIFT >> WIDE_VALUE_SHIFT;
        Ticks::from_raw(latest.wrapping_sub(age) << COARSE_BITS | ((1 << COARSE_BITS) - 1))
    }

    #[inline(always)]
    pub const fn is(self, tag: Tag) -> bool {
        self.0 as u8 & tag_mask(tag as u8) == tag as u8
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

    /// The whole tick count, given a reading within half a wrap of the word's time (13 hours at 3 GHz).
    #[inline(always)]
    pub const fn ticks(self, near: Ticks) -> Ticks {
        let difference =
            (self.value().wrapping_sub(near.raw()) << (64 - TICK_BITS)) as i64 >> (64 - TICK_BITS);
        Ticks::from_raw(near.raw().wrapping_add(difference as u64))
    }
}
