//! NVIDIA's sensors.

use super::sensors::{Card, Sensors};
use std::ffi::{CStr, c_int, c_uint, c_void};
use taut_recording::Device;
use taut_vendors::Library;

const TEXT_BYTES: usize = 96;
const CORE_CLOCK: c_uint = 1;
const MEMORY_CLOCK: c_uint = 2;

/// The first field of a structure that has versions.
const fn versioned(version: u32, bytes: u32) -> u32 {
    version << 24 | bytes
}

fn library() -> Option<Library> {
    Library::open(c"libnvidia-ml.so.1", 0)
}

pub fn is_installed() -> bool {
    library().is_some()
}

#[derive(Clone, Copy)]
struct Handle(Library, *mut c_void);

impl Handle {
    /// # Safety
    /// The function takes a device and a place for a `T`.
    unsafe fn get<T: Default>(self, name: &CStr) -> Option<T> {
        // SAFETY: the caller's promise.
        unsafe { self.fill(name, T::default()) }
    }

    /// # Safety
    /// As for [`Self::get`].
    unsafe fn fill<T>(self, name: &CStr, mut value: T) -> Option<T> {
        // SAFETY: the caller's promise.
        let status = unsafe {
            self.0.function::<unsafe extern "C" fn(*mut c_void, &mut T) -> c_int>(name)?(self.1, &mut value)
        };
        (status == 0).then_some(value)
    }

    /// # Safety
    /// The function takes a device, which of its sensors, and a place for a number.
    unsafe fn sensor(self, name: &CStr, which: c_uint) -> Option<f64> {
        type Get = unsafe extern "C" fn(*mut c_void, c_uint, &mut c_uint) -> c_int;
        let mut value = 0;
        // SAFETY: the caller's promise.
        (unsafe { self.0.function::<Get>(name)?(self.1, which, &mut value) } == 0).then_some(value.into())
    }

    /// # Safety
    /// The function takes a device, a buffer and its length.
    unsafe fn text(self, name: &CStr) -> Option<String> {
        type Get = unsafe extern "C" fn(*mut c_void, &mut [u8; TEXT_BYTES], c_uint) -> c_int;
        let mut text = [0; TEXT_BYTES];
        // SAFETY: the caller's promise.
        (unsafe { self.0.function::<Get>(name)?(self.1, &mut text, TEXT_BYTES as c_uint) } == 0)
            .then_some(())?;
        Some(CStr::from_bytes_until_nul(&text).ok()?.to_string_lossy().into())
    }

    fn read(self) -> Sensors {
        // SAFETY: the types are those of `nvml.h`.
        unsafe {
            let busy = self.get::<[u32; 2]>(c"nvmlDeviceGetUtilizationRates");
            // The first version of the call counts what the driver reserves as used, which `nvidia-smi` does not.
            let used = self
                .fill(c"nvmlDeviceGetMemoryInfo_v2", [versioned(2, 40).into(), 0u64, 0, 0, 0])
                .map(|[.., used]| used);
            // CUDA 13 deprecates the older call, and drivers before it lack this one.
            let degrees = self
                .fill(c"nvmlDeviceGetTemperatureV", [versioned(1, 12) as i32, 0, 0])
                .map(|[.., degrees]| degrees.into());
            Sensors {
                busy: busy.map(|[gpu, _]| gpu.into()),
                memory_busy: busy.map(|[_, memory]| memory.into()),
                memory_used: used
                    .or_else(|| self.get::<[u64; 3]>(c"nvmlDeviceGetMemoryInfo").map(|[.., used]| used))
                    .map(|used| used as f64),
                power: self
                    .get::<u32>(c"nvmlDeviceGetPowerUsage")
                    .map(|milliwatts| f64::from(milliwatts) / 1e3),
                temperature: degrees.or_else(|| self.sensor(c"nvmlDeviceGetTemperature", 0)),
                core_clock: self.sensor(c"nvmlDeviceGetClockInfo", CORE_CLOCK),
                memory_clock: self.sensor(c"nvmlDeviceGetClockInfo", MEMORY_CLOCK),
                joules: self
                    .get::<u64>(c"nvmlDeviceGetTotalEnergyConsumption")
                    .map(|millijoules| millijoules as f64 / 1e3),
            }
        }
    }
}

pub fn cards() -> Vec<Card> {
    type ByIndex = unsafe extern "C" fn(c_uint, &mut *mut c_void) -> c_int;
    // SAFETY: the types are those of `nvml.h`.
    let find = || unsafe {
        let (nvml, mut count) = (library()?, 0);
        (nvml.function::<unsafe extern "C" fn() -> c_int>(c"nvmlInit_v2")?() == 0).then_some(())?;
        nvml.function::<unsafe extern "C" fn(&mut c_uint) -> c_int>(c"nvmlDeviceGetCount_v2")?(&mut count);
        let card = |index| {
            let mut handle = Handle(nvml, std::ptr::null_mut());
            (nvml.function::<ByIndex>(c"nvmlDeviceGetHandleByIndex_v2")?(index, &mut handle.1) == 0)
                .then_some(())?;
            let uuid = handle.text(c"nvmlDeviceGetUUID")?.trim_start_matches("GPU").replace('-', "");
            let device = Device { name: handle.text(c"nvmlDeviceGetName")?, uuid };
            Some(Card { device, read: Box::new(move || handle.read()) })
        };
        Some((0..count).filter_map(card).collect())
    };
    find().unwrap_or_default()
}
