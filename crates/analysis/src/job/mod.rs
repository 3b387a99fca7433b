//! Joining the parts of a job, which its ranks recorded apart: matching messages, and aligning the hosts' clocks.

mod clock_fit;
mod clocks;
mod links;
pub(crate) mod matching;
mod warnings;

pub use clocks::{ClockRow, align_clocks, clock_rows};
pub(crate) use links::Peer;
pub use links::{Endpoint, Links};
pub use warnings::warnings;
