//! `taut avail`

mod gpu_counters;
mod markdown;

use crate::text::{Printer, Table};
use gpu_counters::GpuCounters;
use serde::Serialize;
use taut_collector::{COMPONENTS, CPU_EVENTS, Component, Config, settings};

#[derive(clap::Args)]
pub struct Arguments {
    /// Show only what has this text in its name or description
    #[arg(value_name = "TEXT", default_value = "", hide_default_value = true)]
    search: String,
    /// List only GPUs' hardware counters, however many
    #[arg(long, conflicts_with = "markdown")]
    gpu_counters: bool,
    /// Look as a recording with this setting would
    #[arg(long, value_name = "KEY=VALUE", conflicts_with = "markdown")]
    set: Vec<String>,
    /// Print JSON
    #[arg(long, group = "form")]
    json: bool,
    /// Print the reference page, which says nothing of this machine
    #[arg(long, group = "form")]
    markdown: bool,
    /// Print a file of settings, with every key explained
    #[arg(long, group = "form", conflicts_with_all = ["search", "gpu_counters", "set"])]
    toml: bool,
}

#[derive(Serialize)]
struct Listing {
    components: Vec<Probed<&'static Component>>,
    cpu_events: Vec<Probed<Event>>,
    gpu_counters: GpuCounters,
}

#[derive(Serialize)]
struct Event {
    name: &'static str,
    summary: &'static str,
    default_period: u64,
}

#[derive(Serialize)]
struct Probed<T> {
    #[serde(flatten)]
    item: T,
    available: bool,
    /// How the item works on this machine, or why it does not.
    reason: String,
}

impl<T> Probed<T> {
    fn new(item: T, result: Result<String, String>) -> Self {
        Self { item, available: result.is_ok(), reason: result.unwrap_or_else(|why| why) }
    }

    fn verdict(&self) -> String {
        let word = if self.available { "available" } else { "unavailable" };
        if self.reason.is_empty() { word.into() } else { format!("{word}: {}", self.reason) }
    }
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    if arguments.markdown {
        return super::print(&markdown::page());
    }
    if arguments.toml {
        return super::print(&settings::template());
    }
    let search = arguments.search.to_lowercase();
    let is_wanted = |text: String| text.to_lowercase().contains(&search);
    let mut config = Config::default();
    arguments.set.iter().try_for_each(|assignment| config.set(assignment))?;
    let (surrounding, warnings) = settings::surrounding_config(None)?;
    let config = config.over(surrounding);
    super::warn(&warnings)?;
    let gpu_counters = GpuCounters::find(&config, is_wanted);
    let is_wanted = |text| !arguments.gpu_counters && is_wanted(text);
    let components = COMPONENTS.iter().copied().filter(|component| is_wanted(markdown::section(component)));
    let events = CPU_EVENTS
        .iter()
        .filter(|event| is_wanted(format!("{} {} cpu-events cpu-counters", event.name, event.summary)));
    let listing = Listing {
        gpu_counters,
        components: components.map(|component| Probed::new(component, (component.probe)(&config))).collect(),
        cpu_events: events
            .map(|event| {
                let described =
                    Event { name: event.name, summary: event.summary, default_period: event.default_period };
                Probed::new(described, event.probe().map(|()| String::new()))
            })
            .collect(),
    };
    anyhow::ensure!(
        listing.components.len() + listing.cpu_events.len() + listing.gpu_counters.count() > 0,
        "nothing has `{search}` in its name or description. {}",
        listing
            .gpu_counters
            .why_none()
            .filter(|_| arguments.gpu_counters)
            .unwrap_or("`taut avail` lists everything".into())
    );
    if arguments.json {
        super::print_json(&listing)
    } else {
        super::print(&text(&listing, arguments.gpu_counters))
    }
}

fn text(listing: &Listing, shows_all_counters: bool) -> String {
    let mut out = Printer::plain();
    for probed in &listing.components {
        let component = probed.item;
        let default = if component.on_by_default { "" } else { "; off unless enabled" };
        out.line(&format!("{}  ({}{default})", component.name, probed.verdict()));
        out.line(&format!("    {}", component.summary));
        let metrics: Vec<_> =
            component.metrics.iter().map(|metric| format!("{} ({})", metric.name, metric.unit)).collect();
        for (label, list) in
            [("categories", component.categories.join(", ")), ("metrics", metrics.join(", "))]
        {
            if !list.is_empty() {
                out.line(&format!("    {label}: {list}"));
            }
        }
        for setting in component.settings {
            out.line(&format!("    --set {}={}  {}", setting.key, setting.default, setting.summary));
        }
        out.gap();
    }
    let mut table = Table::new(["<CPU event", "Period", "<Here"]);
    for event in &listing.cpu_events {
        table.row([event.item.name.into(), event.item.default_period.to_string(), event.verdict()]);
    }
    out.table(table);
    listing.gpu_counters.show(&mut out, shows_all_counters);
    out.finish()
}
