//! `taut avail --markdown`: the reference page of components.

use taut_collector::{COMPONENTS, CPU_EVENTS, Component};
use taut_gpu::counters::PRESETS;

fn table<const N: usize>(headings: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows: String = rows.map(|cells| format!("| {} |\n", cells.join(" | "))).collect();
    if rows.is_empty() {
        rows
    } else {
        format!("\n| {} |\n|{}\n{rows}", headings.join(" | "), "---|".repeat(N))
    }
}

pub fn section(component: &Component) -> String {
    let categories = match component.categories {
        [] => String::new(),
        names => format!(" Categories: `{}`.", names.join("`, `")),
    };
    let metrics =
        component.metrics.iter().map(|metric| [metric.name, metric.unit, metric.summary].map(String::from));
    let settings = component.settings.iter().map(|setting| {
        let range = setting.range.map(|(least, most)| format!(" ({least} to {most})")).unwrap_or_default();
        [format!("`{}`", setting.key), setting.default.into(), format!("{}{range}", setting.summary)]
    });
    let default = if component.on_by_default { "" } else { " Off unless enabled." };
    let tables =
        table(["Metric", "Unit", "Meaning"], metrics) + &table(["Setting", "Default", "Meaning"], settings);
    format!("\n## `{}`\n\n{}.{categories}{default}\n{tables}", component.name, component.summary)
}

pub fn page() -> String {
    let events = CPU_EVENTS
        .iter()
        .map(|event| [format!("`{}`", event.name), event.default_period.to_string(), event.summary.into()]);
    format!(
        "# Components\n\n\
         `taut avail --markdown` writes this page; `taut avail` says which of these work on your machine.\n\n\
         Most components are on by default, and idle where the program does not use them. `taut record --disable LIST`\n\
         leaves some out, `--enable LIST` adds others and warns of any that cannot work, and `--set KEY=VALUE` changes a setting.\n\
         [Variables and a file](usage.md#settings) take the same keys.\n\
         {}\n## CPU events\n\n\
         For `--cpu-events` and `--sample-on`. Write `NAME:PERIOD` for another number of events between samples,\n\
         and `rHEX` for a raw event of your processor.\n{}\n## GPU presets\n\n\
         A device collects those of these counters that it has. `all` stands for every preset.\n{}",
        String::from_iter(COMPONENTS.iter().copied().map(section)),
        table(["Event", "Period", "Meaning"], events),
        table(["Preset", "With `--gpu-counters`", "With `--gpu-sample`"], preset_rows()),
    )
}

fn preset_rows() -> impl Iterator<Item = [String; 3]> {
    let names = |names: &[&str]| format!("`{}`", names.join("`, `"));
    PRESETS
        .iter()
        .map(move |preset| [format!("`{}`", preset.name), names(preset.by_kernel), names(preset.sampled)])
}
