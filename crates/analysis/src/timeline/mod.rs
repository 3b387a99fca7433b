//! A timeline at any scale, in bounded memory and time.
//!
//! One pass keeps a coarse picture of each chunk. A view is drawn from those, and reads again only the chunks whose
//! pictures are too coarse for it. The narrower the view, the fewer of them it meets.

mod blocks;
mod event;
mod lanes;

pub use event::{Described, Launch};
pub use lanes::Lane;
pub(crate) use lanes::lane_key;

use blocks::{Block, Placer, Rows};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use serde::Serialize;
use taut_recording::{
    Activity, COUNTER_REFRESH_NS, Catalog, Error, Recording, SeriesId, StringId, ThreadId, TrackId, Window,
};

const STATE_ROW: u16 = 0;
const SAMPLE_ROW: u16 = 1;
const MARK_ROW: u16 = 2;
const FIRST_SPAN_ROW: u16 = 3;
/// Spans that lie deeper are not drawn.
const MAX_DEPTH: u32 = 64;
/// Of all pictures together, at 32 bytes each.
const KEPT_BLOCKS: u64 = 4 << 20;
/// A view reads no more than this again, and else stays coarser than was asked for.
const REREAD_EVENTS: u64 = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Owner {
    Thread(ThreadId),
    Track(TrackId),
    Series(SeriesId),
}

impl Owner {
    #[inline(always)]
    fn of(track: TrackId, catalog: &Catalog) -> Self {
        catalog[track].kind.thread().map_or(Self::Track(track), Self::Thread)
    }

    #[inline(always)]
    fn is_series(self) -> bool {
        matches!(self, Self::Series(_))
    }
}

struct Picture {
    events: u64,
    rows: Rows,
}

pub struct Timeline<'a> {
    recording: &'a Recording,
    /// By part and chunk.
    pictures: Vec<Vec<Picture>>,
    pub lanes: Vec<Lane>,
}

#[derive(Default, Serialize)]
pub struct View<'a> {
    pub names: Vec<&'a str>,
    pub rows: Vec<Row>,
}

#[derive(Serialize)]
pub struct Row {
    pub lane: usize,
    pub row: u16,
    /// The start, the length, the number of events, and then the place of its name and the share of it that they
    /// fill, or for a counter the greatest value and the last.
    pub blocks: Vec<(u64, u64, u32, f32, f32)>,
}

impl<'a> Timeline<'a> {
    /// It shows one event in `every`, in whole chunks. `progress` is told how many more events are done.
    pub fn of(
        recording: &'a Recording,
        every: usize,
        progress: &(dyn Fn(u64) + Sync),
    ) -> Result<Self, Error> {
        let total = Self::events_in(recording).max(1);
        // By size and not by turns, since full chunks may alternate with the small ones of checkpoints.
        let mut owed = 0i128;
        let mut takes = |events: u64| {
            let is_taken = owed >= 0;
            owed += i128::from(events) * if is_taken { 1 - every as i128 } else { 1 };
            is_taken
        };
        let is_drawn = Vec::from_iter(
            recording.parts.iter().map(|part| Vec::from_iter(part.chunk_sizes().map(&mut takes))),
        );
        let of_part = |(index, part): (usize, &taut_recording::Part)| {
            let draw = |(chunk, events): (usize, u64)| {
                if !is_drawn[index][chunk] {
                    return Ok(Picture { events, rows: Rows::default() });
                }
                let max_blocks = (events as f64 / total as f64 * KEPT_BLOCKS as f64).ceil() as usize;
                let (mut rows, mut placer) = (Rows::default(), Placer::new(&part.catalog));
                part.read_chunk(chunk, |event| {
                    if let Some((place, block)) = placer.place(event) {
                        rows.add(place, block, max_blocks);
                    }
                })?;
                progress(events);
                Ok(Picture { events, rows: rows.shrink() })
            };
            Vec::from_iter(part.chunk_sizes()).into_par_iter().enumerate().map(draw).collect()
        };
        let pictures: Vec<Vec<_>> =
            recording.parts.par_iter().enumerate().map(of_part).collect::<Result<_, Error>>()?;
        Ok(Self { lanes: lanes::list(recording, &pictures), recording, pictures })
    }

    pub fn events_in(recording: &Recording) -> u64 {
        recording.parts.iter().flat_map(|part| part.chunk_sizes()).fold(0, u64::saturating_add)
    }

