//! The contract between the agent, inside the profiled program, and the collector.
//!
//! The two share one memory file, the *arena*: a [`control::Control`] page, a
//! [`causal::Lab`], a directory of
//! [`ring::Slot`]s, and one ring per slot. Both sides come from the same build, so the layout needs no
//! compatibility, only a check. The program can scribble on all of it: the collector trusts no length.

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]
#![cfg_attr(not(test), deny(clippy::indexing_slicing, clippy::unwrap_used, clippy::panic))]

pub mod causal;
pub mod control;
pub mod gap;
pub mod gpu;
pub mod launcher;
pub mod probe;
pub mod python;
pub mod record;
pub mod ring;
pub mod socket;
pub mod wrapped;
