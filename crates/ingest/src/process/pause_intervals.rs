//! When the recording of each process is paused. What begins in a pause is left out.

use std::collections::VecDeque;
use taut_wire::Ticks;

/// Spans are read a moment after the pauses around them, so only the latest are needed.
const KEPT: usize = 1 << 16;

/// In order. One that goes on ends at the largest number.
#[derive(Default)]
pub struct PauseIntervals(VecDeque<(Ticks, Ticks)>);

impl PauseIntervals {
    pub fn covers(&self, ticks: Ticks) -> bool {
        !self.0.is_empty()
            && self
                .0
                .get(self.0.partition_point(|&(_, end)| end <= ticks))
                .is_some_and(|&(start, _)| start <= ticks)
    }

    pub fn any_since(&self, ticks: Ticks) -> bool {
        self.0.back().is_some_and(|&(_, end)| end > ticks)
    }

    pub fn goes_on(&self) -> bool {
        self.0.back().is_some_and(|&(_, end)| end == Ticks::MAX)
    }

    pub(super) fn begin(&mut self, ticks: Ticks) {
        self.0.drain(..(self.0.len() + 1).saturating_sub(KEPT));
        self.0.push_back((ticks, Ticks::MAX));
    }

    pub(super) fn end(&mut self, ticks: Ticks) {
        if let Some((_, end @ Ticks::MAX)) = self.0.back_mut() {
            *end = ticks;
        }
    }
}
