//! What to export, and reading the events that the cut leaves.

use super::cut::{COUNTER, Cut, MESSAGE, SAMPLE, STATE};
use super::error::Error;
use rustc_hash::FxHashMap;
use taut_analysis::Filter;
use taut_analysis::memory::Usage;
use taut_analysis::summary::{SampleBalance, SampleCorrections, clip_sample};
use taut_recording::{
    Catalog, Category, Event, Part, ProcessId, Progress, Recording, Sample, State, Transfer, Window,
};

#[derive(Clone)]
pub struct Request<'a> {
    pub recording: &'a Recording,
    pub cut: Cut,
    /// Says what was left out to meet a size budget.
    pub left_out: Option<String>,
    /// For formats that hold one weight: `cpu`, `blocked`, `gpu` or a CPU event.
    pub metric: Option<&'a str>,
    pub has_rocprof_names: bool,
    /// The name that the Perfetto export gives each category.
    pub category_name: fn(Category) -> &'static str,
    pub progress: Progress<'a>,
}

/// What a reader of any export has to know: each loss and each warning, as a sentence.
pub fn caveats(recording: &Recording) -> Vec<String> {
    let losses = recording.losses().into_iter().map(|(cause, count)| format!("lost {count} {cause}"));
    let clocks =
        taut_analysis::job::clock_rows(recording).into_iter().skip(1).map(|clock| clock.error_seconds);
    let clocks = clocks.reduce(|a, b| Some(a?.max(b?))).map(|worst| match worst {
        Some(seconds) => format!("the hosts' clocks are aligned to within {:.1} us", seconds * 1e6),
        None => "no bound is known for some hosts' clocks, so times across hosts may be off".into(),
    });
    losses.chain(taut_analysis::job::warnings(recording)).chain(clocks).collect()
}

impl<'a> Request<'a> {
    pub fn new(recording: &'a Recording, cut: Cut, progress: Progress<'a>) -> Result<Self, Error> {
        let request = Self {
            recording,
            cut,
            left_out: None,
            metric: None,
            has_rocprof_names: false,
            category_name: Category::name,
            progress,
        };
        let Window { from, to } = request.cut.window;
        if from > recording.end() || from >= to {
            return Err(taut_analysis::Error::from(taut_analysis::NoMatch::Time(
                recording.end() as f64 / 1e9,
            ))
            .into());
        }
        if request.cut.window != Window::default() {
            request.needs_timeline()?;
        }
        if request.parts().next().is_none() { Err(Error::NoRank) } else { Ok(request) }
    }

    /// The recording's [`caveats`], and what the cut and the size budget left out.
    pub fn caveats(&self) -> Vec<String> {
        caveats(self.recording).into_iter().chain(self.cut.describe()).chain(self.left_out.clone()).collect()
    }

