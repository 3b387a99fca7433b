//! The default report: one screen that says where the time went.

use super::coverage::coverage_by_module;
use super::units::{count, percent, time};
use super::{Printer, Table, gpu_counters, ranks, spans, unified_memory, waiting_threads};
use taut_analysis::Measure;
use taut_analysis::summary::{FunctionRow, LockThread, SpanRow, Summary};
use taut_recording::Category;

/// The number of rows that the tables share, so that the report fits a terminal of about 50 lines.
const SCREEN_ROWS: usize = 22;
const FEW_ROWS: usize = 4;

/// The categories whose spans are shown elsewhere than in a table of a library's calls.
const NOT_LIBRARIES: [Category; 9] = [
    Category::Region,
    Category::Function,
    Category::Python,
    Category::GpuApi,
    Category::GpuKernel,
    Category::GpuCopy,
    Category::Migration,
    Category::PageFault,
    Category::Paging,
];
/// These libraries' tables come first, and the others follow in the order of their categories.
const FIRST_LIBRARIES: [Category; 4] = [Category::Mpi, Category::Nccl, Category::OpenMp, Category::Kokkos];

/// Each category that gets a table of calls, and the table's title. A new category needs no entry here.
fn libraries() -> impl Iterator<Item = (Category, String)> {
    let is_later =
        |category: &Category| !FIRST_LIBRARIES.contains(category) && !NOT_LIBRARIES.contains(category);
    let title = |category| match category {
        Category::OpenMp => "<OpenMP, on each thread".into(),
        Category::Kokkos => "<Kokkos".into(),
        Category::Thread => "<Thread call".into(),
        Category::Io => "<File".into(),
        _ => format!("<{} call", Category::name(category).to_uppercase()),
    };
    let categories = FIRST_LIBRARIES.into_iter().chain(Category::ALL.into_iter().filter(is_later));
    categories.map(move |category| (category, title(category)))
}

pub fn overview(out: &mut Printer, summary: &Summary, rows: Option<usize>) {
    let of = |wanted: &[Category]| {
        Vec::from_iter(
            summary
                .spans
                .iter()
                .filter(|span| wanted.iter().any(|category| category.name() == span.category)),
        )
    };
    let (work, calls) = (of(&[Category::GpuKernel, Category::GpuCopy]), of(&[Category::GpuApi]));
    let (regions, mut traced) = (of(&[Category::Region]), of(&[Category::Function, Category::Python]));
    traced.sort_by(|a, b| b.self_seconds.total_cmp(&a.self_seconds));
    // Nearly every program starts a thread, and the waits of thread calls are in the table of blocked time already.
    let is_shown = |span: &&SpanRow| {
        rows.is_some() || span.category != Category::Thread.name() || span.name.contains("barrier")
    };
    let libraries = Vec::from_iter(
        libraries()
            .map(|(category, title)| (title, Vec::from_iter(of(&[category]).into_iter().filter(is_shown)))),
    );
    let tables = 1
        + libraries.iter().filter(|(_, spans)| !spans.is_empty()).count()
        + usize::from(summary.job.is_some())
        + usize::from(!summary.locks.is_empty())
        + [&regions, &traced, &work, &calls].iter().filter(|spans| !spans.is_empty()).count()
        + usize::from(!summary.gpu_lines.is_empty())
        + usize::from(!summary.gpu_counters.is_empty())
        + summary.cpu_events.len();
    let (many, few) = (rows.unwrap_or((SCREEN_ROWS / tables).clamp(FEW_ROWS, 15)), rows.unwrap_or(FEW_ROWS));
    summary.job.iter().for_each(|job| ranks::job_overview(out, job));
    if summary.tree.measure(None).is_ok_and(Measure::is_time) && !summary.summary_only {
        functions(out, summary, many);
    }
    events(out, summary, many);
    if !summary.summary_only {
        waits(out, summary, few);
    }
    spans::by_name(out, "<Region", regions, many);
    spans::by_name(out, "<Traced function", traced, many);
    libraries.into_iter().for_each(|(title, spans)| spans::by_name(out, &title, spans, many));
    locks(out, summary, many);
    coverage_by_module(out, summary, few);
    gpu_lines(out, summary, &work, many);
    spans::by_name(out, "<GPU kernel or copy", work, many);
    gpu_counters::overview(out, summary, many);
    unified_memory::overview(out, &summary.unified_memory, few);
    spans::by_name(out, "<GPU call", calls, few);
    let is_own = |category| [Category::Region, Category::Progress].iter().any(|own| own.name() == category);
    let marks = summary.marks.iter().filter(|mark| is_own(mark.category)).collect();
    out.top(Table::new(["Count", "Per second", "<Mark or progress point"]), marks, few, |mark| {
        vec![
            count(mark.count),
            format!("{:.1}", mark.count as f64 / summary.wall_seconds.max(1e-9)),
            mark.name.clone(),
        ]
    });
    if waiting_threads::may_hang(summary) {
        let rows = rows.unwrap_or(SCREEN_ROWS / 2);
        waiting_threads::stacks(out, summary, rows, rows > SCREEN_ROWS);
    }
}

