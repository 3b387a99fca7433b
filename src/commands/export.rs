//! `taut export`

use super::output::{self, Output};
use super::progress::Meter;
use anyhow::bail;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};
use taut_formats::export::{Contents, Cut, Error, FORMATS, Format, Request, Writer};

#[derive(clap::Args)]
pub struct Arguments {
    /// The recording [default: the newest *.rec in this folder]
    #[arg(value_name = "REC")]
    recording: Option<PathBuf>,
    #[arg(long, ignore_case = true, value_parser = formats())]
    format: &'static Format,
    /// The file or folder to write, or - for standard output
    #[arg(short, long, value_name = "PATH")]
    output: PathBuf,
    /// Replace it if it exists
    #[arg(short, long)]
    force: bool,
    /// The weight in folded, pprof and hatchet: cpu, blocked, gpu, or a recorded CPU event [default: in folded what was sampled, in pprof cpu, in hatchet spans]
    #[arg(long, value_name = "NAME")]
    metric: Option<String>,
    /// In CTF, give GPU events the names that rocprofiler's plugin does
    #[arg(long)]
    rocprof_names: bool,
    #[command(flatten)]
    cut: super::options::cut::Arguments,
    /// Leave out the shortest events until it fits this size, such as 100M
    #[arg(long, value_name = "SIZE", value_parser = taut_collector::typed::bytes)]
    max_size: Option<u64>,
}

fn formats() -> impl TypedValueParser<Value = &'static Format> {
    let names = FORMATS.iter().map(|format| PossibleValue::new(format.name).help(format.summary));
    PossibleValuesParser::new(names).map(|name| Format::named(&name).expect("only listed names get here"))
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let (_, recording) = super::open(arguments.recording.as_deref())?;
    let (path, format, cut) = (&arguments.output, arguments.format, arguments.cut.cut(&recording)?);
    let is_own = if let Writer::Folder(_, is_own) = format.writer { Some(is_own) } else { None };
    output::check_free(path, arguments.force, is_own)?;
    if path == Path::new("-") && !matches!(format.writer, Writer::Text(_)) && io::stdout().is_terminal() {
        bail!("the format {} is not text. Name a file with -o", format.name);
    }
    if format.contents == Contents::Totals && (cut != Cut::default() || arguments.max_size.is_some()) {
        bail!(
            "the format {} holds results of the whole run, which cannot be cut. Leave out the cuts",
            format.name
        );
    }
    for (option, is_given) in
        [("--rocprof-names", arguments.rocprof_names), ("--metric", arguments.metric.is_some())]
    {
        if is_given && !format.own_options.contains(&option) {
            let takers = FORMATS.iter().filter(|format| format.own_options.contains(&option));
            let names = Vec::from_iter(takers.map(|format| format.name));
            bail!("{option} is for --format {}. Leave it out", names.join(" or "));
        }
    }
    let meter = Meter::new("exporting", recording.event_bytes());
    let progress = |bytes| meter.advance(bytes);
    let request = Request {
        metric: arguments.metric.as_deref(),
        has_rocprof_names: arguments.rocprof_names,
        ..Request::new(&recording, cut, &progress)?
    };
    let caveats = export(&request, format, path, arguments.max_size);
    drop(meter);
    super::warn(&caveats.map_err(|error| match error {
        Error::Write(cause) => output::cannot_write(path, cause),
        other => other.into(),
    })?)
}

/// Writes the export, and returns its caveats.
pub fn export(
    request: &Request,
    format: &Format,
    path: &Path,
    max_bytes: Option<u64>,
) -> Result<Vec<String>, Error> {
    if let (Writer::Text(write) | Writer::Binary(write), None, true) =
        (&format.writer, max_bytes, output::is_stream(path))
    {
        buffered(output::open_stream(path)?, |stream| write(request, stream))?;
        return Ok(request.caveats());
    }
    let output = Output::at(path)?;
    let write = |request: &Request| {
        let temporary = output.clear_temporary()?;
        match format.writer {
            Writer::Text(write) | Writer::Binary(write) => {
                buffered(File::create_new(temporary)?, |file| write(request, file))
            }
            Writer::File(write) => write(request, &temporary),
            Writer::Folder(write, _) => {
                std::fs::create_dir(&temporary).map_err(Into::into).and_then(|()| write(request, &temporary))
            }
        }?;
        Ok(output.bytes()?)
    };
    let caveats = match max_bytes {
        Some(max_bytes) => taut_formats::export::fit(request, format, max_bytes, write)?.caveats(),
        None => write(request).map(|_| request.caveats())?,
    };
    output.keep()?;
    Ok(caveats)
}

fn buffered(
    output: impl Write,
    write: impl FnOnce(&mut dyn Write) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut output = BufWriter::new(output);
    write(&mut output)?;
    Ok(output.flush()?)
}
