//! Where a recording allows two readings, a replay is made for each.

use serde::Serialize;

/// Each kind asks whether a dependency exists. If it does not, the wait keeps its recorded length, or the tasks
/// stay with the workers that ran them. Only [`GuessKind::Timer`] asks whether a wait is not needed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum GuessKind {
    Waker,
    Polling,
    Spinning,
    Pool,
    Deadline,
    /// If it holds, the wait takes no time.
    Timer,
}

impl GuessKind {
    pub const fn question(self) -> &'static str {
        match self {
            Self::Waker => "which thread ended some waits that no call was recorded for",
            Self::Polling => "whether a loop of sleeps polls for another thread's work",
            Self::Spinning => "which thread a spinning thread waits for",
            Self::Pool => "whether workers take their tasks from one queue",
            Self::Deadline => "whether a loop sleeps until a deadline",
            Self::Timer => "whether the work needs the ticks of a periodic timer",
        }
    }

    const fn bit(self) -> u8 {
        1 << self as u8
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Guess {
    pub kind: GuessKind,
    pub is_likely: bool,
}

impl Guess {
    pub fn new(kind: GuessKind, is_likely: bool) -> Option<Self> {
        Some(Self { kind, is_likely })
    }

    /// The reading in which this guess, and all that are like it, go the other way.
    pub fn reversed(self) -> Reading {
        let (asserted, denied) = if self.is_likely { (0, self.kind.bit()) } else { (self.kind.bit(), 0) };
        Reading { asserted, denied }
    }
}

/// The kinds of guess that all hold, and those that all fail. The other guesses go the likelier way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    asserted: u8,
    denied: u8,
}

impl Reading {
    pub const LIKELY: Self = Self { asserted: 0, denied: 0 };
    /// A deadline is the only dependency that makes a gain smaller.
    pub const OPTIMISTIC: Self =
        Self { asserted: !GuessKind::Deadline.bit(), denied: GuessKind::Deadline.bit() };
    pub const PESSIMISTIC: Self =
        Self { asserted: Self::OPTIMISTIC.denied, denied: Self::OPTIMISTIC.asserted };

    /// What is no guess always holds.
    #[inline]
    pub fn holds(self, guess: Option<Guess>) -> bool {
        guess.is_none_or(|Guess { kind, is_likely }| {
            self.denied & kind.bit() == 0 && (is_likely || self.asserted & kind.bit() != 0)
        })
    }
}
