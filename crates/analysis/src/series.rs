//! The mean and the peak of each quantity that was measured over time.

use crate::filter::Selection;
use serde::Serialize;
use std::collections::BTreeMap;
use taut_recording::{Counter, SeriesId, Window};

#[derive(Debug, Serialize)]
pub struct SeriesRow {
    pub name: String,
    pub unit: String,
    /// None for the host.
    pub pid: Option<u32>,
    /// Over time, from its first reading to the end of its process.
    pub mean: f64,
    pub max: f64,
}

struct Curve {
    since: u64,
    value: f64,
    area: f64,
    ns: u64,
    max: Option<f64>,
}

impl Curve {
    fn hold_until(&mut self, time: u64, window: Window) {
        let time = time.max(self.since);
        if let Some((from, to)) = window.clip(self.since, time) {
            self.area += self.value * (to - from) as f64;
            self.ns += to - from;
            self.max = Some(self.max.map_or(self.value, |max| max.max(self.value)));
        }
        self.since = time;
    }
}

#[derive(Default)]
pub(crate) struct Series {
    pub rows: Vec<SeriesRow>,
    in_part: BTreeMap<SeriesId, Curve>,
}

impl Series {
    pub fn take(&mut self, counter: &Counter, selection: &Selection) {
        if selection.catalog[counter.series].process.is_none_or(|process| selection.has_process(process)) {
            let first = Curve { since: counter.time, value: counter.value, area: 0.0, ns: 0, max: None };
            let curve = self.in_part.entry(counter.series).or_insert(first);
            curve.hold_until(counter.time, selection.window);
            curve.value = counter.value;
        }
    }

    pub fn end_part(&mut self, selection: &Selection) {
        let catalog = selection.catalog;
        for (id, mut curve) in std::mem::take(&mut self.in_part) {
            let (series, process) = (&catalog[id], catalog[id].process.map(|process| &catalog[process]));
            curve.hold_until(
                process.and_then(|process| process.end).unwrap_or(catalog.end()),
                selection.window,
            );
            self.rows.extend(curve.max.map(|max| SeriesRow {
                name: catalog[series.name].into(),
                unit: catalog[series.unit].into(),
                pid: process.map(|process| process.pid),
                mean: if curve.ns == 0 { max } else { curve.area / curve.ns as f64 },
                max,
            }));
        }
    }
}
