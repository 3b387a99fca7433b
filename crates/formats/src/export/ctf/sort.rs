//! Sorting encoded events by time, in bounded memory, into two CTF streams.
//!
//! Most events come nearly in order, and go straight to the first stream. Events that come too late for that stream
//! are spilled to a file in sorted runs, which are merged into the second stream at the end.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

const MAGIC: u32 = 0xc1fc_1fc1;
const HEADER_BYTES: usize = 3 * 4 + 5 * 8;
const PACKET_BYTES: usize = 1 << 20;
const BATCH_BYTES: usize = 16 << 20;
/// The buffers of all runs together, during the merge.
const MERGE_BYTES: usize = 32 << 20;

pub struct Stream {
    file: File,
    instance: u32,
    packet: Vec<u8>,
    first: u64,
    last: u64,
}

impl Stream {
    pub fn create(folder: &Path, name: &str, instance: u32) -> io::Result<Self> {
        Ok(Self {
            file: File::create_new(folder.join(name))?,
            instance,
            packet: vec![0; HEADER_BYTES],
            first: 0,
            last: 0,
        })
    }

    #[inline]
    fn put(&mut self, time: u64, event: &[u8]) -> io::Result<()> {
        if self.packet.len() == HEADER_BYTES {
            self.first = time;
        }
        self.last = time;
        self.packet.extend_from_slice(event);
        if self.packet.len() >= PACKET_BYTES { self.end_packet((self.first, self.last), 0) } else { Ok(()) }
    }

    pub fn end_packet(&mut self, (begin, end): (u64, u64), discarded: u64) -> io::Result<()> {
        let bits = 8 * self.packet.len() as u64;
        let header = [
            [MAGIC, 0, self.instance].map(u32::to_le_bytes).concat(),
            [begin, end, bits, bits, discarded].map(u64::to_le_bytes).concat(),
        ];
        self.packet[..HEADER_BYTES].copy_from_slice(&header.concat());
        self.file.write_all(&self.packet)?;
        self.packet.truncate(HEADER_BYTES);
        Ok(())
    }

    fn finish(mut self) -> io::Result<()> {
        if self.packet.len() > HEADER_BYTES { self.end_packet((self.first, self.last), 0) } else { Ok(()) }
    }
}

/// Each event starts with its time.
#[derive(Default)]
struct Batch {
    bytes: Vec<u8>,
    /// Each event's time, and its start and end in `bytes`.
    events: Vec<(u64, u32, u32)>,
}

impl Batch {
    fn event(&self, (_, start, end): (u64, u32, u32)) -> &[u8] {
        &self.bytes[start as usize..end as usize]
    }

    fn push(&mut self, time: u64, event: &[u8]) {
        self.events.push((time, self.bytes.len() as u32, (self.bytes.len() + event.len()) as u32));
        self.bytes.extend_from_slice(event);
    }

    fn clear(&mut self) {
        self.bytes.clear();
        self.events.clear();
    }
}

pub struct Sorter {
    on_time: Stream,
    late: Stream,
    batch: Batch,
    spare: Batch,
    /// The sorted runs. Each event is preceded by its length.
    spill: BufWriter<File>,
    run_ends: Vec<u64>,
    result: io::Result<()>,
}

impl Sorter {
    pub fn new(folder: &Path) -> io::Result<Self> {
        let (on_time, late) =
            (Stream::create(folder, "events_0", 0)?, Stream::create(folder, "events_1", 1)?);
        let spill = BufWriter::with_capacity(PACKET_BYTES, tempfile::tempfile_in(folder)?);
        Ok(Self {
            on_time,
            late,
            batch: Batch::default(),
            spare: Batch::default(),
            spill,
            run_ends: Vec::new(),
            result: Ok(()),
        })
    }

    /// `encode` appends what follows the time. A failure to write is kept for [`Self::finish`].
    #[inline]
    pub fn put(&mut self, time: u64, encode: impl FnOnce(&mut Vec<u8>)) {
        let Batch { bytes, events } = &mut self.batch;
        let start = bytes.len();
        bytes.extend_from_slice(&time.to_le_bytes());
        encode(bytes);
        events.push((time, start as u32, bytes.len() as u32));
        if bytes.len() >= BATCH_BYTES {
            // The latest events are held back for the next batch, which may have earlier events.
            let held_back = events.len() / 8;
            self.result =
                std::mem::replace(&mut self.result, Ok(())).and_then(|()| self.flush_batch(held_back));
            std::mem::swap(&mut self.batch, &mut self.spare);
            self.spare.clear();
        }
    }

