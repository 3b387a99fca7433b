//! Intervals of time, each a start and an end.

/// Merges the intervals that overlap or touch. They must come in the order of their starts.
pub fn union(intervals: impl Iterator<Item = (u64, u64)>) -> Vec<(u64, u64)> {
    let mut merged = Vec::<(u64, u64)>::new();
    for (start, end) in intervals {
        match merged.last_mut().filter(|last| start <= last.1) {
            Some(last) => last.1 = last.1.max(end),
            None => merged.push((start, end)),
        }
    }
    merged
}

/// The sum of the lengths, in which overlapping time counts more than once.
pub fn total_ns(intervals: &[(u64, u64)]) -> u64 {
    intervals.iter().fold(0, |sum, (start, end)| sum.saturating_add(end.saturating_sub(*start)))
}

/// The time that lies in at least one of the intervals, which may come in any order.
pub fn covered_ns(mut intervals: Vec<(u64, u64)>) -> u64 {
    intervals.sort_unstable();
    total_ns(&union(intervals.into_iter()))
}

/// Measures how much of each stretch lies in some intervals. Both come in order, and the intervals do not overlap.
pub(crate) struct Overlaps<'a>(&'a [(u64, u64)]);

impl<'a> Overlaps<'a> {
    pub fn new(intervals: &'a [(u64, u64)]) -> Self {
        Self(intervals)
    }

    #[inline]
    pub fn with(&mut self, (start, end): (u64, u64)) -> u64 {
        self.0 = &self.0[self.0.iter().take_while(|interval| interval.1 <= start).count()..];
        let inside = self.0.iter().take_while(|interval| interval.0 < end);
        inside
            .map(|interval| interval.1.min(end).saturating_sub(interval.0.max(start)))
            .fold(0, u64::saturating_add)
    }
}
