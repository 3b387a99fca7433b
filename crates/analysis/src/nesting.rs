//! Self time and recursion on one thread, from spans that arrive after those inside them.

use rustc_hash::FxHashMap;

/// Ended spans that no ended span encloses yet.
#[derive(Clone, Copy)]
struct Run {
    first_start: u64,
    ns: u64,
}

#[derive(Default)]
pub struct Nesting {
    /// By rising depth: the ended children of each span that is still open.
    levels: Vec<(u32, Run)>,
    /// By name, in order of time: what an open span of that name would count twice.
    by_name: FxHashMap<usize, Vec<Run>>,
}

/// Parts of a span's time that spans inside it took.
#[derive(Debug, Default, PartialEq)]
pub struct Inside {
    pub children_ns: u64,
    pub same_name_ns: u64,
}

impl Nesting {
    /// `start` is the span's true one; `ns` is as much of it as counts.
    #[inline]
    pub fn end(&mut self, name: usize, depth: u32, start: u64, ns: u64) -> Inside {
        let (mut inside, mut adopted) = (Inside::default(), Run { first_start: start, ns });
        while let Some((_, run)) = self.levels.pop_if(|(level, _)| *level > depth) {
            if run.first_start >= start {
                inside.children_ns = inside.children_ns.saturating_add(run.ns).min(ns);
            } else {
                // Their parent ended out of turn and left the thread's track, so its parent has them.
                adopted = Run { first_start: run.first_start, ns: adopted.ns.saturating_add(run.ns) };
            }
        }
        match self.levels.last_mut().filter(|(level, _)| *level == depth) {
            Some((_, siblings)) => siblings.ns = siblings.ns.saturating_add(adopted.ns),
            None => self.levels.push((depth, adopted)),
        }
        let Some(runs) = self.by_name.get_mut(&name) else {
            self.by_name.insert(name, vec![Run { first_start: start, ns }]);
            return inside;
        };
        while let Some(run) = runs.pop_if(|run| run.first_start >= start) {
            inside.same_name_ns = inside.same_name_ns.saturating_add(run.ns).min(ns);
        }
        let siblings_start = self.levels.last().map_or(start, |(_, siblings)| siblings.first_start);
        match runs.last_mut().filter(|run| run.first_start >= siblings_start) {
            Some(among_siblings) => among_siblings.ns = among_siblings.ns.saturating_add(ns),
            None => runs.push(Run { first_start: start, ns }),
        }
        if runs.len() > 2 * self.levels.len() + 16 {
            // Runs that the same open spans enclose can never be told apart again.
            let level_of =
                |run: &Run| self.levels.partition_point(|(_, level)| level.first_start <= run.first_start);
            runs.dedup_by(|later, earlier| {
                let is_same = level_of(later) == level_of(earlier);
                earlier.ns = earlier.ns.saturating_add(if is_same { later.ns } else { 0 });
                is_same
            });
        }
        inside
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..Default::default() })]

        /// Each step opens a span of one of three names, or closes one.
        #[test]
        fn streaming_agrees_with_counting_each_moment(steps in prop::collection::vec(0..6usize, 0..1500)) {
            let (mut nesting, mut open) = (Nesting::default(), Vec::<(usize, u64)>::new());
            let (mut streamed, mut counted) = ([(0, 0); 3], [(0, 0); 3]);
            for (time, step) in (0..).zip(steps.iter().copied().chain(std::iter::repeat_n(3, steps.len()))) {
                if step < 3 {
                    open.push((step, time));
                } else if let Some((name, start)) = open.pop() {
                    let inside = nesting.end(name, open.len() as u32, start, time - start);
                    streamed[name].0 += time - start - inside.children_ns;
                    streamed[name].1 += time - start - inside.same_name_ns;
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
        let mut nesting = Nesting::default();
        for time in (0..100_000).step_by(4) {
            nesting.end(0, 2, time + 1, 1);
            nesting.end(1, 1, time, 3);
        }
        assert!(nesting.by_name.values().all(|runs| runs.len() < 30));
        assert_eq!(nesting.end(0, 0, 0, 100_000), Inside { children_ns: 75_000, same_name_ns: 25_000 });
    }
}
