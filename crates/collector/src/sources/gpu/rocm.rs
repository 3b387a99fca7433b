//! What the collector does for ROCm: finding rocprofiler-sdk, and having it load the agent.

use super::{entries, python_packages, variable};
use crate::launch::rocm_tool_beside;
use std::env;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use taut_config::{Component, Config, Measure, Setting};
use taut_recording::Category;
use taut_wire::Features;
use taut_wire::gpu::{ROCM_CALLS, ROCM_FALLBACK, ROCM_SDK, ROCM_SDK_NAMES};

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
    probe: |config| {
        let whose = if is_named(config) { "" } else { "the program's own SDK, or else " };
        sdk(config).map(|path| format!("with {whose}{}", path.display()))
    },
    agent_feature: Features::ROCM,
    // ROCm ends a program that names a tool and has no SDK.
    environment: |config, agent| {
        let Ok((sdk, tool)) = sdk(config).and_then(|sdk| Ok((sdk, rocm_tool_beside(agent.as_ref())?))) else {
            return Vec::new();
        };
        // Some versions lose the last entry of a list unless a colon follows it.
        let tools = match env::var(TOOLS_VARIABLE).unwrap_or_default().trim_end_matches(':') {
            "" => tool.display().to_string(),
            others => format!("{others}:{}:", tool.display()),
        };
        let fallback = if is_named(config) { Path::new("") } else { &sdk };
        vec![
            (TOOLS_VARIABLE, tools),
            variable(ROCM_CALLS, config.text(&CALLS)),
            variable(ROCM_SDK, sdk.display()),
            variable(ROCM_FALLBACK, fallback.display()),
        ]
    },
    unsupported_reason: |run| run.needs_events(),
    ..Component::BLANK
};

const TOOLS_VARIABLE: &str = "ROCP_TOOL_LIBRARIES";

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

fn named_by_environment() -> Option<PathBuf> {
    env::var_os(OsStr::from_bytes(ROCM_SDK.to_bytes())).filter(|path| !path.is_empty()).map(PathBuf::from)
}

fn is_named(config: &Config) -> bool {
    !config.text(&SDK).is_empty() || named_by_environment().is_some()
}

pub fn sdk(config: &Config) -> Result<PathBuf, String> {
    if let Some(named) = Some(config.text(&SDK)).filter(|path| !path.is_empty()) {
        return std::fs::canonicalize(named).map_err(|error| format!("rocm.sdk names {named}: {error}"));
    }
    has_driver().then_some(()).ok_or("this machine has no AMD GPU driver")?;
    let search_path = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let in_wheels = python_packages()
        .flat_map(|packages| ["_rocm_sdk_core", "torch"].map(|wheel| packages.join(wheel).join("lib")));
    let named_roots = ["ROCM_PATH", "CONDA_PREFIX"]
        .into_iter()
        .filter_map(env::var_os)
        .map(|root| Path::new(&root).join("lib"));
    let folders =
        env::split_paths(&search_path).chain(in_wheels).chain(named_roots).chain(installed(Path::new("/")));
    named_by_environment()
        .or_else(|| {
            folders
                .flat_map(|folder| ROCM_SDK_NAMES.map(|name| folder.join(name)))
                .find_map(|path| path.canonicalize().ok())
        })
        .ok_or(
            "rocprofiler-sdk was not found. Set ROCM_PATH, or name the library with --set rocm.sdk=PATH"
                .into(),
        )
}

/// The folders of the default ROCm, of the other releases from the newest on, and of the system.
fn installed(root: &Path) -> Vec<PathBuf> {
    let release = |folder: PathBuf| {
        let version = folder.file_name()?.to_str()?.strip_prefix("rocm-")?;
        Some((
            Vec::from_iter(version.split(['.', '-']).map_while(|part| part.parse::<u32>().ok())),
            folder.join("lib"),
        ))
    };
    let mut releases = Vec::from_iter(entries(root.join("opt")).into_iter().filter_map(release));
    releases.sort();
    let of_system =
        ["usr/lib64", "usr/lib/x86_64-linux-gnu", "usr/lib", "usr/local/lib"].map(|folder| root.join(folder));
    [root.join("opt/rocm/lib")]
        .into_iter()
        .chain(releases.into_iter().rev().map(|(_, folder)| folder))
        .chain(of_system)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_release_comes_first_and_then_the_newest() {
        let root = tempfile::tempdir().unwrap();
        for name in ["rocm-6.4.1", "rocm-7.13.0", "rocm-7.2.4", "other"] {
            std::fs::create_dir_all(root.path().join("opt").join(name)).unwrap();
        }
        let expected =
            ["opt/rocm/lib", "opt/rocm-7.13.0/lib", "opt/rocm-7.2.4/lib", "opt/rocm-6.4.1/lib", "usr/lib64"];
        assert_eq!(installed(root.path())[..5], expected.map(|folder| root.path().join(folder)));
    }
}
