//! Quantities that change over time. A value is written only when it changes, or has not been written for a while.

use crate::time::SECOND;
use rustc_hash::FxHashMap;
use taut_config::Measure;
use taut_recording::{COUNTER_REFRESH_NS, Counter, EventEncoder, ProcessId, Series, SeriesId};

#[derive(Default)]
struct Gauge {
    series: Option<SeriesId>,
    written: Option<(u64, f64)>,
    last_total: Option<(u64, f64)>,
}

/// The series of one process, or of the host.
#[derive(Default)]
pub struct Gauges {
    process: Option<ProcessId>,
    by_name: FxHashMap<String, Gauge>,
}

impl Gauges {
    pub fn of_process(process: ProcessId) -> Self {
        Self { process: Some(process), ..Self::default() }
    }

    pub fn level(&mut self, measure: &Measure, time: u64, value: f64, encoder: &mut EventEncoder) {
        self.exact(measure.name, measure.unit, time, value.round(), encoder);
    }

    /// A value that is no number, as a ratio of nothing is, is left out.
    pub fn exact(&mut self, name: &str, unit: &str, time: u64, value: f64, encoder: &mut EventEncoder) {
        let gauge = self.by_name.entry(name.into()).or_default();
        let is_news =
            |(at, before): (u64, f64)| before != value || time >= at.saturating_add(COUNTER_REFRESH_NS);
        if value.is_finite() && gauge.written.is_none_or(is_news) {
            gauge.written = Some((time, value));
            let series = *gauge.series.get_or_insert_with(|| {
                let series = Series {
                    name: encoder.interner.string(name),
                    unit: encoder.interner.string(unit),
                    process: self.process,
                };
                encoder.interner.define(series)
            });
            encoder.counter(&Counter { series, time, value });
        }
    }

    /// Takes a growing total, and writes its rate from the start of the interval in which it grew.
    pub fn rate(&mut self, measure: &Measure, time: u64, total: f64, encoder: &mut EventEncoder) {
        if let Some((since, before)) =
            self.by_name.entry(measure.name.into()).or_default().last_total.replace((time, total))
        {
            self.level(
                measure,
                since,
                (total - before).max(0.0) * SECOND as f64 / (time - since).max(1) as f64,
                encoder,
            );
        }
    }
}