    /// The parts that the cut leaves, each with its index in the recording, in the order of their ranks.
    pub(crate) fn parts(&self) -> impl Iterator<Item = (u32, &'a Part)> + use<'a> {
        let is_chosen = |(_, part): &(u32, &Part)| {
            self.cut.ranks.is_empty() || self.processes(&part.catalog).next().is_some()
        };
        let mut parts = Vec::from_iter((0..).zip(&self.recording.parts).filter(is_chosen));
        parts.sort_by_key(|(_, part)| part.catalog.own_rank);
        parts.into_iter()
    }

    pub(crate) fn processes(&self, catalog: &Catalog) -> impl Iterator<Item = ProcessId> {
        (0..catalog.processes.len() as u32)
            .map(ProcessId)
            .filter(|&process| self.cut.has_process(process, catalog))
    }

    /// The cut's ranks and window, for an analysis.
    pub(crate) fn filter(&self) -> Filter {
        let catalogs = self.parts().map(|(_, part)| &part.catalog).filter(|_| !self.cut.ranks.is_empty());
        let ranks =
            catalogs.flat_map(|catalog| self.processes(catalog).filter_map(|process| catalog[process].rank));
        Filter {
            processes: ranks.map(|rank| format!("rank {rank}")).collect(),
            threads: Vec::new(),
            window: self.cut.window,
        }
    }

    /// Memory by stack goes with the samples.
    pub(crate) fn memory(&self) -> Result<Usage, Error> {
        Ok(if self.cut.has(SAMPLE) { Usage::of(self.recording, &self.filter())? } else { Usage::default() })
    }

    pub(crate) fn needs_timeline(&self) -> Result<(), Error> {
        if self.parts().any(|(_, part)| part.catalog.is_summary_only) {
            Err(Error::NoTimeline)
        } else {
            Ok(())
        }
    }

    /// The corrections that make the samples of the chosen processes and window add up to their thread states.
    fn corrections(&self, part: &Part, has: impl Fn(ProcessId) -> bool) -> Result<SampleCorrections, Error> {
        let (mut balance, window) = (SampleBalance::default(), self.cut.window_of_samples());
        let is_whole = window == Window::default() && self.cut.ranks.is_empty() && part.is_complete;
        if self.cut.has(SAMPLE) && !is_whole {
            part.read(window, &|_| (), |event| match event {
                Event::State(State { thread, .. }) | Event::Sample(Sample { thread, .. })
                    if has(part.catalog[*thread].process) =>
                {
                    balance.add(event, window)
                }
                _ => {}
            })?;
        }
        Ok(balance.finish(&part.catalog))
    }

    /// Visits the events that the cut leaves. An event that crosses an edge of the window is shortened, and a sample
    /// that is kept takes the weight of the samples that are skipped.
    #[inline]
    pub(crate) fn read(&self, part: &Part, mut visit: impl FnMut(&Event)) -> Result<(), Error> {
        let (cut, catalog) = (&self.cut, &part.catalog);
        if *cut == Cut::default() && part.is_complete {
            return Ok(part.read(cut.window, self.progress, visit)?);
        }
        let mut is_chosen = vec![false; catalog.processes.len()];
        self.processes(catalog).for_each(|process| is_chosen[process.0 as usize] = true);
        let has = |process: ProcessId| is_chosen[process.0 as usize];
        let categories = Category::ALL.map(|category| cut.has(category.name()));
        let [samples, states, counters] = [SAMPLE, STATE, COUNTER].map(|kind| cut.has(kind));
        let mut seen = FxHashMap::<[u32; 3], u64>::default();
        let mut is_kept = |time, key| {
            let mut is_its_turn = || {
                let count = seen.entry(key).or_default();
                std::mem::replace(count, *count + 1) % (cut.skipped + 1) == 0
            };
            cut.window.clip(time, time).is_some() && (cut.skipped == 0 || is_its_turn())
        };
        let clip =
            |start, end: u64| cut.window.clip(start, end).filter(|_| end.saturating_sub(start) >= cut.min_ns);
        let corrections = self.corrections(part, has)?;
        part.read(cut.window, self.progress, |event| match event {
            Event::Span(span) if categories[span.category as usize] && has(catalog[span.track].process) => {
                match clip(span.start, span.end) {
                    Some(times) if times == (span.start, span.end) => visit(event),
                    Some((start, end)) => {
                        visit(&Event::Span(taut_recording::Span { start, end, ..span.clone() }))
                    }
                    None => {}
                }
            }
            Event::State(state) if states && has(catalog[state.thread].process) => {
                if let Some((start, end)) = clip(state.start, state.end) {
                    visit(&Event::State(State { start, end, ..*state }));
                }
            }
            Event::Mark(mark)
                if categories[mark.category as usize]
                    && has(catalog[mark.track].process)
                    && is_kept(mark.time, [0, mark.track.0, mark.name.0]) =>
            {
                visit(event)
            }
            Event::Sample(sample) if samples && has(catalog[sample.thread].process) => {
                if let Some(sample) = clip_sample(sample, cut.window_of_samples())
                    && is_kept(sample.time, [1, sample.thread.0, sample.metric.0])
                {
                    let weight =
                        corrections.scale(sample.metric, sample.weight).saturating_mul(cut.skipped + 1);
                    visit(&Event::Sample(Sample { weight, ..sample }));
                }
            }
            Event::Counter(counter)
                if counters
                    && catalog[counter.series].process.is_none_or(has)
                    && is_kept(counter.time, [2, counter.series.0, 0]) =>
            {
                visit(event)
            }
            _ => {}
        })?;
        corrections.remainders.into_iter().for_each(|sample| visit(&Event::Sample(sample)));
        Ok(())
    }

    /// Both ends of a message have the same number, so they are skipped together.
    pub(crate) fn read_transfers(&self, part: &Part, mut visit: impl FnMut(&Transfer)) -> Result<(), Error> {
        let (cut, catalog) = (&self.cut, &part.catalog);
        if cut.has(MESSAGE) {
            part.transfers().read(usize::MAX, |transfer| {
                let is_chosen = cut.has_process(catalog[transfer.call.track].process, catalog);
                if is_chosen
                    && transfer.ordinal() % (cut.skipped + 1) == 0
                    && cut.window.clip(transfer.call.start, transfer.call.end).is_some()
                {
                    visit(transfer);
                }
            })?;
        }
        Ok(())
    }

    pub(crate) fn counted_kernels(
        &self,
        catalog: &'a Catalog,
    ) -> impl Iterator<Item = &'a taut_recording::CountedKernel> {
        let all = catalog.counted_kernels.iter().filter(|counted| {
            self.cut.has(COUNTER)
                && self.cut.has_process(counted.process, catalog)
                && self.cut.window.clip(counted.start, counted.end).is_some()
        });
        all.step_by(self.cut.skipped as usize + 1)
    }
}
