//! The thread that compresses chunks and appends them, so that a slow disk does not hold up collecting.

use crate::chunk::{self, CHUNK_HEADER_BYTES, Contents, Header, Kind, STATUS_BYTES, Status, VERSION_BYTES};
use crate::definition::Definition;
use crate::excerpt::Trim;
use crate::folder::present_path;
use crate::syncer::Syncer;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::JoinHandle;
use zstd::zstd_safe::{CParameter, ParamSwitch};

/// Time stamps are mostly noise, which higher levels spend time on for little gain.
const COMPRESSION_LEVEL: i32 = 1;
/// Chunks this large come only in a flood of events. They are entropy-coded with hardly any search for
/// repeats, which takes a quarter of the time.
const FLOOD_BYTES: usize = 512 << 10;
const FLOOD_STRIDE: u32 = 1024;
const QUEUED_BATCHES: usize = 4;

pub struct Chunk {
    pub kind: Kind,
    pub bytes: Vec<u8>,
    pub contents: Contents,
}

impl Chunk {
    pub fn definitions(bytes: Vec<u8>) -> Self {
        Self { kind: Kind::Definitions, bytes, contents: Contents::default() }
    }
}

enum Order {
    Append(Vec<Chunk>),
    Trim(Trim),
}

pub struct Sink {
    orders: SyncSender<Order>,
    thread: JoinHandle<Appender>,
}

pub struct Appender {
    file: Arc<File>,
    syncer: Syncer,
    length: u64,
    status: Status,
    compressor: zstd::bulk::Compressor<'static>,
    open_spans_on_disk: u64,
    /// That of the last trim that worked.
    trim_warning: Option<String>,
}

impl Sink {
    /// Writes the file header and `first` at once, so that a place with no room is refused up front.
    pub fn start(file: File, first: Chunk) -> io::Result<Self> {
        let mut appender = Appender::start(file)?;
        appender.append(&[first])?;
        let (orders, queue) = sync_channel(QUEUED_BATCHES);
        let thread = std::thread::Builder::new().name("taut-write".into()).spawn(move || {
            for order in queue {
                match order {
                    Order::Append(batch) if batch.is_empty() => {}
                    Order::Append(batch) => appender.append_or_count(&batch),
                    Order::Trim(trim) => appender.trim(trim),
                }
            }
            appender
        })?;
        Ok(Self { orders, thread })
    }

    /// The chunks of a batch reach the file together or not at all.
    pub fn send(&self, batch: Vec<Chunk>) {
        self.order(Order::Append(batch));
    }

    pub fn trim(&self, trim: Trim) {
        self.order(Order::Trim(trim));
    }

    fn order(&self, order: Order) {
        self.orders.send(order).expect("the writing thread runs until the sink is finished");
    }

    /// The last of these empty batches fits the queue only once the thread has taken the first.
    pub fn wait_until_written(&self) {
        (0..=QUEUED_BATCHES).for_each(|_| self.send(Vec::new()));
    }

    pub fn finish(self) -> io::Result<()> {
        drop(self.orders);
        let mut appender = self.thread.join().expect("the writing thread does not panic");
        if let Some(warning) = appender.trim_warning.take().filter(|_| appender.status.write_error.is_none())
        {
            appender.warn(warning);
        }
        appender.status.final_length = Some(appender.length);
        let written = appender.write_status();
        // A sync that is under way keeps the file open.
        let _ = appender.file.unlock();
        written
    }
}

impl Appender {
    pub fn start(file: File) -> io::Result<Self> {
        // Tells readers that the recording is still growing. Not every file system has locks.
        let _ = file.try_lock();
        let compressor = zstd::bulk::Compressor::new(COMPRESSION_LEVEL)?;
        let file = Arc::new(file);
        let mut appender = Self {
            syncer: Syncer::start(Arc::clone(&file))?,
            file,
            length: 0,
            status: Status::default(),
            compressor,
            open_spans_on_disk: 0,
            trim_warning: None,
        };
        appender
            .write(&[&chunk::version_block()[..], &chunk::seal::<STATUS_BYTES>(&appender.status)].concat())?;
        Ok(appender)
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.syncer.check()?;
        self.file.write_all(bytes)?;
        self.length += bytes.len() as u64;
        self.syncer.note_write();
        Ok(())
    }

