//! Nesting the spans of one thread.
//!
//! [`SpanStack`] holds the spans that are open. Spans reach it in one of three orders:
//!
//! | Order | Source | What to call |
//! |---|---|---|
//! | Begin and end events | A running program | [`SpanStack::push`] and [`SpanStack::pop`] |
//! | Whole spans, by start | Other tools' files | [`IntervalStack`] |
//! | Whole spans, by end, with their depth | A recording | [`SpanStack::pop_deeper_than`] and [`SpanStack::parent_at`], or [`SelfTimes`] |

mod intervals;
mod self_time;

pub use intervals::IntervalStack;
pub use self_time::{NestedTime, SelfTimes};

/// A span that has not ended. Times are in whichever unit the caller uses.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct OpenSpan<T, Time = u64> {
    pub start: Time,
    /// The time of the children that have ended.
    pub child_time: Time,
    /// The depth of a span that begins directly inside this span.
    pub child_depth: u32,
    pub data: T,
}

impl<T, Time: Default> OpenSpan<T, Time> {
    /// A span that begins directly inside this span. A span that is not recorded adds no depth to its own children.
    #[inline(always)]
    pub fn child(&self, start: Time, is_recorded: bool, data: T) -> Self {
        Self {
            start,
            child_time: Time::default(),
            child_depth: self.child_depth + u32::from(is_recorded),
            data,
        }
    }

    /// How many recorded spans enclose this span, which must itself be recorded.
    #[inline(always)]
    pub fn depth(&self) -> u32 {
        self.child_depth - 1
    }
}

/// The open spans of one thread, above a root that stands for the thread and is never popped.
pub struct SpanStack<T, Time = u64> {
    /// The innermost open span, or the root.
    pub top: OpenSpan<T, Time>,
    /// The root and the spans that enclose `top`, outermost first. Empty if `top` is the root. A caller changes it
    /// only for spans that end out of order, or in a loop that holds `top` in registers.
    pub outer: Vec<OpenSpan<T, Time>>,
}

impl<T: Default> Default for SpanStack<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T> SpanStack<T> {
    /// For spans in the order of their ends. When a span at `depth` ends, call this until it returns `None`.
    ///
    /// A recording has no begin events, so an open span is known only from its children that have ended. Each span
    /// returned was made by [`Self::parent_at`], and holds what was gathered from spans deeper than `depth`.
    #[inline]
    pub fn pop_deeper_than(&mut self, depth: u32) -> Option<OpenSpan<T>> {
        self.pop_if(|top, _| top.child_depth > depth)
    }

    /// For spans in the order of their ends: the parent of a span at `depth`, once the deeper spans are popped. A
    /// parent is opened by its first child, whose `start` stands in for the parent's own.
    #[inline]
    pub fn parent_at(&mut self, depth: u32, start: u64) -> &mut OpenSpan<T>
    where
        T: Default,
    {
        if self.top.child_depth < depth {
            self.push(OpenSpan { start, child_depth: depth, ..OpenSpan::default() });
        }
        &mut self.top
    }
}

impl<T, Time: Default> SpanStack<T, Time> {
    pub fn new(root: T) -> Self {
        let top =
            OpenSpan { start: Time::default(), child_time: Time::default(), child_depth: 0, data: root };
        Self { top, outer: Vec::new() }
    }

    /// The root, and then the open spans from the outermost to the innermost.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &OpenSpan<T, Time>> {
        self.outer.iter().chain([&self.top])
    }

    /// The number of open spans, without the root.
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.outer.len()
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline(always)]
    pub fn push(&mut self, span: OpenSpan<T, Time>) {
        self.outer.push(std::mem::replace(&mut self.top, span));
    }

    #[inline(always)]
    pub fn pop(&mut self) -> Option<OpenSpan<T, Time>> {
        self.pop_if(|_, _| true)
    }

    /// Pops the innermost span if `should_pop` holds for that span and its parent.
    #[inline(always)]
    pub fn pop_if(
        &mut self,
        should_pop: impl FnOnce(&OpenSpan<T, Time>, &OpenSpan<T, Time>) -> bool,
    ) -> Option<OpenSpan<T, Time>> {
        let parent = self.outer.pop_if(|parent| should_pop(&self.top, parent))?;
        Some(std::mem::replace(&mut self.top, parent))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_that_is_not_recorded_adds_no_depth_and_the_root_stays() {
        let mut stack = SpanStack::new("thread");
        for (name, is_recorded) in [("main", true), ("filtered", false), ("solve", true)] {
            stack.push(stack.top.child(0, is_recorded, name));
        }
        assert_eq!((stack.top.depth(), stack.len()), (1, 3));
        assert_eq!(stack.pop_if(|_, parent| parent.data == "main"), None);
        let popped = Vec::from_iter(std::iter::from_fn(|| Some(stack.pop()?.data)));
        assert_eq!((popped, stack.top.data), (vec!["solve", "filtered", "main"], "thread"));
    }
}
