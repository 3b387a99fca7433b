//! Nesting spans whose ends are known when they begin.

use super::SpanStack;

/// Nests whole spans that come sorted by start, and among equal starts with the longest first.
///
/// For each span, pop what has ended by its start, and then push the span if it [fits](Self::fits).
pub struct IntervalStack<T>(SpanStack<Option<Interval<T>>>);

struct Interval<T> {
    end: u64,
    data: T,
}

impl<T> Default for IntervalStack<T> {
    fn default() -> Self {
        Self(SpanStack::default())
    }
}

impl<T> IntervalStack<T> {
    /// Pops the innermost span if it has ended by `time`, and returns its data and its depth.
    pub fn pop_ended_by(&mut self, time: u64) -> Option<(T, u32)> {
        let ended = self.0.pop_if(|top, _| top.data.as_ref().is_some_and(|top| top.end <= time))?;
        let depth = ended.depth();
        Some((ended.data?.data, depth))
    }

    /// False if a span that lasts until `end` would outlast its parent. Such a span needs a track of its own.
    pub fn fits(&self, end: u64) -> bool {
        self.0.top.data.as_ref().is_none_or(|parent| end <= parent.end)
    }

    pub fn innermost(&self) -> Option<&T> {
        self.0.top.data.as_ref().map(|span| &span.data)
    }

    pub fn push(&mut self, start: u64, end: u64, data: T) {
        self.0.push(self.0.top.child(start, true, Some(Interval { end, data })));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_come_out_by_end_with_their_depths_unless_they_outlast_their_parent() {
        let (mut stack, mut ended, mut misfits) = (IntervalStack::default(), Vec::new(), Vec::new());
        for (start, end, name) in
            [(0, 9, "outer"), (0, 4, "a"), (2, 6, "across"), (4, 9, "b"), (9, 9, "next")]
        {
            ended.extend(std::iter::from_fn(|| stack.pop_ended_by(start)));
            if stack.fits(end) { stack.push(start, end, name) } else { misfits.push(name) }
        }
        assert_eq!(ended, [("a", 1), ("b", 1), ("outer", 0)]);
        assert_eq!((misfits, stack.innermost()), (vec!["across"], Some(&"next")));
    }
}
