//! `taut record`

use super::closing::{closing_lines, closing_lines_of_rank};
use super::options::launch::{Launch, run_program};
use super::options::{gpu_counters, tracing, window};
use std::io::{self, Write};
use taut_collector::{Error, EventChoice, Finished, Options, Tracing};

#[derive(clap::Args)]
#[command(mut_arg("command", |command| command.required(false).required_unless_present("pid")))]
pub struct Arguments {
    /// Watch these running processes and their children, until they end or Ctrl-C
    #[arg(short, long, value_name = "PID", value_delimiter = ',', value_parser = clap::value_parser!(u32).range(1..=1 << 22))]
    #[arg(conflicts_with_all = ["command", "traced", "counters"])]
    pid: Vec<u32>,
    /// Also detach at ENTER
    #[arg(long, requires = "pid")]
    until_enter: bool,
    /// Samples for each second of a thread's CPU time [default: 1000, and in Python the kernel's tick]
    #[arg(long, value_name = "HZ", value_parser = clap::value_parser!(u32).range(1..=20_000))]
    freq: Option<u32>,
    /// CPU events to count and charge to functions, each NAME[:PERIOD] or rHEX[:PERIOD]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    cpu_events: Vec<EventChoice>,
    /// Sample on this CPU event in place of the clock
    #[arg(long, value_name = "EVENT[:PERIOD]")]
    sample_on: Option<EventChoice>,
    /// Also sample the host's heap, to see which lines hold the memory
    #[arg(long, conflicts_with = "pid")]
    memory: bool,
    #[command(flatten)]
    launch: Launch,
    #[command(flatten)]
    window: window::Arguments,
    #[command(flatten)]
    tracing: tracing::Arguments,
    #[command(flatten)]
    gpu_counters: gpu_counters::Arguments,
}

pub fn run(arguments: Arguments) -> anyhow::Result<()> {
    if arguments.tracing.dry_run {
        let selection = Tracing::from(arguments.tracing).selection;
        return super::print(&tracing::dry_run(&arguments.launch.command[0], &selection)?);
    }
    taut_collector::exit_like(record(arguments)?.exit)
}

/// Makes the recording, and prints the closing lines.
pub fn record(arguments: Arguments) -> Result<Finished, Error> {
    let (mut launch, tracing) = (arguments.launch, Tracing::from(arguments.tracing));
    let is_quiet = launch.quiet;
    launch.set.extend(arguments.freq.map(|hz| format!("sampling.freq={hz}")));
    launch.enable.extend(arguments.memory.then(|| "heap".into()));
    arguments.window.translate(&mut launch.set);
    arguments.gpu_counters.translate(&mut launch.enable, &mut launch.set);
    let (pids, cpu_events, trigger) = (arguments.pid, arguments.cpu_events, arguments.sample_on);
    let mut finished = run_program(
        &Options {
            pids,
            cpu_events,
            trigger,
            tracing,
            ends_at_enter: arguments.until_enter,
            ..launch.options()?
        },
        None,
        is_quiet,
    )?;
    if let Some(share) = &mut finished.share {
        // The folder may have been renamed.
        share.part = finished.path.join(share.part.file_name().unwrap_or_default());
    }
    let closing = match &finished.share {
        _ if is_lost(&finished) => Ok(format!(
            "taut: the recording is lost: {} was deleted while the program ran. Record into a folder that stays\n",
            finished.path.display()
        )),
        Some(share) => closing_lines_of_rank(&finished.path, share, is_quiet),
        None => closing_lines(&finished.path, is_quiet),
    };
    let closing = closing.unwrap_or_else(|error| format!("taut: {error}\n"));
    let _ = io::stderr().write_all(closing.as_bytes());
    Ok(finished)
}

fn is_lost(finished: &Finished) -> bool {
    match &finished.share {
        Some(share) => !share.part.exists(),
        None => taut_recording::parts_in(&finished.path).is_ok_and(|parts| parts.is_empty()),
    }
}
