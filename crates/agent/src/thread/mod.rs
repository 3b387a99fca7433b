//! Each thread's private state, and writing to the thread's rings.

mod feature_storage;
pub mod helper;
mod measures;
mod names;
mod state;
pub mod trace;
mod trace_writer;

pub use feature_storage::{FeatureState, Place};
pub use names::Name;
pub use state::{
    CurrentThread, Thread, claim_rings_ahead, current, current_if_safe, current_or_count_lost,
    detach_for_good, existing, forget_parent, release, watch_exits, with_any_state,
};
pub use trace_writer::TraceWriter;
