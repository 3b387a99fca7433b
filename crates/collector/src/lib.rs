//! Starts the program, runs the data sources, and writes the recording.
//!
//! This crate holds everything that touches the system. What the sources deliver is turned into events by
//! [`taut_ingest`]. Each module uses only those above it:
//!
//! | Module | Job |
//! |---|---|
//! | `os` | Clocks, `/proc`, limits and shared memory |
//! | `job` | A collector that is one rank of a job |
//! | `launch` | Starting the program or attaching to it, and signals |
//! | `sources` | Perf events, the agent, `/proc`, metrics, GPUs, patches and debug information |
//! | `registry` | The list of all components |
//! | `pipeline` | The threads that empty the rings and write the recording |
//! | `causal` | Experiments |
//! | `session` | One `taut record`, from its options to its end |

mod causal;
mod error;
mod job;
mod launch;
mod os;
mod pipeline;
mod registry;
mod session;
mod sources;

pub use causal::{Causal, ExperimentChooser, Trial};
pub use error::Error;
pub use job::Rank;
pub use launch::{allow_interruption, exit_like, private_folder, step_aside};
pub use registry::COMPONENTS;
pub use session::{Finished, Options, Share, Stage, Tracing, record};
pub use sources::gpu::{ChipCounters, CounterListing, ListedCounter, check_counters, list_counters};
pub use sources::patch_server::{dry_run, find_program};
pub use sources::perf::{CPU_EVENTS, CpuEvent, EventChoice};
pub use taut_patching::{Finding, Selection};
