//! The agent's trace lanes: regions, traced calls, marks and GPU work.

mod communicators;
mod devices;
mod gpu;
mod lane;
mod libraries;
mod measures;
mod nest;
mod outbox;
mod paging;
mod plain;
mod ranges;
mod readings;
mod receives;
mod routes;
mod tally;
mod teams;
mod transfers;
mod wildcards;
mod wrapped;

pub use libraries::{WRAPPED_COMPONENTS, needs_on_request_agent};
pub use measures::{Measures, SPAN_CPU, SPAN_EVENTS, SPAN_FAULTS, SPAN_IO, SPAN_MEMORY, note_span_costs};

use crate::clock::Pace;
use crate::component::{Component, Config};
use crate::functions::Functions;
use crate::history::History;
use crate::python::Locations;
use crate::rings::Batch;
use crate::tasks::Tasks;
use devices::Devices;
use gpu::Gpu;
use lane::{Lane, Owner};
use ranges::Ranges;
use rustc_hash::FxHashMap;
use tally::Tally;
use taut_recording::{Category, EventEncoder, OMP_END, OMP_END_WITH_TASKS, ProcessId, Span};
use taut_wire::{Features, Ticks};
use teams::Teams;
use transfers::Transfers;
use wrapped::AttributeNames;

pub const REGIONS: Component = Component {
    name: "regions",
    summary: "Regions and progress points from taut.h and the taut-annotate crate",
    categories: &[Category::Region.name(), Category::Progress.name()],
    agent_feature: Features::REGIONS,
    ..Component::BLANK
};

pub const ROCTX: Component = Component {
    name: "roctx",
    summary: "ROCTx ranges and marks, with or without ROCm installed",
    categories: &[Category::Region.name()],
    agent_feature: Features::ROCTX,
    ..Component::BLANK
};

pub const NVTX: Component = Component {
    name: "nvtx",
    summary: "NVTX ranges, marks and thread names, in all domains",
    categories: &[Category::Region.name()],
    agent_feature: Features::NVTX,
    environment: |_, agent| vec![("NVTX_INJECTION64_PATH", agent.into())],
    ..Component::BLANK
};

/// What the threads of one program image share. Ids of ranges and of GPU calls start again after an `exec`.
struct Image {
    ranges: Ranges,
    gpu: Gpu,
    tally: Tally,
    transfers: Transfers,
    teams: Teams,
}

type Images = FxHashMap<(ProcessId, u32), Image>;

impl Image {
    fn of(owner: Owner, images: &mut Images) -> &mut Self {
        let process = owner.identity.process;
        let new = || Self {
            ranges: Ranges::new(process),
            gpu: Gpu::new(process, owner.pid),
            tally: Tally::new(process),
            transfers: Transfers::new(process),
            teams: Teams::default(),
        };
        images.entry((process, owner.image)).or_insert_with(new)
    }

    fn finish(mut self, end: u64, pace: Pace, devices: &mut Devices, encoder: &mut EventEncoder) {
        self.ranges.open_spans(pace.ticks_at(end)).for_each(|span| self.tally.write_range(&span, encoder));
        self.transfers.write_until(Ticks::MAX, encoder);
        self.tally.write(pace, encoder);
        self.gpu.finish(devices, encoder);
    }
}

/// What a lane needs beyond its own state.
struct Context<'a> {
    images: &'a mut Images,
    devices: &'a mut Devices,
    notices: &'a mut FxHashMap<Vec<u8>, u32>,
    functions: &'a mut Functions,
    measures: &'a Measures,
    names: &'a AttributeNames,
    tasks: &'a mut Tasks,
    python: &'a mut Locations,
    pace: Pace,
    encoder: &'a mut EventEncoder,
}

impl Context<'_> {
    fn is_hidden(&self, owner: Owner, ticks: Ticks) -> bool {
        self.tasks.pauses.of(owner.identity.process).covers(ticks)
    }

    /// Writes what needs the events of all threads in order. All before `horizon` have been taken.
    fn settle(&mut self, horizon: Ticks) {
        let mut waits = Vec::new();
        for image in self.images.values_mut() {
            image.transfers.write_until(horizon, self.encoder);
            waits.extend(image.teams.waits_until(horizon));
        }
        for teams::Wait { owner, place, start, end, has_unseen_tasks } in waits {
            if self.is_hidden(owner, start) {
                continue;
            }
            let known = Image::of(owner, self.images).teams.names.get(&(place, has_unseen_tasks)).copied();
            let what = if has_unseen_tasks { OMP_END_WITH_TASKS } else { OMP_END };
            let name = known.unwrap_or_else(|| self.name_at(what, place, owner));
            let Image { teams, tally, .. } = Image::of(owner, self.images);
            teams.names.insert((place, has_unseen_tasks), name);
            let (track, category) = (teams.track(owner, self.encoder), Category::OpenMp);
            let (start, end) = (start.raw(), end.raw());
            let span =
                Span { track, name, category, start, end, depth: 0, is_unfinished: false, detail: None };
            tally.write_range(&span, self.encoder);
        }
    }
}

