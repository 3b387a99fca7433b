//! `taut import`

use std::io::{self, Write};
use std::path::PathBuf;
use taut_recording::{Definition, Destination, Outcome, Run, SyncPoint, Writer};

#[derive(clap::Args)]
pub struct Arguments {
    /// Profiles that Coz wrote
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// The recording to write, a folder [default: the first free taut-N.rec]
    #[arg(short, long, value_name = "REC")]
    output: Option<PathBuf>,
    /// Replace the recording if it exists
    #[arg(short, long)]
    force: bool,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let read = arguments.files.iter().map(|path| taut_formats::read_coz(path));
    let experiments = read.collect::<Result<Vec<_>, _>>()?.concat();
    let mut destination = match &arguments.output {
        Some(path) => Destination::at(path, arguments.force)?,
        None => Destination::numbered()?,
    };
    let names: Vec<_> = arguments.files.iter().map(|path| path.display().to_string()).collect();
    let run = Run {
        command: format!("taut import {}", names.join(" ")),
        taut_version: env!("CARGO_PKG_VERSION").into(),
        ..Run::default()
    };
    let (count, file) =
        (experiments.len(), destination.create_part(&format!("imported-{}", std::process::id()))?.1);
    let written = Writer::new(file, run).and_then(|mut writer| {
        experiments.into_iter().for_each(|experiment| writer.note(Definition::Experiment(experiment)));
        writer.note(Definition::Outcome(Outcome::default()));
        writer.finish(SyncPoint::default())
    });
    let path = destination.folder().display().to_string();
    written
        .and_then(|()| destination.keep())
        .map_err(|cause| anyhow::anyhow!("cannot write {path}: {cause}"))?;
    Ok(writeln!(io::stderr(), "taut: imported {count} experiments; see them with `taut report {path}`")?)
}
