//! What the agent records. Each feature keeps its own part of the thread's state.

pub mod annotations;
#[cfg(feature = "causal")]
pub mod causal;
pub mod functions;
pub mod gpu;
pub mod pauses;
pub mod python;
pub mod pytorch;
pub mod regions;
pub mod sampling;
pub mod wrappers;
