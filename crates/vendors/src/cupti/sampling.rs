//! Sampling a whole device's counters at an interval, whichever processes use it.

use super::calls::Object;
use super::{CounterSet, Refusal};
use crate::Block;

const BUFFER_BYTES: usize = 64 << 20;
const BY_CYCLES: u32 = 0;
const BY_TIME: u32 = 1;
const SAMPLES_AT_ONCE: u32 = 512;
const DATA_IS_FULL: u32 = 1;

/// It holds the device's counters until it is dropped.
pub struct Sampler {
    pub set: CounterSet,
    object: Object,
    data: Option<Block>,
    /// The device's buffer was full, so samples are missing.
    pub has_overflowed: bool,
}

impl Sampler {
    pub fn start(set: CounterSet, device: u32, interval: u64) -> Result<Self, Refusal> {
        let (cupti, image_bytes, image) = (set.metrics.cupti, set.image.len(), set.image.pointer());
        // These chips have no timer. Their cycles last about a nanosecond, and each sample has its true times.
        let has_timer =
            !matches!(set.metrics.chip.to_bytes(), [b'T', b'U', ..] | [b'G', b'A', b'1', b'0', b'0', ..]);
        let trigger = if has_timer { BY_TIME } else { BY_CYCLES };
        // SAFETY: both images have the sizes that CUPTI asks for, and outlive the object.
        unsafe {
            let object = call!(cupti, EnableSampling { device: device as usize })?.object;
            let mut sampler = Self { set, object, data: None, has_overflowed: false };
            call!(
                cupti,
                ConfigureSampling {
                    object,
                    image_bytes,
                    image,
                    buffer_bytes: BUFFER_BYTES,
                    interval,
                    trigger
                }
            )?;
            let (names, count) = (sampler.set.names.as_ptr(), sampler.set.count);
            let bytes =
                call!(cupti, SampleDataSize { object, names, count, samples: SAMPLES_AT_ONCE })?.bytes;
            sampler.data = Block::new(bytes);
            call!(cupti, StartSampling { object })?;
            Ok(sampler)
        }
    }

    /// Passes `take` each new sample: its start and end by the wall clock, and its values.
    pub fn read(&mut self, mut take: impl FnMut(u64, u64, &[f64])) -> Result<(), Refusal> {
        let (cupti, object) = (self.set.metrics.cupti, self.object);
        let block = self.data.as_ref().ok_or(Refusal::OUT_OF_MEMORY)?;
        let (bytes, data) = (block.len(), block.pointer());
        loop {
            // SAFETY: the object is enabled, and the image has the size that it asked for.
            let (decoded, count) = unsafe {
                call!(cupti, ClearSamples { object, bytes, data })?;
                (
                    call!(cupti, DecodeSamples { object, data, bytes }),
                    call!(cupti, SampleCount { data, bytes })?,
                )
            };
            let (has_overflowed, has_more) = match decoded {
                Ok(decoded) => (decoded.has_overflowed != 0, decoded.stop_reason == DATA_IS_FULL),
                // From this call, that status means an overflow of the device's buffer.
                Err(Refusal::OUT_OF_MEMORY) => (true, false),
                Err(refusal) => return Err(refusal),
            };
            self.has_overflowed |= has_overflowed;
            for index in 0..count.completed {
                // SAFETY: as above, and the image has this sample.
                let times = unsafe { call!(cupti, SampleTimes { object, data, bytes, index }) }?;
                take(times.start, times.end, &self.set.evaluate(block, index)?);
            }
            if !has_more {
                return Ok(());
            }
        }
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        let (cupti, object) = (self.set.metrics.cupti, self.object);
        // SAFETY: the object is enabled.
        let _ = unsafe { (call!(cupti, StopSampling { object }), call!(cupti, DisableSampling { object })) };
    }
}
