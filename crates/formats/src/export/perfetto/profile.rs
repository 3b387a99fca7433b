//! Samples of one metric, as Perfetto's call-stack samples.

use super::proto::{self, Callstack, Frame, Mapping, PerfSample, PerfSampleDefaults, Timebase, TracePacket};
use super::stream::{InternTable, Sequence, Stream};
use super::tracks::Task;
use rustc_hash::{FxHashMap, FxHashSet};
use taut_recording::{Catalog, LocationId, MetricId, ModuleId, Sample, StackId, ThreadId};

/// The weights of a damaged recording may be huge. So there are at most this many copies, and some more for each sample.
const FIRST_COPIES: u64 = 1_000_000;
const COPIES_PER_SAMPLE: u64 = 100;

pub struct Profile<'a> {
    catalog: &'a Catalog,
    sequence: Sequence,
    /// Perfetto's samples have no weight, so a heavy sample is repeated. This is the weight that each thread has left
    /// over.
    remainders: FxHashMap<ThreadId, u64>,
    copies_left: u64,
    stacks: FxHashSet<StackId>,
    frames: FxHashMap<(LocationId, usize), u64>,
    mappings: FxHashSet<Option<ModuleId>>,
}

impl<'a> Profile<'a> {
    pub fn new(catalog: &'a Catalog, metric: MetricId, stream: &mut Stream) -> Self {
        let timebase = Some(Timebase { name: catalog[metric].name.clone() });
        let defaults =
            proto::TracePacketDefaults { perf_sample_defaults: Some(PerfSampleDefaults { timebase }) };
        Self {
            catalog,
            sequence: stream.sequence(Some(defaults)),
            remainders: FxHashMap::default(),
            copies_left: FIRST_COPIES,
            stacks: FxHashSet::default(),
            frames: FxHashMap::default(),
            mappings: FxHashSet::default(),
        }
    }

    pub fn sample(&mut self, sample: &Sample, task: Task, stream: &mut Stream) {
        let period =
            if sample.metric == MetricId::CPU { self.catalog.run.sample_period_ns } else { sample.weight };
        let remainder = self.remainders.entry(sample.thread).or_insert(period / 2);
        let weight = remainder.saturating_add(sample.weight);
        let Some(copies) = weight.checked_div(period) else { return };
        *remainder = weight % period;
        self.copies_left += COPIES_PER_SAMPLE;
        let copies = copies.min(self.copies_left);
        self.copies_left -= copies;
        for earlier in (0..copies).rev() {
            let callstack_iid = self.callstack(sample.stack);
            let perf_sample =
                Some(PerfSample { pid: task.pid, tid: task.tid, callstack_iid, cpu_mode: proto::USER_MODE });
            let time = sample.time.saturating_sub(earlier * period);
            self.sequence.send(time, TracePacket { perf_sample, ..Default::default() }, stream);
        }
    }

    fn callstack(&mut self, stack: StackId) -> u64 {
        let (catalog, iid) = (self.catalog, u64::from(stack.0) + 1);
        if self.stacks.insert(stack) {
            let inward = catalog
                .unwind(stack)
                .flat_map(|at| (0..catalog[at].frames.len()).rev().map(move |depth| (at, depth)));
            let mut frame_ids: Vec<_> = inward.map(|(location, depth)| self.frame(location, depth)).collect();
            frame_ids.reverse();
            self.sequence.new_interned().callstacks.push(Callstack { iid, frame_ids });
        }
        iid
    }

    fn frame(&mut self, id: LocationId, depth: usize) -> u64 {
        if let Some(&iid) = self.frames.get(&(id, depth)) {
            return iid;
        }
        let (iid, location) = (self.frames.len() as u64 + 1, &self.catalog[id]);
        let function_name_id =
            self.sequence.intern(InternTable::Function, &self.catalog[location.frames[depth].function]);
        let mapping_id = self.mapping(location.module);
        self.sequence.new_interned().frames.push(Frame {
            iid,
            function_name_id,
            mapping_id,
            rel_pc: location.address,
        });
        *self.frames.entry((id, depth)).or_insert(iid)
    }

    fn mapping(&mut self, module: Option<ModuleId>) -> u64 {
        let iid = module.map_or(1, |module| u64::from(module.0) + 2);
        if self.mappings.insert(module) {
            let parts = module
                .map_or("", |module| &self.catalog[module].path)
                .split('/')
                .filter(|part| !part.is_empty());
            let path_string_ids =
                parts.map(|part| self.sequence.intern(InternTable::PathPart, part)).collect();
            self.sequence.new_interned().mappings.push(Mapping { iid, path_string_ids });
        }
        iid
    }
}
