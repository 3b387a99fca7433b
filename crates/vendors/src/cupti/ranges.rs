//! Counting one kernel at a time. CUPTI runs it as often as the counters need, and restores memory in between.

use super::calls::Object;
use super::{CounterSet, Refusal};
use crate::Block;
use core::ffi::c_void;
use taut_wire::gpu::MAX_COUNTERS;

const RANGE_FOR_EACH_KERNEL: u32 = 1;
const REPLAY_KERNEL: u32 = 2;

/// It holds the device's counters until it is dropped.
pub struct KernelCounters<'a> {
    set: &'a CounterSet,
    object: Object,
    data: Option<Block>,
}

impl<'a> KernelCounters<'a> {
    /// Counts the next launch.
    ///
    /// # Safety
    /// `context` is the current one, and is on the set's device.
    pub unsafe fn start(set: &'a CounterSet, context: *const c_void) -> Result<Self, Refusal> {
        let (cupti, names, count) = (set.metrics.cupti, set.names.as_ptr(), set.count);
        // SAFETY: the caller's promise. Both images have the sizes that CUPTI asks for, and outlive the object.
        unsafe {
            let object = call!(cupti, EnableRanges { context })?.object;
            let mut counters = Self { set, object, data: None };
            let bytes = call!(cupti, RangeDataSize { object, names, count, ranges: 1, nodes: 1 })?.bytes;
            let data = counters.data.insert(Block::new(bytes).ok_or(Refusal::OUT_OF_MEMORY)?).pointer();
            call!(cupti, ClearRanges { object, bytes, data })?;
            call!(
                cupti,
                ConfigureRanges {
                    object,
                    image_bytes: set.image.len(),
                    image: set.image.pointer(),
                    bytes,
                    data,
                    range: RANGE_FOR_EACH_KERNEL,
                    replay: REPLAY_KERNEL,
                    ranges: 1,
                    levels: 1,
                    first_level: 1,
                    level: 1,
                }
            )?;
            call!(cupti, StartRanges { object })?;
            Ok(counters)
        }
    }

    /// The values, in the order of the set's names.
    pub fn stop(self) -> Result<[f64; MAX_COUNTERS], Refusal> {
        let (cupti, object) = (self.set.metrics.cupti, self.object);
        let data = self.data.as_ref().ok_or(Refusal::OUT_OF_MEMORY)?;
        // SAFETY: the object is enabled, and has this image.
        let ranges = unsafe {
            call!(cupti, StopRanges { object })?;
            call!(cupti, DecodeRanges { object })?;
            call!(cupti, RangeCount { data: data.pointer(), bytes: data.len() })?.ranges
        };
        if ranges == 0 { Err(Refusal::NO_KERNEL) } else { self.set.evaluate(data, 0) }
    }
}

impl Drop for KernelCounters<'_> {
    fn drop(&mut self) {
        // SAFETY: the object is enabled.
        let _ = unsafe { call!(self.set.metrics.cupti, DisableRanges { object: self.object }) };
    }
}
