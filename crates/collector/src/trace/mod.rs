//! The agent's trace lanes: regions, marks and GPU work.

mod cuda;
mod gpu;
mod lane;
mod ranges;

pub use cuda::CUDA;

use crate::arena::Batch;
use crate::clock::Pace;
use crate::component::Component;
use crate::tasks::Tasks;
use gpu::Gpu;
use lane::Lane;
use ranges::Ranges;
use rustc_hash::FxHashMap;
use taut_recording::{Category, ProcessId, Span, Writer};
use taut_wire::control::feature;

pub const REGIONS: Component = Component {
    name: "regions",
    summary: "Regions and progress points from taut.h and the taut-annotate crate",
    categories: &[Category::Region.name(), Category::Progress.name()],
    agent_feature: feature::REGIONS,
    ..Component::BLANK
};

pub const ROCTX: Component = Component {
    name: "roctx",
    summary: "ROCTx ranges and marks, with or without ROCm installed",
    categories: &[Category::Region.name()],
    agent_feature: feature::ROCTX,
    ..Component::BLANK
};

pub const NVTX: Component = Component {
    name: "nvtx",
    summary: "NVTX ranges, marks and thread names, in all domains",
    categories: &[Category::Region.name()],
    agent_feature: feature::NVTX,
    environment: |_, agent| vec![("NVTX_INJECTION64_PATH", agent.into())],
    ..Component::BLANK
};

/// What the threads of one program image share. Ids of ranges and of GPU calls start again after an `exec`.
struct Image {
    ranges: Ranges,
    gpu: Gpu,
}

impl Image {
    fn finish(self, end_ticks: u64, devices: &mut gpu::Devices, writer: &mut Writer) {
        self.ranges.open_spans(end_ticks).for_each(|span| writer.span(&span));
        self.gpu.finish(devices, writer);
    }
}

/// What a lane needs beyond its own state.
struct Context<'a> {
    images: &'a mut FxHashMap<(ProcessId, u32), Image>,
    devices: &'a mut gpu::Devices,
    notices: &'a mut FxHashMap<Vec<u8>, u32>,
    tasks: &'a mut Tasks,
    pace: Pace,
    writer: &'a mut Writer,
}

#[derive(Default)]
pub struct Traces {
    lanes: FxHashMap<usize, Lane>,
    images: FxHashMap<(ProcessId, u32), Image>,
    devices: gpu::Devices,
    /// How many processes have given each.
    notices: FxHashMap<Vec<u8>, u32>,
}

impl Traces {
    /// Returns whether the batch was free of garbage.
    pub fn take(&mut self, batch: &Batch, tasks: &mut Tasks, pace: Pace, writer: &mut Writer) -> bool {
        let Self { lanes, images, devices, notices } = self;
        let mut context = Context { images, devices, notices, tasks, pace, writer };
        let lane = lanes.entry(batch.slot).or_default();
        let is_sound = lane.take(batch, &mut context);
        if batch.is_last {
            lane.interrupt(batch.ticks, context.tasks, pace, context.writer);
            lanes.remove(&batch.slot);
        }
        is_sound
    }

    pub fn end_round(&mut self, pace: Pace, writer: &mut Writer) {
        self.images.values_mut().for_each(|image| image.gpu.end_round(pace, &mut self.devices, writer));
    }

    /// The spans that are open, as if they ended at `ticks`.
    pub fn open_spans(&self, ticks: u64) -> Vec<Span> {
        let regions = self.lanes.values().flat_map(|lane| lane.open_spans(ticks));
        regions.chain(self.images.values().flat_map(|image| image.ranges.open_spans(ticks))).collect()
    }

    pub fn forget(&mut self, gone: ProcessId, end_ticks: u64, writer: &mut Writer) {
        for (_, image) in self.images.extract_if(|(process, _), _| *process == gone) {
            image.finish(end_ticks, &mut self.devices, writer);
        }
    }

    pub fn finish(mut self, end_ticks: u64, writer: &mut Writer) {
        self.images.into_values().for_each(|image| image.finish(end_ticks, &mut self.devices, writer));
    }

    pub fn interrupt_all(&mut self, ticks: u64, tasks: &Tasks, pace: Pace, writer: &mut Writer) {
        self.lanes.values_mut().for_each(|lane| lane.interrupt(ticks, tasks, pace, writer));
    }
}
