//! The state that decoding one thread's records shares with other threads and processes.

use super::call_tree::CallTree;
use super::function_table::FunctionTable;
use super::pytorch::{Origins, TorchTables};
use super::ranges::Ranges;
use crate::joins::gpu::{Devices, GpuJoin};
use crate::joins::messages::Transfers;
use crate::joins::openmp::BarrierJoin;
use crate::memory::MemoryTracker;
use crate::process::{PauseIntervals, RingOwner, Tasks};
use crate::settings::Settings;
use crate::stacks::PythonLocations;
use crate::time::TscCalibration;
use rustc_hash::{FxHashMap, FxHashSet};
use taut_recording::{BYTES_ATTRIBUTE, EventEncoder, MEASURE_PREFIX, StringId};
use taut_wire::Ticks;
use taut_wire::record::measure;

/// What the threads of one program image share. Ids of ranges and of GPU calls start again after an `exec`.
pub struct Image {
    pub ranges: Ranges,
    pub gpu: GpuJoin,
    pub call_tree: CallTree,
    pub transfers: Transfers,
    pub barriers: BarrierJoin,
    pub origins: Origins,
    /// The part of the cost of its spans that the budget of overhead has been told of.
    pub taken_cost_ns: u64,
}

impl Image {
    pub fn new(owner: RingOwner, random: &mut fastrand::Rng) -> Self {
        let process = owner.identity.process;
        Self {
            ranges: Ranges::new(process),
            gpu: GpuJoin::new(process, owner.pid, random),
            call_tree: CallTree::new(process),
            transfers: Transfers::new(process),
            barriers: BarrierJoin::default(),
            origins: Origins::default(),
            taken_cost_ns: 0,
        }
    }

    /// Ends all that is still open, at `end`.
    pub fn finish(
        mut self,
        end: u64,
        calibration: TscCalibration,
        devices: &mut Devices,
        encoder: &mut EventEncoder,
    ) {
        self.ranges
            .open_spans(calibration.ticks_at(end))
            .for_each(|span| self.call_tree.write_range(&span, encoder));
        self.transfers.write_until(Ticks::MAX, encoder);
        self.call_tree.write(calibration, encoder);
        self.gpu.finish(devices, encoder);
    }
}

pub struct AttributeNames {
    pub bytes: StringId,
    pub peer: StringId,
    pub source: StringId,
    pub tag: StringId,
    pub communicator: StringId,
}

impl AttributeNames {
    pub fn new(encoder: &mut EventEncoder) -> Self {
        let [bytes, peer, source, tag, communicator] =
            [BYTES_ATTRIBUTE, "peer", "source", "tag", "communicator"]
                .map(|name| encoder.interner.string(name));
        Self { bytes, peer, source, tag, communicator }
    }
}

/// The names of what spans can carry beside wall time, in the agent's order.
pub struct SpanMeasures(Vec<String>);

impl SpanMeasures {
    pub fn between(
        &self,
        before: [u64; measure::COUNT],
        after: [u64; measure::COUNT],
        encoder: &mut EventEncoder,
    ) -> Vec<(StringId, u64)> {
        let pairs = self.0.iter().zip(before.into_iter().zip(after));
        let known = pairs.filter(|(_, (before, after))| ![before, after].contains(&&measure::ABSENT));
        known
            .map(|(name, (before, after))| (encoder.interner.string(name), after.saturating_sub(before)))
            .collect()
    }
}

/// What all processes share.
pub struct Tables {
    pub devices: Devices,
    pub functions: FunctionTable,
    pub measures: SpanMeasures,
    pub names: AttributeNames,
    pub torch: TorchTables,
    /// The names of XLA's ranges around the pieces of a compiled program.
    pub thunks: FxHashSet<StringId>,
    /// How many processes have given each warning.
    pub agent_warnings: FxHashMap<Vec<u8>, u32>,
    /// How many have been defined.
    pub socket_ends: u32,
}

impl Tables {
    pub fn new(settings: &Settings, encoder: &mut EventEncoder) -> Self {
        let measures = settings.span_measures.iter().map(|name| format!("{MEASURE_PREFIX}{name}"));
        Self {
            devices: Devices::new(settings),
            functions: FunctionTable::new(settings),
            measures: SpanMeasures(measures.collect()),
            names: AttributeNames::new(encoder),
            torch: TorchTables::default(),
            thunks: FxHashSet::default(),
            agent_warnings: FxHashMap::default(),
            socket_ends: 0,
        }
    }
}

/// Everything that one thread's records can affect.
pub struct Context<'a> {
    pub owner: RingOwner,
    pub image: &'a mut Image,
    pub tables: &'a mut Tables,
    pub tasks: &'a Tasks,
    pub python: &'a mut PythonLocations,
    pub memory: &'a mut MemoryTracker,
    pub calibration: TscCalibration,
    pub encoder: &'a mut EventEncoder,
}

impl Context<'_> {
    pub fn pauses(&self) -> &PauseIntervals {
        self.tasks.pauses.of(self.owner.identity.process)
    }

    /// A function that is shorter on average is throttled.
    pub fn small_ticks(&self) -> Ticks {
        self.tables.functions.small_ns.map_or(Ticks::ZERO, |ns| self.calibration.length_in_ticks(ns))
    }

    /// The name of a span that runs the code at `address`: `what`, and the function there.
    pub fn name_at(&mut self, what: &str, address: u64) -> StringId {
        let space = self.tasks.space(self.owner.pid, self.owner.identity.process);
        let region = space.and_then(|space| space.find(address));
        let place =
            region.map(|region| region.module.function_at(address.wrapping_sub(region.bias), self.encoder));
        self.encoder.interner.string(&place.map_or(what.into(), |place| format!("{what} in {place}")))
    }
}
