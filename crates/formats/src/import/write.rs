//! Writing the imported events as a recording, with a part for each host and a part for causal experiments.

use super::model::{
    self, CountedLaunch, FIRST_NUMBERED_GPU, GpuSpan, HostSpan, Imported, Membership, Waiter,
};
use super::python_stacks::PythonStacks;
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::rc::Rc;
use taut_gpu::memory::Memory;
use taut_gpu::paging::Pager;
use taut_recording::nesting::IntervalStack;
use taut_recording::{
    Category, Clock, Communicator, CommunicatorKind, CountedKernel, DEPENDENCY_ATTRIBUTES, Definition,
    Detail, Device, DeviceId, EventEncoder, GpuCounterId, Interner, Layer, Link, Mark, Needs, Outcome, Phase,
    Process, ProcessId, Route, Run, ScopeId, Span, SyncPoint, Thread, Track, TrackId, TrackKind, Transfer,
    TransferCall, Way, Writer,
};

/// A later time is one since 1970, by which hosts are aligned. No host has been up for so long.
const FIRST_DATE_NS: u64 = 1 << 60;

pub fn write(
    imported: Imported,
    run: &Run,
    mut create: impl FnMut(usize) -> io::Result<File>,
) -> io::Result<()> {
    if !imported.experiments.is_empty() {
        let writer = Writer::new(create(0)?, run.clone())?;
        imported
            .experiments
            .into_iter()
            .for_each(|experiment| writer.interner.note(Definition::Experiment(experiment)));
        writer.interner.note(Definition::Outcome(Outcome::default()));
        writer.finish(SyncPoint::default())?;
    }
    let mut hosts = BTreeMap::<_, Vec<_>>::new();
    imported
        .processes
        .into_iter()
        .for_each(|((host, pid), process)| hosts.entry(host).or_default().push((pid, process)));
    for (index, (host, mut processes)) in hosts.into_iter().enumerate() {
        processes.sort_by_cached_key(|(_, process)| process.times().min().unwrap_or(u64::MAX));
        let times = || processes.iter().flat_map(|(_, process)| process.times());
        let at = |time| SyncPoint {
            ticks: time,
            monotonic: time,
            boot: time,
            realtime: if time > FIRST_DATE_NS { time } else { 0 },
        };
        let (start, end) = (times().min().unwrap_or(0), times().max().unwrap_or(0));
        let writer = Writer::new(
            create(index + 1)?,
            Run { boot_id: host.clone(), host, start: at(start), ..run.clone() },
        )?;
        let (devices, counters) = Default::default();
        let mut part = PartWriter {
            writer,
            end: at(end.max(start + 1)),
            devices,
            counters,
            causes: Vec::new(),
            tracks: FxHashMap::default(),
            python: PythonStacks::default(),
            layers: FxHashSet::default(),
            last_key: (index as u64) << 40,
        };
        imported.warnings.iter().for_each(|warning| part.writer.interner.warn(warning));
        for (time, begins) in
            unrecorded(&processes).into_iter().flat_map(|(from, to)| [(from, true), (to, false)])
        {
            part.writer.interner.note(Definition::Suspension { time, begins });
        }
        processes.into_iter().for_each(|(pid, process)| part.process(pid, process, start));
        part.writer.interner.note(Definition::Outcome(Outcome { end, ..Outcome::default() }));
        part.writer.finish(part.end)?;
    }
    Ok(())
}

/// The times between the cycles of a profiler, which no file of the host has.
fn unrecorded(processes: &[(u32, model::Process)]) -> Vec<(u64, u64)> {
    let all = || processes.iter().map(|(_, process)| &process.stretches);
    let has_cycles = all().any(|own| own.len() > 1) && all().all(|own| !own.is_empty());
    let stretches =
        BTreeSet::from_iter(all().flatten().map(|own| (own.start, own.end)).filter(|_| has_cycles));
    let mut reached = stretches.first().map_or(0, |&(start, _)| start);
    let gap_before = |(start, end): (u64, u64)| {
        let before = reached;
        reached = reached.max(end);
        (before < start).then_some((before, start))
    };
    stretches.into_iter().filter_map(gap_before).collect()
}

struct PartWriter {
    writer: Writer,
    end: SyncPoint,
    /// By UUID.
    devices: FxHashMap<String, DeviceId>,
    counters: FxHashMap<Rc<str>, GpuCounterId>,
    /// The correlation ids that the current process's work, waits and allocations name, in order.
    causes: Vec<u64>,
    /// By the id of a thread of the current process.
    tracks: FxHashMap<u32, TrackId>,
    python: PythonStacks,
    /// The paths of those that are defined.
    layers: FxHashSet<Rc<str>>,
    last_key: u64,
}

