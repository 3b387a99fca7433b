//! `taut export`

use crate::progress::Meter;
use anyhow::{anyhow, bail};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};
use taut_formats::{Error, FORMATS, Format, Request, printable};

#[derive(clap::Args)]
pub struct Arguments {
    /// The recording [default: the newest *.rec in this folder]
    #[arg(value_name = "REC")]
    recording: Option<PathBuf>,
    #[arg(long, ignore_case = true, value_parser = formats())]
    format: &'static Format,
    /// The file to write, or - for standard output
    #[arg(short, long, value_name = "PATH")]
    output: PathBuf,
    /// Replace the file if it exists
    #[arg(short, long)]
    force: bool,
    /// The weight of folded stacks: cpu, blocked, gpu, or a recorded CPU event [default: what was sampled]
    #[arg(long, value_name = "NAME")]
    metric: Option<String>,
}

fn formats() -> impl TypedValueParser<Value = &'static Format> {
    let names = FORMATS.iter().map(|format| PossibleValue::new(format.name).help(format.summary));
    let find = |name: String| FORMATS.iter().find(|format| format.name.eq_ignore_ascii_case(&name));
    PossibleValuesParser::new(names).map(move |name| find(name).expect("only listed names get here"))
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let (path, (_, recording)) = (&arguments.output, super::open(arguments.recording.as_deref())?);
    if path.is_file() && !arguments.force {
        bail!("{} exists. Choose another name with -o, or replace it with --force", path.display());
    }
    if path == Path::new("-") && arguments.format.is_binary && io::stdout().is_terminal() {
        bail!("the format {} is not text. Name a file with -o", arguments.format.name);
    }
    let meter = Meter::new("exporting", recording.event_bytes() * arguments.format.passes);
    let request = Request {
        recording: &recording,
        metric: arguments.metric.as_deref(),
        progress: &|bytes| meter.advance(bytes),
    };
    let written = write_to(path, |file| {
        let mut output = BufWriter::new(file);
        (arguments.format.write)(&request, &mut output)?;
        Ok(output.flush()?)
    });
    drop(meter);
    written.map_err(|error| match error {
        Error::Write(cause) if cause.kind() == io::ErrorKind::BrokenPipe => cause.into(),
        Error::Write(cause) => {
            anyhow!("cannot write {}: {cause}. Choose another place with -o", path.display())
        }
        other => other.into(),
    })?;
    for caveat in taut_formats::caveats(&recording) {
        writeln!(io::stderr(), "taut: warning: {}", printable(&caveat))?;
    }
    Ok(())
}

/// A file appears whole or not at all.
fn write_to(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<(), Error>) -> Result<(), Error> {
    if path == Path::new("-") {
        return write(&mut io::stdout().lock());
    }
    // A pipe or a device must not be replaced.
    if path.exists() && !path.is_file() {
        return write(&mut File::options().write(true).open(path)?);
    }
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let create = |partial: &Path| File::create_new(partial);
    let mut file =
        tempfile::Builder::new().prefix(".taut-export").make_in(path.parent().unwrap_or(&path), create)?;
    write(file.as_file_mut())?;
    file.persist(&path).map_err(io::Error::from)?;
    Ok(())
}
