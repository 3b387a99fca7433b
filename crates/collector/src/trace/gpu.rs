//! Work on GPUs, joined to the host calls that asked for it. Nothing here knows a vendor.

use super::devices::Devices;
use crate::clock::{Pace, SECOND};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use taut_recording::{
    BYTES_ATTRIBUTE, Category, Clock, Counter, Detail, Device, DeviceId, Link, Mark, ProcessId, ScopeId,
    Series, SeriesId, Span, StackId, StackQuality, StringId, ThreadId, Track, TrackId, TrackKind, Writer,
};
use taut_symbols::demangle;
use taut_wire::record::{GpuAllocation, GpuDependency, GpuDevice, GpuWork, Message, NO_STREAM};

/// Calls are remembered until their work has had this long to arrive, and up to this many.
const CALL_MEMORY_NS: u64 = 3 * SECOND;
const MAX_CALLS: usize = 1 << 19;
const MAX_KERNEL_NAMES: usize = 1 << 14;

const NEVER_REPORTED: &str =
    "GPU launches whose work was never reported (the process ended, or was killed, first)";

/// A host call that may lead to work.
pub struct Call {
    pub track: TrackId,
    pub ticks: u64,
    pub scope: Option<ScopeId>,
    pub launcher: Option<Launcher>,
    /// The recording was paused, so its work is left out.
    pub is_hidden: bool,
    pub is_owed_work: bool,
    pub effects: u32,
}

/// The Python code that a call was made for.
#[derive(Clone, Copy)]
pub struct Launcher {
    pub thread: ThreadId,
    pub stack: StackId,
    pub quality: StackQuality,
}

pub struct Gpu {
    process: ProcessId,
    /// Added to a correlation id, it makes a link key that no other process has.
    key_base: u64,
    calls: FxHashMap<u32, Call>,
    call_order: VecDeque<u32>,
    never_reported: u64,
    /// Work read before its call was, from another ring: of this round, and of the round before.
    early: Vec<(Message, Vec<u8>)>,
    retries: Vec<(Message, Vec<u8>)>,
    devices: FxHashMap<u32, DeviceId>,
    streams: FxHashMap<(u32, u32), TrackId>,
    memory: FxHashMap<(u32, StringId), (TrackId, SeriesId, u64)>,
    kernel_names: FxHashMap<Vec<u8>, StringId>,
}

fn correlation_of(message: &Message) -> Option<u32> {
    match message {
        Message::GpuKernel(kernel) => Some(kernel.work.correlation),
        Message::GpuCopy(copy) => Some(copy.work.correlation),
        Message::GpuDependency(dependency) => Some(dependency.correlation),
        Message::GpuAllocation(allocation) => Some(allocation.correlation),
        _ => None,
    }
}

fn detail(link: Option<Link>, attributes: &[(&str, u64)], writer: &mut Writer) -> Option<Box<Detail>> {
    Some(Box::new(Detail {
        link,
        attributes: attributes.iter().map(|&(name, value)| (writer.string(name), value)).collect(),
    }))
}

impl Gpu {
    pub fn new(process: ProcessId) -> Self {
        Self {
            process,
            key_base: u64::from(fastrand::u32(1..)) << 32,
            calls: FxHashMap::default(),
            call_order: VecDeque::new(),
            never_reported: 0,
            early: Vec::new(),
            retries: Vec::new(),
            devices: FxHashMap::default(),
            streams: FxHashMap::default(),
            memory: FxHashMap::default(),
            kernel_names: FxHashMap::default(),
        }
    }

    /// Returns the call's link key.
    pub fn call(&mut self, correlation: u32, call: Call) -> u64 {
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
        writer: &mut Writer,
    ) -> Option<()> {
        if correlation_of(&message).is_some_and(|correlation| !self.calls.contains_key(&correlation)) {
            self.early.push((message, text.into()));
            return Some(());
        }
        self.write(message, text, devices, writer)
    }

