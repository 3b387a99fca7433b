//! The `taut` command: arguments and terminal output. The work is done in `crates/`.

mod commands;
mod director;
mod files;
mod page;
mod progress;
mod rocprof_sys;
mod text;

use clap::Parser;
use commands::{avail, causal, diff, export, import, install, query, record, report, view, whatif};
use std::io::{self, Write};
use std::process::ExitCode;

/// A profiler for parallel CPU and GPU programs. Start with `taut record -- CMD`, then `taut report`.
#[derive(Parser)]
#[command(name = "taut", version)]
enum Command {
    /// Run a program and record where its time goes
    Record(Box<record::Arguments>),
    /// Show where the time went
    Report(report::Arguments),
    /// Look at a recording in a browser: its timeline, flame graph and tables
    View(view::Arguments),
    /// Predict what speeding something up would gain, by replaying a recording
    Whatif(whatif::Arguments),
    /// Find which code is worth speeding up, by making it seem faster as the program runs
    Causal(causal::Arguments),
    /// Rank what changed between two recordings
    Diff(diff::Arguments),
    /// Ask a recording a question in SQL
    Query(query::Arguments),
    /// Write a recording in another tool's format
    Export(export::Arguments),
    /// Make a recording from another tool's files
    Import(import::Arguments),
    /// List the data sources, their metrics and settings, and whether each works here
    Avail(avail::Arguments),
    /// Write the header, the Fortran module, the manual and completions, and on request rocprof-sys's commands
    Install(install::Arguments),
}

fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Record(arguments) => record::run(*arguments),
        Command::Report(arguments) => report::run(&arguments),
        Command::View(arguments) => view::run(&arguments),
        Command::Whatif(arguments) => whatif::run(&arguments),
        Command::Diff(arguments) => diff::run(&arguments),
        Command::Query(arguments) => query::run(&arguments),
        Command::Export(arguments) => export::run(&arguments),
        Command::Causal(arguments) => causal::run(arguments),
        Command::Import(arguments) => import::run(&arguments),
        Command::Avail(arguments) => avail::run(&arguments),
        Command::Install(arguments) => install::run(&arguments),
    }
}

fn main() -> ExitCode {
    let result = rocprof_sys::run_if_named().unwrap_or_else(|| run(Command::parse()));
    let Err(error) = result else { return ExitCode::SUCCESS };
    // The reader has seen enough, as with `taut report | head`.
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    for line in taut_recording::mask_text(&error.to_string()).lines() {
        let _ = writeln!(io::stderr(), "taut: {}", taut_formats::printable(line));
    }
    if error.is::<diff::Regression>() {
        diff::Regression::STATUS
    } else {
        commands::options::launch::failure_status(&error)
    }
    .into()
}
