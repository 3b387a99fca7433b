//! `taut record`

use super::{counting, tracing};
use crate::progress::Meter;
use crate::text::{self, Page};
use std::ffi::OsString;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use taut_analysis::{Filter, Summary};
use taut_collector::{Causal, Config, Error, EventChoice, Finished, Options, Share, Stage, Tracing};
use taut_recording::Recording;

/// A larger recording is not read back for the closing lines, so that Taut ends when the program does.
const SUMMARISED_BYTES: u64 = 8 << 20;
const DEFAULT_HZ: u32 = 1000;

#[derive(clap::Args)]
pub struct Arguments {
    /// Samples for each second of a thread's CPU time [default: 1000, and in Python the kernel's tick]
    #[arg(long, value_name = "HZ", value_parser = clap::value_parser!(u32).range(1..=20_000))]
    freq: Option<u32>,
    /// CPU events to count and charge to functions, each NAME[:PERIOD] or rHEX[:PERIOD]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    cpu_events: Vec<EventChoice>,
    /// Sample on this CPU event in place of the clock
    #[arg(long, value_name = "EVENT[:PERIOD]")]
    sample_on: Option<EventChoice>,
    #[command(flatten)]
    launch: Launch,
    #[command(flatten)]
    tracing: tracing::Arguments,
    #[command(flatten)]
    counting: counting::Arguments,
}

/// What every subcommand that runs a program takes.
#[derive(clap::Args)]
pub struct Launch {
    /// The recording to write, a folder [default: the first free taut-N.rec]
    #[arg(short, long, value_name = "REC")]
    output: Option<PathBuf>,
    /// Replace the recording if it exists
    #[arg(short, long)]
    force: bool,
    /// Components to add, or that must work or be reported; `taut avail` lists them
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    enable: Vec<String>,
    /// Components to leave out
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    disable: Vec<String>,
    /// Change a component's setting
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Print only losses and warnings at the end
    #[arg(short, long)]
    pub quiet: bool,
    /// The program and its arguments
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Launch {
    pub fn options(self, frequency: u32) -> Result<Options, Error> {
        let mut config = Config::default();
        for (names, is_on) in [(&self.enable, true), (&self.disable, false)] {
            names
                .iter()
                .filter(|name| !name.trim().is_empty())
                .try_for_each(|name| config.choose(name, is_on))?;
        }
        self.set.iter().try_for_each(|assignment| config.set(assignment))?;
        taut_collector::check_counters(&mut config, || counting::listing(&self.set))?;
        Ok(Options {
            command: self.command,
            output: self.output,
            may_replace: self.force,
            may_append: false,
            runs: 1,
            frequency,
            cpu_events: Vec::new(),
            trigger: None,
            tracing: Tracing::default(),
            config,
        })
    }
}

pub fn run_program(options: &Options, causal: Option<Causal>) -> Result<Finished, Error> {
    let mut meter = None;
    taut_collector::record(options, causal, |Stage::ReadingDebugInfo { addresses_left }| {
        let left = addresses_left as u64;
        if options.runs == 1 {
            meter
                .get_or_insert_with(|| Meter::new("reading source lines (Ctrl-C skips them)", left))
                .leave(left);
        }
    })
}

pub fn run(mut arguments: Arguments) -> anyhow::Result<()> {
    let (is_quiet, is_dry_run, tracing) =
        (arguments.launch.quiet, arguments.tracing.dry_run, Tracing::from(arguments.tracing));
    if is_dry_run {
        return super::print(&tracing::dry_run(&arguments.launch.command[0], &tracing.selection)?);
    }
    if arguments.freq.is_some() {
        arguments.launch.set.insert(0, "python.full-rate=1".into());
    }
    arguments.counting.translate(&mut arguments.launch.enable, &mut arguments.launch.set);
    let options = arguments.launch.options(arguments.freq.unwrap_or(DEFAULT_HZ))?;
    let finished = run_program(
        &Options { cpu_events: arguments.cpu_events, trigger: arguments.sample_on, tracing, ..options },
        None,
    )?;
    let closing = match &finished.share {
        Some(share) => closing_lines_of_rank(&finished.path, share, is_quiet),
        None => closing_lines(&finished.path, is_quiet),
    };
    let closing = closing.unwrap_or_else(|error| format!("taut: {error}\n"));
    let _ = io::stderr().write_all(closing.as_bytes());
    taut_collector::exit_like(finished.exit)
}

fn closing_lines(path: &Path, is_quiet: bool) -> anyhow::Result<String> {
    let recording = Recording::open(path)?;
    let summary = match !is_quiet && recording.untallied_bytes() <= SUMMARISED_BYTES {
        true => Summary::of(&recording, &Filter::default(), &|_| ())?,
        false => Summary::without_events(&recording),
    };
    let mut page = Page::with_prefix("taut: ");
    if !is_quiet {
        text::brief(&mut page, &summary, path);
    }
    text::caveats(&mut page, &summary);
    Ok(page.finish())
}

/// The other ranks may still be writing, and a thousand must not all say the same.
fn closing_lines_of_rank(path: &Path, share: &Share, is_quiet: bool) -> anyhow::Result<String> {
    let mut page = Page::with_prefix("taut: ");
    if share.speaks_for_job {
        let own = Recording::open(&share.part)?;
        if !is_quiet {
            page.line(&format!(
                "recorded a job of {} ranks; see it with `taut report {}`",
                share.ranks,
                path.display()
            ));
        }
        let mut summary = Summary::without_events(&own);
        summary.warnings = own.warnings();
        text::caveats(&mut page, &summary);
    }
    Ok(page.finish())
}

/// As a shell's where the program could not be run, and 2 for a mistake in the arguments.
pub fn failure_status(error: &anyhow::Error) -> u8 {
    match error.downcast_ref() {
        Some(Error::Launch { cause, .. }) if cause.kind() == ErrorKind::NotFound => 127,
        Some(Error::Launch { .. }) => 126,
        Some(Error::Usage(_)) => 2,
        _ => 1,
    }
}