    pub fn end_round(&mut self, pace: Pace, devices: &mut Devices, writer: &mut Writer) {
        for (message, text) in std::mem::replace(&mut self.retries, std::mem::take(&mut self.early)) {
            self.write(message, &text, devices, writer);
        }
        let old = pace.ticks_at(pace.latest.monotonic.saturating_sub(CALL_MEMORY_NS));
        self.forget_calls(|call, kept| kept > MAX_CALLS || call.ticks < old && !call.is_owed_work);
    }

    fn forget_calls(&mut self, may_go: impl Fn(&Call, usize) -> bool) {
        while let Some(correlation) =
            self.call_order.pop_front_if(|oldest| may_go(&self.calls[oldest], self.calls.len()))
        {
            self.never_reported +=
                u64::from(self.calls.remove(&correlation).is_some_and(|call| call.is_owed_work));
        }
    }

    pub fn finish(mut self, devices: &mut Devices, writer: &mut Writer) {
        for (message, text) in [std::mem::take(&mut self.retries), std::mem::take(&mut self.early)].concat() {
            self.write(message, &text, devices, writer);
        }
        self.forget_calls(|_, _| true);
        writer.lose(NEVER_REPORTED, self.never_reported);
    }

    fn write(
        &mut self,
        message: Message,
        text: &[u8],
        devices: &mut Devices,
        writer: &mut Writer,
    ) -> Option<()> {
        match message {
            Message::GpuDevice(device) => self.name_device(device, text, devices, writer),
            Message::GpuKernel(kernel) => {
                let ([grid_x, grid_y, grid_z], [block_x, block_y, block_z]) = (kernel.grid, kernel.block);
                let shape = [
                    ("grid_x", grid_x),
                    ("grid_y", grid_y),
                    ("grid_z", grid_z),
                    ("block_x", block_x),
                    ("block_y", block_y),
                    ("block_z", block_z),
                    ("registers", kernel.registers),
                    ("shared_bytes", kernel.shared_bytes),
                ];
                let name = self.kernel_name(text, writer);
                self.write_work(
                    &kernel.work,
                    name,
                    Category::GpuKernel,
                    shape.map(|(name, value)| (name, value.into())).into(),
                    devices,
                    writer,
                );
            }
            Message::GpuCopy(copy) => {
                let name = writer.string_from_bytes(text);
                self.write_work(
                    &copy.work,
                    name,
                    Category::GpuCopy,
                    vec![(BYTES_ATTRIBUTE, copy.bytes)],
                    devices,
                    writer,
                );
            }
            Message::GpuAllocation(allocation) => self.write_allocation(&allocation, text, devices, writer),
            Message::GpuDependency(dependency) => self.write_dependency(&dependency, text, writer),
            Message::GpuNoWork(failed) => {
                self.calls.get_mut(&failed.correlation).into_iter().for_each(|call| call.is_owed_work = false)
            }
            Message::GpuDropped(dropped) => {
                writer.lose("GPU records that the vendor's library dropped", dropped.count)
            }
            _ => return None,
        }
        Some(())
    }

    fn name_device(&mut self, device: GpuDevice, name: &[u8], devices: &mut Devices, writer: &mut Writer) {
        let uuid = device
            .uuid
            .iter()
            .flat_map(|word| word.to_le_bytes())
            .map(|byte| format!("{byte:02x}"))
            .collect();
        let named = || devices.get(Device { name: String::from_utf8_lossy(name).into(), uuid }, writer);
        self.devices.entry(device.device).or_insert_with(named);
    }

    fn device(&mut self, number: u32, devices: &mut Devices, writer: &mut Writer) -> DeviceId {
        let unnamed =
            || devices.get(Device { name: format!("device {number}"), uuid: number.to_string() }, writer);
        *self.devices.entry(number).or_insert_with(unnamed)
    }

