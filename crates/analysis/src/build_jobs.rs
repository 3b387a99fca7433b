//! The jobs of a build. Each is a tree of processes, and goes by the file that it works on.

use taut_recording::{Catalog, Category, ProcessId, program_name};

/// These start one job for each file.
const RUNNERS: [&str; 8] = ["make", "gmake", "ninja", "samu", "cargo", "scons", "xargs", "parallel"];
/// A compiler's name may have a target before these, and a version after them.
const COMPILERS: [&str; 14] = [
    "cc", "gcc", "c++", "g++", "clang", "clang++", "gfortran", "flang", "rustc", "nvcc", "hipcc", "icx",
    "icpx", "ifx",
];
const SOURCE_ENDINGS: [&str; 13] =
    ["c", "cc", "cpp", "cxx", "cu", "hip", "f", "f90", "f03", "for", "m", "rs", "s"];

pub struct BuildJob {
    pub name: String,
    /// Its first.
    pub process: ProcessId,
    /// Its time is a compiler's, whose functions no user would work on.
    pub is_compiling: bool,
    /// PyTorch started it to compile a model, so it is start-up and no part of a build.
    pub is_just_in_time: bool,
    pub start: u64,
    pub end: u64,
}

pub struct BuildJobs {
    pub all: Vec<BuildJob>,
    /// By process: a place in `all`.
    places: Vec<Option<usize>>,
}

fn is_compiler(program: &str) -> bool {
    let unversioned = program.trim_end_matches(|last: char| last.is_ascii_digit() || ".-".contains(last));
    unversioned.rsplit('-').next().is_some_and(|name| COMPILERS.contains(&name))
}

/// A crate, the only source file, the output, or else the last argument that looks like a file.
fn subject(command: &str) -> Option<String> {
    let arguments = Vec::from_iter(shlex::Shlex::new(command).skip(1));
    let after = |option| arguments.iter().skip_while(|argument| *argument != option).nth(1);
    let files = || arguments.iter().filter(|argument| !argument.starts_with('-') && !argument.contains(' '));
    let is_source = |file: &&String| {
        file.rsplit_once('.').is_some_and(|(_, ending)| SOURCE_ENDINGS.contains(&&*ending.to_lowercase()))
    };
    let source = files().find(is_source).filter(|_| files().filter(is_source).count() == 1);
    let found = after("--crate-name").or(source).or_else(|| after("-o"));
    let path = found.or_else(|| files().rfind(|file| file.contains(['.', '/'])))?;
    path.rsplit('/').next().map(Into::into)
}

impl BuildJobs {
    /// A parent comes before its children.
    pub fn of(catalog: &Catalog) -> Self {
        let processes = &catalog.processes;
        let programs =
            Vec::from_iter(processes.iter().map(|process| program_name(catalog.text(process.command))));
        let is_runner = |place: usize| RUNNERS.contains(&&*programs[place]);
        let parent = |place: usize| processes[place].parent.map(|parent| parent.0 as usize);
        let mut has_runner = Vec::from_iter((0..processes.len()).map(is_runner));
        for (place, parent) in (0..processes.len()).rev().filter_map(|place| Some((place, parent(place)?))) {
            has_runner[parent] |= has_runner[place];
        }
        let mut is_in_model = vec![false; processes.len()];
        for call in catalog.calls.iter().filter(|call| call.category == Category::Operator) {
            is_in_model[call.process.0 as usize] = true;
        }
        let mut jobs = Self { all: Vec::new(), places: Vec::new() };
        for (place, process) in processes.iter().enumerate() {
            let is_compiling = is_compiler(&programs[place]);
            let name = || subject(catalog.text(process.command)).unwrap_or_else(|| programs[place].clone());
            is_in_model[place] |= parent(place).is_some_and(|parent| is_in_model[parent]);
            let mut own = parent(place).and_then(|parent| jobs.places[parent]);
            match own.map(|own| &mut jobs.all[own]) {
                Some(job) if is_compiling && !job.is_compiling => {
                    (job.name, job.is_compiling) = (name(), true)
                }
                None if is_compiling || !has_runner[place] && parent(place).is_some_and(is_runner) => {
                    let (start, end) =
                        (process.start, process.end.unwrap_or(catalog.end()).max(process.start));
                    own = Some(jobs.all.len());
                    let is_just_in_time = is_in_model[place];
                    jobs.all.push(BuildJob {
                        name: name(),
                        process: ProcessId(place as u32),
                        is_compiling,
                        is_just_in_time,
                        start,
                        end,
                    });
                }
                _ => {}
            }
            jobs.places.push(own);
        }
        jobs
    }

    pub fn place_of(&self, process: ProcessId) -> Option<usize> {
        self.places[process.0 as usize]
    }

    pub fn of_process(&self, process: ProcessId) -> Option<&BuildJob> {
        self.place_of(process).map(|place| &self.all[place])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_goes_by_its_crate_its_source_its_output_or_its_last_file() {
        for (command, name) in [
            ("rustc --crate-name serde src/lib.rs", Some("serde")),
            ("g++ -I. -MF deps/a.d -c ../src/Mesh.CPP -o mesh.o", Some("Mesh.CPP")),
            ("cc a.c b.c -o bin/solver", Some("solver")),
            ("gzip -9 logs/monday.txt", Some("monday.txt")),
            ("sh -c 'echo a.c > b'", None),
        ] {
            assert_eq!(subject(command).as_deref(), name, "{command}");
        }
        assert_eq!(
            ["x86_64-linux-gnu-g++-12", "cc", "cc1", "gcc-ar"].map(is_compiler),
            [true, true, true, false]
        );
    }
}
