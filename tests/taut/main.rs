//! The `taut` binary, run as an ordinary user on programs whose true answers are known.
//!
//! The modules here are quick, and need only Rust, `cc` and the basic tools of a Linux system. All other tests go in
//! `full`. A name that starts with `h` and a number is a hazard of `docs/hazards.md`.

mod attach;
mod causal;
mod code_without_files;
mod confinement;
mod cuts;
mod diff;
mod errors;
mod exports;
mod findings;
#[cfg(feature = "full-tests")]
mod full;
mod functions;
mod fuzz;
mod gpu_metrics;
mod harm;
mod harness;
mod import;
mod import_traces;
mod install;
mod launchers;
mod loss;
mod memory;
mod other_users;
mod page;
mod parts;
mod permissions;
mod processes;
mod regions;
mod report;
mod rocprof_sys;
mod sample_padding;
mod secrets;
mod settings;
mod shared_disks;
#[path = "../../crates/analysis/tests/simulation/mod.rs"]
mod simulation;
mod stacks;
mod tables;
mod totals;
mod unified_memory;
mod wakeups;
mod whatif;
mod windows;
