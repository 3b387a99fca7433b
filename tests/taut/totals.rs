//! What must add up in every recording that any test makes. `TestDir` checks it after each command.

use std::collections::HashSet;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use taut_recording::{
    Activity, Catalog, Event, Exit, FORMAT_VERSION, MetricId, Part, Recording, program_name,
};

const MILLISECOND: u64 = 1_000_000;
/// Before the program's `exec` its process is charged for Taut's fork, and a clock lags by a tick.
const UNSEEN_NS: u64 = 12 * MILLISECOND;
/// How far from the edge of a window a thread's sample can lie from the time that it weighs for.
const EDGE_NS: u64 = 25 * MILLISECOND;
const WINDOWS: usize = 3;

/// Time that a hypervisor took, which the kernel charges to nobody. Taut can take it out only of long processes.
fn stolen_ns() -> u64 {
    let all = std::fs::read_to_string("/proc/stat").unwrap();
    10 * MILLISECOND * all.split_whitespace().nth(8).unwrap().parse::<u64>().unwrap()
}

pub struct Auditor {
    checked: HashSet<(PathBuf, u64)>,
    stolen_before_ns: u64,
}

impl Default for Auditor {
    fn default() -> Self {
        Self { checked: HashSet::default(), stolen_before_ns: stolen_ns() }
    }
}

impl Auditor {
    /// Checks each part under `folder` that is new, and that a collector wrote to its end.
    #[track_caller]
    pub fn check(&mut self, folder: &Path) {
        for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
            let (path, Ok(metadata)) = (entry.path(), entry.metadata()) else { continue };
            if metadata.is_dir() {
                self.check(&path);
            } else if path.extension().is_some_and(|extension| extension == "taut")
                && metadata.is_file()
                && self.checked.insert((path.clone(), metadata.len()))
                && is_of_this_format(&path)
                && let Ok(recording) = Recording::open(&path)
            {
                let is_of_collector = |part: &&Part| {
                    part.catalog.outcome.as_ref().is_some_and(|outcome| outcome.cost.collector_cpu_ns > 0)
                };
                let stolen_ns = stolen_ns() - self.stolen_before_ns;
                for part in recording.parts.iter().filter(|part| part.is_complete).filter(is_of_collector) {
                    check_part(part, stolen_ns);
                }
            }
        }
    }
}

/// The totals that earlier releases wrote need not add up.
fn is_of_this_format(part: &Path) -> bool {
    let mut start = [0; 12];
    File::open(part).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start[8..] == FORMAT_VERSION.to_le_bytes()
}

/// Of running and of blocked time.
#[derive(Default)]
struct Sums {
    states: [[u64; WINDOWS]; 2],
    samples: [[u64; WINDOWS]; 2],
    running_by_thread: Vec<u64>,
}

fn sum(part: &Part, window_ns: u64) -> Option<Sums> {
    let mut sums = Sums { running_by_thread: vec![0; part.catalog.threads.len()], ..Sums::default() };
    let spread = |windows: &mut [u64; WINDOWS], start: u64, end: u64| {
        for (window, sum) in (0..).zip(windows) {
            let to = if window + 1 == WINDOWS as u64 { u64::MAX } else { (window + 1) * window_ns };
            *sum += end.min(to).saturating_sub(start.max(window * window_ns));
        }
    };
    let read = part.read_untallied(&|_| (), |event| match *event {
        Event::State(state) if state.activity == Activity::Running => {
            spread(&mut sums.states[0], state.start, state.end);
            sums.running_by_thread[state.thread.0 as usize] += state.end - state.start;
        }
        Event::State(state) if state.activity == Activity::Blocked => {
            spread(&mut sums.states[1], state.start, state.end)
        }
        Event::Sample(sample) if sample.metric == MetricId::CPU => {
            sums.samples[0][(WINDOWS - 1).min((sample.time / window_ns) as usize)] += sample.weight
        }
        Event::Sample(sample) if sample.metric == MetricId::BLOCKED => {
            spread(&mut sums.samples[1], sample.time.saturating_sub(sample.weight), sample.time)
        }
        _ => {}
    });
    read.ok().map(|()| sums)
}

#[track_caller]
fn check_part(part: &Part, stolen_ns: u64) {
    let (catalog, command) = (&part.catalog, &part.catalog.run.command);
    let window_ns = catalog.end() / WINDOWS as u64 + 1;
    // A test may have removed it since.
    let Some(sums) = sum(part, window_ns) else { return };
    let is_at_edge = |start, end: Option<u64>| start / window_ns != end.unwrap_or(u64::MAX) / window_ns;
    let edges = catalog.threads.iter().filter(|thread| is_at_edge(thread.start, thread.end)).count() as u64;
    let edges_ns = 2 * EDGE_NS.max(4 * catalog.run.sample_period_ns) * edges.isqrt().max(1);
    for (states, samples) in sums.states.iter().zip(&sums.samples).filter(|_| !catalog.is_summary_only) {
        let (states_ns, samples_ns): (u64, u64) = (states.iter().sum(), samples.iter().sum());
        let cut_ns = if catalog.excerpt_has_totals.is_some() { edges_ns } else { 0 };
        assert!(
            states_ns.abs_diff(samples_ns) <= states_ns / 1000 + cut_ns,
            "`{command}`: samples weigh {samples_ns} ns for states of {states_ns} ns"
        );
        assert!(
            states
                .iter()
                .zip(samples)
                .all(|(&states, &samples)| states.abs_diff(samples) <= states / 50 + edges_ns),
            "`{command}`: by window, samples weigh {samples:?} for states of {states:?}"
        );
    }
    let outcome = catalog.outcome.as_ref().unwrap();
    let is_whole = !catalog.has_pauses && !catalog.chooses_ranks && catalog.excerpt_has_totals.is_none();
    if is_whole && outcome.exit != Exit::Unknown {
        let (kernels_ns, all_ns) =
            (outcome.user_ns + outcome.system_ns, sums.running_by_thread.iter().sum::<u64>());
        let is_waited_for = waited_for(catalog);
        let of_threads = catalog.threads.iter().zip(&sums.running_by_thread);
        let waited_ns: u64 =
            of_threads.filter(|(thread, _)| is_waited_for[thread.process.0 as usize]).map(|(_, ns)| ns).sum();
        let slack_ns = kernels_ns / 50 + UNSEEN_NS;
        // Linux adds a thread's time to its process's while the thread still runs, and so misses its last moments.
        let last_moments_ns = 3000 * catalog.threads.len() as u64;
        assert!(
            all_ns + slack_ns >= kernels_ns
                && waited_ns <= kernels_ns + slack_ns + stolen_ns + last_moments_ns,
            "`{command}`: the kernel charged {kernels_ns} ns, and the recording has {all_ns}, or {waited_ns} without orphans"
        );
    }
}

/// By process. The kernel's account has only those that ended before their parents did.
fn waited_for(catalog: &Catalog) -> Vec<bool> {
    let mut all = Vec::new();
    for process in &catalog.processes {
        let ends_before = |parent: taut_recording::ProcessId| {
            all[parent.0 as usize] && process.end.is_some() && process.end <= catalog[parent].end
        };
        // Bubblewrap hears of its sandbox's end through a pipe, and waits for no process.
        let is_bubblewrap = |parent: taut_recording::ProcessId| {
            catalog[parent].command.is_some_and(|command| program_name(&catalog[command]) == "bwrap")
        };
        all.push(
            process.parent.map_or(all.is_empty(), |parent| ends_before(parent) && !is_bubblewrap(parent)),
        );
    }
    all
}
