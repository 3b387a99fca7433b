//! Cutting off the start of a part while it is being written.

use super::appender::Appender;
use crate::format::chunk::{Chunk, ChunkKind, FILE_HEADER_BYTES};
use crate::format::chunk_reader::ChunkReader;
use crate::format::memory::{self, SnapshotEncoder};
use crate::model::{Definition, MemoryLevel, MemorySnapshot, Run, SnapshotCause, SyncPoint};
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

/// What is defined once is kept, since later events name it. Running totals are kept only in their latest form.
#[derive(Default)]
struct KeptDefinitions {
    kept: Vec<u8>,
    losses: BTreeMap<String, u64>,
    energy: BTreeMap<String, Definition>,
}

/// Small chunks of definitions are joined up to this size, or their headers would grow with the run.
const JOINED_BYTES: usize = 1 << 20;

impl KeptDefinitions {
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
        let (mut source, mut definitions) = (ChunkReader::open(path)?, KeptDefinitions::default());
        let (mut offset, mut events, mut live) = (FILE_HEADER_BYTES as u64, Vec::new(), BTreeMap::new());
        let mut keeps_memory = false;
        while let Some(chunk) = source.locate(offset)? {
            offset = chunk.next_offset();
            let contents = chunk.header.contents;
            if chunk.header.kind == ChunkKind::Definitions {
                definitions.take(source.plain(&chunk)?.ok_or(io::ErrorKind::InvalidData)?, self)?;
                if definitions.kept.len() >= JOINED_BYTES {
                    appender.append(&[Chunk::definitions(std::mem::take(&mut definitions.kept))])?;
                }
            } else if chunk.header.kind == ChunkKind::Memory {
                keeps_memory |= contents.nanoseconds.1 > self.start.monotonic;
                if keeps_memory {
                    events.push(chunk);
                    continue;
                }
                let keep = |snapshot: MemorySnapshot| {
                    let levels =
                        snapshot.levels.into_iter().filter(|_| snapshot.cause == SnapshotCause::Change);
                    live.extend(levels.map(|level| (level.site, level.live_bytes)));
                    Some(())
                };
                source
                    .plain(&chunk)?
                    .and_then(|bytes| memory::decode(bytes, keep))
                    .ok_or(io::ErrorKind::InvalidData)?;
            } else if contents.nanoseconds.1 > self.start.monotonic || contents.ticks.1 > self.start.ticks {
                events.push(chunk);
            }
        }
        // A level holds until the next, so the last ones that were cut off are still true at the new start.
        live.retain(|_, bytes| *bytes > 0);
        let levels = Vec::from_iter(live.into_iter().map(|(site, live_bytes)| MemoryLevel {
            site,
            live_bytes,
            allocated_bytes: 0,
        }));
        let mut memory = SnapshotEncoder::default();
        if !levels.is_empty() {
            memory.put(&MemorySnapshot { time: self.start.monotonic, cause: SnapshotCause::Change, levels });
        }
        appender.append(&[definitions.finish(), memory.take_chunk()])?;
        events.iter().try_for_each(|chunk| appender.write(&source.whole(chunk)?))
    }
}
