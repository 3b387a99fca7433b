//! Common Trace Format 1.8: a folder with `metadata`, two streams of events and one of losses.

mod classes;
mod rocprof;
mod sort;

use crate::export::{Contents, Error, Format, Request, Writer, stacks};
use classes::{Class, Classes, Type::*};
use rustc_hash::{FxHashMap, FxHashSet};
use sort::{Sorter, Stream};
use std::path::Path;
use taut_analysis::job::Links;
use taut_recording::{
    Catalog, Category, CountedKernel, Detail, Event, Link, ProcessId, Sample, StackId, StringId, ThreadId,
    TrackId, TrackKind, Transfer,
};

pub const FORMAT: Format = Format {
    name: "ctf",
    summary: "A folder with every event, for babeltrace2 and Trace Compass",
    writer: Writer::Folder(write, is_export),
    contents: Contents::Events { least_bytes: 36 },
    own_options: &["--rocprof-names"],
};

/// What every event carries: the rank or -1, the pid and the tid.
type EventContext = [u8; 12];

fn is_export(folder: &Path) -> bool {
    std::fs::read_to_string(folder.join("metadata")).is_ok_and(|text| text.contains("taut_version"))
}

fn write(request: &Request, folder: &Path) -> Result<(), Error> {
    request.needs_timeline()?;
    let (recording, links) = (request.recording, Links::of(request.recording));
    let mut trace = Trace { sorter: Sorter::new(folder)?, classes: Classes::default() };
    for caveat in request.caveats() {
        trace.put(0, Class::new("warning", &[("text", Text)]), &context(None, 0, 0), |bytes| {
            bytes.text(&caveat)
        });
    }
    for (index, part) in request.parts() {
        let mut writer = PartWriter::new(&mut trace, &part.catalog, index, request.has_rocprof_names);
        request.processes(&part.catalog).for_each(|process| writer.process(process));
        let threads = (0..).map(ThreadId).zip(&part.catalog.threads);
        threads
            .filter(|(_, thread)| request.cut.has_process(thread.process, &part.catalog))
            .for_each(|(id, _)| writer.thread(id));
        request.read(part, |event| writer.event(event))?;
        request.read_transfers(part, |transfer| writer.message(transfer, &links))?;
        request.counted_kernels(&part.catalog).for_each(|counted| writer.counted(counted));
    }
    trace.sorter.finish()?;
    // The times of the losses are not known, so one packet spans the whole recording.
    let (mut losses, lost) =
        (Stream::create(folder, "losses", 2)?, recording.losses().into_values().fold(0, u64::saturating_add));
    losses.end_packet((0, 0), 0).and_then(|()| losses.end_packet((0, recording.end()), lost))?;
    let metadata =
        trace.classes.metadata(recording.parts[0].catalog.run.start.realtime, request.has_rocprof_names);
    Ok(std::fs::write(folder.join("metadata"), metadata)?)
}

fn context(rank: Option<u32>, pid: u32, tid: u32) -> EventContext {
    let words = [rank.unwrap_or(u32::MAX), pid, tid].map(u32::to_le_bytes);
    std::array::from_fn(|index| words.as_flattened()[index])
}

trait Encode {
    fn u32(&mut self, value: u32);
    fn u64(&mut self, value: u64);
    fn text(&mut self, text: &str);
}

impl Encode for Vec<u8> {
    #[inline]
    fn u32(&mut self, value: u32) {
        self.extend_from_slice(&value.to_le_bytes());
    }

    #[inline]
    fn u64(&mut self, value: u64) {
        self.extend_from_slice(&value.to_le_bytes());
    }

    #[inline]
    fn text(&mut self, text: &str) {
        match text.contains('\0') {
            true => self.extend_from_slice(text.replace('\0', "\u{fffd}").as_bytes()),
            false => self.extend_from_slice(text.as_bytes()),
        }
        self.push(0);
    }
}

struct Trace {
    sorter: Sorter,
    classes: Classes,
}

impl Trace {
    fn put(&mut self, time: u64, class: Class, context: &EventContext, fields: impl FnOnce(&mut Vec<u8>)) {
        let id = self.classes.id(class);
        self.put_known(time, id, context, fields);
    }

    #[inline]
    fn put_known(&mut self, time: u64, id: u32, context: &EventContext, fields: impl FnOnce(&mut Vec<u8>)) {
        self.sorter.put(time, |bytes| {
            bytes.u32(id);
            bytes.extend_from_slice(context);
            fields(bytes);
        });
    }
}

/// Together with the names of its attributes, this decides the event class of a span or a mark.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct ClassKey {
    category: Category,
    is_span: bool,
    is_unfinished: bool,
    is_on_device: bool,
    is_linked: bool,
}

struct PartWriter<'a> {
    trace: &'a mut Trace,
    catalog: &'a Catalog,
    index: u32,
    has_rocprof_names: bool,
    track_contexts: Vec<EventContext>,
    /// For each key, the class that was last used, and the names of that class's attributes.
    class_ids: FxHashMap<ClassKey, (u32, Vec<StringId>)>,
    /// The classes of a sample, a state, a counter and a message.
    fixed_classes: [u32; 4],
    stacks: FxHashSet<StackId>,
}

