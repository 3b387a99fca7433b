//! Samples as blocks: a row of the innermost functions, and a flame chart of the whole stacks.

use super::blocks::Block;
use super::{FIRST_CHART_ROW, MAX_CHART_DEPTH, SAMPLE_ROW};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use taut_recording::{Catalog, Error, Event, MetricId, Part, StackId, StringId, ThreadId};

/// One sample of CPU time, which is as long as its weight. Where there are too many, it stands for several in a row.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TimedSample {
    pub start: u64,
    pub end: u64,
    /// The part of that time that the samples fill.
    pub ns: f32,
    pub count: u32,
    pub stack: StackId,
}

/// The samples of one chunk, in order.
#[derive(Default)]
pub struct ChunkSamples(pub FxHashMap<ThreadId, Vec<TimedSample>>);

/// A flame chart leaves out such frames at the root of a stack.
pub fn starts_thread(function: &str) -> bool {
    ["_start", "clone", "clone3", "__clone", "__clone3", "start_thread"].contains(&function)
        || function.starts_with("__libc_start_")
}

/// `all` is not empty.
fn merged(all: &[TimedSample]) -> TimedSample {
    let (ns, count) = all.iter().fold((0.0, 0), |(ns, count), own| (ns + own.ns, count + own.count));
    TimedSample {
        start: all[0].start,
        end: all[all.len() - 1].end,
        ns,
        count,
        stack: all[all.len() / 2].stack,
    }
}

impl ChunkSamples {
    pub fn read(part: &Part, chunk: usize) -> Result<Self, Error> {
        let mut samples = Self::default();
        part.read_chunk(chunk, |event| samples.add(event))?;
        Ok(samples.thinned(usize::MAX))
    }

    #[inline(always)]
    pub fn add(&mut self, event: &Event) {
        if let Event::Sample(sample) = event
            && sample.metric == MetricId::CPU
        {
            let (start, end, ns) =
                (sample.time.saturating_sub(sample.weight), sample.time, sample.weight as f32);
            self.0.entry(sample.thread).or_default().push(TimedSample {
                start,
                end,
                ns,
                count: 1,
                stack: sample.stack,
            });
        }
    }

    /// Keeps about `most`.
    pub fn thinned(mut self, most: usize) -> Self {
        let group = self.0.values().map(Vec::len).sum::<usize>().div_ceil(most).max(1);
        for samples in self.0.values_mut() {
            samples.sort_by_key(|sample| sample.end);
            remove_overlaps(samples);
            *samples = samples.chunks(group).map(merged).collect();
        }
        self
    }
}

/// `samples` are in the order of their ends.
pub fn remove_overlaps(samples: &mut [TimedSample]) {
    let mut before = 0;
    for sample in samples {
        (sample.start, before) = (sample.start.max(before), sample.end);
    }
}

impl TimedSample {
    /// Whether no sample is missing between `end` and this one.
    pub fn follows(&self, end: u64) -> bool {
        self.start.saturating_sub(end) <= self.ns as u64 / u64::from(self.count) / 2
    }
}

/// The blocks of one thread by row. Neighbours in the same function with the same callers are joined. Of samples that
/// lie within `resolution`, one stands for all.
pub fn rows(
    samples: &[TimedSample],
    resolution: u64,
    has_chart: bool,
    catalog: &Catalog,
) -> BTreeMap<u16, Vec<Block>> {
    let (mut rows, mut functions, mut rest) = (BTreeMap::<_, Vec<Block>>::new(), Vec::new(), samples);
    let mut before = None;
    while let Some(first) = rest.first() {
        let count = rest.iter().take_while(|own| own.end - first.start < resolution).count().max(1);
        let sample @ TimedSample { start, end, ns, .. } = merged(&rest[..count]);
        rest = &rest[count..];
        functions.clear();
        let frames = catalog.frames(sample.stack).take(if has_chart { usize::MAX } else { 1 });
        functions.extend(frames.map(|frame| frame.function.0));
        let follows = before.is_some_and(|before| sample.follows(before) || start - before < 2 * resolution);
        let mut add = |row, name, may_join| {
            let row = rows.entry(row).or_default();
            let is_same = |last: &&mut Block| may_join && last.name == name && Some(last.end) == before;
            match row.last_mut().filter(is_same) {
                Some(last) => (last.end, last.amount) = (end, last.amount + ns),
                None => {
                    row.push(Block { start, end, count: 1, name, amount: ns, peak: ns });
                    return false;
                }
            }
            true
        };
        functions.first().map(|&innermost| add(SAMPLE_ROW, innermost, follows));
        let from_root = functions.iter().rev().skip_while(|&&name| starts_thread(&catalog[StringId(name)]));
        let chart = (FIRST_CHART_ROW..FIRST_CHART_ROW + MAX_CHART_DEPTH).zip(from_root);
        chart.filter(|_| has_chart).fold(follows, |may_join, (row, &name)| add(row, name, may_join));
        before = Some(end);
    }
    rows
}
