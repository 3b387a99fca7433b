//! What stands out in a summary. The rules here decide what is worth saying, and the caller words it.
//!
//! A new rule is a variant of [`Finding`], a function, and an entry in `RULES`.

mod imbalance;
mod tracing_overhead;

pub use imbalance::{SlowRank, Straggler, slow_rank, straggler};
pub use tracing_overhead::TracingOverhead;

use crate::call_tree::Measure;
use crate::causal::Curve;
use crate::summary::{FunctionRow, SpanRow, Summary, WaitRow};

/// Ranks that wait for less than this share of their wall time are not reported.
const LEAST_WAITING_SHARE: f64 = 0.05;
/// A run that keeps fewer cores busy than this is mostly blocked.
const LEAST_BUSY_CORES: f64 = 0.9;
/// Waiting for a CPU is reported from this share of the CPU time.
const LEAST_RUNNABLE_SHARE: f64 = 0.2;

pub enum Finding<'a> {
    /// The causal experiment with the surest gain.
    BestExperiment(&'a Curve),
    /// The times are sums over all ranks, and `rank` caused the most waiting.
    LatePartner {
        rank: u32,
        waiting_seconds: f64,
        wall_seconds: f64,
    },
    /// The times are sums over all GPUs, from the first work of each to its last.
    IdleGpus {
        gpus: usize,
        idle_seconds: f64,
        active_seconds: f64,
    },
    /// `bound` is known only from hardware counters.
    LongestKernel {
        kernel: &'a SpanRow,
        all_kernels_seconds: f64,
        bound: Option<&'static str>,
    },
    BouncingMemory {
        ranges: usize,
        migrated_bytes: f64,
    },
    HottestFunction {
        function: &'a FunctionRow,
        cpu_seconds: f64,
    },
    /// The longest wait of a run that keeps less than one core busy.
    MostlyBlocked(&'a WaitRow),
    TooFewCpus {
        runnable_seconds: f64,
    },
}

type Rule = fn(&Summary) -> Option<Finding<'_>>;

/// In the order in which their findings are shown.
const RULES: &[Rule] = &[
    best_experiment,
    late_partner,
    idle_gpus,
    longest_kernel,
    bouncing_memory,
    hottest_function,
    mostly_blocked,
    too_few_cpus,
];

pub fn findings(summary: &Summary) -> impl Iterator<Item = Finding<'_>> {
    RULES.iter().filter_map(|rule| rule(summary))
}

fn best_experiment(summary: &Summary) -> Option<Finding<'_>> {
    summary.causal.first().map(Finding::BestExperiment)
}

fn late_partner(summary: &Summary) -> Option<Finding<'_>> {
    let ranks = &summary.job.as_ref()?.ranks;
    let waiting_seconds = ranks.iter().map(|rank| rank.waiting_seconds).sum();
    let wall_seconds = ranks.iter().map(|rank| rank.wall_seconds).sum();
    let late = ranks.iter().max_by(|a, b| a.caused_waiting_seconds.total_cmp(&b.caused_waiting_seconds))?;
    let finding = Finding::LatePartner { rank: late.rank, waiting_seconds, wall_seconds };
    (waiting_seconds > LEAST_WAITING_SHARE * wall_seconds).then_some(finding)
}

fn idle_gpus(summary: &Summary) -> Option<Finding<'_>> {
    let busy_seconds: f64 = summary.gpus.iter().map(|gpu| gpu.busy_seconds).sum();
    let active_seconds: f64 = summary.gpus.iter().map(|gpu| gpu.active_seconds).sum();
    let (gpus, idle_seconds) = (summary.gpus.len(), active_seconds - busy_seconds);
    (active_seconds > 0.0).then_some(Finding::IdleGpus { gpus, idle_seconds, active_seconds })
}

fn longest_kernel(summary: &Summary) -> Option<Finding<'_>> {
    let kernels = || summary.spans.iter().filter(|span| span.category == "gpu_kernel");
    let (kernel, all_kernels_seconds) = (kernels().next()?, kernels().map(|span| span.total_seconds).sum());
    let bound = summary.gpu_counters.iter().find(|row| row.kernel == kernel.name).and_then(|row| row.bound);
    Some(Finding::LongestKernel { kernel, all_kernels_seconds, bound })
}

fn bouncing_memory(summary: &Summary) -> Option<Finding<'_>> {
    let ranges = &summary.unified_memory.bouncing;
    let migrated_bytes = ranges.iter().map(|range| range.migrated_bytes as f64).sum();
    (migrated_bytes > 0.0).then_some(Finding::BouncingMemory { ranges: ranges.len(), migrated_bytes })
}

fn hottest_function(summary: &Summary) -> Option<Finding<'_>> {
    let function = summary.functions.first().filter(|row| row.self_seconds > 0.0)?;
    Some(Finding::HottestFunction { function, cpu_seconds: summary.tree.sum(Measure::CPU) / 1e9 })
}

fn mostly_blocked(summary: &Summary) -> Option<Finding<'_>> {
    let is_idle = summary.times.cpu_seconds < LEAST_BUSY_CORES * summary.wall_seconds;
    summary.waits.first().filter(|_| is_idle).map(Finding::MostlyBlocked)
}

fn too_few_cpus(summary: &Summary) -> Option<Finding<'_>> {
    let runnable_seconds = summary.times.runnable_seconds;
    (runnable_seconds > LEAST_RUNNABLE_SHARE * summary.times.cpu_seconds)
        .then_some(Finding::TooFewCpus { runnable_seconds })
}