fn functions(out: &mut Printer, summary: &Summary, rows: usize) {
    let sampled: f64 = summary.functions.iter().map(|row| row.self_seconds).sum();
    let hot = summary.functions.iter().filter(|row| row.self_seconds > 0.0).collect();
    out.top(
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

fn events(out: &mut Printer, summary: &Summary, rows: usize) {
    for event in &summary.cpu_events {
        let Some(total) = event.count else {
            out.gap();
            out.line(&format!("{}: unavailable", event.name));
            continue;
        };
        let counts = summary.functions.iter().filter_map(|row| Some((row, row.events.get(&event.name)?)));
        let mut counts: Vec<_> = counts.filter(|(_, counts)| counts.own > 0).collect();
        counts.sort_by_key(|(_, counts)| std::cmp::Reverse(counts.own));
        let sampled: f64 = counts.iter().map(|(_, counts)| counts.own as f64).sum();
        let title = format!("{}: {} in the whole run", event.name, count(total));
        if counts.is_empty() {
            out.gap();
            out.line(&format!("{title}, and no sample. Name a shorter period, as in {}:10", event.name));
        }
        out.top(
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

fn waits(out: &mut Printer, summary: &Summary, rows: usize) {
    let is_notable = |seconds: f64| rows > FEW_ROWS || seconds >= 0.01 * summary.wall_seconds;
    let notable = summary.waits.iter().filter(|wait| is_notable(wait.seconds)).collect();
    out.top(Table::new(["Blocked", "Share", "<In", "<Called by"]), notable, rows, |wait| {
        let caller = wait.caller.as_ref().map(|caller| caller.name.clone()).unwrap_or_default();
        vec![
            time(wait.seconds),
            percent(wait.seconds, summary.times.blocked_seconds),
            wait.call.clone(),
            caller,
        ]
    });
}

fn locks(out: &mut Printer, summary: &Summary, rows: usize) {
    let name = |thread: &LockThread| format!("{} ({})", thread.tid, thread.name);
    out.top(
        Table::new(["Waited", "Count", "<Thread", "<For thread", "<In", "<At"]),
        Vec::from_iter(&summary.locks),
        rows,
        |lock| {
            let holder = lock.holder.as_ref().map_or("-".into(), name);
            vec![
                time(lock.seconds),
                count(lock.count),
                name(&lock.waiter),
                holder,
                lock.call.clone(),
                format!("{:#x}", lock.address),
            ]
        },
    );
}

fn gpu_lines(out: &mut Printer, summary: &Summary, work: &[&SpanRow], rows: usize) {
    let whole: f64 = work.iter().map(|span| span.total_seconds).sum();
    let table = Table::new(["GPU time", "Share", "<Launched by the Python line", "<Function"]);
    out.top(table, Vec::from_iter(&summary.gpu_lines), rows, |line| {
        let note = if line.sampled_seconds > 0.0 { " [backward pass, by sampling]" } else { "" };
        vec![
            time(line.gpu_seconds),
            percent(line.gpu_seconds, whole),
            format!("{}:{}", line.file, line.line),
            line.function.clone() + note,
        ]
    });
}
