//! The contract between the agent, inside the profiled program, and the collector.
//!
//! The two share one memory file, the *arena*. It holds a [`control::Control`] page, a [`causal::SharedExperiment`], a
//! directory of [`ring::Slot`]s, and one ring for each slot. Both sides come from the same build, so the layout needs
//! no compatibility, only a check. The program can overwrite all of the arena, so the collector trusts no length in it.

#![cfg_attr(not(test), no_std)]
#![deny(unsafe_code)]
#![cfg_attr(not(test), deny(clippy::indexing_slicing, clippy::unwrap_used, clippy::panic))]

pub mod arch;
pub mod causal;
pub mod control;
mod features;
mod field;
pub mod gpu;
pub mod hash;
pub mod launcher;
pub mod loss;
pub mod maps;
pub mod probe;
pub mod python;
pub mod pytorch;
pub mod record;
pub mod ring;
pub mod socket;
mod ticks;
pub mod wrapped;

pub use features::{AtomicFeatures, Features};
pub use ticks::Ticks;
