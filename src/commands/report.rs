//! `taut report`

use crate::progress::Meter;
use crate::text::{self, Page};
use std::path::PathBuf;
use taut_analysis::{Filter, Summary};
use taut_recording::Window;

#[derive(clap::Args)]
pub struct Arguments {
    /// The recording [default: the newest *.rec in this folder]
    #[arg(value_name = "REC")]
    recording: Option<PathBuf>,
    /// Print every table, whole, as JSON
    #[arg(long, group = "view")]
    json: bool,
    /// Show the call tree
    #[arg(long, groups = ["view", "weighed"])]
    tree: bool,
    /// Show who calls this function: its whole name, or a part of it
    #[arg(long, groups = ["view", "weighed"], value_name = "FUNCTION")]
    callers: Option<String>,
    /// Show the tree of regions and traced calls
    #[arg(long, group = "view", conflicts_with_all = ["thread", "from", "to"])]
    calls: bool,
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
    /// Rows in each table; 0 shows all [default: what fits one screen]
    #[arg(short = 'n', long, value_name = "ROWS", conflicts_with_all = ["tree", "callers", "calls"])]
    top: Option<usize>,
    /// The weight in --tree, --callers and --lines: cpu, blocked, gpu, or a recorded CPU event [default: what was sampled]
    #[arg(long, value_name = "NAME", requires = "weighed")]
    metric: Option<String>,
    /// Leave out branches of --tree, --callers and --calls below this share
    #[arg(long, value_name = "PERCENT", default_value_t = 0.5)]
    min_percent: f64,
    /// Only these processes, each a pid, "rank N", or a part of a command line
    #[arg(long, value_name = "PID|TEXT", help_heading = "Filters", visible_alias = "pid")]
    process: Vec<String>,
    /// Only these threads, each an id or a part of a name
    #[arg(long, value_name = "TID|TEXT", help_heading = "Filters", visible_alias = "tid")]
    thread: Vec<String>,
    /// Only from this time since the start, such as 1.5 or 300ms
    #[arg(long, value_name = "TIME", help_heading = "Filters", value_parser = nanoseconds)]
    from: Option<u64>,
    /// Only up to this time
    #[arg(long, value_name = "TIME", help_heading = "Filters", value_parser = nanoseconds)]
    to: Option<u64>,
}

fn nanoseconds(text: &str) -> Result<u64, &'static str> {
    const UNITS: [(&str, f64); 8] = [
        ("", 1e9),
        ("s", 1e9),
        ("ms", 1e6),
        ("us", 1e3),
        ("µs", 1e3),
        ("ns", 1.0),
        ("min", 60e9),
        ("h", 3600e9),
    ];
    let text = text.trim().to_lowercase();
    let (number, unit) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
    let number = number.trim().parse().ok().filter(|number: &f64| *number >= 0.0);
    let time = number
        .zip(UNITS.iter().find(|(name, _)| *name == unit))
        .map(|(number, (_, ns))| (number * ns).round() as u64);
    time.ok_or("give seconds such as 1.5, or a number with ns, us, ms, s, min or h")
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let (path, recording) = super::open(arguments.recording.as_deref())?;
    let window = Window { from: arguments.from.unwrap_or(0), to: arguments.to.unwrap_or(u64::MAX) };
    let filter = Filter { processes: arguments.process.clone(), threads: arguments.thread.clone(), window };
    let meter = Meter::new("reading", recording.event_bytes());
    let summary = Summary::of(&recording, &filter, &|bytes| meter.advance(bytes))?;
    drop(meter);
    if arguments.json {
        return super::print_json(&summary);
    }
    let measure = summary.tree.measure(arguments.metric.as_deref())?;
    let rows = arguments.top.map(|rows| if rows == 0 { usize::MAX } else { rows });
    let mut page = Page::with_prefix("");
    let has_view = arguments.callers.is_some()
        || arguments.tree
        || arguments.calls
        || arguments.coverage
        || arguments.lines
        || arguments.threads
        || arguments.ranks
        || arguments.gpu_counters
        || arguments.unified_memory
        || arguments.metrics;
    // The pauses of the experiments make the usual totals misleading.
    if !summary.causal.is_empty() && !has_view {
        page.line(&format!("{}: {}", path.display(), summary.command));
        text::causal(&mut page, &summary.causal, rows);
        text::caveats(&mut page, &summary);
        return super::print(&page.finish());
    }
    text::heading(&mut page, &summary, &path);
    if let Some(name) = &arguments.callers {
        text::callers(
            &mut page,
            &summary.tree,
            name,
            arguments.metric.as_ref().map(|_| measure),
            arguments.min_percent,
        )?;
    } else if arguments.tree {
        text::call_tree(&mut page, &summary.tree, measure, arguments.min_percent);
    } else if arguments.calls {
        text::span_tree(&mut page, &summary, arguments.min_percent);
    } else if arguments.coverage {
        text::coverage(&mut page, &summary, rows);
    } else if arguments.lines {
        text::lines(&mut page, &summary, measure, rows);
    } else if arguments.threads {
        text::threads(&mut page, &summary, rows);
    } else if arguments.ranks {
        text::ranks(&mut page, &summary, rows);
    } else if arguments.gpu_counters {
        text::gpu_counters(&mut page, &summary, rows);
    } else if arguments.unified_memory {
        text::unified_memory(&mut page, &summary, rows);
    } else if arguments.metrics {
        text::metrics(&mut page, &summary, rows);
    } else {
        text::overview(&mut page, &summary, rows);
    }
    text::footing(&mut page, &summary);
    super::print(&page.finish())
}
