//! `taut report --metrics`: the mean and the peak of each counter.

use super::units::quantity;
use super::{Printer, Table};
use std::collections::HashMap;
use taut_analysis::summary::{ProcessRow, Summary};

const ROWS: usize = 40;

pub fn metrics(out: &mut Printer, summary: &Summary, rows: Option<usize>) {
    if summary.metrics.is_empty() {
        out.gap();
        out.line("No metrics were read: the run was too short, or their components were disabled.");
    }
    let processes: HashMap<_, &ProcessRow> =
        summary.processes.iter().map(|process| (process.pid, process)).collect();
    let mut series: Vec<_> = summary
        .metrics
        .iter()
        .map(|series| (series, series.pid.and_then(|pid| processes.get(&pid))))
        .collect();
    let cpu = |process: Option<&&ProcessRow>| process.map_or(f64::MAX, |process| process.times.cpu_seconds);
    series.sort_by(|a, b| cpu(b.1).total_cmp(&cpu(a.1)).then(a.0.pid.cmp(&b.0.pid)));
    let table = Table::new(["Pid", "Mean", "Peak", "<Metric", "<Command"]);
    out.top(table, series, rows.unwrap_or(ROWS), |(series, process)| {
        let value = |value| quantity(value, &series.unit);
        vec![
            series.pid.map_or("host".into(), |pid| pid.to_string()),
            value(series.mean),
            value(series.max),
            series.name.clone(),
            process.map(|process| process.command.clone()).unwrap_or_default(),
        ]
    });
}