pub struct Traces {
    pub functions: Functions,
    measures: Measures,
    names: AttributeNames,
    lanes: FxHashMap<usize, Lane>,
    images: Images,
    devices: Devices,
    /// How many processes have given each.
    notices: FxHashMap<Vec<u8>, u32>,
}

impl Traces {
    pub fn new(
        functions: Functions,
        measures: Measures,
        config: &Config,
        encoder: &mut EventEncoder,
    ) -> Self {
        let ((lanes, images, notices), devices) = (Default::default(), Devices::new(config));
        Self { functions, measures, names: AttributeNames::new(encoder), lanes, images, devices, notices }
    }

    fn with_context<T>(
        &mut self,
        history: &mut History,
        pace: Pace,
        encoder: &mut EventEncoder,
        work: impl FnOnce(&mut FxHashMap<usize, Lane>, &mut Context) -> T,
    ) -> T {
        let Self { functions, measures, names, lanes, images, devices, notices } = self;
        let (tasks, python) = (&mut history.tasks, &mut history.stacks.python);
        work(
            lanes,
            &mut Context {
                images,
                devices,
                notices,
                functions,
                measures,
                names,
                tasks,
                python,
                pace,
                encoder,
            },
        )
    }

    /// Returns whether the batch was free of garbage.
    pub fn take(
        &mut self,
        batch: &Batch,
        history: &mut History,
        pace: Pace,
        encoder: &mut EventEncoder,
    ) -> bool {
        self.with_context(history, pace, encoder, |lanes, context| {
            let lane = lanes.entry(batch.slot).or_default();
            let is_sound = lane.take(batch, context);
            if batch.is_last {
                lane.interrupt(batch.ticks, context);
                lanes.remove(&batch.slot);
            }
            is_sound
        })
    }

    /// The trace lanes have been emptied since `emptied_since`.
    pub fn end_round(
        &mut self,
        emptied_since: u64,
        history: &mut History,
        pace: Pace,
        encoder: &mut EventEncoder,
    ) {
        self.with_context(history, pace, encoder, |_, context| context.settle(pace.ticks_at(emptied_since)));
        self.images.values_mut().for_each(|image| image.gpu.end_round(pace, &mut self.devices, encoder));
    }

    pub fn different_notices(&self) -> usize {
        self.notices.len()
    }

    pub fn write_totals(&mut self, pace: Pace, encoder: &mut EventEncoder) {
        self.images.values_mut().for_each(|image| image.tally.write(pace, encoder));
        self.functions.write_coverage(encoder);
    }

    /// The spans that are open, as if they ended at `ticks`.
    pub fn open_spans(&self, ticks: Ticks) -> Vec<Span> {
        let regions = self.lanes.values().flat_map(|lane| lane.open_spans(ticks));
        regions.chain(self.images.values().flat_map(|image| image.ranges.open_spans(ticks))).collect()
    }

    /// The process ended at `end`, and nothing more of it can arrive.
    pub fn forget(&mut self, gone: ProcessId, end: u64, pace: Pace, encoder: &mut EventEncoder) {
        self.lanes.values_mut().for_each(|lane| lane.forget(gone));
        for (_, image) in self.images.extract_if(|(process, _), _| *process == gone) {
            image.finish(end, pace, &mut self.devices, encoder);
        }
    }

    /// Ends all that is still open, at the program's `end`.
    pub fn finish(&mut self, end: u64, history: &mut History, pace: Pace, encoder: &mut EventEncoder) {
        self.with_context(history, pace, encoder, |lanes, context| {
            lanes.drain().for_each(|(_, mut lane)| lane.interrupt(pace.ticks_at(end), context));
            context.settle(Ticks::MAX);
        });
        for (end, process) in history.tasks.forget_before(u64::MAX) {
            self.forget(process, end, pace, encoder);
        }
        self.images.drain().for_each(|(_, image)| image.finish(end, pace, &mut self.devices, encoder));
        self.devices.finish(encoder);
        self.functions.finish(encoder);
    }
}