    /// What lies in the window on these lanes, with events closer than `grain` merged.
    pub fn view(&self, lanes: &[usize], window: Window, grain: u64) -> Result<View<'a>, Error> {
        let mut wanted = FxHashMap::<usize, FxHashMap<Owner, usize>>::default();
        for (index, lane) in lanes.iter().filter_map(|&index| Some((index, self.lanes.get(index)?))) {
            wanted.entry(lane.part).or_default().insert(lane.owner, index);
        }
        let meets = |block: &Block| block.start <= window.to && block.end >= window.from;
        // A counter keeps its value from before the window.
        let is_shown = |owner: Owner, block: &Block| {
            meets(block)
                || owner.is_series()
                    && (window.from.saturating_sub(2 * COUNTER_REFRESH_NS)..window.from).contains(&block.end)
        };
        let all = wanted.iter().flat_map(|(&part, owners)| {
            self.pictures[part].iter().enumerate().map(move |picture| (part, owners, picture))
        });
        let chunks: Vec<_> = Vec::from_iter(all)
            .into_par_iter()
            .map(|(part, owners, (chunk, picture))| {
                let mut rows = picture.rows.rows.iter().filter(|((owner, _), _)| owners.contains_key(owner));
                let is_coarse = picture.rows.grain > grain
                    && rows.any(|(_, row)| row.iter().any(|block| block.count > 1 && meets(block)));
                (part, owners, chunk, picture, is_coarse)
            })
            .collect();
        let may_reread =
            chunks.iter().filter(|chunk| chunk.4).map(|chunk| chunk.3.events).sum::<u64>() <= REREAD_EVENTS;
        let drawn = chunks.into_par_iter().map(|(part, owners, chunk, picture, is_coarse)| {
            let (mut rows, source) = (Rows::with_grain(grain), &self.recording.parts[part]);
            if is_coarse && may_reread {
                let mut placer = Placer::new(&source.catalog);
                source.read_chunk(chunk, |event| {
                    if let Some((place, block)) = placer
                        .place(event)
                        .filter(|(place, block)| is_shown(place.0, block) && owners.contains_key(&place.0))
                    {
                        rows.add(place, block, usize::MAX);
                    }
                })?;
            } else {
                for (place, row) in
                    picture.rows.rows.iter().filter(|((owner, _), _)| owners.contains_key(owner))
                {
                    row.iter()
                        .filter(|block| is_shown(place.0, block))
                        .for_each(|&block| rows.add(*place, block, usize::MAX));
                }
            }
            Ok(Vec::from_iter(
                rows.rows.into_iter().map(|((owner, row), blocks)| ((owners[&owner], row), blocks)),
            ))
        });
        let mut rows = std::collections::BTreeMap::<_, Vec<Block>>::new();
        for (key, blocks) in drawn.collect::<Result<Vec<_>, Error>>()?.into_iter().flatten() {
            rows.entry(key).or_default().extend(blocks);
        }
        let (mut view, mut names) = (View::default(), FxHashMap::default());
        for ((index, row), mut blocks) in rows {
            let lane = &self.lanes[index];
            blocks::coarsen(&mut blocks, grain, lane.owner.is_series());
            blocks.drain(..blocks.iter().take_while(|block| !meets(block)).count().saturating_sub(1));
            let describe = |Block { start, end, count, name, amount, peak }| {
                if lane.owner.is_series() {
                    return (start, end - start, count, peak, amount);
                }
                let catalog = &self.recording.parts[lane.part].catalog;
                let name = if row == STATE_ROW {
                    Activity::ALL[name as usize].name()
                } else {
                    &catalog[StringId(name)]
                };
                let place = *names.entry(name).or_insert_with(|| {
                    view.names.push(&name[..name.floor_char_boundary(MAX_NAME_BYTES)]);
                    view.names.len() - 1
                });
                let fill = if count == 1 { 1.0 } else { (amount / (end - start).max(1) as f32).min(1.0) };
                (start, end - start, count, place as f32, (fill * 10.0).round() / 10.0)
            };
            let blocks = blocks.into_iter().map(describe).collect();
            view.rows.push(Row { lane: index, row, blocks });
        }
        Ok(view)
    }
}

/// No block is wide enough for more.
const MAX_NAME_BYTES: usize = 400;
