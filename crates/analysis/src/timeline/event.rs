//! The details of one event on a timeline.

use super::blocks::{Block, Placer};
use super::samples::starts_thread;
use super::stack::{StackFrame, frames};
use super::{FIRST_CHART_ROW, FIRST_SPAN_ROW, LaneOwner, SAMPLE_ROW, STATE_ROW, Timeline};
use serde::Serialize;
use std::collections::BTreeMap;
use taut_recording::{
    Activity, Category, Detail, Error, Event, GPU_METRIC, Link, MetricId, STACK_ATTRIBUTE, StackId, Window,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Position {
    pub start: u64,
    pub end: u64,
    pub lane: usize,
    pub row: u16,
}

#[derive(Default, Serialize)]
pub struct EventDetails<'a> {
    #[serde(flatten)]
    pub position: Position,
    pub name: &'a str,
    pub category: &'static str,
    /// As text, since an address does not fit a JavaScript number.
    pub attributes: BTreeMap<&'a str, String>,
    /// Innermost first. That of a kernel is its launch's, and that of a wait is where the thread waited longest.
    pub stack: Vec<StackFrame<'a>>,
    /// Those that were open around a launch, innermost first.
    pub regions: Vec<&'a str>,
}

pub(super) struct Found {
    pub position: Position,
    pub event: Event,
    chunk: usize,
}

fn detail_of(event: &Event) -> Option<&Detail> {
    match event {
        Event::Span(span) => span.detail.as_deref(),
        Event::Mark(mark) => mark.detail.as_deref(),
        _ => None,
    }
}

pub(super) fn link_of(event: &Event) -> Option<Link> {
    detail_of(event)?.link
}

