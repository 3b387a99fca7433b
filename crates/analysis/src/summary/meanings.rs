//! CPU time and blocked time by what they mean to a user: the tables of the first screen.

use crate::build_jobs::BuildJobs;
use crate::seconds;
use crate::sites::{Place, RoutineId, Site, Sites, StartUpKind, WaitKind};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;
use taut_recording::{Catalog, MetricId, ProcessId, StackId, program_name};

/// An MPI program that is started alone starts one of these.
const MPI_DAEMONS: [&str; 2] = ["orted", "prte"];

#[derive(Debug, Serialize)]
pub struct ActivityRow {
    /// A function, a library call, or in words what else the time went to.
    pub name: String,
    /// The user's function that made the call or waited.
    pub caller: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub seconds: f64,
}

/// All lines of a function count as one activity, and each library call as its own.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Activity {
    StartUp(StartUpKind),
    Spinning(Option<WaitKind>),
    Garbage,
    Compiling(String),
    Unnamed(String),
    Code(RoutineId, Option<RoutineId>),
    Waiting(Option<WaitKind>, Option<Place>),
}

/// The time of an activity, by place.
type Sums = FxHashMap<Activity, FxHashMap<Option<Place>, u64>>;

#[derive(Default)]
pub(crate) struct Meanings {
    sites: Sites,
    cpu: Sums,
    blocked: Sums,
    idle_ns: u64,
}

fn activity(site: &Site, process: ProcessId, jobs: &BuildJobs, catalog: &Catalog) -> Activity {
    match (jobs.of_process(process).filter(|job| job.is_compiling), site.start_up, site.routine()) {
        (Some(job), ..) => Activity::Compiling(job.name.clone()),
        (_, Some(kind), _) => Activity::StartUp(kind),
        _ if site.is_spinning => {
            Activity::Spinning(site.wait.filter(|kind| matches!(kind, WaitKind::Mpi | WaitKind::Gpu)))
        }
        _ if site.is_collecting_garbage => Activity::Garbage,
        (.., Some(routine)) => Activity::Code(routine, site.call.filter(|_| site.is_users)),
        _ => Activity::Unnamed(program_name(catalog.text(catalog[process].command))),
    }
}

impl Meanings {
    pub fn add_part(
        &mut self,
        weights: impl Iterator<Item = (StackId, MetricId, ProcessId, u64)>,
        catalog: &Catalog,
    ) {
        let (jobs, parents) = (
            BuildJobs::of(catalog),
            FxHashSet::from_iter(catalog.processes.iter().filter_map(|process| process.parent)),
        );
        let is_daemon = |process: ProcessId| {
            MPI_DAEMONS.contains(&&*program_name(catalog.text(catalog[process].command)))
        };
        for (stack, metric, process, ns) in
            weights.filter(|(_, metric, ..)| [MetricId::CPU, MetricId::BLOCKED].contains(metric))
        {
            let id = self.sites.add(0, stack, catalog);
            let site = self.sites[id];
            // A shell or a launcher only waits for the program.
            let is_launcher = !site.is_users
                && (parents.contains(&process) || is_daemon(process))
                && matches!(site.wait, Some(WaitKind::Child | WaitKind::Poll | WaitKind::Sleep));
            let sum = match metric {
                MetricId::CPU => self
                    .cpu
                    .entry(activity(&site, process, &jobs, catalog))
                    .or_default()
                    .entry(site.place)
                    .or_default(),
                _ if site.is_idle() || is_launcher => &mut self.idle_ns,
                _ => {
                    let activity =
                        site.start_up.map_or(Activity::Waiting(site.wait, site.place), Activity::StartUp);
                    self.blocked.entry(activity).or_default().entry(site.place).or_default()
                }
            };
            crate::add(sum, ns);
        }
        self.sites.forget_part(0);
    }

    fn row(&self, activity: &Activity, places: &FxHashMap<Option<Place>, u64>) -> ActivityRow {
        let name = |routine: RoutineId| self.sites.name(routine).map(String::from);
        let top = places.iter().max_by_key(|&(&place, &ns)| (ns, place)).and_then(|(&place, _)| place);
        let (name, caller, place) = match *activity {
            Activity::StartUp(kind) => (format!("start-up: {}", kind.name()), None, None),
            Activity::Spinning(Some(kind)) => (format!("waiting for {}, on a core", kind.name()), None, None),
            Activity::Spinning(None) => ("idle threads that spin".into(), None, None),
            Activity::Garbage => ("garbage collection".into(), None, None),
            Activity::Compiling(ref file) => (format!("compiling {file}"), None, None),
            Activity::Unnamed(ref program) => {
                (format!("{program}, in its runtime, the kernel or code with no names"), None, None)
            }
            Activity::Code(routine, call) => match call.and_then(name) {
                Some(call) => (call, name(routine), top),
                None => (name(routine).unwrap_or("top-level code".into()), None, top),
            },
            Activity::Waiting(kind, place) => (
                kind.map_or("something unknown", WaitKind::name).into(),
                place.and_then(|place| name(place.routine)),
                place,
            ),
        };
        let (file, line) = (
            place.and_then(|place| self.sites[place.routine].file.clone()),
            place.map(|place| place.line).filter(|&line| line > 0),
        );
        ActivityRow { name, caller, file, line, seconds: places.values().map(|&ns| seconds(ns)).sum() }
    }

    /// The rows of CPU time and of blocked time, and the blocked time of idle pools and launchers.
    pub fn finish(self) -> (Vec<ActivityRow>, Vec<ActivityRow>, f64) {
        let [cpu, blocked] = [&self.cpu, &self.blocked].map(|sums| {
            let mut rows = Vec::from_iter(sums.iter().map(|(activity, places)| self.row(activity, places)));
            rows.sort_by(|a, b| b.seconds.total_cmp(&a.seconds).then_with(|| a.name.cmp(&b.name)));
            rows
        });
        (cpu, blocked, seconds(self.idle_ns))
    }
}
