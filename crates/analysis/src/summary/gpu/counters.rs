//! Each kernel's hardware counters over its counted launches, and whether memory, compute or latency bounds the
//! kernel.

use crate::filter::Selection;
use crate::seconds;
use crate::summary::span_statistics::SpanRow;
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::collections::BTreeMap;
use taut_recording::{Category, GpuCounter, Meaning};

/// If neither memory nor compute reaches this percentage of its peak, a kernel is bound by latency.
const BOUND_PERCENT: f64 = 60.0;

#[derive(Debug, Serialize)]
pub struct KernelCountersRow {
    pub kernel: String,
    pub device: String,
    /// The number of launches that were counted.
    pub launches: u64,
    pub mean_seconds: Option<f64>,
    /// How many times each launch was run to collect all the counters.
    pub passes: u32,
    /// `memory`, `compute` or `latency`, if the shares of both peaks are known.
    pub bound: Option<&'static str>,
    pub memory_percent: Option<f64>,
    pub compute_percent: Option<f64>,
    pub occupancy_percent: Option<f64>,
    pub l1_hit_percent: Option<f64>,
    pub l2_hit_percent: Option<f64>,
    /// To and from the device's memory.
    pub bytes_per_second: Option<f64>,
    pub counters: Vec<CounterRow>,
}

#[derive(Debug, Serialize)]
pub struct CounterRow {
    pub name: String,
    pub unit: String,
    pub rule: &'static str,
    pub launches: u64,
    pub mean: f64,
    pub min: f64,
    pub max: f64,
    /// The mean of each instance, if there are several.
    pub parts: Vec<f64>,
}

struct Sums {
    counter: GpuCounter,
    launches: u64,
    sum: f64,
    extremes: (f64, f64),
    parts: Vec<f64>,
    ns: f64,
    /// The sum of each value times the duration of its launch.
    weighted: f64,
}

#[derive(Default)]
struct Kernel {
    launches: u64,
    ns: f64,
    passes: u32,
    counters: BTreeMap<String, Sums>,
}

/// By kernel and the device's name.
#[derive(Default)]
pub(crate) struct GpuCounters(BTreeMap<(String, String), Kernel>);

impl GpuCounters {
    pub fn add_part(&mut self, selection: &Selection) {
        let catalog = selection.catalog;
        for counted in &catalog.counted_kernels {
            if !selection.has_process(counted.process)
                || selection.window.clip(counted.start, counted.end).is_none()
            {
                continue;
            }
            let kernel = self
                .0
                .entry((catalog[counted.kernel].into(), catalog[counted.device].name.clone()))
                .or_default();
            let ns = counted.end.saturating_sub(counted.start) as f64;
            (kernel.launches, kernel.ns, kernel.passes) =
                (kernel.launches + 1, kernel.ns + ns, kernel.passes.max(counted.passes));
            for (id, parts) in &counted.values {
                let (counter, value) = (&catalog[*id], catalog[*id].rule.combine(parts));
                if value.is_finite() && !parts.is_empty() {
                    kernel
                        .counters
                        .entry(counter.name.clone())
                        .or_insert_with(|| Sums::new(counter))
                        .add(value, parts, ns);
                }
            }
        }
    }

    /// The kernel with the most time in the whole run comes first.
    pub fn finish(self, spans: &[SpanRow]) -> Vec<KernelCountersRow> {
        let kernels = spans.iter().filter(|span| span.category == Category::GpuKernel.name());
        let positions: FxHashMap<_, _> =
            kernels.enumerate().map(|(position, span)| (span.name.as_str(), position)).collect();
        let mut rows: Vec<_> =
            self.0.into_iter().map(|((name, device), kernel)| kernel.row(name, device)).collect();
        rows.sort_by_key(|row| positions.get(row.kernel.as_str()).copied().unwrap_or(usize::MAX));
        rows
    }
}

impl Sums {
    fn new(counter: &GpuCounter) -> Self {
        let extremes = (f64::MAX, f64::MIN);
        Self {
            counter: counter.clone(),
            launches: 0,
            sum: 0.0,
            extremes,
            parts: Vec::new(),
            ns: 0.0,
            weighted: 0.0,
        }
    }

    fn add(&mut self, value: f64, parts: &[f64], ns: f64) {
        (self.launches, self.sum) = (self.launches + 1, self.sum + value);
        (self.ns, self.weighted) = (self.ns + ns, self.weighted + value * ns);
        self.extremes = (self.extremes.0.min(value), self.extremes.1.max(value));
        self.parts.resize(self.parts.len().max(parts.len()), 0.0);
        self.parts.iter_mut().zip(parts).for_each(|(sum, part)| *sum += part);
    }

    /// The mean of a percentage, weighted by the durations of the launches.
    fn share(&self) -> f64 {
        if self.ns > 0.0 { self.weighted / self.ns } else { self.sum / self.launches as f64 }
    }

    fn row(self) -> CounterRow {
        let (GpuCounter { name, unit, rule, .. }, launches) = (self.counter, self.launches);
        let parts =
            self.parts.iter().filter(|_| self.parts.len() > 1).map(|sum| sum / launches as f64).collect();
        let (min, max) = self.extremes;
        CounterRow {
            name,
            unit,
            rule: rule.name(),
            launches,
            mean: self.sum / launches as f64,
            min,
            max,
            parts,
        }
    }
}

impl Kernel {
    fn row(self, kernel: String, device: String) -> KernelCountersRow {
        let all = || self.counters.values();
        let share = |meaning| {
            all().filter(|sums| sums.counter.meaning == Some(meaning)).map(Sums::share).reduce(f64::max)
        };
        let rate = |is_read: bool| {
            all().filter(|sums| sums.ns > 0.0).find_map(|sums| match (sums.counter.meaning?, is_read) {
                (Meaning::Read(unit), true) | (Meaning::Written(unit), false) => {
                    Some(sums.sum * f64::from(unit) * 1e9 / sums.ns)
                }
                _ => None,
            })
        };
        let mean = |meaning| {
            all()
                .find(|sums| sums.counter.meaning == Some(meaning))
                .map(|sums| sums.sum / sums.launches as f64)
        };
        let counted_hits = || {
            let (hits, misses) = mean(Meaning::L2HitCount).zip(mean(Meaning::L2MissCount))?;
            (hits + misses > 0.0).then(|| 100.0 * hits / (hits + misses))
        };
        let (memory_percent, compute_percent) = (share(Meaning::MemoryShare), share(Meaning::ComputeShare));
        let bound = memory_percent.zip(compute_percent).map(|(memory, compute)| match memory >= compute {
            _ if memory.max(compute) < BOUND_PERCENT => "latency",
            true => "memory",
            false => "compute",
        });
        KernelCountersRow {
            kernel,
            device,
            launches: self.launches,
            mean_seconds: (self.ns > 0.0).then(|| seconds(self.ns as u64) / self.launches as f64),
            passes: self.passes,
            bound,
            memory_percent,
            compute_percent,
            occupancy_percent: share(Meaning::Occupancy),
            l1_hit_percent: share(Meaning::L1Hits),
            l2_hit_percent: share(Meaning::L2Hits).or_else(counted_hits),
            bytes_per_second: rate(true).zip(rate(false)).map(|(read, written)| read + written),
            counters: self.counters.into_values().map(Sums::row).collect(),
        }
    }
}
