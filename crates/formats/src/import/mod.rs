//! Making a recording from other tools' files, each recognised by its content.
//!
//! A format is a module with a `FORMAT` constant, and one line in `FORMATS`. Its reader fills the model in `model.rs`,
//! which is then written as a recording. Detection, the help and the error messages follow from the registry.

// What the formats share.
mod collectives;
mod csv_table;
mod format;
mod json_stream;
mod model;
mod python_stacks;
mod rocprof;
mod tables;
mod write;

// The formats.
mod coz;
mod database;
mod kineto;
mod nsys;
mod rocpd;
mod rocprof_csv;
mod rocprof_json;
mod svm_log;

use format::{Format, Input, Parsing, Problem};
use model::Imported;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use taut_recording::Run;

/// The first format that recognises a file reads it, so the formats with the surest signs come first.
static FORMATS: &[Format] = &[
    database::FORMAT,
    kineto::FORMAT,
    rocprof_json::FORMAT,
    svm_log::FORMAT,
    rocprof_csv::FORMAT,
    coz::FORMAT,
];

/// Of a file that is held in memory.
const MAX_BYTES: u64 = 4 << 30;
const START_BYTES: u64 = 1 << 16;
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
        if collectives::link(&mut imported) {
            imported.warn(
                "the ranks' collectives differ in number or in time, so some are not linked, and waiting in them counts as transfer".into(),
            );
        }
        if imported.experiments.is_empty() && imported.processes.is_empty() {
            let problem =
                "it holds no event. Name a file with a trace of kernels or calls, such as rocprofv3's kernel_trace.csv"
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
    let failed = |error: io::Error| match error.kind() {
        io::ErrorKind::IsADirectory => Problem(None, "it is a folder. Name the files in it".into()),
        _ => Problem(None, error.to_string()),
    };
    let mut file = BufReader::new(File::open(path).map_err(failed)?);
    let is_packed = file.fill_buf().map_err(failed)?.starts_with(&GZIP);
    let mut reader: Box<dyn Read> =
        if is_packed { Box::new(flate2::bufread::MultiGzDecoder::new(file)) } else { Box::new(file) };
    let mut bytes = Vec::new();
    let first = reader.by_ref().take(START_BYTES).read_to_end(&mut bytes);
    let start = Input { path, text: &encoding_rs::UTF_8.decode(&bytes).0 };
    for format in FORMATS {
        if let Parsing::Stream(read) = format.read
            && (format.recognises)(&start)
        {
            return read(path, &mut Read::chain(&bytes[..], reader), imported);
        }
    }
    first.and_then(|_| reader.take(MAX_BYTES).read_to_end(&mut bytes)).map_err(|error| match is_packed {
        true => Problem(None, format!("it cannot be unpacked ({error}). Copy it again")),
        false => failed(error),
    })?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(Problem(None, "it holds over 4 GiB. Trace a shorter part of the run".into()));
    }
    let input = Input { path, text: &encoding_rs::UTF_8.decode(&bytes).0 };
    for format in FORMATS {
        if let Parsing::Whole(read) = format.read
            && (format.recognises)(&input)
        {
            return read(&input, imported);
        }
    }
    Err(Problem(None, why_unrecognised(&input)))
}

fn why_unrecognised(input: &Input) -> String {
    let start = input.start();
    if input.path.extension().is_some_and(|ending| ending == "nsys-rep" || ending == "qdrep") {
        let path = taut_recording::command_line([input.path.as_os_str().as_encoded_bytes()].into_iter());
        format!(
            "only Nsight Systems reads its own reports. Run `nsys export --type sqlite {path}`, and import the result"
        )
    } else if start.starts_with("PK") {
        "it is a workbook or an archive. Save it as CSV, or unpack it".into()
    } else if start.trim().is_empty() {
        "it is empty".into()
    } else {
        let hints = FORMATS.iter().filter_map(|format| format.hint).flat_map(|hint| [". ", hint]);
        format!("it is none of {}{}", format_names("and"), String::from_iter(hints))
    }
}
