//! The tables of the report: all of them for `taut report -n`, and the notable rows for the first screen.

use super::coverage::coverage_by_module;
use super::units::{count, percent, time};
use super::{
    Printer, Table, activities, gpu_counters, memory, neural, ranks, spans, unified_memory, waiting_threads,
};
use taut_analysis::Measure;
use taut_analysis::summary::{FunctionRow, LockThread, SpanRow, Summary};
use taut_analysis::torch_names::is_frameworks_region;
use taut_recording::Category;

/// On the first screen, a row with less of the wall time is left out.
const NOTABLE_SHARE: f64 = 0.01;
/// The same for a library's calls.
const NOTABLE_CALL_SHARE: f64 = 0.05;

/// The categories whose spans are shown elsewhere than in a table of a library's calls.
const NOT_LIBRARIES: [Category; 11] = [
    Category::Operator,
    Category::Layer,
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
        Category::Gloo => "<Gloo collective".into(),
        Category::Thread => "<Thread call".into(),
        Category::Io => "<File".into(),
        _ => format!("<{} call", Category::name(category).to_uppercase()),
    };
    let categories = FIRST_LIBRARIES.into_iter().chain(Category::ALL.into_iter().filter(is_later));
    categories.map(move |category| (category, title(category)))
}

/// Prints at most that many rows of one table, or nothing if it has none.
pub type Section<'a> = Box<dyn Fn(&mut Printer, usize) + 'a>;

/// In the order in which they are shown, which is also that of their importance.
pub fn sections(summary: &Summary, is_brief: bool) -> Vec<Section<'_>> {
    let of = move |wanted: &[Category]| {
        let is_users = |span: &SpanRow| ["region", "function", "python"].contains(&span.category);
        let is_notable = |span: &SpanRow| match span.category {
            // The waits of thread calls are in the table of blocked time already.
            "thread" if !span.name.contains("barrier") => false,
            "region" if is_frameworks_region(&span.name) => false,
            "gpu_kernel" | "gpu_copy" => {
                span.total_seconds
                    >= NOTABLE_SHARE * summary.gpus.iter().map(|gpu| gpu.busy_seconds).sum::<f64>()
            }
            // Libraries mark regions too, and on a GPU those are many.
            _ if is_users(span) => {
                summary.gpus.is_empty()
                    || span.total_seconds.max(span.gpu_seconds) >= NOTABLE_SHARE * summary.wall_seconds
            }
            _ => span.total_seconds.max(span.gpu_seconds) >= NOTABLE_CALL_SHARE * summary.wall_seconds,
        };
        let is_wanted = |span: &&SpanRow| {
            wanted.iter().any(|category| category.name() == span.category) && (!is_brief || is_notable(span))
        };
        Vec::from_iter(summary.spans.iter().filter(is_wanted))
    };
    let by_name = |title: String, spans: Vec<_>| -> Section {
        Box::new(move |out, rows| spans::by_name(out, &title, spans.clone(), rows, is_brief))
    };
    let (work, mut traced) =
        (of(&[Category::GpuKernel, Category::GpuCopy]), of(&[Category::Function, Category::Python]));
    traced.sort_by(|a, b| b.self_seconds.total_cmp(&a.self_seconds));
    let has_times = summary.tree.measure(None).is_ok_and(Measure::is_time) && !summary.summary_only;
    let mut all: Vec<Section> = vec![
        Box::new(move |out, _| {
            summary
                .job
                .iter()
                .for_each(|job| ranks::job_overview(out, job, !is_brief || summary.diagnosis.scope.is_none()))
        }),
        Box::new(move |out, rows| memory::overview(out, &summary.memory, rows, is_brief)),
        Box::new(|out, _| activities::efficiencies(out, &summary.diagnosis)),
        Box::new(|out, rows| activities::stages(out, &summary.diagnosis, rows.max(4))),
        Box::new(move |out, rows| neural::operators(out, summary, rows, is_brief)),
        Box::new(|out, rows| neural::arithmetic(out, summary, rows)),
        Box::new(move |out, rows| neural::costliest_layers(out, summary, rows, is_brief)),
        Box::new(move |out, rows| match (has_times, is_brief) {
            (true, true) => activities::cpu(out, summary, rows),
            (true, false) => functions(out, summary, rows),
            _ => {}
        }),
        Box::new(|out, rows| events(out, summary, rows)),
        by_name("<Region".into(), of(&[Category::Region])),
        by_name("<Traced function".into(), traced),
        Box::new(|out, rows| gpu_counters::overview(out, summary, rows)),
        Box::new(|out, rows| unified_memory::overview(out, &summary.unified_memory, rows)),
        Box::new(|out, rows| coverage_by_module(out, summary, rows)),
        Box::new(|out, rows| locks(out, summary, rows)),
        by_name("<GPU kernel or copy".into(), work),
        Box::new(move |out, rows| gpu_lines(out, summary, rows, is_brief)),
        Box::new(move |out, rows| match (summary.summary_only, is_brief) {
            (false, true) => activities::blocked(out, summary, rows),
            (false, false) => waits(out, summary, rows),
            _ => {}
        }),
    ];
    all.extend(libraries().map(|(category, title)| by_name(title, of(&[category]))));
    all.push(Box::new(|out, rows| marks(out, summary, rows)));
    all.push(by_name("<GPU call".into(), of(&[Category::GpuApi])));
    all
}

