//! When the recording of each process is paused. What begins in a pause is left out.

use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use taut_recording::ProcessId;
use taut_wire::Ticks;

/// Spans are read a moment after the pauses around them, so only the latest are needed.
const KEPT: usize = 1 << 16;

/// In order. One that goes on ends at the largest number.
#[derive(Default)]
pub struct Pauses(VecDeque<(Ticks, Ticks)>);

impl Pauses {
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
}

#[derive(Default)]
pub struct AllPauses {
    by_process: FxHashMap<ProcessId, Pauses>,
    none: Pauses,
    has_had_any: bool,
}

impl AllPauses {
    pub fn of(&self, process: ProcessId) -> &Pauses {
        self.by_process.get(&process).unwrap_or(&self.none)
    }

    pub fn has_none(&self) -> bool {
        !self.has_had_any
    }

    pub fn set(&mut self, process: ProcessId, is_paused: bool, ticks: Ticks) {
        self.has_had_any |= is_paused;
        let pauses = self.by_process.entry(process).or_default();
        if is_paused && !pauses.goes_on() {
            pauses.0.drain(..(pauses.0.len() + 1).saturating_sub(KEPT));
            pauses.0.push_back((ticks, Ticks::MAX));
        } else if !is_paused && let Some((_, end @ Ticks::MAX)) = pauses.0.back_mut() {
            *end = ticks;
        }
    }

    pub fn forget(&mut self, process: ProcessId) {
        self.by_process.remove(&process);
    }
}
