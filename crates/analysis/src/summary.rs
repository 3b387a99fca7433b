//! Where the time went: every table of the report, and the JSON that `taut report --json` prints.

use crate::autograd::Autograd;
use crate::balance::Balance;
use crate::call_tree::CallTree;
use crate::causal::{Curve, curves};
use crate::coverage::{CoverageRow, coverage};
use crate::filter::{Filter, NoMatch, Selection};
use crate::gpu::{self, EnergyRow, GpuRow, Gpus};
use crate::gpu_counters::{GpuCounters, KernelCountersRow};
use crate::gpu_lines::GpuLineRow;
use crate::job::{self, ClockRow, Job, Waits};
use crate::locks::{self, LockRow, Locks};
use crate::replay::CriticalPath;
use crate::samples::{EventRow, FunctionRow, LineRow, Samples, StackShares, WaitRow};
use crate::seconds;
use crate::series::{Series, SeriesRow};
use crate::span_tree::{CallRow, SpanTree};
use crate::spans::{ENCLOSING, MarkRow, Spans};
use crate::statistics::SpanRow;
use crate::threads::{ProcessRow, ThreadRow, Threads, Times};
use crate::unified_memory::{Pages, UnifiedMemory};
use serde::Serialize;
use taut_recording::{
    COUNTER_REFRESH_NS, Call, Category, Event, Exit, Progress, Recording, Totals, TrackKind, Window,
};

