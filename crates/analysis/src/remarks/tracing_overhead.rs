//! Traced functions that are so small and frequent that their times are mostly Taut's own.

use crate::summary::{SpanRow, Summary};

/// Tracing distorts a function if it adds this share of the function's time, and this share of the wall time.
const DISTORTING_SHARE_OF_CALL: f64 = 0.1;
const DISTORTING_SHARE_OF_RUN: f64 = 0.02;

/// In a job, the times are those of the mean rank.
pub struct TracingOverhead<'a> {
    /// Each distorted function and the seconds that tracing added to it, the largest first.
    pub distorted: Vec<(&'a SpanRow, f64)>,
    /// The seconds that all tracing added. `None` if that is little, or if a single function explains it.
    pub total_seconds: Option<f64>,
}

impl<'a> TracingOverhead<'a> {
    pub fn of(summary: &'a Summary) -> Self {
        let ranks = summary.job.as_ref().map_or(1, |job| job.ranks.len()) as f64;
        let least_seconds = DISTORTING_SHARE_OF_RUN * summary.wall_seconds;
        let overheads =
            || summary.spans.iter().filter_map(|span| Some((span, span.overhead_seconds? / ranks)));
        let mut distorted = Vec::from_iter(overheads().filter(|&(span, overhead)| {
            let own_seconds = span.mean_seconds * (span.count - span.untimed) as f64 / ranks;
            overhead > DISTORTING_SHARE_OF_CALL * own_seconds && overhead > least_seconds
        }));
        distorted.sort_by(|a, b| b.1.total_cmp(&a.1));
        let total: f64 = overheads().map(|(_, overhead)| overhead).sum();
        Self {
            total_seconds: (distorted.len() != 1 && total > 2.0 * least_seconds).then_some(total),
            distorted,
        }
    }
}
