//! Which functions ran.

use super::units::{count, percent};
use super::{Printer, Table};
use taut_analysis::summary::{CoverageRow, Summary};

pub fn coverage_by_module(out: &mut Printer, summary: &Summary, rows: usize) {
    let modules = summary.coverage.chunk_by(|a, b| a.module == b.module).collect();
    out.top(
        Table::new(["Ran", "Never ran", "Unknown", "Covered", "<Module"]),
        modules,
        rows,
        |functions: &[CoverageRow]| {
            let with = |test: fn(Option<u64>) -> bool| {
                functions.iter().filter(|function| test(function.calls)).count() as u64
            };
            let (ran, never) = (with(|calls| calls > Some(0)), with(|calls| calls == Some(0)));
            vec![
                count(ran),
                count(never),
                count(with(|calls| calls.is_none())),
                percent(ran as f64, (ran + never) as f64),
                functions[0].module.clone(),
            ]
        },
    );
}

pub fn coverage(out: &mut Printer, summary: &Summary, rows: Option<usize>) {
    const ROWS: usize = 20;
    if summary.coverage.is_empty() {
        out.gap();
        return out.line("No coverage was recorded. Record with `taut record --coverage`.");
    }
    coverage_by_module(out, summary, rows.unwrap_or(ROWS));
    let mut functions = Vec::from_iter(&summary.coverage);
    functions.sort_by_key(|function| std::cmp::Reverse(function.calls));
    let (ran, others) = functions.into_iter().partition(|function| function.calls > Some(0));
    for (title, functions) in [("<Function that ran", ran), ("<Function not seen to run", others)] {
        out.top(
            Table::new(["Calls", title, "<Where"]),
            functions,
            rows.unwrap_or(ROWS),
            |function: &CoverageRow| {
                let place = function
                    .file
                    .as_ref()
                    .map_or(function.module.clone(), |file| format!("{file}:{}", function.line));
                vec![function.calls.map_or("unknown".into(), count), function.name.clone(), place]
            },
        );
    }
}
