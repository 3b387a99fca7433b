//! Causal experiments. Like all definitions these types are the file format, and never change.

use super::ids::LocationId;
use serde::{Deserialize, Serialize};

/// A stretch of a run in which one piece of code was made to seem faster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Experiment {
    /// A function's name, or `FILE:LINE`. Empty in a baseline that had none.
    pub target: String,
    /// How much less time the target seemed to take. 0 is a baseline.
    pub speedup_percent: u32,
    pub start: u64,
    pub end: u64,
    /// What the virtual clock lost against the real one.
    pub delay_ns: u64,
    /// How many visits were left to pass between the change and the start.
    pub settling_visits: u64,
    pub checks: Checks,
    pub progress: Vec<Visits>,
    /// How many samples fell on each address.
    pub samples: Vec<(LocationId, u32)>,
}

/// Sums over the moments at which a thread looked for the target on its stack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Checks {
    pub count: u64,
    /// The time that those which found it stand for.
    pub target_ns: u64,
    /// Those before which the thread had been woken.
    pub wakes: u64,
    /// Time running or waiting for a CPU, and the second alone.
    pub busy_ns: u64,
    pub preempted_ns: u64,
}

impl Checks {
    /// Combines each sum with the same one of `other`.
    pub fn zip(self, other: Self, combine: fn(u64, u64) -> u64) -> Self {
        Self {
            count: combine(self.count, other.count),
            target_ns: combine(self.target_ns, other.target_ns),
            wakes: combine(self.wakes, other.wakes),
            busy_ns: combine(self.busy_ns, other.busy_ns),
            preempted_ns: combine(self.preempted_ns, other.preempted_ns),
        }
    }
}

/// What one progress point saw of an experiment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Visits {
    pub point: String,
    pub is_latency: bool,
    pub count: u64,
    /// Virtual time: from visit to visit, or for latency, spent in flight.
    pub ns: u64,
}

/// The point of an experiment that lasts a whole run.
pub const END_TO_END: &str = "end-to-end";

impl Visits {
    pub fn ns_each(&self) -> f64 {
        self.ns as f64 / self.count as f64
    }
}
