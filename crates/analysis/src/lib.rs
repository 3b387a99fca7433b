//! Analyses of a recording.
//!
//! | Module | What it finds |
//! |---|---|
//! | [`summary`] | Where the time went: every table of the report |
//! | [`findings`] | What is wrong, where, and what mending it would gain |
//! | [`memory`] | Which stacks held the memory, and when |
//! | [`steps`] | The steady part of a run, and its steps |
//! | [`sites`] | What a stack means to a user |
//! | [`torch_names`], `xla_names` | What the names of PyTorch's and JAX's spans mean |
//! | [`remarks`] | What stands out in those tables |
//! | [`diff`] | What changed between two summaries |
//! | [`timeline`] | The events in a window, at any zoom |
//! | [`replay`] | The critical path, and what a speed-up would gain |
//! | [`causal`] | Which causal experiments to run, and what their results say |
//! | [`job`] | How the parts of a job fit together: the partner of each message, and the hosts' clocks |

#![forbid(unsafe_code)]

mod build_jobs;
mod call_tree;
pub mod causal;
pub mod diff;
mod ending;
mod error;
mod filter;
pub mod findings;
mod intervals;
pub mod job;
pub mod memory;
pub mod numbering;
pub mod remarks;
pub mod replay;
pub mod sites;
pub mod steps;
pub mod summary;
mod system_code;
pub mod timeline;
pub mod torch_names;
pub mod words;
mod xla_names;

pub use call_tree::{CallTree, Function, FunctionId, Measure, NodeId};
pub use error::{Error, NoMatch};
pub use filter::{Filter, window_of_spans};
pub use job::align_clocks;
pub use summary::Summary;

fn seconds(ns: u64) -> f64 {
    ns as f64 / 1e9
}

/// Saturates, since a damaged recording can hold any weight.
#[inline]
fn add(sum: &mut u64, more: u64) {
    *sum = sum.saturating_add(more);
}

fn median(values: impl Iterator<Item = u64>) -> Option<u64> {
    let mut values = Vec::from_iter(values);
    let middle = values.len().checked_sub(1)? / 2;
    Some(*values.select_nth_unstable(middle).1)
}

/// Whether this kernel is NCCL's or RCCL's, and so waits for other ranks as it runs.
pub fn is_collective_kernel(name: &str) -> bool {
    ["nccl", "rccl", "msccl"].iter().any(|library| name.starts_with(library))
}
