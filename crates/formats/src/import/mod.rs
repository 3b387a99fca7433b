//! Making a recording from other tools' files, each recognised by its content.
//!
//! A format is a module with a `FORMAT` constant, and one line in `FORMATS`. Its reader fills the model in `model.rs`,
//! which is then written as a recording. Detection, the help and the error messages follow from the registry.

// What the formats share.
mod csv_table;
mod format;
mod model;
mod rocprof;
mod write;

// The formats.
mod coz;
mod rocprof_csv;
mod rocprof_json;
mod svm_log;

use format::{Format, Input, Problem};
use model::Imported;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use taut_recording::Run;

/// The first format that recognises a file reads it, so the formats with the surest signs come first.
static FORMATS: &[Format] = &[rocprof_json::FORMAT, svm_log::FORMAT, rocprof_csv::FORMAT, coz::FORMAT];

/// A file is held in memory.
const MAX_BYTES: u64 = 4 << 30;
const GZIP: [u8; 2] = [0x1f, 0x8b];

#[derive(Debug, thiserror::Error)]
#[error("{}{}: {problem}", path.display(), line.map(|line| format!(", line {line}")).unwrap_or_default())]
pub struct ImportError {
    path: PathBuf,
    line: Option<u64>,
    problem: String,
}

/// The contents of some files, ready to be written as a recording.
pub struct Import(Imported);

/// The names of all formats, with `conjunction` before the last.
pub fn format_names(conjunction: &str) -> String {
    let mut names = Vec::from_iter(FORMATS.iter().map(|format| format.name));
    let last = names.pop().unwrap_or_default();
    format!("{} {conjunction} {last}", names.join(", "))
}

impl Import {
    pub fn read(paths: &[PathBuf]) -> Result<Self, ImportError> {
        let (mut imported, mut seen) = (Imported::default(), std::collections::HashSet::new());
        for path in paths.iter().filter(|path| seen.insert(path.canonicalize().unwrap_or(path.into()))) {
            read_file(path, &mut imported).map_err(|Problem(line, problem)| ImportError {
                path: path.clone(),
                line,
                problem,
            })?;
        }
        imported.finish();
        if imported.experiments.is_empty() && imported.processes.is_empty() {
            let problem =
                "it holds no event. Name the files with rocprofv3's traces, such as its kernel_trace.csv"
                    .into();
            return Err(ImportError { path: paths[0].clone(), line: None, problem });
        }
        Ok(Self(imported))
    }

    /// For each kind of thing that was imported: the count, and the kind's name in the singular and the plural.
    pub fn contents(&self) -> Vec<(usize, &'static str, &'static str)> {
        self.0.contents().into_iter().filter(|(count, ..)| *count > 0).collect()
    }

    pub fn warnings(&self) -> &[String] {
        &self.0.warnings
    }

    /// `create` makes the file of the part with the given number.
    pub fn write(self, run: &Run, create: impl FnMut(usize) -> io::Result<File>) -> io::Result<()> {
        write::write(self.0, run, create)
    }
}

fn read_file(path: &Path, imported: &mut Imported) -> Result<(), Problem> {
    let text = text_of(path).map_err(|error| match error.kind() {
        io::ErrorKind::IsADirectory => Problem(None, "it is a folder. Name the files in it".into()),
        _ => Problem(None, error.to_string()),
    })?;
    let input = Input { path, text: &text };
    match FORMATS.iter().find(|format| (format.recognises)(&input)) {
        Some(format) => (format.read)(&input, imported),
        None => Err(Problem(None, why_unrecognised(input.start()))),
    }
}

fn text_of(path: &Path) -> io::Result<String> {
    let read = |reader: &mut dyn Read| {
        let mut bytes = Vec::new();
        match reader.take(MAX_BYTES + 1).read_to_end(&mut bytes)? as u64 {
            ..=MAX_BYTES => Ok(bytes),
            _ => Err(io::Error::other("it holds over 4 GiB. Trace a shorter part of the run")),
        }
    };
    let mut bytes = read(&mut File::open(path)?)?;
    if bytes.starts_with(&GZIP) {
        let damaged = |error| io::Error::other(format!("it cannot be unpacked ({error}). Copy it again"));
        bytes = read(&mut flate2::read::MultiGzDecoder::new(&bytes[..])).map_err(damaged)?;
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

fn why_unrecognised(start: &str) -> String {
    if start.starts_with("SQLite format 3") {
        "it is a database. Run rocprofv3 with `--output-format json`, or `rocpd convert -f csv`".into()
    } else if start.starts_with("PK") {
        "it is a workbook or an archive. Save it as CSV, or unpack it".into()
    } else if start.trim().is_empty() {
        "it is empty".into()
    } else {
        let hints = FORMATS.iter().filter_map(|format| format.hint).flat_map(|hint| [". ", hint]);
        format!("it is none of {}{}", format_names("and"), String::from_iter(hints))
    }
}
