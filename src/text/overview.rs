//! The default report: one screen that says where the time went.

use super::names::fit;
use super::units::{bytes, count, counted, percent, time};
use super::{Page, Table};
use std::collections::BTreeMap;
use taut_analysis::{FunctionRow, Measure, SpanRow, Summary, ThreadRow};
use taut_recording::Category;

/// The rows that the tables share, so that the whole fits a terminal of about 50 lines.
const SCREEN_ROWS: usize = 26;
const FEW_ROWS: usize = 4;
const STACK_FRAMES: usize = 12;

pub fn overview(page: &mut Page, summary: &Summary, rows: Option<usize>) {
    let of = |wanted: &[Category]| {
        Vec::from_iter(
            summary
                .spans
                .iter()
                .filter(|span| wanted.iter().any(|category| category.name() == span.category)),
        )
    };
    let (work, calls) = (of(&[Category::GpuKernel, Category::GpuCopy]), of(&[Category::GpuApi]));
    let regions = of(&[Category::Region]);
    let tables = 1
        + [&regions, &work, &calls].iter().filter(|spans| !spans.is_empty()).count()
        + summary.cpu_events.len();
    let (many, few) = (rows.unwrap_or((SCREEN_ROWS / tables).clamp(FEW_ROWS, 15)), rows.unwrap_or(FEW_ROWS));
    if summary.tree.measure(None).is_ok_and(Measure::is_time) {
        functions(page, summary, many);
    }
    events(page, summary, many);
    waits(page, summary, few);
    spans(page, "<Region", regions, many);
    spans(page, "<GPU kernel or copy", work, many);
    spans(page, "<GPU call", calls, few);
    let marks = summary.marks.iter().filter(|mark| !mark.category.starts_with("gpu")).collect();
    page.top(Table::new(["Count", "Per second", "<Mark or progress point"]), marks, few, |mark| {
        vec![
            count(mark.count),
            format!("{:.1}", mark.count as f64 / summary.wall_seconds.max(1e-9)),
            mark.name.clone(),
        ]
    });
    if summary.exit_status.is_none() {
        waiting_threads(page, summary, rows.unwrap_or(SCREEN_ROWS / 2));
    }
}

fn functions(page: &mut Page, summary: &Summary, rows: usize) {
    let sampled: f64 = summary.functions.iter().map(|row| row.self_seconds).sum();
    let hot = summary.functions.iter().filter(|row| row.self_seconds > 0.0).collect();
    page.top(
        Table::new(["Self CPU", "Share", "Total", "<Function", "<Module"]),
        hot,
        rows,
        |row: &FunctionRow| {
            let (name, module) = (row.function.name.clone(), row.function.module.clone());
            vec![
                time(row.self_seconds),
                percent(row.self_seconds, sampled),
                time(row.total_seconds),
                name,
                module,
            ]
        },
    );
}

fn events(page: &mut Page, summary: &Summary, rows: usize) {
    for event in &summary.cpu_events {
        let Some(total) = event.count else {
            page.gap();
            page.line(&format!("{}: unavailable", event.name));
            continue;
        };
        let counts = summary.functions.iter().filter_map(|row| Some((row, row.events.get(&event.name)?)));
        let mut counts: Vec<_> = counts.filter(|(_, counts)| counts.own > 0).collect();
        counts.sort_by_key(|(_, counts)| std::cmp::Reverse(counts.own));
        let sampled: f64 = counts.iter().map(|(_, counts)| counts.own as f64).sum();
        let title = format!("{}: {} in the whole run", event.name, count(total));
        if counts.is_empty() {
            page.gap();
            page.line(&format!("{title}, and no sample. Name a shorter period, as in {}:10", event.name));
        }
        page.top(
            Table::new(["Self", "Share", "Total", &format!("<{title}"), "<Module"]),
            counts,
            rows,
            |(row, counts)| {
                let (name, module) = (row.function.name.clone(), row.function.module.clone());
                vec![
                    count(counts.own),
                    percent(counts.own as f64, sampled),
                    count(counts.total),
                    name,
                    module,
                ]
            },
        );
    }
}

