//! What the collector does for ROCm: finding rocprofiler-sdk, and having it load the agent.

use super::{entries, variable};
use crate::launch::rocm_tool_beside;
use std::env;
use std::path::{Path, PathBuf};
use taut_config::{Component, Config, Measure, Setting};
use taut_recording::Category;
use taut_wire::Features;
use taut_wire::gpu::ROCM_CALLS;

pub const ROCM: Component = Component {
    name: "rocm",
    summary: "HIP and HSA calls, and kernels, copies, allocations and scratch memory on AMD GPUs. \
              Tested only against a stand-in, never on such a GPU",
    categories: &[
        Category::GpuApi.name(),
        Category::GpuKernel.name(),
        Category::GpuCopy.name(),
        Category::GpuMemory.name(),
    ],
    metrics: &[Measure::new("GPU N memory", "bytes", "Allocated by the process on that device")],
    settings: &[SDK, CALLS],
    probe: |config| sdk(config).map(|path| format!("with {}", path.display())),
    agent_feature: Features::ROCM,
    // ROCm ends a program that names a tool and has no SDK.
    environment: |config, agent| {
        let Ok((sdk, tool)) = sdk(config).and_then(|sdk| Ok((sdk, rocm_tool_beside(agent.as_ref())?))) else {
            return Vec::new();
        };
        vec![("ROCP_TOOL_LIBRARIES", tool.display().to_string()), variable(ROCM_CALLS, config.text(&CALLS))]
            .into_iter()
            .chain(env::var_os(SDK_VARIABLE).is_none().then(|| (SDK_VARIABLE, sdk.display().to_string())))
            .collect()
    },
    unsupported_reason: |run| run.needs_events(),
    ..Component::BLANK
};

const SDK_VARIABLE: &str = "ROCPROFILER_REGISTER_LIBRARY";

const SDK: Setting =
    Setting { key: "rocm.sdk", default: "", summary: "The librocprofiler-sdk.so to use", range: None };

const CALLS: Setting = Setting {
    key: "rocm.calls",
    default: "",
    summary: "Further calls to record, by the start of their names, such as hip,hsa_signal_wait",
    range: None,
};

pub fn has_driver() -> bool {
    Path::new("/dev/kfd").exists()
}

pub fn sdk(config: &Config) -> Result<PathBuf, String> {
    if let Some(named) = Some(config.text(&SDK)).filter(|path| !path.is_empty()) {
        return std::fs::canonicalize(named).map_err(|error| format!("rocm.sdk names {named}: {error}"));
    }
    has_driver().then_some(()).ok_or("this machine has no AMD GPU driver")?;
    let search_path = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let versioned =
        entries("/opt").into_iter().filter(|path| path.to_string_lossy().starts_with("/opt/rocm-"));
    let roots =
        env::var_os("ROCM_PATH").map(PathBuf::from).into_iter().chain(["/opt/rocm".into()]).chain(versioned);
    let folders = env::split_paths(&search_path).chain(roots.map(|root| root.join("lib")));
    let names = ["librocprofiler-sdk.so.1", "librocprofiler-sdk.so.0"];
    let found = folders.flat_map(|folder| names.map(|name| folder.join(name)));
    (env::var_os(SDK_VARIABLE).map(PathBuf::from).into_iter().chain(found))
        .find_map(|path| path.canonicalize().ok())
        .ok_or(
            "rocprofiler-sdk was not found. Set ROCM_PATH, or name the library with --set rocm.sdk=PATH"
                .into(),
        )
}
