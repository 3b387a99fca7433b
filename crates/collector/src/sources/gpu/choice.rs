//! Which hardware counters the user has asked for.

use super::listing::CounterListing;
use super::{cuda, rocm, variable};
use crate::error::Error;
use taut_config::{Component, Config, Measure, Setting};
use taut_gpu::counters::{ALL_PRESETS, DURATION, PRESETS, Preset, Vendor};
use taut_wire::Features;
use taut_wire::gpu::{self, Choice, MAX_COUNTERS};

pub const COUNTERS: Component = Component {
    name: "gpu-counters",
    summary: "Hardware counters for each kernel, which then runs alone and on NVIDIA several times",
    on_by_default: false,
    settings: &[COUNTED, KERNELS, LAUNCHES, PATIENCE_S],
    probe,
    agent_feature: Features::GPU_COUNTERS,
    environment: |config, _| {
        vec![
            variable(gpu::CUDA_COUNTERS, format!("{DURATION},{}", encode(config, Vendor::Nvidia))),
            variable(gpu::ROCM_COUNTERS, encode(config, Vendor::Amd)),
            variable(
                gpu::KERNELS,
                config.text(&KERNELS).replace('|', ",").replace("::", " ").replace(".*", " "),
            ),
            variable(gpu::LAUNCHES, config.number(&LAUNCHES)),
            variable(gpu::PATIENCE_S, config.number(&PATIENCE_S)),
        ]
    },
    unsupported_reason: |run| run.needs_events().or(run.needs_whole_run()),
    ..Component::BLANK
};

pub const SAMPLING: Component = Component {
    name: "gpu-sampling",
    summary: "A whole device's hardware counters over time, with kernels running as they would",
    on_by_default: false,
    metrics: &[Measure::new("GPU N COUNTER", "its own", "An amount becomes a rate")],
    settings: &[SAMPLED, INTERVAL_US],
    probe,
    agent_feature: Features::GPU_SAMPLING,
    environment: |config, _| {
        vec![
            variable(gpu::ROCM_COUNTERS, encode(config, Vendor::Amd)),
            variable(gpu::INTERVAL_US, config.number(&INTERVAL_US)),
        ]
    },

    unsupported_reason: |run| run.needs_events(),
    is_host_wide: true,
    ..Component::BLANK
};

/// It leaves room for all of the presets.
const MAX_NAMED: usize = MAX_COUNTERS - 16;

const COUNTED: Setting =
    Setting { key: "gpu-counters.list", default: ALL_PRESETS, summary: "As --gpu-counters", range: None };
const KERNELS: Setting =
    Setting { key: "gpu-counters.kernels", default: "", summary: "As --gpu-kernels", range: None };
const LAUNCHES: Setting = Setting {
    key: "gpu-counters.launches",
    default: "3",
    summary: "As --gpu-launches",
    range: Some((0, 1 << 24)),
};
const PATIENCE_S: Setting = Setting {
    key: "gpu-counters.patience-s",
    default: "60",
    summary: "How long a counted kernel may take before Taut gives up counting",
    range: Some((1, 86_400)),
};
const SAMPLED: Setting =
    Setting { key: "gpu-sampling.list", default: ALL_PRESETS, summary: "As --gpu-sample", range: None };
pub const INTERVAL_US: Setting = Setting {
    key: "gpu-sampling.interval-us",
    default: "2000",
    summary: "Time between samples; on AMD at least 10,000",
    range: Some((100, 1_000_000)),
};

fn probe(config: &Config) -> Result<String, String> {
    let has_nvidia = cuda::has_driver() || cuda::is_named(config);
    let is_there = has_nvidia || rocm::sdk(config).is_ok();
    is_there
        .then(|| "if the driver lets this user read them".into())
        .ok_or("it needs NVIDIA's driver, or AMD's and its SDK".into())
}

/// One entry of the user's list.
struct Item {
    name: String,
    device: Option<u32>,
}

fn list_setting(config: &Config) -> &'static Setting {
    if config.is_on(&SAMPLING) { &SAMPLED } else { &COUNTED }
}

