//! One module for each subcommand.

pub mod avail;
mod avail_gpu;
pub mod causal;
pub mod diff;
pub mod export;
pub mod import;
pub mod install;
pub mod options;
mod output;
pub mod query;
pub mod record;
pub mod report;
pub mod view;
pub mod whatif;

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use taut_recording::{Error, Recording};

/// With no name given, the recording in this folder that was written last.
pub fn open(path: Option<&Path>) -> Result<(PathBuf, Recording), Error> {
    let path = match path {
        Some(path) => path.into(),
        None => taut_recording::newest_in(".".as_ref())?.file_name().unwrap_or_default().into(),
    };
    let mut recording = Recording::open(PathBuf::as_path(&path))?;
    taut_analysis::align_clocks(&mut recording)?;
    Ok((path, recording))
}

pub fn print(text: &str) -> anyhow::Result<()> {
    Ok(io::stdout().write_all(text.as_bytes())?)
}

fn print_json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    let mut output = BufWriter::new(io::stdout().lock());
    serde_json::to_writer_pretty(&mut output, value).map_err(io::Error::from)?;
    writeln!(output)?;
    Ok(output.flush()?)
}

pub fn warn(caveats: &[String]) -> anyhow::Result<()> {
    Ok(caveats.iter().try_for_each(|caveat| {
        writeln!(
            io::stderr(),
            "taut: warning: {}",
            taut_formats::printable(&taut_recording::mask_text(caveat))
        )
    })?)
}