fn waits(page: &mut Page, summary: &Summary, rows: usize) {
    let is_notable = |seconds: f64| rows > FEW_ROWS || seconds >= 0.01 * summary.wall_seconds;
    let notable = summary.waits.iter().filter(|wait| is_notable(wait.seconds)).collect();
    page.top(Table::new(["Blocked", "Share", "<In", "<Called by"]), notable, rows, |wait| {
        let caller = wait.caller.as_ref().map(|caller| caller.name.clone()).unwrap_or_default();
        vec![
            time(wait.seconds),
            percent(wait.seconds, summary.times.blocked_seconds),
            wait.call.clone(),
            caller,
        ]
    });
}

fn spans(page: &mut Page, title: &str, spans: Vec<&SpanRow>, rows: usize) {
    let has_self = spans.iter().any(|span| span.category == Category::Region.name());
    let has_gpu = spans.iter().any(|span| span.gpu_seconds > 0.0);
    let is_shown = [true, true, has_self, has_gpu, true, true, true, true, true];
    let headings = ["Count", "Total", "Self", "GPU", "Mean", "Min", "Max", "Deviation", title];
    let table = Table::new(
        headings.into_iter().zip(is_shown).filter_map(|(heading, is_shown)| is_shown.then_some(heading)),
    );
    page.top(table, spans, rows, |span| {
        let SpanRow {
            total_seconds, self_seconds, gpu_seconds, mean_seconds, min_seconds, max_seconds, ..
        } = *span;
        let times = [
            total_seconds,
            self_seconds,
            gpu_seconds,
            mean_seconds,
            min_seconds,
            max_seconds,
            span.deviation_seconds,
        ];
        let note = match span.bytes {
            _ if span.unfinished > 0 => format!(" [{} unfinished]", count(span.unfinished)),
            Some(size) => format!(" [{}]", bytes(size as f64)),
            None => String::new(),
        };
        let cells = [count(span.count)].into_iter().chain(times.map(time)).chain([span.name.clone() + &note]);
        cells.zip(is_shown).filter_map(|(cell, is_shown)| is_shown.then_some(cell)).collect()
    });
}

/// Threads with the same stack are shown together, and the rarest stacks first: they hold the others up.
fn waiting_threads(page: &mut Page, summary: &Summary, rows: usize) {
    let mut groups = BTreeMap::<&[String], Vec<(&ThreadRow, f64)>>::new();
    for (thread, waiting) in
        summary.threads.iter().filter_map(|thread| Some((thread, thread.waiting.as_ref()?)))
    {
        groups.entry(&waiting.stack).or_default().push((thread, waiting.seconds));
    }
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|(_, threads)| (threads.len(), threads[0].0.tid));
    for (stack, threads) in groups.iter().take(rows) {
        let (first, shortest) =
            (threads[0].0, threads.iter().map(|(_, seconds)| *seconds).fold(f64::MAX, f64::min));
        let others = if threads.len() > 1 {
            format!(", and {},", counted(threads.len() - 1, "other", "others"))
        } else {
            String::new()
        };
        page.gap();
        page.line(&format!(
            "Thread {} ({}) of process {}{others} has been waiting for {} in",
            first.tid,
            first.name,
            first.pid,
            time(shortest)
        ));
        let shown = if rows > SCREEN_ROWS { stack.len() } else { STACK_FRAMES };
        stack.iter().take(shown).for_each(|frame| page.line(&format!("    {}", fit(frame, page.width - 4))));
        if stack.is_empty() || stack.len() > shown {
            page.line(if stack.is_empty() { "    [unknown]" } else { "    …" });
        }
    }
    if groups.len() > rows {
        page.line(&format!("  … {} more stacks; -n 0 shows all", groups.len() - rows));
    }
}
