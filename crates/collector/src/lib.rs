//! Starts the program, runs the data sources, and writes the recording.
//!
//! One thread ([`drain`]) only empties rings, so nothing slow can make the kernel or the program drop
//! events. A second ([`recorder`]) puts what it found in order, unwinds and encodes it. Reading debug
//! information and writing to disk have a thread each. `docs/architecture.md` has the reasons.

mod arena;
mod causal;
mod clock;
mod component;
mod drain;
mod error;
mod functions;
mod gpu;
mod history;
mod job;
mod launch;
mod managed;
mod metrics;
mod observation;
mod pauses;
mod perf;
mod process_lane;
mod python;
mod recorder;
mod schedule;
mod session;
mod sources;
mod stacks;
mod tasks;
mod timers;
mod trace;

pub use causal::{Causal, Director, Trial};
pub use component::{COMPONENTS, Component, Config, Measure, Setting};
pub use error::Error;
pub use functions::dry_run;
pub use gpu::{ChipCounters, CounterListing, ListedCounter, check_counters, list_counters};
pub use launch::exit_like;
pub use perf::{CPU_EVENTS, CpuEvent, EventChoice};
pub use session::{Finished, Options, Share, Stage, Tracing, record};
pub use taut_patching::{Finding, Selection};
