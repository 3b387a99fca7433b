//! Groups of options that several subcommands take, or that would crowd a subcommand's module.

pub mod cut;
pub mod gpu_counters;
pub mod launch;
pub mod tracing;
pub mod window;

use taut_collector::typed::nanoseconds;
use taut_recording::{Recording, Window};

/// A window of time in a recording.
#[derive(clap::Args)]
pub struct WindowArguments {
    /// Only from this time since the start, such as 1.5 or 300ms
    #[arg(long, value_name = "TIME", value_parser = nanoseconds)]
    from: Option<u64>,
    /// Only up to this time
    #[arg(long, value_name = "TIME", value_parser = nanoseconds)]
    to: Option<u64>,
    /// Only from the first start of the regions or spans with this name to their last end
    #[arg(long, value_name = "NAME", conflicts_with_all = ["from", "to"])]
    during: Option<String>,
}

impl WindowArguments {
    pub fn window(&self, recording: &Recording) -> anyhow::Result<Window> {
        Ok(match &self.during {
            Some(name) => taut_analysis::window_of_spans(recording, name)?,
            None => Window { from: self.from.unwrap_or(0), to: self.to.unwrap_or(u64::MAX) },
        })
    }
}

/// Parses a percentage, with or without the percent sign.
pub fn percentage<T: std::str::FromStr>(text: &str) -> Option<T> {
    text.trim().trim_end_matches('%').trim().parse().ok()
}
