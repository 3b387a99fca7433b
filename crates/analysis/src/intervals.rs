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

/// `stretches` come in order.
pub fn without(stretches: impl Iterator<Item = (u64, u64)>, mut holes: Vec<(u64, u64)>) -> Vec<(u64, u64)> {
    holes.sort();
    let (holes, mut left) = (union(holes.into_iter()), Vec::new());
    for (mut start, end) in stretches {
        for hole in
            holes[holes.partition_point(|hole| hole.1 <= start)..].iter().take_while(|hole| hole.0 < end)
        {
            left.push((start, hole.0));
            start = hole.1;
        }
        left.push((start, end));
    }
    left.retain(|(start, end)| start < end);
    left
}

/// The intervals are in order and do not overlap. Each holds its end, and not its start.
pub fn is_within(stretches: &[(u64, u64)], time: u64) -> bool {
    stretches.get(stretches.partition_point(|&(_, end)| end < time)).is_some_and(|&(start, _)| start < time)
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
