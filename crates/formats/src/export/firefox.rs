//! The Firefox Profiler's processed format: samples on and off the CPU, spans and marks as markers, and counters.

use super::{Contents, Error, Format, Request, Writer, stacks};
use fxprof_processed_profile::{
    CategoryColor, CategoryHandle, CounterHandle, CpuDelta, Frame, FrameFlags, FrameInfo, MarkerFieldFlags,
    MarkerFieldFormat, MarkerLocations, MarkerTiming, ProcessHandle, Profile, ReferenceTimestamp,
    SamplingInterval, StackHandle, StaticSchemaMarker, StaticSchemaMarkerField, StringHandle, ThreadHandle,
    Timestamp,
};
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

struct Marker {
    name: StringHandle,
    category: CategoryHandle,
    details: StringHandle,
}

impl StaticSchemaMarker for Marker {
    const UNIQUE_MARKER_TYPE_NAME: &'static str = "Taut";
    const LOCATIONS: MarkerLocations = MarkerLocations::MARKER_CHART.union(MarkerLocations::MARKER_TABLE);
    const CHART_LABEL: Option<&'static str> = Some("{marker.name}");
    const FIELDS: &'static [StaticSchemaMarkerField] = &[StaticSchemaMarkerField {
        key: "details",
        label: "Details",
        format: MarkerFieldFormat::String,
        flags: MarkerFieldFlags::SEARCHABLE,
    }];

    fn name(&self, _: &mut Profile) -> StringHandle {
        self.name
    }

    fn category(&self, _: &mut Profile) -> CategoryHandle {
        self.category
    }

    fn string_field_value(&self, _: u32) -> StringHandle {
        self.details
    }

    fn number_field_value(&self, _: u32) -> f64 {
        0.0
    }
}

struct Categories {
    native: CategoryHandle,
    python: CategoryHandle,
    blocked: CategoryHandle,
    of_spans: [CategoryHandle; Category::ALL.len()],
}

fn at(ns: u64) -> Timestamp {
    Timestamp::from_nanos_since_reference(ns)
}

