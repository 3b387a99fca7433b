//! `taut causal`

mod chooser;

use super::options::launch::{Launch, run_program};
use super::options::percentage;
use crate::text::{self, Printer};
use anyhow::ensure;
use chooser::CandidateChooser;
use regex::Regex;
use std::io::{self, Write};
use taut_analysis::Summary;
use taut_analysis::causal::TargetScope;
use taut_collector::{Causal, Error, Finished};
use taut_recording::{Exit, Recording};

const END_TO_END_REPEATS: usize = 3;
const MAX_DEFAULT_RUNS: usize = 41;
const CLOSING_CURVES: usize = 3;

#[derive(clap::Args)]
pub struct Arguments {
    /// Try the functions whose demangled name has this pattern [default: those with 2% of the CPU time]
    #[arg(long, value_name = "REGEX", help_heading = "Targets")]
    function: Vec<Regex>,
    /// Try source lines and not functions
    #[arg(long, help_heading = "Targets")]
    lines: bool,
    /// Only code whose FILE:LINE has this pattern
    #[arg(long, value_name = "REGEX", help_heading = "Targets")]
    source: Vec<Regex>,
    /// Only code in the binaries whose path has this pattern
    #[arg(long, value_name = "REGEX", help_heading = "Targets")]
    binary: Vec<Regex>,
    /// Leave these functions out
    #[arg(long, value_name = "REGEX", help_heading = "Targets")]
    exclude_function: Vec<Regex>,
    /// Leave these source files and lines out
    #[arg(long, value_name = "REGEX", help_heading = "Targets")]
    exclude_source: Vec<Regex>,
    /// Leave these binaries out
    #[arg(long, value_name = "REGEX", help_heading = "Targets")]
    exclude_binary: Vec<Regex>,
    /// How much less time the code seems to take, in percent. The baseline, 0, is always run
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "10,20,30,50,75", value_parser = percent)]
    speedups: Vec<u32>,
    /// Count each start of this region, GPU call or kernel as progress
    #[arg(long, value_name = "SPAN")]
    progress: Option<String>,
    /// Time whole runs, for a program with no progress point. The program is run many times
    #[arg(long, conflicts_with = "progress")]
    end_to_end: bool,
    /// How many times to run the program [default: 1, or with --end-to-end up to 41]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..))]
    runs: Option<u32>,
    /// Add to the experiments in the recording, if it exists
    #[arg(long, conflicts_with = "force", requires = "output")]
    append: bool,
    #[command(flatten)]
    launch: Launch,
}

fn percent(text: &str) -> Result<u32, &'static str> {
    percentage(text)
        .filter(|&number| number <= 100)
        .ok_or("give whole percentages from 0 to 100, such as 0,25,50")
}

pub fn run(arguments: Arguments) -> anyhow::Result<()> {
    taut_collector::exit_like(experiment(arguments)?.exit)
}

/// Runs the experiments, and prints the closing lines.
pub fn experiment(arguments: Arguments) -> anyhow::Result<Finished> {
    let mut speedups = Vec::from_iter(arguments.speedups.into_iter().filter(|&speedup| speedup > 0));
    speedups.sort_unstable();
    speedups.dedup();
    ensure!(!speedups.is_empty(), Error::Usage("--speedups needs one above 0, such as 0,25,50".into()));
    let default_runs = match speedups.len() * arguments.function.len() {
        _ if !arguments.end_to_end => 1,
        0 => MAX_DEFAULT_RUNS,
        cells => (1 + 2 * END_TO_END_REPEATS * cells).min(MAX_DEFAULT_RUNS),
    };
    let scope = TargetScope {
        by_line: arguments.lines,
        functions: arguments.function,
        binaries: arguments.binary,
        sources: arguments.source,
        excluded_functions: arguments.exclude_function,
        excluded_binaries: arguments.exclude_binary,
        excluded_sources: arguments.exclude_source,
    };
    let (mut chooser, is_quiet) =
        (CandidateChooser::new(scope, &speedups, arguments.progress.clone()), arguments.launch.quiet);
    let mut options = arguments.launch.options()?;
    (options.runs, options.may_append) = (arguments.runs.unwrap_or(default_runs as u32), arguments.append);
    if options.runs > 1 && !is_quiet {
        writeln!(
            io::stderr(),
            "taut: running the program {} times; Ctrl-C stops, and keeps what is done",
            options.runs
        )?;
    }
    let causal = Causal {
        director: &mut chooser,
        is_end_to_end: arguments.end_to_end,
        progress_span: arguments.progress,
    };
    let finished = run_program(&options, Some(causal), is_quiet)?;

    let (summary, mut out) =
        (Summary::without_events(&Recording::open(&finished.path)?), Printer::with_prefix("taut: "));
    if !is_quiet && !summary.causal.is_empty() {
        text::causal_findings(&mut out, &summary.causal, CLOSING_CURVES);
        out.line(&format!("recorded; see the curves with `taut report {}`", finished.path.display()));
    }
    text::caveats(&mut out, &summary);
    let _ = io::stderr().write_all(out.finish().as_bytes());
    let has_failed_alone = chooser.has_unmatched_pattern && finished.exit == Exit::Status(0);
    Ok(Finished { exit: if has_failed_alone { Exit::Status(2) } else { finished.exit }, ..finished })
}
