//! `taut report`

use super::options::WindowArguments;
use super::output::{self, Output};
use super::progress::Meter;
use crate::page;
use crate::text::{self, Printer};
use std::path::PathBuf;
use taut_analysis::findings::Diagnosis;
use taut_analysis::replay::{OPPORTUNITIES, Replay};
use taut_analysis::timeline::Timeline;
use taut_analysis::{Filter, Summary};
use taut_recording::Recording;

#[derive(clap::Args)]
pub struct Arguments {
    /// The recording [default: the newest *.rec in this folder]
    #[arg(value_name = "REC")]
    recording: Option<PathBuf>,
    /// Print every table, whole, as JSON
    #[arg(long, group = "view")]
    json: bool,
    /// Write the page of `taut view` as one file, with an overview of the timeline
    #[arg(long, group = "view", value_name = "FILE", conflicts_with_all = ["process", "thread"])]
    html: Option<PathBuf>,
    /// Put the source files in that file too
    #[arg(long, requires = "html")]
    source: bool,
    /// Replace that file even if it is not such a page
    #[arg(short, long, requires = "html")]
    force: bool,
    /// Show what sets the wall time
    #[arg(long, conflicts_with_all = ["process", "thread", "tree", "callers", "calls", "layers", "memory", "coverage", "lines", "threads", "ranks", "metrics", "gpu_counters", "unified_memory"])]
    critical_path: bool,
    /// Show the call tree
    #[arg(long, groups = ["view", "weighed"])]
    tree: bool,
    /// Show who calls this function: its whole name, or a part of it
    #[arg(long, groups = ["view", "weighed"], value_name = "FUNCTION")]
    callers: Option<String>,
    /// Show the tree of regions and traced calls
    #[arg(long, group = "view", conflicts_with_all = ["thread", "from", "to"])]
    calls: bool,
    /// Show the tree of a neural network's layers
    #[arg(long, group = "view")]
    layers: bool,
    /// Show which lines held the host's heap and the GPU's memory
    #[arg(long, group = "view")]
    memory: bool,
    /// Show which functions ran, in a recording made with --coverage
    #[arg(long, group = "view")]
    coverage: bool,
    /// Show the hottest source lines
    #[arg(long, groups = ["view", "weighed"])]
    lines: bool,
    /// Show each process and thread
    #[arg(long, group = "view")]
    threads: bool,
    /// Compare the ranks of a job, and show who sent what to whom
    #[arg(long, group = "view")]
    ranks: bool,
    /// Show the mean and peak of each process and system metric
    #[arg(long, group = "view")]
    metrics: bool,
    /// Show each kernel's hardware counters
    #[arg(long, group = "view")]
    gpu_counters: bool,
    /// Show migrations and page faults, by cause, allocation and kernel
    #[arg(long, group = "view")]
    unified_memory: bool,
    /// Show every table, with this many rows; 0 shows all [default: what is notable, on one screen]
    #[arg(short = 'n', long, value_name = "ROWS", conflicts_with_all = ["tree", "callers", "calls", "layers"])]
    top: Option<usize>,
    /// The weight in --tree, --callers and --lines: cpu, blocked, gpu, memory (live at the peak), memory-end, memory-allocated, gpu-memory, or a recorded CPU event [default: what was sampled]
    #[arg(long, value_name = "NAME", requires = "weighed")]
    metric: Option<String>,
    /// Leave out branches of --tree, --callers, --calls and --layers below this share
    #[arg(long, value_name = "PERCENT", default_value_t = 0.5)]
    min_percent: f64,
    /// Only these processes, each a pid, "rank N", or a part of a command line
    #[arg(long, value_name = "PID|TEXT", help_heading = "Filters", visible_alias = "pid")]
    process: Vec<String>,
    /// Only these threads, each an id or a part of a name
    #[arg(long, value_name = "TID|TEXT", help_heading = "Filters", visible_alias = "tid")]
    thread: Vec<String>,
    #[command(flatten, next_help_heading = "Filters")]
    window: WindowArguments,
}

impl Arguments {
    fn has_view(&self) -> bool {
        let views = [
            self.tree,
            self.calls,
            self.layers,
            self.memory,
            self.coverage,
            self.lines,
            self.threads,
            self.ranks,
            self.gpu_counters,
            self.unified_memory,
            self.metrics,
        ];
        self.callers.is_some() || views.contains(&true)
    }
}

