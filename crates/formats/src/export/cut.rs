//! The part of a recording that an export holds.

use std::ops::RangeInclusive;
use taut_recording::{Catalog, ProcessId, Window};

/// What `--category` takes besides the categories of spans and marks.
pub const OTHER_KINDS: [&str; 4] = [SAMPLE, STATE, COUNTER, MESSAGE];
pub(crate) const SAMPLE: &str = "sample";
pub(crate) const STATE: &str = "state";
pub(crate) const COUNTER: &str = "counter";
pub(crate) const MESSAGE: &str = "message";

/// An empty list keeps everything.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cut {
    pub window: Window,
    /// A further limit, for samples alone.
    pub sampled: Window,
    pub ranks: Vec<RangeInclusive<u32>>,
    pub categories: Vec<&'static str>,
    /// The least duration of a span or a state, or in a tree the least total time of a branch.
    pub min_ns: u64,
    /// How many events without a duration are skipped after each such event that is kept.
    pub skipped: u64,
}

pub(crate) fn duration(ns: u64) -> String {
    let (unit, name) = [(1e9, "s"), (1e6, "ms"), (1e3, "us")]
        .into_iter()
        .find(|(unit, _)| ns as f64 >= *unit)
        .unwrap_or((1.0, "ns"));
    format!("{} {name}", (ns as f64 / unit * 1e3).round() / 1e3)
}

impl Cut {
    pub fn has_process(&self, process: ProcessId, catalog: &Catalog) -> bool {
        let is_listed = |rank| self.ranks.iter().any(|ranks| ranks.contains(&rank));
        self.ranks.is_empty() && !catalog[process].is_left_out || catalog[process].rank.is_some_and(is_listed)
    }

    pub(crate) fn window_of_samples(&self) -> Window {
        Window { from: self.window.from.max(self.sampled.from), to: self.window.to.min(self.sampled.to) }
    }

    pub(crate) fn has(&self, category: &str) -> bool {
        self.categories.is_empty() || self.categories.contains(&category)
    }

    pub(super) fn describe(&self) -> Option<String> {
        let range = |ranks: &RangeInclusive<u32>| match ranks.start() == ranks.end() {
            true => ranks.start().to_string(),
            false => format!("{}-{}", ranks.start(), ranks.end()),
        };
        let limits = [
            (self.window.from > 0).then(|| format!("from {}", duration(self.window.from))),
            (self.window.to < u64::MAX).then(|| format!("until {}", duration(self.window.to))),
            (self.sampled.from > 0).then(|| format!("samples from {}", duration(self.sampled.from))),
            (self.sampled.to < u64::MAX).then(|| format!("samples until {}", duration(self.sampled.to))),
            (!self.ranks.is_empty())
                .then(|| format!("ranks {}", Vec::from_iter(self.ranks.iter().map(range)).join(","))),
            (!self.categories.is_empty()).then(|| format!("categories {}", self.categories.join(","))),
            (self.min_ns > 0).then(|| format!("lengths of at least {}", duration(self.min_ns))),
        ];
        let limits: Vec<_> = limits.into_iter().flatten().collect();
        (!limits.is_empty()).then(|| format!("this is a cut: {}", limits.join("; ")))
    }
}
