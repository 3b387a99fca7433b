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

use std::borrow::BorrowMut;

/// A span that has not ended. Times are in whichever unit the caller uses.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct OpenSpan<T> {
    pub start: u64,
    /// The time of the children that have ended.
    pub child_time: u64,
    /// The depth of a span that begins directly inside this span.
    pub child_depth: u32,
    pub data: T,
}

impl<T> OpenSpan<T> {
    /// A span that begins directly inside this span. A span that is not recorded adds no depth to its own children.
    #[inline(always)]
    pub fn child(&self, start: u64, is_recorded: bool, data: T) -> Self {
        Self { start, child_time: 0, child_depth: self.child_depth + u32::from(is_recorded), data }
    }

    /// How many recorded spans enclose this span, which must itself be recorded.
    #[inline(always)]
    pub fn depth(&self) -> u32 {
        self.child_depth - 1
    }
}

/// The open spans of one thread, above a root that stands for the thread and is never popped.
///
/// `Outer` is a borrowed vector only inside [`Self::with_local_top`].
pub struct SpanStack<T, Outer = Vec<OpenSpan<T>>> {
    /// The innermost open span, or the root.
    pub top: OpenSpan<T>,
    /// The root and the spans that enclose `top`, outermost first. Empty if `top` is the root.
    outer: Outer,
}

impl<T: Default> Default for SpanStack<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T> SpanStack<T> {
    pub fn new(root: T) -> Self {
        Self { top: OpenSpan { start: 0, child_time: 0, child_depth: 0, data: root }, outer: Vec::new() }
    }

    /// The root, and then the open spans from the outermost to the innermost.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &OpenSpan<T>> {
        self.outer.iter().chain([&self.top])
    }

    /// The spans below the top, the root first, and the top. For a caller whose spans can end out of order.
    pub fn split_mut(&mut self) -> (&mut Vec<OpenSpan<T>>, &mut OpenSpan<T>) {
        (&mut self.outer, &mut self.top)
    }

    /// Runs `hot_loop` on this stack with the top in a local variable, where the compiler can keep it in registers.
    #[inline(always)]
    pub fn with_local_top<R>(
        &mut self,
        hot_loop: impl FnOnce(&mut SpanStack<T, &mut Vec<OpenSpan<T>>>) -> R,
    ) -> R
    where
        T: Copy,
    {
        let mut local = SpanStack { top: self.top, outer: &mut self.outer };
        let result = hot_loop(&mut local);
        self.top = local.top;
        result
    }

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

impl<T, Outer: BorrowMut<Vec<OpenSpan<T>>>> SpanStack<T, Outer> {
    /// The number of open spans, without the root.
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.outer.borrow().len()
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline(always)]
    pub fn push(&mut self, span: OpenSpan<T>) {
        self.outer.borrow_mut().push(std::mem::replace(&mut self.top, span));
    }

    #[inline(always)]
    pub fn pop(&mut self) -> Option<OpenSpan<T>> {
        self.pop_if(|_, _| true)
    }

    /// Pops the innermost span if `should_pop` holds for that span and its parent.
    #[inline(always)]
    pub fn pop_if(
        &mut self,
        should_pop: impl FnOnce(&OpenSpan<T>, &OpenSpan<T>) -> bool,
    ) -> Option<OpenSpan<T>> {
        let parent = self.outer.borrow_mut().pop_if(|parent| should_pop(&self.top, parent))?;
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

    #[test]
    fn changes_to_a_local_top_reach_the_stack() {
        let mut stack = SpanStack::new("thread");
        stack.push(stack.top.child(1, true, "first"));
        stack.with_local_top(|stack| {
            stack.pop();
            stack.push(stack.top.child(2, true, "second"));
            stack.top.child_time = 5;
        });
        let spans = Vec::from_iter(stack.iter().map(|span| (span.data, span.child_time)));
        assert_eq!(spans, [("thread", 0), ("second", 5)]);
    }
}
