//! GPUs: NVIDIA's through CUPTI, and AMD's through rocprofiler-sdk and the kernel driver.

mod counters;
mod cuda;
mod dependencies;
mod kfd;
mod memory;
mod rocm;

use super::wrappers::LibrarySymbols;

/// Devices with higher numbers get no counters and no events of unified memory.
const MAX_DEVICES: usize = 128;

/// The libraries of which the agent wraps a few functions.
pub const LIBRARIES: &[LibrarySymbols] = &[
    LibrarySymbols { mark: c"hsa_init", prefixes: &[b"hsa_"] },
    LibrarySymbols {
        mark: c"rocprofiler_register_library_api_table",
        prefixes: &[b"rocprofiler_register_library"],
    },
    LibrarySymbols { mark: c"cuptiSubscribe", prefixes: &[b"cupti"] },
];

/// Has each helper thread flush its buffers, in a process that ends with no exit handlers.
pub fn flush_before_exit() {
    [&cuda::FLUSHER, &rocm::FLUSHER, &kfd::READER].iter().for_each(|helper| helper.finish());
}
