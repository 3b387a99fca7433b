//! Work on GPUs, joined to the host calls that asked for it. Nothing here knows a vendor.

use super::devices::{DeviceNumbering, Devices, Launcher};
use super::graphs::Graphs;
use super::paging::Paging;
use super::readings::Readings;
use crate::time::{SECOND, TscCalibration};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use taut_gpu::memory::{self, Allocation, Memory};
use taut_recording::{
    BYTES_ATTRIBUTE, Category, Clock, CountedKernel, DEPENDENCY_ATTRIBUTES, Definition, Detail, EventEncoder,
    GRAPH_ATTRIBUTE, Link, Mark, MemoryLimit, ProcessId, ScopeId, Span, StringId, Track, TrackId, TrackKind,
};
use taut_symbols::demangle;
use taut_wire::Ticks;
use taut_wire::record::{
    GpuAllocation, GpuCounted, GpuDependency, GpuKernel, GpuWork, Message, NO_STREAM, OTHER_CONTEXT,
};

/// Calls are remembered until their work has had this long to arrive, and up to this many.
const CALL_MEMORY_NS: u64 = 3 * SECOND;
const MAX_CALLS: usize = 1 << 19;
const MAX_KERNEL_NAMES: usize = 1 << 14;

const NEVER_REPORTED: &str =
    "GPU launches whose work was never reported (the process ended, or was killed, first)";

/// A host call that may lead to work.
pub struct HostCall {
    pub track: TrackId,
    pub ticks: Ticks,
    pub scope: Option<ScopeId>,
    pub launcher: Option<Launcher>,
    /// The recording was paused, so its work is left out.
    pub is_hidden: bool,
    pub is_owed_work: bool,
    pub is_counted: bool,
    pub effects: u32,
}

pub struct GpuJoin {
    process: ProcessId,
    /// Added to a correlation id, it makes a link key that no other process has.
    key_base: u64,
    calls: FxHashMap<u32, HostCall>,
    call_order: VecDeque<u32>,
    never_reported: u64,
    /// Work read before its call was, from another ring: of this round, and of the two rounds before.
    early: [Vec<(Message, Vec<u8>)>; 3],
    pub graphs: Graphs,
    numbering: DeviceNumbering,
    streams: FxHashMap<(u32, u32, u32), TrackId>,
    memory: Memory,
    paging: Paging,
    readings: Readings,
    /// By correlation id. A counted kernel has its shape from one message and its times from another.
    halves: FxHashMap<u32, (Option<GpuKernel>, Option<GpuCounted>)>,
    kernel_names: FxHashMap<Vec<u8>, StringId>,
}

fn correlation_of(message: &Message) -> Option<u32> {
    match message {
        Message::GpuKernel(kernel) => Some(kernel.work.correlation),
        Message::GpuCopy(copy) => Some(copy.work.correlation),
        Message::GpuDependency(dependency) => Some(dependency.correlation),
        Message::GpuAllocation(allocation) => Some(allocation.correlation),
        Message::GpuCounted(counted) => Some(counted.correlation),
        _ => None,
    }
}

fn detail(link: Option<Link>, attributes: &[(&str, u64)], encoder: &mut EventEncoder) -> Option<Box<Detail>> {
    Some(Box::new(Detail {
        link,
        attributes: attributes.iter().map(|&(name, value)| (encoder.interner.string(name), value)).collect(),
    }))
}

impl GpuJoin {
    pub fn new(process: ProcessId, pid: u32, random: &mut fastrand::Rng) -> Self {
        Self {
            process,
            key_base: u64::from(random.u32(1..)) << 32,
            calls: FxHashMap::default(),
            call_order: VecDeque::new(),
            never_reported: 0,
            early: Default::default(),
            graphs: Graphs::default(),
            numbering: DeviceNumbering::new(pid),
            streams: FxHashMap::default(),
            memory: Memory::new(process),
            paging: Paging::new(process),
            readings: Readings::default(),
            halves: FxHashMap::default(),
            kernel_names: FxHashMap::default(),
        }
    }

