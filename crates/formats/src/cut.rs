//! The part of a recording that an export holds.

use crate::Error;
use rustc_hash::FxHashMap;
use std::ops::RangeInclusive;
use taut_analysis::{Balance, Corrections, clip_sample};
use taut_recording::{
    Catalog, Category, Event, Part, ProcessId, Progress, Recording, Sample, State, Transfer, Window,
};

/// What `--category` takes besides the categories of spans and marks.
pub const OTHER_KINDS: [&str; 4] = [SAMPLE, STATE, COUNTER, MESSAGE];
pub(crate) const SAMPLE: &str = "sample";
const STATE: &str = "state";
pub(crate) const COUNTER: &str = "counter";
const MESSAGE: &str = "message";

/// An empty list keeps all.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cut {
    pub window: Window,
    pub ranks: Vec<RangeInclusive<u32>>,
    pub categories: Vec<&'static str>,
    /// Of spans and states, or in a tree, of a branch in all.
    pub min_ns: u64,
    /// Of the events that have no length, this many are skipped after each that is kept.
    pub skipped: u64,
}

#[derive(Clone)]
pub struct Request<'a> {
    pub recording: &'a Recording,
    pub cut: Cut,
    /// What had to go for a size budget.
    pub left_out: Option<String>,
    /// For formats that hold one weight: `cpu`, `blocked`, `gpu` or a CPU event.
    pub metric: Option<&'a str>,
    pub has_rocprof_names: bool,
    /// For Perfetto.
    pub category_name: fn(Category) -> &'static str,
    pub progress: Progress<'a>,
}

pub(crate) fn duration(ns: u64) -> String {
    let (unit, name) = [(1e9, "s"), (1e6, "ms"), (1e3, "us")]
        .into_iter()
        .find(|(unit, _)| ns as f64 >= *unit)
        .unwrap_or((1.0, "ns"));
    format!("{} {name}", (ns as f64 / unit * 1e3).round() / 1e3)
}

impl Cut {
    pub fn has_process(&self, process: ProcessId, catalog: &Catalog) -> bool {
        let is_listed = |rank| self.ranks.iter().any(|ranks| ranks.contains(&rank));
        self.ranks.is_empty() && !catalog[process].is_left_out || catalog[process].rank.is_some_and(is_listed)
    }

    pub(crate) fn has(&self, category: &str) -> bool {
        self.categories.is_empty() || self.categories.contains(&category)
    }

    fn describe(&self) -> Option<String> {
        let range = |ranks: &RangeInclusive<u32>| match ranks.start() == ranks.end() {
            true => ranks.start().to_string(),
            false => format!("{}-{}", ranks.start(), ranks.end()),
        };
        let limits = [
            (self.window.from > 0).then(|| format!("from {}", duration(self.window.from))),
            (self.window.to < u64::MAX).then(|| format!("until {}", duration(self.window.to))),
            (!self.ranks.is_empty())
                .then(|| format!("ranks {}", Vec::from_iter(self.ranks.iter().map(range)).join(","))),
            (!self.categories.is_empty()).then(|| format!("categories {}", self.categories.join(","))),
            (self.min_ns > 0).then(|| format!("lengths of at least {}", duration(self.min_ns))),
        ];
        let limits: Vec<_> = limits.into_iter().flatten().collect();
        (!limits.is_empty()).then(|| format!("this is a cut: {}", limits.join("; ")))
    }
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

    /// What a reader of any export has to know: each loss and each warning, and what was left out.
    pub fn caveats(&self) -> Vec<String> {
        crate::caveats(self.recording)
            .into_iter()
            .chain(self.cut.describe())
            .chain(self.left_out.clone())
            .collect()
    }

    /// With their places in the recording, in the order of their ranks.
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

    pub(crate) fn needs_timeline(&self) -> Result<(), Error> {
        if self.parts().any(|(_, part)| part.catalog.is_summary_only) {
            Err(Error::NoTimeline)
        } else {
            Ok(())
        }
    }

    /// What makes the samples of the chosen processes and time add up to their states.
    fn corrections(&self, part: &Part, has: impl Fn(ProcessId) -> bool) -> Result<Corrections, Error> {
        let (mut balance, window) = (Balance::default(), self.cut.window);
        let is_whole = window == Window::default() && self.cut.ranks.is_empty() && part.is_complete;
        if self.cut.has(SAMPLE) && !is_whole {
            part.read(window, &|_| (), |event| match event {
                Event::State(State { thread, .. }) | Event::Sample(Sample { thread, .. })
                    if has(part.catalog[*thread].process) =>
                {
                    balance.take(event, window)
                }
                _ => {}
            })?;
        }
        Ok(balance.finish(&part.catalog))
    }

    /// What crosses an edge of the window is shortened. A sample that is kept also weighs for those that are skipped.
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
                if let Some(sample) = clip_sample(sample, cut.window)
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
