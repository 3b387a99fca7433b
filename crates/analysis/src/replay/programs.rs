//! The process of each lane, and the program that it runs.

use super::gather::{Contents, Owner};
use rustc_hash::FxHashMap;
use taut_recording::{Recording, program_name};

#[derive(Default)]
pub struct Programs {
    /// The file names of executables.
    pub names: Vec<String>,
    /// The number of the process, and the place of its program's name.
    pub of_lanes: Vec<(usize, usize)>,
    pub process_count: usize,
}

impl Programs {
    pub fn of(contents: &[Contents], recording: &Recording) -> Self {
        let (mut programs, mut processes, mut places) =
            (Self::default(), FxHashMap::default(), FxHashMap::default());
        for lane in contents {
            let (catalog, next) = (&recording.parts[lane.part as usize].catalog, processes.len());
            let process = match lane.owner {
                Owner::Thread(thread) => catalog[thread].process,
                Owner::Stream(track) => catalog[track].process,
            };
            let name = program_name(catalog.text(catalog[process].command));
            let place = *places.entry(name).or_insert_with_key(|name| {
                programs.names.push(name.clone());
                programs.names.len() - 1
            });
            programs.of_lanes.push((*processes.entry((lane.part, process)).or_insert(next), place));
        }
        Self { process_count: processes.len(), ..programs }
    }
}
