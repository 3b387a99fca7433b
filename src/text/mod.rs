//! Reports as text for a terminal.

mod causal;
mod coverage;
mod details;
mod gpu_counters;
mod names;
mod overview;
mod page;
mod ranks;
mod spans;
mod status;
mod tree;
mod unified_memory;
mod units;

pub use causal::{causal, findings};
pub use coverage::coverage;
pub use details::{lines, metrics, threads};
pub use gpu_counters::gpu_counters;
pub use overview::overview;
pub use page::{Page, Table};
pub use ranks::ranks;
pub use spans::span_tree;
pub use status::{brief, caveats, footing, heading};
pub use tree::{call_tree, callers};
pub use unified_memory::unified_memory;
pub use units::counted;
