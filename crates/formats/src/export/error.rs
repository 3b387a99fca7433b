//! Why an export or a query can fail.

use std::io;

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