    fn flush_batch(&mut self, held_back: usize) -> io::Result<()> {
        self.batch.events.sort_by_key(|&(time, ..)| time);
        let (due, held) = self.batch.events.split_at(self.batch.events.len() - held_back);
        let (late, on_time) = due.split_at(due.partition_point(|&(time, ..)| time < self.on_time.last));
        let mut end = self.run_ends.last().copied().unwrap_or(0);
        for event in late.iter().map(|&event| self.batch.event(event)) {
            self.spill.write_all(&(event.len() as u32).to_le_bytes())?;
            self.spill.write_all(event)?;
            end += 4 + event.len() as u64;
        }
        self.run_ends.extend((!late.is_empty()).then_some(end));
        held.iter().for_each(|&event| self.spare.push(event.0, self.batch.event(event)));
        on_time.iter().try_for_each(|&event| self.on_time.put(event.0, self.batch.event(event)))
    }

    pub fn finish(mut self) -> io::Result<()> {
        std::mem::replace(&mut self.result, Ok(())).and_then(|()| self.flush_batch(0))?;
        let Self { on_time, mut late, spill, run_ends, .. } = self;
        let (file, share) = (spill.into_inner()?, (MERGE_BYTES / run_ends.len().max(1)).max(4096));
        let run = |(&next, &end)| {
            (BufReader::with_capacity(share, SortedRun { file: &file, next, end }), Vec::new())
        };
        let mut runs: Vec<_> = [0].iter().chain(&run_ends).zip(&run_ends).map(run).collect();
        let mut heads = BinaryHeap::new();
        for (index, (run, event)) in runs.iter_mut().enumerate() {
            heads.extend(next_event(run, event)?.map(|time| Reverse((time, index))));
        }
        while let Some(mut head) = heads.peek_mut() {
            let (run, event) = &mut runs[head.0.1];
            late.put(head.0.0, event)?;
            match next_event(run, event)? {
                Some(time) => head.0.0 = time,
                None => drop(std::collections::binary_heap::PeekMut::pop(head)),
            }
        }
        on_time.finish().and_then(|()| late.finish())
    }
}

struct SortedRun<'a> {
    file: &'a File,
    next: u64,
    end: u64,
}

impl Read for SortedRun<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = buffer.len().min((self.end - self.next) as usize);
        self.file.read_at(&mut buffer[..wanted], self.next).inspect(|&bytes| self.next += bytes as u64)
    }
}

/// Reads the run's next event into `event`, and returns the event's time.
fn next_event(run: &mut BufReader<SortedRun>, event: &mut Vec<u8>) -> io::Result<Option<u64>> {
    let mut length = [0; 4];
    if io::BufRead::fill_buf(run)?.is_empty() {
        return Ok(None);
    }
    run.read_exact(&mut length)?;
    event.resize(u32::from_le_bytes(length) as usize, 0);
    run.read_exact(event)?;
    Ok(event.first_chunk().map(|time| u64::from_le_bytes(*time)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_of_any_lateness_all_come_out_and_each_stream_is_in_order() {
        let (folder, count) = (tempfile::tempdir().unwrap(), 5 * BATCH_BYTES as u64 / 128);
        let mut sorter = Sorter::new(folder.path()).unwrap();
        // A multiplier that shares no factor with the count shuffles the times.
        (0..count).for_each(|index| sorter.put(index * 7919 % count, |bytes| bytes.extend([0; 120])));
        sorter.finish().unwrap();
        let mut all = Vec::new();
        for name in ["events_0", "events_1"] {
            let (file, mut times) = (std::fs::read(folder.path().join(name)).unwrap(), Vec::new());
            let (word, mut rest) =
                (|bytes: &[u8]| u64::from_le_bytes(*bytes.first_chunk().unwrap()), &file[..]);
            while !rest.is_empty() {
                let packet = rest.split_off(..word(&rest[28..]) as usize / 8).unwrap();
                times.extend(packet[HEADER_BYTES..].chunks(128).map(word));
            }
            assert!(times.is_sorted() && !times.is_empty());
            all.extend(times);
        }
        all.sort_unstable();
        assert!(all.into_iter().eq(0..count));
    }
}
