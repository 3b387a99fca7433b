//! `rocprof-sys-causal`. rocprof-sys runs once for each combination of its lists. Taut makes as many runs, and
//! spreads its experiments over all that the lists name.

use crate::cli::Cli;
use crate::command_line::CommandLine;
use crate::output::{Paths, announce_and_export, announce_and_write_private};
use crate::settings::Settings;
use serde_json::{Value, json};
use std::ffi::OsString;
use std::path::Path;
use taut_formats::export::{Cut, Request};
use taut_recording::{Catalog, Experiment, Recording};

/// Each setting that narrows the targets, and the option of `taut causal` that it stands for.
const SCOPES: [(&str, &str); 6] = [
    ("CAUSAL_BINARY_SCOPE", "binary"),
    ("CAUSAL_SOURCE_SCOPE", "source"),
    ("CAUSAL_FUNCTION_SCOPE", "function"),
    ("CAUSAL_BINARY_EXCLUDE", "exclude-binary"),
    ("CAUSAL_SOURCE_EXCLUDE", "exclude-source"),
    ("CAUSAL_FUNCTION_EXCLUDE", "exclude-function"),
];
const SAMPLE_PERIOD_NS: u64 = 1_000_000;

/// `20`, `20-50` in steps of 5, or `0-40:10`.
fn speedups(item: &str) -> Option<Vec<u32>> {
    let (range, step) = item.split_once(':').unwrap_or((item, "5"));
    let (first, last) = range.split_once('-').unwrap_or((range, range));
    let (first, last, step) = (first.parse().ok()?, last.parse::<u32>().ok()?, step.parse().ok()?);
    (step > 0 && last <= 100).then(|| (first..=last).step_by(step).collect())
}

pub fn run(cli: &dyn Cli, mut settings: Settings, command: Vec<OsString>) -> anyhow::Result<()> {
    if !settings.is_on("NO_DEFAULTS")? {
        ["TIME_OUTPUT", "USE_PID"].into_iter().for_each(|name| settings.suggest(name, "false"));
    }
    let program = settings.program_index(&command);
    let paths = Paths::new(&settings, &command[program..], None)?;
    let name =
        format!("causal/{}", settings.text("CAUSAL_FILE").trim_end_matches(".json").trim_end_matches(".coz"));
    let mut line = CommandLine::new("causal", &settings, &paths.file(&name, "rec"))?;
    let is_reset = settings.is_on("CAUSAL_FILE_RESET")?;
    line.flag(if is_reset { "force" } else { "append" }, true);
    match &*settings.text("CAUSAL_MODE").to_lowercase() {
        mode @ ("function" | "func" | "line") => line.flag("lines", mode == "line"),
        _ => return Err(settings.bad_value("CAUSAL_MODE", "function or line")),
    }
    line.option("disable", (settings.text("CAUSAL_BACKEND") == "timer").then_some("perf-events"));
    let main = command[program]
        .to_string_lossy()
        .rsplit('/')
        .next()
        .map(|name| format!("/{}$", regex::escape(name)))
        .unwrap_or_default();
    for (name, option) in SCOPES {
        let translate = |pattern: String| match option.ends_with("source") {
            true => format!(r"(?:{})(?::\d+)?$", pattern.trim_end_matches('$')),
            false => pattern.replace("%MAIN%", &main),
        };
        line.option(option, settings.patterns(name).into_iter().map(translate));
    }
    let chosen: Option<Vec<_>> =
        settings.list("CAUSAL_FIXED_SPEEDUP").iter().map(|item| speedups(item)).collect();
    let chosen = chosen
        .ok_or_else(|| settings.bad_value("CAUSAL_FIXED_SPEEDUP", "percentages such as 0,10,20-50:10"))?
        .concat();
    // Baselines are always run.
    line.option("speedups", chosen.iter().filter(|&&speedup| speedup > 0));
    let is_end_to_end = settings.is_on("CAUSAL_END_TO_END")?;
    let groups = |name| settings.values(name).map_or(1, |groups| groups.len().max(1));
    let of_speedups = if is_end_to_end { chosen.len().max(1) } else { groups("CAUSAL_FIXED_SPEEDUP") };
    let runs = settings.positive("ITERATIONS")?.unwrap_or(1.0) as usize
        * SCOPES.iter().fold(of_speedups, |runs, (name, _)| runs * groups(name));
    line.flag("end-to-end", is_end_to_end);
    // A single whole run has nothing to be compared with, so Taut's default number of runs applies.
    line.option("runs", Some(runs).filter(|&runs| runs > usize::from(is_end_to_end)));
    let is_quiet = settings.number("VERBOSE")? < Some(0.0);
    let experiment = line.parse(cli, &command)?;
    cli.warn(&settings.warnings(|_| true))?;

    if !is_reset && !paths.file(&name, "rec").exists() {
        ["json", "coz"]
            .into_iter()
            .try_for_each(|extension| move_aside(cli, &paths.file(&name, extension)))?;
    }

    let finished = experiment()?;
    let recording = Recording::open(&finished.path)?;
    if !recording.experiments().is_empty() {
        let records = Vec::from_iter(recording.parts.iter().map(|part| record(&part.catalog, &recording)));
        let json = json!({settings.brand.word: {"causal": {"records": records}}});
        announce_and_write_private(&paths.file(&name, "json"), format!("{json:#}\n"), is_quiet)?;
        announce_and_export(
            cli,
            &Request::new(&recording, Cut::default(), &|_| ())?,
            "coz",
            &paths.file(&name, "coz"),
            is_quiet,
        )?;
    }
    taut_collector::exit_like(finished.exit)
}

