//! Sequences of events, kept whole only until their markers are known.

use super::markers::{Event, Marker};
use super::{Source, Steps};
use rustc_hash::FxHashMap;
use taut_recording::{Catalog, Window};

/// For all sequences together. About 30 MB.
const MAX_KEPT_EVENTS: usize = 1 << 20;
const MAX_MARKS: usize = 1 << 22;

#[derive(Default)]
struct Sequence {
    kept: Vec<Event>,
    marker: Option<Marker>,
    marks: Vec<u64>,
    /// Of kernels: when each mark was launched.
    launches: Vec<u64>,
    last_end: u64,
    /// How many marks came after the most that are kept, and when the last came.
    later: (u64, u64),
}

impl Sequence {
    fn follow(&mut self, source: Source, event: &Event) {
        if self.marker.as_mut().is_some_and(|marker| marker.is_mark(event)) {
            if self.marks.len() < MAX_MARKS {
                self.marks.push(event.start);
                self.launches.extend((source == Source::Kernels).then_some(event.detail));
                self.last_end = event.end;
            } else {
                self.later = (self.later.0 + 1, event.start);
            }
        }
    }

    /// Only the stretch between suspensions that has most marks is timed. The marks of the others are counted.
    fn into_steps(self, source: Source, catalog: &Catalog) -> Option<Steps> {
        let stretch = |time: &u64| catalog.suspensions.partition_point(|(_, end)| end <= time);
        let times = if self.launches.is_empty() { &self.marks } else { &self.launches };
        let mut start = 0;
        let places = times.chunk_by(|a, b| stretch(a) == stretch(b)).map(|own| {
            start += own.len();
            start - own.len()..start
        });
        let places = places.max_by_key(|places| places.len())?;
        let has_end = matches!(source, Source::Regions | Source::Model) && places.end == times.len();
        let mut steps =
            Steps::of(source, self.marks[places.clone()].into(), has_end.then_some(self.last_end))?;
        steps.count += (times.len() - places.len()) as u64;
        if let Some(steady) =
            self.launches.get(places).and_then(|own| own.rchunks(steps.steady_count as usize + 1).next())
        {
            steps.on_host = Window { from: steady[0], to: steady[steady.len() - 1] };
            steps.quarters = Some((steps.on_host, super::quarters(steady)));
        }
        Some(steps.with_later(self.later))
    }

    /// If no marker is found, the events are dropped, and later ones get another try.
    fn settle(&mut self, source: Source) {
        let mut kept = std::mem::take(&mut self.kept);
        match source {
            Source::Kernels => kept.sort_by_key(|kernel| (kernel.detail, kernel.start)),
            _ => kept.sort_by_key(|event| event.start),
        }
        self.marker = self.marker.take().or_else(|| Marker::learn(source, &kept));
        kept.iter().for_each(|event| self.follow(source, event));
    }
}

/// By source, and by the number of a thread, a process or a track.
#[derive(Default)]
pub struct Sequences {
    all: FxHashMap<(Source, u32), Sequence>,
    kept: usize,
}

impl Sequences {
    pub fn push(&mut self, source: Source, owner: u32, event: Event) {
        let sequence = self.all.entry((source, owner)).or_default();
        // Kernels are written as they end, so they are sorted batch by batch.
        if sequence.marker.is_some() && source != Source::Kernels {
            return sequence.follow(source, &event);
        }
        sequence.kept.push(event);
        self.kept += 1;
        if self.kept > MAX_KEPT_EVENTS {
            let least = MAX_KEPT_EVENTS / self.all.len() / 2;
            for ((source, _), sequence) in self.all.iter_mut().filter(|(_, own)| own.kept.len() >= least) {
                self.kept -= sequence.kept.len();
                sequence.settle(*source);
            }
        }
    }

    /// The steps of each sequence that has any, with its owner.
    pub fn finish(self, catalog: &Catalog) -> Vec<(u32, Steps)> {
        let steps = |((source, owner), mut sequence): (_, Sequence)| {
            sequence.settle(source);
            Some((owner, sequence.into_steps(source, catalog)?))
        };
        self.all.into_iter().filter_map(steps).collect()
    }
}
