//! One part's events as rows of rocpd.

use super::database::{Database, Id, insert};
use super::flame_chart::{self, Slice};
use super::owners::{Owner, Owners};
use crate::export::Request;
use rusqlite::Result;
use rustc_hash::FxHashMap;
use serde_json::json;
use std::collections::VecDeque;
use taut_recording::{
    ADDRESS_ATTRIBUTE, BYTES_ATTRIBUTE, Catalog, Category, CountedKernel, Counter, Detail, DeviceId, Event,
    Link, Mark, MetricId, ProcessId, STACK_ATTRIBUTE, Sample, Span, StringId, TrackId, TrackKind,
};

/// A row that is written once, when it is first referred to.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key<'a> {
    Track(Owner, &'a str),
    Queue(TrackId),
    Stream(TrackId),
    CodeObject(ProcessId, Id),
    Symbol(Id, StringId),
    /// A process, an agent and a name.
    Counter(Id, Id, &'a str),
}

pub struct Events<'a, 'b> {
    database: &'a mut Database<'b>,
    owners: Owners<'a>,
    catalog: &'a Catalog,
    category_name: fn(Category) -> &'static str,
    origin: i64,
    known: FxHashMap<Key<'a>, Id>,
    /// In order of time.
    counted: FxHashMap<(ProcessId, StringId), VecDeque<&'a CountedKernel>>,
    samples: Vec<Sample>,
}

fn link_of(detail: &Option<Box<Detail>>) -> Option<Link> {
    detail.as_ref()?.link
}

impl<'a, 'b> Events<'a, 'b> {
    pub fn new(
        database: &'a mut Database<'b>,
        owners: Owners<'a>,
        request: &Request<'a>,
        catalog: &'a Catalog,
        origin: i64,
    ) -> Self {
        let (mut counted, category_name) = (FxHashMap::<_, VecDeque<_>>::default(), request.category_name);
        request
            .counted_kernels(catalog)
            .for_each(|own| counted.entry((own.process, own.kernel)).or_default().push_back(own));
        counted.values_mut().for_each(|launches| launches.make_contiguous().sort_by_key(|own| own.start));
        Self {
            database,
            owners,
            catalog,
            category_name,
            origin,
            known: FxHashMap::default(),
            counted,
            samples: Vec::new(),
        }
    }

    pub fn write(&mut self, event: &Event) -> Result<()> {
        let process = match event {
            Event::Span(Span { track, .. }) | Event::Mark(Mark { track, .. }) => {
                Some(self.catalog[*track].process)
            }
            Event::Sample(Sample { thread, .. }) => Some(self.catalog[*thread].process),
            Event::Counter(counter) => self.catalog[counter.series].process,
            Event::State(_) => return Ok(()),
        };
        match event {
            _ if process.is_some_and(|process| !self.owners.has(process)) => Ok(()),
            Event::Span(span) => match self.catalog[span.track].kind {
                TrackKind::Stream { device, stream, .. } => self.work(span, device, stream),
                _ => self.region(span),
            },
            Event::Mark(mark) => match self.catalog[mark.track].kind {
                TrackKind::Memory(device) => self.allocation(mark, device),
                _ if mark.category == Category::GpuDependency => Ok(()),
                _ => self.mark(mark),
            },
            Event::Counter(counter) => self.counter(counter),
            Event::Sample(sample) => {
                self.samples
                    .extend([MetricId::CPU, MetricId::BLOCKED].contains(&sample.metric).then_some(*sample));
                Ok(())
            }
            Event::State(_) => Ok(()),
        }
    }

    /// A region that has a sample too goes on a track of its own in AMD's viewer.
    pub fn finish(mut self) -> Result<()> {
        let (mut samples, catalog) = (std::mem::take(&mut self.samples), self.catalog);
        samples.sort_by_key(|sample| (sample.thread, sample.time));
        for own in samples.chunk_by(|a, b| a.thread == b.thread) {
            let (owner, category_id) =
                (self.owners.of_thread(own[0].thread), self.database.string(crate::ROCPD_SAMPLES)?);
            flame_chart::slices(own, catalog, |Slice { frame, module, start, end }| {
                let name = &catalog[frame.function];
                let call_stack =
                    json!({"name": name, "file": frame.file.map_or(module, |file| &catalog[file])})
                        .to_string();
                let event = insert!(self.database, "event", category_id, call_stack)?;
                self.interval(owner, name, (start, end), event)?;
                self.instant(owner, "samples", start, event)
            })?;
        }
        Ok(())
    }

    fn once(&mut self, key: Key<'a>, write: impl FnOnce(&mut Database) -> Result<Id>) -> Result<Id> {
        if let Some(&id) = self.known.get(&key) {
            return Ok(id);
        }
        write(self.database).inspect(|&id| _ = self.known.insert(key, id))
    }

    fn time(&self, time: u64) -> i64 {
        super::absolute(self.origin, time)
    }

    /// A call and its work share their `stack_id`.
    fn event(&mut self, category: Category, detail: &Option<Box<Detail>>) -> Result<Id> {
        let stack_id = link_of(detail).map_or(0, |link| link.key() as i64 & i64::MAX);
        insert!(self.database, "event", category_id: self.database.string((self.category_name)(category))?, stack_id)
    }

    fn event_with_arguments(&mut self, category: Category, detail: &Option<Box<Detail>>) -> Result<Id> {
        let (event_id, catalog) = (self.event(category, detail)?, self.catalog);
        let attributes =
            detail.iter().flat_map(|detail| &detail.attributes).map(|&(name, value)| (&catalog[name], value));
        for (position, (name, value)) in (0..).zip(attributes.filter(|&(name, _)| name != STACK_ATTRIBUTE)) {
            insert!(self.database, "arg", event_id, position, r#type: "uint64_t", name, value: value.to_string())?;
        }
        Ok(event_id)
    }

    fn interval(
        &mut self,
        Owner { nid, pid, tid }: Owner,
        name: &str,
        (start, end): (u64, u64),
        event_id: Id,
    ) -> Result<()> {
        insert!(self.database, "region", nid, pid, tid, start: self.time(start), end: self.time(end), name_id: self.database.string(name)?, event_id).map(drop)
    }

    fn instant(
        &mut self,
        owner @ Owner { nid, pid, tid }: Owner,
        name: &'a str,
        time: u64,
        event_id: Id,
    ) -> Result<()> {
        let track_id = self.once(
            Key::Track(owner, name),
            |database| insert!(database, "track", nid, pid, tid, name_id: database.string(name)?),
        )?;
        insert!(self.database, "sample", track_id, timestamp: self.time(time), event_id).map(drop)
    }

    fn region(&mut self, span: &Span) -> Result<()> {
        let (owner, event) = (
            self.owners.of_track(self.database, span.track)?,
            self.event_with_arguments(span.category, &span.detail)?,
        );
        self.interval(owner, &self.catalog[span.name], (span.start, span.end), event)
    }

    fn mark(&mut self, mark: &Mark) -> Result<()> {
        let (owner, event) = (
            self.owners.of_track(self.database, mark.track)?,
            self.event_with_arguments(mark.category, &mark.detail)?,
        );
        self.instant(owner, &self.catalog[mark.name], mark.time, event)
    }

    /// The thread that asked for what is on `track`.
    fn launcher(&mut self, track: TrackId, detail: &Option<Box<Detail>>) -> Result<Owner> {
        let caller = match link_of(detail) {
            Some(Link::Effect { track: caller, .. })
                if self.catalog[caller].process == self.catalog[track].process =>
            {
                caller
            }
            _ => track,
        };
        self.owners.of_track(self.database, caller)
    }

    fn queue_and_stream(
        &mut self,
        Owner { nid, pid, .. }: Owner,
        track: TrackId,
        name: std::fmt::Arguments,
    ) -> Result<[Id; 2]> {
        let queue = self.once(
            Key::Queue(track),
            |database| insert!(database, "info_queue", nid, pid, name: name.to_string()),
        )?;
        Ok([
            queue,
            self.once(
                Key::Stream(track),
                |database| insert!(database, "info_stream", nid, pid, name: name.to_string()),
            )?,
        ])
    }

    fn work(&mut self, span: &Span, device: DeviceId, stream: u32) -> Result<()> {
        let (owner @ Owner { nid, pid, tid }, catalog) =
            (self.launcher(span.track, &span.detail)?, self.catalog);
        let (gpu, event_id) = (
            self.owners.agent(self.database, owner, Some(device))?,
            self.event(span.category, &span.detail)?,
        );
        let [queue_id, stream_id] =
            self.queue_and_stream(owner, span.track, format_args!("Stream {stream}"))?;
        let region = match link_of(&span.detail) {
            Some(Link::Effect { scope: Some(scope), .. }) => {
                catalog.regions(scope).next().map_or("", |name| &catalog[name])
            }
            _ => "",
        };
        let (region_name_id, name, [start, end]) = (
            self.database.string(region)?,
            &catalog[span.name],
            [span.start, span.end].map(|time| self.time(time)),
        );
        if span.category == Category::GpuCopy && !taut_gpu::is_transfer(name.as_bytes()) {
            let [src_agent_id, dst_agent_id] = [name.starts_with("copy host"), name.ends_with("to host")]
                .map(|is_host| if is_host { self.owners.agent(self.database, owner, None) } else { Ok(gpu) });
            let name = if name.starts_with("copy ") {
                format!("memory {name}").to_uppercase().replace(' ', "_")
            } else {
                name.into()
            };
            let (name_id, size) = (
                self.database.string(&name)?,
                self.catalog.attribute(&span.detail, BYTES_ATTRIBUTE).unwrap_or(0) as i64,
            );
            return insert!(self.database, "memory_copy", nid, pid, tid, start, end, name_id, dst_agent_id: dst_agent_id?, src_agent_id: src_agent_id?,
                size, queue_id, stream_id, region_name_id, event_id).map(drop);
        }
        let [grid_x, grid_y, grid_z, x, y, z, registers, shared_bytes] =
            taut_gpu::shape([0; 3], [0; 3], 0, 0)
                .map(|(name, _)| self.catalog.attribute(&span.detail, name).unwrap_or(0) as i64);
        let process = catalog[span.track].process;
        let code_object_id = self.once(
            Key::CodeObject(process, gpu),
            |database| insert!(database, "info_code_object", nid, pid, agent_id: gpu, storage_type: "MEMORY"),
        )?;
        let kernel_id = self.once(Key::Symbol(code_object_id, span.name), |database| {
            insert!(database, "info_kernel_symbol", nid, pid, code_object_id, kernel_name: name, display_name: name, arch_vgpr_count: registers)
        })?;
        // AMD's grid counts work-items.
        insert!(self.database, "kernel_dispatch", nid, pid, tid, agent_id: gpu, kernel_id, dispatch_id: event_id, queue_id, stream_id, start, end,
            group_segment_size: shared_bytes, workgroup_size_x: x, workgroup_size_y: y, workgroup_size_z: z, grid_size_x: grid_x.saturating_mul(x),
            grid_size_y: grid_y.saturating_mul(y), grid_size_z: grid_z.saturating_mul(z), region_name_id, event_id)?;
        for (counter, parts) in self.counts_of(span).into_iter().flat_map(|counted| &counted.values) {
            let counter = &catalog[*counter];
            let pmc_id = self.counter_id(owner, gpu, "GPU", &counter.name, &counter.unit)?;
            insert!(self.database, "pmc_event", event_id, pmc_id, value: counter.rule.combine(parts))?;
        }
        Ok(())
    }

    /// A counted launch runs alone, so it is the one that overlaps the span.
    fn counts_of(&mut self, span: &Span) -> Option<&'a CountedKernel> {
        let track = &self.catalog[span.track];
        let launches = self.counted.get_mut(&(track.process, span.name))?;
        let first = launches.partition_point(|own| own.end < span.start);
        let mut overlapping = launches.range(first..).take_while(|own| own.start <= span.end);
        overlapping
            .position(|own| Some(own.device) == track.kind.device())
            .and_then(|place| launches.remove(first + place))
    }

    fn counter_id(
        &mut self,
        Owner { nid, pid, .. }: Owner,
        agent_id: Id,
        target_arch: &str,
        name: &'a str,
        units: &str,
    ) -> Result<Id> {
        self.once(Key::Counter(pid, agent_id, name), |database| {
            insert!(database, "info_pmc", nid, pid, agent_id, target_arch, name, symbol: name, description: name, units, value_type: "ABS")
        })
    }

    fn counter(&mut self, counter: &Counter) -> Result<()> {
        let (series, catalog) = (&self.catalog[counter.series], self.catalog);
        let Some(process) = series.process.or_else(|| self.owners.first_process()) else { return Ok(()) };
        let (owner, name) = (self.owners.of_process(self.database, process)?, &catalog[series.name]);
        let agent = self.owners.agent(self.database, owner, None)?;
        let pmc_id = self.counter_id(owner, agent, "CPU", name, &catalog[series.unit])?;
        let event_id =
            insert!(self.database, "event", category_id: self.database.string("process_sampling")?)?;
        insert!(self.database, "pmc_event", event_id, pmc_id, value: counter.value)?;
        self.instant(owner, name, counter.time, event_id)
    }

    fn allocation(&mut self, mark: &Mark, device: DeviceId) -> Result<()> {
        let (owner @ Owner { nid, pid, tid }, name) =
            (self.launcher(mark.track, &mark.detail)?, &self.catalog[mark.name]);
        let is_on_host = name.contains("pinned") || name.contains("pageable");
        let agent_id = self.owners.agent(self.database, owner, (!is_on_host).then_some(device))?;
        let [address, size] = [ADDRESS_ATTRIBUTE, BYTES_ATTRIBUTE]
            .map(|name| self.catalog.attribute(&mark.detail, name).unwrap_or(0) as i64);
        let [queue_id, stream_id] = self.queue_and_stream(owner, mark.track, format_args!("Allocations"))?;
        let (time, event_id) = (self.time(mark.time), self.event(mark.category, &mark.detail)?);
        insert!(self.database, "memory_allocate", nid, pid, tid, agent_id, r#type: if name.starts_with("free") { "FREE" } else { "ALLOC" },
            level: "REAL", start: time, end: time, address, size, queue_id, stream_id, event_id).map(drop)
    }
}
