//! Finding spans, marks and sampled functions by name.

use super::blocks::Placer;
use super::samples::{ChunkSamples, starts_thread};
use super::{FIRST_CHART_ROW, FIRST_SPAN_ROW, LaneOwner, Position, STATE_ROW, Timeline};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use taut_recording::{Catalog, Error, Event, MetricId, StringId, Window};

/// Later matches are only counted.
const MAX_POSITIONS: usize = 1_000_000;
const CHUNKS_AT_ONCE: usize = 32;

#[derive(Default)]
pub struct Matches {
    pub count: u64,
    /// In order.
    pub positions: Vec<Position>,
}

/// A part of a name in any letter case, or between double quotes a whole name.
fn matcher(text: &str) -> impl Fn(&str) -> bool {
    let (whole, lower) =
        (text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')), text.to_lowercase());
    move |name| whole.map_or_else(|| name.to_lowercase().contains(&lower), |whole| name == whole)
}

struct Wanted {
    /// By string.
    names: Vec<bool>,
    /// By stack: the row and the name of its outermost frame that matches.
    stacks: Vec<Option<(u16, StringId)>>,
}

impl Wanted {
    fn of(catalog: &Catalog, matches: impl Fn(&str) -> bool) -> Self {
        let names = Vec::from_iter(catalog.strings.iter().map(matches));
        // A traced call would otherwise be found twice.
        let mut functions = names.clone();
        catalog.calls.iter().for_each(|call| functions[call.name.0 as usize] = false);
        let (mut depths, mut stacks) = (Vec::<usize>::new(), Vec::<Option<_>>::new());
        // A stack comes after that of its callers.
        for stack in &catalog.stacks {
            let (depth, outer) =
                stack.callers.map_or((0, None), |id| (depths[id.0 as usize], stacks[id.0 as usize]));
            let frames = &catalog[stack.location].frames;
            let skipped = frames
                .iter()
                .take_while(|frame| depth == 0 && starts_thread(&catalog[frame.function]))
                .count();
            let frames = &frames[skipped..];
            let own = (depth..).zip(frames).find(|(_, frame)| functions[frame.function.0 as usize]);
            let own =
                own.map(|(depth, frame)| (FIRST_CHART_ROW.saturating_add(depth as u16), frame.function));
            depths.push(depth + frames.len());
            stacks.push(outer.or(own));
        }
        Self { names, stacks }
    }
}

impl Timeline<'_> {
    /// Samples in a row that are in the same function count as one match, and so does a wait in it.
    pub fn search(&self, text: &str, window: Window) -> Result<Matches, Error> {
        let (matches, mut found) = (matcher(text), Matches::default());
        let wanted =
            Vec::from_iter(self.recording.parts.iter().map(|part| Wanted::of(&part.catalog, &matches)));
        let lanes = FxHashMap::from_iter(
            self.lanes.iter().enumerate().map(|(index, lane)| ((lane.part, lane.owner), index)),
        );
        let parts =
            self.recording.parts.iter().enumerate().filter(|(index, _)| wanted[*index].names.contains(&true));
        let mut chunks = Vec::from_iter(parts.flat_map(|(index, part)| {
            part.chunk_ends()
                .take(self.overviews[index].len())
                .enumerate()
                .filter(|(_, (end, _))| *end >= window.from)
                .map(move |(chunk, (end, _))| (end, index, chunk))
        }));
        chunks.sort_unstable();
        let in_chunk = |&(_, index, chunk): &(u64, usize, usize)| {
            let (part, wanted) = (&self.recording.parts[index], &wanted[index]);
            let (mut placer, mut samples, mut events) =
                (Placer::new(&part.catalog), ChunkSamples::default(), Vec::new());
            part.read_chunk(chunk, |event| {
                if let Event::Sample(sample) = event
                    && wanted.stacks[sample.stack.0 as usize].is_some()
                {
                    samples.add(event);
                    let (start, end) = (sample.time.saturating_sub(sample.weight), sample.time);
                    let is_wait = sample.metric == MetricId::BLOCKED && window.clip(start, end).is_some();
                    let lane = lanes.get(&(index, LaneOwner::Thread(sample.thread))).filter(|_| is_wait);
                    events.extend(lane.map(|&lane| Position { lane, row: STATE_ROW, start, end }));
                } else if let Some(((owner, row), block)) = placer.place(event)
                    && matches!(event, Event::Span(_) | Event::Mark(_))
                    && wanted.names[block.name as usize]
                    && window.clip(block.start, block.end).is_some()
                    && let Some(&lane) = lanes.get(&(index, owner))
                {
                    events.push(Position { lane, row, start: block.start, end: block.end });
                }
            })?;
            Ok((index, events, samples.thinned(usize::MAX)))
        };
        let mut waits = FxHashMap::default();
        let mut latest = FxHashMap::<usize, (_, usize, u64)>::default();
        for batch in chunks.chunks(CHUNKS_AT_ONCE) {
            for (part, events, samples) in
                batch.par_iter().map(in_chunk).collect::<Result<Vec<_>, Error>>()?
            {
                for position in events {
                    // A long wait has a sample for each of its pieces.
                    let before = (position.row == STATE_ROW)
                        .then(|| waits.insert(position.lane, position.end))
                        .flatten();
                    (before != Some(position.start)).then(|| found.add(position));
                }
                for (thread, samples) in samples.0 {
                    let Some(&lane) = lanes.get(&(part, LaneOwner::Thread(thread))) else { continue };
                    for sample in
                        samples.iter().filter(|sample| window.clip(sample.start, sample.end).is_some())
                    {
                        let Some(frame @ (row, _)) = wanted[part].stacks[sample.stack.0 as usize] else {
                            continue;
                        };
                        let place = match latest.get(&lane) {
                            Some(&(own, place, end))
                                if own == frame && sample.end > end && sample.follows(end) =>
                            {
                                place
                            }
                            _ => {
                                found.add(Position { lane, row, start: sample.start, end: sample.end });
                                found.count as usize - 1
                            }
                        };
                        found
                            .positions
                            .get_mut(place)
                            .into_iter()
                            .for_each(|position| position.end = sample.end);
                        latest.insert(lane, (frame, place, sample.end));
                    }
                }
            }
        }
        for (lane, job) in self
            .lanes
            .iter()
            .enumerate()
            .flat_map(|(index, lane)| lane.jobs.iter().map(move |job| (index, job)))
        {
            if matches(&job.name) && window.clip(job.start, job.end).is_some() {
                found.add(Position { lane, row: FIRST_SPAN_ROW, start: job.start, end: job.end });
            }
        }
        found.positions.sort_unstable();
        Ok(found)
    }
}

impl Matches {
    fn add(&mut self, position: Position) {
        self.count += 1;
        self.positions.extend((self.positions.len() < MAX_POSITIONS).then_some(position));
    }
}
