//! The pass over a recording's events, which hands each event to the tables that count it.

use super::counters::Counters;
use super::gpu::autograd::Autograd;
use super::gpu::busy::Gpus;
use super::gpu::counters::GpuCounters;
use super::locks::{self, Locks};
use super::sample_correction::SampleBalance;
use super::samples::Samples;
use super::spans::{ENCLOSING_CATEGORIES, Spans};
use super::threads::Threads;
use super::unified_memory::UnifiedMemoryTotals;
use crate::filter::{Filter, Selection};
use taut_recording::{
    COUNTER_REFRESH_NS, Catalog, Category, Error, Event, Part, Progress, Recording, TrackKind, Window,
};

#[derive(Default)]
pub struct Aggregates {
    pub samples: Samples,
    balance: SampleBalance,
    pub spans: Spans,
    pub threads: Threads,
    pub gpus: Gpus,
    pub gpu_counters: GpuCounters,
    pub unified_memory: UnifiedMemoryTotals,
    autograd: Autograd,
    pub counters: Counters,
    pub locks: Locks,
}

impl Aggregates {
    pub fn read(recording: &Recording, filter: &Filter, progress: Progress) -> Result<Self, Error> {
        let mut aggregates = Self::default();
        aggregates.samples.by_rank.prepare_for(recording);
        aggregates.spans.by_rank.prepare_for(recording);
        recording.parts.iter().try_for_each(|part| aggregates.add_part(part, filter, progress))?;
        Ok(aggregates)
    }

    fn add_part(&mut self, part: &Part, filter: &Filter, progress: Progress) -> Result<(), Error> {
        let (catalog, selection) = (&part.catalog, filter.select(&part.catalog));
        // A counter's value at the start of the window was written some time before it.
        let window =
            Window { from: filter.window.from.saturating_sub(2 * COUNTER_REFRESH_NS), ..filter.window };
        let uses_totals = filter.fits_totals() && part.has_final_totals() && !needs_spans(catalog);
        let add = |event: &Event| self.add_event(event, &selection);
        if uses_totals { part.read_untallied(progress, add) } else { part.read(window, progress, add) }?;
        if filter.fits_totals() {
            self.spans.add_totals(&selection, !uses_totals);
        }
        self.samples.end_part(&std::mem::take(&mut self.balance).finish(catalog), &selection);
        self.spans.end_part(catalog);
        self.charge_backward_pass(part, window)?;
        self.gpu_counters.add_part(&selection);
        self.unified_memory.add_part(part, &selection)?;
        self.threads.end_part(&selection);
        self.counters.end_part(&selection);
        self.locks.end_part(catalog);
        Ok(())
    }

    /// Reads the part again, but only if PyTorch's backward pass launched GPU work in it.
    fn charge_backward_pass(&mut self, part: &Part, window: Window) -> Result<(), Error> {
        let Some(backward) = self.autograd.end_part() else { return Ok(()) };
        part.read(window, &|_| (), |event| {
            if let Event::Span(region) = event
                && ENCLOSING_CATEGORIES.contains(&region.category)
                && let Some(gpu_ns) = backward.during(region)
            {
                self.spans.charge_gpu_time(region, gpu_ns, &part.catalog);
            }
        })?;
        self.spans.end_part(&part.catalog);
        Ok(())
    }

    #[inline]
    fn add_event(&mut self, event: &Event, selection: &Selection) {
        let catalog = selection.catalog;
        match event {
            Event::Span(span) if selection.has_work(span.track, span.detail.as_deref()) => {
                let Some((start, end)) = selection.window.clip(span.start, span.end) else { return };
                self.spans.add(span, end - start, catalog);
                if let TrackKind::Stream { device, .. } = catalog[span.track].kind {
                    self.gpus.add(device, span, (start, end), catalog);
                    self.autograd.add(span, end - start, catalog);
                } else if span.category == Category::Thread {
                    self.locks.add(span, end - start, catalog);
                } else if span.is_unfinished && span.category == Category::Mpi {
                    self.threads.add_open_call(span, catalog);
                }
            }
            Event::Mark(mark) if selection.has_work(mark.track, mark.detail.as_deref()) => {
                self.spans.add_mark(mark, selection)
            }
            Event::Sample(sample) if selection.has_thread(sample.thread) => {
                self.balance.add(event, selection.window);
                self.samples.add(sample, selection);
                self.threads.add_sample(sample, catalog);
            }
            Event::State(state) if selection.has_thread(state.thread) => {
                self.balance.add(event, selection.window);
                self.threads.add_state(state, selection)
            }
            Event::Counter(counter) => self.counters.add(counter, selection),
            _ => {}
        }
    }
}

/// The collector's totals lack the holders of locks, and the threads of MPI calls that never returned.
fn needs_spans(catalog: &Catalog) -> bool {
    let has_locks = catalog.run.components.iter().any(|name| name == locks::COMPONENT);
    let mut calls = catalog.calls_with_totals();
    let has_open_call = calls.any(|(call, totals)| call.category == Category::Mpi && totals.unfinished > 0);
    (has_locks || has_open_call) && !catalog.is_summary_only
}
