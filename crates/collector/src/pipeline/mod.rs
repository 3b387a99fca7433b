//! The threads between the rings and the file.
//!
//! One thread ([`drain_loop`]) only empties rings, so that nothing slow can make the kernel or the program drop events.
//! A second ([`recorder`]) passes each round through [`taut_ingest`], and decides when to flush. In a flood
//! of spans it gets help from the [`decoders`].

mod budget;
mod decoders;
mod drain;
mod drain_loop;
mod recorder;
mod standby;
mod trimmer;

pub use budget::{Budget, Turn};
pub use drain_loop::DrainLoop;
pub use recorder::{PatchLink, Recorder};
pub use trimmer::Trimmer;
