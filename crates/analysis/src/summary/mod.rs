//! Where the time went: every table of the report, and the JSON that `taut report --json` prints.
//!
//! A summary takes one pass over the events, in memory that follows the number of distinct names and stacks.

mod aggregates;
mod counters;
mod coverage;
mod gpu;
mod line_times;
mod locks;
mod meanings;
mod memory;
mod neural;
mod ranks;
mod sample_correction;
mod samples;
mod span_statistics;
mod span_tree;
mod spans;
mod spread;
mod threads;
mod unified_memory;

pub use counters::SeriesRow;
pub use coverage::{CoverageRow, coverage};
pub use gpu::busy::GpuRow;
pub use gpu::counters::{CounterRow, KernelCountersRow};
pub use gpu::energy::EnergyRow;
pub use gpu::python_lines::GpuLineRow;
pub use line_times::LineTimes;
pub use locks::{LockRow, LockThread};
pub use meanings::ActivityRow;
pub use memory::{GpuPeak, Memory, MemoryChart, PoolTable};
pub use neural::{LayerBlock, LayerRow, OperatorRow, ShapeRow, layer_tree};
pub use ranks::{Job, Matrix, MessageRow, RankRow};
pub use sample_correction::{SampleBalance, SampleCorrections, clip_sample};
pub use samples::{EventRow, FunctionRow, LineRow, StackShares, WaitRow};
pub use span_statistics::SpanRow;
pub use span_tree::CallRow;
pub use spans::{ENCLOSING_CATEGORIES, MarkRow};
pub use spread::Spread;
pub use threads::{ProcessRow, ThreadRow, Times};
pub use unified_memory::{
    AllocationRow, BouncingRow, CallSite, CauseRow, FaultSiteRow, KernelTrafficRow, Traffic, UnifiedMemory,
};

use crate::call_tree::CallTree;
use crate::causal::{Curve, curves};
use crate::ending::exit_of;
use crate::error::Error;
use crate::filter::Filter;
use crate::findings::Diagnosis;
use crate::job::{self, ClockRow};
use crate::memory::Usage;
use crate::replay::CriticalPath;
use crate::seconds;
use aggregates::Aggregates;
use ranks::MpiWaits;
use serde::Serialize;
use taut_recording::{Exit, Progress, Recording, Window};

/// Keys may be added under the same version. No key is ever removed or given another meaning.
const JSON_VERSION: u32 = 1;

/// Lists are whole, and sorted with the heaviest row first.
#[derive(Serialize)]
pub struct Summary {
    pub version: u32,
    pub complete: bool,
    pub summary_only: bool,
    /// Made from another tool's files, which have no samples, CPU times or exit status.
    pub imported: bool,
    pub command: String,
    /// The recording was closed in good order before the program ended.
    pub detached: bool,
    /// How the program ended. Both fields are `None` if the recording stops before the program does.
    pub exit_status: Option<i32>,
    pub exit_signal: Option<i32>,
    pub wall_seconds: f64,
    /// Less than the wall time if only stretches were recorded. All totals are of this time.
    pub recorded_seconds: f64,
    /// The start and the end of each stretch that was recorded. Empty if there was no such pause.
    pub recorded_stretches: Vec<[f64; 2]>,
    #[serde(flatten)]
    pub times: Times,
    /// The part of the blocked time in which a pool's thread, a shell or a launcher had nothing to do.
    pub idle_seconds: f64,
    #[serde(flatten)]
    pub diagnosis: Diagnosis,
    pub lost_events: u64,
    pub losses: Vec<LossRow>,
    pub warnings: Vec<String>,
    pub components: Vec<String>,
    pub stacks: StackShares,
    pub overhead: Option<Overhead>,
    pub processes: Vec<ProcessRow>,
    pub threads: Vec<ThreadRow>,
    pub functions: Vec<FunctionRow>,
    pub lines: Vec<LineRow>,
    pub waits: Vec<WaitRow>,
    pub cpu_activities: Vec<ActivityRow>,
    pub blocked_activities: Vec<ActivityRow>,
    pub spans: Vec<SpanRow>,
    /// The tree of spans, once [`Self::with_calls`] has added it. Empty under a filter by thread or time.
    pub calls: Vec<CallRow>,
    pub operators: Vec<OperatorRow>,
    pub layers: Vec<LayerRow>,
    pub marks: Vec<MarkRow>,
    pub coverage: Vec<CoverageRow>,
    pub gpu_lines: Vec<GpuLineRow>,
    pub gpus: Vec<GpuRow>,
    pub memory: Memory,
    pub gpu_counters: Vec<KernelCountersRow>,
    pub energy: Vec<EnergyRow>,
    pub cpu_events: Vec<EventRow>,
    pub metrics: Vec<SeriesRow>,
    pub causal: Vec<Curve>,
    pub job: Option<Job>,
    /// Empty if there is one host.
    pub clocks: Vec<ClockRow>,
    pub locks: Vec<LockRow>,
    pub unified_memory: UnifiedMemory,
    /// Finding the path takes a pass of its own, so a caller that wants it uses [`Self::with_critical_path`].
    pub critical_path: Option<CriticalPath>,
    #[serde(skip)]
    pub(crate) sample_period_seconds: f64,
    #[serde(skip)]
    pub tree: CallTree,
    #[serde(skip)]
    stack_weights: samples::StackWeights,
}

