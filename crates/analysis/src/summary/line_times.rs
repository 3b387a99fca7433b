//! The time of each source line with all that it calls, for showing beside the source.

use super::Summary;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;
use taut_recording::{GPU_METRIC, MetricId, Recording};

/// By file and line, in nanoseconds: the line's own CPU time, and with its callees CPU, blocked and GPU time.
pub type LineTimes = BTreeMap<String, BTreeMap<u32, [u64; 4]>>;

impl Summary {
    /// Of the `most` lines with the most time. A line that is in a stack twice counts once.
    pub fn line_times(&self, recording: &Recording, most: usize) -> LineTimes {
        let (mut lines, mut seen) = (FxHashMap::<(&str, u32), [u64; 4]>::default(), FxHashSet::default());
        for (catalog, weights) in recording.parts.iter().map(|part| &part.catalog).zip(&self.stack_weights) {
            for &(stack, metric, ns) in weights {
                let column = match metric {
                    MetricId::CPU => 1,
                    MetricId::BLOCKED => 2,
                    _ if catalog[metric].name == GPU_METRIC => 3,
                    _ => continue,
                };
                seen.clear();
                let places = catalog.frames(stack).filter_map(|frame| Some((frame.file?, frame.line)));
                for (file, line) in places.filter(|&place| place.1 > 0 && seen.insert(place)) {
                    crate::add(&mut lines.entry((&catalog[file], line)).or_default()[column], ns);
                }
            }
        }
        for row in &self.lines {
            lines
                .entry((&row.file, row.line))
                .and_modify(|times| times[0] += row.weight(crate::Measure::CPU));
        }
        let (mut lines, mut files) = (Vec::from_iter(lines), LineTimes::new());
        lines.sort_unstable_by_key(|&(place, times)| (std::cmp::Reverse(times.into_iter().max()), place));
        for ((file, line), times) in lines.into_iter().take(most) {
            files.entry(file.into()).or_default().insert(line, times);
        }
        files
    }
}
