//! The bytes that each site has live in one pool of memory: the host's heap, or one GPU as one process sees it.
//!
//! Only now and then are the levels written. But between two writes the pool remembers its state at the highest total, so
//! no peak is missed, however short it is.

use rustc_hash::FxHashMap;
use taut_recording::{
    Counter, EventEncoder, MemoryKind, MemoryLevel, MemorySiteId, MemorySnapshot, ProcessId, Series,
    SeriesId, SnapshotCause,
};

/// A peak that is higher than all written ones by one part in this many, and by this much, is written at once.
const NEW_PEAK_DIVISOR: u64 = 20;
const NEW_PEAK_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy)]
pub struct Site {
    pub id: MemorySiteId,
    pub process: ProcessId,
    pub kind: MemoryKind,
}

struct Level {
    site: Site,
    live: u64,
    written: u64,
    unwritten_allocations: u64,
    /// What was live at the peak with that number. After a later peak, `live` was.
    at_peak: (u64, u64),
    has_changed: bool,
}

#[derive(Default)]
pub struct Pool {
    levels: FxHashMap<MemorySiteId, Level>,
    changed: Vec<MemorySiteId>,
    total: u64,
    time: u64,
    /// The highest total since the last write, its time and its number.
    peak: (u64, u64, u64),
    written_total: u64,
    highest_written: u64,
    /// The written bytes of each process and kind, which also make a counter.
    counters: FxHashMap<(ProcessId, MemoryKind), (Option<SeriesId>, u64)>,
}

fn counter_name(kind: MemoryKind) -> Option<String> {
    match kind {
        MemoryKind::Heap => Some("heap".into()),
        MemoryKind::Tensor(gpu) => Some(format!("GPU {gpu} tensors")),
        MemoryKind::Cached(gpu) => Some(format!("GPU {gpu} cached and unused")),
        MemoryKind::Device(_) | MemoryKind::Reservation | MemoryKind::Resident => None,
    }
}

impl Pool {
    pub fn change(&mut self, site: Site, time: u64, added: u64, removed: u64) {
        let new = || Level {
            site,
            live: 0,
            written: 0,
            unwritten_allocations: 0,
            at_peak: (0, 0),
            has_changed: false,
        };
        let level = self.levels.entry(site.id).or_insert_with(new);
        if level.at_peak.1 != self.peak.2 {
            level.at_peak = (level.live, self.peak.2);
        }
        self.changed.extend((!std::mem::replace(&mut level.has_changed, true)).then_some(site.id));
        level.live = level.live.saturating_add(added).saturating_sub(removed);
        self.time = self.time.max(time);
        if site.kind.is_in_use() {
            level.unwritten_allocations = level.unwritten_allocations.saturating_add(added);
            self.total = self.total.saturating_add(added).saturating_sub(removed);
            if self.total > self.peak.0 {
                self.peak = (self.total, self.time, self.peak.2 + 1);
            }
        }
    }

    pub fn has_new_peak(&self) -> bool {
        self.peak.0
            > self
                .highest_written
                .saturating_add((self.highest_written / NEW_PEAK_DIVISOR).max(NEW_PEAK_BYTES))
    }

    pub fn is_empty(&self) -> bool {
        self.levels.is_empty()
    }

    /// The sites of a process that have anything live, and how much.
    pub fn live_in(&self, process: ProcessId) -> Vec<(Site, u64)> {
        let own = self.levels.values().filter(|level| level.site.process == process && level.live > 0);
        let mut own = Vec::from_iter(own.map(|level| (level.site, level.live)));
        own.sort_by_key(|(site, _)| site.id);
        own
    }

    /// Writes the peak since the last write, and the present. Returns how many levels that took.
    pub fn write(&mut self, encoder: &mut EventEncoder) -> u64 {
        let (highest, peak_time, number) = self.peak;
        let at_peak = |level: &Level| if level.at_peak.1 == number { level.at_peak.0 } else { level.live };
        let count = if highest > self.total.max(self.written_total) {
            self.write_levels(peak_time, at_peak, encoder)
        } else {
            0
        };
        let count = count + self.write_levels(self.time, |level| level.live, encoder);
        for site in self.changed.drain(..) {
            let is_empty = self.levels.get_mut(&site).is_some_and(|level| {
                level.has_changed = false;
                level.live == 0
            });
            is_empty.then(|| self.levels.remove(&site));
        }
        self.written_total = self.total;
        (self.peak, self.highest_written) =
            ((self.total, self.time, number + 1), self.highest_written.max(highest));
        count
    }

    fn write_levels(&mut self, time: u64, live: impl Fn(&Level) -> u64, encoder: &mut EventEncoder) -> u64 {
        let (mut levels, mut counters) = (Vec::new(), Vec::new());
        for &id in &self.changed {
            let Some(level) = self.levels.get_mut(&id) else { continue };
            let (live_bytes, allocated_bytes) =
                (live(level), std::mem::take(&mut level.unwritten_allocations));
            if live_bytes != level.written {
                let key = (level.site.process, level.site.kind);
                let (_, sum) = self.counters.entry(key).or_default();
                *sum = sum.saturating_add(live_bytes).saturating_sub(level.written);
                counters.push(key);
            }
            if std::mem::replace(&mut level.written, live_bytes) != live_bytes || allocated_bytes > 0 {
                levels.push(MemoryLevel { site: id, live_bytes, allocated_bytes });
            }
        }
        counters.sort_unstable();
        counters.dedup();
        counters.into_iter().for_each(|key| self.write_counter(key, time, encoder));
        let count = levels.len() as u64;
        if count > 0 {
            encoder.memory(&MemorySnapshot { time, cause: SnapshotCause::Change, levels });
        }
        count
    }

    fn write_counter(
        &mut self,
        key @ (process, kind): (ProcessId, MemoryKind),
        time: u64,
        encoder: &mut EventEncoder,
    ) {
        let Some((name, (series, sum))) = counter_name(kind).zip(self.counters.get_mut(&key)) else { return };
        let [name, unit] = [&name, "bytes"].map(|text| encoder.interner.string(text));
        let series = *series
            .get_or_insert_with(|| encoder.interner.define(Series { name, unit, process: Some(process) }));
        encoder.counter(&Counter { series, time, value: *sum as f64 });
    }

    /// For a process whose last levels have been written.
    pub fn forget(&mut self, process: ProcessId) {
        self.counters.retain(|&(own, _), _| own != process);
    }
}