    /// Returns the call's link key.
    pub fn call(&mut self, correlation: u32, call: HostCall) -> u64 {
        // A call that the driver makes within another shares its id.
        if let std::collections::hash_map::Entry::Vacant(place) = self.calls.entry(correlation) {
            place.insert(call);
            self.call_order.push_back(correlation);
        }
        self.key_base | u64::from(correlation)
    }

    pub fn take(
        &mut self,
        message: Message,
        text: &[u8],
        devices: &mut Devices,
        encoder: &mut EventEncoder,
    ) -> Option<()> {
        if correlation_of(&message).is_some_and(|correlation| !self.calls.contains_key(&correlation)) {
            self.early[0].push((message, text.into()));
            return Some(());
        }
        self.write(message, text, devices, encoder)
    }

    pub fn end_round(
        &mut self,
        calibration: TscCalibration,
        devices: &mut Devices,
        encoder: &mut EventEncoder,
    ) {
        self.early.rotate_right(1);
        for (message, text) in std::mem::take(&mut self.early[0]) {
            self.write(message, &text, devices, encoder);
        }
        let old = calibration.ticks_at(calibration.latest.monotonic.saturating_sub(CALL_MEMORY_NS));
        self.forget_calls(|call, kept| kept > MAX_CALLS || call.ticks < old && !call.is_owed_work);
    }

    fn forget_calls(&mut self, may_go: impl Fn(&HostCall, usize) -> bool) {
        while let Some(correlation) =
            self.call_order.pop_front_if(|oldest| may_go(&self.calls[oldest], self.calls.len()))
        {
            self.never_reported +=
                u64::from(self.calls.remove(&correlation).is_some_and(|call| call.is_owed_work));
        }
    }

    pub fn finish(mut self, devices: &mut Devices, encoder: &mut EventEncoder) {
        for (message, text) in std::mem::take(&mut self.early).into_iter().rev().flatten() {
            self.write(message, &text, devices, encoder);
        }
        self.forget_calls(|_, _| true);
        self.paging.finish(&mut self.numbering, devices, encoder);
        encoder.interner.lose(NEVER_REPORTED, self.never_reported);
    }

    fn write(
        &mut self,
        message: Message,
        text: &[u8],
        devices: &mut Devices,
        encoder: &mut EventEncoder,
    ) -> Option<()> {
        match message {
            Message::GpuDevice(device) => {
                if device.memory_bytes > 0 {
                    let limit = MemoryLimit::Gpu(self.process, device.device);
                    encoder.interner.note(Definition::MemoryLimit { limit, bytes: device.memory_bytes });
                }
                self.numbering.name(device, text, devices, encoder)
            }
            Message::GpuKernel(kernel)
                if kernel.work.start == 0 && self.is_counted(kernel.work.correlation) =>
            {
                self.halves.entry(kernel.work.correlation).or_default().0 = Some(kernel);
                self.join_halves(kernel.work.correlation, text, devices, encoder);
            }
            Message::GpuKernel(kernel) => self.write_kernel(&kernel, None, text, devices, encoder),
            Message::GpuValues(values) => {
                self.readings.add(values.reading, text, &mut devices.counters, encoder)?
            }
            Message::GpuCounted(counted) => self.write_counted(counted, text, devices, encoder),
            Message::GpuSampled(sample) => {
                self.readings.write_sample(&sample, &mut devices.counters, encoder)
            }
            Message::PagingWatched(_) => devices.watch_paging(encoder),
            Message::CudaPaging(record) => {
                self.paging.take_record(&record, &mut self.numbering, devices, encoder)
            }
            Message::KfdLines(piece) => {
                self.paging.take_lines(&piece, text, &mut self.numbering, devices, encoder)
            }
            Message::GpuQueued(queued) => {
                let call = self.calls.get_mut(&queued.correlation);
                call.into_iter().for_each(|call| call.is_owed_work = call.effects == 0 && !call.is_hidden);
            }
            Message::GpuCopy(copy) => {
                let name = encoder.interner.string_from_bytes(text);
                self.write_work(
                    &copy.work,
                    name,
                    Category::GpuCopy,
                    vec![(BYTES_ATTRIBUTE, copy.bytes)],
                    devices,
                    encoder,
                );
            }
            Message::GpuAllocation(allocation) => self.write_allocation(&allocation, text, devices, encoder),
            Message::GpuDependency(dependency) => self.write_dependency(&dependency, text, encoder),
            Message::GpuNoWork(failed) => {
                self.calls.get_mut(&failed.correlation).into_iter().for_each(|call| call.is_owed_work = false)
            }
            Message::GpuDropped(dropped) => {
                encoder.interner.lose("GPU records that the vendor's library dropped", dropped.count)
            }
            _ => return None,
        }
        Some(())
    }

