//! The tests that take long, or that need more than Rust and a C compiler. The feature `full-tests` compiles them in.
//!
//! `scripts/setup` installs the tools that they call. A test whose tool is missing fails.

mod attach;
mod causal;
mod confinement;
mod cpu_time;
mod ctf;
mod cuda;
mod cuts;
mod exports;
mod findings;
mod functions;
mod fuzz;
mod gpu_counters;
mod harm;
mod hosts;
mod import;
mod import_databases;
mod install;
mod launchers;
mod libraries;
mod loss;
mod memory;
mod mpi;
mod other_users;
mod page;
mod perfetto;
mod processes;
mod python;
mod pytorch;
mod regions;
mod rocm;
mod rocpd;
mod rocprof_sys;
mod runtimes;
mod stacks;
mod tables;
mod unified_memory;
mod whatif;
mod windows;
