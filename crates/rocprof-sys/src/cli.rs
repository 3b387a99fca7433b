//! What the stand-in needs from the `taut` command.

use std::ffi::OsString;
use std::path::Path;
use taut_collector::{CounterListing, Finished};
use taut_formats::export::{self, Format, Request};

/// Runs a command line that has been parsed, and prints its closing lines.
pub type Recorder = Box<dyn FnOnce() -> anyhow::Result<Finished>>;

/// The `taut` command implements this trait, so that this crate need not depend on it.
pub trait Cli {
    /// Parses a command line that starts with `taut record` or `taut causal`. The error says what is wrong with it.
    fn parse(&self, words: Vec<OsString>) -> Result<Recorder, String>;

    /// Writes an export as `taut export --force` does.
    fn export(&self, request: &Request, format: &Format, path: &Path) -> Result<(), export::Error>;

    /// The hardware counters of this machine's GPUs.
    fn gpu_counters(&self) -> CounterListing;

    fn warn(&self, warnings: &[String]) -> anyhow::Result<()>;
}
