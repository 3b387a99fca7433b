//! CUPTI's counter functions, from CUDA 12.6 on. Each takes one structure that starts with its own size.

use super::Refusal;
use crate::Library;
use core::ffi::{CStr, c_char, c_int, c_void};

pub type Object = *mut c_void;
type Text = *const c_char;

pub trait Call: Sized {
    const SYMBOL: &'static CStr;

    /// Returns the structure, with its results.
    ///
    /// # Safety
    /// Its pointers and sizes are what the function asks for.
    unsafe fn call(mut self, cupti: Library) -> Result<Self, Refusal> {
        // SAFETY: each of these functions has this type, and the rest is the caller's promise.
        let status = unsafe {
            let function = cupti.function::<unsafe extern "C" fn(&mut Self) -> c_int>(Self::SYMBOL);
            function.ok_or(Refusal::TOO_OLD)?(&mut self)
        };
        if status == 0 { Ok(self) } else { Err(Refusal(status)) }
    }
}

macro_rules! calls {
    ($($name:ident $symbol:literal { $($field:ident: $type:ty),* })*) => {$(
        #[repr(C)]
        pub struct $name {
            pub size: usize,
            pub private: usize,
            $(pub $field: $type),*
        }

        impl Default for $name {
            fn default() -> Self {
                // It ends with the last field, before any padding.
                let [.., size] = [16, $(core::mem::offset_of!(Self, $field) + size_of::<$type>()),*];
                Self { size, private: 0, $($field: Default::default()),* }
            }
        }

        impl Call for $name {
            const SYMBOL: &'static CStr = $symbol;
        }
    )*};
}

calls! {
    Initialize c"cuptiProfilerInitialize" {}
    ChipName c"cuptiDeviceGetChipName" { device: usize, chip: Text }

    OpenHost c"cuptiProfilerHostInitialize" { mode: u32, chip: Text, availability: *const u8, host: Object }
    CloseHost c"cuptiProfilerHostDeinitialize" { host: Object }
    BaseMetrics c"cuptiProfilerHostGetBaseMetrics" { host: Object, kind: u32, names: *const Text, count: usize }
    Suffixes c"cuptiProfilerHostGetSubMetrics" { host: Object, kind: u32, name: Text, count: usize, names: *const Text }
    Properties c"cuptiProfilerHostGetMetricProperties" {
        host: Object, name: Text, description: Text, block: Text, unit: Text, kind: u32
    }
    AddMetrics c"cuptiProfilerHostConfigAddMetrics" { host: Object, names: *const Text, count: usize }
    ConfigurationSize c"cuptiProfilerHostGetConfigImageSize" { host: Object, bytes: usize }
    Configuration c"cuptiProfilerHostGetConfigImage" { host: Object, bytes: usize, image: *mut u8 }
    Passes c"cuptiProfilerHostGetNumOfPasses" { bytes: usize, image: *mut u8, passes: usize }
    Evaluate c"cuptiProfilerHostEvaluateToGpuValues" {
        host: Object, data: *mut u8, bytes: usize, index: usize, names: *const Text, count: usize, values: *mut f64
    }

    EnableRanges c"cuptiRangeProfilerEnable" { context: *const c_void, object: Object }
    DisableRanges c"cuptiRangeProfilerDisable" { object: Object }
    RangeDataSize c"cuptiRangeProfilerGetCounterDataSize" {
        object: Object, names: *const Text, count: usize, ranges: usize, nodes: u32, bytes: usize
    }
    ClearRanges c"cuptiRangeProfilerCounterDataImageInitialize" { object: Object, bytes: usize, data: *mut u8 }
    ConfigureRanges c"cuptiRangeProfilerSetConfig" {
        object: Object, image_bytes: usize, image: *mut u8, bytes: usize, data: *mut u8, range: u32, replay: u32,
        ranges: usize, levels: u16, first_level: u16, pass: usize, level: u16
    }
    StartRanges c"cuptiRangeProfilerStart" { object: Object }
    StopRanges c"cuptiRangeProfilerStop" { object: Object, pass: usize, level: usize, is_done: u8 }
    DecodeRanges c"cuptiRangeProfilerDecodeData" { object: Object, dropped: usize }
    RangeCount c"cuptiRangeProfilerGetCounterDataInfo" { data: *mut u8, bytes: usize, ranges: usize }

    EnableSampling c"cuptiPmSamplingEnable" { device: usize, object: Object }
    DisableSampling c"cuptiPmSamplingDisable" { object: Object }
    ConfigureSampling c"cuptiPmSamplingSetConfig" {
        object: Object, image_bytes: usize, image: *mut u8, buffer_bytes: usize, interval: u64, trigger: u32, append: u32
    }
    SampleDataSize c"cuptiPmSamplingGetCounterDataSize" {
        object: Object, names: *const Text, count: usize, samples: u32, bytes: usize
    }
    ClearSamples c"cuptiPmSamplingCounterDataImageInitialize" { object: Object, bytes: usize, data: *mut u8 }
    StartSampling c"cuptiPmSamplingStart" { object: Object }
    StopSampling c"cuptiPmSamplingStop" { object: Object }
    DecodeSamples c"cuptiPmSamplingDecodeData" {
        object: Object, data: *mut u8, bytes: usize, stop_reason: u32, has_overflowed: u8
    }
    SampleCount c"cuptiPmSamplingGetCounterDataInfo" {
        data: *mut u8, bytes: usize, total: usize, populated: usize, completed: usize
    }
    SampleTimes c"cuptiPmSamplingCounterDataGetSampleInfo" {
        object: Object, data: *mut u8, bytes: usize, index: usize, start: u64, end: u64
    }
}
