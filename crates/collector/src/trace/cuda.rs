//! What the collector does for CUDA: having the driver load the agent, and saying where CUPTI may be.

use crate::component::{Component, Config, Measure, Setting};
use std::env;
use std::path::{Path, PathBuf};
use taut_recording::Category;
use taut_wire::control::feature;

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
    agent_feature: feature::CUDA,
    environment: |config, agent| {
        let candidates: Vec<_> = candidates(config).iter().map(|path| path.display().to_string()).collect();
        vec![("CUDA_INJECTION64_PATH", agent.into()), ("TAUT_CUPTI_CANDIDATES", candidates.join(":"))]
    },
    ..Component::BLANK
};

const CUPTI: Setting = Setting {
    key: "cuda.cupti",
    default: "",
    summary: "The libcupti.so to use in a program that has loaded none itself",
    range: None,
};

const LIBRARY_NAMES: [&str; 2] = ["libcupti.so.13", "libcupti.so.12"];

fn probe(config: &Config) -> Result<String, String> {
    if !["/dev/nvidiactl", "/dev/dxg"].iter().any(|device| Path::new(device).exists()) {
        return Err("this machine has no NVIDIA driver".into());
    }
    Ok(match candidates(config).iter().find(|path| path.is_absolute()) {
        Some(path) => format!("with the program's own CUPTI, or else {}", path.display()),
        None => {
            "if the program brings CUPTI (as PyTorch does) or the loader finds it; else set cuda.cupti".into()
        }
    })
}

/// Bare names are for the dynamic loader to find.
fn candidates(config: &Config) -> Vec<PathBuf> {
    if !config.text(&CUPTI).is_empty() {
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
    let folders = || {
        toolkits
            .iter()
            .flat_map(|root| ["lib64", "extras/CUPTI/lib64", "lib"].map(|folder| root.join(folder)))
    };
    let installed =
        folders().flat_map(|folder| LIBRARY_NAMES.map(|name| folder.join(name))).filter(|path| path.exists());
    installed.chain(LIBRARY_NAMES.map(PathBuf::from)).collect()
}