struct OpenCall<'a> {
    call: &'a HostSpan,
    name: Rc<str>,
    /// The names of the outermost and of the innermost layer that is open.
    layers: Option<[Rc<str>; 2]>,
    /// The regions around whatever lies inside the call.
    scope: Option<ScopeId>,
    /// The key that links the call to the GPU work that it launched.
    key: Option<u64>,
}

/// By correlation id: the link for the next GPU work or allocation that the call caused.
type Links = FxHashMap<u64, Link>;

fn device(
    number: u32,
    named: &BTreeMap<u32, Device>,
    ids: &mut FxHashMap<String, DeviceId>,
    interner: &Interner,
) -> DeviceId {
    let device = named.get(&number).cloned().unwrap_or_else(|| {
        let name = number
            .checked_sub(FIRST_NUMBERED_GPU)
            .map_or(format!("agent {number}"), |gpu| format!("GPU {gpu}"));
        Device { uuid: name.clone(), name }
    });
    *ids.entry(device.uuid.clone()).or_insert_with(|| interner.define(device))
}

fn flush_if_full(writer: &mut Writer, end: SyncPoint) {
    if writer.is_full() {
        writer.flush(end, []);
    }
}

impl PartWriter {
    fn flush_if_full(&mut self) {
        flush_if_full(&mut self.writer, self.end);
    }

    fn ordering(
        &mut self,
        &model::Ordering { call, name, device, stream, event }: &model::Ordering,
        links: &Links,
    ) {
        let link @ Some(Link::Effect { track, caused_at: time, .. }) = links.get(&call).copied() else {
            return;
        };
        let ids = DEPENDENCY_ATTRIBUTES.into_iter().zip([Some(device.into()), stream.map(Into::into), event]);
        let attributes =
            ids.filter_map(|(name, id)| Some((self.writer.interner.string(name), id?))).collect();
        let (name, detail) = (self.writer.interner.string(name), Some(Box::new(Detail { link, attributes })));
        self.writer.events.mark(&Mark { track, name, category: Category::GpuDependency, time, detail });
        self.flush_if_full();
    }

    /// As in a live recording, a collective of NCCL is a call that only queues, and the thread's next kernel of NCCL's waits.
    fn collectives(&mut self, process: ProcessId, memberships: &[Membership], links: &Links) {
        let mut transfers = Vec::new();
        for &Membership { key, rank, size, ref collectives } in memberships {
            let is_timed = collectives.iter().any(|own| matches!(own.waiter, Waiter::Thread { .. }));
            let kind = if is_timed { CommunicatorKind::Gloo } else { CommunicatorKind::Nccl };
            let interner = &self.writer.interner;
            let communicator = interner.define(Communicator { process, kind, key, rank, size, side: 0 });
            let route = interner.define(Route { communicator, way: Way::Collective });
            for (number, own) in (0..).zip(collectives) {
                let (track, start, end) = match own.waiter {
                    Waiter::Thread { tid } => (self.tracks[&tid], own.start, own.end),
                    Waiter::Kernel { launch } => match links.get(&launch) {
                        Some(&Link::Effect { track, caused_at, .. }) => (track, caused_at, caused_at),
                        _ => continue,
                    },
                };
                transfers.push(Transfer {
                    route,
                    number,
                    phase: Phase::Whole,
                    needs: if is_timed && own.needs_all { Needs::All } else { Needs::Some },
                    bytes: own.bytes,
                    posted: start,
                    call: TransferCall { track, name: interner.string(&own.name), start, end },
                    shares_call: false,
                    is_timed,
                });
            }
        }
        transfers.sort_by_key(|transfer| transfer.posted);
        for transfer in transfers {
            self.writer.events.transfer(&transfer);
            self.flush_if_full();
        }
    }

    /// The file names a layer by its class and a number, as `Linear_3`. Its path is that of the layers that called it.
    fn layer(&mut self, own: &Rc<str>, outer: Option<&[Rc<str>; 2]>) -> [Rc<str>; 2] {
        let [model, path] = match outer {
            Some([model, path]) if model != path => [model.clone(), format!("{path}.{own}").into()],
            _ => [outer.map_or(own, |[model, _]| model).clone(), own.clone()],
        };
        if self.layers.insert(path.clone()) {
            let class = own.rsplit_once('_').map_or(&**own, |(class, _)| class);
            let [name, class, model] = [&path, class, &model].map(|text| self.writer.interner.string(text));
            self.writer.interner.note(Definition::Layer(Layer { name, class, model }));
        }
        [model, path]
    }

