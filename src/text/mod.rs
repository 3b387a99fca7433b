//! Reports as text for a terminal.

mod causal;
mod details;
mod names;
mod overview;
mod page;
mod status;
mod tree;
mod units;

pub use causal::{causal, findings};
pub use details::{lines, metrics, threads};
pub use overview::overview;
pub use page::{Page, Table};
pub use status::{brief, caveats, footing, heading};
pub use tree::{call_tree, callers};