impl<'a> PartWriter<'a> {
    fn new(trace: &'a mut Trace, catalog: &'a Catalog, index: u32, has_rocprof_names: bool) -> Self {
        let fixed_classes = [
            Class::new("sample", &[("metric", Text), ("weight", U64), ("function", Text), ("stack", U64)]),
            Class::new(
                "thread_state",
                &[("state", Text), ("duration", U64), ("cpu", U32), ("estimated", U8)],
            ),
            Class::new("counter", &[("name", Text), ("unit", Text), ("value", F64)]),
            Class::new(
                "message",
                &[
                    ("direction", Text),
                    ("peer", I32),
                    ("tag", I32),
                    ("bytes", U64),
                    ("call", Text),
                    ("link", U64),
                ],
            ),
        ];
        let fixed_classes = fixed_classes.map(|class| trace.classes.id(class));
        let track_context = |track: &taut_recording::Track| {
            let tid = if let TrackKind::Thread(thread) = track.kind { catalog[thread].tid } else { 0 };
            context(catalog[track.process].rank, catalog[track.process].pid, tid)
        };
        let (track_contexts, (class_ids, stacks)) =
            (catalog.tracks.iter().map(track_context).collect(), Default::default());
        Self { trace, catalog, index, has_rocprof_names, track_contexts, class_ids, fixed_classes, stacks }
    }

    fn process_context(&self, process: ProcessId, tid: u32) -> EventContext {
        context(self.catalog[process].rank, self.catalog[process].pid, tid)
    }

    fn thread_context(&self, thread: ThreadId) -> EventContext {
        self.process_context(self.catalog[thread].process, self.catalog[thread].tid)
    }

    fn process(&mut self, id: ProcessId) {
        let (catalog, process, context) = (self.catalog, &self.catalog[id], self.process_context(id, 0));
        let class = Class::new("process", &[("host", Text), ("command", Text), ("duration", U64)]);
        self.trace.put(process.start, class, &context, |bytes| {
            [&catalog.run.host, catalog.text(process.command)].iter().for_each(|text| bytes.text(text));
            bytes.u64(process.end.unwrap_or(catalog.end()).saturating_sub(process.start));
        });
    }

    fn thread(&mut self, id: ThreadId) {
        let (catalog, thread, context) = (self.catalog, &self.catalog[id], self.thread_context(id));
        self.trace.put(
            thread.start,
            Class::new("thread_life", &[("name", Text), ("duration", U64)]),
            &context,
            |bytes| {
                bytes.text(catalog.text(thread.name));
                bytes.u64(thread.end.unwrap_or(catalog.end()).saturating_sub(thread.start));
            },
        );
    }

    #[inline]
    fn event(&mut self, event: &Event) {
        let (catalog, [_, state_class, counter_class, _]) = (self.catalog, self.fixed_classes);
        match event {
            Event::Span(span) if self.has_rocprof_names && self.as_rocprof(span) => {}
            Event::Span(span) => {
                let length = Some((span.end - span.start, span.depth, span.is_unfinished));
                self.on_track(
                    span.track,
                    (span.name, span.category),
                    span.start,
                    length,
                    span.detail.as_deref(),
                )
            }
            Event::Mark(mark) => {
                self.on_track(mark.track, (mark.name, mark.category), mark.time, None, mark.detail.as_deref())
            }
            Event::Sample(sample) => self.sample(sample),
            Event::State(state) => {
                self.trace.put_known(state.start, state_class, &self.thread_context(state.thread), |bytes| {
                    bytes.text(state.activity.name());
                    bytes.u64(state.end.saturating_sub(state.start));
                    bytes.u32(state.cpu);
                    bytes.push(state.is_estimated.into());
                })
            }
            Event::Counter(counter) => {
                let series = &catalog[counter.series];
                let context =
                    series.process.map_or(context(None, 0, 0), |process| self.process_context(process, 0));
                self.trace.put_known(counter.time, counter_class, &context, |bytes| {
                    [series.name, series.unit].iter().for_each(|&text| bytes.text(&catalog[text]));
                    bytes.u64(counter.value.to_bits());
                });
            }
        }
    }

