//! Summing samples and states, for a recording whose size must not follow the length of the run.

use crate::format::events::ChunkEncoder;
use crate::model::{MetricId, Sample, StackId, State, ThreadId};
use std::collections::BTreeMap;

#[derive(Default)]
pub struct RunningSums {
    samples: BTreeMap<(ThreadId, StackId, MetricId), Sample>,
    /// By thread and activity: a state that ends when the latest state did, and is as long as all states together.
    states: BTreeMap<(ThreadId, u8), State>,
}

impl RunningSums {
    pub fn sample(&mut self, sample: &Sample) {
        let sum = self
            .samples
            .entry((sample.thread, sample.stack, sample.metric))
            .or_insert(Sample { weight: 0, ..*sample });
        (sum.weight, sum.time) = (sum.weight.saturating_add(sample.weight), sample.time);
    }

    pub fn state(&mut self, state: &State) {
        let key = (state.thread, state.activity as u8);
        let before = self.states.get(&key).map_or(0, |sum| sum.end - sum.start);
        self.states
            .insert(key, State { start: state.start.saturating_sub(before), is_estimated: true, ..*state });
    }

    pub fn empty_into(&mut self, events: &mut ChunkEncoder) {
        let mut states: Vec<_> = std::mem::take(&mut self.states).into_values().collect();
        states.sort_by_key(|state| state.end);
        states.iter().for_each(|state| events.state(state));
        std::mem::take(&mut self.samples).values().for_each(|sample| events.sample(sample));
    }
}
