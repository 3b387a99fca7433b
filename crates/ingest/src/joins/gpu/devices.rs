//! What the GPU work of all processes shares.

use super::readings::Counters;
use crate::settings::Settings;
use rustc_hash::FxHashMap;
use taut_recording::{
    CountedKernel, Definition, Device, DeviceId, EventEncoder, Frame, FrameKind, GPU_METRIC, Location,
    LocationId, Metric, MetricId, Sample, StackId, StackQuality, StringId, ThreadId,
};
use taut_wire::record::{GpuDevice, GpuWork};

/// Unknown GPUs past this number count as one.
const MAX_UNLISTED: usize = 256;

#[derive(Default)]
pub struct Devices {
    /// By UUID, since processes number devices differently.
    ids: FxHashMap<String, DeviceId>,
    metric: Option<MetricId>,
    /// The names of kernels and copies, as the innermost frames of stacks.
    leaves: FxHashMap<StringId, LocationId>,
    pub counters: Counters,
    wants_counts: bool,
    has_counts: bool,
    insists_on_paging: bool,
    watches_paging: bool,
    host: String,
    /// How far the boot clock, which AMD's driver uses, is ahead of the monotonic one.
    pub suspended_ns: u64,
}

/// The Python code that a call was made for.
#[derive(Clone, Copy)]
pub struct Launcher {
    pub thread: ThreadId,
    pub stack: StackId,
    pub quality: StackQuality,
}

/// AMD's driver numbers a GPU by where it is plugged in, so other hosts have the same ids.
pub fn amd_uuid(host: &str, id: u64) -> String {
    format!("{host}-{id}")
}

/// How one process numbers the devices.
#[derive(Default)]
pub struct DeviceNumbering {
    pub pid: u32,
    ids: FxHashMap<u32, DeviceId>,
    /// The ids that AMD's driver gives.
    driver_ids: FxHashMap<u32, u64>,
}

impl DeviceNumbering {
    pub fn new(pid: u32) -> Self {
        Self { pid, ..Self::default() }
    }

    pub fn name(
        &mut self,
        GpuDevice { device, uuid, .. }: GpuDevice,
        name: &[u8],
        devices: &mut Devices,
        encoder: &mut EventEncoder,
    ) {
        let uuid = match uuid {
            [0, id] => amd_uuid(&devices.host, *self.driver_ids.entry(device).or_insert(id)),
            _ => uuid.iter().flat_map(|word| word.to_le_bytes()).map(|byte| format!("{byte:02x}")).collect(),
        };
        if !name.is_empty() {
            self.ids.entry(device).or_insert_with(|| {
                devices.get(Device { name: String::from_utf8_lossy(name).into(), uuid }, encoder)
            });
        }
    }

    pub fn device(&mut self, number: u32, devices: &mut Devices, encoder: &mut EventEncoder) -> DeviceId {
        *self.ids.entry(number).or_insert_with(|| {
            let uuid =
                self.driver_ids.get(&number).map_or(number.to_string(), |&id| amd_uuid(&devices.host, id));
            devices.get(Device { name: format!("device {number}"), uuid }, encoder)
        })
    }

    pub fn first(&self) -> u32 {
        self.ids.keys().copied().min().unwrap_or(0)
    }

    /// A GPU that the process has not listed gets the next number.
    pub fn number_of(&mut self, driver_id: u64) -> u32 {
        let known = self.driver_ids.iter().find(|(_, id)| **id == driver_id).map(|(&number, _)| number);
        let next = self.driver_ids.len().min(MAX_UNLISTED) as u32;
        known.unwrap_or_else(|| {
            self.driver_ids.entry(next).or_insert(driver_id);
            next
        })
    }
}

impl Devices {
    pub fn new(settings: &Settings) -> Self {
        Self {
            wants_counts: settings.expects_gpu_counters,
            insists_on_paging: settings.expects_paging,
            host: settings.host.clone(),
            ..Self::default()
        }
    }
    pub fn write_counted(&mut self, counted: CountedKernel, encoder: &mut EventEncoder) {
        if !std::mem::replace(&mut self.has_counts, true) {
            let replayed = if counted.passes > 1 {
                format!(", and {} times over", counted.passes)
            } else {
                String::new()
            };
            encoder.interner.warn(format!(
                "each kernel that was counted (on AMD, every kernel) ran alone{replayed}, so the timeline and the idle time are not those of a plain run"
            ));
        }
        encoder.interner.note(Definition::CountedKernel(counted));
    }

    pub fn watch_paging(&mut self, encoder: &mut EventEncoder) {
        if !std::mem::replace(&mut self.watches_paging, true) {
            encoder.interner.note(Definition::WatchesPaging);
        }
    }

    pub fn finish(&self, encoder: &mut EventEncoder) {
        if self.wants_counts && !self.has_counts {
            encoder.interner.warn("no kernel was counted. Those of collectives, of CUDA graphs, and that --gpu-kernels does not name are left out");
        }
        if self.insists_on_paging && !self.watches_paging {
            encoder.interner.warn(
                "unified-memory is unavailable: the program started no GPU runtime, or the driver refused",
            );
        }
    }

    fn get(&mut self, device: Device, encoder: &mut EventEncoder) -> DeviceId {
        *self.ids.entry(device.uuid.clone()).or_insert_with(|| encoder.interner.define(device))
    }

    /// Writes the work as a sample, so that it shows wherever stacks do.
    pub fn charge(
        &mut self,
        Launcher { thread, stack, quality }: Launcher,
        name: StringId,
        work: &GpuWork,
        encoder: &mut EventEncoder,
    ) {
        let metric = *self.metric.get_or_insert_with(|| {
            encoder.interner.define(Metric { name: GPU_METRIC.into(), unit: "ns".into() })
        });
        let frames = || vec![Frame { function: name, file: None, line: 0, kind: FrameKind::Native }];
        let leaf = *self.leaves.entry(name).or_insert_with(|| {
            encoder.interner.define(Location { module: None, address: 0, frames: frames() })
        });
        let stack = encoder.interner.stack(Some(stack), leaf);
        encoder.sample(&Sample {
            thread,
            time: work.start,
            stack,
            metric,
            weight: work.end - work.start,
            quality,
        });
    }
}
