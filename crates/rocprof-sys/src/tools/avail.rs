//! `rocprof-sys-avail`: the settings, components and counters that Taut honours, in the same tables.

use crate::categories;
use crate::cli::Cli;
use crate::console::{column_widths, print, usage};
use crate::output::{self, metadata, summaries};
use crate::settings::Settings;
use serde_json::json;
use std::path::PathBuf;
use taut_collector::CPU_EVENTS;

/// The last cell of a row is its description.
type Rows = Vec<Vec<String>>;

const PATH_KEYS: &str = "%tag% %argv% %argt% %args% %argN% %argv_hash% %argt_hash% %args_hash% %argN_hash% %tag_hash% \
                         %pid% %ppid% %pgid% %psid% %psize% %job% %rank% %size% %nid% %launch_time% %env{NAME}% %cfg{NAME}%";

fn counters(cli: &dyn Cli, settings: &Settings) -> anyhow::Result<Rows> {
    let kinds = settings.list("CATEGORIES");
    let wants = |kind: &str| kinds.is_empty() || kinds.iter().any(|own| own.to_uppercase().ends_with(kind));
    let row = |name: &str, kind: &str, works: bool, summary: &str| {
        [name, kind, &works.to_string(), summary].map(String::from).into()
    };
    let of_cpu = CPU_EVENTS
        .iter()
        .filter(|_| wants("CPU"))
        .map(|event| row(&format!("perf::{}", event.name), "CPU", event.probe().is_ok(), event.summary));
    let chips = if wants("GPU") { cli.gpu_counters().chips } else { Vec::new() };
    let of_gpus = chips.iter().flat_map(|chip| &chip.counters).filter(|counter| counter.by_kernel);
    let mut rows = Rows::from_iter(
        of_cpu.chain(of_gpus.map(|counter| row(&counter.name, "GPU", true, &counter.description))),
    );
    if settings.is_on("AVAILABLE")? {
        rows.retain(|row| row[2] == "true");
    }
    Ok(rows)
}

pub fn run(cli: &dyn Cli, settings: &Settings) -> anyhow::Result<()> {
    if let Some(names) = settings.values("GENERATE_CONFIG") {
        return generate(
            cli,
            settings,
            names.first().map_or(format!("{}-config.cfg", settings.brand.command).into(), Into::into),
        );
    }
    for (flag, names) in [
        ("LIST_KEYS", Vec::from_iter(PATH_KEYS.split_whitespace())),
        ("LIST_CATEGORIES", categories::category_names().collect()),
    ] {
        if settings.values(flag).is_some() {
            return print(&String::from_iter(
                std::collections::BTreeSet::from_iter(names).into_iter().flat_map(|name| [name, "\n"]),
            ));
        }
    }
    let flag = |name| settings.values(name).is_some();
    let (shows_all, is_brief, _, _) = (flag("ALL"), flag("BRIEF"), flag("ADVANCED"), flag("AVAILABLE"));
    let [of_settings, of_components, of_counters] =
        ["SETTINGS", "COMPONENTS", "HW_COUNTERS"].map(|name| flag(name) || shows_all);
    let mut tables = Vec::<(&[&str], Rows)>::new();
    if of_components {
        let rows =
            summaries::COMPONENTS.map(|(name, summary, _)| [name, "true", summary].map(String::from).into());
        tables.push((&["COMPONENT", "AVAILABLE", "DESCRIPTION"], rows.into()));
    }
    if of_settings || !of_components && !of_counters {
        let rows = settings.honoured().map(|(name, value, _, summary)| vec![name, value, summary.into()]);
        tables.push((&["ENVIRONMENT VARIABLE", "VALUE", "DESCRIPTION"], rows.collect()));
    }
    if of_counters {
        tables.push((&["HARDWARE COUNTER", "DEVICE", "AVAILABLE", "DESCRIPTION"], counters(cli, settings)?));
    }
    let filters = regex::RegexSetBuilder::new(settings.patterns("FILTER")).case_insensitive(true).build();
    let filters = filters.map_err(|_| settings.bad_value("FILTER", "a regular expression"))?;
    let (has_descriptions, is_csv, _) = (flag("DESCRIPTION") || shows_all, flag("CSV"), flag("MARKDOWN"));
    for (headings, mut rows) in tables {
        rows.retain(|row| filters.is_empty() || row.iter().any(|cell| filters.is_match(cell)));
        rows.insert(0, headings.iter().copied().map(String::from).collect());
        let last = headings.len() - 1;
        let is_shown =
            |&column: &usize| if column == last { has_descriptions } else { column == 0 || !is_brief };
        let rows = Rows::from_iter(
            rows.iter().map(|row| (0..=last).filter(is_shown).map(|column| row[column].clone()).collect()),
        );
        print(&if is_csv { csv_text(&rows)? } else { table_text(&rows) })?;
    }
    cli.warn(&settings.warnings(|_| false))
}

