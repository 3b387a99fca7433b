//! Time that no stack stands for yet, with when it was spent, so that its stack can be written at its own date.

use crate::time::MILLISECOND;
use std::collections::VecDeque;

/// Stretches that lie within this are one piece, so it is how far a date can be off.
const JOINED_NS: u64 = 4 * MILLISECOND;
/// Beyond it the oldest are joined.
const MAX_PIECES: usize = 4096;

/// `ns` were spent between `start` and `end`.
#[derive(Clone, Copy)]
struct Interval {
    start: u64,
    end: u64,
    ns: u64,
}

impl Interval {
    /// How much of its extent this much of its time takes.
    fn extent_of(&self, ns: u64) -> u64 {
        (u128::from(self.end - self.start) * u128::from(ns) / u128::from(self.ns)) as u64
    }
}

/// Oldest first.
#[derive(Default)]
pub struct Intervals {
    queue: VecDeque<Interval>,
    total_ns: u64,
}

impl Intervals {
    pub fn total_ns(&self) -> u64 {
        self.total_ns
    }

    /// Of the newest, or 0.
    pub fn end(&self) -> u64 {
        self.queue.back().map_or(0, |last| last.end)
    }

    /// `start` is no earlier than the last end.
    pub fn add(&mut self, start: u64, end: u64) {
        let ns = end - start;
        self.total_ns += ns;
        match self.queue.back_mut() {
            _ if ns == 0 => {}
            Some(last) if end - last.start <= JOINED_NS || start - last.start == last.ns => {
                (last.end, last.ns) = (end, last.ns + ns)
            }
            _ => self.queue.push_back(Interval { start, end, ns }),
        }
        if self.queue.len() > MAX_PIECES
            && let Some((oldest, next)) = self.queue.pop_front().zip(self.queue.front_mut())
        {
            (next.start, next.ns) = (oldest.start, next.ns + oldest.ns);
        }
    }

    /// Returns how much of `ns` there was.
    pub fn drop_newest(&mut self, ns: u64) -> u64 {
        let dropped_ns = ns.min(self.total_ns);
        self.total_ns -= dropped_ns;
        let mut left_ns = dropped_ns;
        while let Some(whole) = self.queue.pop_back_if(|last| last.ns <= left_ns) {
            left_ns -= whole.ns;
        }
        if let Some(last) = self.queue.back_mut() {
            (last.end, last.ns) = (last.end - last.extent_of(left_ns), last.ns - left_ns);
        }
        dropped_ns
    }

    /// Passes on up to `ns`, in parts of at most `grain_ns`, each as its end and its length.
    pub fn take_oldest(&mut self, mut ns: u64, grain_ns: u64, mut take: impl FnMut(u64, u64)) {
        while let Some(first) = self.queue.front_mut().filter(|_| ns > 0) {
            let part_ns = ns.min(grain_ns).min(first.ns);
            (first.start, first.ns) = (first.start + first.extent_of(part_ns), first.ns - part_ns);
            take(first.start, part_ns);
            (ns, self.total_ns) = (ns - part_ns, self.total_ns - part_ns);
            self.queue.pop_front_if(|first| first.ns == 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_is_given_back_whole_and_at_its_dates() {
        let mut pieces = Intervals::default();
        for (start, end) in [(0, 30), (30, 35), (100, 101), (102, 103), (200, 210)] {
            pieces.add(start * MILLISECOND, end * MILLISECOND);
        }
        assert_eq!(pieces.drop_newest(6 * MILLISECOND), 6 * MILLISECOND);
        let mut parts = Vec::new();
        pieces.take_oldest(u64::MAX, 20 * MILLISECOND, |end, ns| {
            parts.push((end / MILLISECOND, ns / MILLISECOND))
        });
        assert_eq!((parts, pieces.total_ns()), (vec![(20, 20), (35, 15), (103, 2), (204, 4)], 0));
    }
}
