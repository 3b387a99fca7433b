//! A recording as rows of tables, for SQLite and Parquet.

mod memory;
pub mod parquet;
mod schema;
pub mod sqlite;

use crate::export::message::Message;
use crate::export::{Error, Request, stacks};
use rustc_hash::{FxHashMap, FxHashSet};
pub use schema::TABLES;
use schema::TableId;
use taut_analysis::job::Links;
use taut_analysis::numbering::Numbering;
use taut_recording::{
    BYTES_ATTRIBUTE, Catalog, Category, Detail, Event, Frame, Link, ProcessId, STACK_ATTRIBUTE, StackId,
    StringId, ThreadId, TrackId,
};

/// A `Name` lives as long as the recording, so a sink can intern it. A `Text` lives only for its row.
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
    fn row(&mut self, table: TableId, rank: Option<u32>, cells: &[Cell<'a, '_>]) -> Result<(), Error>;
}

/// Interns names. Most names are found by their address, without hashing their text.
#[derive(Default)]
struct Names<'a> {
    all: Numbering<&'a str>,
    by_address: FxHashMap<(usize, usize), u32>,
}

impl<'a> Names<'a> {
    const MAX_ADDRESSES: usize = 1 << 16;

    #[inline]
    fn number(&mut self, name: &'a str) -> u32 {
        if self.by_address.len() == Self::MAX_ADDRESSES {
            self.by_address.clear();
        }
        *self
            .by_address
            .entry((name.as_ptr() as usize, name.len()))
            .or_insert_with(|| self.all.number(name) as u32)
    }
}

fn integer<'a, 'b>(number: impl Into<u64>) -> Cell<'a, 'b> {
    Cell::Integer(number.into() as i64)
}

fn nullable<'a, 'b>(number: Option<impl Into<u64>>) -> Cell<'a, 'b> {
    number.map_or(Cell::Null, integer)
}

