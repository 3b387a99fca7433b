//! The views that list source lines, threads and metrics.

use super::units::{bytes, count, percent, time};
use super::{Page, Table};
use taut_analysis::{Summary, Times};

const ROWS: usize = 40;

pub fn lines(page: &mut Page, summary: &Summary, rows: Option<usize>) {
    let sampled: f64 = summary.functions.iter().map(|row| row.self_seconds).sum();
    let table = Table::new(["Self CPU", "Share", "<Line", "<Function"]);
    page.top(table, summary.lines.iter().collect(), rows.unwrap_or(ROWS), |row| {
        vec![
            time(row.self_seconds),
            percent(row.self_seconds, sampled),
            format!("{}:{}", row.file, row.line),
            row.function.clone(),
        ]
    });
    let without = sampled - summary.lines.iter().map(|row| row.self_seconds).sum::<f64>();
    if without > 0.05 * sampled {
        page.gap();
        let share = percent(without, sampled);
        page.line(&format!("{share} of the CPU time has no source line. Build with -g or install debug packages, and record again."));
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
    let table = Table::new(["Pid", "Mean", "Peak", "<Metric"]);
    page.top(table, summary.metrics.iter().collect(), rows.unwrap_or(ROWS), |series| {
        let value = |value: f64| match series.unit.as_str() {
            "count" => count(value.round() as u64),
            unit if unit.starts_with("bytes") => bytes(value) + &unit["bytes".len()..],
            unit => format!("{} {}", count(value.round() as u64), unit.trim_start_matches('1')),
        };
        vec![
            series.pid.map_or("host".into(), |pid| pid.to_string()),
            value(series.mean),
            value(series.max),
            series.name.clone(),
        ]
    });
}
