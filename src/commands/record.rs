//! `taut record`

use super::{counting, tracing, window};
use crate::progress::Meter;
use crate::text::{self, Page};
use std::ffi::OsString;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use taut_analysis::{Filter, Summary};
use taut_collector::{
    Causal, Config, Error, EventChoice, Finished, Options, Share, Stage, Tracing, settings,
};
use taut_recording::Recording;

/// A larger recording is not read back for the closing lines, so that Taut ends when the program does.
const SUMMARISED_BYTES: u64 = 8 << 20;

#[derive(clap::Args)]
#[command(mut_arg("command", |command| command.required(false).required_unless_present("pid")))]
pub struct Arguments {
    /// Watch these running processes and their children, until they end or Ctrl-C
    #[arg(short, long, value_name = "PID", value_delimiter = ',', value_parser = clap::value_parser!(u32).range(1..=1 << 22))]
    #[arg(conflicts_with_all = ["command", "traced", "counting"])]
    pid: Vec<u32>,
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
    window: window::Arguments,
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
    /// The file of settings [default: $TAUT_CONFIG, or ~/.config/taut/config.toml]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print only losses and warnings at the end
    #[arg(short, long)]
    pub quiet: bool,
    /// The program and its arguments
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Launch {
    pub fn options(self, frequency: Option<u32>) -> Result<Options, Error> {
        let mut config = Config::default();
        for (names, is_on) in [(&self.enable, true), (&self.disable, false)] {
            names
                .iter()
                .filter(|name| !name.trim().is_empty())
                .try_for_each(|name| config.choose(name, is_on))?;
        }
        self.set.iter().try_for_each(|assignment| config.set(assignment))?;
        let (surrounding, warnings) = settings::surrounding_config(self.config.as_deref())?;
        let mut config = config.over(surrounding);
        let assignments = Vec::from_iter(config.assignments());
        taut_collector::check_counters(&mut config, || counting::listing(&assignments))?;
        Ok(Options {
            command: self.command,
            pids: Vec::new(),
            output: self.output,
            may_replace: self.force,
            may_append: false,
            runs: 1,
            frequency,
            cpu_events: Vec::new(),
            trigger: None,
            tracing: Tracing::default(),
            config,
            warnings,
        })
    }
}

pub fn run_program(options: &Options, causal: Option<Causal>, is_quiet: bool) -> Result<Finished, Error> {
    let mut meter = None;
    let say = |text: String| _ = writeln!(io::stderr(), "taut: {text}");
    taut_collector::record(options, causal, |stage| match stage {
        Stage::ReadingDebugInfo { addresses_left, is_interruptible } => {
            let left = addresses_left as u64;
            if options.runs == 1 && is_interruptible {
                meter
                    .get_or_insert_with(|| Meter::new("reading source lines (Ctrl-C skips them)", left))
                    .leave(left);
            }
        }
        _ if is_quiet => {}
        Stage::Attached { threads } => {
            say(format!("attached to {}; Ctrl-C detaches", text::counted(threads, "thread", "threads")));
        }
        Stage::Detached { path } => say(format!("{} is complete, and the program runs on", path.display())),
    })
}

pub fn run(arguments: Arguments) -> anyhow::Result<()> {
    if arguments.tracing.dry_run {
        let selection = Tracing::from(arguments.tracing).selection;
        return super::print(&tracing::dry_run(&arguments.launch.command[0], &selection)?);
    }
    taut_collector::exit_like(record(arguments)?.exit)
}

/// Also prints the closing lines.
pub fn record(arguments: Arguments) -> Result<Finished, Error> {
    let (mut launch, tracing) = (arguments.launch, Tracing::from(arguments.tracing));
    let is_quiet = launch.quiet;
    launch.set.extend(arguments.freq.map(|hz| format!("sampling.freq={hz}")));
    arguments.window.translate(&mut launch.set);
    arguments.counting.translate(&mut launch.enable, &mut launch.set);
    let (pids, cpu_events, trigger) = (arguments.pid, arguments.cpu_events, arguments.sample_on);
    let finished = run_program(
        &Options { pids, cpu_events, trigger, tracing, ..launch.options(None)? },
        None,
        is_quiet,
    )?;
    let closing = match &finished.share {
        Some(share) => closing_lines_of_rank(&finished.path, share, is_quiet),
        None => closing_lines(&finished.path, is_quiet),
    };
    let closing = closing.unwrap_or_else(|error| format!("taut: {error}\n"));
    let _ = io::stderr().write_all(closing.as_bytes());
    Ok(finished)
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
