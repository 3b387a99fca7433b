//! `taut import`

use crate::text::{Printer, counted};
use std::io::{self, Write};
use std::path::PathBuf;
use taut_formats::import::{Import, format_names};
use taut_recording::{Destination, Run, command_line};

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(value_name = "FILE", required = true, help = format!("{}; each may be gzipped", format_names("or")))]
    files: Vec<PathBuf>,
    /// The recording to write, a folder [default: the first free taut-N.rec]
    #[arg(short, long, value_name = "REC")]
    output: Option<PathBuf>,
    /// Replace the recording if it exists
    #[arg(short, long)]
    force: bool,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let import = Import::read(&arguments.files)?;
    let mut destination = match &arguments.output {
        Some(path) => Destination::at(path, arguments.force)?,
        None => Destination::numbered()?,
    };
    let names: Vec<_> = arguments.files.iter().map(|path| path.as_os_str().as_encoded_bytes()).collect();
    let run = Run {
        command: format!("taut import {}", command_line(names.into_iter())),
        taut_version: env!("CARGO_PKG_VERSION").into(),
        ..Run::default()
    };
    let (mut out, path) = (Printer::with_prefix("taut: "), destination.folder().display().to_string());
    let contents: Vec<_> =
        import.contents().into_iter().map(|(count, one, many)| counted(count, one, many)).collect();
    out.line(&format!("imported {}; see them with `taut report {path}`", contents.join(", ")));
    import.warnings().iter().for_each(|warning| out.line(&format!("warning: {warning}")));
    let create = |number| {
        let created = destination.create_part(&format!("imported-{}-{number}", std::process::id()));
        created.map(|(_, file)| file).map_err(io::Error::other)
    };
    let written = import.write(&run, create).and_then(|()| destination.keep());
    written.map_err(|cause| anyhow::anyhow!("cannot write {path}: {cause}"))?;
    Ok(io::stderr().write_all(out.finish().as_bytes())?)
}
