//! What the rules know of a whole run before they see any of its segments.

use crate::build_jobs::{BuildJob, BuildJobs};
use crate::steps::Server;
use rustc_hash::FxHashSet;
use taut_recording::{Catalog, ProcessId, Recording, Window};

pub struct Run<'a> {
    pub recording: &'a Recording,
    /// The part that is judged.
    pub window: Window,
    pub server: Option<&'a Server>,
    /// When the third step began, if there are steps.
    pub third_step: Option<u64>,
    pub has_gpu_work: bool,
    pub has_ranks: bool,
    pub wants_curves: bool,
    /// By part.
    pub build_jobs: Vec<BuildJobs>,
    /// By part: the processes that a pipe joins to another's standard input or output.
    pub stages: Vec<FxHashSet<ProcessId>>,
}

fn stages(catalog: &Catalog, jobs: &BuildJobs) -> FxHashSet<ProcessId> {
    let ends =
        |side: usize| FxHashSet::from_iter(catalog.standard_pipes.values().filter_map(|pipes| pipes[side]));
    let (inputs, outputs) = (ends(0), ends(1));
    let is_joined = |[input, output]: &[Option<u64>; 2]| {
        input.is_some_and(|pipe| outputs.contains(&pipe)) || output.is_some_and(|pipe| inputs.contains(&pipe))
    };
    let is_stage = |id: ProcessId| catalog[id].rank.is_none() && jobs.of_process(id).is_none();
    catalog
        .standard_pipes
        .iter()
        .filter(|&(&id, pipes)| is_joined(pipes) && is_stage(id))
        .map(|(&id, _)| id)
        .collect()
}

impl<'a> Run<'a> {
    pub fn of(recording: &'a Recording, window: Window, has_gpu_work: bool) -> Self {
        let catalogs = || recording.parts.iter().map(|part| &part.catalog);
        let build_jobs = Vec::from_iter(catalogs().map(BuildJobs::of));
        let stages = catalogs().zip(&build_jobs).map(|(catalog, jobs)| stages(catalog, jobs)).collect();
        Self {
            recording,
            window,
            server: None,
            third_step: None,
            has_gpu_work,
            wants_curves: false,
            has_ranks: recording.ranks().len() > 1,
            build_jobs,
            stages,
        }
    }

    pub fn catalog(&self, part: u32) -> &'a Catalog {
        &self.recording.parts[part as usize].catalog
    }

    pub fn build_job(&self, part: u32, process: ProcessId) -> Option<&BuildJob> {
        self.build_jobs[part as usize].of_process(process)
    }

    pub fn length_ns(&self) -> f64 {
        (self.window.to - self.window.from) as f64
    }

    /// About how much CPU time one of Taut's collectors took during the window.
    pub fn collector_ns(&self) -> f64 {
        let share = |catalog: &Catalog| {
            Some(catalog.outcome.as_ref()?.cost.collector_cpu_ns as f64 / catalog.end().max(1) as f64)
        };
        self.recording.parts.iter().filter_map(|part| share(&part.catalog)).fold(0.0, f64::max)
            * self.length_ns()
    }
}
