//! Each process's use of the machine.

use super::{Gauges, Poller};
use crate::component::{Component, Measure, Setting};
use crate::tasks::Tasks;
use procfs::FromRead;
use procfs::process::{Io, Stat};
use rustc_hash::FxHashMap;
use taut_recording::{EventEncoder, ProcessId};

pub const PROCESS: Component = Component {
    name: "process-metrics",
    summary: "Each process's CPU use, memory, faults, context switches and I/O over time",
    metrics: &[
        CPU,
        RESIDENT,
        VIRTUAL,
        THREADS,
        MINOR_FAULTS,
        MAJOR_FAULTS,
        SWITCHES,
        READ,
        WRITTEN,
        DISK_READ,
        DISK_WRITTEN,
    ],
    settings: &[INTERVAL_MS],
    probe: |_| {
        Stat::from_file("/proc/self/stat")
            .map(|_| String::new())
            .map_err(|error| format!("/proc cannot be read: {error}"))
    },
    poller: |config| {
        Some(Box::new(Processes { interval_ms: config.number(&INTERVAL_MS), gauges: FxHashMap::default() }))
    },
    unfit: |run| run.keeps_no_events(),
    ..Component::BLANK
};

const INTERVAL_MS: Setting = Setting {
    key: "process-metrics.interval-ms",
    default: "100",
    summary: "Time between readings",
    range: Some((10, 3_600_000)),
};

const CPU: Measure = Measure::new("CPU use", "%", "100 is one whole CPU");
const RESIDENT: Measure = Measure::new("resident memory", "bytes", "Memory in RAM");
const VIRTUAL: Measure = Measure::new("virtual memory", "bytes", "Address space in use");
const THREADS: Measure = Measure::new("threads", "count", "Living threads");
const MINOR_FAULTS: Measure = Measure::new("minor faults", "1/s", "Page faults served from memory");
const MAJOR_FAULTS: Measure = Measure::new("major faults", "1/s", "Page faults that waited for a disk");
const SWITCHES: Measure = Measure::new("context switches", "1/s", "Times that a thread left its CPU");
const READ: Measure = Measure::new("read", "bytes/s", "By read calls, on files, pipes and sockets");
const WRITTEN: Measure = Measure::new("written", "bytes/s", "By write calls, on files, pipes and sockets");
const DISK_READ: Measure = Measure::new("disk read", "bytes/s", "Fetched from storage");
const DISK_WRITTEN: Measure = Measure::new("disk written", "bytes/s", "Bound for storage");

struct Processes {
    interval_ms: u64,
    gauges: FxHashMap<ProcessId, Gauges>,
}

impl Poller for Processes {
    fn interval_ms(&self) -> u64 {
        self.interval_ms
    }

    fn poll(&mut self, now: u64, tasks: &Tasks, encoder: &mut EventEncoder) {
        let mut earlier = std::mem::take(&mut self.gauges);
        for (pid, process) in &tasks.processes {
            let Ok(stat) = Stat::from_file(format!("/proc/{pid}/stat")) else { continue };
            let gauges = earlier
                .remove(&process.id)
                .unwrap_or(Gauges { process: Some(process.id), ..Gauges::default() });
            let gauges = self.gauges.entry(process.id).or_insert(gauges);
            for (measure, value) in [
                (&RESIDENT, stat.rss * procfs::page_size()),
                (&VIRTUAL, stat.vsize),
                (&THREADS, stat.num_threads as u64),
            ] {
                gauges.level(measure, now, value as f64, encoder);
            }
            let cpu_hundredths = (stat.utime + stat.stime) * 100 / procfs::ticks_per_second();
            let totals = [
                (&CPU, cpu_hundredths),
                (&MINOR_FAULTS, stat.minflt),
                (&MAJOR_FAULTS, stat.majflt),
                (&SWITCHES, process.context_switches),
            ];
            let io = Io::from_file(format!("/proc/{pid}/io"));
            let io = io.map(|io| {
                [
                    (&READ, io.rchar),
                    (&WRITTEN, io.wchar),
                    (&DISK_READ, io.read_bytes),
                    (&DISK_WRITTEN, io.write_bytes),
                ]
            });
            for (measure, total) in totals.into_iter().chain(io.into_iter().flatten()) {
                gauges.rate(measure, now, total as f64, encoder);
            }
        }
    }
}
