//! Reading one part: whole, cut off, damaged or still growing.

use super::catalog::Catalog;
use super::excerpt;
use crate::error::Error;
use crate::folder::liveness;
use crate::format::chunk::{ChunkKind, Extent, FILE_HEADER_BYTES, Header};
use crate::format::chunk_reader::{ChunkReader, LocatedChunk};
use crate::format::events::{ChunkDecoder, blank_event};
use crate::format::part_header::PartHeader;
use crate::format::{memory, sync_calls};
use crate::model::{Clock, Definition, Event, MemorySnapshot, SyncCall};
use std::fs::File;
use std::io;
use std::path::PathBuf;

/// More than a device's clock can be moved by, so that no chunk is skipped that holds a wanted event.
const SKIP_MARGIN_NS: u64 = 100_000_000;

/// Told how many more bytes of events have been dealt with, out of [`crate::Recording::event_bytes`].
pub type Progress<'a> = &'a dyn Fn(u64);

/// A stretch of the recording, in nanoseconds since it began.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub from: u64,
    pub to: u64,
}

impl Default for Window {
    fn default() -> Self {
        Self { from: 0, to: u64::MAX }
    }
}

impl Window {
    /// The part of an interval that lies inside, if they meet.
    #[inline]
    pub fn clip(&self, start: u64, end: u64) -> Option<(u64, u64)> {
        (start <= self.to && end >= self.from).then(|| (start.max(self.from), end.min(self.to)))
    }
}

/// One collector's file.
pub struct Part {
    pub catalog: Catalog,
    /// The collector ended in good order, and all that it wrote is here.
    pub is_complete: bool,
    pub(crate) path: PathBuf,
    held: Option<File>,
    chunks: Vec<LocatedChunk>,
    pub(crate) transfer_chunks: Vec<LocatedChunk>,
    sync_chunks: Vec<LocatedChunk>,
    memory_chunks: Vec<LocatedChunk>,
}

impl Part {
    /// Passes `visit` every event that may lie in `window`, and some that do not, in the order written.
    pub fn read(&self, window: Window, progress: Progress, visit: impl FnMut(&Event)) -> Result<(), Error> {
        self.read_chunks(&self.chunks, |header| self.may_meet(header, window), progress, visit)
    }

    /// Passes `visit` the events that the totals of calls leave out.
    pub fn read_untallied(&self, progress: Progress, visit: impl FnMut(&Event)) -> Result<(), Error> {
        self.read_chunks(&self.chunks, |header| header.kind != ChunkKind::TalliedSpans, progress, visit)
    }

    /// Whether the totals of calls are all that there is to know, or lag behind the spans.
    pub fn has_final_totals(&self) -> bool {
        self.is_complete && self.catalog.excerpt_has_totals != Some(false) || self.catalog.is_summary_only
    }

    pub(crate) fn source(&self) -> io::Result<ChunkReader> {
        self.held.as_ref().map_or_else(|| File::open(&self.path), File::try_clone).and_then(ChunkReader::of)
    }

    /// Where an excerpt begins.
    pub(crate) fn cut_start(&self) -> Option<u64> {
        self.catalog.excerpt_has_totals.map(|_| self.catalog.start())
    }

    /// How many events each chunk holds. Chunks can be read in any order, and at once.
    pub fn chunk_sizes(&self) -> impl Iterator<Item = u64> {
        self.chunks
            .iter()
            .map(|chunk| chunk.header.contents.counts)
            .map(|counts| counts.spans.saturating_add(counts.others))
    }

    /// How many events [`Self::read`] would pass on.
    pub fn events_in(&self, window: Window) -> u64 {
        let sizes =
            self.chunk_sizes().zip(&self.chunks).filter(|(_, chunk)| self.may_meet(&chunk.header, window));
        sizes.fold(0, |sum, (size, _)| size.saturating_add(sum))
    }

    /// For every chunk of events, transfers or synchronisation calls: when its last one ends, and how many it holds.
    pub fn chunk_ends(&self) -> impl Iterator<Item = (u64, u64)> {
        self.chunks.iter().chain(&self.transfer_chunks).chain(&self.sync_chunks).map(|chunk| {
            let (contents, timeline) = (chunk.header.contents, &self.catalog.timeline);
            let end = timeline.place(Clock::Monotonic, contents.nanoseconds.1);
            let has_ticks = contents.ticks.0 <= contents.ticks.1;
            let end = if has_ticks { end.max(timeline.place(Clock::Ticks, contents.ticks.1)) } else { end };
            (end, contents.counts.spans.saturating_add(contents.counts.others))
        })
    }

