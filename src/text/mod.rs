//! Reports as text for a terminal.

mod brief;
mod causal;
mod changes;
mod coverage;
mod critical_path;
mod details;
mod findings;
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
mod whatif;

pub use brief::brief;
pub use causal::{causal, causal_findings};
pub use changes::changes;
pub use coverage::coverage;
pub use critical_path::{critical_path, path_findings};
pub use details::{lines, metrics, threads};
pub use findings::findings;
pub use gpu_counters::gpu_counters;
pub use overview::overview;
pub use page::{Page, Table};
pub use ranks::ranks;
pub use spans::span_tree;
pub use status::{caveats, footing, heading};
pub use tree::{call_tree, callers};
pub use unified_memory::unified_memory;
pub use units::counted;
pub use whatif::{advice, what_if};
