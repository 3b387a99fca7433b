//! Work on GPUs, joined to the host calls that asked for it.

mod devices;
mod paging;
mod readings;
mod work;

pub use devices::{Devices, Launcher, amd_uuid};
pub use work::{GpuJoin, HostCall};