/// Only the tables that are `wanted` get rows.
fn fill<'a>(
    request: &Request<'a>,
    wanted: [bool; TABLES.len()],
    sink: &mut impl Sink<'a>,
) -> Result<(), Error> {
    let wants = |kinds: &[TableId]| kinds.iter().any(|&kind| wanted[kind as usize]);
    let links = wants(&[TableId::Messages]).then(|| Links::of(request.recording));
    request.needs_timeline()?;
    let usage =
        wants(&[TableId::Memory, TableId::Frames]).then(|| request.memory()).transpose()?.unwrap_or_default();
    request.caveats().iter().try_for_each(|note| sink.row(TableId::Notes, None, &[Text(note)]))?;
    for (index, part) in request.parts() {
        let catalog = &part.catalog;
        let span_names = catalog.calls.iter().map(|call| (call.name, call.category)).collect();
        let mut rows = Rows {
            catalog,
            index,
            wanted,
            sink: &mut *sink,
            stacks: FxHashSet::default(),
            span_names,
            result: Ok(()),
        };
        rows.processes_and_threads(request);
        rows.layers();
        rows.memory(&usage, request.recording);
        if wants(&[
            TableId::Spans,
            TableId::Marks,
            TableId::Samples,
            TableId::Frames,
            TableId::States,
            TableId::Counters,
        ]) {
            request.read(part, |event| rows.event(event))?;
        }
        if let Some(links) = &links {
            request.read_transfers(part, |transfer| {
                let Some(message) = Message::of(transfer, index, catalog, links) else { return };
                let RowOwner { rank, pid, tid, upid, utid } = rows.of_track(transfer.call.track);
                let (tag, call) =
                    (nullable(u32::try_from(message.tag).ok()), Name(&catalog[transfer.call.name]));
                let (direction, time) = (Name(message.direction()), integer(message.time));
                rows.put(
                    TableId::Messages,
                    rank,
                    &[
                        pid,
                        tid,
                        direction,
                        nullable(message.peer),
                        tag,
                        integer(transfer.bytes),
                        call,
                        time,
                        nullable(message.link),
                        upid,
                        utid,
                    ],
                );
            })?;
        }
        for counted in request.counted_kernels(catalog) {
            let (RowOwner { rank, pid, upid, .. }, device, kernel) =
                (rows.of_process(counted.process), integer(counted.device.0), Name(&catalog[counted.kernel]));
            for (counter, parts) in counted.values.iter().map(|(counter, parts)| (&catalog[*counter], parts))
            {
                let (start, duration, value) = (
                    integer(counted.start),
                    integer(counted.end - counted.start),
                    Real(counter.rule.combine(parts)),
                );
                rows.put(
                    TableId::GpuCounters,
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
struct RowOwner<'a> {
    rank: Option<u32>,
    pid: Cell<'a, 'a>,
    tid: Cell<'a, 'a>,
    upid: Cell<'a, 'a>,
    utid: Cell<'a, 'a>,
}

impl RowOwner<'_> {
    const HOST: Self =
        Self { rank: None, pid: Cell::Null, tid: Cell::Null, upid: Cell::Null, utid: Cell::Null };
}

struct Rows<'a, 'b, S> {
    catalog: &'a Catalog,
    index: u32,
    wanted: [bool; TABLES.len()],
    sink: &'b mut S,
    /// The stacks that have been written. Each rank gets the frames of its own samples.
    stacks: FxHashSet<(Option<u32>, StackId)>,
    span_names: FxHashSet<(StringId, Category)>,
    result: Result<(), Error>,
}

impl<'a, S: Sink<'a>> Rows<'a, '_, S> {
    #[inline]
    fn put(&mut self, table: TableId, rank: Option<u32>, cells: &[Cell<'a, '_>]) {
        if self.wanted[table as usize] && self.result.is_ok() {
            self.result = self.sink.row(table, rank, cells);
        }
    }

    /// Makes a number that is unique within the part unique in the whole recording.
    fn key(&self, number: u32) -> u64 {
        u64::from(self.index) << 32 | u64::from(number)
    }

    fn of_process(&self, process: ProcessId) -> RowOwner<'a> {
        let (rank, pid) = (self.catalog[process].rank, integer(self.catalog[process].pid));
        RowOwner { rank, pid, upid: integer(self.key(process.0)), ..RowOwner::HOST }
    }

    fn of_thread(&self, thread: ThreadId) -> RowOwner<'a> {
        let (tid, utid) = (integer(self.catalog[thread].tid), integer(self.key(thread.0)));
        RowOwner { tid, utid, ..self.of_process(self.catalog[thread].process) }
    }

    fn of_track(&self, track: TrackId) -> RowOwner<'a> {
        let track = &self.catalog[track];
        track.kind.thread().map_or_else(|| self.of_process(track.process), |thread| self.of_thread(thread))
    }

    fn processes_and_threads(&mut self, request: &Request) {
        let catalog = self.catalog;
        for id in request.processes(catalog) {
            let (process, RowOwner { rank, pid, upid, .. }) = (&catalog[id], self.of_process(id));
            let (host, command) = (Name(&catalog.run.host), Text(catalog.text(process.command)));
            self.put(
                TableId::Processes,
                rank,
                &[pid, host, command, integer(process.start), nullable(process.end), upid],
            );
        }
        let threads = (0..).map(ThreadId).zip(&catalog.threads);
        for (id, thread) in threads.filter(|(_, thread)| request.cut.has_process(thread.process, catalog)) {
            let (RowOwner { rank, pid, tid, upid, utid }, name) =
                (self.of_thread(id), Text(catalog.text(thread.name)));
            self.put(
                TableId::Threads,
                rank,
                &[pid, tid, name, integer(thread.start), nullable(thread.end), upid, utid],
            );
        }
    }

    fn frame_cells(&self, (frame, module): (&'a Frame, &'a str)) -> [Cell<'a, 'a>; 4] {
        let (catalog, line) = (self.catalog, nullable(Some(frame.line).filter(|&line| line > 0)));
        [
            Name(&catalog[frame.function]),
            Name(module),
            frame.file.map_or(Cell::Null, |file| Name(&catalog[file])),
            line,
        ]
    }

    fn stack(&mut self, rank: Option<u32>, stack: StackId) -> u64 {
        let id = self.key(stack.0);
        if self.wanted[TableId::Frames as usize] && self.stacks.insert((rank, stack)) {
            for (depth, frame) in (0u32..).zip(stacks::frames(stack, self.catalog)) {
                let [function, module, file, line] = self.frame_cells(frame);
                self.put(TableId::Frames, rank, &[integer(id), integer(depth), function, module, file, line]);
            }
        }
        id
    }

    /// The innermost operator and layer that GPU work was launched in.
    fn launchers(&self, detail: Option<&Detail>) -> [Cell<'a, 'a>; 2] {
        let Some(Link::Effect { scope: Some(scope), .. }) = detail.and_then(|detail| detail.link) else {
            return [Cell::Null; 2];
        };
        [Category::Operator, Category::Layer].map(|category| {
            let found = self.catalog.regions(scope).find(|&name| self.span_names.contains(&(name, category)));
            found.map_or(Cell::Null, |name| Name(&self.catalog[name]))
        })
    }

    fn layers(&mut self) {
        for layer in &self.catalog.layers {
            let cells = [layer.name, layer.class, layer.model].map(|text| Text(&self.catalog[text]));
            self.put(TableId::Layers, self.catalog.own_rank, &cells);
        }
    }

    /// An event's bytes, its link, and its attributes as JSON.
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
        let bytes = nullable(all.get(BYTES_ATTRIBUTE).and_then(serde_json::Value::as_u64));
        (
            bytes,
            nullable(detail.link.map(Link::key)),
            (!all.is_empty()).then(|| serde_json::Value::Object(all).to_string()),
        )
    }

    #[inline]
    fn event(&mut self, event: &Event) {
        let catalog = self.catalog;
        match event {
            Event::Span(span) if self.wanted[TableId::Spans as usize] => {
                let (RowOwner { rank, pid, tid, upid, utid }, kind) =
                    (self.of_track(span.track), catalog[span.track].kind);
                let (bytes, link, attributes) = self.details(rank, span.detail.as_deref());
                let (device, stream) =
                    (nullable(kind.device().map(|device| device.0)), nullable(kind.stream()));
                let (name, category, attributes) = (
                    Name(&catalog[span.name]),
                    Name(span.category.name()),
                    attributes.as_deref().map_or(Cell::Null, Text),
                );
                let [operator, layer] = self.launchers(span.detail.as_deref());
                let [start, duration, depth, unfinished] =
                    [span.start, span.end - span.start, span.depth.into(), span.is_unfinished.into()]
                        .map(integer);
                self.put(
                    TableId::Spans,
                    rank,
                    &[
                        pid, tid, device, stream, name, category, start, duration, depth, unfinished, bytes,
                        link, attributes, upid, utid, operator, layer,
                    ],
                );
            }
            Event::Span(_) => {}
            Event::Mark(mark) => {
                let RowOwner { rank, pid, tid, upid, utid } = self.of_track(mark.track);
                let (_, link, attributes) = self.details(rank, mark.detail.as_deref());
                let (name, category, attributes) = (
                    Name(&catalog[mark.name]),
                    Name(mark.category.name()),
                    attributes.as_deref().map_or(Cell::Null, Text),
                );
                self.put(
                    TableId::Marks,
                    rank,
                    &[pid, tid, name, category, integer(mark.time), link, attributes, upid, utid],
                );
            }
            Event::Sample(sample) => {
                let (RowOwner { rank, pid, tid, upid, utid }, metric) =
                    (self.of_thread(sample.thread), Name(&catalog[sample.metric].name));
                let [function, module, file, line] = stacks::frames(sample.stack, catalog)
                    .next()
                    .map_or([Cell::Null; 4], |leaf| self.frame_cells(leaf));
                let stack = integer(self.stack(rank, sample.stack));
                self.put(
                    TableId::Samples,
                    rank,
                    &[
                        pid,
                        tid,
                        integer(sample.time),
                        metric,
                        integer(sample.weight),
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
                let (RowOwner { rank, pid, tid, upid, utid }, duration) =
                    (self.of_thread(state.thread), integer(state.end.saturating_sub(state.start)));
                let cpu = nullable(
                    (state.activity == taut_recording::Activity::Running && !state.is_estimated)
                        .then_some(state.cpu),
                );
                self.put(
                    TableId::States,
                    rank,
                    &[pid, tid, Name(state.activity.name()), integer(state.start), duration, cpu, upid, utid],
                );
            }
            Event::Counter(counter) => {
                let series = &catalog[counter.series];
                let RowOwner { rank, pid, upid, .. } =
                    series.process.map_or(RowOwner::HOST, |process| self.of_process(process));
                let [host, name, unit] =
                    [&catalog.run.host, &catalog[series.name], &catalog[series.unit]].map(Name);
                self.put(
                    TableId::Counters,
                    rank,
                    &[pid, host, name, unit, integer(counter.time), Real(counter.value), upid],
                );
            }
        }
    }
}
