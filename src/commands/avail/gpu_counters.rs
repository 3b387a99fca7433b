//! The part of `taut avail` that lists GPUs' hardware counters.

use crate::text::{Printer, Table, counted};
use serde::Serialize;
use taut_collector::{Config, CounterListing, list_counters};
use taut_gpu::counters::PRESETS;

/// A GPU with more counters than this gets only their number, unless `--gpu-counters` asks for the list.
const MAX_LISTED: usize = 30;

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

    pub fn show(&self, out: &mut Printer, shows_all: bool) {
        let mut table = Table::new(["<GPU preset", "<Meaning"]);
        self.presets.iter().for_each(|preset| table.row([preset.name.into(), preset.summary.into()]));
        out.table(table);
        out.gap();
        self.why_none().filter(|_| !self.presets.is_empty()).inspect(|why| out.line(why));
        for chip in self.listing.chips.iter().filter(|chip| !chip.counters.is_empty()) {
            let devices: Vec<_> = chip.devices.iter().map(u32::to_string).collect();
            let title = format!(
                "GPU {} ({}): {}",
                devices.join(", "),
                chip.name,
                counted(chip.counters.len(), "counter", "counters")
            );
            out.gap();
            if !shows_all && chip.counters.len() > MAX_LISTED {
                out.line(&format!("{title}; `taut avail --gpu-counters [TEXT]` lists them"));
                continue;
            }
            out.line(&title);
            for counter in &chip.counters {
                let only = match (counter.by_kernel, counter.sampled) {
                    (true, true) => "",
                    (true, false) => "only --gpu-counters",
                    (false, _) => "only --gpu-sample",
                };
                let notes: Vec<_> = [&counter.kind, &counter.unit, only]
                    .into_iter()
                    .filter(|note| !note.is_empty())
                    .collect();
                out.line(&format!("{}  ({})  {}", counter.name, notes.join(", "), counter.description));
            }
        }
    }
}
