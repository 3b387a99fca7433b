//! Hardware counters by kernel.

use super::names::fit;
use super::units::{bytes, count, counted, quantity, time};
use super::{Printer, Table};
use taut_analysis::summary::{KernelCountersRow, Summary};

const KERNELS: usize = 10;

type Cell = fn(&KernelCountersRow) -> Option<String>;

fn share(percent: Option<f64>) -> Option<String> {
    percent.map(|percent| format!("{percent:.1}%"))
}

const COLUMNS: [(&str, Cell); 8] = [
    ("<Bound by", |row| row.bound.map(Into::into)),
    ("Memory", |row| share(row.memory_percent)),
    ("Compute", |row| share(row.compute_percent)),
    ("Bandwidth", |row| row.bytes_per_second.map(|rate| bytes(rate) + "/s")),
    ("Occupancy", |row| share(row.occupancy_percent)),
    ("L1 hits", |row| share(row.l1_hit_percent)),
    ("L2 hits", |row| share(row.l2_hit_percent)),
    ("Counted", |row| Some(count(row.launches))),
];

/// Shows what bounds each kernel, or the counters themselves if they do not tell.
pub(super) fn overview(out: &mut Printer, summary: &Summary, rows: usize) {
    let kernels = &summary.gpu_counters;
    let columns =
        Vec::from_iter(COLUMNS.iter().filter(|(_, cell)| kernels.iter().any(|row| cell(row).is_some())));
    if columns.len() <= 1 {
        return values(out, kernels, rows);
    }
    let table = Table::new(columns.iter().map(|(heading, _)| *heading).chain(["<Kernel"]));
    out.top(table, Vec::from_iter(kernels), rows, |row| {
        columns.iter().map(|(_, cell)| cell(row).unwrap_or("-".into())).chain([row.kernel.clone()]).collect()
    });
    let has_shares = kernels.iter().any(|row| row.memory_percent.or(row.compute_percent).is_some());
    let shares = if has_shares {
        "Memory and Compute are shares of the device's peak, or on AMD of the time. "
    } else {
        ""
    };
    out.line(&format!("{shares}`--gpu-counters` shows every counter."));
}

pub fn gpu_counters(out: &mut Printer, summary: &Summary, rows: Option<usize>) {
    if summary.gpu_counters.is_empty() {
        out.gap();
        out.line("No kernel was counted. Record with --gpu-counters LIST, such as `all`.");
    }
    values(out, &summary.gpu_counters, rows.unwrap_or(KERNELS));
}

fn values(out: &mut Printer, kernels: &[KernelCountersRow], rows: usize) {
    for row in kernels.iter().take(rows) {
        let length = row.mean_seconds.map(|seconds| format!(" of {}", time(seconds))).unwrap_or_default();
        let passes = if row.passes > 1 { format!(", each run {} times", row.passes) } else { String::new() };
        let bound = row.bound.map(|bound| format!("; bound by {bound}")).unwrap_or_default();
        let launches = counted(row.launches as usize, "launch", "launches");
        out.gap();
        out.line(&fit(&row.kernel, out.width));
        out.line(&format!("{launches}{length} on {}{passes}{bound}", row.device));
        let mut table = Table::new(["Mean", "Min", "Max", "<Unit", "<Counter", "<Instances"]);
        for counter in &row.counters {
            let is_scaled = counter.unit.starts_with("bytes") || ["KiB", "ns"].contains(&&*counter.unit);
            let (scaled, unit) = if is_scaled { (&*counter.unit, "") } else { ("", &*counter.unit) };
            let [mean, min, max] =
                [counter.mean, counter.min, counter.max].map(|value| quantity(value, scaled));
            let parts = || counter.parts.iter().copied();
            let instances = parts().reduce(f64::min).zip(parts().reduce(f64::max)).map(|(least, most)| {
                let [least, most] = [least, most].map(|value| quantity(value, scaled));
                format!("{} of {}, from {least} to {most}", counter.rule, counter.parts.len())
            });
            table.row([mean, min, max, unit.into(), counter.name.clone(), instances.unwrap_or_default()]);
        }
        out.table(table);
    }
    if kernels.len() > rows {
        out.line(&format!("  … {}", counted(kernels.len() - rows, "more kernel", "more kernels")));
    }
}