    fn process(&mut self, pid: u32, mut imported: model::Process, part_start: u64) {
        let (start, end) =
            (imported.times().min().unwrap_or(part_start), imported.times().max().unwrap_or(part_start));
        let process =
            self.writer.interner.define(Process { pid: imported.pid.unwrap_or(pid), parent: None, start });
        let command = self.writer.interner.command(imported.command.as_deref().unwrap_or("[imported]"));
        self.writer.interner.note(Definition::Command { process, command, rank: imported.rank });
        self.writer.interner.note(Definition::ProcessEnd { process, time: end });
        let (mut links, mut streams) =
            (self.calls(process, &mut imported, (start, end)), FxHashMap::default());
        imported.orderings.iter().for_each(|ordering| self.ordering(ordering, &links));
        self.collectives(process, &imported.memberships, &links);
        imported.work.sort_unstable_by_key(|work| (work.start, work.correlation));
        for work in &imported.work {
            let track = *streams.entry((work.device, work.queue)).or_insert_with(|| {
                let device = device(work.device, &imported.devices, &mut self.devices, &self.writer.interner);
                let kind = TrackKind::Stream { device, context: work.device, stream: work.queue };
                self.writer.interner.define(Track { process, kind, clock: Clock::Device })
            });
            self.work(work, track, &mut links);
        }
        imported.counted.drain(..).for_each(|counted| self.counted(process, counted, &imported.devices));
        let (mut memory, mut pager) = (Memory::new(process), Pager::new(process));
        imported.allocations.sort_by_key(|(allocation, _)| allocation.time);
        for (allocation, correlation) in imported.allocations {
            let mut devices = |number, encoder: &mut EventEncoder| {
                device(number, &imported.devices, &mut self.devices, &encoder.interner)
            };
            memory.write(allocation, links.get(&correlation).copied(), &mut devices, &mut self.writer.events);
            self.flush_if_full();
        }
        let number = |gpu: u32| imported.gpus.get(gpu as usize).copied().unwrap_or(FIRST_NUMBERED_GPU + gpu);
        for step in imported.paging.into_iter().map(Some).chain([None]) {
            let mut devices = |gpu, encoder: &mut EventEncoder| {
                device(number(gpu), &imported.devices, &mut self.devices, &encoder.interner)
            };
            match step {
                Some((time, step)) => pager.take(time, step, &mut devices, &mut self.writer.events),
                None => pager.finish(&mut devices, &mut self.writer.events),
            }
            self.flush_if_full();
        }
    }

    fn calls(
        &mut self,
        process: ProcessId,
        imported: &mut model::Process,
        (start, end): (u64, u64),
    ) -> Links {
        let (mut links, mut ranges) = (Links::default(), None);
        let (mut calls, mut frames) =
            (std::mem::take(&mut imported.calls), std::mem::take(&mut imported.frames));
        let is_gpu_call = |call: &HostSpan| call.category == Category::GpuApi;
        let order =
            |call: &HostSpan| (call.tid, call.start, Reverse(call.end), is_gpu_call(call), call.correlation);
        calls.sort_unstable_by_key(order);
        frames.sort_unstable_by_key(order);
        let waits = imported.orderings.iter().map(|ordering| ordering.call);
        let allocations = imported.allocations.iter().map(|&(_, correlation)| correlation);
        self.causes =
            imported.work.iter().map(|work| work.correlation).chain(waits).chain(allocations).collect();
        self.causes.sort_unstable();
        links.reserve(self.causes.chunk_by(u64::eq).count());
        self.python.launchers.clear();
        let tids = BTreeSet::from_iter(
            [&calls, &frames]
                .into_iter()
                .flat_map(|all| all.chunk_by(|a, b| a.tid == b.tid).map(|own| own[0].tid)),
        );
        for (index, tid) in (0..).zip(tids) {
            let [own, frames] = [&calls, &frames].map(|all| {
                &all[all.partition_point(|call| call.tid < tid)..all.partition_point(|call| call.tid <= tid)]
            });
            let thread = self.writer.interner.define(Thread { process, tid, index, start });
            if let Some(name) = imported.thread_names.get(&tid).map(|name| self.writer.interner.string(name))
            {
                self.writer.interner.note(Definition::ThreadName { thread, name });
            }
            if !frames.is_empty() {
                self.python
                    .write(thread, frames, own, &mut self.writer, |writer| flush_if_full(writer, self.end));
            }
            self.writer.interner.note(Definition::ThreadEnd { thread, time: end });
            let track = self.writer.interner.define(Track {
                process,
                kind: TrackKind::Thread(thread),
                clock: Clock::Ticks,
            });
            self.tracks.insert(tid, track);
            let mut open = IntervalStack::<OpenCall>::default();
            for call in own {
                self.end_calls(&mut open, call.start, track);
                if open.fits(call.end) {
                    let begun = self.begin_call(call, open.innermost(), track, &mut links);
                    open.push(call.start, call.end, begun);
                } else {
                    // For example, a range that one thread starts and another stops.
                    let define = || {
                        self.writer.interner.define(Track {
                            process,
                            kind: TrackKind::Ranges,
                            clock: Clock::Ticks,
                        })
                    };
                    let track = *ranges.get_or_insert_with(define);
                    self.call(call, &call.name, track, 0, None);
                }
            }
            self.end_calls(&mut open, u64::MAX, track);
        }
        links
    }

