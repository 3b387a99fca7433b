//! Running causal experiments: each on the code that an [`ExperimentChooser`] picks, between two baselines.

mod control;
mod runner;
mod settling;

pub use runner::ExperimentRunner;

use std::path::Path;
use taut_recording::Experiment;

/// Decides what to try, from the recording as it grows.
pub trait ExperimentChooser {
    /// None while there is nothing to try. `part` is the file being written, or that of the run before.
    fn choose(&mut self, part: &Path) -> Option<Trial>;
    fn learn(&mut self, experiment: &Experiment);
    /// What the user should know, now that the last run has ended and `part` is up to date.
    fn conclude(&mut self, part: &Path, has_seen_progress: bool) -> Vec<String>;
}

#[derive(Clone, Default)]
pub struct Trial {
    pub target: String,
    pub speedup_percent: u32,
    /// Each a binary, a first address, and either an end or none for the whole function.
    pub code: Vec<(String, u64, Option<u64>)>,
    /// Each by its name and its file.
    pub python_functions: Vec<(String, String)>,
}

pub struct Causal<'a> {
    pub chooser: &'a mut dyn ExperimentChooser,
    /// Each run is one experiment, every second one a baseline.
    pub is_end_to_end: bool,
    pub progress_span: Option<String>,
}