fn write(request: &Request, output: &mut dyn Write) -> Result<(), Error> {
    request.needs_timeline()?;
    let run = &request.recording.parts[0].catalog.run;
    let period_ns = if run.sample_period_ns > 0 { run.sample_period_ns } else { DEFAULT_PERIOD_NS };
    let start = ReferenceTimestamp::from_millis_since_unix_epoch(run.start.realtime as f64 / 1e6);
    let mut profile = Profile::new(&run.command, start, SamplingInterval::from_nanos(period_ns));
    profile.set_symbolicated(true);
    let categories = Categories {
        native: profile.add_category("Native", CategoryColor::Blue),
        python: profile.add_category("Python", CategoryColor::Yellow),
        blocked: profile.add_category("Blocked", CategoryColor::LightBlue),
        of_spans: Category::ALL.map(|category| profile.add_category(category.name(), CategoryColor::Green)),
    };
    let (mut events, mut caveats) = (0, request.caveats());
    for (_, part) in request.parts() {
        let Some(first_process) = request.processes(&part.catalog).next() else { continue };
        let (processes, threads, stacks, remainders, counters) = Default::default();
        let (profile, catalog, categories) = (&mut profile, &part.catalog, &categories);
        let mut builder = Builder {
            profile,
            catalog,
            categories,
            period_ns,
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
        let thread =
            builder.threads.values().min().copied().unwrap_or_else(|| builder.thread(ThreadKey::Notes));
        // The viewer shows only the time between the first and the last sample, so two samples of no weight mark the
        // recording's edges.
        for edge in [part.catalog.start(), part.catalog.end()] {
            let time = edge.max(request.cut.window.from).min(request.cut.window.to);
            profile.add_sample(thread, at(time), None, CpuDelta::ZERO, 0);
        }
        for caveat in caveats.drain(..) {
            let marker = Marker {
                name: profile.intern_string("Taut: warning"),
                category: CategoryHandle::OTHER,
                details: profile.intern_string(&caveat),
            };
            profile.add_marker(thread, MarkerTiming::Interval(at(0), at(request.recording.end())), marker);
        }
    }
    Ok(serde_json::to_writer(output, &profile).map_err(std::io::Error::from)?)
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum ThreadKey {
    Thread(ThreadId),
    Track(TrackId),
    Notes,
}

struct Builder<'a> {
    profile: &'a mut Profile,
    catalog: &'a Catalog,
    categories: &'a Categories,
    period_ns: u64,
    /// The process that also gets the host's counters and the warnings.
    first_process: ProcessId,
    processes: FxHashMap<ProcessId, ProcessHandle>,
    threads: FxHashMap<ThreadKey, ThreadHandle>,
    stacks: FxHashMap<(ThreadId, StackId, MetricId), Option<StackHandle>>,
    /// A sample's weight must be a whole number of periods, so the rest is carried over to the thread's next sample.
    remainders: FxHashMap<(ThreadId, MetricId), u64>,
    /// Each counter with its last value, since the format stores differences.
    counters: FxHashMap<SeriesId, (CounterHandle, f64)>,
}

impl Builder<'_> {
    fn event(&mut self, event: &Event) {
        match event {
            Event::Span(span) => self.marker(
                span.track,
                (span.name, span.category),
                MarkerTiming::Interval(at(span.start), at(span.end)),
                &span.detail,
            ),
            Event::Mark(mark) => self.marker(
                mark.track,
                (mark.name, mark.category),
                MarkerTiming::Instant(at(mark.time)),
                &mark.detail,
            ),
            Event::Sample(sample) if [MetricId::CPU, MetricId::BLOCKED].contains(&sample.metric) => {
                self.sample(sample)
            }
            Event::Counter(counter) => self.counter(counter),
            Event::Sample(_) | Event::State(_) => {}
        }
    }

    fn process(&mut self, id: ProcessId) -> ProcessHandle {
        *self.processes.entry(id).or_insert_with(|| {
            let (process, rank) =
                (&self.catalog[id], self.catalog[id].rank.map(|rank| format!("rank {rank}: ")));
            let name = rank.unwrap_or_default() + self.catalog.text(process.command);
            let handle = self.profile.add_process(&name, process.pid, at(process.start));
            process.end.into_iter().for_each(|end| self.profile.set_process_end_time(handle, at(end)));
            handle
        })
    }

    fn thread(&mut self, key: ThreadKey) -> ThreadHandle {
        if let Some(&handle) = self.threads.get(&key) {
            return handle;
        }
        let (catalog, spare) = (self.catalog, FIRST_SPARE_TID + self.threads.len() as u32);
        let (process, tid, name) = match key {
            ThreadKey::Thread(thread) => {
                (catalog[thread].process, catalog[thread].tid, catalog.text(catalog[thread].name).into())
            }
            ThreadKey::Track(track) => (catalog[track].process, spare, catalog.track_name(track)),
            ThreadKey::Notes => (self.first_process, spare, "Taut".into()),
        };
        let owner = self.process(process);
        let handle =
            self.profile.add_thread(owner, tid, at(catalog[process].start), tid == catalog[process].pid);
        self.profile.set_thread_name(handle, &name);
        self.profile.set_thread_show_markers_in_timeline(handle, tid == spare);
        *self.threads.entry(key).or_insert(handle)
    }

    fn marker(
        &mut self,
        track: TrackId,
        (name, category): (StringId, Category),
        timing: MarkerTiming,
        detail: &Option<Box<Detail>>,
    ) {
        let thread = self.thread(if let TrackKind::Thread(thread) = self.catalog[track].kind {
            ThreadKey::Thread(thread)
        } else {
            ThreadKey::Track(track)
        });
        let attributes = detail
            .iter()
            .flat_map(|detail| &detail.attributes)
            .map(|&(name, value)| format!("{}={value}", &self.catalog[name]));
        let [name, details] = [&self.catalog[name], &Vec::from_iter(attributes).join(" ")]
            .map(|text| self.profile.intern_string(text));
        self.profile.add_marker(
            thread,
            timing,
            Marker { name, category: self.categories.of_spans[category as usize], details },
        );
    }

    fn sample(&mut self, sample: &Sample) {
        let (thread, is_blocked) =
            (self.thread(ThreadKey::Thread(sample.thread)), sample.metric == MetricId::BLOCKED);
        let stack = *self.stacks.entry((sample.thread, sample.stack, sample.metric)).or_insert_with(|| {
            let describe = |(frame, _): (&taut_recording::Frame, _)| {
                let running = if frame.kind == FrameKind::Python {
                    self.categories.python
                } else {
                    self.categories.native
                };
                let (label, category) = (
                    self.profile.intern_string(&self.catalog[frame.function]),
                    if is_blocked { self.categories.blocked } else { running },
                );
                FrameInfo {
                    frame: Frame::Label(label),
                    category_pair: category.into(),
                    flags: FrameFlags::empty(),
                }
            };
            let frames: Vec<_> = stacks::frames(sample.stack, self.catalog).map(describe).collect();
            self.profile.intern_stack_frames(thread, frames.into_iter().rev())
        });
        let remainder = self.remainders.entry((sample.thread, sample.metric)).or_insert(self.period_ns / 2);
        let ns = remainder.saturating_add(sample.weight);
        *remainder = ns % self.period_ns;
        if let periods @ 1.. = (ns / self.period_ns).min(i32::MAX as u64) as i32 {
            let cpu = CpuDelta::from_nanos(if is_blocked { 0 } else { sample.weight });
            self.profile.add_sample(thread, at(sample.time), stack, cpu, periods);
        }
    }

    fn counter(&mut self, counter: &Counter) {
        let (catalog, series) = (self.catalog, &self.catalog[counter.series]);
        let process = self.process(series.process.unwrap_or(self.first_process));
        let new = || {
            (
                self.profile.add_counter(
                    process,
                    &catalog[series.name],
                    &catalog[series.unit],
                    &catalog[series.name],
                ),
                0.0,
            )
        };
        let (handle, last) = self.counters.entry(counter.series).or_insert_with(new);
        if counter.value.is_finite() {
            self.profile.add_counter_sample(
                *handle,
                at(counter.time),
                counter.value - std::mem::replace(last, counter.value),
                1,
            );
        }
    }
}
