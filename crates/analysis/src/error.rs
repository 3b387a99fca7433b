//! Why an analysis can fail.

use taut_recording::near_matches;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Recording(#[from] taut_recording::Error),
    #[error(transparent)]
    NoMatch(#[from] NoMatch),
}

/// The user asked for something that the recording does not have.
#[derive(Debug, thiserror::Error)]
pub enum NoMatch {
    #[error("no process has the pid, rank or command `{0}`. `taut report --threads` or `--ranks` lists them")]
    Process(String),
    #[error("no chosen thread has the id or name `{0}`. `taut report --threads` lists them")]
    Thread(String),
    #[error("the chosen time is empty or begins after the recording, which lasts {0:.3} s")]
    Time(f64),
    #[error(
        "the recording has only totals, which cannot be narrowed by thread or time. Record without --summary-only"
    )]
    OnlyTotals,
    #[error("the recording has no metric `{name}`. It has {known}{}", if name.starts_with("memory") { ". The metrics of memory need `record --memory`, and a report or an export as folded or pprof" } else { "" })]
    Metric { name: String, known: String },
    #[error("no region or other span is named `{name}`. {hint}")]
    Span { name: String, hint: String },
    #[error("no sampled function has `{name}` in its name. {hint}")]
    Function { name: String, hint: String },
}

impl NoMatch {
    pub(crate) fn function<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Self {
        let hint = near_matches(name, known).unwrap_or("`taut report --tree` shows them".into());
        Self::Function { name: name.into(), hint }
    }
}
