//! A recording as rows.

pub mod parquet;
mod schema;
pub mod sqlite;

use crate::message::Message;
use crate::{Error, Request, stacks};
use rustc_hash::{FxHashMap, FxHashSet};
use schema::Kind;
pub use schema::TABLES;
use taut_analysis::Links;
use taut_recording::{
    BYTES_ATTRIBUTE, Catalog, Detail, Event, Frame, Link, ProcessId, STACK_ATTRIBUTE, StackId, ThreadId,
    TrackId,
};

/// A name lives as long as the recording.
#[derive(Clone, Copy)]
enum Cell<'a, 'b> {
    Null,
    Integer(i64),
    Real(f64),
    Text(&'b str),
    Name(&'a str),
}

use Cell::{Name, Real, Text};

trait Sink<'a> {
    fn row(&mut self, table: Kind, rank: Option<u32>, cells: &[Cell<'a, '_>]) -> Result<(), Error>;
}

/// Numbers names, and knows most by their address.
#[derive(Default)]
struct Names<'a> {
    all: Vec<&'a str>,
    by_address: FxHashMap<(usize, usize), u32>,
    by_text: FxHashMap<&'a str, u32>,
}

impl<'a> Names<'a> {
    #[inline]
    fn number(&mut self, name: &'a str) -> u32 {
        *self.by_address.entry((name.as_ptr() as usize, name.len())).or_insert_with(|| {
            *self.by_text.entry(name).or_insert_with(|| {
                self.all.push(name);
                self.all.len() as u32 - 1
            })
        })
    }
}

fn whole<'a, 'b>(number: impl Into<u64>) -> Cell<'a, 'b> {
    Cell::Integer(number.into() as i64)
}

fn maybe<'a, 'b>(number: Option<impl Into<u64>>) -> Cell<'a, 'b> {
    number.map_or(Cell::Null, whole)
}

/// Only the tables that are `wanted` get rows.
fn fill<'a>(
    request: &Request<'a>,
    wanted: [bool; TABLES.len()],
    sink: &mut impl Sink<'a>,
) -> Result<(), Error> {
    let wants = |kinds: &[Kind]| kinds.iter().any(|&kind| wanted[kind as usize]);
    let links = wants(&[Kind::Messages]).then(|| Links::of(request.recording));
    request.needs_timeline()?;
    request.caveats().iter().try_for_each(|note| sink.row(Kind::Notes, None, &[Text(note)]))?;
    for (index, part) in request.parts() {
        let catalog = &part.catalog;
        let mut rows =
            Rows { catalog, index, wanted, sink: &mut *sink, stacks: FxHashSet::default(), result: Ok(()) };
        rows.tasks(request);
        if wants(&[Kind::Spans, Kind::Marks, Kind::Samples, Kind::Frames, Kind::States, Kind::Counters]) {
            request.read(part, |event| rows.take(event))?;
        }
        if let Some(links) = &links {
            request.read_transfers(part, |transfer| {
                let Some(message) = Message::of(transfer, index, catalog, links) else { return };
                let Owner { rank, pid, tid, upid, utid } = rows.of_track(transfer.call.track);
                let (tag, call) =
                    (maybe(u32::try_from(message.tag).ok()), Name(&catalog[transfer.call.name]));
                let (direction, time) = (Name(message.direction()), whole(message.time));
                rows.put(
                    Kind::Messages,
                    rank,
                    &[
                        pid,
                        tid,
                        direction,
                        maybe(message.peer),
                        tag,
                        whole(transfer.bytes),
                        call,
                        time,
                        maybe(message.link),
                        upid,
                        utid,
                    ],
                );
            })?;
        }
        for counted in request.counted_kernels(catalog) {
            let (Owner { rank, pid, upid, .. }, device, kernel) =
                (rows.of_process(counted.process), whole(counted.device.0), Name(&catalog[counted.kernel]));
            for (counter, parts) in counted.values.iter().map(|(counter, parts)| (&catalog[*counter], parts))
            {
                let (start, duration, value) = (
                    whole(counted.start),
                    whole(counted.end - counted.start),
                    Real(counter.rule.combine(parts)),
                );
                rows.put(
                    Kind::GpuCounters,
                    rank,
                    &[
                        pid,
                        device,
                        kernel,
                        start,
                        duration,
                        Name(&counter.name),
                        Name(&counter.unit),
                        value,
                        upid,
                    ],
                );
            }
        }
        rows.result?;
    }
    Ok(())
}

