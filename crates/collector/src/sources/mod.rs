//! Where observations come from. Each source declares its component beside its code.

pub mod agent;
pub mod annotations;
pub mod arguments;
pub mod debug_info;
pub mod generated_code;
pub mod gpu;
pub mod memory;
pub mod metrics;
mod module_cache;
pub mod patch_server;
pub mod perf;
mod poller;
pub mod proc;
pub mod python;
pub mod pytorch;
pub mod sampling;
pub mod span_measures;
pub mod timers;

pub use module_cache::{KeptLibraries, ModuleCache};
pub use poller::{Pollers, StartPoller};
