//! The views that list source lines, threads and metrics.

use super::units::{amount, count, percent, quantity, time};
use super::{Page, Table};
use std::collections::HashMap;
use taut_analysis::{Measure, ProcessRow, Summary, Times};

const ROWS: usize = 40;

pub fn lines(page: &mut Page, summary: &Summary, measure: Measure, rows: Option<usize>) {
    let (tree, whole) = (&summary.tree, summary.tree.sum(measure));
    let mut lines: Vec<_> = summary.lines.iter().filter(|line| line.weight(measure) > 0).collect();
    lines.sort_by_key(|line| std::cmp::Reverse(line.weight(measure)));
    let in_code = tree.nodes().filter(|&node| !tree.function(node).module.is_empty());
    let without = in_code.map(|node| tree.own_weight(node, measure) as f64).sum::<f64>()
        - lines.iter().map(|line| line.weight(measure) as f64).sum::<f64>();
    let table = Table::new([&*format!("Self {}", tree.name(measure)), "Share", "<Line", "<Function"]);
    page.top(table, lines, rows.unwrap_or(ROWS), |row| {
        let weight = row.weight(measure);
        vec![
            amount(weight, measure),
            percent(weight as f64, whole),
            format!("{}:{}", row.file, row.line),
            row.function.clone(),
        ]
    });
    if without > 0.05 * whole {
        page.gap();
        let share = percent(without, whole);
        page.line(&format!("{share} is in code with no source lines. Build with -g or install debug packages, and record again."));
    }
}

pub fn threads(page: &mut Page, summary: &Summary, rows: Option<usize>) {
    let cells = |times: Times| [times.cpu_seconds, times.blocked_seconds, times.runnable_seconds].map(time);
    let (mut processes, mut threads) = (Vec::from_iter(&summary.processes), Vec::from_iter(&summary.threads));
    processes.sort_by(|a, b| b.times.cpu_seconds.total_cmp(&a.times.cpu_seconds));
    threads.sort_by(|a, b| b.times.cpu_seconds.total_cmp(&a.times.cpu_seconds));
    let rows = rows.unwrap_or(ROWS / 2);
    page.top(
        Table::new(["Pid", "Threads", "CPU", "Blocked", "Runnable", "<Command"]),
        processes,
        rows,
        |process| {
            let rank = process.rank.map(|rank| format!("rank {rank}: ")).unwrap_or_default();
            [
                &[process.pid.to_string(), count(process.threads.into())][..],
                &cells(process.times),
                &[rank + &process.command],
            ]
            .concat()
        },
    );
    page.top(Table::new(["Pid", "Tid", "CPU", "Blocked", "Runnable", "<Thread"]), threads, rows, |thread| {
        [
            &[thread.pid, thread.tid].map(|id| id.to_string())[..],
            &cells(thread.times),
            std::slice::from_ref(&thread.name),
        ]
        .concat()
    });
}

pub fn metrics(page: &mut Page, summary: &Summary, rows: Option<usize>) {
    if summary.metrics.is_empty() {
        page.gap();
        page.line("No metrics were read: the run was too short, or their components were disabled.");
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
    page.top(table, series, rows.unwrap_or(ROWS), |(series, process)| {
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
