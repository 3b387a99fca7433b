//! A timeline at any zoom, in bounded memory and time.
//!
//! One pass keeps a coarse overview of each chunk of the recording. A view is drawn from these overviews, and reads a
//! chunk again only if its overview is too coarse. The narrower the view, the fewer chunks it touches.

mod blocks;
mod event;
mod lanes;
mod view;

pub use event::{EventDetails, Launch};
pub use lanes::Lane;
pub(crate) use lanes::{thread_key, track_key};
pub use view::{Row, View};

use blocks::{Placer, Rows};
use rayon::prelude::*;
use taut_recording::{Catalog, Error, Recording, SeriesId, ThreadId, TrackId};

const STATE_ROW: u16 = 0;
const SAMPLE_ROW: u16 = 1;
const MARK_ROW: u16 = 2;
const FIRST_SPAN_ROW: u16 = 3;
/// Spans that lie deeper are not drawn.
const MAX_DEPTH: u32 = 64;
/// The number of blocks in all overviews together. A block takes 32 bytes.
const KEPT_BLOCKS: u64 = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum LaneOwner {
    Thread(ThreadId),
    Track(TrackId),
    Series(SeriesId),
}

impl LaneOwner {
    #[inline(always)]
    fn of(track: TrackId, catalog: &Catalog) -> Self {
        catalog[track].kind.thread().map_or(Self::Track(track), Self::Thread)
    }

    #[inline(always)]
    fn is_series(self) -> bool {
        matches!(self, Self::Series(_))
    }
}

struct ChunkOverview {
    events: u64,
    rows: Rows,
}

pub struct Timeline<'a> {
    recording: &'a Recording,
    /// By part and chunk.
    overviews: Vec<Vec<ChunkOverview>>,
    pub lanes: Vec<Lane>,
}

impl<'a> Timeline<'a> {
    /// Reads one event in `every`, in whole chunks. `progress` is called with the number of events that have just been
    /// read.
    pub fn of(
        recording: &'a Recording,
        every: usize,
        progress: &(dyn Fn(u64) + Sync),
    ) -> Result<Self, Error> {
        let total = Self::events_in(recording).max(1);
        // Chunks are picked by their sizes and not by counting, since full chunks may alternate with the small chunks
        // of checkpoints.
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
                    return Ok(ChunkOverview { events, rows: Rows::default() });
                }
                let max_blocks = (events as f64 / total as f64 * KEPT_BLOCKS as f64).ceil() as usize;
                let (mut rows, mut placer) = (Rows::default(), Placer::new(&part.catalog));
                part.read_chunk(chunk, |event| {
                    if let Some((place, block)) = placer.place(event) {
                        rows.add(place, block, max_blocks);
                    }
                })?;
                progress(events);
                Ok(ChunkOverview { events, rows: rows.shrink() })
            };
            Vec::from_iter(part.chunk_sizes()).into_par_iter().enumerate().map(draw).collect()
        };
        let overviews: Vec<Vec<_>> =
            recording.parts.par_iter().enumerate().map(of_part).collect::<Result<_, Error>>()?;
        Ok(Self { lanes: lanes::list(recording, &overviews), recording, overviews })
    }

    pub fn events_in(recording: &Recording) -> u64 {
        recording.parts.iter().flat_map(|part| part.chunk_sizes()).fold(0, u64::saturating_add)
    }
}
