//! The hardware counters that this machine's GPUs have.

use super::{cuda, open_library, rocm};
use crate::error::Error;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ffi::CStr;
use taut_config::Config;
use taut_gpu::counters::{ALL_PRESETS, PRESETS, describe};
use taut_vendors::cupti::{Kind, Metrics, Mode, Refusal};
use taut_vendors::rocprofiler::Sdk;

#[derive(Default, Serialize, Deserialize)]
pub struct CounterListing {
    pub chips: Vec<ChipCounters>,
    /// For each vendor that has none listed: why.
    pub unavailable: Vec<String>,
}

/// Of the devices that are alike.
#[derive(Default, Serialize, Deserialize)]
pub struct ChipCounters {
    pub name: String,
    pub devices: Vec<u32>,
    pub counters: Vec<ListedCounter>,
    /// By kind of counter: what may follow its name.
    pub suffixes: BTreeMap<String, Vec<String>>,
}

#[derive(Serialize, Deserialize)]
pub struct ListedCounter {
    pub name: String,
    /// `counter`, `ratio`, `throughput` or `derived`.
    pub kind: String,
    pub unit: String,
    pub description: String,
    pub by_kernel: bool,
    pub sampled: bool,
}

/// Each with its name, and what a name with no suffix stands for.
const KINDS: [(Kind, &str, &[&str]); 3] = [
    (Kind::Counter, "counter", &[".sum", ".avg", ".min", ".max"]),
    (Kind::Ratio, "ratio", &[".pct", ".ratio"]),
    (Kind::Throughput, "throughput", &[".avg.pct_of_peak_sustained_elapsed"]),
];

fn text(name: &CStr) -> String {
    name.to_string_lossy().into()
}

/// This starts vendors' libraries and their threads, so it is not for a process that is to record.
pub fn list_counters(config: &Config) -> CounterListing {
    let mut listing = CounterListing::default();
    let results = [("NVIDIA", listing.add_nvidia(config)), ("AMD", listing.add_amd(config))];
    listing.unavailable = results
        .into_iter()
        .filter_map(|(vendor, result)| Some(format!("{vendor}: {}", result.err()?)))
        .collect();
    listing
}

impl CounterListing {
    /// Returns its entry if it is the first of its kind.
    fn add_device(&mut self, name: String, device: u32) -> Option<&mut ChipCounters> {
        if let Some(known) = self.chips.iter_mut().find(|chip| chip.name == name) {
            known.devices.push(device);
            return None;
        }
        self.chips.push(ChipCounters { name, devices: vec![device], ..ChipCounters::default() });
        self.chips.last_mut()
    }

    fn add_nvidia(&mut self, config: &Config) -> Result<(), String> {
        let (cupti, devices) = cuda::start_cupti(config)?;
        let mut add = |device| {
            let by_kernel = Metrics::of(cupti, device, Mode::ByKernel)?;
            let Some(chip) = self.add_device(text(by_kernel.chip), device) else { return Ok(()) };
            let mut counters = BTreeMap::new();
            let sampled = Metrics::of(cupti, device, Mode::Sampled).ok().map(|metrics| (metrics, true));
            for (mut metrics, is_sampled) in [(by_kernel, false)].into_iter().chain(sampled) {
                for (kind, kind_name, _) in KINDS {
                    let names: Vec<_> = metrics.names(kind)?.map(CStr::to_owned).collect();
                    for name in names {
                        if !chip.suffixes.contains_key(kind_name) {
                            chip.suffixes
                                .insert(kind_name.into(), metrics.suffixes(kind, &name)?.map(text).collect());
                        }
                        let counter = counters.entry(text(&name)).or_insert_with(|| {
                            let (description, unit) = metrics.describe(&name).unwrap_or_default();
                            let (name, description) = (text(&name), text(description));
                            let unit = describe(&name, &text(unit)).unit;
                            ListedCounter {
                                name,
                                kind: kind_name.into(),
                                unit,
                                description,
                                by_kernel: false,
                                sampled: false,
                            }
                        });
                        *(if is_sampled { &mut counter.sampled } else { &mut counter.by_kernel }) = true;
                    }
                }
            }
            chip.counters = counters.into_values().collect();
            Ok(())
        };
        (0..devices).try_for_each(&mut add).map_err(|refusal: Refusal| refusal.explain().into())
    }

