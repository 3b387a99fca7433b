//! The parts of NVIDIA's and AMD's libraries that both the agent and the collector call. They are found at run
//! time. As in the agent, nothing here allocates or may panic.

#![no_std]
#![deny(clippy::indexing_slicing, clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod block;
pub mod cupti;
pub mod hip;
mod library;
pub mod rocprofiler;

pub use block::Block;
pub use library::{Library, function, text};
