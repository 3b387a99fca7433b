//! Quantities that are polled as the run goes.

mod process;
mod system;

pub use process::PROCESS;
pub use system::SYSTEM;

use crate::clock::{self, MILLISECOND, SECOND};
use crate::component::{Config, Measure};
use crate::tasks::Tasks;
use rustc_hash::FxHashMap;
use rustix::time::ClockId;
use taut_recording::{COUNTER_REFRESH_NS, Counter, EventEncoder, ProcessId, Series, SeriesId};

/// However short its interval, a poller is held to this share of one CPU.
const MAX_DUTY_DIVISOR: u64 = 50;

pub trait Poller: Send {
    fn interval_ms(&self) -> u64;
    fn poll(&mut self, now: u64, tasks: &Tasks, encoder: &mut EventEncoder);
    fn finish(&mut self, _: &mut EventEncoder) {}
}

pub struct Pollers(Vec<(u64, Box<dyn Poller>)>);

impl Pollers {
    pub fn new(config: &Config) -> Self {
        Self(
            config
                .on()
                .filter_map(|component| (component.poller)(config))
                .map(|poller| (0, poller))
                .collect(),
        )
    }

    pub fn finish(&mut self, encoder: &mut EventEncoder) {
        self.0.iter_mut().for_each(|(_, poller)| poller.finish(encoder));
    }

    pub fn poll_due(&mut self, now: u64, tasks: &Tasks, encoder: &mut EventEncoder) {
        for (due, poller) in self.0.iter_mut().filter(|(due, _)| *due <= now) {
            let cpu_before = clock::read(ClockId::ThreadCPUTime);
            poller.poll(clock::now(), tasks, encoder);
            let cost = clock::read(ClockId::ThreadCPUTime) - cpu_before;
            *due = now + (poller.interval_ms() * MILLISECOND).max(cost * MAX_DUTY_DIVISOR);
        }
    }
}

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
    fn level(&mut self, measure: &Measure, time: u64, value: f64, encoder: &mut EventEncoder) {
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
    fn rate(&mut self, measure: &Measure, time: u64, total: f64, encoder: &mut EventEncoder) {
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
