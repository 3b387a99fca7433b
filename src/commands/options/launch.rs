//! Running a program, for `taut record` and `taut causal`.

use super::gpu_counters;
use crate::commands::progress::Meter;
use crate::text;
use std::ffi::OsString;
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use taut_collector::{Causal, Config, Error, Finished, Options, Stage, Tracing, settings};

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
    pub enable: Vec<String>,
    /// Components to leave out
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    disable: Vec<String>,
    /// Change a component's setting
    #[arg(long, value_name = "KEY=VALUE")]
    pub set: Vec<String>,
    /// The file of settings [default: $TAUT_CONFIG, or ~/.config/taut/config.toml]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Go on until every process that the program started has ended, as for one that detaches
    #[arg(long)]
    wait_for_descendants: bool,
    /// Print only losses and warnings at the end
    #[arg(short, long)]
    pub quiet: bool,
    /// The program and its arguments
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

impl Launch {
    pub fn options(self) -> Result<Options, Error> {
        let mut config = Config::default();
        for (names, is_on) in [(&self.enable, true), (&self.disable, false)] {
            names
                .iter()
                .filter(|name| !name.trim().is_empty())
                .try_for_each(|name| config.choose(name, is_on))?;
        }
        self.set.iter().try_for_each(|assignment| config.set(assignment))?;
        let (surrounding, mut warnings) = settings::surrounding_config(self.config.as_deref())?;
        let mut config = config.over(surrounding);
        let assignments = Vec::from_iter(config.assignments());
        // Without this warning, nothing would show that a forgotten setting cuts every recording short.
        let cuts = |each: &&String| each.starts_with("window.delay=") || each.starts_with("window.duration=");
        let unasked = assignments.iter().filter(cuts).filter(|each| !self.set.contains(each));
        warnings
            .extend(unasked.map(|each| format!("{each} comes from a variable or from the file of settings")));
        taut_collector::check_counters(&mut config, || gpu_counters::listing(&assignments))?;
        Ok(Options {
            command: self.command,
            pids: Vec::new(),
            ends_at_enter: false,
            waits_for_descendants: self.wait_for_descendants,
            output: self.output,
            may_replace: self.force,
            may_append: false,
            runs: 1,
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
                    .set_remaining(left);
            }
        }
        _ if is_quiet => {}
        Stage::Attached { threads } => {
            say(format!("attached to {}; Ctrl-C detaches", text::counted(threads, "thread", "threads")));
        }
        Stage::Detached { path } => say(format!("{} is complete, and the program runs on", path.display())),
    })
}

/// The status that a shell would give if the program could not be run, or 2 for a mistake in the arguments.
pub fn failure_status(error: &anyhow::Error) -> u8 {
    match error.downcast_ref() {
        Some(Error::Launch { cause, .. }) if cause.kind() == ErrorKind::NotFound => 127,
        Some(Error::Launch { .. }) => 126,
        Some(Error::Usage(_)) => 2,
        _ => 1,
    }
}
