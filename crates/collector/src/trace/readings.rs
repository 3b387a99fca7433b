//! Values of hardware counters, gathered until a message says what they are of.

use crate::metrics::Gauges;
use rustc_hash::FxHashMap;
use taut_gpu::counters::{describe, over_time};
use taut_recording::{EventEncoder, GpuCounter, GpuCounterId};
use taut_wire::record::GpuSampled;

/// Readings whose last message was lost are dropped past this many.
const MAX_OPEN: usize = 1024;
/// A counter has an instance for each compute unit at most.
const MAX_VALUES: usize = 1 << 16;

/// The counters that the part has defined.
#[derive(Default)]
pub struct Counters {
    ids: FxHashMap<String, GpuCounterId>,
    known: Vec<GpuCounter>,
    series: Gauges,
}

pub type Values = Vec<(GpuCounterId, Vec<f64>)>;

#[derive(Default)]
pub struct Readings(FxHashMap<u64, Values>);

impl Readings {
    pub fn add(
        &mut self,
        reading: u64,
        text: &[u8],
        counters: &mut Counters,
        encoder: &mut EventEncoder,
    ) -> Option<()> {
        let mut pieces = text.splitn(3, |&byte| byte == 0);
        let [name, unit] = [pieces.next()?, pieces.next()?].map(String::from_utf8_lossy);
        let id = *counters.ids.entry(name.to_string()).or_insert_with(|| {
            counters.known.push(describe(&name, &unit));
            encoder.interner.define(describe(&name, &unit))
        });
        if self.0.len() >= MAX_OPEN {
            self.0.clear();
        }
        let values = self.0.entry(reading).or_default();
        if values.iter().all(|(known, _)| *known != id) {
            values.push((id, Vec::new()));
        }
        let (_, parts) = values.iter_mut().find(|(known, parts)| *known == id && parts.len() < MAX_VALUES)?;
        parts.extend(pieces.next()?.as_chunks().0.iter().map(|&bytes| f64::from_le_bytes(bytes)));
        Some(())
    }

    pub fn take(&mut self, reading: u64) -> Values {
        self.0.remove(&reading).unwrap_or_default()
    }

    pub fn write_sample(&mut self, sample: &GpuSampled, counters: &mut Counters, encoder: &mut EventEncoder) {
        for (id, parts) in self.take(sample.reading) {
            let counter = &counters.known[id.0 as usize];
            let (unit, value) =
                over_time(counter, counter.rule.combine(&parts), sample.end.saturating_sub(sample.start));
            counters.series.exact(
                &format!("GPU {} {}", sample.device, counter.name),
                &unit,
                sample.start,
                value,
                encoder,
            );
        }
    }
}
