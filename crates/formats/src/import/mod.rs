//! Other tools' files, each recognised by its content.

mod coz;
mod nesting;
mod rocprof_csv;
mod rocprof_json;
mod svm_log;
mod table;
mod trace;
mod writing;

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use taut_recording::{Definition, Experiment, Outcome, Run, SyncPoint, Writer};
use trace::Trace;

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

/// What is wrong, and in which line.
struct Problem(pub Option<u64>, pub String);

#[derive(Default)]
pub struct Import {
    experiments: Vec<Experiment>,
    trace: Trace,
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

/// With their numbers, whatever ends them. Empty ones are left out.
fn lines(text: &str) -> impl Iterator<Item = (u64, &str)> {
    let lines = text.lines().flat_map(|line| line.split('\r')).map(str::trim);
    (1..).zip(lines).filter(|(_, line)| !line.is_empty())
}

impl Import {
    pub fn read(paths: &[PathBuf]) -> Result<Self, ImportError> {
        let (mut import, mut seen) = (Self::default(), std::collections::HashSet::new());
        for path in paths.iter().filter(|path| seen.insert(path.canonicalize().unwrap_or(path.into()))) {
            let text = text_of(path).map_err(|error| match error.kind() {
                io::ErrorKind::IsADirectory => Problem(None, "it is a folder. Name the files in it".into()),
                _ => Problem(None, error.to_string()),
            });
            text.and_then(|text| import.take(&text, path)).map_err(|Problem(line, problem)| ImportError {
                path: path.clone(),
                line,
                problem,
            })?;
        }
        import.trace.settle();
        if import.experiments.is_empty() && import.trace.processes.is_empty() {
            let problem =
                "it holds no event. Name the files with rocprofv3's traces, such as its kernel_trace.csv"
                    .into();
            return Err(ImportError { path: paths[0].clone(), line: None, problem });
        }
        Ok(import)
    }

    fn take(&mut self, text: &str, path: &Path) -> Result<(), Problem> {
        let start = &text[..text.floor_char_boundary(1 << 16)];
        if start.trim_start().starts_with('{') && start.contains("\"rocprofiler-sdk-tool\"") {
            rocprof_json::read(text, &mut self.trace)
        } else if start.contains(svm_log::PREFIX) {
            svm_log::read(text, &mut self.trace)
        } else if let Some(table) = rocprof_csv::recognise(text) {
            rocprof_csv::read(table, path, &mut self.trace)
        } else if coz::is_profile(start) {
            coz::read(text).map(|experiments| self.experiments.extend(experiments))
        } else {
            let what = match start {
                _ if start.starts_with("SQLite format 3") => {
                    "it is a database. Run rocprofv3 with `--output-format json`, or `rocpd convert -f csv`"
                }
                _ if start.starts_with("PK") => {
                    "it is a workbook or an archive. Save it as CSV, or unpack it"
                }
                _ if start.trim().is_empty() => "it is empty",
                _ => {
                    "it is none of rocprofv3's JSON and CSV traces, an HSA_SVM_PROFILE log and a profile of Coz. \
                      A CSV file needs its header row, as rocprofv3 wrote it"
                }
            };
            Err(Problem(None, what.into()))
        }
    }

    /// Each a count, and what it counts when it is one and when it is more.
    pub fn contents(&self) -> Vec<(usize, &'static str, &'static str)> {
        let experiments = (self.experiments.len(), "experiment", "experiments");
        [experiments].into_iter().chain(self.trace.contents()).filter(|(count, ..)| *count > 0).collect()
    }

    pub fn warnings(&self) -> &[String] {
        &self.trace.warnings
    }

    /// `create` makes the file for each host.
    pub fn write(self, run: &Run, mut create: impl FnMut(usize) -> io::Result<File>) -> io::Result<()> {
        if !self.experiments.is_empty() {
            let mut writer = Writer::new(create(0)?, run.clone())?;
            self.experiments
                .into_iter()
                .for_each(|experiment| writer.note(Definition::Experiment(experiment)));
            writer.note(Definition::Outcome(Outcome::default()));
            writer.finish(SyncPoint::default())?;
        }
        writing::write(self.trace, run, |host| create(host + 1))
    }
}
