//! Reading a recording: whole, cut off, damaged or still growing.

use crate::catalog::Catalog;
use crate::chunk::{self, Extent, FILE_HEADER_BYTES, Header, Kind, Status};
use crate::clock::Clock;
use crate::codec::{Decoder, blank_event};
use crate::definition::{Definition, Run};
use crate::error::Error;
use crate::event::Event;
use crate::source::{Located, Source};
use crate::{excerpt, folder, liveness};
use rayon::prelude::*;
use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

/// More than a device's clock can be moved by, so that no chunk is skipped that holds a wanted event.
const SKIP_MARGIN_NS: u64 = 100_000_000;

/// A flight recorder replaces its file, so readers keep growing ones open. They cannot keep thousands.
const MAX_HELD_FILES: usize = 256;

/// About what a transfer takes to read, in stored bytes of other events.
const TRANSFER_BYTES: u64 = 8;

/// Told how many more bytes of events have been dealt with, out of [`Recording::event_bytes`].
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

pub struct Recording {
    /// Never empty.
    pub parts: Vec<Part>,
    /// Why each file that is left out could not be read.
    pub unreadable: Vec<Error>,
}

/// One collector's file.
pub struct Part {
    pub catalog: Catalog,
    /// The collector ended in good order, and all that it wrote is here.
    pub is_complete: bool,
    pub(crate) path: PathBuf,
    held: Option<File>,
    chunks: Vec<Located>,
    pub(crate) transfer_chunks: Vec<Located>,
}

impl Recording {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let (mut files, mut unreadable) = (Vec::new(), Vec::new());
        for path in folder::parts_of(path)? {
            match PartFile::open(path, files.len() < MAX_HELD_FILES) {
                Ok(file) => files.push(file),
                Err(error @ Error::TooNew { .. }) => return Err(error),
                Err(error) => unreadable.push(error),
            }
        }
        files.sort_by_key(|file| file.start.run.start.realtime);
        let Some(first) = files.first().map(|file| file.start.run.clone()) else {
            return Err(unreadable.swap_remove(0));
        };
        // By boot: its monotonic time at which the recording began, going by the wall clocks.
        let mut origins = HashMap::new();
        for Run { boot_id, start, .. } in files.iter().map(|file| &file.start.run) {
            let origin = start.monotonic.wrapping_sub(start.realtime.wrapping_sub(first.start.realtime));
            origins.entry(boot_id.clone()).or_insert(origin as i64);
        }
        let open = |mut file: PartFile| file.read_with(origins[&file.start.run.boot_id]);
        let parts = match files.len() {
            1 => files.into_iter().map(open).collect::<Result<Vec<_>, _>>(),
            _ => files.into_par_iter().map(open).collect(),
        }?;
        Ok(Self { parts: without_copies(parts), unreadable })
    }

    pub fn is_complete(&self) -> bool {
        self.unreadable.is_empty() && self.parts.iter().all(|part| part.is_complete) && !self.lacks_ranks()
    }

    pub fn end(&self) -> u64 {
        self.parts.iter().map(|part| part.catalog.end()).max().unwrap_or_default()
    }

    pub fn event_bytes(&self) -> u64 {
        self.parts.iter().map(|part| part.stored_bytes(|_| true)).sum()
    }

    /// What a summary of the whole has to read.
    pub fn untallied_bytes(&self) -> u64 {
        self.parts
            .iter()
            .map(|part| part.stored_bytes(|kind| kind != Kind::TalliedSpans || !part.has_final_totals()))
            .sum::<u64>()
            .saturating_add(
                self.parts.iter().map(|part| part.transfer_count().saturating_mul(TRANSFER_BYTES)).sum(),
            )
    }

    /// In the order in which they ran.
    pub fn experiments(&self) -> Vec<&crate::Experiment> {
        self.parts.iter().flat_map(|part| &part.catalog.experiments).collect()
    }

    /// Without repeats, in the order in which they arose.
    pub fn warnings(&self) -> Vec<String> {
        let files = self.unreadable.iter().map(Error::to_string);
        let all = files.chain(self.parts.iter().flat_map(|part| part.catalog.warnings.iter().cloned()));
        let mut seen = std::collections::HashSet::new();
        all.filter(|warning| seen.insert(warning.clone())).collect()
    }

    /// Events lost, by cause.
    pub fn losses(&self) -> std::collections::BTreeMap<&str, u64> {
        let mut losses = std::collections::BTreeMap::<&str, u64>::new();
        for (cause, &count) in self.parts.iter().flat_map(|part| &part.catalog.losses) {
            losses.entry(cause).and_modify(|total| *total = total.saturating_add(count)).or_insert(count);
        }
        losses
    }
}

