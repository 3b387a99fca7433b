//! Starts the program, runs the data sources, and writes the recording.
//!
//! One thread ([`drain`]) only empties rings, so nothing slow can make the kernel or the program drop
//! events. A second ([`recorder`]) puts what it found in order, unwinds and encodes it. Reading debug
//! information and writing to disk have a thread each. `docs/architecture.md` has the reasons.

mod arena;
mod arguments;
mod attach;
mod causal;
mod clock;
mod closing;
mod component;
mod drain;
mod error;
mod follow;
mod functions;
mod gate;
mod gpu;
mod history;
mod job;
mod launch;
mod managed;
mod metrics;
mod observation;
mod options;
mod pauses;
mod perf;
mod process_lane;
mod python;
mod recorder;
mod rings;
mod schedule;
mod session;
pub mod settings;
mod shared_file;
mod sources;
mod stacks;
mod standby;
mod tasks;
mod timers;
mod trace;
mod trimmer;
pub mod typed;
mod window;

pub use causal::{Causal, Director, Trial};
pub use component::{COMPONENTS, Component, Config, Measure, Setting};
pub use error::Error;
pub use functions::{dry_run, find_program};
pub use gpu::{ChipCounters, CounterListing, ListedCounter, check_counters, list_counters};
pub use job::Rank;
pub use launch::{allow_interruption, exit_like, private_folder, step_aside};
pub use options::{Finished, Options, Share, Stage, Tracing};
pub use perf::{CPU_EVENTS, CpuEvent, EventChoice};
pub use session::record;
pub use taut_patching::{Finding, Selection};