    fn add_amd(&mut self, config: &Config) -> Result<(), String> {
        let path = rocm::sdk(config)?;
        let sdk =
            Sdk::bind(open_library(&path).ok_or_else(|| format!("{} cannot be loaded", path.display()))?);
        let listed = sdk.each_gpu(|gpu| {
            let Some(chip) = self.add_device(text(gpu.name), gpu.number) else { return };
            let _ = sdk.each_counter(&gpu, |id| {
                chip.counters.extend(sdk.counter(id).map(|counter| ListedCounter {
                    name: text(counter.name),
                    kind: if counter.expression.is_empty() { "counter" } else { "derived" }.into(),
                    unit: describe(&text(counter.name), "").unit,
                    description: text(counter.description),
                    by_kernel: true,
                    sampled: true,
                }));
            });
            chip.counters.sort_by(|a, b| a.name.cmp(&b.name));
        });
        listed.map_err(|status| format!("rocprofiler-sdk refused with status {status}"))
    }

    pub(super) fn chips_of(&self, device: Option<u32>) -> Result<Vec<&ChipCounters>, Error> {
        let chips = Vec::from_iter(
            self.chips.iter().filter(|chip| device.is_none_or(|device| chip.devices.contains(&device))),
        );
        match (device, self.chips.iter().flat_map(|chip| &chip.devices).max()) {
            (Some(device), Some(last)) if chips.is_empty() => {
                Err(Error::Usage(format!("there is no GPU {device}. They are numbered from 0 to {last}")))
            }
            _ => Ok(chips),
        }
    }
}

/// The whole names that `wanted` stands for.
pub(super) fn complete(
    chips: &[&ChipCounters],
    wanted: &str,
    is_sampled: bool,
) -> Result<Vec<String>, Error> {
    let all = || chips.iter().flat_map(|chip| chip.counters.iter().map(move |counter| (chip, counter)));
    let usable = || all().filter(|(_, counter)| if is_sampled { counter.sampled } else { counter.by_kernel });
    let suffix_after = |name: &str| {
        let (start, suffix) = wanted.split_at_checked(name.len())?;
        (start.eq_ignore_ascii_case(name) && (suffix.is_empty() || suffix.starts_with('.')))
            .then(|| suffix.to_lowercase())
    };
    let found = usable().filter_map(|(chip, counter)| Some((chip, counter, suffix_after(&counter.name)?)));
    let Some((chip, counter, suffix)) =
        found.min_by_key(|(_, counter, suffix)| (suffix.len(), counter.name != wanted))
    else {
        if all().any(|(_, counter)| suffix_after(&counter.name).is_some()) {
            let option = if is_sampled { "--gpu-counters" } else { "--gpu-sample" };
            return Err(Error::Usage(format!("the GPU counter `{wanted}` works only with {option}")));
        }
        let names = usable()
            .map(|(_, counter)| counter.name.as_str())
            .chain(PRESETS.iter().map(|preset| preset.name));
        return Err(unknown(
            wanted,
            wanted.split('.').next().unwrap_or(wanted),
            names.chain([ALL_PRESETS]).map(Into::into),
        ));
    };
    let suffixes = chip.suffixes.get(&counter.kind).map_or(&[][..], Vec::as_slice);
    let whole = |suffix: &str| format!("{}{suffix}", counter.name);
    match KINDS.iter().find(|(_, kind, _)| *kind == counter.kind && !suffixes.is_empty()) {
        Some((.., usual)) if suffix.is_empty() => {
            Ok(usual[..if is_sampled { 1 } else { usual.len() }].iter().map(|suffix| whole(suffix)).collect())
        }
        _ if suffix.is_empty() || suffixes.contains(&suffix) => Ok(vec![whole(&suffix)]),
        _ => Err(unknown(wanted, wanted, suffixes.iter().map(|suffix| whole(suffix)).chain([whole("")]))),
    }
}

fn unknown(wanted: &str, like: &str, known: impl Iterator<Item = String>) -> Error {
    let like = like.to_lowercase();
    let closeness = |known: &str| {
        strsim::sorensen_dice(&like, known).midpoint(strsim::normalized_damerau_levenshtein(&like, known))
    };
    let mut near: Vec<_> = known
        .map(|known| (closeness(&known.to_lowercase()), known))
        .filter(|(score, _)| *score > 0.4)
        .collect();
    near.sort_by(|a, b| b.0.total_cmp(&a.0).then_with(|| a.1.cmp(&b.1)));
    near.dedup();
    let names: Vec<_> = near.iter().take(3).map(|(_, name)| format!("`{name}`")).collect();
    let hint =
        if names.is_empty() { String::new() } else { format!(" Did you mean {}?", names.join(" or ")) };
    Error::Usage(format!(
        "there is no GPU counter or preset `{wanted}`.{hint} `taut avail --gpu-counters TEXT` searches them"
    ))
}
