//! `taut report --threads`: the times of each process and thread.

use super::units::{count, time};
use super::{Printer, Table};
use taut_analysis::summary::{Summary, Times};

const ROWS: usize = 20;

pub fn threads(out: &mut Printer, summary: &Summary, rows: Option<usize>) {
    let cells = |times: Times| [times.cpu_seconds, times.blocked_seconds, times.runnable_seconds].map(time);
    let (mut processes, mut threads) = (Vec::from_iter(&summary.processes), Vec::from_iter(&summary.threads));
    processes.sort_by(|a, b| b.times.cpu_seconds.total_cmp(&a.times.cpu_seconds));
    threads.sort_by(|a, b| b.times.cpu_seconds.total_cmp(&a.times.cpu_seconds));
    let rows = rows.unwrap_or(ROWS);
    out.top(
        Table::new(["Pid", "Threads", "CPU", "Blocked", "Runnable", "<Command"]),
        processes,
        rows,
        |process| {
            let label = process.rank.map(|rank| format!("rank {rank}")).or(process.build_job.clone());
            let label = label.map(|label| label + ": ").unwrap_or_default();
            [
                &[process.pid.to_string(), count(process.threads.into())][..],
                &cells(process.times),
                &[label + &process.command],
            ]
            .concat()
        },
    );
    out.top(Table::new(["Pid", "Tid", "CPU", "Blocked", "Runnable", "<Thread"]), threads, rows, |thread| {
        [
            &[thread.pid, thread.tid].map(|id| id.to_string())[..],
            &cells(thread.times),
            std::slice::from_ref(&thread.name),
        ]
        .concat()
    });
}
