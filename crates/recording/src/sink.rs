//! The thread that compresses chunks and appends them, so that a slow disk does not hold up collecting.

use crate::chunk::{self, CHUNK_HEADER_BYTES, Contents, Header, Kind, STATUS_BYTES, Status, VERSION_BYTES};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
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

pub struct Sink {
    batches: SyncSender<Vec<Chunk>>,
    thread: JoinHandle<Appender>,
}

struct Appender {
    file: File,
    length: u64,
    status: Status,
    compressor: zstd::bulk::Compressor<'static>,
    open_spans_on_disk: u64,
}

impl Sink {
    /// Writes the file header and `first` at once, so that a place with no room is refused up front.
    pub fn start(mut file: File, first: Chunk) -> io::Result<Self> {
        // Tells readers that the recording is still growing. Not every file system has locks.
        let _ = file.try_lock();
        file.write_all(
            &[&chunk::version_block()[..], &chunk::seal::<STATUS_BYTES>(&Status::default())].concat(),
        )?;
        let mut appender = Appender {
            file,
            length: chunk::FILE_HEADER_BYTES as u64,
            status: Status::default(),
            compressor: zstd::bulk::Compressor::new(COMPRESSION_LEVEL)?,
            open_spans_on_disk: 0,
        };
        appender.append(&[first])?;
        let (batches, queue) = sync_channel::<Vec<Chunk>>(QUEUED_BATCHES);
        let thread = std::thread::Builder::new().name("taut-write".into()).spawn(move || {
            queue
                .into_iter()
                .filter(|batch| !batch.is_empty())
                .for_each(|batch| appender.append_or_count(&batch));
            appender
        })?;
        Ok(Self { batches, thread })
    }

    /// The chunks of a batch reach the file together or not at all.
    pub fn send(&self, batch: Vec<Chunk>) {
        self.batches.send(batch).expect("the writing thread runs until the sink is finished");
    }

    /// The last of these empty batches fits the queue only once the thread has taken the first.
    pub fn wait_until_written(&self) {
        (0..=QUEUED_BATCHES).for_each(|_| self.send(Vec::new()));
    }

    pub fn finish(self) -> io::Result<()> {
        drop(self.batches);
        let mut appender = self.thread.join().expect("the writing thread does not panic");
        appender.status.final_length = Some(appender.length);
        appender.write_status()
    }
}

impl Appender {
    fn append(&mut self, batch: &[Chunk]) -> io::Result<()> {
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
        self.file.write_all(&bytes)?;
        self.length += bytes.len() as u64;
        Ok(())
    }

    fn append_or_count(&mut self, batch: &[Chunk]) {
        let counts = |kind| batch.iter().find(|chunk| chunk.kind == kind).map(|chunk| chunk.contents.counts);
        if self.status.write_error.is_none() {
            let Err(error) = self.append(batch) else {
                self.open_spans_on_disk = counts(Kind::OpenSpans).unwrap_or_default().spans;
                return;
            };
            // Later chunks would refer to definitions that are missing, so none is tried.
            self.status.write_error = Some(error.raw_os_error().unwrap_or_default());
            let _ = self.file.set_len(self.length);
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