fn items(config: &Config) -> Result<Vec<Item>, Error> {
    let parse = |entry: &str| {
        let (name, rest) = entry.split_once(':').map_or((entry, None), |(name, rest)| (name, Some(rest)));
        let number = |rest: &str| rest.replace(' ', "").to_lowercase().strip_prefix("device=")?.parse().ok();
        let is_plain =
            name.chars().all(|character| character.is_ascii_alphanumeric() || "_-. ".contains(character));
        match rest.map(number) {
            device @ (None | Some(Some(_))) if is_plain => {
                Ok(Item { name: name.trim().into(), device: device.flatten() })
            }
            _ => Err(Error::Usage(format!(
                "a GPU counter is written NAME or NAME:device=N, not `{}`",
                entry.trim()
            ))),
        }
    };
    config.text(list_setting(config)).split(',').filter(|entry| !entry.trim().is_empty()).map(parse).collect()
}

fn presets(name: &str) -> Vec<&'static Preset> {
    let name = name.to_lowercase().replace([' ', '_'], "-");
    PRESETS.iter().filter(|preset| name == preset.name || name == ALL_PRESETS).collect()
}

/// As a list of [`Choice`]s.
pub fn encode(config: &Config, vendor: Vendor) -> String {
    let members = |preset: &Preset| if config.is_on(&SAMPLING) { preset.sampled } else { preset.by_kernel };
    let mut choices = Vec::new();
    for Item { name, device } in &items(config).unwrap_or_default() {
        let members: Vec<_> = presets(name).into_iter().flat_map(members).copied().collect();
        let (is_optional, own) = (!members.is_empty(), [name.as_str()]);
        let names =
            if is_optional { &members[..] } else { &own }.iter().filter(|name| Vendor::of(name) == vendor);
        choices.extend(
            names.map(|name| Choice { name: name.as_bytes(), device: *device, is_optional }.to_string()),
        );
    }
    choices.join(",")
}

/// Refuses a wrong choice before the program starts, and completes names. `list` gives what this machine has.
pub fn check_counters(config: &mut Config, list: impl FnOnce() -> CounterListing) -> Result<(), Error> {
    let refuse = |text: &str| Err(Error::Usage(text.into()));
    match (config.is_on(&COUNTERS), config.is_on(&SAMPLING)) {
        (false, false) => return Ok(()),
        (true, true) => {
            return refuse("a GPU counts either for each kernel or over time. Record once for each");
        }
        _ => {}
    }
    if config
        .text(&KERNELS)
        .replace(".*", "")
        .contains(|character: char| !character.is_alphanumeric() && !"_:,| ".contains(character))
    {
        return refuse(
            "--gpu-kernels takes parts of kernels' names, such as gemm,at::native, with no arguments or other patterns",
        );
    }
    let (items, is_sampled) = (items(config)?, config.is_on(&SAMPLING));
    if items.is_empty() {
        return refuse(
            "no GPU counter is named. `all` stands for the presets, and `taut avail --gpu-counters` lists the rest",
        );
    }
    let is_plain = |item: &Item| item.device.is_none() && !presets(&item.name).is_empty();
    let listing = if items.iter().all(is_plain) { CounterListing::default() } else { list() };
    let mut complete = Vec::new();
    for Item { name, device } in &items {
        let chips = listing.chips_of(*device)?;
        // Where nothing can be listed, the program may bring a library of its own, and the agent does the checking.
        let is_unchecked = chips.is_empty() && !name.contains(['-', ' ']);
        let names = match presets(name).is_empty() && !is_unchecked {
            true => super::listing::complete(&chips, name, is_sampled)?,
            false => vec![name.clone()],
        };
        let suffix = device.map(|device| format!(":device={device}")).unwrap_or_default();
        complete.extend(names.into_iter().map(|name| name + &suffix));
    }
    if complete.len() > MAX_NAMED {
        return Err(Error::Usage(format!("at most {} GPU counters can be named at once", MAX_NAMED)));
    }
    Ok(config.set(&format!("{}={}", list_setting(config).key, complete.join(",")))?)
}
