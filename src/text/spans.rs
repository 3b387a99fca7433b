//! Spans: a table by name, their tree, and what tracing them has cost.

use super::names::fit;
use super::units::{bytes, count, percent, time};
use super::{Printer, Table};
use std::collections::BTreeSet;
use taut_analysis::remarks::TracingOverhead;
use taut_analysis::summary::{ENCLOSING_CATEGORIES, SpanRow, Summary};
use taut_recording::Category;

/// Deeper calls are indented no further, and numbered.
const MAX_INDENT: usize = 20;
const NAMED_DISTORTIONS: usize = 3;

type Cell = Box<dyn Fn(&SpanRow) -> String>;

/// The columns that say something about these spans.
fn columns<'a>(spans: impl Iterator<Item = &'a SpanRow> + Clone) -> Vec<(String, Cell)> {
    let timed = |heading: &str, value: fn(&SpanRow) -> f64| -> (String, Cell) {
        (
            heading.into(),
            Box::new(move |span| if span.count > span.untimed { time(value(span)) } else { "-".into() }),
        )
    };
    let mut columns: Vec<(_, Cell)> =
        vec![("Count".into(), Box::new(|span| count(span.count))), timed("Total", |span| span.total_seconds)];
    let has_self_time = |span: &SpanRow| ENCLOSING_CATEGORIES.map(Category::name).contains(&span.category);
    columns.extend(spans.clone().any(has_self_time).then(|| timed("Self", |span| span.self_seconds)));
    columns.extend(
        spans.clone().any(|span| span.gpu_seconds > 0.0).then(|| timed("GPU", |span| span.gpu_seconds)),
    );
    let waiting = || timed("Waiting", |span| span.waiting_seconds.unwrap_or(0.0));
    columns.extend(spans.clone().any(|span| span.waiting_seconds.is_some()).then(waiting));
    columns.extend([
        timed("Mean", |span| span.mean_seconds),
        timed("Min", |span| span.min_seconds),
        timed("Max", |span| span.max_seconds),
        timed("Deviation", |span| span.deviation_seconds),
    ]);
    for name in BTreeSet::from_iter(spans.flat_map(|span| span.measures.keys().cloned())) {
        let heading = name.trim_end_matches("_ns").trim_end_matches("_bytes").replace('_', " ");
        let cell = move |span: &SpanRow| match span.measures.get(&name) {
            Some(&ns) if name.ends_with("_ns") => time(ns as f64 / 1e9),
            Some(&size) if name.ends_with("_bytes") => bytes(size as f64),
            Some(&number) => count(number),
            None => "-".into(),
        };
        columns.push((heading, Box::new(cell)));
    }
    columns
}

fn note(span: &SpanRow) -> String {
    match span.bytes {
        _ if span.unfinished > 0 => format!(" [{} unfinished]", count(span.unfinished)),
        _ if span.untimed > 0 => format!(" [{} only counted, and in no time]", count(span.untimed)),
        Some(size) => format!(" [{}]", bytes(size as f64)),
        None => String::new(),
    }
}

fn draw(out: &mut Printer, title: &str, rows: Vec<(&SpanRow, String)>, limit: usize, is_brief: bool) {
    let mut columns = columns(rows.iter().take(limit).map(|(span, _)| *span));
    columns.retain(|(heading, _)| !is_brief || !["Min", "Deviation"].contains(&heading.as_str()));
    let table = Table::new(columns.iter().map(|(heading, _)| heading.as_str()).chain([title]));
    out.top(table, rows, limit, |(span, name)| {
        columns.iter().map(|(_, cell)| cell(span)).chain([name + &note(span)]).collect()
    });
}

pub fn by_name(out: &mut Printer, title: &str, spans: Vec<&SpanRow>, rows: usize, is_brief: bool) {
    draw(out, title, spans.into_iter().map(|span| (span, span.name.clone())).collect(), rows, is_brief);
}

pub fn span_tree(out: &mut Printer, summary: &Summary, min_percent: f64) {
    let calls = &summary.calls;
    // A span that had not ended has no time of its own, so it is weighed by the spans inside it.
    let (mut weights, mut children) = (vec![0.0; calls.len() + 1], vec![Vec::new(); calls.len() + 1]);
    for (index, call) in calls.iter().enumerate().rev() {
        let parent = call.parent.unwrap_or(calls.len());
        weights[index] = call.spans.total_seconds.max(weights[index]);
        weights[parent] += weights[index];
        children[parent].push(index);
    }
    let is_shown = |&index: &usize| {
        100.0 * weights[index] >= min_percent * weights[calls.len()] || calls[index].spans.untimed > 0
    };
    let (mut rows, mut to_visit) = (Vec::new(), vec![(calls.len(), 0)]);
    while let Some((index, depth)) = to_visit.pop() {
        if let Some(call) = calls.get(index) {
            let level = if depth > MAX_INDENT { format!("{depth} ") } else { String::new() };
            let indent = "  ".repeat((depth - 1).min(MAX_INDENT)) + &level;
            let name = fit(&call.spans.name, out.width.saturating_sub(80 + indent.len()).max(24));
            rows.push((&call.spans, indent + &name));
        }
        children[index].sort_by(|&a, &b| weights[a].total_cmp(&weights[b]));
        to_visit.extend(children[index].iter().copied().filter(is_shown).map(|child| (child, depth + 1)));
    }
    let hidden = calls.len() - rows.len();
    draw(out, "<Call", rows, usize::MAX, false);
    if calls.is_empty() {
        out.gap();
        out.line(
            "No region or traced call was recorded. Select functions with `taut record --functions REGEX`.",
        );
    } else if hidden > 0 {
        out.line(&format!(
            "  … {} more below {min_percent}%; --min-percent 0 shows all",
            count(hidden as u64)
        ));
    }
    if !summary.complete {
        out.line(
            "If a recorder was cut off, the tree is as it last summed it, which may be well before the recording stops.",
        );
    }
}

/// Names the functions that are so small and frequent that their times are mostly Taut's.
pub fn distortions(out: &mut Printer, summary: &Summary) {
    let TracingOverhead { distorted, total_seconds } = TracingOverhead::of(summary);
    for (span, overhead) in distorted.iter().take(NAMED_DISTORTIONS) {
        let remedy = match span.category {
            "function" if summary.spans.iter().any(|span| span.untimed > 0) => "--exclude-functions",
            "function" => "--throttle or --exclude-functions",
            "python" => "sampling",
            library => &format!("--disable {library} to see the job without that"),
        };
        out.line(&format!(
            "warning: `{}` is too small for its {} calls: tracing adds about {} ({} of the wall time). Use {remedy}",
            fit(&span.name, 40),
            count(span.count),
            time(*overhead),
            percent(*overhead, summary.wall_seconds),
        ));
    }
    if let Some(all) = total_seconds {
        out.line(&format!(
            "warning: in all, tracing calls adds about {} ({} of the wall time)",
            time(all),
            percent(all, summary.wall_seconds)
        ));
    }
}
