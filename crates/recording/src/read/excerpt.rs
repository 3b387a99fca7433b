//! Reading a part that begins in the middle of its run.

use super::catalog::Catalog;
use crate::model::{Event, MetricId};

impl Catalog {
    /// For when all definitions are in.
    pub(crate) fn mark_left_out(&mut self) {
        let start = self.excerpt_has_totals.map_or(0, |_| self.start());
        let is_excerpt = self.excerpt_has_totals.is_some();
        let was_over = |end: Option<u64>| is_excerpt && end.is_some_and(|end| end <= start);
        for process in &mut self.processes {
            process.is_left_out |= was_over(process.end);
            process.rank.take_if(|_| process.is_left_out);
            process.start = process.start.max(start);
        }
        for thread in &mut self.threads {
            thread.is_left_out =
                was_over(thread.end) || self.processes[thread.process.0 as usize].is_left_out;
            thread.start = thread.start.max(start);
        }
        if self.excerpt_has_totals == Some(false) {
            (self.calls, self.call_totals) = Default::default();
        }
    }
}

/// Shortens an event that began before `start`. Returns whether any of it is left.
#[inline(never)]
pub(crate) fn clip(event: &mut Event, start: u64) -> bool {
    let end = match event {
        Event::Span(span) => {
            span.start = span.start.max(start);
            span.end
        }
        Event::State(state) => {
            state.start = state.start.max(start);
            state.end
        }
        Event::Sample(sample) => {
            if sample.metric == MetricId::BLOCKED {
                sample.weight = sample.weight.min(sample.time.saturating_sub(start));
            }
            sample.time
        }
        Event::Mark(mark) => mark.time,
        // Its value holds until the next.
        Event::Counter(counter) => {
            counter.time = counter.time.max(start);
            return true;
        }
    };
    end > start
}