    fn kernel_name(&mut self, symbol: &[u8], writer: &mut Writer) -> StringId {
        if let Some(&name) = self.kernel_names.get(symbol) {
            return name;
        }
        if self.kernel_names.len() == MAX_KERNEL_NAMES {
            self.kernel_names.clear();
        }
        *self
            .kernel_names
            .entry(symbol.into())
            .or_insert(writer.string(&demangle(&String::from_utf8_lossy(symbol))))
    }

    fn link(&self, correlation: u32) -> Option<Link> {
        let call = self.calls.get(&correlation)?;
        Some(Link::Effect {
            key: self.key_base | u64::from(correlation),
            index: call.effects,
            track: call.track,
            caused_at: call.ticks,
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
        writer: &mut Writer,
    ) {
        let link = self.link(work.correlation);
        let mut launcher = None;
        if let Some(call) = self.calls.get_mut(&work.correlation) {
            (call.effects, call.is_owed_work, launcher) = (call.effects + 1, false, call.launcher);
            if call.is_hidden {
                return;
            }
        }
        if work.start == 0 || work.end < work.start {
            return writer.lose("GPU work that had not ended when its process did", 1);
        }
        launcher.inspect(|&launcher| devices.charge(launcher, name, work, writer));
        if work.graph != 0 {
            attributes.extend([("graph", work.graph.into()), ("graph_node", work.graph_node)]);
        }
        let (process, device, GpuWork { context, stream, .. }) =
            (self.process, self.device(work.device, devices, writer), *work);
        let define = || {
            writer.define(Track {
                process,
                kind: TrackKind::Stream { device, context, stream },
                clock: Clock::Device,
            })
        };
        let track = *self.streams.entry((context, stream)).or_insert_with(define);
        let detail = detail(link, &attributes, writer);
        writer.span(&Span {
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
        writer: &mut Writer,
    ) {
        let (process, link, kind) =
            (self.process, self.link(allocation.correlation), String::from_utf8_lossy(kind));
        // Host memory belongs to no device, and vendors give it any number.
        let number = if kind == "device" {
            allocation.device
        } else {
            self.devices.keys().copied().min().unwrap_or(0)
        };
        let device = self.device(number, devices, writer);
        let (track, series, in_use) =
            self.memory.entry((number, writer.string(&kind))).or_insert_with(|| {
                let name = if kind == "device" {
                    format!("GPU {number} memory")
                } else {
                    format!("GPU {kind} memory")
                };
                let series = Series {
                    name: writer.string(&name),
                    unit: writer.string("bytes"),
                    process: Some(process),
                };
                (
                    writer.define(Track {
                        process,
                        kind: TrackKind::Memory(device),
                        clock: Clock::Monotonic,
                    }),
                    writer.define(series),
                    0,
                )
            });
        let is_free = allocation.is_free != 0;
        *in_use = if is_free {
            in_use.saturating_sub(allocation.bytes)
        } else {
            in_use.saturating_add(allocation.bytes)
        };
        writer.counter(&Counter { series: *series, time: allocation.time, value: *in_use as f64 });
        let name = writer.string(&format!("{} {kind} memory", if is_free { "free" } else { "allocate" }));
        let detail =
            detail(link, &[(BYTES_ATTRIBUTE, allocation.bytes), ("address", allocation.address)], writer);
        writer.mark(&Mark {
            track: *track,
            name,
            category: Category::GpuMemory,
            time: allocation.time,
            detail,
        });
    }

    fn write_dependency(&mut self, dependency: &GpuDependency, name: &[u8], writer: &mut Writer) {
        let Some(call) = self.calls.get(&dependency.correlation).filter(|call| !call.is_hidden) else {
            return;
        };
        let mut ids = vec![("context", dependency.context.into())];
        ids.extend((dependency.stream != NO_STREAM).then_some(("stream", dependency.stream.into())));
        ids.extend((dependency.event != 0).then_some(("event", dependency.event)));
        let (name, detail) =
            (writer.string_from_bytes(name), detail(self.link(dependency.correlation), &ids, writer));
        writer.mark(&Mark {
            track: call.track,
            name,
            category: Category::GpuDependency,
            time: call.ticks,
            detail,
        });
    }
}
