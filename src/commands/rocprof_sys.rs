//! Taut's own commands, as the stand-in for ROCm Systems Profiler calls them.

use super::{Command, causal, export, options, record};
use clap::Parser;
use std::ffi::OsString;
use std::path::Path;
use taut_collector::CounterListing;
use taut_formats::export::{Error, Format, Request};
use taut_rocprof_sys::{Cli, Recorder};

pub struct Taut;

impl Cli for Taut {
    fn parse(&self, words: Vec<OsString>) -> Result<Recorder, String> {
        match Command::try_parse_from(words) {
            Ok(Command::Record(arguments)) => Ok(Box::new(|| Ok(record::record(*arguments)?))),
            Ok(Command::Causal(arguments)) => Ok(Box::new(|| causal::experiment(arguments))),
            Ok(_) => Err("it records nothing".into()),
            Err(error) => {
                let text = error.render().to_string();
                Err(text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default().into())
            }
        }
    }

    fn export(&self, request: &Request, format: &Format, path: &Path) -> Result<(), Error> {
        export::export(request, format, path, None).map(drop)
    }

    fn gpu_counters(&self) -> CounterListing {
        options::gpu_counters::listing(&[])
    }

    fn warn(&self, warnings: &[String]) -> anyhow::Result<()> {
        super::warn(warnings)
    }
}