/// The process and the thread that a row belongs to.
struct Owner<'a> {
    rank: Option<u32>,
    pid: Cell<'a, 'a>,
    tid: Cell<'a, 'a>,
    upid: Cell<'a, 'a>,
    utid: Cell<'a, 'a>,
}

impl Owner<'_> {
    const HOST: Self =
        Self { rank: None, pid: Cell::Null, tid: Cell::Null, upid: Cell::Null, utid: Cell::Null };
}

struct Rows<'a, 'b, S> {
    catalog: &'a Catalog,
    index: u32,
    wanted: [bool; TABLES.len()],
    sink: &'b mut S,
    /// Each rank has the frames of its own samples.
    stacks: FxHashSet<(Option<u32>, StackId)>,
    result: Result<(), Error>,
}

impl<'a, S: Sink<'a>> Rows<'a, '_, S> {
    #[inline]
    fn put(&mut self, table: Kind, rank: Option<u32>, cells: &[Cell<'a, '_>]) {
        if self.wanted[table as usize] && self.result.is_ok() {
            self.result = self.sink.row(table, rank, cells);
        }
    }

    /// Unique in the whole recording, unlike the number within its part.
    fn key(&self, number: u32) -> u64 {
        u64::from(self.index) << 32 | u64::from(number)
    }

