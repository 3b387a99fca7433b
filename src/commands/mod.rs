//! The subcommands, each in a module of its name, and what they share.

mod avail;
mod causal;
mod closing;
mod diff;
mod export;
mod import;
mod install;
mod options;
mod output;
mod progress;
mod query;
mod record;
mod report;
mod rocprof_sys;
mod view;
mod whatif;

use clap::Parser;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use taut_recording::{Error, Recording};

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

/// Does what this process's arguments ask.
pub fn run() -> anyhow::Result<()> {
    if let Some(result) = taut_rocprof_sys::run_if_named(&rocprof_sys::Taut) {
        return result;
    }
    match Command::parse() {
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

pub fn exit_status(error: &anyhow::Error) -> u8 {
    if error.is::<diff::Regression>() {
        diff::Regression::STATUS
    } else {
        options::launch::failure_status(error)
    }
}

/// Opens the recording at `path`, or else the newest recording in this folder, and aligns its clocks.
fn open(path: Option<&Path>) -> Result<(PathBuf, Recording), Error> {
    let path = match path {
        Some(path) => path.into(),
        None => taut_recording::newest_in(".".as_ref())?.file_name().unwrap_or_default().into(),
    };
    let mut recording = Recording::open(PathBuf::as_path(&path))?;
    taut_analysis::align_clocks(&mut recording)?;
    Ok((path, recording))
}

fn print(text: &str) -> anyhow::Result<()> {
    Ok(io::stdout().write_all(text.as_bytes())?)
}

fn print_json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    let mut output = BufWriter::new(io::stdout().lock());
    serde_json::to_writer_pretty(&mut output, value).map_err(io::Error::from)?;
    writeln!(output)?;
    Ok(output.flush()?)
}

fn warn(caveats: &[String]) -> anyhow::Result<()> {
    Ok(caveats.iter().try_for_each(|caveat| {
        writeln!(
            io::stderr(),
            "taut: warning: {}",
            taut_formats::printable(&taut_recording::mask_text(caveat))
        )
    })?)
}
