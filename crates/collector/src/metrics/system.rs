//! The whole host, which shows what else competed with the program.

use super::{Gauges, Poller};
use crate::clock::SECOND;
use crate::component::{Component, Measure, Setting};
use crate::tasks::Tasks;
use procfs::{CpuInfo, Current, CurrentSI, KernelStats, Meminfo};
use std::fs;
use std::path::PathBuf;
use taut_recording::EventEncoder;

pub const SYSTEM: Component = Component {
    name: "system-metrics",
    summary: "The host's CPU use and frequency, memory, context switches, and disk and network traffic over time",
    metrics: &[CPU, FREQUENCY, MEMORY, SWITCHES, DISK_READ, DISK_WRITTEN, RECEIVED, SENT],
    settings: &[INTERVAL_MS],
    probe: |_| match KernelStats::current() {
        Ok(_) if frequency_files().is_empty() => {
            Ok("no cpufreq driver, so the frequency may be only the nominal one".into())
        }
        Ok(_) => Ok(String::new()),
        Err(error) => Err(format!("/proc cannot be read: {error}")),
    },
    poller: |config| {
        let (interval_ms, frequency_files) = (config.number(&INTERVAL_MS), frequency_files());
        Some(Box::new(Host {
            interval_ms,
            frequency_files,
            disks: disks(),
            gauges: Gauges::default(),
            frequency_due: 0,
        }))
    },
    unfit: |run| run.keeps_no_events(),
    is_of_host: true,
    ..Component::BLANK
};

const INTERVAL_MS: Setting = Setting {
    key: "system-metrics.interval-ms",
    default: "200",
    summary: "Time between readings",
    range: Some((10, 3_600_000)),
};

const CPU: Measure = Measure::new("host CPU use", "%", "100 is one whole CPU");
const FREQUENCY: Measure = Measure::new("host CPU frequency", "MHz", "Mean over CPUs, read once a second");
const MEMORY: Measure =
    Measure::new("host memory available", "bytes", "What could be allocated without swapping");
const SWITCHES: Measure = Measure::new("host context switches", "1/s", "On all CPUs");
const DISK_READ: Measure = Measure::new("host disk read", "bytes/s", "From all local disks");
const DISK_WRITTEN: Measure = Measure::new("host disk written", "bytes/s", "To all local disks");
const RECEIVED: Measure =
    Measure::new("host network received", "bytes/s", "On all interfaces, loopback included");
const SENT: Measure = Measure::new("host network sent", "bytes/s", "On all interfaces, loopback included");

/// The unit of `/proc/diskstats`, whatever the disk's own.
const SECTOR_BYTES: u64 = 512;

struct Host {
    interval_ms: u64,
    frequency_files: Vec<PathBuf>,
    frequency_due: u64,
    disks: Vec<String>,
    gauges: Gauges,
}

fn entries(folder: &str) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn frequency_files() -> Vec<PathBuf> {
    entries("/sys/devices/system/cpu/cpufreq")
        .map(|policy| policy.join("scaling_cur_freq"))
        .filter(|path| path.exists())
        .collect()
}

/// Partitions and mapped devices would count the same bytes again.
fn disks() -> Vec<String> {
    let real = entries("/sys/block").filter(|disk| disk.join("device").exists());
    real.filter_map(|disk| Some(disk.file_name()?.to_str()?.to_owned())).collect()
}

impl Host {
    fn megahertz(&self) -> Option<f64> {
        let read = |path: &PathBuf| Some(fs::read_to_string(path).ok()?.trim().parse::<f64>().ok()? / 1000.0);
        let mut values: Vec<_> = self.frequency_files.iter().filter_map(read).collect();
        if values.is_empty() {
            let info = CpuInfo::current().ok()?;
            values = (0..info.num_cores())
                .filter_map(|cpu| info.get_field(cpu, "cpu MHz")?.parse().ok())
                .collect();
        }
        (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64)
    }
}

impl Poller for Host {
    fn interval_ms(&self) -> u64 {
        self.interval_ms
    }

    fn poll(&mut self, now: u64, _: &Tasks, encoder: &mut EventEncoder) {
        let mut totals = Vec::new();
        if let Ok(KernelStats { total: cpu, ctxt, .. }) = KernelStats::current() {
            let busy = cpu.user + cpu.nice + cpu.system + cpu.irq.unwrap_or(0) + cpu.softirq.unwrap_or(0);
            totals.extend([(&CPU, busy * 100 / procfs::ticks_per_second()), (&SWITCHES, ctxt)]);
        }
        if let Ok(all) = procfs::diskstats() {
            let disks = || all.iter().filter(|disk| self.disks.contains(&disk.name));
            totals.push((&DISK_READ, disks().map(|disk| disk.sectors_read * SECTOR_BYTES).sum()));
            totals.push((&DISK_WRITTEN, disks().map(|disk| disk.sectors_written * SECTOR_BYTES).sum()));
        }
        if let Ok(interfaces) = procfs::net::dev_status() {
            totals.push((&RECEIVED, interfaces.values().map(|interface| interface.recv_bytes).sum()));
            totals.push((&SENT, interfaces.values().map(|interface| interface.sent_bytes).sum()));
        }
        for (measure, total) in totals {
            self.gauges.rate(measure, now, total as f64, encoder);
        }
        if let Some(bytes) = Meminfo::current().ok().and_then(|memory| memory.mem_available) {
            self.gauges.level(&MEMORY, now, bytes as f64, encoder);
        }
        if now >= self.frequency_due {
            self.frequency_due = now + SECOND;
            self.megahertz()
                .into_iter()
                .for_each(|megahertz| self.gauges.level(&FREQUENCY, now, megahertz, encoder));
        }
    }
}
