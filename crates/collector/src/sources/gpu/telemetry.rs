//! What each GPU's own sensors say, over time.

use super::feed::{Feed, Reading, Source};
use super::sensors::{Card, Sensors};
use super::{amdgpu, nvml};
use crate::os::clock;
use crate::sources::poller::Poller;
use std::path::PathBuf;
use std::time::Duration;
use taut_config::{Component, Config, Measure, Setting};
use taut_ingest::time::SECOND;
use taut_recording::{Definition, Energy};

pub const TELEMETRY: Component = Component {
    name: "gpu-metrics",
    summary: "Each GPU's use, memory, power, temperature and clocks over time, and its energy. \
              They are of the whole device, whoever uses it",
    metrics: &MEASURES,
    settings: &[INTERVAL_MS, DRM_FOLDER],
    probe: |config| match (nvml::is_installed(), amdgpu::cards(config.text(&DRM_FOLDER).as_ref()).len()) {
        (false, 0) => Err("this machine has neither NVML nor an amdgpu device".into()),
        (true, _) => Ok("through NVML".into()),
        _ => Ok("from amdgpu's files".into()),
    },

    unsupported_reason: |run| run.needs_events(),
    is_host_wide: true,
    ..Component::BLANK
};

const INTERVAL_MS: Setting = Setting {
    key: "gpu-metrics.interval-ms",
    default: "200",
    summary: "Time between readings",
    range: Some((10, 3_600_000)),
};
const DRM_FOLDER: Setting = Setting {
    key: "gpu-metrics.drm-folder",
    default: "/sys/class/drm",
    summary: "Where AMD's cards are listed",
    range: None,
};

const MEASURES: [Measure; 7] = [
    Measure::new("GPU N busy", "%", "Time in which it ran anything"),
    Measure::new("GPU N memory busy", "%", "Time in which its memory was read or written"),
    Measure::new("GPU N memory used", "bytes", "By all processes"),
    Measure::new("GPU N power", "W", "As the device averages it"),
    Measure::new("GPU N temperature", "°C", "On AMD the hottest spot, where there is such a sensor"),
    Measure::new("GPU N core clock", "MHz", "Of the units that compute"),
    Measure::new("GPU N memory clock", "MHz", "Of the device's memory"),
];

const END_PATIENCE: Duration = Duration::from_millis(400);
const ENERGY_PERIOD_NS: u64 = SECOND;

pub fn start_telemetry(config: &Config, _: bool) -> Option<Box<dyn Poller>> {
    let (folder, interval) =
        (PathBuf::from(config.text(&DRM_FOLDER)), Duration::from_millis(config.number(&INTERVAL_MS)));
    let feed = Feed::start("taut-sensors", END_PATIENCE, move |source| {
        let cards = nvml::cards().into_iter().chain(amdgpu::cards(&folder));
        let mut meters: Vec<_> = cards.map(|card| (card, Meter::default())).collect();
        if !meters.is_empty() {
            source.repeat(interval, |source, is_last| {
                meters
                    .iter_mut()
                    .enumerate()
                    .for_each(|(number, (card, meter))| read(card, number, meter, is_last, source));
            });
        }
    });
    Some(Box::new(feed?))
}

fn read(card: &Card, number: usize, meter: &mut Meter, is_last: bool, source: &Source) {
    let (sensors, time) = ((card.read)(), clock::now());
    let Sensors { busy, memory_busy, memory_used, power, temperature, core_clock, memory_clock, .. } =
        sensors;
    for (measure, value) in
        MEASURES.iter().zip([busy, memory_busy, memory_used, power, temperature, core_clock, memory_clock])
    {
        let (name, unit) = (measure.name.replacen('N', &number.to_string(), 1), measure.unit.into());
        value
            .map(|value| Reading::Level { name, unit, time, value })
            .into_iter()
            .for_each(|level| source.send(level));
    }
    meter.take(time, sensors);
    if meter.ns > 0 && (is_last || meter.ns - meter.told_ns >= ENERGY_PERIOD_NS) {
        meter.told_ns = meter.ns;
        source.send(Reading::Note(Definition::Energy(Energy {
            device: card.device.clone(),
            joules: meter.joules,
            ns: meter.ns,
        })));
    }
}

/// Energy, from the device's total where it has one, and else from its power.
#[derive(Default)]
struct Meter {
    last: (u64, Sensors),
    joules: f64,
    ns: u64,
    told_ns: u64,
}

impl Meter {
    fn take(&mut self, time: u64, now: Sensors) {
        let (ns, before) = (time - self.last.0, &self.last.1);
        let by_total =
            now.joules.zip(before.joules).map(|(now, before)| now - before).filter(|&joules| joules >= 0.0);
        let by_power =
            now.power.zip(before.power).map(|(now, before)| now.midpoint(before) * ns as f64 / 1e9);
        if let Some(joules) = by_total.or(by_power) {
            (self.joules, self.ns) = (self.joules + joules, self.ns + ns);
        }
        self.last = (time, now);
    }
}
