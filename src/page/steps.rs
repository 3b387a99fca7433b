//! The steps, as the bars of a strip.

use serde::Serialize;
use taut_analysis::steps::{SLOW, Steps};

const MAX_BARS: usize = 400;

#[derive(Clone, Copy, Serialize)]
struct Step {
    /// From 1.
    number: usize,
    from: u64,
    to: u64,
    is_slow: bool,
}

#[derive(Serialize)]
pub struct StepStrip {
    /// Each is the longest of this many steps in a row.
    bars: Vec<Step>,
    steps_per_bar: usize,
    /// One of the median length, from the later half.
    typical: Step,
}

impl StepStrip {
    pub fn of(steps: &Steps) -> Option<Self> {
        let median_ns = steps.median_seconds * 1e9;
        let step = |(number, pair): (usize, &[u64])| Step {
            number,
            from: pair[0],
            to: pair[1],
            is_slow: (pair[1] - pair[0]) as f64 > SLOW * median_ns,
        };
        let all = Vec::from_iter((1..).zip(steps.marks.windows(2)).map(step));
        let typical = *all[all.len() / 2..]
            .iter()
            .min_by_key(|step| (step.to - step.from).abs_diff(median_ns as u64))?;
        let steps_per_bar = all.len().div_ceil(MAX_BARS);
        let longest = |group: &[Step]| group.iter().copied().max_by_key(|step| step.to - step.from);
        Some(Self { bars: all.chunks(steps_per_bar).filter_map(longest).collect(), steps_per_bar, typical })
    }
}
