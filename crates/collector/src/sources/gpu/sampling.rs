//! NVIDIA's counters over time. CUPTI reads them for a whole device from any process, so the collector does it.

use super::choice::{INTERVAL_US, encode};
use super::cuda;
use super::feed::{Feed, Reading, Source};
use crate::os::clock;
use crate::sources::poller::Poller;
use std::time::Duration;
use taut_config::Config;
use taut_gpu::counters::{Vendor, describe, over_time};
use taut_recording::GpuCounter;
use taut_vendors::Library;
use taut_vendors::cupti::{CounterSet, Mode, Refusal, Sampler};
use taut_wire::gpu::choices_for;

const READ_INTERVAL: Duration = Duration::from_millis(100);
const START_PATIENCE: Duration = Duration::from_secs(30);
const END_PATIENCE: Duration = Duration::from_secs(2);

/// Returns once sampling has begun, so that it sees the program's first kernel.
pub fn start_counter_sampling(config: &Config, is_rank: bool) -> Option<Box<dyn Poller>> {
    let (config, list) = (config.clone(), encode(config, Vendor::Nvidia));
    (!list.is_empty() && (cuda::has_driver() || cuda::is_named(&config))).then_some(())?;
    let feed = Feed::start("taut-counters", END_PATIENCE, move |source| {
        let (cupti, count) = match cuda::start_cupti(&config) {
            Ok(started) => started,
            Err(why) => return source.warn(format!("GPU counters are unavailable: {why}")),
        };
        if is_rank && std::env::var_os("CUDA_VISIBLE_DEVICES").is_some() {
            source.warn("one rank on each host samples GPU counters, and only of the GPUs in its CUDA_VISIBLE_DEVICES".into());
        }
        let chosen = (0..count).filter(|&number| choices_for(list.as_bytes(), number).next().is_some());
        let start = |number| {
            let started = Device::start(cupti, number, &list, 1000 * config.number(&INTERVAL_US), &source);
            started.inspect_err(|&refusal| refuse(number, refusal, &source)).ok()
        };
        let mut devices: Vec<_> = chosen.filter_map(start).collect();
        source.repeat(READ_INTERVAL, |source, is_last| {
            devices.retain_mut(|device| device.read(source) && !is_last);
        });
    })?;
    feed.wait_until_ready(START_PATIENCE);
    Some(Box::new(feed))
}

fn refuse(device: u32, refusal: Refusal, source: &Source) {
    source.warn(format!("on GPU {device}, counters are unavailable: {}", refusal.explain()));
}

struct Device {
    number: u32,
    sampler: Sampler,
    counters: Vec<GpuCounter>,
}

impl Device {
    fn start(
        cupti: Library,
        number: u32,
        list: &str,
        interval_ns: u64,
        source: &Source,
    ) -> Result<Self, Refusal> {
        let miss = |name: &std::ffi::CStr| {
            source.warn(format!("on GPU {number}, the counter `{}` is unavailable, or cannot be sampled beside those before it", name.to_string_lossy()))
        };
        let set =
            CounterSet::new((cupti, number, Mode::Sampled), choices_for(list.as_bytes(), number), miss)?;
        let unit = |name| set.metrics.describe(name).unwrap_or_default().1.to_string_lossy();
        let counters = set.names().map(|name| describe(&name.to_string_lossy(), &unit(name))).collect();
        Ok(Self { number, sampler: Sampler::start(set, number, interval_ns)?, counters })
    }

    /// Returns whether it can go on.
    fn read(&mut self, source: &Source) -> bool {
        let (number, now) = (self.number, clock::sync_point());
        let read = self.sampler.read(|start, end, values| {
            let time = start.wrapping_sub(now.realtime).wrapping_add(now.monotonic);
            for (counter, &value) in self.counters.iter().zip(values) {
                let (unit, value) = over_time(counter, value, end.saturating_sub(start));
                source.send(Reading::Level {
                    name: format!("GPU {number} {}", counter.name),
                    unit,
                    time,
                    value,
                });
            }
        });
        if std::mem::take(&mut self.sampler.has_overflowed) {
            source.warn(format!(
                "GPU {number} dropped samples of its counters. Raise gpu-sampling.interval-us"
            ));
        }
        read.inspect_err(|&refusal| refuse(number, refusal, source)).is_ok()
    }
}
