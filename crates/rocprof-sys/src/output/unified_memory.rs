//! `unified_memory.txt` and `unified_memory.json`.

use crate::console::column_widths;
use serde_json::{Map, Value, json};
use std::collections::BTreeMap;
use taut_formats::export::call_trees::Sums;
use taut_recording::{BYTES_ATTRIBUTE, Category, Event, Recording, paging};

const DIRECTIONS: [&str; 3] = ["host_to_device", "device_to_host", "device_to_device"];
/// The heading of each figure in the text, and its key in the JSON.
const FIGURES: [(&str, &str); 6] = [
    ("Count", "count"),
    ("Avg bytes", "avg_size_bytes"),
    ("Min bytes", "min_size_bytes"),
    ("Max bytes", "max_size_bytes"),
    ("Total bytes", "total_size_bytes"),
    ("Total ns", "total_time_ns"),
];

#[derive(Default)]
struct Traffic<'a> {
    /// By the device's number and name, and then by direction: the sizes of the migrations, and their time.
    devices: BTreeMap<(u32, &'a str), [(Sums, u64); 3]>,
    /// The number of migrations, by cause.
    triggers: BTreeMap<String, u64>,
    faults: u64,
}

fn traffic(recording: &Recording) -> anyhow::Result<Traffic<'_>> {
    let Traffic { mut devices, mut triggers, mut faults } = Traffic::default();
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
            let attribute = |name| catalog.attribute(detail, name);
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
    Ok(Traffic { devices, triggers, faults })
}

pub fn text_and_json(recording: &Recording) -> anyhow::Result<(String, Value)> {
    let Traffic { devices, triggers, faults } = traffic(recording)?;
    let headings = ["Device", "Direction"].into_iter().chain(FIGURES.map(|(heading, _)| heading));
    let (mut rows, mut described) = (vec![Vec::from_iter(headings.map(String::from))], Vec::new());
    for ((id, name), directions) in devices {
        let mut migrations = Map::new();
        for (direction, (sizes, ns)) in DIRECTIONS.into_iter().zip(directions) {
            let ((least, most), total) = (sizes.extremes.unwrap_or_default(), sizes.total as u64);
            let figures = [sizes.count, total / sizes.count.max(1), least as u64, most as u64, total, ns];
            rows.push(
                [&[id.to_string(), direction.into()][..], &figures.map(|figure| figure.to_string())].concat(),
            );
            let mut object = Value::from_iter(FIGURES.map(|(_, key)| key).into_iter().zip(figures));
            object["migration_throughput_gbps"] = json!(if ns > 0 { sizes.total / ns as f64 } else { 0.0 });
            migrations.insert(direction.into(), object);
        }
        described.push(json!({"device_id": id, "device_name": name, "migrations": migrations}));
    }
    let is_watched = recording.parts.iter().any(|part| part.catalog.watches_paging);
    let text = match is_watched {
        true => format!("{}Total page faults: {faults}\n", table(&rows)),
        false => format!("{}No driver reported its unified memory\n", table(&rows)),
    };
    let xnack = std::env::var("HSA_XNACK").is_ok_and(|value| value == "1");
    let summary = json!({"total_page_faults": is_watched.then_some(faults), "xnack_enabled": xnack, "migration_triggers": triggers});
    Ok((text, json!({"devices": described, "summary": summary})))
}

/// Empty if there are only headings. The direction is aligned left, and the numbers right.
fn table(rows: &[Vec<String>]) -> String {
    let widths = column_widths(rows);
    let cell = |(column, (text, &width)): (usize, (&String, &usize))| {
        if column == 1 { format!("{text:<width$}") } else { format!("{text:>width$}") }
    };
    let line =
        |row: &Vec<String>| Vec::from_iter(row.iter().zip(&widths).enumerate().map(cell)).join("  ") + "\n";
    if rows.len() > 1 { rows.iter().map(line).collect() } else { String::new() }
}
