//! Events as blocks on rows. Neighbours that are too small to tell apart are merged into one block.

use super::{FIRST_SPAN_ROW, LaneOwner, MARK_ROW, MAX_DEPTH, STATE_ROW};
use rustc_hash::FxHashMap;
use taut_recording::{Catalog, Event, TrackId};

/// Overlapping spans on a track that need not nest get up to this many rows. Further spans are drawn over each other.
const MAX_OVERLAP: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Block {
    pub start: u64,
    pub end: u64,
    pub count: u32,
    /// The string id of the longest event's name, or on a row of thread states the number of the activity.
    pub name: u32,
    /// The time that the block's events fill, or a counter's last value.
    pub amount: f32,
    /// The length of the longest event, or a counter's greatest value.
    pub peak: f32,
}

pub type RowKey = (LaneOwner, u16);

/// Merges `block` into the row's last block if the two together are shorter than `resolution`. Returns whether the row
/// grew instead.
#[inline]
pub fn append(row: &mut Vec<Block>, block: Block, resolution: u64, is_counter: bool) -> bool {
    let fits =
        |last: &&mut Block| block.start >= last.start && block.end.max(last.end) - last.start < resolution;
    let Some(last) = row.last_mut().filter(fits) else {
        row.push(block);
        return true;
    };
    (last.end, last.count) = (last.end.max(block.end), last.count.saturating_add(block.count));
    last.amount = if is_counter { block.amount } else { last.amount + block.amount };
    if block.peak > last.peak {
        (last.name, last.peak) = (block.name, block.peak);
    }
    false
}

pub fn coarsen(row: &mut Vec<Block>, resolution: u64, is_counter: bool) {
    let mut fine = std::mem::take(row);
    fine.sort_by_key(|block| block.start);
    fine.into_iter().for_each(|block| _ = append(row, block, resolution, is_counter));
}

/// Assigns the events of one chunk to rows, in the same way each time that the chunk is read.
pub struct Placer<'a> {
    catalog: &'a Catalog,
    /// The last span on each of a track's rows. A vendor's buffers do not come in the order of time.
    latest: FxHashMap<TrackId, [(u64, u64); MAX_OVERLAP]>,
}

impl<'a> Placer<'a> {
    pub fn new(catalog: &'a Catalog) -> Self {
        Self { catalog, latest: FxHashMap::default() }
    }

    #[inline(always)]
    pub fn place(&mut self, event: &Event) -> Option<(RowKey, Block)> {
        let catalog = self.catalog;
        let block = |start: u64, end: u64, name| {
            let ns = end.saturating_sub(start) as i64 as f32;
            Block { start, end: end.max(start), count: 1, name, amount: ns, peak: ns }
        };
        Some(match event {
            Event::Span(span) => {
                let owner = LaneOwner::of(span.track, catalog);
                let depth = match owner {
                    LaneOwner::Thread(_) if span.depth >= MAX_DEPTH => return None,
                    LaneOwner::Thread(_) => span.depth as u16,
                    _ => self.free_row(span.track, span.start, span.end),
                };
                ((owner, FIRST_SPAN_ROW + depth), block(span.start, span.end, span.name.0))
            }
            Event::Mark(mark) => {
                ((LaneOwner::of(mark.track, catalog), MARK_ROW), block(mark.time, mark.time, mark.name.0))
            }
            Event::State(state) => (
                (LaneOwner::Thread(state.thread), STATE_ROW),
                block(state.start, state.end, state.activity as u32),
            ),
            Event::Counter(counter) if counter.value.is_finite() => {
                let value = counter.value as f32;
                (
                    (LaneOwner::Series(counter.series), 0),
                    Block { amount: value, peak: value, ..block(counter.time, counter.time, 0) },
                )
            }
            Event::Sample(_) | Event::Counter(_) => return None,
        })
    }

    fn free_row(&mut self, track: TrackId, start: u64, end: u64) -> u16 {
        let rows = self.latest.entry(track).or_default();
        let row = rows.iter().position(|last| last.1 <= start || last.0 >= end).unwrap_or(MAX_OVERLAP - 1);
        rows[row] = (start, end);
        row as u16
    }
}

/// The rows of one chunk, at the finest resolution that stays within a number of blocks.
#[derive(Default)]
pub struct Rows {
    pub rows: Vec<(RowKey, Vec<Block>)>,
    pub resolution: u64,
    indices: FxHashMap<RowKey, usize>,
    last: usize,
    blocks: usize,
}

impl Rows {
    pub fn with_resolution(resolution: u64) -> Self {
        Self { resolution, ..Self::default() }
    }

    #[inline(always)]
    pub fn add(&mut self, place: RowKey, block: Block, max_blocks: usize) {
        if self.rows.get(self.last).is_none_or(|(last, _)| *last != place) {
            self.last = self.indices.get(&place).copied().unwrap_or_else(|| self.new_row(place));
        }
        self.blocks +=
            usize::from(append(&mut self.rows[self.last].1, block, self.resolution, place.0.is_series()));
        if self.blocks > max_blocks.max(4 * self.rows.len()) && self.resolution < 1 << 60 {
            self.coarsen();
        }
    }

    #[cold]
    fn new_row(&mut self, place: RowKey) -> usize {
        self.rows.push((place, Vec::new()));
        *self.indices.entry(place).or_insert(self.rows.len() - 1)
    }

    #[cold]
    fn coarsen(&mut self) {
        self.resolution = (2 * self.resolution).max(256);
        self.rows.iter_mut().for_each(|(place, row)| coarsen(row, self.resolution, place.0.is_series()));
        self.blocks = self.rows.iter().map(|(_, row)| row.len()).sum();
    }

    pub fn shrink(mut self) -> Self {
        self.rows.iter_mut().for_each(|(_, row)| row.shrink_to_fit());
        Self { indices: FxHashMap::default(), ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use taut_recording::ThreadId;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..Default::default() })]

        #[test]
        fn merging_keeps_every_event_and_its_time_and_never_hides_a_long_one(
            steps in prop::collection::vec((0..4000u64, 0..16u32), 1..500),
        ) {
            let (mut rows, mut time, mut all) = (Rows::default(), 0, Vec::new());
            for (name, (gap, bits)) in (0..).zip(steps) {
                let (start, ns) = (time + gap, 1u64 << bits);
                time = start + ns;
                all.push(Block { start, end: time, count: 1, name, amount: ns as f32, peak: ns as f32 });
                rows.add((LaneOwner::Thread(ThreadId(0)), 0), all[name as usize], 50);
            }
            let (merged, sum) = (&rows.rows[0].1, |blocks: &[Block]| blocks.iter().map(|block| f64::from(block.amount)).sum::<f64>());
            prop_assert_eq!(merged.iter().map(|block| block.count).sum::<u32>(), all.len() as u32);
            prop_assert_eq!(sum(merged), sum(&all));
            prop_assert!(merged.len() <= 52);
            prop_assert!(all.iter().all(|block| block.end - block.start < rows.resolution || merged.contains(block)));
        }
    }
}