    fn is_counted(&self, correlation: u32) -> bool {
        self.calls.get(&correlation).is_some_and(|call| call.is_counted)
    }

    fn write_counted(
        &mut self,
        counted: GpuCounted,
        symbol: &[u8],
        devices: &mut Devices,
        encoder: &mut EventEncoder,
    ) {
        let GpuCounted { reading, correlation, passes, start, end, .. } = counted;
        let values = self.readings.take(reading);
        if !values.is_empty() && self.calls.get(&correlation).is_none_or(|call| !call.is_hidden) {
            let (device, kernel) =
                (self.numbering.device(counted.device, devices, encoder), self.kernel_name(symbol, encoder));
            devices.write_counted(
                CountedKernel { process: self.process, device, kernel, start, end, passes, values },
                encoder,
            );
        }
        if self.is_counted(correlation) {
            self.halves.entry(correlation).or_default().1 = Some(counted);
            self.join_halves(correlation, symbol, devices, encoder);
        }
    }

    fn join_halves(
        &mut self,
        correlation: u32,
        symbol: &[u8],
        devices: &mut Devices,
        encoder: &mut EventEncoder,
    ) {
        if let Some(&(Some(kernel), Some(GpuCounted { start, end, passes, .. }))) =
            self.halves.get(&correlation)
        {
            self.halves.remove(&correlation);
            let kernel = GpuKernel { work: GpuWork { start, end, ..kernel.work }, ..kernel };
            self.write_kernel(&kernel, Some(passes), symbol, devices, encoder);
        }
    }

    fn write_kernel(
        &mut self,
        kernel: &GpuKernel,
        passes: Option<u32>,
        symbol: &[u8],
        devices: &mut Devices,
        encoder: &mut EventEncoder,
    ) {
        let shape = taut_gpu::shape(kernel.grid, kernel.block, kernel.registers, kernel.shared_bytes);
        let attributes = shape.into_iter().chain(passes.map(|passes| ("passes", passes.into()))).collect();
        let name = self.kernel_name(symbol, encoder);
        let category = if taut_gpu::is_transfer(symbol) { Category::GpuCopy } else { Category::GpuKernel };
        self.write_work(&kernel.work, name, category, attributes, devices, encoder);
    }

    fn kernel_name(&mut self, symbol: &[u8], encoder: &mut EventEncoder) -> StringId {
        if let Some(&name) = self.kernel_names.get(symbol) {
            return name;
        }
        if self.kernel_names.len() == MAX_KERNEL_NAMES {
            self.kernel_names.clear();
        }
        *self
            .kernel_names
            .entry(symbol.into())
            .or_insert(encoder.interner.string(&demangle(&String::from_utf8_lossy(symbol))))
    }

    fn link(&self, correlation: u32) -> Option<Link> {
        let call = self.calls.get(&correlation)?;
        Some(Link::Effect {
            key: self.key_base | u64::from(correlation),
            index: call.effects,
            track: call.track,
            caused_at: call.ticks.raw(),
            scope: call.scope,
        })
    }

