//! The files that are no summaries: `metadata.json`, coverage, and unified memory.

use super::Brand;
use super::settings::Settings;
use crate::text::{Page, Table};
use serde_json::{Map, Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use taut_formats::trees::Sums;
use taut_recording::{BYTES_ATTRIBUTE, Category, Event, Recording, mask_text, paging};

/// People share these files, so no other variable goes in.
const ALLOWED_VARIABLES: [&str; 9] = [
    "OMP_NUM_THREADS",
    "OMP_PROC_BIND",
    "OMP_PLACES",
    "CUDA_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "HSA_XNACK",
    "SLURM_JOB_ID",
    "SLURM_NTASKS",
];

pub struct Metadata {
    pub brand: Brand,
    settings: Map<String, Value>,
    outputs: BTreeMap<&'static str, Vec<Value>>,
    launch: chrono::DateTime<chrono::Local>,
}

impl Metadata {
    pub fn new(settings: &Settings) -> Self {
        Self {
            brand: settings.brand,
            settings: described(settings),
            outputs: BTreeMap::new(),
            launch: chrono::Local::now(),
        }
    }

    pub fn note(&mut self, kind: &'static str, key: &str, path: &Path) {
        self.outputs.entry(kind).or_default().push(json!({"key": key, "value": [path.to_string_lossy()]}));
    }

    pub fn json(mut self, recording: &Recording, path: &Path) -> Value {
        let (run, cpu) =
            (&recording.parts[0].catalog.run, std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default());
        let field = |name| {
            cpu.lines()
                .filter_map(|line| line.split_once(':'))
                .find(|(key, _)| key.trim() == name)
                .map(|(_, value)| value.trim())
        };
        let variable = |key: &&str| Some(json!({"key": key, "value": std::env::var(key).ok()?}));
        self.settings.insert("command_line".into(), json!([run.command]));
        json!({self.brand.package: {"metadata": {
            "info": {
                self.brand.prefix() + "VERSION": format!("1.0.0 (Taut {})", run.taut_version),
                "CPU_MODEL": field("model name"), "CPU_VENDOR": field("vendor_id"), "HW_CONCURRENCY": run.cpu_count,
                "CPU_FREQUENCY": field("cpu MHz").and_then(|mhz| mhz.parse::<f64>().ok()).map(|mhz| (mhz * 1e6) as u64),
                "CPU_FEATURES": field("flags").map(|flags| Vec::from_iter(flags.split(' '))),
                "LAUNCH_DATE": self.launch.format("%D").to_string(), "LAUNCH_TIME": self.launch.format("%H:%M").to_string(),
                "TAUT_RECORDING": path.to_string_lossy(), "TAUT_WARNINGS": taut_formats::caveats(recording),
            },
            "settings": self.settings,
            "output": self.outputs,
            "environment": Vec::from_iter(ALLOWED_VARIABLES.iter().filter_map(variable)),
        }}})
    }
}

pub fn described(settings: &Settings) -> Map<String, Value> {
    let typed = |text: &str| {
        serde_json::from_str(text)
            .ok()
            .filter(|value: &Value| value.is_number() || value.is_boolean())
            .unwrap_or(text.into())
    };
    let describe = |(variable, value, default, summary): (String, String, &str, &str)| {
        let value = mask_text(&value);
        let name = variable.split_once('_').unwrap_or_default().1.to_lowercase();
        let value = taut_collector::typed::truth(&value)
            .filter(|_| typed(default).is_boolean())
            .map_or(typed(&value), Value::Bool);
        let setting = json!({"name": name, "environ": variable, "description": summary, "initial": typed(default), "value": value});
        (variable, setting)
    };
    settings.honoured().map(describe).collect()
}

/// As text and as JSON.
pub fn coverage(recording: &Recording, root: &str) -> (String, Value) {
    let mut rows =
        Vec::from_iter(taut_analysis::coverage(recording).into_iter().filter(|row| row.calls.is_some()));
    rows.sort_by_key(|row| std::cmp::Reverse(row.calls));
    let source = |row: &taut_analysis::CoverageRow| {
        format!("{}:{}:{}", row.file.as_ref().unwrap_or(&row.module), row.line, row.name)
    };
    let names = |only_run: bool| {
        let chosen = || rows.iter().filter(move |row| !only_run || row.calls > Some(0));
        (BTreeSet::from_iter(chosen().map(|row| &row.module)), Vec::from_iter(chosen().map(|row| &row.name)))
    };
    let ((modules_run, functions_run), (modules, functions)) = (names(true), names(false));
    let share = |part: usize, whole: usize| part as f64 / whole.max(1) as f64;
    let detail = |row: &taut_analysis::CoverageRow| json!({"count": row.calls, "line": row.line, "module": row.module, "function": row.name, "source": source(row)});
    let json = json!({root: {"coverage": {
        "summary": {
            "count": functions_run.len(), "size": functions.len(), "total": share(functions_run.len(), functions.len()),
            "functions": share(functions_run.len(), functions.len()), "modules": share(modules_run.len(), modules.len()),
            "covered": {"modules": modules_run, "functions": functions_run}, "possible": {"modules": modules, "functions": functions},
        },
        "details": Vec::from_iter(rows.iter().map(detail)),
    }}});
    let line = |row: &taut_analysis::CoverageRow| {
        format!("{:8}  {}\n", row.calls.unwrap_or(0), taut_formats::printable(&source(row)))
    };
    (rows.iter().map(line).collect(), json)
}

/// As text and as JSON.
pub fn unified_memory(recording: &Recording) -> anyhow::Result<(String, Value)> {
    const DIRECTIONS: [&str; 3] = ["host_to_device", "device_to_host", "device_to_device"];
    let (mut devices, mut triggers, mut faults) =
        (BTreeMap::<_, [(Sums, u64); 3]>::new(), BTreeMap::<String, u64>::new(), 0u64);
    for part in &recording.parts {
        let catalog = &part.catalog;
        part.read_untallied(&|_| (), |event| {
            let (track, name, category, ns, detail) = match event {
                Event::Span(span) => {
                    (span.track, span.name, span.category, span.end - span.start, &span.detail)
                }
                Event::Mark(mark) => (mark.track, mark.name, mark.category, 0, &mark.detail),
                _ => return,
            };
            let attribute = |wanted| {
                detail
                    .iter()
                    .flat_map(|detail| &detail.attributes)
                    .find(|(name, _)| &catalog[*name] == wanted)
                    .map(|&(_, value)| value)
            };
            let Some(device) = catalog[track].kind.device() else { return };
            if category == Category::PageFault {
                faults = faults.saturating_add(attribute(paging::COUNT).unwrap_or(1));
            } else if category == Category::Migration && attribute(paging::ERROR).is_none() {
                let direction = attribute(paging::FROM_GPU)
                    .map_or(0, |_| 1 + usize::from(attribute(paging::TO_GPU).is_some()));
                let (sizes, time) =
                    &mut devices.entry((device.0, &catalog[device].name)).or_default()[direction];
                sizes.add(Sums::of(attribute(BYTES_ATTRIBUTE).unwrap_or(0)));
                *time = time.saturating_add(ns);
                *triggers
                    .entry(catalog[name].rsplit(paging::BEFORE_CAUSE).next().unwrap_or_default().into())
                    .or_default() += 1;
            }
        })?;
    }
    let mut table = Table::new([
        "Device",
        "<Direction",
        "Count",
        "Avg bytes",
        "Min bytes",
        "Max bytes",
        "Total bytes",
        "Total ns",
    ]);
    let mut describe = |((id, name), directions): ((u32, &String), [(Sums, u64); 3])| {
        let migrations =
            Map::from_iter(DIRECTIONS.into_iter().zip(directions).map(|(direction, (sizes, ns))| {
                let ((least, most), total) = (sizes.extremes.unwrap_or_default(), sizes.total as u64);
                let figures = [sizes.count, total / sizes.count.max(1), least as u64, most as u64, total, ns];
                table.row(Vec::from_iter(
                    [id.to_string(), direction.into()]
                        .into_iter()
                        .chain(figures.map(|figure| figure.to_string())),
                ));
                let keys = [
                    "count",
                    "avg_size_bytes",
                    "min_size_bytes",
                    "max_size_bytes",
                    "total_size_bytes",
                    "total_time_ns",
                ];
                let throughput = (
                    "migration_throughput_gbps".into(),
                    json!(if ns > 0 { sizes.total / ns as f64 } else { 0.0 }),
                );
                (
                    direction.into(),
                    Map::from_iter(
                        keys.map(String::from).into_iter().zip(figures.map(Value::from)).chain([throughput]),
                    )
                    .into(),
                )
            }));
        json!({"device_id": id, "device_name": name, "migrations": migrations})
    };
    let devices = Vec::from_iter(devices.into_iter().map(&mut describe));
    let (is_watched, mut page) =
        (recording.parts.iter().any(|part| part.catalog.watches_paging), Page::plain());
    page.table(table);
    page.line(&if is_watched {
        format!("Total page faults: {faults}")
    } else {
        "No driver reported its unified memory".into()
    });
    let xnack = std::env::var("HSA_XNACK").is_ok_and(|value| value == "1");
    let summary = json!({"total_page_faults": is_watched.then_some(faults), "xnack_enabled": xnack, "migration_triggers": triggers});
    Ok((page.finish(), json!({"devices": devices, "summary": summary})))
}
