//! The processes and threads of the program, and when the recording of each is paused.

mod memory_events;
mod pause_controller;
mod pause_intervals;
mod tasks;

pub use pause_controller::{PauseCause, PauseChange, PauseController};
pub use pause_intervals::PauseIntervals;
pub use tasks::{DeferredSample, Process, RingOwner, Tasks, ThreadIdentity};