/// Keys may be added under the same number. None is ever removed or given another meaning.
const JSON_VERSION: u32 = 1;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Recording(#[from] taut_recording::Error),
    #[error(transparent)]
    NoMatch(#[from] NoMatch),
}

/// Lists are whole, and sorted with the heaviest row first.
#[derive(Serialize)]
pub struct Summary {
    pub version: u32,
    pub complete: bool,
    pub summary_only: bool,
    /// Made from another tool's files, which have no samples, CPU times or exit status.
    pub imported: bool,
    pub command: String,
    /// The recording was closed in good order, but with no word of how the program ended.
    pub detached: bool,
    /// How the program ended. Both are none if the recording does not reach its end.
    pub exit_status: Option<i32>,
    pub exit_signal: Option<i32>,
    pub wall_seconds: f64,
    #[serde(flatten)]
    pub times: Times,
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
    pub spans: Vec<SpanRow>,
    /// The tree of spans. Empty under a filter by thread or time.
    pub calls: Vec<CallRow>,
    pub marks: Vec<MarkRow>,
    pub coverage: Vec<CoverageRow>,
    pub gpu_lines: Vec<GpuLineRow>,
    pub gpus: Vec<GpuRow>,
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
    /// It takes a pass of its own, so whoever wants it fills it in.
    pub critical_path: Option<CriticalPath>,
    #[serde(skip)]
    pub(crate) sample_period_seconds: f64,
    #[serde(skip)]
    pub tree: CallTree,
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

#[derive(Default)]
struct Tallies {
    samples: Samples,
    balance: Balance,
    spans: Spans,
    span_tree: SpanTree,
    threads: Threads,
    gpus: Gpus,
    gpu_counters: GpuCounters,
    pages: Pages,
    autograd: Autograd,
    series: Series,
    locks: Locks,
    waits: Waits,
}

impl Tallies {
    #[inline]
    fn take(&mut self, event: &Event, selection: &Selection) {
        let catalog = selection.catalog;
        match event {
            Event::Span(span) if selection.has_work(span.track, span.detail.as_deref()) => {
                let Some((start, end)) = selection.window.clip(span.start, span.end) else { return };
                self.spans.take(span, end - start, catalog);
                if let TrackKind::Stream { device, .. } = catalog[span.track].kind {
                    self.gpus.take(device, span.category, (start, end), catalog);
                    self.autograd.take(span, end - start, catalog);
                } else if span.category == Category::Thread {
                    self.locks.take(span, end - start, catalog);
                } else if span.is_unfinished && span.category == Category::Mpi {
                    self.threads.take_open_call(span, catalog);
                }
            }
            Event::Mark(mark) if selection.has_work(mark.track, mark.detail.as_deref()) => {
                self.spans.take_mark(mark, selection)
            }
            Event::Sample(sample) if selection.has_thread(sample.thread) => {
                self.balance.take(event, selection.window);
                self.samples.take(sample, selection);
                self.threads.take_sample(sample, catalog);
            }
            Event::State(state) if selection.has_thread(state.thread) => {
                self.balance.take(event, selection.window);
                self.threads.take_state(state, selection)
            }
            Event::Counter(counter) => self.series.take(counter, selection),
            _ => {}
        }
    }
}

impl Summary {
    pub fn of(recording: &Recording, filter: &Filter, progress: Progress) -> Result<Self, Error> {
        filter.check(recording)?;
        let (tallies, waits) = std::thread::scope(|scope| {
            let has_transfers = recording.parts.iter().any(|part| part.transfer_count() > 0);
            let waits = has_transfers.then(|| scope.spawn(|| Waits::of(recording, filter)));
            let tallies = Self::tally(recording, filter, progress);
            (tallies, waits.map(|waits| waits.join().expect("matching does not panic")).transpose())
        });
        Ok(Self::from_tallies(
            recording,
            filter.window,
            Tallies { waits: waits?.unwrap_or_default(), ..tallies? },
        ))
    }

    fn tally(recording: &Recording, filter: &Filter, progress: Progress) -> Result<Tallies, Error> {
        let mut tallies = Tallies::default();
        tallies.samples.by_rank.prepare_for(recording);
        tallies.spans.by_rank.prepare_for(recording);
        let window =
            Window { from: filter.window.from.saturating_sub(2 * COUNTER_REFRESH_NS), ..filter.window };
        for part in &recording.parts {
            let selection = filter.select(&part.catalog);
            let has_locks = part.catalog.run.components.iter().any(|name| name == locks::COMPONENT);
            let is_open =
                |(call, totals): &(Call, Totals)| call.category == Category::Mpi && totals.unfinished > 0;
            let needs_spans =
                (has_locks || part.catalog.calls.iter().any(is_open)) && !part.catalog.is_summary_only;
            let uses_totals = filter.fits_totals() && part.has_final_totals() && !needs_spans;
            let take = |event: &Event| tallies.take(event, &selection);
            if uses_totals {
                part.read_untallied(progress, take)
            } else {
                part.read(window, progress, take)
            }?;
            if filter.fits_totals() {
                tallies.spans.take_totals(&selection, !uses_totals);
                tallies.span_tree.take_part(&selection);
            }
            tallies.samples.end_part(&std::mem::take(&mut tallies.balance).finish(&part.catalog), &selection);
            tallies.spans.end_part(&part.catalog);
            if let Some(backward) = tallies.autograd.end_part() {
                part.read(window, &|_| (), |event| {
                    if let Event::Span(region) = event
                        && ENCLOSING.contains(&region.category)
                        && let Some(gpu_ns) = backward.during(region)
                    {
                        tallies.spans.charge(region, gpu_ns, &part.catalog);
                    }
                })?;
                tallies.spans.end_part(&part.catalog);
            }
            tallies.gpu_counters.take_part(&selection);
            tallies.pages.take_part(part, &selection)?;
            tallies.threads.end_part(&selection);
            tallies.series.end_part(&selection);
            tallies.locks.end_part(&part.catalog);
        }
        Ok(tallies)
    }

    pub fn with_path(self, critical_path: Option<CriticalPath>) -> Self {
        Self { critical_path, ..self }
    }

    /// All that is known without reading any event: the ending, the wall time, losses and warnings.
    pub fn without_events(recording: &Recording) -> Self {
        Self::from_tallies(recording, Window::default(), Tallies::default())
    }

    fn from_tallies(recording: &Recording, window: Window, tallies: Tallies) -> Self {
        let Tallies {
            samples,
            spans,
            span_tree,
            threads,
            gpus,
            gpu_counters,
            pages,
            series,
            locks,
            waits,
            ..
        } = tallies;
        let first = &recording.parts[0].catalog;
        let catalogs = || recording.parts.iter().map(|part| &part.catalog);
        let launch =
            catalogs().filter_map(|catalog| Some(catalog.processes.first()?.start)).min().unwrap_or(0);
        let wall_ns = window.clip(launch, recording.end()).map_or(0, |(from, to)| to.saturating_sub(from));
        // A job ends as its first rank to fail does.
        let failures = catalogs().filter_map(|catalog| catalog.own_rank.and(catalog.outcome.as_ref()));
        let failure = failures
            .filter(|outcome| ![Exit::Status(0), Exit::Unknown].contains(&outcome.exit))
            .min_by_key(|outcome| outcome.end);
        let has_ended = catalogs().all(|catalog| catalog.own_rank.is_none() || catalog.outcome.is_some());
        let exit = failure.or(first.outcome.as_ref().filter(|_| has_ended)).map(|outcome| outcome.exit);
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
        let warnings = job::warnings(recording).into_iter().chain(waits.warnings()).collect();
        Self {
            version: JSON_VERSION,
            complete: recording.is_complete(),
            summary_only: first.is_summary_only,
            imported: first.run.cpu_count == 0 && first.run.components.is_empty(),
            command: first.run.command.clone(),
            detached: exit == Some(Exit::Unknown),
            exit_status: exit
                .and_then(|exit| if let Exit::Status(status) = exit { Some(status) } else { None }),
            exit_signal: exit
                .and_then(|exit| if let Exit::Signal(signal) = exit { Some(signal) } else { None }),
            wall_seconds: seconds(wall_ns),
            times,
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
            energy: gpu::energy(recording),
            spans,
            calls: span_tree.finish(),
            marks,
            coverage: coverage(recording),
            gpu_lines: samples.gpu_lines.finish(),
            gpus: gpus.finish(wall_ns),
            metrics: series.rows,
            causal: curves(&recording.experiments()),
            job,
            clocks: job::clock_rows(recording),
            locks: locks.finish(),
            unified_memory: pages.finish(),
            critical_path: None,
            sample_period_seconds: seconds(first.run.sample_period_ns),
            tree: samples.tree,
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
