//! Groups of options that several subcommands take, or that would crowd one.

pub mod counting;
pub mod cut;
pub mod launch;
pub mod tracing;
pub mod window;

use taut_collector::typed::nanoseconds;
use taut_recording::{Recording, Window};

/// A stretch of a recording.
#[derive(clap::Args)]
pub struct Stretch {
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

impl Stretch {
    pub fn window(&self, recording: &Recording) -> anyhow::Result<Window> {
        Ok(match &self.during {
            Some(name) => taut_analysis::time_of(recording, name)?,
            None => Window { from: self.from.unwrap_or(0), to: self.to.unwrap_or(u64::MAX) },
        })
    }
}

/// With or without its sign.
pub fn percentage<T: std::str::FromStr>(text: &str) -> Option<T> {
    text.trim().trim_end_matches('%').trim().parse().ok()
}
