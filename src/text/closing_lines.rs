//! The lines that `taut record` prints when it ends.

use super::Printer;
use super::names::fit;
use super::status::{gpus, totals};
use super::units::{count, counted, percent};
use std::path::Path;
use taut_analysis::Measure;
use taut_analysis::summary::{FunctionRow, Summary};

pub fn closing_lines(out: &mut Printer, summary: &Summary, path: &Path) {
    out.line(&totals(summary));
    gpus(out, summary);
    let measure = summary.tree.measure(None).unwrap_or(Measure::CPU);
    let own = |row: &FunctionRow| match measure.is_time() {
        true => row.self_seconds * 1e9,
        false => row.events.get(summary.tree.name(measure)).map_or(0.0, |counts| counts.own as f64),
    };
    let whole = summary.tree.sum(measure);
    let mut hottest: Vec<_> = summary.functions.iter().filter(|row| own(row) > 0.02 * whole).collect();
    hottest.sort_by(|a, b| own(b).total_cmp(&own(a)));
    let describe =
        |row: &&FunctionRow| format!("{} {}", fit(&row.function.name, 32), percent(own(row), whole));
    let hottest: Vec<_> = hottest.iter().take((out.width / 40).min(3)).map(describe).collect();
    if summary.stacks.samples > 0 && !hottest.is_empty() {
        out.line(&format!("hottest: {}", hottest.join(", ")));
    }
    let calls: u64 = summary
        .spans
        .iter()
        .filter(|span| ["function", "python"].contains(&span.category) && span.overhead_seconds.is_some())
        .map(|span| span.count)
        .sum();
    if calls > 0 {
        out.line(&format!(
            "traced {}; `taut report --calls` shows their tree",
            counted(calls as usize, "call", "calls")
        ));
    }
    if let Some(signal) = summary.exit_signal {
        out.line(&format!("the program was killed by signal {signal}"));
    }
    if !summary.coverage.is_empty() {
        let ran = summary.coverage.iter().filter(|function| function.calls > Some(0)).count() as u64;
        out.line(&format!(
            "{} of {} ran; `taut report --coverage` lists them",
            count(ran),
            counted(
                summary.coverage.iter().filter(|function| function.calls.is_some()).count(),
                "counted function",
                "counted functions"
            )
        ));
    }
    out.line(&format!("recorded; see more with `taut report {}`", path.display()));
}
