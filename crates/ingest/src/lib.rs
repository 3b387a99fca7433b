//! Turns observations of a program into the events of a recording.
//!
//! This crate reads no clock, opens no file and starts no thread, so the same observations and binaries always give
//! the same events. It reads the program's memory and files through [`stacks::LiveProcesses`], and reads from the binaries that
//! [`stacks::ModuleLoader`] has opened. Anything else that it wants looked up, it hands back as a request.
//! Each module uses only those above it:
//!
//! | Module | Job |
//! |---|---|
//! | [`time`] | Nanoseconds and ticks |
//! | [`input`] | What the sources deliver |
//! | [`gauges`] | Quantities that change over time |
//! | `memory` | Allocations and frees, summed by stack |
//! | [`stacks`] | From registers and stack bytes to named call stacks |
//! | [`thread_times`] | One thread's states, and the stacks that account for them |
//! | [`process`] | The processes and threads of the program, and pauses of the recording |
//! | `schedule` | Context switches and CPU clocks, for all threads |
//! | `samples` | Stack samples |
//! | [`tracker`] | Applying observations in the order of their times |
//! | `joins` | Linking GPU work, messages and barriers to their partners |
//! | [`spans`] | Decoding the agent's trace rings |
//! | `ingest` | One round of all that |

#![forbid(unsafe_code)]

pub mod gauges;
mod ingest;
pub mod input;
mod joins;
mod memory;
pub mod process;
mod samples;
mod schedule;
mod settings;
pub mod spans;
pub mod stacks;
pub mod thread_times;
pub mod time;
pub mod tracker;

pub use ingest::Ingest;
pub use joins::gpu::amd_uuid;
pub use settings::{SchedulerSource, Settings};