/// Keeps a file of results that Taut did not write. Taut writes these files from its recording, which lacks that
/// file's experiments.
fn move_aside(cli: &dyn Cli, path: &Path) -> anyhow::Result<()> {
    if !path.exists() {
        return Ok(());
    }
    let names = (1..).map(|number| path.with_added_extension(format!("old{number}")));
    let free = names.into_iter().find(|name| !name.exists()).expect("the numbers do not run out");
    std::fs::rename(path, &free)?;
    cli.warn(&[format!("Taut cannot add to {}, so it is kept as {}", path.display(), free.display())])
}

/// An experiment of rocprof-sys has one duration, and Taut's has one for each progress point. So each point is written
/// as an experiment of its own.
fn record(catalog: &Catalog, recording: &Recording) -> Value {
    let all = recording.experiments();
    let describe = |(index, experiment): (usize, &Experiment)| {
        // rocprof-sys's readers compare experiments only within a target, so a baseline with no target takes that of
        // the next experiment.
        let mut later = all.iter().skip_while(|each| !std::ptr::eq(**each, experiment));
        let target = later.find(|each| !each.target.is_empty()).map(|each| &*each.target)?;
        let place = target.rsplit_once(':').and_then(|(file, line)| Some((file, line.parse::<u32>().ok()?)));
        let (file, line) = place.unwrap_or_default();
        let of_point = move |visits: &taut_recording::Visits| {
            let (delta, in_flight) = if visits.is_latency { (0, visits.count) } else { (visits.count, 0) };
            json!({
                "index": index, "virtual_speedup": experiment.speedup_percent, "sampling_period": SAMPLE_PERIOD_NS,
                "start_time": experiment.start, "end_time": experiment.end, "experiment_time": experiment.end - experiment.start,
                "duration": visits.ns, "selected": experiment.checks.target_ns / SAMPLE_PERIOD_NS, "total_delay": experiment.delay_ns,
                // The readers use a symbol's address only to tell a function from a line.
                "selection": {"symbol_address": u8::from(place.is_none()), "info": {"file": file, "line": line, "func": target, "dfunc": target}},
                "progress_points": [{"name": visits.point, "delta": delta, "arrival": in_flight, "departure": in_flight}],
            })
        };
        Some(experiment.progress.iter().map(of_point).collect::<Vec<_>>())
    };
    let mut counts = std::collections::BTreeMap::<_, u64>::new();
    for &(location, count) in catalog.experiments.iter().flat_map(|experiment| &experiment.samples) {
        *counts.entry(location).or_default() += u64::from(count);
    }
    let sample = |(location, count): (taut_recording::LocationId, u64)| {
        let location = &catalog[location];
        let frame = location.frames[0];
        let (function, file) = (&catalog[frame.function], catalog.text(frame.file));
        let info = json!({"address": location.address, "line": frame.line, "file": file, "func": function, "dfunc": function, "dwarf_info": [], "inlines": []});
        json!({"count": count, "location": function, "info": info})
    };
    json!({
        "startup_time": catalog.run.start.realtime, "runtime": catalog.end() - catalog.start(),
        "experiments": Vec::from_iter(catalog.experiments.iter().enumerate().filter_map(describe).flatten()),
        "samples": Vec::from_iter(counts.into_iter().map(sample)),
    })
}
