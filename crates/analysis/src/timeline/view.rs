//! The part of a timeline that is on screen.

use super::blocks::{self, Block, Placer, Rows};
use super::samples::{self, ChunkSamples, TimedSample};
use super::{FIRST_SPAN_ROW, Lane, LaneOwner, STATE_ROW, Timeline};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use serde::Serialize;
use taut_recording::{Activity, COUNTER_REFRESH_NS, Error, StringId, Window};

/// A view reads at most this many events again. If it would need more, it stays coarser than was asked for.
const REREAD_EVENTS: u64 = 4 << 20;
/// A flame chart has at most this many samples across a view.
const CHART_COLUMNS: u64 = 4096;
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

impl Timeline<'_> {
    /// A thread's samples in the window, in order. They are as fine as `resolution`, if that is quick.
    pub(super) fn samples(
        &self,
        lane: &Lane,
        window: Window,
        resolution: u64,
    ) -> Result<Vec<TimedSample>, Error> {
        let LaneOwner::Thread(thread) = lane.owner else { return Ok(Vec::new()) };
        let within = |chunk: &ChunkSamples| {
            let all = chunk.0.get(&thread).map_or(&[][..], Vec::as_slice);
            let rest = &all[all.partition_point(|own| own.end < window.from)..];
            rest[..rest.partition_point(|own| own.start <= window.to)].to_vec()
        };
        let overviews = &self.overviews[lane.part];
        let mut chunks = Vec::from_iter(overviews.iter().map(|overview| within(&overview.samples)));
        let is_coarse = |own: &TimedSample| own.count > 1 && own.end - own.start > 2 * resolution;
        let coarse = Vec::from_iter((0..chunks.len()).filter(|&chunk| chunks[chunk].iter().any(is_coarse)));
        if coarse.iter().map(|&chunk| overviews[chunk].events).sum::<u64>() <= REREAD_EVENTS / 8 {
            for chunk in coarse {
                chunks[chunk] = within(&ChunkSamples::read(&self.recording.parts[lane.part], chunk)?);
            }
        }
        let mut all = chunks.concat();
        all.sort_by_key(|sample| sample.end);
        samples::remove_overlaps(&mut all);
        Ok(all)
    }

    /// The events of these lanes in the window. Events that are closer together than `resolution` nanoseconds are
    /// merged. Those of the lanes that are in `charts` get a flame chart.
    pub fn view(
        &self,
        lanes: &[usize],
        charts: &[usize],
        window: Window,
        resolution: u64,
    ) -> Result<View<'_>, Error> {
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
        for (&(index, _), blocks) in &mut rows {
            blocks::coarsen(blocks, resolution, self.lanes[index].owner.is_series());
        }
        let of_lane = |&index: &usize| {
            let (lane, fineness) =
                (&self.lanes[index], resolution.max(window.to.saturating_sub(window.from) / CHART_COLUMNS));
            let catalog = &self.recording.parts[lane.part].catalog;
            let mut own = samples::rows(
                &self.samples(lane, window, fineness)?,
                fineness,
                charts.contains(&index),
                catalog,
            );
            for (name, job) in
                (0..).zip(&lane.jobs).filter(|(_, job)| window.clip(job.start, job.end).is_some())
            {
                let ns = (job.end - job.start) as f32;
                let block = Block { start: job.start, end: job.end, count: 1, name, amount: ns, peak: ns };
                blocks::append(own.entry(FIRST_SPAN_ROW).or_default(), block, resolution, false);
            }
            Ok(Vec::from_iter(own.into_iter().map(|(row, blocks)| ((index, row), blocks))))
        };
        let indices = Vec::from_iter(wanted.values().flat_map(|owners| owners.values().copied()));
        rows.extend(
            indices.par_iter().map(of_lane).collect::<Result<Vec<_>, Error>>()?.into_iter().flatten(),
        );
        let (mut view, mut names) = (View::default(), FxHashMap::default());
        for ((index, row), mut blocks) in rows {
            let lane = &self.lanes[index];
            blocks.drain(..blocks.iter().take_while(|block| !overlaps(block)).count().saturating_sub(1));
            let describe = |Block { start, end, count, name, amount, peak }| {
                if lane.owner.is_series() {
                    return (start, end - start, count, peak, amount);
                }
                let catalog = &self.recording.parts[lane.part].catalog;
                let name = match lane.owner {
                    LaneOwner::Slot(_) => &lane.jobs[name as usize].name,
                    _ if row == STATE_ROW => Activity::ALL[name as usize].name(),
                    _ => &catalog[StringId(name)],
                };
                let name_index = *names.entry(name).or_insert_with(|| {
                    view.names.push(&name[..name.floor_char_boundary(MAX_NAME_BYTES)]);
                    view.names.len() - 1
                });
                let fill = if start == end { 1.0 } else { (amount / (end - start) as f32).min(1.0) };
                (start, end - start, count, name_index as f32, (fill * 10.0).round() / 10.0)
            };
            let blocks = blocks.into_iter().map(describe).collect();
            view.rows.push(Row { lane: index, row, blocks });
        }
        Ok(view)
    }
}
