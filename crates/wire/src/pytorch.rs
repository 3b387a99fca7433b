//! What the agent says of PyTorch's operators and layers.

use crate::record::{Tag, Word};

/// A ring's writer and reader each keep this many names of operators and layers, so that a word can stand for one.
pub const NAME_SLOTS: usize = 8192;
/// An operator's further inputs are left out.
pub const MAX_INPUT_WORDS: usize = 128;

/// Autograd numbers the nodes that each thread makes. A forward operator has the number of the next node, and a node
/// keeps its number when the backward pass runs it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sequence {
    pub is_backward: bool,
    /// PyTorch's own number of the thread that ran the forward operator.
    pub thread: u16,
    pub number: u32,
}

impl Sequence {
    /// The number of a node that adds a gradient to a parameter's.
    pub const ACCUMULATION: u32 = u32::MAX;

    #[inline(always)]
    pub const fn word(self) -> Word {
        Word::with_value(
            Tag::Sequence,
            self.is_backward as u8,
            (self.thread as u64) << 32 | self.number as u64,
        )
    }

    pub const fn of(word: Word) -> Self {
        Self {
            is_backward: word.name() != 0,
            thread: (word.value() >> 32) as u16,
            number: word.value() as u32,
        }
    }
}

/// One argument of an operator. It is a word, which that many words of `length` follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Input {
    pub kind: InputKind,
    /// Of a tensor: its `c10::ScalarType`.
    pub element: u16,
    pub length: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InputKind {
    /// Its sizes follow.
    Tensor,
    /// One integer, or a list of them.
    Integers,
    Flag,
}

impl Input {
    pub const fn word(self) -> u64 {
        self.kind as u64 | (self.element as u64) << 8 | (self.length as u64) << 24
    }

    pub fn of(word: u64) -> Option<Self> {
        let kind = *[InputKind::Tensor, InputKind::Integers, InputKind::Flag].get(usize::from(word as u8))?;
        Some(Self { kind, element: (word >> 8) as u16, length: (word >> 24) as u16 })
    }
}
