//! Self time and recursion on one thread, from spans in the order of their ends.

use super::SpanStack;
use rustc_hash::FxHashMap;

/// Ended spans of one name that no ended span of that name encloses yet.
#[derive(Clone, Copy)]
struct Group {
    first_start: u64,
    ns: u64,
}

/// Its memory follows the depth of the spans and the number of their names, and not the length of the run.
#[derive(Default)]
pub struct SelfTimes {
    open: SpanStack<()>,
    /// By name, in order of time: the time that an open span of that name would count twice.
    by_name: FxHashMap<usize, Vec<Group>>,
}

/// How much of a span's time the spans inside it took.
#[derive(Debug, Default, PartialEq)]
pub struct NestedTime {
    pub children_ns: u64,
    /// The time of recursive spans, at any depth.
    pub same_name_ns: u64,
}

impl SelfTimes {
    /// Adds the next span to end. `start` is its true start, and `ns` is the part of its time that counts, such as
    /// the part within a window.
    #[inline]
    pub fn end(&mut self, name: usize, depth: u32, start: u64, ns: u64) -> NestedTime {
        let (mut children_ns, mut first_start, mut ns_in_parent) = (0u64, start, ns);
        while let Some(deeper) = self.open.pop_deeper_than(depth) {
            if deeper.start >= start {
                children_ns = children_ns.saturating_add(deeper.child_time).min(ns);
            } else {
                // The parent of these spans ended out of order and moved to another track, so its parent adopts them.
                (first_start, ns_in_parent) = (deeper.start, ns_in_parent.saturating_add(deeper.child_time));
            }
        }
        let parent = self.open.parent_at(depth, first_start);
        parent.child_time = parent.child_time.saturating_add(ns_in_parent);
        NestedTime { children_ns, same_name_ns: self.recursive_ns(name, start, ns) }
    }

    /// The time of the spans called `name` inside the span that has just ended, which then stands for them all.
    #[inline]
    fn recursive_ns(&mut self, name: usize, start: u64, ns: u64) -> u64 {
        let Some(groups) = self.by_name.get_mut(&name) else {
            self.by_name.insert(name, vec![Group { first_start: start, ns }]);
            return 0;
        };
        let mut recursive_ns = 0u64;
        while let Some(group) = groups.pop_if(|group| group.first_start >= start) {
            recursive_ns = recursive_ns.saturating_add(group.ns).min(ns);
        }
        match groups.last_mut().filter(|group| group.first_start >= self.open.top.start) {
            Some(siblings) => siblings.ns = siblings.ns.saturating_add(ns),
            None => groups.push(Group { first_start: start, ns }),
        }
        if groups.len() > 2 * self.open.len() + 16 {
            merge_groups(groups, &self.open);
        }
        recursive_ns
    }
}

/// Groups that lie within the same open spans can never be told apart again.
#[cold]
fn merge_groups(groups: &mut Vec<Group>, open: &SpanStack<()>) {
    let starts = Vec::from_iter(open.iter().map(|span| span.start));
    let enclosing = |group: &Group| starts.partition_point(|&start| start <= group.first_start);
    groups.dedup_by(|later, earlier| {
        let is_same = enclosing(later) == enclosing(earlier);
        earlier.ns = earlier.ns.saturating_add(if is_same { later.ns } else { 0 });
        is_same
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..Default::default() })]

        /// Each step opens a span of one of three names, or closes the innermost span.
        #[test]
        fn streaming_agrees_with_counting_each_moment(steps in prop::collection::vec(0..6usize, 0..1500)) {
            let (mut times, mut open) = (SelfTimes::default(), Vec::<(usize, u64)>::new());
            let (mut streamed, mut counted) = ([(0, 0); 3], [(0, 0); 3]);
            for (time, step) in (0..).zip(steps.iter().copied().chain(std::iter::repeat_n(3, steps.len()))) {
                if step < 3 {
                    open.push((step, time));
                } else if let Some((name, start)) = open.pop() {
                    let nested = times.end(name, open.len() as u32, start, time - start);
                    streamed[name].0 += time - start - nested.children_ns;
                    streamed[name].1 += time - start - nested.same_name_ns;
                }
                for (name, (own, total)) in counted.iter_mut().enumerate() {
                    *own += u64::from(open.last().is_some_and(|innermost| innermost.0 == name));
                    *total += u64::from(open.iter().any(|span| span.0 == name));
                }
            }
            prop_assert_eq!(streamed, counted);
        }
    }

    #[test]
    fn memory_follows_depth_and_not_length() {
        let mut times = SelfTimes::default();
        for time in (0..100_000).step_by(4) {
            times.end(0, 2, time + 1, 1);
            times.end(1, 1, time, 3);
        }
        assert!(times.by_name.values().all(|groups| groups.len() < 30));
        assert_eq!(times.end(0, 0, 0, 100_000), NestedTime { children_ns: 75_000, same_name_ns: 25_000 });
    }
}
