//! The mean and the peak of each counter, such as the memory in use.

use crate::filter::Selection;
use serde::Serialize;
use std::collections::BTreeMap;
use taut_recording::{Counter, SeriesId, Window};

#[derive(Debug, Serialize)]
pub struct SeriesRow {
    pub name: String,
    pub unit: String,
    /// `None` for a counter of the whole host.
    pub pid: Option<u32>,
    /// Weighted by time, from the counter's first value to the end of its process.
    pub mean: f64,
    pub max: f64,
}

struct Integral {
    since: u64,
    value: f64,
    area: f64,
    ns: u64,
    max: Option<f64>,
}

impl Integral {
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
pub(crate) struct Counters {
    pub rows: Vec<SeriesRow>,
    in_part: BTreeMap<SeriesId, Integral>,
}

impl Counters {
    pub fn add(&mut self, counter: &Counter, selection: &Selection) {
        if selection.catalog[counter.series].process.is_none_or(|process| selection.has_process(process)) {
            let first = Integral { since: counter.time, value: counter.value, area: 0.0, ns: 0, max: None };
            let integral = self.in_part.entry(counter.series).or_insert(first);
            integral.hold_until(counter.time, selection.window);
            integral.value = counter.value;
        }
    }

    pub fn end_part(&mut self, selection: &Selection) {
        let catalog = selection.catalog;
        for (id, mut integral) in std::mem::take(&mut self.in_part) {
            let (series, process) = (&catalog[id], catalog[id].process.map(|process| &catalog[process]));
            integral.hold_until(
                process.and_then(|process| process.end).unwrap_or(catalog.end()),
                selection.window,
            );
            self.rows.extend(integral.max.map(|max| SeriesRow {
                name: catalog[series.name].into(),
                unit: catalog[series.unit].into(),
                pid: process.map(|process| process.pid),
                mean: if integral.ns == 0 { max } else { integral.area / integral.ns as f64 },
                max,
            }));
        }
    }
}