    fn write_work(
        &mut self,
        work: &GpuWork,
        name: StringId,
        category: Category,
        mut attributes: Vec<(&str, u64)>,
        devices: &mut Devices,
        encoder: &mut EventEncoder,
    ) {
        let (mut link, mut launcher) = (self.link(work.correlation), None);
        if let Some(call) = self.calls.get_mut(&work.correlation) {
            (call.effects, call.is_owed_work, launcher) = (call.effects + 1, false, call.launcher);
            if call.is_hidden {
                return;
            }
        }
        if work.start == 0 || work.end < work.start {
            return encoder.interner.lose("GPU work that had not ended when its process did", 1);
        }
        if let Some(capture) = self.graphs.capture_of(work.graph_node).filter(|_| work.graph != 0) {
            if let Some(Link::Effect { scope, .. }) = &mut link {
                *scope = capture
                    .spans
                    .iter()
                    .fold(*scope, |outer, &name| Some(encoder.interner.scope(outer, name)));
            }
            let thread = launcher.or(capture.launcher).map(|own| own.thread);
            launcher = capture
                .launcher
                .zip(thread)
                .map(|(captured, thread)| Launcher { thread, ..captured })
                .or(launcher);
        }
        launcher.inspect(|&launcher| devices.charge(launcher, name, work, encoder));
        if work.graph != 0 {
            attributes.extend([(GRAPH_ATTRIBUTE, work.graph.into()), ("graph_node", work.graph_node)]);
        }
        let (process, device, GpuWork { context, stream, .. }) =
            (self.process, self.numbering.device(work.device, devices, encoder), *work);
        let define = || {
            encoder.interner.define(Track {
                process,
                kind: TrackKind::Stream { device, context, stream },
                clock: Clock::Device,
            })
        };
        let track = *self.streams.entry((work.device, context, stream)).or_insert_with(define);
        let detail = detail(link, &attributes, encoder);
        encoder.span(&Span {
            track,
            name,
            category,
            start: work.start,
            end: work.end,
            depth: 0,
            is_unfinished: false,
            detail,
        });
    }

    fn write_allocation(
        &mut self,
        allocation: &GpuAllocation,
        kind: &[u8],
        devices: &mut Devices,
        encoder: &mut EventEncoder,
    ) {
        let (GpuAllocation { time, address, bytes, .. }, kind) =
            (*allocation, String::from_utf8_lossy(kind).into_owned());
        // Host memory belongs to no device, and vendors give it any number.
        let device = if kind == memory::DEVICE { allocation.device } else { self.numbering.first() };
        let (link, is_free) = (self.link(allocation.correlation), allocation.is_free != 0);
        let mut devices =
            |number, encoder: &mut EventEncoder| self.numbering.device(number, devices, encoder);
        self.memory.write(
            Allocation { time, device, kind, address, bytes, is_free },
            link,
            &mut devices,
            encoder,
        );
    }

    fn write_dependency(&mut self, dependency: &GpuDependency, name: &[u8], encoder: &mut EventEncoder) {
        let Some(call) = self.calls.get(&dependency.correlation).filter(|call| !call.is_hidden) else {
            return;
        };
        let [context, stream, event] = DEPENDENCY_ATTRIBUTES;
        let mut ids = Vec::from_iter(
            (dependency.context != OTHER_CONTEXT).then_some((context, dependency.context.into())),
        );
        ids.extend((dependency.stream != NO_STREAM).then_some((stream, dependency.stream.into())));
        ids.extend((dependency.event != 0).then_some((event, dependency.event)));
        let (name, detail) = (
            encoder.interner.string_from_bytes(name),
            detail(self.link(dependency.correlation), &ids, encoder),
        );
        encoder.mark(&Mark {
            track: call.track,
            name,
            category: Category::GpuDependency,
            time: call.ticks.raw(),
            detail,
        });
    }
}
