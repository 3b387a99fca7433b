//! How the processes and the host use CPUs, memory, disks and the network over time.

mod process;
mod system;

pub use process::{PROCESS, start_process_poller};
pub use system::{SYSTEM, start_system_poller};
