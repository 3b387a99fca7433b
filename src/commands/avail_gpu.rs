//! The part of `taut avail` that lists GPUs' hardware counters.

use crate::text::{Page, Table, counted};
use serde::Serialize;
use taut_collector::{Config, CounterListing, list_counters};
use taut_gpu::counters::PRESETS;

/// More than this many are only counted, unless they are all that was asked for.
const FEW: usize = 30;

#[derive(Serialize)]
pub struct GpuCounters {
    presets: Vec<Preset>,
    #[serde(flatten)]
    listing: CounterListing,
}

#[derive(Serialize)]
struct Preset {
    name: &'static str,
    summary: &'static str,
    by_kernel: &'static [&'static str],
    sampled: &'static [&'static str],
}

impl GpuCounters {
    pub fn find(config: &Config, is_wanted: impl Fn(String) -> bool) -> Self {
        let presets = PRESETS
            .iter()
            .filter(|preset| is_wanted(format!("{} {} gpu-counters", preset.name, preset.summary)));
        let presets = presets.map(|&taut_gpu::counters::Preset { name, summary, by_kernel, sampled }| {
            Preset { name, summary, by_kernel, sampled }
        });
        let mut listing = list_counters(config);
        for chip in &mut listing.chips {
            chip.counters.retain(|counter| is_wanted(format!("{} {}", counter.name, counter.description)));
        }
        Self { presets: presets.collect(), listing }
    }

    pub fn count(&self) -> usize {
        self.presets.len() + self.listing.chips.iter().map(|chip| chip.counters.len()).sum::<usize>()
    }

    pub fn why_none(&self) -> Option<String> {
        self.listing
            .chips
            .is_empty()
            .then(|| format!("No GPU's counters can be listed. {}", self.listing.unavailable.join(". ")))
    }

    pub fn show(&self, page: &mut Page, shows_all: bool) {
        let mut table = Table::new(["<GPU preset", "<Meaning"]);
        self.presets.iter().for_each(|preset| table.row([preset.name.into(), preset.summary.into()]));
        page.table(table);
        page.gap();
        self.why_none().filter(|_| !self.presets.is_empty()).inspect(|why| page.line(why));
        for chip in self.listing.chips.iter().filter(|chip| !chip.counters.is_empty()) {
            let devices: Vec<_> = chip.devices.iter().map(u32::to_string).collect();
            let title = format!(
                "GPU {} ({}): {}",
                devices.join(", "),
                chip.name,
                counted(chip.counters.len(), "counter", "counters")
            );
            page.gap();
            if !shows_all && chip.counters.len() > FEW {
                page.line(&format!("{title}; `taut avail --gpu-counters [TEXT]` lists them"));
                continue;
            }
            page.line(&title);
            for counter in &chip.counters {
                let only = match (counter.by_kernel, counter.sampled) {
                    (true, true) => "",
                    (true, false) => "only --gpu-counters",
                    (false, _) => "only --gpu-sample",
                };
                let facts: Vec<_> = [&counter.kind, &counter.unit, only]
                    .into_iter()
                    .filter(|fact| !fact.is_empty())
                    .collect();
                page.line(&format!("{}  ({})  {}", counter.name, facts.join(", "), counter.description));
            }
        }
    }
}

pub fn markdown_rows() -> impl Iterator<Item = [String; 3]> {
    let names = |names: &[&str]| format!("`{}`", names.join("`, `"));
    PRESETS
        .iter()
        .map(move |preset| [format!("`{}`", preset.name), names(preset.by_kernel), names(preset.sampled)])
}