#[derive(Debug, Serialize)]
pub struct LossRow {
    pub cause: String,
    pub count: u64,
}

/// What Taut itself used.
#[derive(Debug, Serialize)]
pub struct Overhead {
    pub collector_cpu_seconds: f64,
    pub collector_peak_bytes: u64,
    pub ring_wait_seconds: f64,
}

impl Summary {
    pub fn of(recording: &Recording, filter: &Filter, progress: Progress) -> Result<Self, Error> {
        filter.check(recording)?;
        let (aggregates, waits) = std::thread::scope(|scope| {
            let has_transfers = recording.parts.iter().any(|part| part.transfer_count() > 0);
            let waits = has_transfers.then(|| scope.spawn(|| MpiWaits::of(recording, filter)));
            let aggregates = Aggregates::read(recording, filter, progress);
            (aggregates, waits.map(|waits| waits.join().expect("matching does not panic")).transpose())
        });
        let (mut aggregates, usage) = (aggregates?, Usage::of(recording, filter)?);
        aggregates.samples.add_memory(&usage, recording);
        let is_whole_run = filter.processes.is_empty() && filter.fits_totals();
        let memory = Memory::of(usage, recording, is_whole_run);
        Ok(Self { memory, ..Self::new(recording, filter.window, aggregates, waits?.unwrap_or_default()) })
    }

    /// The tree of spans is as large as the rest of a summary, and is seldom shown.
    pub fn with_calls(self, recording: &Recording, filter: &Filter) -> Self {
        Self { calls: span_tree::span_tree(recording, filter), ..self }
    }

    /// Where stacks seldom repeat, they are most of a summary. The rows of functions and lines stay.
    pub fn without_stacks(self) -> Self {
        Self { tree: CallTree::default(), stack_weights: Default::default(), ..self }
    }

    pub fn with_critical_path(self, critical_path: Option<CriticalPath>) -> Self {
        Self { critical_path, ..self }
    }

    /// That takes passes of its own, as the critical path does.
    pub fn with_diagnosis(self, diagnosis: Option<Diagnosis>) -> Self {
        Self { diagnosis: diagnosis.unwrap_or_default(), ..self }
    }

    /// All that is known without reading any event: the ending, the wall time, losses and warnings.
    pub fn without_events(recording: &Recording) -> Self {
        Self::new(recording, Window::default(), Aggregates::default(), MpiWaits::default())
    }