    fn of_process(&self, process: ProcessId) -> Owner<'a> {
        let (rank, pid) = (self.catalog[process].rank, whole(self.catalog[process].pid));
        Owner { rank, pid, upid: whole(self.key(process.0)), ..Owner::HOST }
    }

    fn of_thread(&self, thread: ThreadId) -> Owner<'a> {
        let (tid, utid) = (whole(self.catalog[thread].tid), whole(self.key(thread.0)));
        Owner { tid, utid, ..self.of_process(self.catalog[thread].process) }
    }

    fn of_track(&self, track: TrackId) -> Owner<'a> {
        let track = &self.catalog[track];
        track.kind.thread().map_or_else(|| self.of_process(track.process), |thread| self.of_thread(thread))
    }

    fn tasks(&mut self, request: &Request) {
        let catalog = self.catalog;
        for id in request.processes(catalog) {
            let (process, Owner { rank, pid, upid, .. }) = (&catalog[id], self.of_process(id));
            let (host, command) = (Name(&catalog.run.host), Text(catalog.text(process.command)));
            self.put(
                Kind::Processes,
                rank,
                &[pid, host, command, whole(process.start), maybe(process.end), upid],
            );
        }
        let threads = (0..).map(ThreadId).zip(&catalog.threads);
        for (id, thread) in threads.filter(|(_, thread)| request.cut.has_process(thread.process, catalog)) {
            let (Owner { rank, pid, tid, upid, utid }, name) =
                (self.of_thread(id), Text(catalog.text(thread.name)));
            self.put(
                Kind::Threads,
                rank,
                &[pid, tid, name, whole(thread.start), maybe(thread.end), upid, utid],
            );
        }
    }

    fn place(&self, (frame, module): (&'a Frame, &'a str)) -> [Cell<'a, 'a>; 4] {
        let (catalog, line) = (self.catalog, maybe(Some(frame.line).filter(|&line| line > 0)));
        [
            Name(&catalog[frame.function]),
            Name(module),
            frame.file.map_or(Cell::Null, |file| Name(&catalog[file])),
            line,
        ]
    }

    fn stack(&mut self, rank: Option<u32>, stack: StackId) -> u64 {
        let id = self.key(stack.0);
        if self.wanted[Kind::Frames as usize] && self.stacks.insert((rank, stack)) {
            for (depth, frame) in (0u32..).zip(stacks::frames(stack, self.catalog)) {
                let [function, module, file, line] = self.place(frame);
                self.put(Kind::Frames, rank, &[whole(id), whole(depth), function, module, file, line]);
            }
        }
        id
    }

    /// Its bytes, its link, and the attributes as JSON.
    fn details(
        &mut self,
        rank: Option<u32>,
        detail: Option<&Detail>,
    ) -> (Cell<'a, 'a>, Cell<'a, 'a>, Option<String>) {
        let (catalog, Some(detail)) = (self.catalog, detail) else { return (Cell::Null, Cell::Null, None) };
        let mut all = serde_json::Map::new();
        for (name, value) in detail.attributes.iter().map(|&(name, value)| (&catalog[name], value)) {
            let stack = catalog.stack_numbered(value).filter(|_| name == STACK_ATTRIBUTE);
            all.insert(name.into(), stack.map_or(value, |stack| self.stack(rank, stack)).into());
        }
        let bytes = maybe(all.get(BYTES_ATTRIBUTE).and_then(serde_json::Value::as_u64));
        (
            bytes,
            maybe(detail.link.map(Link::key)),
            (!all.is_empty()).then(|| serde_json::Value::Object(all).to_string()),
        )
    }

    #[inline]
    fn take(&mut self, event: &Event) {
        let catalog = self.catalog;
        match event {
            Event::Span(span) if self.wanted[Kind::Spans as usize] => {
                let (Owner { rank, pid, tid, upid, utid }, kind) =
                    (self.of_track(span.track), catalog[span.track].kind);
                let (bytes, link, attributes) = self.details(rank, span.detail.as_deref());
                let (device, stream) = (maybe(kind.device().map(|device| device.0)), maybe(kind.stream()));
                let (name, category, attributes) = (
                    Name(&catalog[span.name]),
                    Name(span.category.name()),
                    attributes.as_deref().map_or(Cell::Null, Text),
                );
                let [start, duration, depth, unfinished] =
                    [span.start, span.end - span.start, span.depth.into(), span.is_unfinished.into()]
                        .map(whole);
                self.put(
                    Kind::Spans,
                    rank,
                    &[
                        pid, tid, device, stream, name, category, start, duration, depth, unfinished, bytes,
                        link, attributes, upid, utid,
                    ],
                );
            }
            Event::Span(_) => {}
            Event::Mark(mark) => {
                let Owner { rank, pid, tid, upid, utid } = self.of_track(mark.track);
                let (_, link, attributes) = self.details(rank, mark.detail.as_deref());
                let (name, category, attributes) = (
                    Name(&catalog[mark.name]),
                    Name(mark.category.name()),
                    attributes.as_deref().map_or(Cell::Null, Text),
                );
                self.put(
                    Kind::Marks,
                    rank,
                    &[pid, tid, name, category, whole(mark.time), link, attributes, upid, utid],
                );
            }
            Event::Sample(sample) => {
                let (Owner { rank, pid, tid, upid, utid }, metric) =
                    (self.of_thread(sample.thread), Name(&catalog[sample.metric].name));
                let [function, module, file, line] = stacks::frames(sample.stack, catalog)
                    .next()
                    .map_or([Cell::Null; 4], |leaf| self.place(leaf));
                let stack = whole(self.stack(rank, sample.stack));
                self.put(
                    Kind::Samples,
                    rank,
                    &[
                        pid,
                        tid,
                        whole(sample.time),
                        metric,
                        whole(sample.weight),
                        function,
                        module,
                        file,
                        line,
                        stack,
                        upid,
                        utid,
                    ],
                );
            }
            Event::State(state) => {
                let (Owner { rank, pid, tid, upid, utid }, duration) =
                    (self.of_thread(state.thread), whole(state.end.saturating_sub(state.start)));
                let cpu = maybe(
                    (state.activity == taut_recording::Activity::Running && !state.is_estimated)
                        .then_some(state.cpu),
                );
                self.put(
                    Kind::States,
                    rank,
                    &[pid, tid, Name(state.activity.name()), whole(state.start), duration, cpu, upid, utid],
                );
            }
            Event::Counter(counter) => {
                let series = &catalog[counter.series];
                let Owner { rank, pid, upid, .. } =
                    series.process.map_or(Owner::HOST, |process| self.of_process(process));
                let [host, name, unit] =
                    [&catalog.run.host, &catalog[series.name], &catalog[series.unit]].map(Name);
                self.put(
                    Kind::Counters,
                    rank,
                    &[pid, host, name, unit, whole(counter.time), Real(counter.value), upid],
                );
            }
        }
    }
}
