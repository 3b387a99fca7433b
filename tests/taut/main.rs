//! The `taut` binary, run as an ordinary user on programs whose true answers are known.
//!
//! A name that starts with `h` and a number is a hazard of `docs/hazards.md`. `scripts/setup` installs
//! the tools that these tests call.

mod attach;
mod causal;
mod confinement;
mod cpu_time;
mod ctf;
mod cuda;
mod cuts;
mod diff;
mod errors;
mod exports;
mod functions;
mod fuzz;
mod gpu_counters;
mod gpu_metrics;
mod harm;
mod import;
mod install;
mod lab;
mod launchers;
mod libraries;
mod loss;
mod mpi;
mod other_users;
mod page;
mod parts;
mod permissions;
mod processes;
mod python;
mod regions;
mod report;
mod rocm;
mod rocprof_sys;
mod secrets;
mod settings;
mod shared_disks;
#[path = "../../crates/analysis/tests/simulation/mod.rs"]
mod simulation;
mod stacks;
mod tables;
mod totals;
mod unified_memory;
mod whatif;
mod windows;