    fn new(recording: &Recording, window: Window, aggregates: Aggregates, waits: MpiWaits) -> Self {
        let Aggregates {
            mut samples,
            spans,
            threads,
            gpus,
            gpu_counters,
            unified_memory,
            counters,
            locks,
            ..
        } = aggregates;
        let first = &recording.parts[0].catalog;
        let catalogs = || recording.parts.iter().map(|part| &part.catalog);
        let launch =
            catalogs().filter_map(|catalog| Some(catalog.processes.first()?.start)).min().unwrap_or(0);
        let (from, to) = window.clip(launch, recording.end()).unwrap_or_default();
        let wall_ns = to.saturating_sub(from);
        let (recorded_ns, stretches) = (first.recorded_ns(from, to), first.recorded(from, to));
        let exit = exit_of(recording);
        let losses: Vec<_> = recording
            .losses()
            .into_iter()
            .map(|(cause, count)| LossRow { cause: cause.into(), count })
            .collect();
        let mut times = Times::default();
        threads.processes.iter().for_each(|process| times += process.times);
        let job = Job::of(recording, &threads.processes, &spans.mpi_ns, &waits);
        let ranks: Vec<_> = job.iter().flat_map(|job| &job.ranks).map(|rank| rank.rank).collect();
        let (spans, marks) = spans.finish(&first.span_costs, &ranks, &waits.by_call);
        let (cpu_activities, blocked_activities, idle_seconds) =
            std::mem::take(&mut samples.meanings).finish();
        let warnings = job::warnings(recording).into_iter().chain(waits.warnings()).collect();
        Self {
            version: JSON_VERSION,
            complete: recording.is_complete(),
            summary_only: first.is_summary_only,
            imported: first.run.is_imported(),
            command: first.run.command.clone(),
            detached: exit == Some(Exit::Unknown),
            exit_status: exit
                .and_then(|exit| if let Exit::Status(status) = exit { Some(status) } else { None }),
            exit_signal: exit
                .and_then(|exit| if let Exit::Signal(signal) = exit { Some(signal) } else { None }),
            wall_seconds: seconds(wall_ns),
            recorded_seconds: seconds(recorded_ns),
            recorded_stretches: stretches
                .filter(|_| recorded_ns < wall_ns)
                .map(|(from, to)| [from, to].map(seconds))
                .collect(),
            times,
            idle_seconds: idle_seconds.min(times.blocked_seconds),
            diagnosis: Diagnosis::default(),
            cpu_activities,
            blocked_activities,
            lost_events: losses.iter().fold(0, |sum, loss| loss.count.saturating_add(sum)),
            losses,
            warnings,
            components: catalogs()
                .map(|catalog| &catalog.run.components)
                .max_by_key(|all| all.len())
                .cloned()
                .unwrap_or_default(),
            overhead: overhead(recording),
            processes: threads.processes,
            threads: threads.threads,
            functions: samples.functions(&ranks),
            lines: samples.lines(),
            waits: samples.waits(),
            cpu_events: samples.events(),
            stacks: samples.shares,
            gpu_counters: gpu_counters.finish(&spans),
            energy: gpu::energy::energy(recording),
            operators: neural::operators(&spans, recording),
            layers: neural::layers(&spans, recording),
            spans,
            calls: Vec::new(),
            marks,
            coverage: coverage(recording),
            gpu_lines: samples.gpu_lines.finish(),
            gpus: gpus.finish(recorded_ns, first),
            memory: Memory::default(),
            metrics: counters.rows,
            causal: curves(&recording.experiments()),
            job,
            clocks: job::clock_rows(recording),
            locks: locks.finish(),
            unified_memory: unified_memory.finish(),
            critical_path: None,
            sample_period_seconds: seconds(first.run.sample_period_ns),
            tree: samples.tree,
            stack_weights: samples.stack_weights,
        }
    }
}

fn overhead(recording: &Recording) -> Option<Overhead> {
    let costs = || recording.parts.iter().filter_map(|part| Some(&part.catalog.outcome.as_ref()?.cost));
    Some(Overhead {
        collector_peak_bytes: costs().map(|cost| cost.collector_peak_memory_bytes).max()?,
        collector_cpu_seconds: costs().map(|cost| seconds(cost.collector_cpu_ns)).sum(),
        ring_wait_seconds: costs().map(|cost| seconds(cost.ring_wait_ns)).sum(),
    })
}
