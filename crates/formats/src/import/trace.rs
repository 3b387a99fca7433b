//! What the files of AMD's tools hold, in one form. Times are `CLOCK_BOOTTIME`.

use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;
use taut_gpu::memory::Allocation;
use taut_gpu::paging::Step;
use taut_recording::{Category, Device};

/// Above the numbers of agents, which stand for their devices.
pub const FIRST_SVM_DEVICE: u32 = 1 << 16;

pub struct Call {
    pub tid: u32,
    pub name: Rc<str>,
    pub category: Category,
    pub start: u64,
    pub end: u64,
    /// 0 for none.
    pub correlation: u64,
}

pub struct Work {
    pub name: Rc<str>,
    pub category: Category,
    pub device: u32,
    pub queue: u32,
    pub start: u64,
    pub end: u64,
    pub correlation: u64,
    pub dispatch: Option<u64>,
    pub attributes: Vec<(&'static str, u64)>,
}

pub struct Counted {
    /// Its times are 0 if the file has none.
    pub work: Work,
    pub values: Vec<(Rc<str>, Vec<f64>)>,
}

#[derive(Default)]
pub struct Process {
    pub command: Option<String>,
    pub extent: Option<(u64, u64)>,
    pub devices: BTreeMap<u32, Device>,
    /// The device of each GPU, in the order in which ROCm numbers them.
    pub gpus: Vec<u32>,
    pub calls: Vec<Call>,
    pub work: Vec<Work>,
    pub counted: Vec<Counted>,
    /// Places in `counted`, by the id and the start of the dispatch.
    pub counted_by_dispatch: FxHashMap<(u64, u64), usize>,
    /// With the id of the call.
    pub allocations: Vec<(Allocation, u64)>,
    pub paging: Vec<(u64, Step)>,
}

/// The events of a file that does not name their process.
pub struct Unclaimed {
    /// Its folder, and the start of its name, which rocprofv3 gives to all files of one process.
    pub family: PathBuf,
    pub tids: Vec<u32>,
    pub events: Process,
}

#[derive(Default)]
pub struct Trace {
    /// By host and pid.
    pub processes: BTreeMap<(String, u32), Process>,
    pub unclaimed: Vec<Unclaimed>,
    pub pids_by_family: FxHashMap<PathBuf, u32>,
    pub pids_by_tid: FxHashMap<u32, u32>,
    pub warnings: Vec<String>,
    names: rustc_hash::FxHashSet<Rc<str>>,
}

impl Counted {
    pub fn add(&mut self, counter: Rc<str>, value: f64) {
        match self.values.iter_mut().rfind(|(name, _)| *name == counter) {
            Some((_, parts)) => parts.push(value),
            None => self.values.push((counter, vec![value])),
        }
    }
}

impl Process {
    fn is_empty(&self) -> bool {
        self.calls.len() + self.work.len() + self.counted.len() + self.allocations.len() + self.paging.len()
            == 0
    }

    fn absorb(&mut self, other: Self) {
        self.calls.extend(other.calls);
        self.work.extend(other.work);
        self.counted.extend(other.counted);
        self.allocations.extend(other.allocations);
        self.paging.extend(other.paging);
    }

    /// Counters name their kernels too, for when there is no trace of those.
    fn join_counted_with_work(&mut self) {
        let traced: FxHashMap<_, _> =
            self.work.iter().filter_map(|work| Some((work.dispatch?, (work.start, work.end)))).collect();
        for Counted { work, .. } in &mut self.counted {
            match work.dispatch.and_then(|dispatch| traced.get(&dispatch)) {
                Some(&times) => (work.start, work.end) = times,
                None if work.end > 0 => self.work.push(Work {
                    name: work.name.clone(),
                    attributes: work.attributes.clone(),
                    ..*work
                }),
                None => {}
            }
        }
    }

    pub fn times(&self) -> impl Iterator<Item = u64> {
        let spans = self
            .calls
            .iter()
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

impl Trace {
    pub fn name(&mut self, text: &str) -> Rc<str> {
        self.names.get(text).cloned().unwrap_or_else(|| {
            let name = Rc::<str>::from(text);
            self.names.insert(name.clone());
            name
        })
    }

    /// Once all files are read: gives each event a process.
    pub fn settle(&mut self) {
        let mut unclaimed = std::mem::take(&mut self.unclaimed);
        unclaimed.sort_by_key(|file| file.tids.is_empty());
        for Unclaimed { family, tids, events } in unclaimed.into_iter().filter(|file| !file.events.is_empty())
        {
            let by_thread = tids.iter().find_map(|tid| self.pids_by_tid.get(tid));
            // A process's first thread has its id, which is most often the lowest.
            let pid = by_thread.or(tids.iter().min()).or(self.pids_by_family.get(&family)).copied();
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
            self.pids_by_family.entry(family).or_insert(key.1);
            self.processes.entry(key).or_default().absorb(events);
        }
        self.processes.retain(|_, process| !process.is_empty());
        // Only JSON names a host.
        let in_json =
            Vec::from_iter(self.processes.keys().filter(|(host, _)| !host.is_empty()).map(|&(_, pid)| pid));
        if in_json.into_iter().filter_map(|pid| self.processes.remove(&(String::new(), pid))).count() > 0 {
            self.warn(
                "CSV files of a process that the JSON has too are left out, so that nothing counts twice"
                    .into(),
            );
        }
        self.processes.values_mut().for_each(Process::join_counted_with_work);
        if self.processes.values().any(|process| !process.counted.is_empty()) {
            self.warn("each kernel that was counted ran alone, so the timeline and the idle time are not those of a plain run".into());
        }
    }

    pub fn warn(&mut self, text: String) {
        self.warnings.extend((!self.warnings.contains(&text)).then_some(text));
    }

    pub fn contents(&self) -> [(usize, &'static str, &'static str); 6] {
        let sum = |count: &dyn Fn(&Process) -> usize| self.processes.values().map(count).sum();
        let of =
            |category| sum(&|process| process.work.iter().filter(|work| work.category == category).count());
        [
            (of(Category::GpuKernel), "kernel", "kernels"),
            (of(Category::GpuCopy), "copy", "copies"),
            (sum(&|process| process.calls.len()), "call or range", "calls and ranges"),
            (sum(&|process| process.allocations.len()), "allocation or free", "allocations and frees"),
            (sum(&|process| process.counted.len()), "counted launch", "counted launches"),
            (sum(&|process| process.paging.len()), "event of unified memory", "events of unified memory"),
        ]
    }
}

/// A kernel's attributes. AMD's grid counts work-items.
pub fn shape(
    items: [u32; 3],
    group: [u32; 3],
    registers: u32,
    shared_bytes: u32,
) -> Vec<(&'static str, u64)> {
    let grid = std::array::from_fn(|axis| items[axis].div_ceil(group[axis].max(1)));
    taut_gpu::shape(grid, group, registers, shared_bytes).into()
}

/// From a name such as `MEMORY_COPY_HOST_TO_DEVICE`.
pub fn copy_name(direction: &str) -> String {
    let direction = direction.to_lowercase().replace('_', " ");
    format!("copy {}", direction.trim_start_matches("memory copy "))
}

/// From the kind of call, such as `HIP_RUNTIME_API`.
pub fn call_category(domain: &str) -> Category {
    match domain.to_uppercase().split('_').next() {
        Some("MARKER" | "ROCTX") => Category::Region,
        Some("RCCL") => Category::Nccl,
        _ => Category::GpuApi,
    }
}