    fn begin_call<'a>(
        &mut self,
        call: &'a HostSpan,
        parent: Option<&OpenCall>,
        track: TrackId,
        links: &mut Links,
    ) -> OpenCall<'a> {
        let is_cause = call.correlation != 0
            && [Category::GpuApi, Category::Nccl].contains(&call.category)
            && self.causes.binary_search(&call.correlation).is_ok()
            && !links.contains_key(&call.correlation);
        let (scope, outer) =
            (parent.and_then(|parent| parent.scope), parent.and_then(|parent| parent.layers.as_ref()));
        let own = (call.category == Category::Layer).then(|| self.layer(&call.name, outer));
        let name = own.as_ref().map_or(&call.name, |[_, path]| path).clone();
        let region = (call.category != Category::GpuApi).then(|| self.writer.interner.string(&name));
        let scope = region.map(|name| self.writer.interner.scope(scope, name)).or(scope);
        self.last_key += 1;
        let effect = Link::Effect { key: self.last_key, index: 0, track, caused_at: call.start, scope };
        links.extend(is_cause.then_some((call.correlation, effect)));
        OpenCall { call, name, layers: own.or(outer.cloned()), scope, key: is_cause.then_some(self.last_key) }
    }

    /// Writes the open calls that have ended by `time`.
    fn end_calls(&mut self, open: &mut IntervalStack<OpenCall>, time: u64, track: TrackId) {
        while let Some((OpenCall { call, name, key, .. }, depth)) = open.pop_ended_by(time) {
            self.call(call, &name, track, depth, key);
        }
    }

    fn call(&mut self, call: &HostSpan, name: &str, track: TrackId, depth: u32, key: Option<u64>) {
        let (&HostSpan { category, start, end, .. }, name) = (call, self.writer.interner.string(name));
        let detail =
            key.map(|key| Box::new(Detail { link: Some(Link::Cause { key }), attributes: Vec::new() }));
        match category == Category::Region && start == end {
            true => self.writer.events.mark(&Mark { track, name, category, time: start, detail }),
            false => self.writer.events.span(&Span {
                track,
                name,
                category,
                start,
                end,
                depth,
                is_unfinished: false,
                detail,
            }),
        }
        self.flush_if_full();
    }

    fn work(&mut self, work: &GpuSpan, track: TrackId, links: &mut Links) {
        self.python.charge(work.correlation, &work.name, (work.start, work.end), &mut self.writer);
        let link = links.get(&work.correlation).copied();
        if let Some(Link::Effect { index, .. }) = links.get_mut(&work.correlation) {
            *index += 1;
        }
        let attributes =
            work.attributes.iter().map(|&(name, value)| (self.writer.interner.string(name), value)).collect();
        let (&GpuSpan { category, start, end, .. }, name) = (work, self.writer.interner.string(&work.name));
        let detail = Some(Box::new(Detail { link, attributes }));
        self.writer.events.span(&Span {
            track,
            name,
            category,
            start,
            end,
            depth: 0,
            is_unfinished: false,
            detail,
        });
        self.flush_if_full();
    }

    fn counted(
        &mut self,
        process: ProcessId,
        CountedLaunch { work, values }: CountedLaunch,
        named: &BTreeMap<u32, Device>,
    ) {
        let mut id = |name: Rc<str>| {
            *self.counters.entry(name).or_insert_with_key(|name| {
                self.writer.interner.define(taut_gpu::counters::describe(name, ""))
            })
        };
        let values = values.into_iter().map(|(name, parts)| (id(name), parts)).collect();
        let (device, kernel) = (
            device(work.device, named, &mut self.devices, &self.writer.interner),
            self.writer.interner.string(&work.name),
        );
        let counted =
            CountedKernel { process, device, kernel, start: work.start, end: work.end, passes: 1, values };
        self.writer.interner.note(Definition::CountedKernel(counted));
        self.flush_if_full();
    }
}