    /// After a failed write, the file holds the last that is known, and is left alone. So is one that was deleted.
    fn trim(&mut self, trim: Trim) {
        let Some(path) = present_path(&self.file).filter(|_| self.status.write_error.is_none()) else {
            return;
        };
        match trim.apply(&path) {
            Ok(trimmed) => {
                *self = Self {
                    open_spans_on_disk: self.open_spans_on_disk,
                    trim_warning: trim.warning,
                    ..trimmed
                }
            }
            Err(error) => self.warn(format!("the start of the run could not be cut off: {error}")),
        }
    }

    fn warn(&mut self, text: String) {
        let mut bytes = Vec::new();
        Definition::Warning(text).encode(&mut bytes);
        let _ = self.append(&[Chunk::definitions(bytes)]).inspect_err(|error| self.give_up(error));
    }

    /// Later chunks would refer to definitions that are missing, so none is tried.
    fn give_up(&mut self, error: &io::Error) {
        self.status.write_error = Some(error.raw_os_error().unwrap_or_default());
        let _ = self.file.set_len(self.length);
    }

    pub fn append(&mut self, batch: &[Chunk]) -> io::Result<()> {
        let mut bytes = Vec::new();
        for chunk in batch.iter().filter(|chunk| !chunk.bytes.is_empty()) {
            let is_flood = chunk.kind == Kind::Transfers
                || chunk.kind == Kind::TalliedSpans
                    && chunk.bytes.len() >= FLOOD_BYTES
                    && chunk.contents.counts.spans > chunk.bytes.len() as u64 / 12;
            self.compressor.set_parameter(CParameter::TargetLength(if is_flood {
                FLOOD_STRIDE
            } else {
                0
            }))?;
            self.compressor.set_parameter(CParameter::LiteralCompressionMode(ParamSwitch::Enable))?;
            let stored = self.compressor.compress(&chunk.bytes)?;
            let header = Header {
                kind: chunk.kind,
                stored_bytes: stored.len() as u32,
                plain_bytes: chunk.bytes.len() as u32,
                checksum: crc32fast::hash(&stored),
                contents: chunk.contents,
            };
            bytes.extend(chunk::seal::<CHUNK_HEADER_BYTES>(&header));
            bytes.extend(stored);
        }
        self.write(&bytes)
    }

    fn append_or_count(&mut self, batch: &[Chunk]) {
        let counts = |kind| batch.iter().find(|chunk| chunk.kind == kind).map(|chunk| chunk.contents.counts);
        if self.status.write_error.is_none() {
            let Err(error) = self.append(batch) else {
                self.open_spans_on_disk = counts(Kind::OpenSpans).unwrap_or_default().spans;
                return;
            };
            self.give_up(&error);
        }
        let mut lost = counts(Kind::Events).unwrap_or_default();
        lost.spans += counts(Kind::TalliedSpans).unwrap_or_default().spans;
        let transfers = batch.iter().filter(|chunk| chunk.kind == Kind::Transfers);
        lost.others += transfers.map(|chunk| chunk.contents.counts.others).sum::<u64>();
        // Readers see those that were open as unfinished, so they are not lost as well.
        let kept = lost.spans.min(self.open_spans_on_disk);
        self.open_spans_on_disk -= kept;
        self.status.unwritten.spans += lost.spans - kept;
        self.status.unwritten.others += lost.others;
        let _ = self.write_status();
    }

    fn write_status(&self) -> io::Result<()> {
        self.file.write_all_at(&chunk::seal::<STATUS_BYTES>(&self.status), VERSION_BYTES as u64)
    }
}
