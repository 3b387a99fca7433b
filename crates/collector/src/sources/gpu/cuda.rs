//! What the collector does for CUDA: having the driver load the agent, and saying where CUPTI may be.

use std::env;
use std::path::{Path, PathBuf};
use taut_config::{Component, Config, Measure, Setting};
use taut_recording::Category;
use taut_vendors::Library;
use taut_wire::Features;

pub const CUDA: Component = Component {
    name: "cuda",
    summary: "CUDA kernels, copies, memsets, allocations, graphs and waits, each linked to its host call",
    categories: &[
        Category::GpuApi.name(),
        Category::GpuKernel.name(),
        Category::GpuCopy.name(),
        Category::GpuMemory.name(),
        Category::GpuDependency.name(),
    ],
    metrics: &[Measure::new("GPU N memory", "bytes", "Allocated by the process on that device")],
    settings: &[CUPTI],
    probe,
    agent_feature: Features::CUDA,
    environment: |config, agent| {
        let candidates: Vec<_> = candidates(config).iter().map(|path| path.display().to_string()).collect();
        vec![("CUDA_INJECTION64_PATH", agent.into()), ("TAUT_CUPTI_CANDIDATES", candidates.join(":"))]
    },
    unsupported_reason: |run| run.needs_events(),
    ..Component::BLANK
};

const CUPTI: Setting = Setting {
    key: "cuda.cupti",
    default: "",
    summary: "The libcupti.so to use in a program that has loaded none itself",
    range: None,
};

const LIBRARY_NAMES: [&str; 2] = ["libcupti.so.13", "libcupti.so.12"];

const NO_DRIVER: &str = "this machine has no NVIDIA driver";

pub fn has_driver() -> bool {
    ["/dev/nvidiactl", "/dev/dxg"].iter().any(|device| Path::new(device).exists())
}

pub fn is_named(config: &Config) -> bool {
    !config.text(&CUPTI).is_empty()
}

/// Starts the driver in this process, with no context. Returns CUPTI and the number of devices.
pub fn start_cupti(config: &Config) -> Result<(Library, u32), String> {
    let (mut count, mut version) = (0, 0);
    // SAFETY: the types are those of `cuda.h`.
    let mut start = || unsafe {
        let driver = Library::open(c"libcuda.so.1", 0)?;
        let ask = |name| driver.function::<unsafe extern "C" fn(&mut u32) -> i32>(name);
        let has_started = driver.function::<unsafe extern "C" fn(u32) -> i32>(c"cuInit")?(0) == 0;
        (has_started
            && ask(c"cuDeviceGetCount")?(&mut count) == 0
            && ask(c"cuDriverGetVersion")?(&mut version) == 0)
            .then_some(())
    };
    start().ok_or(if has_driver() { "CUDA does not start, or sees no device" } else { NO_DRIVER })?;
    let fits = |path: &&PathBuf| version >= 13_000 || path.extension().is_none_or(|major| major != "13");
    let cupti = candidates(config).iter().filter(fits).find_map(|path| super::open_library(path));
    Ok((cupti.ok_or("CUPTI was not found. Name it with --set cuda.cupti=PATH")?, count))
}

fn probe(config: &Config) -> Result<String, String> {
    has_driver().then_some(()).ok_or(NO_DRIVER)?;
    Ok(match candidates(config).iter().find(|path| path.is_absolute()) {
        Some(path) => format!("with the program's own CUPTI, or else {}", path.display()),
        None => {
            "if the program brings CUPTI (as PyTorch does) or the loader finds it; else set cuda.cupti".into()
        }
    })
}

/// Bare names are for the dynamic loader to find.
fn candidates(config: &Config) -> Vec<PathBuf> {
    if is_named(config) {
        return std::path::absolute(config.text(&CUPTI)).into_iter().collect();
    }
    let named = ["CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CONDA_PREFIX"]
        .into_iter()
        .filter_map(env::var_os)
        .map(PathBuf::from);
    let search_path = env::var_os("PATH").unwrap_or_default();
    let compiler = env::split_paths(&search_path).find_map(|folder| folder.join("nvcc").canonicalize().ok());
    let of_compiler = compiler.and_then(|nvcc| Some(nvcc.parent()?.parent()?.to_owned()));
    let toolkits: Vec<_> =
        named.chain(of_compiler).chain(["/usr/local/cuda".into(), "/opt/cuda".into()]).collect();
    let in_toolkits = toolkits
        .iter()
        .flat_map(|root| ["lib64", "extras/CUPTI/lib64", "lib"].map(|folder| root.join(folder)));
    let in_wheels = super::python_packages().flat_map(|packages| {
        ["cu13", "cuda_cupti"].map(|wheel| packages.join("nvidia").join(wheel).join("lib"))
    });
    let installed =
        in_toolkits.chain(in_wheels).flat_map(|folder| LIBRARY_NAMES.map(|name| folder.join(name)));
    installed.filter(|path| path.exists()).chain(LIBRARY_NAMES.map(PathBuf::from)).collect()
}