/// Every table, and where the threads of a program that did not end were waiting.
pub fn tables(out: &mut Printer, summary: &Summary, rows: usize) {
    sections(summary, false).iter().for_each(|section| section(out, rows));
    if waiting_threads::may_hang(summary) {
        waiting_threads::stacks(out, summary, rows, rows == usize::MAX);
    }
}

fn marks(out: &mut Printer, summary: &Summary, rows: usize) {
    let is_own = |category| [Category::Region, Category::Progress].iter().any(|own| own.name() == category);
    let marks = summary.marks.iter().filter(|mark| is_own(mark.category)).collect();
    out.top(Table::new(["Count", "Per second", "<Mark or progress point"]), marks, rows, |mark| {
        vec![
            count(mark.count),
            format!("{:.1}", mark.count as f64 / summary.wall_seconds.max(1e-9)),
            mark.name.clone(),
        ]
    });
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
    out.top(
        Table::new(["Blocked", "Share", "<In", "<Called by"]),
        Vec::from_iter(&summary.waits),
        rows,
        |wait| {
            let caller = wait.caller.as_ref().map(|caller| caller.name.clone()).unwrap_or_default();
            vec![
                time(wait.seconds),
                percent(wait.seconds, summary.times.blocked_seconds),
                wait.call.clone(),
                caller,
            ]
        },
    );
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

fn gpu_lines(out: &mut Printer, summary: &Summary, rows: usize, is_brief: bool) {
    let work = summary.spans.iter().filter(|span| ["gpu_kernel", "gpu_copy"].contains(&span.category));
    let whole: f64 = work.map(|span| span.total_seconds).sum();
    let table = Table::new(["GPU time", "Share", "<Launched by the Python line", "<Function"]);
    out.top(
        table,
        summary
            .gpu_lines
            .iter()
            .filter(|line| !is_brief || line.gpu_seconds >= NOTABLE_SHARE * whole)
            .collect(),
        rows,
        |line| {
            let note = if line.sampled_seconds > 0.0 { " [backward pass, by sampling]" } else { "" };
            vec![
                time(line.gpu_seconds),
                percent(line.gpu_seconds, whole),
                format!(
                    "{}:{}",
                    if is_brief { line.file.rsplit('/').next().unwrap_or_default() } else { &line.file },
                    line.line
                ),
                line.function.clone() + note,
            ]
        },
    );
}