/// The findings and the critical path are of all threads, and are found only where they are shown.
fn summarise(arguments: &Arguments, recording: &Recording, filter: &Filter) -> anyhow::Result<Summary> {
    let (bytes, has_all) = (recording.event_bytes(), arguments.json || arguments.html.is_some());
    let is_whole = filter.processes.is_empty() && filter.threads.is_empty() && !arguments.has_view();
    let (wants_path, wants_findings) =
        (is_whole && (has_all || arguments.critical_path), is_whole && (has_all || !arguments.critical_path));
    let meter = Meter::new(
        "reading",
        bytes / 4 + bytes / 4 * 3 * (u64::from(wants_path) + u64::from(wants_findings)),
    );
    let replay = || {
        let progress = meter.of_replay(bytes);
        let path =
            wants_path.then(|| Replay::of(recording, filter.window, &progress)?.critical_path(OPPORTUNITIES));
        let diagnose = if arguments.html.is_some() { Diagnosis::with_curves } else { Diagnosis::of };
        let diagnosis =
            wants_findings.then(|| diagnose(recording, filter.window, &meter.of_share(bytes / 4 * 3)));
        let path = if arguments.critical_path { path.transpose()? } else { path.and_then(Result::ok) };
        anyhow::Ok((path, diagnosis.map(|result| result.unwrap_or_else(Diagnosis::impossible))))
    };
    std::thread::scope(|scope| {
        let replay = scope.spawn(replay);
        let summary = Summary::of(recording, filter, &|bytes| meter.advance(bytes / 4))?;
        let (path, diagnosis) = replay.join().expect("a replay does not panic")?;
        let summary =
            if arguments.json || arguments.calls { summary.with_calls(recording, filter) } else { summary };
        Ok(summary.with_critical_path(path).with_diagnosis(diagnosis))
    })
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let (path, recording) = super::open(arguments.recording.as_deref())?;
    let window = arguments.window.window(&recording)?;
    let filter = Filter { processes: arguments.process.clone(), threads: arguments.thread.clone(), window };
    let (summary, has_view) = (summarise(arguments, &recording, &filter)?, arguments.has_view());
    if arguments.json {
        return super::print_json(&summary);
    }
    if let Some(file) = &arguments.html {
        output::check_free(file, arguments.force || page::is_page(file), None)?;
        let meter = Meter::new("drawing", Timeline::events_in(&recording));
        let title = path.file_name().unwrap_or(path.as_os_str()).to_string_lossy();
        let request = page::FileRequest { title: &title, window, with_source: arguments.source };
        let html = page::as_file(request, &recording, summary, &|events| meter.advance(events))?;
        let write =
            |output: Output| std::fs::write(output.clear_temporary()?, html).and_then(|()| output.keep());
        return Output::at(file).and_then(write).map_err(|cause| output::cannot_write(file, cause));
    }
    let measure = summary.tree.measure(arguments.metric.as_deref())?;
    let rows = arguments.top.map(|rows| if rows == 0 { usize::MAX } else { rows });
    let mut out = Printer::plain();
    // The pauses of the experiments make the usual totals misleading.
    if !summary.causal.is_empty() && !has_view {
        out.line(&format!("{}: {}", path.display(), summary.command));
        text::causal(&mut out, &summary.causal, rows);
        text::caveats(&mut out, &summary);
        return super::print(&out.finish());
    }
    if !has_view && !arguments.critical_path && rows.is_none() {
        return super::print(&text::first_screen(&summary, &path));
    }
    text::header(&mut out, &summary, &path);
    if let Some(path) = &summary.critical_path {
        text::critical_path(&mut out, path, rows);
    } else if let Some(name) = &arguments.callers {
        text::callers(
            &mut out,
            &summary.tree,
            name,
            arguments.metric.as_ref().map(|_| measure),
            arguments.min_percent,
        )?;
    } else if arguments.tree {
        text::call_tree(&mut out, &summary.tree, measure, arguments.min_percent);
    } else if arguments.calls {
        text::span_tree(&mut out, &summary, arguments.min_percent);
    } else if arguments.layers {
        text::layers(&mut out, &summary, arguments.min_percent);
    } else if arguments.memory {
        text::memory(&mut out, &summary, rows);
    } else if arguments.coverage {
        text::coverage(&mut out, &summary, rows);
    } else if arguments.lines {
        text::lines(&mut out, &summary, measure, rows);
    } else if arguments.threads {
        text::threads(&mut out, &summary, rows);
    } else if arguments.ranks {
        text::ranks(&mut out, &summary, rows);
    } else if arguments.gpu_counters {
        text::gpu_counters(&mut out, &summary, rows);
    } else if arguments.unified_memory {
        text::unified_memory(&mut out, &summary, rows);
    } else if arguments.metrics {
        text::metrics(&mut out, &summary, rows);
    } else {
        out.gap();
        text::findings(&mut out, &summary.diagnosis, usize::MAX, true);
        text::tables(&mut out, &summary, rows.unwrap_or(usize::MAX));
    }
    text::footer(&mut out, &summary, false);
    super::print(&out.finish())
}
