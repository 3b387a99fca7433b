//! The event model: definitions, and the events that refer to them.

mod call_totals;
mod clock;
mod definition;
mod event;
mod experiment;
mod gpu;
mod ids;
mod long_wait;
mod memory;
mod names;
mod neural;
mod sync_call;
mod transfer;

pub use call_totals::*;
pub(crate) use clock::Timeline;
pub use clock::{Clock, Correction, SyncPoint};
pub use definition::*;
pub use event::*;
pub use experiment::*;
pub use gpu::*;
pub use ids::*;
pub use long_wait::*;
pub use memory::*;
pub use names::*;
pub use neural::*;
pub use sync_call::*;
pub use transfer::*;