    /// Passes `visit` the synchronisation calls that meet `window`. Those of one track come in the order of their ends.
    pub fn read_sync_calls(&self, window: Window, mut visit: impl FnMut(SyncCall)) -> Result<(), Error> {
        let failed = |cause| Error::Read { path: self.path.clone(), cause };
        let mut source = self.source().map_err(failed)?;
        for chunk in self.sync_chunks.iter().filter(|chunk| self.may_meet(&chunk.header, window)) {
            let malformed = || failed(io::Error::other(format!("bad events at byte {}", chunk.offset)));
            let mut decoder = ChunkDecoder::new(source.plain(chunk).map_err(failed)?.ok_or_else(malformed)?);
            let mut last_end = 0;
            while !decoder.is_done() {
                let call = sync_calls::decode(&mut decoder, &mut last_end);
                let call = call.and_then(|call| self.catalog.place_sync_call(call)).ok_or_else(malformed)?;
                window.clip(call.start, call.end).inspect(|_| visit(call));
            }
        }
        Ok(())
    }

    /// Passes `visit` every snapshot of memory, in the order written.
    pub fn read_memory(&self, mut visit: impl FnMut(&MemorySnapshot)) -> Result<(), Error> {
        let failed = |cause| Error::Read { path: self.path.clone(), cause };
        let mut source = self.source().map_err(failed)?;
        for chunk in &self.memory_chunks {
            let each = |snapshot| self.catalog.place_snapshot(snapshot).map(|snapshot| visit(&snapshot));
            let read = source.plain(chunk).map_err(failed)?.and_then(|bytes| memory::decode(bytes, each));
            read.ok_or_else(|| failed(io::Error::other(format!("bad events at byte {}", chunk.offset))))?;
        }
        Ok(())
    }

    pub fn read_chunk(&self, index: usize, visit: impl FnMut(&Event)) -> Result<(), Error> {
        self.read_chunks(&self.chunks[index..=index], |_| true, &|_| (), visit)
    }

    fn read_chunks(
        &self,
        chunks: &[LocatedChunk],
        is_wanted: impl Fn(&Header) -> bool,
        progress: Progress,
        mut visit: impl FnMut(&Event),
    ) -> Result<(), Error> {
        let failed = |cause| Error::Read { path: self.path.clone(), cause };
        let mut source = self.source().map_err(failed)?;
        let (mut event, cut_start) = (blank_event(), self.cut_start());
        for chunk in chunks {
            if is_wanted(&chunk.header) {
                let malformed = || failed(io::Error::other(format!("bad events at byte {}", chunk.offset)));
                let mut decoder =
                    ChunkDecoder::new(source.plain(chunk).map_err(failed)?.ok_or_else(malformed)?);
                while !decoder.is_done() {
                    decoder
                        .next_into(&mut event)
                        .and_then(|()| self.catalog.place(&mut event))
                        .ok_or_else(malformed)?;
                    if cut_start.is_none_or(|start| excerpt::clip(&mut event, start)) {
                        visit(&event);
                    }
                }
            }
            progress(chunk.header.stored_bytes.into());
        }
        Ok(())
    }

    pub(super) fn stored_bytes(&self, is_wanted: impl Fn(ChunkKind) -> bool) -> u64 {
        self.chunks
            .iter()
            .filter(|chunk| is_wanted(chunk.header.kind))
            .map(|chunk| u64::from(chunk.header.stored_bytes))
            .sum()
    }

    pub(crate) fn may_meet(&self, header: &Header, window: Window) -> bool {
        let meets = |clock, Extent(start, end), margin_ns| {
            let place = |time| self.catalog.timeline.place(clock, time);
            start <= end && window.clip(place(start), place(end).saturating_add(margin_ns)).is_some()
        };
        meets(Clock::Monotonic, header.contents.nanoseconds, SKIP_MARGIN_NS)
            || meets(Clock::Ticks, header.contents.ticks, 0)
    }
}

/// A part whose start has been read, which is enough to align it with the others.
pub(super) struct PartFile {
    path: PathBuf,
    pub start: PartHeader,
    is_growing: bool,
    held: Option<File>,
}

