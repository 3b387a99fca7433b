//! Spans: a table by name, their tree, and what tracing them has cost.

use super::names::fit;
use super::units::{bytes, count, percent, time};
use super::{Page, Table};
use std::collections::BTreeSet;
use taut_analysis::{SpanRow, Summary};

/// Deeper calls are indented no further, and numbered.
const MAX_INDENT: usize = 20;
/// Tracing distorts a function that it makes this much longer, if that is this much of the run.
const DISTORTING_SHARE_OF_CALL: f64 = 0.1;
const DISTORTING_SHARE_OF_RUN: f64 = 0.02;
const NAMED_DISTORTIONS: usize = 3;

/// The categories of spans that have none inside them.
const LEAVES: [&str; 6] = ["mpi", "thread", "io", "numa", "page_fault", "paging"];

type Cell = Box<dyn Fn(&SpanRow) -> String>;

/// Only those that say something of these spans.
fn columns<'a>(spans: impl Iterator<Item = &'a SpanRow> + Clone) -> Vec<(String, Cell)> {
    let timed = |heading: &str, value: fn(&SpanRow) -> f64| -> (String, Cell) {
        (
            heading.into(),
            Box::new(move |span| if span.count > span.untimed { time(value(span)) } else { "-".into() }),
        )
    };
    let mut columns: Vec<(_, Cell)> =
        vec![("Count".into(), Box::new(|span| count(span.count))), timed("Total", |span| span.total_seconds)];
    columns.extend(
        spans
            .clone()
            .any(|span| !span.category.starts_with("gpu") && !LEAVES.contains(&span.category))
            .then(|| timed("Self", |span| span.self_seconds)),
    );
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

fn draw(page: &mut Page, title: &str, rows: Vec<(&SpanRow, String)>, limit: usize) {
    let columns = columns(rows.iter().take(limit).map(|(span, _)| *span));
    let table = Table::new(columns.iter().map(|(heading, _)| heading.as_str()).chain([title]));
    page.top(table, rows, limit, |(span, name)| {
        columns.iter().map(|(_, cell)| cell(span)).chain([name + &note(span)]).collect()
    });
}

pub fn by_name(page: &mut Page, title: &str, spans: Vec<&SpanRow>, rows: usize) {
    draw(page, title, spans.into_iter().map(|span| (span, span.name.clone())).collect(), rows);
}

pub fn span_tree(page: &mut Page, summary: &Summary, min_percent: f64) {
    let calls = &summary.calls;
    // A span that had not ended has no time of its own, but stands above those that have.
    let (mut weights, mut children) = (vec![0.0; calls.len() + 1], vec![Vec::new(); calls.len() + 1]);
    for (place, call) in calls.iter().enumerate().rev() {
        let parent = call.parent.unwrap_or(calls.len());
        weights[place] = call.spans.total_seconds.max(weights[place]);
        weights[parent] += weights[place];
        children[parent].push(place);
    }
    let is_shown = |&place: &usize| {
        100.0 * weights[place] >= min_percent * weights[calls.len()] || calls[place].spans.untimed > 0
    };
    let (mut rows, mut waiting) = (Vec::new(), vec![(calls.len(), 0)]);
    while let Some((place, depth)) = waiting.pop() {
        if let Some(call) = calls.get(place) {
            let level = if depth > MAX_INDENT { format!("{depth} ") } else { String::new() };
            let indent = "  ".repeat((depth - 1).min(MAX_INDENT)) + &level;
            let name = fit(&call.spans.name, page.width.saturating_sub(80 + indent.len()).max(24));
            rows.push((&call.spans, indent + &name));
        }
        children[place].sort_by(|&a, &b| weights[a].total_cmp(&weights[b]));
        waiting.extend(children[place].iter().copied().filter(is_shown).map(|child| (child, depth + 1)));
    }
    let hidden = calls.len() - rows.len();
    draw(page, "<Call", rows, usize::MAX);
    if calls.is_empty() {
        page.gap();
        page.line(
            "No region or traced call was recorded. Select functions with `taut record --functions REGEX`.",
        );
    } else if hidden > 0 {
        page.line(&format!(
            "  … {} more below {min_percent}%; --min-percent 0 shows all",
            count(hidden as u64)
        ));
    }
    if !summary.complete {
        page.line(
            "If a recorder was cut off, the tree is as it last summed it, which may be well before the recording stops.",
        );
    }
}

/// Names the functions that are so small and frequent that their times are mostly Taut's.
pub fn distortions(page: &mut Page, summary: &Summary) {
    let ranks = summary.job.as_ref().map_or(1, |job| job.ranks.len()) as f64;
    let distorts = |(span, overhead): &(&SpanRow, f64)| {
        let own_seconds = span.mean_seconds * (span.count - span.untimed) as f64 / ranks;
        *overhead > DISTORTING_SHARE_OF_CALL * own_seconds
            && *overhead > DISTORTING_SHARE_OF_RUN * summary.wall_seconds
    };
    let mut costly: Vec<_> = summary
        .spans
        .iter()
        .filter_map(|span| Some((span, span.overhead_seconds? / ranks)))
        .filter(distorts)
        .collect();
    costly.sort_by(|a, b| b.1.total_cmp(&a.1));
    for (span, overhead) in costly.iter().take(NAMED_DISTORTIONS) {
        let remedy = match span.category {
            "function" if summary.spans.iter().any(|span| span.untimed > 0) => "--exclude-functions",
            "function" => "--throttle or --exclude-functions",
            "mpi" => "--disable mpi to see the job without that",
            _ => "sampling",
        };
        page.line(&format!(
            "warning: `{}` is too small for its {} calls: tracing adds about {} ({} of the wall time). Use {remedy}",
            fit(&span.name, 40),
            count(span.count),
            time(*overhead),
            percent(*overhead, summary.wall_seconds),
        ));
    }
    let all: f64 = summary.spans.iter().filter_map(|span| span.overhead_seconds).sum::<f64>() / ranks;
    if costly.len() != 1 && all > 2.0 * DISTORTING_SHARE_OF_RUN * summary.wall_seconds {
        page.line(&format!(
            "warning: in all, tracing calls adds about {} ({} of the wall time)",
            time(all),
            percent(all, summary.wall_seconds)
        ));
    }
}
