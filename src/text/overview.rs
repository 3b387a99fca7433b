//! The default report: one screen that says where the time went.

use super::coverage::coverage_by_module;
use super::names::fit;
use super::units::{count, counted, percent, time};
use super::{Page, Table, gpu_counters, ranks, spans, unified_memory};
use std::collections::BTreeMap;
use taut_analysis::{FunctionRow, LockThread, Measure, SpanRow, Summary, ThreadRow};
use taut_recording::Category;

/// The rows that the tables share, so that the whole fits a terminal of about 50 lines.
const SCREEN_ROWS: usize = 22;
const FEW_ROWS: usize = 4;
const STACK_FRAMES: usize = 12;

const LIBRARIES: [(Category, &str); 7] = [
    (Category::Mpi, "<MPI call"),
    (Category::Nccl, "<NCCL call"),
    (Category::OpenMp, "<OpenMP, on each thread"),
    (Category::Kokkos, "<Kokkos"),
    (Category::Thread, "<Thread call"),
    (Category::Io, "<File"),
    (Category::Numa, "<NUMA call"),
];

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
    let (regions, mut traced) = (of(&[Category::Region]), of(&[Category::Function, Category::Python]));
    traced.sort_by(|a, b| b.self_seconds.total_cmp(&a.self_seconds));
    // Nearly every program makes a thread, and its waits are in the table of blocked time.
    let is_shown = |span: &&SpanRow| {
        rows.is_some() || span.category != Category::Thread.name() || span.name.contains("barrier")
    };
    let libraries = LIBRARIES
        .map(|(category, title)| (title, Vec::from_iter(of(&[category]).into_iter().filter(is_shown))));
    let tables = 1
        + libraries.iter().filter(|(_, spans)| !spans.is_empty()).count()
        + usize::from(summary.job.is_some())
        + usize::from(!summary.locks.is_empty())
        + [&regions, &traced, &work, &calls].iter().filter(|spans| !spans.is_empty()).count()
        + usize::from(!summary.gpu_lines.is_empty())
        + usize::from(!summary.gpu_counters.is_empty())
        + summary.cpu_events.len();
    let (many, few) = (rows.unwrap_or((SCREEN_ROWS / tables).clamp(FEW_ROWS, 15)), rows.unwrap_or(FEW_ROWS));
    summary.job.iter().for_each(|job| ranks::job_overview(page, job));
    if summary.tree.measure(None).is_ok_and(Measure::is_time) && !summary.summary_only {
        functions(page, summary, many);
    }
    events(page, summary, many);
    if !summary.summary_only {
        waits(page, summary, few);
    }
    spans::by_name(page, "<Region", regions, many);
    spans::by_name(page, "<Traced function", traced, many);
    libraries.into_iter().for_each(|(title, spans)| spans::by_name(page, title, spans, many));
    locks(page, summary, many);
    coverage_by_module(page, summary, few);
    gpu_lines(page, summary, &work, many);
    spans::by_name(page, "<GPU kernel or copy", work, many);
    gpu_counters::overview(page, summary, many);
    unified_memory::overview(page, &summary.unified_memory, few);
    spans::by_name(page, "<GPU call", calls, few);
    let is_own = |category| [Category::Region, Category::Progress].iter().any(|own| own.name() == category);
    let marks = summary.marks.iter().filter(|mark| is_own(mark.category)).collect();
    page.top(Table::new(["Count", "Per second", "<Mark or progress point"]), marks, few, |mark| {
        vec![
            count(mark.count),
            format!("{:.1}", mark.count as f64 / summary.wall_seconds.max(1e-9)),
            mark.name.clone(),
        ]
    });
    let is_idle = summary.times.cpu_seconds < summary.wall_seconds / 10.0;
    if summary.exit_status.is_none() && (!summary.detached || is_idle)
        || !summary.detached && summary.threads.iter().any(is_in_call)
    {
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

fn locks(page: &mut Page, summary: &Summary, rows: usize) {
    let name = |thread: &LockThread| format!("{} ({})", thread.tid, thread.name);
    page.top(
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

fn gpu_lines(page: &mut Page, summary: &Summary, work: &[&SpanRow], rows: usize) {
    let whole: f64 = work.iter().map(|span| span.total_seconds).sum();
    let table = Table::new(["GPU time", "Share", "<Launched by the Python line", "<Function"]);
    page.top(table, Vec::from_iter(&summary.gpu_lines), rows, |line| {
        let note = if line.sampled_seconds > 0.0 { " [backward pass, by sampling]" } else { "" };
        vec![
            time(line.gpu_seconds),
            percent(line.gpu_seconds, whole),
            format!("{}:{}", line.file, line.line),
            line.function.clone() + note,
        ]
    });
}

fn is_in_call(thread: &ThreadRow) -> bool {
    thread.waiting.as_ref().is_some_and(|waiting| waiting.call.is_some())
}

/// Threads with the same stack are shown together, and the rarest stacks first: they hold the others up.
fn waiting_threads(page: &mut Page, summary: &Summary, rows: usize) {
    let mut groups = BTreeMap::<&[String], Vec<(&ThreadRow, f64)>>::new();
    // A library's helper threads always wait, and would hide the ranks.
    let has_calls = summary.threads.iter().any(is_in_call);
    let shown = |thread: &&ThreadRow| {
        !has_calls || is_in_call(thread) || thread.tid == thread.pid && thread.rank.is_some()
    };
    for (thread, waiting) in
        summary.threads.iter().filter(shown).filter_map(|thread| Some((thread, thread.waiting.as_ref()?)))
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
            "Thread {} ({}) of {}{others} has been waiting for {} in {}",
            first.tid,
            first.name,
            first.rank.map_or(format!("process {}", first.pid), |rank| format!("rank {rank}")),
            time(shortest),
            first.waiting.as_ref().and_then(|waiting| waiting.call.as_deref()).unwrap_or_default()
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
