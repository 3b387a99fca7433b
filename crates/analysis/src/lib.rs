//! Answers drawn from a recording. A summary takes one pass over the events, in memory that follows the number of
//! distinct names and stacks. A replay holds every event.

#![forbid(unsafe_code)]

mod autograd;
mod balance;
mod call_tree;
pub mod causal;
mod coverage;
mod diff;
mod filter;
mod gpu;
mod gpu_counters;
mod gpu_lines;
mod job;
mod libraries;
mod locks;
mod nesting;
pub mod replay;
mod samples;
mod series;
mod span_tree;
mod spans;
mod statistics;
mod stretches;
mod summary;
mod threads;
pub mod timeline;
mod unified_memory;

pub use balance::{Balance, Corrections, clip_sample};
pub use call_tree::{CallTree, Function, FunctionId, Measure, NodeId};
pub use coverage::{CoverageRow, coverage};
pub use diff::{Change, Comparison, Verdict};
pub use filter::{Filter, NoMatch, time_of};
pub use gpu::{EnergyRow, GpuRow};
pub use gpu_counters::{CounterRow, KernelCountersRow};
pub use gpu_lines::GpuLineRow;
pub use job::{
    ClockRow, End, Job, Links, Matrix, MessageRow, RankRow, Spread, align_clocks, clock_rows, warnings,
};
pub use locks::{LockRow, LockThread};
pub use samples::{EventRow, FunctionRow, LineRow, StackShares, WaitRow};
pub use series::SeriesRow;
pub use span_tree::CallRow;
pub use spans::MarkRow;
pub use statistics::SpanRow;
pub use summary::{Error, LossRow, Summary};
pub use taut_recording::near_matches;
pub use threads::{ProcessRow, ThreadRow, Times};
pub use unified_memory::{
    AllocationRow, BouncingRow, CauseRow, FaultSiteRow, KernelTrafficRow, Site, Traffic, UnifiedMemory,
};

fn seconds(ns: u64) -> f64 {
    ns as f64 / 1e9
}

/// Sums stop at the largest number, since a damaged recording can hold any weight.
#[inline]
fn add(sum: &mut u64, more: u64) {
    *sum = sum.saturating_add(more);
}