/// Of the copies of one part, which may have been taken at different times, the one that reaches furthest stays.
fn without_copies(all: Vec<Part>) -> Vec<Part> {
    let (mut parts, mut places) = (Vec::<Part>::new(), HashMap::new());
    for mut part in all {
        let Catalog { run, own_rank, processes, .. } = &part.catalog;
        let origin = [&run.job, &run.host, &run.boot_id].map(String::clone);
        let key = processes.first().map(|first| (origin, run.start.monotonic, *own_rank, first.pid));
        let place = key.map_or(parts.len(), |key| *places.entry(key).or_insert(parts.len()));
        let Some(kept) = parts.get_mut(place) else {
            parts.push(part);
            continue;
        };
        if (part.is_complete, part.catalog.end()) > (kept.is_complete, kept.catalog.end()) {
            std::mem::swap(kept, &mut part);
        }
        let (one, other) = (kept.path.display(), part.path.display());
        kept.catalog.warnings.push(format!("{one} and {other} are copies of one part, which counts once"));
    }
    parts
}

impl Part {
    /// Passes `visit` every event that may lie in `window`, and some that do not, in the order written.
    pub fn read(&self, window: Window, progress: Progress, visit: impl FnMut(&Event)) -> Result<(), Error> {
        self.read_chunks(&self.chunks, |header| self.may_meet(header, window), progress, visit)
    }

    /// Passes `visit` the events that the totals of calls leave out.
    pub fn read_untallied(&self, progress: Progress, visit: impl FnMut(&Event)) -> Result<(), Error> {
        self.read_chunks(&self.chunks, |header| header.kind != Kind::TalliedSpans, progress, visit)
    }

    /// Whether the totals of calls are all that there is to know, or lag behind the spans.
    pub fn has_final_totals(&self) -> bool {
        self.is_complete && self.catalog.excerpt_has_totals != Some(false) || self.catalog.is_summary_only
    }

