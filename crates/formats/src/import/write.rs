//! Writing the imported events as a recording, with a part for each host and a part for causal experiments.

use super::model::{self, CountedLaunch, FIRST_SVM_DEVICE, GpuSpan, HostSpan, Imported};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::rc::Rc;
use taut_gpu::memory::Memory;
use taut_gpu::paging::Pager;
use taut_recording::nesting::IntervalStack;
use taut_recording::{
    Category, Clock, CountedKernel, Definition, Detail, Device, DeviceId, EventEncoder, GpuCounterId,
    Interner, Link, Mark, Outcome, Process, ProcessId, Run, ScopeId, Span, SyncPoint, Thread, Track, TrackId,
    TrackKind, Writer,
};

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
        let at = |time| SyncPoint { ticks: time, monotonic: time, boot: time, realtime: 0 };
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
            last_key: (index as u64) << 40,
        };
        imported.warnings.iter().for_each(|warning| part.writer.interner.warn(warning));
        processes.into_iter().for_each(|(pid, process)| part.process(pid, process, start));
        part.writer.interner.note(Definition::Outcome(Outcome { end, ..Outcome::default() }));
        part.writer.finish(part.end)?;
    }
    Ok(())
}

struct PartWriter {
    writer: Writer,
    end: SyncPoint,
    /// By UUID.
    devices: FxHashMap<String, DeviceId>,
    counters: FxHashMap<Rc<str>, GpuCounterId>,
    last_key: u64,
}

struct OpenCall<'a> {
    call: &'a HostSpan,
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
            .checked_sub(FIRST_SVM_DEVICE)
            .map_or(format!("agent {number}"), |gpu| format!("GPU {gpu}"));
        Device { uuid: name.clone(), name }
    });
    *ids.entry(device.uuid.clone()).or_insert_with(|| interner.define(device))
}

impl PartWriter {
    fn flush_if_full(&mut self) {
        if self.writer.is_full() {
            self.writer.flush(self.end, []);
        }
    }

    fn process(&mut self, pid: u32, mut imported: model::Process, part_start: u64) {
        let (start, end) =
            (imported.times().min().unwrap_or(part_start), imported.times().max().unwrap_or(part_start));
        let process = self.writer.interner.define(Process { pid, parent: None, start });
        let command = self.writer.interner.command(imported.command.as_deref().unwrap_or("[imported]"));
        self.writer.interner.note(Definition::Command { process, command, rank: None });
        self.writer.interner.note(Definition::ProcessEnd { process, time: end });
        let (mut links, mut streams) =
            (self.calls(process, &mut imported.calls, (start, end)), FxHashMap::default());
        imported.work.sort_by_key(|work| work.start);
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
        let number = |gpu: u32| imported.gpus.get(gpu as usize).copied().unwrap_or(FIRST_SVM_DEVICE + gpu);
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

    fn calls(&mut self, process: ProcessId, calls: &mut [HostSpan], (start, end): (u64, u64)) -> Links {
        let (mut links, mut ranges) = (Links::default(), None);
        calls.sort_by_key(|call| (call.tid, call.start, Reverse(call.end), call.correlation));
        for (index, own) in (0..).zip(calls.chunk_by(|a, b| a.tid == b.tid)) {
            let thread = self.writer.interner.define(Thread { process, tid: own[0].tid, index, start });
            self.writer.interner.note(Definition::ThreadEnd { thread, time: end });
            let track = self.writer.interner.define(Track {
                process,
                kind: TrackKind::Thread(thread),
                clock: Clock::Ticks,
            });
            let mut open = IntervalStack::<OpenCall>::default();
            for call in own {
                self.end_calls(&mut open, call.start, track);
                if open.fits(call.end) {
                    let begun = self.begin_call(
                        call,
                        open.innermost().and_then(|parent| parent.scope),
                        track,
                        &mut links,
                    );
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
                    self.call(call, track, 0, None);
                }
            }
            self.end_calls(&mut open, u64::MAX, track);
        }
        links
    }

    /// `scope` holds the regions around the call.
    fn begin_call<'a>(
        &mut self,
        call: &'a HostSpan,
        scope: Option<ScopeId>,
        track: TrackId,
        links: &mut Links,
    ) -> OpenCall<'a> {
        let is_cause = call.correlation != 0
            && call.category != Category::Region
            && !links.contains_key(&call.correlation);
        let name = (call.category != Category::GpuApi).then(|| self.writer.interner.string(&call.name));
        let scope = name.map(|name| self.writer.interner.scope(scope, name)).or(scope);
        self.last_key += 1;
        let effect = Link::Effect { key: self.last_key, index: 0, track, caused_at: call.start, scope };
        links.extend(is_cause.then_some((call.correlation, effect)));
        OpenCall { call, scope, key: is_cause.then_some(self.last_key) }
    }

    /// Writes the open calls that have ended by `time`.
    fn end_calls(&mut self, open: &mut IntervalStack<OpenCall>, time: u64, track: TrackId) {
        while let Some((OpenCall { call, key, .. }, depth)) = open.pop_ended_by(time) {
            self.call(call, track, depth, key);
        }
    }

    fn call(&mut self, call: &HostSpan, track: TrackId, depth: u32, key: Option<u64>) {
        let (&HostSpan { category, start, end, .. }, name) = (call, self.writer.interner.string(&call.name));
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
