//! The details of one event on a timeline.

use super::blocks::{Block, Placer};
use super::{FIRST_SPAN_ROW, LaneOwner, Timeline};
use serde::Serialize;
use std::collections::BTreeMap;
use taut_recording::{Catalog, Detail, Error, Event, GPU_METRIC, Link, STACK_ATTRIBUTE, StackId};

#[derive(Default, Serialize)]
pub struct EventDetails<'a> {
    pub lane: usize,
    pub row: u16,
    pub name: &'a str,
    pub category: &'static str,
    pub start: u64,
    pub end: u64,
    /// As text, since an address does not fit a JavaScript number.
    pub attributes: BTreeMap<&'a str, String>,
    /// Innermost first.
    pub stack: Vec<String>,
    pub launch: Option<Box<Launch<'a>>>,
}

#[derive(Serialize)]
pub struct Launch<'a> {
    pub call: EventDetails<'a>,
    /// Innermost first.
    pub regions: Vec<&'a str>,
}

fn frames(stack: StackId, catalog: &Catalog) -> Vec<String> {
    let place = |file, line| format!("  {}:{line}", &catalog[file]);
    let frames = catalog.frames(stack);
    frames
        .map(|frame| {
            catalog[frame.function].to_owned()
                + &frame.file.map(|file| place(file, frame.line)).unwrap_or_default()
        })
        .collect()
}

fn detail_of(event: &Event) -> Option<&Detail> {
    match event {
        Event::Span(span) => span.detail.as_deref(),
        Event::Mark(mark) => mark.detail.as_deref(),
        _ => None,
    }
}

impl<'a> Timeline<'a> {
    /// The longest event on the row that starts within `from..=to`.
    pub fn event(
        &self,
        lane: usize,
        row: u16,
        (from, to): (u64, u64),
    ) -> Result<Option<EventDetails<'a>>, Error> {
        let Some((_, event, block, chunk)) = self.find(lane, (from, to), |own, _| own == row)? else {
            return Ok(None);
        };
        let (mut details, part) = (self.describe(lane, row, &event, block), self.lanes[lane].part);
        let catalog = &self.recording.parts[part].catalog;
        let Some(Link::Effect { key, track, caused_at, scope, .. }) =
            detail_of(&event).and_then(|detail| detail.link)
        else {
            return Ok(Some(details));
        };
        let Some(caller) = self.lane_of(part, LaneOwner::of(track, catalog)) else {
            return Ok(Some(details));
        };
        let is_cause = |row, event: &Event| {
            row >= FIRST_SPAN_ROW
                && detail_of(event).and_then(|detail| detail.link) == Some(Link::Cause { key })
        };
        if let Some((row, cause, its_block, _)) = self.find(caller, (caused_at, caused_at), is_cause)? {
            let mut call = self.describe(caller, row, &cause, its_block);
            // The Python stack of a launch is in a sample, which is written just before the GPU work that it launched.
            let mut launcher = None;
            self.recording.parts[part].read_chunk(chunk, |other| match other {
                Event::Sample(sample)
                    if catalog[sample.metric].name == GPU_METRIC
                        && sample.weight == block.end - block.start =>
                {
                    launcher = catalog[sample.stack].callers;
                }
                _ if *other == event => {
                    call.stack = launcher.map(|stack| frames(stack, catalog)).unwrap_or_default()
                }
                _ => launcher = None,
            })?;
            let regions = scope
                .into_iter()
                .flat_map(|scope| catalog.regions(scope))
                .map(|name| &catalog[name])
                .collect();
            details.launch = Some(Box::new(Launch { call, regions }));
        }
        Ok(Some(details))
    }

    fn lane_of(&self, part: usize, owner: LaneOwner) -> Option<usize> {
        self.lanes.iter().position(|lane| (lane.part, lane.owner) == (part, owner))
    }

    /// The longest wanted event of the lane that starts within `from..=to`, with its row, its block and its chunk.
    fn find(
        &self,
        lane: usize,
        (from, to): (u64, u64),
        is_wanted: impl Fn(u16, &Event) -> bool,
    ) -> Result<Option<(u16, Event, Block, usize)>, Error> {
        let Some(lane) = self.lanes.get(lane) else { return Ok(None) };
        let (part, mut found) = (&self.recording.parts[lane.part], None::<(u16, Event, Block, usize)>);
        for (chunk, overview) in self.overviews[lane.part].iter().enumerate() {
            let mut rows = overview.rows.rows.iter().filter(|((owner, _), _)| *owner == lane.owner);
            if !rows.any(|(_, blocks)| blocks.iter().any(|block| block.start <= to && block.end >= from)) {
                continue;
            }
            let mut placer = Placer::new(&part.catalog);
            part.read_chunk(chunk, |event| {
                if let Some(((owner, row), block)) = placer.place(event)
                    && owner == lane.owner
                    && (from..=to).contains(&block.start)
                    && found.as_ref().is_none_or(|best| block.peak > best.2.peak)
                    && is_wanted(row, event)
                {
                    found = Some((row, event.clone(), block, chunk));
                }
            })?;
        }
        Ok(found)
    }

    fn describe(&self, lane: usize, row: u16, event: &Event, block: Block) -> EventDetails<'a> {
        let catalog = &self.recording.parts[self.lanes[lane].part].catalog;
        let mut details =
            EventDetails { lane, row, start: block.start, end: block.end, ..EventDetails::default() };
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
            Event::Sample(sample) => {
                details.stack = frames(sample.stack, catalog);
                (catalog.text(catalog.frames(sample.stack).next().map(|frame| frame.function)), "sample")
            }
            Event::Counter(counter) => (&catalog[catalog[counter.series].name], "counter"),
        };
        for (name, value) in detail_of(event)
            .iter()
            .flat_map(|detail| &detail.attributes)
            .map(|&(name, value)| (&catalog[name], value))
        {
            match catalog.stack_numbered(value).filter(|_| name == STACK_ATTRIBUTE) {
                Some(stack) => details.stack = frames(stack, catalog),
                None => {
                    _ = details
                        .attributes
                        .insert(name, if value >> 40 > 0 { format!("{value:#x}") } else { value.to_string() })
                }
            }
        }
        details
    }
}
