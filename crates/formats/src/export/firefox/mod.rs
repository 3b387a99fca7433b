//! The Firefox Profiler's processed format: samples on and off the CPU, spans and marks as markers, and counters.

mod profile;

use super::{Contents, Error, Format, Request, Writer, stacks};
use profile::{Activity, Marker, Process, Profile, Thread};
use rustc_hash::FxHashMap;
use std::io::Write;
use taut_recording::{
    Catalog, Category, Counter, Detail, Event, FrameKind, MetricId, ProcessId, Sample, SeriesId, StackId,
    StringId, ThreadId, TrackId, TrackKind,
};

pub const FORMAT: Format = Format {
    name: "firefox",
    summary: "Samples, spans and counters, for profiler.firefox.com",
    writer: Writer::Binary(write),
    contents: Contents::Events { least_bytes: 20 },
    own_options: &[],
};

/// The profile is built in memory, and a browser cannot open one with more events.
const MAX_EVENTS: u64 = 5_000_000;
const DEFAULT_PERIOD_NS: u64 = 1_000_000;
/// Above every id that Linux gives out. Streams and ranges are shown as threads.
const FIRST_SPARE_TID: u32 = 1 << 23;

fn write(request: &Request, output: &mut dyn Write) -> Result<(), Error> {
    request.needs_timeline()?;
    let run = &request.recording.parts[0].catalog.run;
    let period_ns = if run.sample_period_ns > 0 { run.sample_period_ns } else { DEFAULT_PERIOD_NS };
    let mut profile =
        Profile { command: &run.command, start_ns: run.start.realtime, period_ns, processes: Vec::new() };
    let (mut events, mut caveats, mut ids) = (0, request.caveats(), UniqueIds::default());
    for (_, part) in request.parts() {
        let Some(first_process) = request.processes(&part.catalog).next() else { continue };
        let (processes, threads, stacks, remainders, counters) = Default::default();
        let (profile, catalog, ids) = (&mut profile, &part.catalog, &mut ids);
        let mut builder = Builder {
            profile,
            catalog,
            ids,
            first_process,
            processes,
            threads,
            stacks,
            remainders,
            counters,
        };
        request.read(part, |event| {
            events += u64::from(!matches!(event, Event::State(_)));
            if events <= MAX_EVENTS {
                builder.event(event);
            }
        })?;
        if events > MAX_EVENTS {
            return Err(Error::TooManyForFirefox);
        }
        let first = builder.threads.iter().min_by_key(|(_, place)| **place);
        let thread = builder.thread(first.map_or(ThreadKey::Notes, |(&key, _)| key));
        // The viewer shows only the time between the first and the last sample, so two samples of no weight mark the
        // recording's edges.
        for edge in [catalog.start(), catalog.end()] {
            let time = edge.max(request.cut.window.from).min(request.cut.window.to);
            thread.samples.push(profile::Sample { time, stack: None, cpu_ns: 0, periods: 0 });
        }
        for caveat in caveats.drain(..) {
            let [name, details] =
                ["Taut: warning".into(), caveat.into()].map(|text| thread.strings.number(text) as u32);
            thread.markers.push(Marker {
                name,
                details,
                category: None,
                start: 0,
                end: Some(request.recording.end()),
            });
        }
    }
    Ok(profile.write(output)?)
}

/// How often each pid, and each tid, has been given out. The kernel reuses them, and the viewer groups by them.
#[derive(Default)]
struct UniqueIds {
    pids: FxHashMap<u32, u32>,
    tids: FxHashMap<u32, u32>,
}

