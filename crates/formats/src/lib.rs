//! Exports and imports, one module for each format. A new export is a module and a line in [`FORMATS`].

#![forbid(unsafe_code)]

/// Protocol buffers, a line for each field.
macro_rules! messages {
    ($($name:ident { $($tag:literal $field:ident: [$($kind:tt)*] $type:ty,)* })*) => {$(
        #[derive(Clone, prost::Message)]
        pub struct $name { $(#[prost($($kind)*, tag = $tag)] pub $field: $type,)* }
    )*};
}

mod budget;
mod coz;
mod ctf;
mod cut;
mod firefox;
mod folded;
mod hatchet;
mod import;
mod lcov;
mod message;
mod perfetto;
mod pprof;
mod stacks;
mod tables;
pub mod trees;

pub use budget::fit;
pub use cut::{Cut, OTHER_KINDS, Request};
pub use import::{Import, ImportError};
pub use tables::{TABLES, sqlite::query};

use std::borrow::Cow;
use std::io::{self, Write};
use std::path::Path;
use taut_recording::Recording;

pub static FORMATS: &[Format] = &[
    perfetto::FORMAT,
    ctf::FORMAT,
    firefox::FORMAT,
    tables::sqlite::FORMAT,
    tables::parquet::FORMAT,
    folded::FORMAT,
    pprof::FORMAT,
    hatchet::FORMAT,
    coz::FORMAT,
    lcov::FORMAT,
];

pub struct Format {
    pub name: &'static str,
    pub summary: &'static str,
    pub writer: Writer,
    pub shape: Shape,
    /// Those that it takes and not every format does.
    pub options: &'static [&'static str],
}

impl Format {
    pub fn named(name: &str) -> Option<&'static Self> {
        FORMATS.iter().find(|format| format.name.eq_ignore_ascii_case(name))
    }
}

pub enum Writer {
    Text(fn(&Request, &mut dyn Write) -> Result<(), Error>),
    Binary(fn(&Request, &mut dyn Write) -> Result<(), Error>),
    /// It makes the file.
    File(fn(&Request, &Path) -> Result<(), Error>),
    /// It fills an empty folder, and knows one that it has filled.
    Folder(fn(&Request, &Path) -> Result<(), Error>, fn(&Path) -> bool),
}

/// What makes an export smaller.
#[derive(PartialEq)]
pub enum Shape {
    /// Fewer events, each of which takes at least so much.
    Events { least_bytes: u64 },
    /// Fewer branches.
    Tree,
    /// Nothing: it holds results of the whole run.
    Totals,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Recording(#[from] taut_recording::Error),
    #[error(transparent)]
    Analysis(#[from] taut_analysis::Error),
    #[error(transparent)]
    Write(#[from] io::Error),
    #[error("the recording holds no causal experiment. Make one with `taut causal -- CMD`")]
    NoExperiments,
    #[error("the recording holds no coverage. Make one with `taut record --coverage -- CMD`")]
    NoCoverage,
    #[error(
        "no counted function has a source line. Build with -g and record again, or use `taut report --coverage`"
    )]
    NoSourceLines,
    #[error("the recording has only totals, and no timeline. Record without --summary-only")]
    NoTimeline,
    #[error("the recording has none of those ranks. `taut report --ranks` lists them")]
    NoRank,
    #[error(
        "there is no sample to export. Choose a wider cut, or a format that holds spans, such as perfetto"
    )]
    NoSamples,
    #[error("there is no span to export. For the sampled call tree, add --metric cpu")]
    NoSpans,
    #[error(
        "even with all left out that can be, the export takes {bytes} bytes. Raise --max-size, or add a cut such as --category"
    )]
    TooLarge { bytes: u64 },
    #[error(
        "the Firefox Profiler cannot open more than 5 million events. Add --max-size 100M, or a cut such as --from and --to"
    )]
    TooManyForFirefox,
    #[error("the query failed: {0} `taut query --help` lists the tables")]
    Query(String),
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        Self::Write(io::Error::other(error))
    }
}

impl From<parquet::errors::ParquetError> for Error {
    fn from(error: parquet::errors::ParquetError) -> Self {
        Self::Write(io::Error::other(error))
    }
}

/// What a reader of any export has to know: each loss and each warning, as a sentence.
pub fn caveats(recording: &Recording) -> Vec<String> {
    let losses = recording.losses().into_iter().map(|(cause, count)| format!("lost {count} {cause}"));
    let clocks = taut_analysis::clock_rows(recording).into_iter().skip(1).map(|clock| clock.error_seconds);
    let clocks = clocks.reduce(|a, b| Some(a?.max(b?))).map(|worst| match worst {
        Some(seconds) => format!("the hosts' clocks are aligned to within {:.1} us", seconds * 1e6),
        None => "no bound is known for some hosts' clocks, so times across hosts may be off".into(),
    });
    losses.chain(taut_analysis::warnings(recording)).chain(clocks).collect()
}

/// Spells out the characters that would end a line, steer a terminal or reorder the text around them.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_special = |character: char| {
        character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(is_special) {
        return text.into();
    }
    let spell = |character: char| {
        if is_special(character) { character.escape_default().to_string() } else { character.into() }
    };
    text.chars().map(spell).collect::<String>().into()
}
