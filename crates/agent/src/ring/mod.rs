//! The way to the collector: its shared memory, its socket, and the rings that threads write their events to.

pub mod arena;
pub mod channel;
pub mod identity;
pub mod loss;
mod socket;
