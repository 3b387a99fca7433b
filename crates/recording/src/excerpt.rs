//! A part that begins in the middle of its run: cutting its start off as it is written, and reading what is left.

use crate::catalog::Catalog;
use crate::chunk::{FILE_HEADER_BYTES, Kind};
use crate::clock::SyncPoint;
use crate::definition::{Definition, MetricId, Run};
use crate::event::Event;
use crate::sink::{Appender, Chunk};
use crate::source::Source;
use std::collections::BTreeMap;
use std::fs::{self, OpenOptions};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

pub struct Trim {
    pub start: SyncPoint,
    /// As in [`Definition::Excerpt`].
    pub has_totals: bool,
    /// Written at the part's end, if this is the last trim that worked.
    pub warning: Option<String>,
}

/// What is defined once is kept, since later events name it. What is said again and again is not.
#[derive(Default)]
struct Sieve {
    kept: Vec<u8>,
    losses: BTreeMap<String, u64>,
    energy: BTreeMap<String, Definition>,
}

/// Small chunks of definitions are joined up to this size, or their headers would grow with the run.
const JOINED_BYTES: usize = 1 << 20;

impl Sieve {
    fn take(&mut self, mut bytes: &[u8], trim: &Trim) -> io::Result<()> {
        while !bytes.is_empty() {
            let (definition, rest) = postcard::take_from_bytes(bytes).map_err(io::Error::other)?;
            match definition {
                Definition::Run(run) => {
                    Definition::Run(Run { start: trim.start, ..run }).encode(&mut self.kept);
                    Definition::Excerpt { has_totals: trim.has_totals }.encode(&mut self.kept);
                }
                Definition::Excerpt { .. } => {}
                Definition::Sync(point) if point.monotonic <= trim.start.monotonic => {}
                Definition::CountedKernel(counted) if counted.end <= trim.start.monotonic => {}
                Definition::CallTotals { .. } if !trim.has_totals => {}
                Definition::Loss { cause, count } => {
                    let total = self.losses.entry(cause).or_default();
                    *total = total.saturating_add(count);
                }
                Definition::Energy(ref energy) => {
                    drop(self.energy.insert(energy.device.uuid.clone(), definition))
                }
                _ => self.kept.extend(&bytes[..bytes.len() - rest.len()]),
            }
            bytes = rest;
        }
        Ok(())
    }

    fn finish(mut self) -> Chunk {
        let losses = self.losses.into_iter().map(|(cause, count)| Definition::Loss { cause, count });
        losses.chain(self.energy.into_values()).for_each(|definition| definition.encode(&mut self.kept));
        Chunk::definitions(self.kept)
    }
}

impl Trim {
    /// Writes what stays into a new file, which then takes the part's place. On failure the part is as it was.
    pub(crate) fn apply(&self, path: &Path) -> io::Result<Appender> {
        let draft = path.with_extension("trimming");
        let file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        let copied =
            Appender::start(file).and_then(|mut appender| self.copy(path, &mut appender).map(|()| appender));
        copied
            .and_then(|appender| fs::rename(&draft, path).map(|()| appender))
            .inspect_err(|_| _ = fs::remove_file(&draft))
    }

    fn copy(&self, path: &Path, appender: &mut Appender) -> io::Result<()> {
        let (mut source, mut sieve) = (Source::open(path)?, Sieve::default());
        let (mut offset, mut events) = (FILE_HEADER_BYTES as u64, Vec::new());
        while let Some(chunk) = source.locate(offset)? {
            offset = chunk.next_offset();
            let contents = chunk.header.contents;
            if chunk.header.kind == Kind::Definitions {
                sieve.take(source.plain(&chunk)?.ok_or(io::ErrorKind::InvalidData)?, self)?;
                if sieve.kept.len() >= JOINED_BYTES {
                    appender.append(&[Chunk::definitions(std::mem::take(&mut sieve.kept))])?;
                }
            } else if contents.nanoseconds.1 > self.start.monotonic || contents.ticks.1 > self.start.ticks {
                events.push(chunk);
            }
        }
        appender.append(&[sieve.finish()])?;
        events.iter().try_for_each(|chunk| appender.write(&source.whole(chunk)?))
    }
}

impl Catalog {
    /// For when all definitions are in.
    pub(crate) fn mark_left_out(&mut self) {
        let start = self.excerpt_has_totals.map_or(0, |_| self.start());
        let is_excerpt = self.excerpt_has_totals.is_some();
        let was_over = |end: Option<u64>| is_excerpt && end.is_some_and(|end| end <= start);
        for process in &mut self.processes {
            process.is_left_out |= was_over(process.end);
            process.rank.take_if(|_| process.is_left_out);
            process.start = process.start.max(start);
        }
        for thread in &mut self.threads {
            thread.is_left_out =
                was_over(thread.end) || self.processes[thread.process.0 as usize].is_left_out;
            thread.start = thread.start.max(start);
        }
        if self.excerpt_has_totals == Some(false) {
            self.calls.clear();
        }
    }
}

/// Shortens an event that began before `start`. Returns whether any of it is left.
#[inline(never)]
pub(crate) fn clip(event: &mut Event, start: u64) -> bool {
    let end = match event {
        Event::Span(span) => {
            span.start = span.start.max(start);
            span.end
        }
        Event::State(state) => {
            state.start = state.start.max(start);
            state.end
        }
        Event::Sample(sample) => {
            if sample.metric == MetricId::BLOCKED {
                sample.weight = sample.weight.min(sample.time.saturating_sub(start));
            }
            sample.time
        }
        Event::Mark(mark) => mark.time,
        // Its value holds until the next.
        Event::Counter(counter) => {
            counter.time = counter.time.max(start);
            return true;
        }
    };
    end > start
}