fn csv_text(rows: &Rows) -> anyhow::Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    rows.iter().try_for_each(|row| writer.write_record(row))?;
    Ok(String::from_utf8(writer.into_inner()?)?)
}

/// The table is valid Markdown too.
fn table_text(rows: &Rows) -> String {
    let widths = Vec::from_iter(column_widths(rows).into_iter().map(|width| width.min(1000)));
    let line = |row: &Vec<String>| {
        String::from_iter(row.iter().zip(&widths).map(|(cell, &width)| format!("| {cell:width$} "))) + "|\n"
    };
    let rule = String::from_iter(widths.iter().map(|width| format!("|{}", "-".repeat(width + 2))));
    format!("{}{rule}|\n{}\n", line(&rows[0]), String::from_iter(rows[1..].iter().map(line)))
}

fn generate(cli: &dyn Cli, settings: &Settings, path: PathBuf) -> anyhow::Result<()> {
    let own_format = path
        .extension()
        .and_then(|end| end.to_str())
        .filter(|end| ["cfg", "txt", "json", "xml"].contains(end));
    let mut formats = settings.list("CONFIG_FORMAT");
    formats.extend(formats.is_empty().then(|| own_format.unwrap_or("txt").into()));
    let (is_explained, may_replace) = (
        settings.values("ALL").or(settings.values("DESCRIPTION")).is_some(),
        settings.values("FORCE").is_some(),
    );
    let listed = || settings.honoured().filter(|(name, ..)| !name.ends_with("_CONFIG_FILE"));
    for format in &formats {
        let (extension, text) = match &**format {
            "txt" | "cfg" => {
                let line = |(name, value, _, summary): (String, String, _, &str)| {
                    let comment = if is_explained { format!("\n# {summary}\n") } else { String::new() };
                    format!("{comment}{name:42} = {value}").trim_end().to_owned() + "\n"
                };
                (own_format.filter(|&own| own == "txt").unwrap_or("cfg"), listed().map(line).collect())
            }
            "json" => (
                "json",
                format!(
                    "{:#}\n",
                    json!({settings.brand.package: {"settings": metadata::described(settings)}})
                ),
            ),
            "xml" => {
                let element = |(name, value, ..): (String, String, _, _)| {
                    format!(
                        "  <{name}><value>{}</value></{name}>\n",
                        value.replace('&', "&amp;").replace('<', "&lt;")
                    )
                };
                ("xml", format!("<settings>\n{}</settings>\n", String::from_iter(listed().map(element))))
            }
            _ => return Err(settings.bad_value("CONFIG_FORMAT", "txt, json or xml")),
        };
        let path = if own_format.is_some() {
            path.with_extension(extension)
        } else {
            path.with_added_extension(extension)
        };
        if path.exists() && !may_replace {
            return Err(usage(format!(
                "{} exists. Choose another name, or replace it with --force",
                path.display()
            )));
        }
        output::announce_and_write(&path, text, false)?;
    }
    settings.values("ADVANCED");
    cli.warn(&settings.warnings(|_| false))
}
