//! The components for GPUs, and what the collector itself asks of vendors' libraries.

mod amdgpu;
mod choice;
mod cuda;
mod feed;
mod listing;
mod nvml;
mod rocm;
mod sampling;
mod sensors;
mod telemetry;

pub use choice::{COUNTERS, SAMPLING, check_counters};
pub use cuda::CUDA;
pub use listing::{ChipCounters, CounterListing, ListedCounter, list_counters};
pub use rocm::ROCM;
pub use sampling::start_counter_sampling;
pub use telemetry::{TELEMETRY, start_telemetry};

use crate::sources::perf;
use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use taut_config::{Component, Setting};
use taut_recording::Category;
use taut_vendors::Library;
use taut_wire::Features;

pub const UNIFIED_MEMORY: Component = Component {
    name: "unified-memory",
    summary: "Migrations, page faults and evictions of GPUs' unified memory, with the stack of each managed allocation",
    categories: &[Category::Migration.name(), Category::PageFault.name(), Category::Paging.name()],
    probe: |config| match (cuda::has_driver(), rocm::has_driver()) {
        (_, true) => Ok("from the driver's events. GPU page faults need HSA_XNACK=1".into()),
        (true, _) if config.is_on(&CUDA) => Ok("through CUPTI".into()),
        _ => Err("it needs AMD's driver, or NVIDIA's and the component `cuda`".into()),
    },
    agent_feature: Features::UNIFIED_MEMORY,
    unsupported_reason: |run| run.needs_events().or(run.needs_whole_run()),
    ..Component::BLANK
};

pub const HOST_FAULTS: Component = Component {
    name: "host-faults",
    summary: "A sample of the host's page faults, each with its address and stack",
    on_by_default: false,
    categories: &[Category::PageFault.name()],
    settings: &[FAULT_PERIOD],
    probe: |config| (perf::COMPONENT.probe)(config).map(|_| String::new()),
    unsupported_reason: |run| run.needs_events().or(run.needs_launch()),
    ..Component::BLANK
};

pub const FAULT_PERIOD: Setting = Setting {
    key: "host-faults.period",
    default: "31",
    summary: "Faults between samples",
    range: Some((1, 1_000_000)),
};

fn open_library(path: &Path) -> Option<Library> {
    Library::open(&CString::new(path.as_os_str().as_bytes()).ok()?, 0)
}

fn variable(name: &'static std::ffi::CStr, value: impl ToString) -> (&'static str, String) {
    (name.to_str().expect("the names of variables are ASCII"), value.to_string())
}

fn entries(folder: impl AsRef<Path>) -> Vec<std::path::PathBuf> {
    let mut all: Vec<_> =
        std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    // Numbers in names then sort by their value.
    all.sort_by_key(|path| (path.as_os_str().len(), path.clone()));
    all
}

/// The `site-packages` folders of the active Python environments.
fn python_packages() -> impl Iterator<Item = std::path::PathBuf> {
    let environments = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(std::env::var_os);
    let folders = environments.flat_map(|root| entries(Path::new(&root).join("lib")));
    folders
        .filter(|folder| {
            folder.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"python"))
        })
        .map(|python| python.join("site-packages"))
}
