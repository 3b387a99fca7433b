//! What changed between two recordings.

use super::findings::title;
use super::units::{count, counted, time};
use super::{Printer, Table};
use taut_analysis::diff::{Change, Comparison, Verdict};
use taut_recording::BACKWARD_NODE;

const FINDINGS: usize = 3;

fn signed(seconds: f64) -> String {
    format!("{}{}", if seconds < 0.0 { "-" } else { "+" }, time(seconds.abs()))
}

fn relative(change: &Change) -> String {
    match (change.before_seconds, change.after_seconds) {
        (0.0, _) => "new".into(),
        (_, 0.0) => "gone".into(),
        (before, _) => format!("{:+.1}%", 100.0 * change.change_seconds / before),
    }
}

/// With no limit, the changes within the noise are shown too.
pub fn diff(out: &mut Printer, comparison: &Comparison, limit: Option<usize>) {
    for (word, findings) in [("gone", &comparison.gone_findings), ("new", &comparison.new_findings)] {
        findings
            .iter()
            .take(limit.map_or(usize::MAX, |_| FINDINGS))
            .for_each(|finding| out.paragraph(&format!("{word}: {}", title(finding))));
    }
    if let Some([before, after]) = comparison.step_seconds {
        out.line(&format!(
            "step {} -> {} ({:+.1}%)",
            time(before),
            time(after),
            100.0 * (after / before - 1.0)
        ));
    }
    if let Some(wall) = comparison.changes.iter().find(|change| change.kind == "run") {
        out.line(&format!(
            "wall {} -> {} ({})",
            time(wall.before_seconds),
            time(wall.after_seconds),
            relative(wall)
        ));
    }
    super::memory::peak_changes(out, &comparison.memory);
    super::memory::function_changes(out, &comparison.memory, limit);
    let rows = || comparison.changes.iter().filter(|change| change.kind != "run");
    let shown = || rows().filter(|change| limit.is_none() || change.verdict != Verdict::Noise);
    let cells = |change: &Change| {
        let noise = change.noise_seconds.map_or("one run".into(), |noise| format!("±{}", time(noise)));
        vec![
            signed(change.change_seconds),
            noise,
            relative(change),
            time(change.before_seconds),
            time(change.after_seconds),
        ]
    };
    let table = |last: &[&'static str]| {
        Table::new(["Change", "Noise", "By", "Before", "After"].iter().chain(last).copied())
    };
    let sampled =
        [("sampled", "<Function, by sampled CPU time"), ("blocked", "<Caller > call, by blocked time")];
    for (kind, title) in sampled {
        out.top(
            table(&[title]),
            shown().filter(|change| change.kind == kind).collect(),
            limit.unwrap_or(usize::MAX),
            |change: &Change| [cells(change), vec![change.name.clone()]].concat(),
        );
    }
    for (start, title) in [("layer", "<Layer"), ("operator", "<Operator"), ("", "<Span or kernel")] {
        let table_of = |change: &Change| {
            ["layer", "operator"].into_iter().find(|own| change.kind.starts_with(own)).unwrap_or("")
        };
        // The node inside it has nearly the same time.
        let is_repeat = |change: &Change| limit.is_some() && change.name.starts_with(BACKWARD_NODE);
        let spans = shown()
            .filter(|change| change.after_count.is_some() && table_of(change) == start && !is_repeat(change));
        out.top(
            table(&["Count", "<Category", title]),
            spans.collect(),
            limit.unwrap_or(usize::MAX),
            |change: &Change| {
                let [before, after] =
                    [change.before_count, change.after_count].map(|own| count(own.unwrap_or(0)));
                let counts = if before == after { after } else { format!("{before} -> {after}") };
                [cells(change), vec![counts, change.kind.into(), change.name.clone()]].concat()
            },
        );
    }
    out.gap();
    let quiet = rows().filter(|change| change.verdict == Verdict::Noise).count();
    out.line(&format!(
        "{} by no more than the noise of sampling, or of a span's own spread. A busier machine is not in that noise.",
        counted(quiet, "row changed", "rows changed")
    ));
    comparison.warnings.iter().for_each(|warning| out.line(&format!("warning: {warning}")));
}