    pub(crate) fn source(&self) -> io::Result<Source> {
        self.held.as_ref().map_or_else(|| File::open(&self.path), File::try_clone).and_then(Source::of)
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

    pub fn read_chunk(&self, index: usize, visit: impl FnMut(&Event)) -> Result<(), Error> {
        self.read_chunks(&self.chunks[index..=index], |_| true, &|_| (), visit)
    }

    fn read_chunks(
        &self,
        chunks: &[Located],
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
                let mut decoder = Decoder::new(source.plain(chunk).map_err(failed)?.ok_or_else(malformed)?);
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

    fn stored_bytes(&self, is_wanted: impl Fn(Kind) -> bool) -> u64 {
        self.chunks
            .iter()
            .filter(|chunk| is_wanted(chunk.header.kind))
            .map(|chunk| u64::from(chunk.header.stored_bytes))
            .sum()
    }

    pub(crate) fn may_meet(&self, header: &Header, window: Window) -> bool {
        let meets = |clock, Extent(start, end)| {
            let place = |time| self.catalog.timeline.place(clock, time);
            start <= end && window.clip(place(start), place(end).saturating_add(SKIP_MARGIN_NS)).is_some()
        };
        meets(Clock::Monotonic, header.contents.nanoseconds) || meets(Clock::Ticks, header.contents.ticks)
    }
}

/// What the first bytes of a part tell.
pub(crate) struct Start {
    pub run: Run,
    pub status: Option<Status>,
}

/// None if the part's start cannot be read.
pub fn run_of(part: &Path) -> Option<Run> {
    Start::read(part).ok().map(|(start, _)| start.run)
}

impl Start {
    pub fn read(path: &Path) -> Result<(Self, File), Error> {
        let path = path.to_owned();
        let failed = |cause| Error::Read { path: path.clone(), cause };
        let mut source = Source::open(&path).map_err(failed)?;
        let mut header = vec![0; FILE_HEADER_BYTES.min(source.length as usize)];
        source.file.read_exact_at(&mut header, 0).map_err(failed)?;
        if !header.starts_with(&chunk::MAGIC) {
            let is_ours = path.extension().is_some_and(|extension| extension == chunk::EXTENSION);
            return Err(if is_ours { Error::Damaged(path) } else { Error::NotARecording(path) });
        }
        let found = header.get(8..12).and_then(|bytes| bytes.try_into().ok()).map_or(0, u32::from_le_bytes);
        if found > chunk::FORMAT_VERSION {
            return Err(Error::TooNew { path, found, known: chunk::FORMAT_VERSION });
        }
        let first = match source.locate(FILE_HEADER_BYTES as u64).map_err(failed)? {
            Some(first) => source.plain(&first).map_err(failed)?,
            None => None,
        };
        match first.and_then(|bytes| postcard::from_bytes(bytes).ok()) {
            Some(Definition::Run(run)) if found > 0 => {
                Ok((Self { run, status: chunk::unseal(&header[chunk::VERSION_BYTES..]) }, source.file))
            }
            _ => Err(Error::Damaged(path)),
        }
    }
}

/// A part whose start has been read, which is enough to align it with the others.
struct PartFile {
    path: PathBuf,
    start: Start,
    is_growing: bool,
    held: Option<File>,
}

impl PartFile {
    fn open(path: PathBuf, may_hold: bool) -> Result<Self, Error> {
        let (start, file) = Start::read(&path)?;
        let is_growing = liveness::is_being_written(&path, &file, &start);
        Ok(Self { path, start, is_growing, held: (is_growing && may_hold).then_some(file) })
    }

    fn read_with(&mut self, origin: i64) -> Result<Part, Error> {
        let (catalog, path) = (Catalog::new(self.start.run.clone(), origin), self.path.clone());
        let mut part = Part {
            catalog,
            is_complete: true,
            path,
            held: self.held.take(),
            chunks: Vec::new(),
            transfer_chunks: Vec::new(),
        };
        let length = part.scan().map_err(|cause| Error::Read { path: self.path.clone(), cause })?;
        part.catalog.place_totals();
        part.catalog.mark_left_out();
        part.catalog.mask_secrets();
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
                Kind::Definitions => {
                    // Numbers are implicit, so nothing after missing definitions can be trusted.
                    let is_first = offset == FILE_HEADER_BYTES as u64;
                    if source.plain(&chunk)?.and_then(|bytes| self.define(bytes, is_first)).is_none() {
                        break;
                    }
                }
                kind if !source.is_intact(&chunk)? => self.skip_damaged(&chunk, kind),
                Kind::Events | Kind::TalliedSpans => self.chunks.push(chunk),
                Kind::Transfers => self.transfer_chunks.push(chunk),
                Kind::OpenSpans => open_spans = Some(chunk),
            }
            offset = next_offset;
        }
        let is_latest = |open: &Located| self.chunks.last().is_none_or(|events| events.offset < open.offset);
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

    fn skip_damaged(&mut self, chunk: &Located, kind: Kind) {
        let counts = chunk.header.contents.counts;
        if kind != Kind::OpenSpans {
            self.catalog.lose("events in damaged chunks".into(), counts.spans.saturating_add(counts.others));
        }
        self.catalog
            .warnings
            .push(format!("{} is damaged; the damaged chunks are skipped", self.path.display()));
        self.is_complete = false;
    }
}