impl PartFile {
    pub fn open(path: PathBuf, may_hold: bool) -> Result<Self, Error> {
        let (start, file) = PartHeader::read(&path)?;
        let is_growing = liveness::is_being_written(&path, &file, &start);
        Ok(Self { path, start, is_growing, held: (is_growing && may_hold).then_some(file) })
    }

    pub fn read_with(&mut self, origin: i64) -> Result<Part, Error> {
        let (catalog, path) = (Catalog::new(self.start.run.clone(), origin), self.path.clone());
        let mut part = Part {
            catalog,
            is_complete: true,
            path,
            held: self.held.take(),
            chunks: Vec::new(),
            transfer_chunks: Vec::new(),
            sync_chunks: Vec::new(),
            memory_chunks: Vec::new(),
        };
        let length = part.scan().map_err(|cause| Error::Read { path: self.path.clone(), cause })?;
        part.catalog.place_totals();
        part.catalog.mark_left_out();
        part.catalog.mask_secrets();
        part.catalog.choose_summed_names();
        self.explain_ending(&mut part, length);
        Ok(part)
    }

    fn explain_ending(&self, part: &mut Part, readable_length: u64) {
        let status = self.start.status.clone().unwrap_or_default();
        let seconds = part.catalog.end() as f64 / 1e9;
        let name = self.path.display();
        let warning = if let Some(errno) = status.write_error {
            part.catalog.lose("spans that could not be written".into(), status.unwritten.spans);
            part.catalog.lose("other events that could not be written".into(), status.unwritten.others);
            format!(
                "writing the recording failed after {seconds:.1} s: {}",
                io::Error::from_raw_os_error(errno)
            )
        } else if status.final_length == Some(readable_length) {
            return;
        } else if self.is_growing {
            format!("the recording is still being written; this is its first {seconds:.1} s")
        } else if self.start.status.is_none() || status.final_length.is_some() {
            format!(
                "{name} is damaged or cut off; {readable_length} bytes of it, {seconds:.1} s, can be read"
            )
        } else {
            format!("the recorder was cut off; the recording stops after {seconds:.1} s")
        };
        part.is_complete = false;
        part.catalog.warnings.push(warning);
    }
}

impl Part {
    /// Takes in the definitions and notes where sound events lie. Returns how far the file can be read.
    fn scan(&mut self) -> io::Result<u64> {
        let mut source = self.source()?;
        let (mut offset, mut open_spans) = (FILE_HEADER_BYTES as u64, None);
        while let Some(chunk) = source.locate(offset)? {
            let next_offset = chunk.next_offset();
            match chunk.header.kind {
                ChunkKind::Definitions => {
                    // Numbers are implicit, so nothing after missing definitions can be trusted.
                    let is_first = offset == FILE_HEADER_BYTES as u64;
                    if source.plain(&chunk)?.and_then(|bytes| self.define(bytes, is_first)).is_none() {
                        break;
                    }
                }
                kind if !source.is_intact(&chunk)? => self.skip_damaged(&chunk, kind),
                ChunkKind::Events | ChunkKind::TalliedSpans => self.chunks.push(chunk),
                ChunkKind::Transfers => self.transfer_chunks.push(chunk),
                ChunkKind::SyncCalls => self.sync_chunks.push(chunk),
                ChunkKind::Memory => self.memory_chunks.push(chunk),
                ChunkKind::OpenSpans => open_spans = Some(chunk),
            }
            offset = next_offset;
        }
        let is_latest =
            |open: &LocatedChunk| self.chunks.last().is_none_or(|events| events.offset < open.offset);
        self.chunks.extend(open_spans.filter(is_latest));
        Ok(offset)
    }

    fn define(&mut self, mut bytes: &[u8], starts_with_run: bool) -> Option<()> {
        if starts_with_run {
            bytes = postcard::take_from_bytes::<Definition>(bytes).ok()?.1;
        }
        while !bytes.is_empty() {
            let (definition, rest) = postcard::take_from_bytes(bytes).ok()?;
            self.catalog.add(definition)?;
            bytes = rest;
        }
        Some(())
    }

    fn skip_damaged(&mut self, chunk: &LocatedChunk, kind: ChunkKind) {
        let counts = chunk.header.contents.counts;
        if kind != ChunkKind::OpenSpans {
            self.catalog.lose("events in damaged chunks".into(), counts.spans.saturating_add(counts.others));
        }
        self.catalog
            .warnings
            .push(format!("{} is damaged; the damaged chunks are skipped", self.path.display()));
        self.is_complete = false;
    }
}
