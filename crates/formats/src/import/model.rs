//! What the importers read their files into. Times are in nanoseconds: of `CLOCK_BOOTTIME` in AMD's files, and
//! otherwise since 1970.

use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;
use taut_gpu::memory::{self, Allocation};
use taut_gpu::paging::Step;
use taut_recording::{Category, Device, Experiment};

/// The device number of what a file calls `GPU 0`. It lies above the numbers of ROCm's agents.
pub const FIRST_NUMBERED_GPU: u32 = 1 << 16;
/// The kind of memory whose agent may be a CPU or a GPU, until all files are read.
pub const UNDECIDED_MEMORY: &str = "";

/// A call or a region on a thread. A file may list these in any order.
pub struct HostSpan {
    pub tid: u32,
    pub name: Rc<str>,
    pub category: Category,
    pub start: u64,
    pub end: u64,
    /// The id that joins a call to the GPU work that it launched, or 0. Of other spans with equal times, the outer has the
    /// lower.
    pub correlation: u64,
}

/// A kernel or a copy.
pub struct GpuSpan {
    pub name: Rc<str>,
    pub category: Category,
    pub device: u32,
    pub queue: u32,
    pub start: u64,
    pub end: u64,
    pub correlation: u64,
    pub dispatch: Option<u64>,
    pub attributes: Rc<[(&'static str, u64)]>,
}

/// What waits in a collective.
#[derive(Clone, Copy)]
pub enum Waiter {
    /// A kernel of NCCL or RCCL, by the correlation id of its launch.
    Kernel { launch: u64 },
    /// A thread of Gloo.
    Thread { tid: u32 },
}

pub struct Collective {
    /// The same in every member.
    pub group: Rc<str>,
    pub name: Rc<str>,
    pub waiter: Waiter,
    /// It cannot end before every member has arrived.
    pub needs_all: bool,
    pub start: u64,
    pub end: u64,
    pub bytes: u64,
}

/// A process's place among those of a group that were imported.
pub struct Membership {
    pub key: u64,
    pub rank: u32,
    pub size: u32,
    /// In order.
    pub collectives: Vec<Collective>,
}

/// What a call recorded or waited for.
pub struct Ordering {
    /// Its correlation id.
    pub call: u64,
    pub name: &'static str,
    pub device: u32,
    pub stream: Option<u32>,
    pub event: Option<u64>,
}

impl Ordering {
    pub const RECORD: &str = "record event";
    pub const STREAM_FOR_EVENT: &str = "stream waits for event";
    pub const HOST_FOR_EVENT: &str = "host waits for event";
    pub const HOST_FOR_STREAM: &str = "host waits for stream";
    pub const HOST_FOR_CONTEXT: &str = "host waits for context";
}

/// The hardware counters of one launch of a kernel.
pub struct CountedLaunch {
    /// The launch's times are 0 if the file has none.
    pub work: GpuSpan,
    pub values: Vec<(Rc<str>, Vec<f64>)>,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Stretch {
    pub start: u64,
    pub end: u64,
    events: usize,
}

#[derive(Default)]
pub struct Process {
    /// If it differs from the number in its key.
    pub pid: Option<u32>,
    pub rank: Option<u32>,
    pub command: Option<String>,
    pub thread_names: BTreeMap<u32, String>,
    pub extent: Option<(u64, u64)>,
    /// One for each file that it came from.
    pub stretches: Vec<Stretch>,
    /// Its profiler may write a file for each of several cycles.
    pub has_cycles: bool,
    pub devices: BTreeMap<u32, Device>,
    /// The device of each GPU, in the order in which ROCm numbers them.
    pub gpus: Vec<u32>,
    pub calls: Vec<HostSpan>,
    /// Python's calls, which need not nest with the others.
    pub frames: Vec<HostSpan>,
    pub work: Vec<GpuSpan>,
    pub orderings: Vec<Ordering>,
    /// Until all files are read. Those that match other ranks' then move to `memberships`.
    pub collectives: Vec<Collective>,
    pub memberships: Vec<Membership>,
    pub counted: Vec<CountedLaunch>,
    /// Indices into `counted`, by the id and the start of the dispatch.
    pub counted_by_dispatch: FxHashMap<(u64, u64), usize>,
    /// Each allocation with the correlation id of its call.
    pub allocations: Vec<(Allocation, u64)>,
    pub paging: Vec<(u64, Step)>,
}

/// The events of a file that does not name their process.
pub struct EventsWithoutPid {
    /// The file's folder and the start of its name, which rocprofv3 gives to all files of one process.
    pub file_prefix: PathBuf,
    pub tids: Vec<u32>,
    pub events: Process,
}

#[derive(Default)]
pub struct Imported {
    pub experiments: Vec<Experiment>,
    /// By host and pid.
    pub processes: BTreeMap<(String, u32), Process>,
    pub without_pid: Vec<EventsWithoutPid>,
    pub pids_by_file_prefix: FxHashMap<PathBuf, u32>,
    pub pids_by_tid: FxHashMap<u32, u32>,
    pub cpu_agents: FxHashSet<u32>,
    pub warnings: Vec<String>,
    names: FxHashSet<Rc<str>>,
    attributes: FxHashSet<Rc<[(&'static str, u64)]>>,
}

impl CountedLaunch {
    pub fn add(&mut self, counter: Rc<str>, value: f64) {
        match self.values.iter_mut().rfind(|(name, _)| *name == counter) {
            Some((_, parts)) => parts.push(value),
            None => self.values.push((counter, vec![value])),
        }
    }
}

impl Process {
    fn len(&self) -> usize {
        self.calls.len()
            + self.frames.len()
            + self.work.len()
            + self.counted.len()
            + self.allocations.len()
            + self.paging.len()
    }

    fn is_empty(&self) -> bool {
        self.len() == 0
    }

    fn append(&mut self, other: Self) {
        self.stretches.extend(other.stretches);
        self.thread_names.extend(other.thread_names);
        self.devices.extend(other.devices);
        self.calls.extend(other.calls);
        self.frames.extend(other.frames);
        self.work.extend(other.work);
        self.orderings.extend(other.orderings);
        self.collectives.extend(other.collectives);
        self.counted.extend(other.counted);
        self.allocations.extend(other.allocations);
        self.paging.extend(other.paging);
    }

    /// Gives each counted launch the times of its kernel in the trace. If the kernel was not traced, the launch is
    /// added as that kernel.
    fn join_counted_with_work(&mut self) {
        let traced: FxHashMap<_, _> =
            self.work.iter().filter_map(|work| Some((work.dispatch?, (work.start, work.end)))).collect();
        for CountedLaunch { work, .. } in &mut self.counted {
            match work.dispatch.and_then(|dispatch| traced.get(&dispatch)) {
                Some(&times) => (work.start, work.end) = times,
                None if work.end > 0 => self.work.push(GpuSpan {
                    name: work.name.clone(),
                    attributes: work.attributes.clone(),
                    ..*work
                }),
                None => {}
            }
        }
    }

    /// Each cycle of a profiler may count its calls anew.
    fn raise_ids(&mut self, by: u64) {
        let calls = self.calls.iter_mut().map(|call| &mut call.correlation);
        let work = self.work.iter_mut().flat_map(|own| own.dispatch.iter_mut().chain([&mut own.correlation]));
        let counted = self.counted.iter_mut().flat_map(|own| &mut own.work.dispatch);
        let orderings = self.orderings.iter_mut().flat_map(|own| own.event.iter_mut().chain([&mut own.call]));
        let launches = self.collectives.iter_mut().filter_map(|own| match &mut own.waiter {
            Waiter::Kernel { launch } => Some(launch),
            Waiter::Thread { .. } => None,
        });
        let allocations = self.allocations.iter_mut().map(|(_, correlation)| correlation);
        let all = calls.chain(work).chain(counted).chain(orderings).chain(launches).chain(allocations);
        all.filter(|id| **id != 0).for_each(|id| *id = id.wrapping_add(by));
    }

    pub fn shift(&mut self, ns: u64) {
        let calls =
            self.calls.iter_mut().chain(&mut self.frames).map(|call| [&mut call.start, &mut call.end]);
        let work = self.work.iter_mut().map(|work| [&mut work.start, &mut work.end]);
        let collectives = self.collectives.iter_mut().map(|own| [&mut own.start, &mut own.end]);
        calls.chain(work).chain(collectives).flatten().for_each(|time| *time += ns);
    }

    pub fn times(&self) -> impl Iterator<Item = u64> {
        let spans = self
            .calls
            .iter()
            .chain(&self.frames)
            .map(|call| (call.start, call.end))
            .chain(self.work.iter().map(|work| (work.start, work.end)));
        let instants = self
            .allocations
            .iter()
            .map(|(allocation, _)| allocation.time)
            .chain(self.paging.iter().map(|&(time, _)| time));
        spans.chain(self.extent).flat_map(|(start, end)| [start, end]).chain(instants)
    }
}

impl Imported {
    /// Interns a name.
    pub fn name(&mut self, text: &str) -> Rc<str> {
        self.names.get(text).cloned().unwrap_or_else(|| {
            let name = Rc::<str>::from(text);
            self.names.insert(name.clone());
            name
        })
    }

    /// Taut's own names of kernels have no return type.
    pub fn kernel_name(&mut self, demangled: &str) -> Rc<str> {
        self.name(demangled.strip_prefix("void ").unwrap_or(demangled))
    }

    pub fn attributes(&mut self, all: &[(&'static str, u64)]) -> Rc<[(&'static str, u64)]> {
        self.attributes.get(all).cloned().unwrap_or_else(|| {
            let all = Rc::<[_]>::from(all);
            self.attributes.insert(all.clone());
            all
        })
    }

    /// Ranks on several hosts may have the same pid, in files that name no host.
    pub fn add_process(&mut self, host: &str, pid: u32, mut process: Process) {
        let extent = process.times().min().zip(process.times().max());
        let Some((start, end)) = extent.filter(|_| !process.is_empty()) else { return };
        let stretch = Stretch { start, end, events: process.len() };
        (process.pid, process.stretches) = (Some(pid), vec![stretch]);
        for key in (0..).map(|copy: u32| (host.to_owned(), pid.wrapping_add(copy << 22))) {
            let Some(known) = self.processes.get_mut(&key) else {
                return drop(self.processes.insert(key, process));
            };
            if (known.pid, known.rank) != (process.pid, process.rank) {
                continue;
            } else if known.stretches.contains(&stretch) {
                return self
                    .warn(format!("process {pid} is in two files with the same events, and counts once"));
            } else if known.has_cycles
                && process.has_cycles
                && known.stretches.iter().all(|own| own.end <= start || end <= own.start)
            {
                process.raise_ids((known.stretches.len() as u64) << 44);
                return known.append(process);
            }
        }
    }

    /// Assigns each event to a process, once all files are read.
    pub fn finish(&mut self) {
        let mut without_pid = std::mem::take(&mut self.without_pid);
        without_pid.sort_by_key(|file| file.tids.is_empty());
        for EventsWithoutPid { file_prefix, tids, events } in
            without_pid.into_iter().filter(|file| !file.events.is_empty())
        {
            let by_thread = tids.iter().find_map(|tid| self.pids_by_tid.get(tid));
            // A process's id is that of its first thread, which is usually the lowest thread id.
            let pid = by_thread.or(tids.iter().min()).or(self.pids_by_file_prefix.get(&file_prefix)).copied();
            let only = || {
                self.processes
                    .first_key_value()
                    .filter(|_| self.processes.len() == 1)
                    .map(|(key, _)| key.clone())
            };
            let key = pid.map(|pid| (String::new(), pid)).or_else(only).unwrap_or_default();
            if key.1 == 0 && !self.processes.is_empty() {
                self.warn(
                    "some files do not say which process they are of, and are shown as process 0".into(),
                );
            }
            self.pids_by_file_prefix.entry(file_prefix).or_insert(key.1);
            self.processes.entry(key).or_default().append(events);
        }
        self.processes.retain(|_, process| !process.is_empty());
        // Of AMD's files, only JSON and rocpd name a host.
        let in_json =
            Vec::from_iter(self.processes.keys().filter(|(host, _)| !host.is_empty()).map(|&(_, pid)| pid));
        if self
            .processes
            .extract_if(.., |(host, pid), own| host.is_empty() && own.pid.is_none() && in_json.contains(pid))
            .count()
            > 0
        {
            self.warn(
                "CSV files of a process that the JSON has too are left out, so that nothing counts twice"
                    .into(),
            );
        }
        self.processes.values_mut().for_each(Process::join_counted_with_work);
        self.decide_kinds_of_memory();
        for work in self.processes.values_mut().flat_map(|process| &mut process.work) {
            if taut_gpu::is_transfer(work.name.as_bytes()) {
                work.category = Category::GpuCopy;
            }
        }
        if self.processes.values().any(|process| !process.counted.is_empty()) {
            self.warn("each kernel that was counted ran alone, so the timeline and the idle time are not those of a plain run".into());
        }
    }

    /// CPUs come first among the agents. Without their list, the GPUs are taken to begin at the first that did work.
    fn decide_kinds_of_memory(&mut self) {
        let first_busy =
            self.processes.values().flat_map(|process| &process.work).map(|work| work.device).min();
        let is_cpu = |agent: u32| match self.cpu_agents.is_empty() {
            true => agent < first_busy.unwrap_or(1).clamp(1, FIRST_NUMBERED_GPU),
            false => self.cpu_agents.contains(&agent),
        };
        let allocations = self.processes.values_mut().flat_map(|process| &mut process.allocations);
        for (allocation, _) in allocations.filter(|(own, _)| own.kind == UNDECIDED_MEMORY) {
            allocation.kind = if is_cpu(allocation.device) { "pinned" } else { memory::DEVICE }.into();
        }
    }

    pub fn warn(&mut self, text: String) {
        self.warnings.extend((!self.warnings.contains(&text)).then_some(text));
    }

    pub fn contents(&self) -> [(usize, &'static str, &'static str); 7] {
        let sum = |count: &dyn Fn(&Process) -> usize| self.processes.values().map(count).sum();
        let of =
            |category| sum(&|process| process.work.iter().filter(|work| work.category == category).count());
        [
            (self.experiments.len(), "experiment", "experiments"),
            (of(Category::GpuKernel), "kernel", "kernels"),
            (of(Category::GpuCopy), "copy", "copies"),
            (sum(&|process| process.calls.len()), "call or range", "calls and ranges"),
            (sum(&|process| process.allocations.len()), "allocation or free", "allocations and frees"),
            (sum(&|process| process.counted.len()), "counted launch", "counted launches"),
            (sum(&|process| process.paging.len()), "event of unified memory", "events of unified memory"),
        ]
    }
}