    #[inline]
    fn on_track(
        &mut self,
        track: TrackId,
        (name, category): (StringId, Category),
        time: u64,
        length: Option<(u64, u32, bool)>,
        detail: Option<&Detail>,
    ) {
        let (catalog, attributes) = (self.catalog, detail.map_or(&[][..], |detail| &detail.attributes));
        let (device, link) =
            (catalog[track].kind.device(), detail.and_then(|detail| detail.link).map(Link::key));
        let is_unfinished = length.is_some_and(|(.., is_unfinished)| is_unfinished);
        let key = ClassKey {
            category,
            is_span: length.is_some(),
            is_unfinished,
            is_on_device: device.is_some(),
            is_linked: link.is_some(),
        };
        let names = || attributes.iter().map(|&(name, _)| name);
        let id = match self.class_ids.get(&key) {
            Some((id, known)) if names().eq(known.iter().copied()) => *id,
            _ => self.define_class(key, names().collect()),
        };
        let stack = attributes.iter().find(|&&(name, _)| &catalog[name] == taut_recording::STACK_ATTRIBUTE);
        let stack =
            stack.and_then(|&(name, number)| Some((name, self.stack(catalog.stack_numbered(number)?))));
        self.trace.put_known(time, id, &self.track_contexts[track.0 as usize], |bytes| {
            bytes.text(&catalog[name]);
            if let Some((duration, depth, _)) = length {
                bytes.u64(duration);
                bytes.u32(depth);
            }
            bytes.extend(is_unfinished.then_some(1));
            if let Some(device) = device {
                bytes.u32(device.0);
                bytes.u32(catalog[track].kind.stream().unwrap_or(0));
            }
            link.into_iter().for_each(|key| bytes.u64(key));
            for &(name, value) in attributes {
                bytes.u64(stack.filter(|&(own, _)| own == name).map_or(value, |(_, id)| id));
            }
        });
    }

    #[cold]
    fn define_class(&mut self, key: ClassKey, attributes: Vec<StringId>) -> u32 {
        let optional = [
            (true, ("name", Text)),
            (key.is_span, ("duration", U64)),
            (key.is_span, ("depth", U32)),
            (key.is_unfinished, ("unfinished", U8)),
            (key.is_on_device, ("device", U32)),
            (key.is_on_device, ("stream", U32)),
            (key.is_linked, ("link", U64)),
        ];
        let present = optional.into_iter().filter_map(|(is_there, field)| is_there.then_some(field));
        let fields: Vec<_> =
            present.chain(attributes.iter().map(|&name| (&self.catalog[name], U64))).collect();
        let name = format!("{}{}", key.category.name(), if key.is_span { "" } else { "_mark" });
        let id = self.trace.classes.id(Class::new(&name, &fields));
        self.class_ids.insert(key, (id, attributes));
        id
    }

    /// The stack's id. A stack is defined at time 0, so that it comes before any event that refers to it.
    fn stack(&mut self, stack: StackId) -> u64 {
        let (catalog, id) = (self.catalog, u64::from(self.index) << 32 | u64::from(stack.0));
        if self.stacks.insert(stack) {
            self.trace.put(
                0,
                Class::new("stack", &[("stack", U64), ("functions", Texts)]),
                &context(None, 0, 0),
                |bytes| {
                    bytes.u64(id);
                    bytes.u32(stacks::frames(stack, catalog).count() as u32);
                    stacks::frames(stack, catalog)
                        .for_each(|(frame, _)| bytes.text(&catalog[frame.function]));
                },
            );
        }
        id
    }

    fn sample(&mut self, sample: &Sample) {
        let (catalog, stack) = (self.catalog, self.stack(sample.stack));
        self.trace.put_known(
            sample.time,
            self.fixed_classes[0],
            &self.thread_context(sample.thread),
            |bytes| {
                bytes.text(&catalog[sample.metric].name);
                bytes.u64(sample.weight);
                bytes.text(
                    catalog
                        .text(stacks::frames(sample.stack, catalog).next().map(|(frame, _)| frame.function)),
                );
                bytes.u64(stack);
            },
        );
    }

    fn message(&mut self, transfer: &Transfer, links: &Links) {
        let Some(message) = crate::export::message::Message::of(transfer, self.index, self.catalog, links)
        else {
            return;
        };
        self.trace.put_known(
            message.time,
            self.fixed_classes[3],
            &self.track_contexts[transfer.call.track.0 as usize],
            |bytes| {
                bytes.text(message.direction());
                bytes.u32(message.peer.unwrap_or(u32::MAX));
                bytes.u32(message.tag as u32);
                bytes.u64(transfer.bytes);
                bytes.text(&self.catalog[transfer.call.name]);
                bytes.u64(message.link.unwrap_or(0));
            },
        );
    }

    fn counted(&mut self, counted: &CountedKernel) {
        if self.has_rocprof_names {
            return self.counted_as_rocprof(counted);
        }
        let (catalog, context) = (self.catalog, self.process_context(counted.process, 0));
        let values = counted.values.iter().map(|&(counter, _)| (&*catalog[counter].name, F64));
        let fields: Vec<_> =
            [("name", Text), ("duration", U64), ("device", U32)].into_iter().chain(values).collect();
        self.trace.put(counted.start, Class::new("gpu_counters", &fields), &context, |bytes| {
            bytes.text(&catalog[counted.kernel]);
            bytes.u64(counted.end - counted.start);
            bytes.u32(counted.device.0);
            counted
                .values
                .iter()
                .for_each(|(counter, parts)| bytes.u64(catalog[*counter].rule.combine(parts).to_bits()));
        });
    }
}