impl<'a> Timeline<'a> {
    /// The longest event on the row that starts there. With `is_merged`, it may start anywhere up to the end.
    pub fn event(&self, at: Position, is_merged: bool) -> Result<Option<EventDetails<'_>>, Error> {
        let Some(lane) = self.lanes.get(at.lane) else { return Ok(None) };
        let starts = at.start..=if is_merged { at.end } else { at.start };
        if let LaneOwner::Slot(_) = lane.owner {
            let catalog = &self.recording.parts[lane.part].catalog;
            let jobs = lane.jobs.iter().filter(|job| starts.contains(&job.start));
            return Ok(jobs.max_by_key(|job| job.end - job.start).map(|job| EventDetails {
                position: Position { start: job.start, end: job.end, ..at },
                name: &job.name,
                category: "job",
                attributes: [
                    ("pid", catalog[job.process].pid.to_string()),
                    ("command", catalog.text(catalog[job.process].command).into()),
                ]
                .into(),
                ..EventDetails::default()
            }));
        } else if at.row == SAMPLE_ROW || at.row >= FIRST_CHART_ROW {
            return self.sampled(at);
        }
        let length = |row, block: &Block, _: &Event| {
            {
                // A search knows a wait by its sample, whose times are only about those of its state.
                let holds_middle =
                    row == STATE_ROW && (block.start..block.end).contains(&at.start.midpoint(at.end));
                let is_exact = starts.contains(&block.start);
                (row == at.row && (is_exact || holds_middle)).then_some((is_exact, block.end - block.start))
            }
        };
        let Some(found) = self.best(
            at.lane,
            Window { from: at.start, to: if at.row == STATE_ROW { at.end } else { *starts.end() } },
            length,
        )?
        else {
            return Ok(None);
        };
        let (mut details, catalog) = (self.describe(&found), &self.recording.parts[lane.part].catalog);
        if let Some(Link::Effect { scope, .. }) = link_of(&found.event) {
            details.regions.extend(
                scope.into_iter().flat_map(|scope| catalog.regions(scope)).map(|name| &catalog[name]),
            );
        }
        if details.stack.is_empty() {
            let stack = self
                .launch_stack(&found)?
                .map_or_else(|| self.wait_stack(&found), |stack| Ok(Some(stack)))?;
            details.stack = stack.map(|stack| frames(stack, catalog)).unwrap_or_default();
        }
        Ok(Some(details))
    }

    /// A block of samples has the stack of its middle one, up to the block's own frame.
    fn sampled(&self, position: Position) -> Result<Option<EventDetails<'a>>, Error> {
        let (lane, window) = (
            &self.lanes[position.lane],
            Window { from: position.start + 1, to: position.end.saturating_sub(1) },
        );
        let samples = self.samples(lane, window, 0)?;
        let Some(middle) = samples.get(samples.len() / 2) else { return Ok(None) };
        let mut stack = frames(middle.stack, &self.recording.parts[lane.part].catalog);
        if let Some(depth) = position.row.checked_sub(FIRST_CHART_ROW) {
            let skipped = stack.iter().rev().take_while(|frame| starts_thread(frame.function)).count();
            stack.drain(..stack.len().saturating_sub(skipped + usize::from(depth) + 1));
        }
        let count: u64 = samples.iter().map(|sample| u64::from(sample.count)).sum();
        Ok(stack.first().map(|frame| frame.function).map(|name| EventDetails {
            position,
            name,
            category: "sampled",
            attributes: [("samples", count.to_string())].into(),
            stack,
            regions: Vec::new(),
        }))
    }

    /// The Python stack of a launch is in a sample, which is written just before the GPU work that it launched.
    fn launch_stack(&self, found: &Found) -> Result<Option<StackId>, Error> {
        let (part, ns) = (
            &self.recording.parts[self.lanes[found.position.lane].part],
            found.position.end - found.position.start,
        );
        let (catalog, mut latest, mut stack) = (&part.catalog, None, None);
        if let Some(Link::Effect { .. }) = link_of(&found.event) {
            part.read_chunk(found.chunk, |other| match other {
                Event::Sample(sample) if catalog[sample.metric].name == GPU_METRIC && sample.weight == ns => {
                    latest = catalog[sample.stack].callers;
                }
                _ if *other == found.event => stack = latest,
                _ => latest = None,
            })?;
        }
        Ok(stack)
    }

    /// For a blocked state, and for a span that is mostly one wait. A library's call has the stack of a sample in it.
    fn wait_stack(&self, Found { position, event, .. }: &Found) -> Result<Option<StackId>, Error> {
        /// A wait's sample is written when the wait ends, or at least this often.
        const LATEST_SAMPLE_NS: u64 = 2_000_000_000;
        const MOST_EVENTS: u64 = 1 << 20;
        let (lane, Position { start, end, .. }) = (&self.lanes[position.lane], *position);
        let is_running = matches!(event, Event::State(state) if state.activity != Activity::Blocked);
        let (LaneOwner::Thread(thread), false) = (lane.owner, is_running) else { return Ok(None) };
        let users = [Category::Region, Category::Layer, Category::Function, Category::Python];
        let is_call = matches!(event, Event::Span(span) if !users.contains(&span.category));
        let part = &self.recording.parts[lane.part];
        let around = |reach: u64| Window { from: end - reach, to: end.saturating_add(reach) };
        let mut reaches =
            std::iter::successors(Some((end - start).min(LATEST_SAMPLE_NS)), |reach| Some(reach / 2));
        let reach =
            reaches.find(|&reach| reach == 0 || part.events_in(around(reach)) <= MOST_EVENTS).unwrap_or(0);
        let (mut waited, mut sampled) = (((end - start).min(LATEST_SAMPLE_NS) / 4, None), None);
        part.read(around(reach), &|_| (), |event| match event {
            Event::Sample(sample) if sample.thread == thread => {
                let ns =
                    sample.time.min(end).saturating_sub(sample.time.saturating_sub(sample.weight).max(start));
                if sample.metric == MetricId::BLOCKED && ns > waited.0 {
                    waited = (ns, Some(sample.stack));
                } else if sample.metric == MetricId::CPU && is_call && (start..end).contains(&sample.time) {
                    sampled = Some(sample.stack);
                }
            }
            _ => {}
        })?;
        Ok(waited.1.or(sampled))
    }

    /// Of the lane's events in the window, the one with the highest score.
    pub(super) fn best<S: PartialOrd>(
        &self,
        index: usize,
        window: Window,
        score: impl Fn(u16, &Block, &Event) -> Option<S>,
    ) -> Result<Option<Found>, Error> {
        let lane = &self.lanes[index];
        let (part, mut best) = (&self.recording.parts[lane.part], None::<(S, Found)>);
        let overlaps = |block: &Block| block.start <= window.to && block.end >= window.from;
        for (chunk, overview) in self.overviews[lane.part].iter().enumerate() {
            let mut rows = overview.rows.rows.iter().filter(|((owner, _), _)| *owner == lane.owner);
            if !rows.any(|(_, blocks)| blocks.iter().any(overlaps)) {
                continue;
            }
            let mut placer = Placer::new(&part.catalog);
            part.read_chunk(chunk, |event| {
                if let Some(((owner, row), block)) = placer.place(event)
                    && owner == lane.owner
                    && overlaps(&block)
                    && let Some(score) = score(row, &block, event)
                    && best.as_ref().is_none_or(|best| score > best.0)
                {
                    let position = Position { lane: index, row, start: block.start, end: block.end };
                    best = Some((score, Found { position, event: event.clone(), chunk }));
                }
            })?;
        }
        Ok(best.map(|(_, found)| found))
    }

    /// The innermost span that holds the time, or else the thread's state. Of two that meet there, the earlier.
    pub(super) fn event_at(&self, lane: usize, time: u64) -> Result<Option<Found>, Error> {
        let score = |row, block: &Block, _: &Event| {
            (row == STATE_ROW || row >= FIRST_SPAN_ROW).then_some((row, block.start < time))
        };
        self.best(lane, Window { from: time, to: time }, score)
    }

    pub(super) fn describe(&self, Found { position, event, .. }: &Found) -> EventDetails<'a> {
        let catalog = &self.recording.parts[self.lanes[position.lane].part].catalog;
        let mut details = EventDetails { position: *position, ..EventDetails::default() };
        (details.name, details.category) = match event {
            Event::Span(span) => {
                details.attributes.extend(span.is_unfinished.then(|| ("unfinished", "yes".into())));
                (&catalog[span.name], span.category.name())
            }
            Event::Mark(mark) => (&catalog[mark.name], mark.category.name()),
            Event::State(state) => {
                details.attributes.extend(state.is_estimated.then(|| ("estimated", "yes".into())));
                (state.activity.name(), "state")
            }
            Event::Counter(counter) => (&catalog[catalog[counter.series].name], "counter"),
            Event::Sample(_) => ("", "sampled"),
        };
        for &(name, value) in detail_of(event).iter().flat_map(|detail| &detail.attributes) {
            match catalog.stack_numbered(value).filter(|_| catalog[name] == *STACK_ATTRIBUTE) {
                Some(stack) => details.stack = frames(stack, catalog),
                None => {
                    let text = if value >> 40 > 0 { format!("{value:#x}") } else { value.to_string() };
                    details.attributes.insert(&catalog[name], text);
                }
            }
        }
        details
    }
}
