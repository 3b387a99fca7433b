//! The part of a timeline that is on screen.

use super::blocks::{self, Block, Placer, Rows};
use super::{LaneOwner, STATE_ROW, Timeline};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use serde::Serialize;
use taut_recording::{Activity, COUNTER_REFRESH_NS, Error, StringId, Window};

/// A view reads at most this many events again. If it would need more, it stays coarser than was asked for.
const REREAD_EVENTS: u64 = 4 << 20;
/// No block on screen is wide enough for a longer name.
const MAX_NAME_BYTES: usize = 400;

#[derive(Default, Serialize)]
pub struct View<'a> {
    pub names: Vec<&'a str>,
    pub rows: Vec<Row>,
}

#[derive(Serialize)]
pub struct Row {
    pub lane: usize,
    pub row: u16,
    /// Each block has its start, its length and its number of events. The last two fields are the index of its name
    /// and the share of the block that its events fill, or for a counter the greatest value and the last value.
    pub blocks: Vec<(u64, u64, u32, f32, f32)>,
}

impl<'a> Timeline<'a> {
    /// The events of these lanes in the window. Events that are closer together than `resolution` nanoseconds are
    /// merged.
    pub fn view(&self, lanes: &[usize], window: Window, resolution: u64) -> Result<View<'a>, Error> {
        let mut wanted = FxHashMap::<usize, FxHashMap<LaneOwner, usize>>::default();
        for (index, lane) in lanes.iter().filter_map(|&index| Some((index, self.lanes.get(index)?))) {
            wanted.entry(lane.part).or_default().insert(lane.owner, index);
        }
        let overlaps = |block: &Block| block.start <= window.to && block.end >= window.from;
        // A counter keeps its value from before the window.
        let is_shown = |owner: LaneOwner, block: &Block| {
            overlaps(block)
                || owner.is_series()
                    && (window.from.saturating_sub(2 * COUNTER_REFRESH_NS)..window.from).contains(&block.end)
        };
        let all = wanted.iter().flat_map(|(&part, owners)| {
            self.overviews[part].iter().enumerate().map(move |overview| (part, owners, overview))
        });
        let chunks: Vec<_> = Vec::from_iter(all)
            .into_par_iter()
            .map(|(part, owners, (chunk, overview))| {
                let mut rows = overview.rows.rows.iter().filter(|((owner, _), _)| owners.contains_key(owner));
                let is_coarse = overview.rows.resolution > resolution
                    && rows.any(|(_, row)| row.iter().any(|block| block.count > 1 && overlaps(block)));
                (part, owners, chunk, overview, is_coarse)
            })
            .collect();
        let may_reread =
            chunks.iter().filter(|chunk| chunk.4).map(|chunk| chunk.3.events).sum::<u64>() <= REREAD_EVENTS;
        let drawn = chunks.into_par_iter().map(|(part, owners, chunk, overview, is_coarse)| {
            let (mut rows, source) = (Rows::with_resolution(resolution), &self.recording.parts[part]);
            if is_coarse && may_reread {
                let mut placer = Placer::new(&source.catalog);
                source.read_chunk(chunk, |event| {
                    if let Some((key, block)) = placer
                        .place(event)
                        .filter(|(key, block)| is_shown(key.0, block) && owners.contains_key(&key.0))
                    {
                        rows.add(key, block, usize::MAX);
                    }
                })?;
            } else {
                for (key, row) in
                    overview.rows.rows.iter().filter(|((owner, _), _)| owners.contains_key(owner))
                {
                    row.iter()
                        .filter(|block| is_shown(key.0, block))
                        .for_each(|&block| rows.add(*key, block, usize::MAX));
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
            blocks::coarsen(&mut blocks, resolution, lane.owner.is_series());
            blocks.drain(..blocks.iter().take_while(|block| !overlaps(block)).count().saturating_sub(1));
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
                let name_index = *names.entry(name).or_insert_with(|| {
                    view.names.push(&name[..name.floor_char_boundary(MAX_NAME_BYTES)]);
                    view.names.len() - 1
                });
                let fill = if count == 1 { 1.0 } else { (amount / (end - start).max(1) as f32).min(1.0) };
                (start, end - start, count, name_index as f32, (fill * 10.0).round() / 10.0)
            };
            let blocks = blocks.into_iter().map(describe).collect();
            view.rows.push(Row { lane: index, row, blocks });
        }
        Ok(view)
    }
}
