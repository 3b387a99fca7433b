//! The names of spans, functions and programs. Their numbers hold across parts, and across the segments of a run.

use crate::build_jobs::BuildJobs;
use crate::call_tree::{CallTree, StackImporter};
use crate::numbering::Numbering;
use rustc_hash::FxHashMap;
use taut_recording::{Category, ProcessId, Recording, StackId, program_name};

/// A span, with its place in [`Labels`].
#[derive(Clone, Copy)]
pub struct Labelled {
    pub start: u64,
    pub end: u64,
    pub label: u32,
}

/// The names and categories of spans.
#[derive(Default)]
pub struct Labels {
    pub all: Numbering<(String, Category)>,
}

impl Labels {
    pub fn number(&mut self, name: &str, category: Category) -> u32 {
        self.all.number((name.into(), category)) as u32
    }
}

#[derive(Default)]
pub struct Names<'a> {
    pub labels: Labels,
    pub tree: CallTree,
    /// The file names of executables, and the files that the jobs of a build work on.
    pub programs: Vec<String>,
    /// By part and process: the places in `programs` of its own name, and of its build job's.
    of_processes: Vec<Vec<(usize, Option<usize>)>>,
    /// By part.
    importers: Vec<StackImporter<'a>>,
}

impl<'a> Names<'a> {
    pub fn of(recording: &'a Recording) -> Self {
        let (mut names, mut places) = (Self::default(), FxHashMap::default());
        for catalog in recording.parts.iter().map(|part| &part.catalog) {
            let mut place = |name: String| {
                *places.entry(name).or_insert_with_key(|name| {
                    names.programs.push(name.clone());
                    names.programs.len() - 1
                })
            };
            let jobs = BuildJobs::of(catalog);
            let own = (0..).map(ProcessId).zip(&catalog.processes).map(|(id, process)| {
                (
                    place(program_name(catalog.text(process.command))),
                    jobs.of_process(id).map(|job| place(job.name.clone())),
                )
            });
            names.of_processes.push(own.collect());
            names.importers.push(StackImporter::new(catalog));
        }
        names
    }

    /// The place of a part's stack in the call tree.
    pub fn node(&mut self, part: u32, stack: StackId) -> u32 {
        self.importers[part as usize].node(stack, &mut self.tree).0 as u32
    }

    pub fn program(&self, part: u32, process: ProcessId) -> usize {
        self.of_processes[part as usize][process.0 as usize].0
    }

    pub fn build_job(&self, part: u32, process: ProcessId) -> Option<usize> {
        self.of_processes[part as usize][process.0 as usize].1
    }
}
