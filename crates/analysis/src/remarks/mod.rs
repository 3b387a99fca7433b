//! What stands out in a summary's tables, and is said below them.

mod imbalance;
mod tracing_overhead;

pub use imbalance::{SlowRank, Straggler, slow_rank, straggler};
pub use tracing_overhead::TracingOverhead;