fn unique(id: u32, uses: &mut FxHashMap<u32, u32>) -> String {
    match *uses.entry(id).and_modify(|earlier| *earlier += 1).or_default() {
        0 => id.to_string(),
        earlier => format!("{id}.{earlier}"),
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum ThreadKey {
    Thread(ThreadId),
    Track(TrackId),
    Notes,
}

/// The place of a process in the profile, and of a thread in that.
type Place = (usize, usize);

struct Builder<'a, 'b> {
    profile: &'b mut Profile<'a>,
    catalog: &'a Catalog,
    ids: &'b mut UniqueIds,
    /// The process that also gets the host's counters.
    first_process: ProcessId,
    processes: FxHashMap<ProcessId, usize>,
    threads: FxHashMap<ThreadKey, Place>,
    stacks: FxHashMap<(ThreadId, StackId, MetricId), Option<u32>>,
    /// A sample's weight must be a whole number of periods, so the rest is carried over to the thread's next sample.
    remainders: FxHashMap<(ThreadId, MetricId), u64>,
    counters: FxHashMap<SeriesId, usize>,
}

impl<'a> Builder<'a, '_> {
    fn event(&mut self, event: &Event) {
        match event {
            Event::Span(span) => self.marker(
                span.track,
                (span.name, span.category),
                (span.start, Some(span.end)),
                &span.detail,
            ),
            Event::Mark(mark) => {
                self.marker(mark.track, (mark.name, mark.category), (mark.time, None), &mark.detail)
            }
            Event::Sample(sample) if [MetricId::CPU, MetricId::BLOCKED].contains(&sample.metric) => {
                self.sample(sample)
            }
            Event::Counter(counter) if counter.value.is_finite() => self.counter(counter),
            Event::Sample(_) | Event::Counter(_) | Event::State(_) => {}
        }
    }

    fn process(&mut self, id: ProcessId) -> usize {
        *self.processes.entry(id).or_insert_with(|| {
            let (own, rank) = (&self.catalog[id], self.catalog[id].rank.map(|rank| format!("rank {rank}: ")));
            let (pid, name) = (
                unique(own.pid, &mut self.ids.pids),
                rank.unwrap_or_default() + self.catalog.text(own.command),
            );
            self.profile.processes.push(Process {
                pid,
                name,
                start: own.start,
                end: own.end,
                ..Process::default()
            });
            self.profile.processes.len() - 1
        })
    }

    fn thread(&mut self, key: ThreadKey) -> &mut Thread<'a> {
        let (process, thread) = self.threads.get(&key).copied().unwrap_or_else(|| self.add_thread(key));
        &mut self.profile.processes[process].threads[thread]
    }

    fn add_thread(&mut self, key: ThreadKey) -> Place {
        let (catalog, spare) = (self.catalog, FIRST_SPARE_TID + self.threads.len() as u32);
        let (process, tid, name) = match key {
            ThreadKey::Thread(thread) => {
                (catalog[thread].process, catalog[thread].tid, catalog.text(catalog[thread].name).into())
            }
            ThreadKey::Track(track) => (catalog[track].process, spare, catalog.track_name(track)),
            ThreadKey::Notes => (self.first_process, spare, "Taut".into()),
        };
        let (owner, is_main, shows_markers) =
            (self.process(process), tid == catalog[process].pid, tid == spare);
        let (tid, threads) = (unique(tid, &mut self.ids.tids), &mut self.profile.processes[owner].threads);
        threads.push(Thread { tid, name, is_main, shows_markers, ..Thread::default() });
        *self.threads.entry(key).or_insert((owner, threads.len() - 1))
    }

    fn marker(
        &mut self,
        track: TrackId,
        (name, category): (StringId, Category),
        (start, end): (u64, Option<u64>),
        detail: &Option<Box<Detail>>,
    ) {
        let catalog = self.catalog;
        let thread = self.thread(match catalog[track].kind {
            TrackKind::Thread(thread) => ThreadKey::Thread(thread),
            _ => ThreadKey::Track(track),
        });
        let attributes = detail.iter().flat_map(|detail| &detail.attributes);
        let details =
            Vec::from_iter(attributes.map(|&(name, value)| format!("{}={value}", &catalog[name]))).join(" ");
        let [name, details] =
            [(&catalog[name]).into(), details.into()].map(|text| thread.strings.number(text) as u32);
        thread.markers.push(Marker { name, details, category: Some(category), start, end });
    }

    fn stack(&mut self, sample: &Sample) -> Option<u32> {
        let (catalog, thread) = (self.catalog, self.thread(ThreadKey::Thread(sample.thread)));
        let frames = Vec::from_iter(stacks::frames(sample.stack, catalog));
        frames.into_iter().rev().fold(None, |caller, (frame, _)| {
            let activity = match frame.kind {
                _ if sample.metric == MetricId::BLOCKED => Activity::Blocked,
                FrameKind::Python => Activity::Python,
                _ => Activity::Native,
            };
            let name = thread.strings.number((&catalog[frame.function]).into()) as u32;
            let frame = thread.frames.number((name, activity)) as u32;
            Some(thread.stacks.number((caller, frame)) as u32)
        })
    }

    fn sample(&mut self, sample: &Sample) {
        let (key, period_ns) = ((sample.thread, sample.stack, sample.metric), self.profile.period_ns);
        let stack = self.stacks.get(&key).copied().unwrap_or_else(|| self.stack(sample));
        self.stacks.insert(key, stack);
        let remainder = self.remainders.entry((sample.thread, sample.metric)).or_insert(period_ns / 2);
        let ns = remainder.saturating_add(sample.weight);
        *remainder = ns % period_ns;
        if let periods @ 1.. = (ns / period_ns).min(i32::MAX as u64) as u32 {
            let cpu_ns = if sample.metric == MetricId::BLOCKED { 0 } else { sample.weight };
            let sample_row = profile::Sample { time: sample.time, stack, cpu_ns, periods };
            self.thread(ThreadKey::Thread(sample.thread)).samples.push(sample_row);
        }
    }

    fn counter(&mut self, counter: &Counter) {
        let (catalog, series) = (self.catalog, &self.catalog[counter.series]);
        let process = self.process(series.process.unwrap_or(self.first_process));
        let counters = &mut self.profile.processes[process].counters;
        let place = *self.counters.entry(counter.series).or_insert_with(|| {
            counters.push(profile::Counter {
                name: &catalog[series.name],
                unit: &catalog[series.unit],
                values: Vec::new(),
            });
            counters.len() - 1
        });
        counters[place].values.push((counter.time, counter.value));
    }
}
