//! Work on GPUs, joined to the host calls that asked for it.

mod devices;
mod graphs;
mod paging;
mod readings;
mod work;

pub use devices::{Devices, Launcher, amd_uuid};
pub use graphs::Capture;
pub use work::{GpuJoin, HostCall};
