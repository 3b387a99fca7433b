//! Appending chunks to a part's file, which stays readable if a write fails.

use super::syncer::Syncer;
use crate::folder::present_path;
use crate::format::chunk::{self, Chunk, ChunkKind, Counts, STATUS_BYTES, Status, VERSION_BYTES};
use crate::model::Definition;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

pub struct Appender {
    file: Arc<File>,
    syncer: Syncer,
    length: u64,
    status: Status,
    open_spans_on_disk: u64,
}

impl Appender {
    pub fn start(file: File) -> io::Result<Self> {
        // Tells readers that the recording is still growing. Not every file system has locks.
        let _ = file.try_lock();
        let file = Arc::new(file);
        let mut appender = Self {
            syncer: Syncer::start(Arc::clone(&file))?,
            file,
            length: 0,
            status: Status::default(),
            open_spans_on_disk: 0,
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

    /// Where the file is now. None if it was deleted, or if a write failed, after which it must be left alone.
    pub fn path_if_sound(&self) -> Option<PathBuf> {
        present_path(&self.file).filter(|_| self.status.write_error.is_none())
    }

    /// Goes on in a file that has taken the place of this one.
    pub fn continue_in(&mut self, other: Self) {
        *self = Self { open_spans_on_disk: self.open_spans_on_disk, ..other };
    }

    /// Marks the part as whole.
    pub fn finish(mut self) -> io::Result<()> {
        self.status.final_length = Some(self.length);
        let written = self.write_status();
        // A sync that is under way keeps the file open.
        let _ = self.file.unlock();
        written
    }

    pub fn warn(&mut self, text: String) {
        if self.status.write_error.is_some() {
            return;
        }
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
            match &chunk.stored {
                Some(stored) => bytes.extend(stored),
                None => bytes.extend(chunk.to_stored()?),
            }
        }
        self.write(&bytes)
    }

    /// Once a write has failed, it only counts the events that are lost.
    pub fn append_or_count(&mut self, batch: &[Chunk]) {
        let counts = |kinds: &[ChunkKind]| {
            let chunks = batch.iter().filter(|chunk| kinds.contains(&chunk.kind));
            chunks.fold(Counts::default(), |sum, chunk| Counts {
                spans: sum.spans + chunk.contents.counts.spans,
                others: sum.others + chunk.contents.counts.others,
            })
        };
        if self.status.write_error.is_none() {
            let Err(error) = self.append(batch) else {
                self.open_spans_on_disk = counts(&[ChunkKind::OpenSpans]).spans;
                return;
            };
            self.give_up(&error);
        }
        let lost = counts(&[ChunkKind::Events, ChunkKind::TalliedSpans, ChunkKind::Transfers]);
        // Readers see the spans that were open as unfinished, so they are not lost as well.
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
