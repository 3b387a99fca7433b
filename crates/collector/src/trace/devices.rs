//! What the GPU work of all processes shares.

use super::gpu::Launcher;
use rustc_hash::FxHashMap;
use taut_recording::{
    Device, DeviceId, Frame, FrameKind, GPU_METRIC, Location, LocationId, Metric, MetricId, Sample, StringId,
    Writer,
};
use taut_wire::record::GpuWork;

#[derive(Default)]
pub struct Devices {
    /// By UUID, since processes number devices differently.
    ids: FxHashMap<String, DeviceId>,
    metric: Option<MetricId>,
    /// The names of kernels and copies, as the innermost frames of stacks.
    leaves: FxHashMap<StringId, LocationId>,
}

impl Devices {
    pub fn get(&mut self, device: Device, writer: &mut Writer) -> DeviceId {
        *self.ids.entry(device.uuid.clone()).or_insert_with(|| writer.define(device))
    }

    /// Writes the work as a sample, so that it shows wherever stacks do.
    pub fn charge(
        &mut self,
        Launcher { thread, stack, quality }: Launcher,
        name: StringId,
        work: &GpuWork,
        writer: &mut Writer,
    ) {
        let metric = *self
            .metric
            .get_or_insert_with(|| writer.define(Metric { name: GPU_METRIC.into(), unit: "ns".into() }));
        let frames = || vec![Frame { function: name, file: None, line: 0, kind: FrameKind::Native }];
        let leaf = *self
            .leaves
            .entry(name)
            .or_insert_with(|| writer.define(Location { module: None, address: 0, frames: frames() }));
        let stack = writer.stack(Some(stack), leaf);
        writer.sample(&Sample {
            thread,
            time: work.start,
            stack,
            metric,
            weight: work.end - work.start,
            quality,
        });
    }
}
