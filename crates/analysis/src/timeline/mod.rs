//! A timeline at any zoom, in bounded memory and time.
//!
//! One pass keeps a coarse overview of each chunk of the recording. A view is drawn from these overviews, and reads a
//! chunk again only if its overview is too coarse. The narrower the view, the fewer chunks it touches.

mod blocks;
mod event;
mod lanes;
mod links;
mod samples;
mod search;
mod slots;
mod stack;
mod view;

pub use event::{EventDetails, Position};
pub use lanes::{Lane, LaneKind};
pub use links::LinkedEvent;
pub use search::Matches;
pub use view::{Row, View};

use blocks::{Placer, Rows};
use rayon::prelude::*;
use samples::ChunkSamples;
use std::sync::Mutex;
use taut_recording::{Catalog, Error, Recording, SeriesId, ThreadId, TrackId};

const STATE_ROW: u16 = 0;
const SAMPLE_ROW: u16 = 1;
const MARK_ROW: u16 = 2;
const FIRST_SPAN_ROW: u16 = 3;
/// Spans that lie deeper are not drawn.
const MAX_DEPTH: u32 = 64;
/// The rows of a flame chart start here, with the root.
const FIRST_CHART_ROW: u16 = 100;
const MAX_CHART_DEPTH: u16 = 128;
/// The number of blocks in all overviews together, and twice that of the samples. Each takes 32 bytes.
const KEPT_BLOCKS: u64 = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum LaneOwner {
    Thread(ThreadId),
    Track(TrackId),
    Series(SeriesId),
    Slot(u32),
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

#[derive(Default)]
struct ChunkOverview {
    events: u64,
    rows: Rows,
    samples: ChunkSamples,
}

pub struct Timeline<'a> {
    recording: &'a Recording,
    /// By part and chunk.
    overviews: Vec<Vec<ChunkOverview>>,
    pub lanes: Vec<Lane>,
    /// Those of the stretch of the run that was last asked about.
    dependencies: Mutex<Option<crate::replay::Dependencies>>,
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
                    return Ok(ChunkOverview { events, ..ChunkOverview::default() });
                }
                let max_blocks = (events as f64 / total as f64 * KEPT_BLOCKS as f64).ceil() as usize;
                let (mut rows, mut placer) = (Rows::default(), Placer::new(&part.catalog));
                let mut samples = ChunkSamples::default();
                part.read_chunk(chunk, |event| {
                    samples.add(event);
                    if let Some((place, block)) = placer.place(event) {
                        rows.add(place, block, max_blocks);
                    }
                })?;
                progress(events);
                Ok(ChunkOverview {
                    events,
                    rows: rows.shrink(),
                    samples: samples.thinned(max_blocks / 2 + 1),
                })
            };
            Vec::from_iter(part.chunk_sizes()).into_par_iter().enumerate().map(draw).collect()
        };
        let overviews: Vec<Vec<_>> =
            recording.parts.par_iter().enumerate().map(of_part).collect::<Result<_, Error>>()?;
        Ok(Self {
            lanes: lanes::list(recording, &overviews),
            recording,
            overviews,
            dependencies: Mutex::default(),
        })
    }

    fn lane_of(&self, part: usize, owner: LaneOwner) -> Option<usize> {
        self.lanes.iter().position(|lane| (lane.part, lane.owner) == (part, owner))
    }

    pub fn events_in(recording: &Recording) -> u64 {
        recording.parts.iter().flat_map(|part| part.chunk_sizes()).fold(0, u64::saturating_add)
    }
}
