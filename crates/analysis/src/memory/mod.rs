//! Which stacks held the memory, and when.
//!
//! A recording has the live bytes of each site at chosen moments, the peaks among them. A first pass adds them up for
//! each pool, and finds the pool's peak. A second takes each site's bytes at that moment.

mod history;
mod limits;
mod lines;
mod pools;

pub use history::{History, Slices};
pub use limits::{Limit, LimitKind};
pub use lines::{Line, Lines};
pub use pools::{Pool, PoolKind};

use crate::add;
use crate::filter::Filter;
use pools::PoolNumbers;
use taut_recording::{
    Error, MemoryLevel, MemorySite, MemorySiteId, MemorySnapshot, Part, Recording, SnapshotCause, Window,
};

/// The bytes of one site, or of several.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize)]
pub struct Bytes {
    /// Live when its pool's total was highest.
    pub peak_bytes: u64,
    /// Live when its process ended, or at the window's end.
    pub end_bytes: u64,
    pub allocated_bytes: u64,
}

impl std::ops::AddAssign for Bytes {
    fn add_assign(&mut self, other: Self) {
        add(&mut self.peak_bytes, other.peak_bytes);
        add(&mut self.end_bytes, other.end_bytes);
        add(&mut self.allocated_bytes, other.allocated_bytes);
    }
}

#[derive(Clone, Copy)]
pub struct SiteUsage {
    pub part: u32,
    pub id: MemorySiteId,
    pub site: MemorySite,
    /// An index into [`Usage::pools`].
    pub pool: usize,
    pub bytes: Bytes,
}

/// An allocation that failed.
pub struct Failure {
    pub part: u32,
    pub site: MemorySite,
    pub time: u64,
    pub bytes: u64,
    /// What its process had live in that pool.
    pub live: Vec<MemoryLevel>,
    /// How much the process allocated there afterwards.
    pub later_bytes: u64,
    /// When its program ended, which for Python is well before its process does.
    pub program_end: Option<u64>,
}

#[derive(Default)]
pub struct Usage {
    pub window: Window,
    pub pools: Vec<Pool>,
    /// Those that have any bytes, part by part.
    sites: Vec<SiteUsage>,
    /// By pool: the places of its sites.
    places: Vec<Vec<usize>>,
    /// The last of each process.
    pub failures: Vec<Failure>,
    /// By part and site: its pool, if the filter selects it.
    pool_numbers: Vec<Vec<Option<usize>>>,
}

/// Passes `visit` each snapshot up to the window's end, with its number and each site's live bytes before it.
fn replay(
    part: &Part,
    window: Window,
    mut visit: impl FnMut(usize, &MemorySnapshot, &[u64]),
) -> Result<Vec<u64>, Error> {
    let (mut live, mut numbers) = (vec![0; part.catalog.memory_sites.len()], 0..);
    if !live.is_empty() {
        part.read_memory(|snapshot| {
            let Some(number) = numbers.next().filter(|_| snapshot.time <= window.to) else { return };
            visit(number, snapshot, &live);
            if snapshot.cause == SnapshotCause::Change {
                snapshot.levels.iter().for_each(|level| live[level.site.0 as usize] = level.live_bytes);
            }
        })?;
    }
    Ok(live)
}

impl Usage {
    pub fn of(recording: &Recording, filter: &Filter) -> Result<Self, Error> {
        let (mut numbers, window) = (PoolNumbers::default(), filter.window);
        let of_part = |(part, own): (u32, &Part)| numbers.of_sites(part, &filter.select(&own.catalog));
        let pool_numbers = Vec::from_iter((0..).zip(&recording.parts).map(of_part));
        let mut usage = Self { window, pools: numbers.pools, pool_numbers, ..Self::default() };
        let peaks = pools::find_peaks(&mut usage.pools, &usage.pool_numbers, recording, window)?;
        for ((part, own), peaks) in (0..).zip(&recording.parts).zip(peaks) {
            usage.add_part(part, own, &peaks)?;
        }
        usage.places.resize(usage.pools.len(), Vec::new());
        usage.sites.iter().enumerate().for_each(|(place, own)| usage.places[own.pool].push(place));
        Ok(usage)
    }

    /// `peaks` has, for each pool, how many of the part's snapshots come before the peak or make it.
    fn add_part(&mut self, part: u32, own: &Part, peaks: &[usize]) -> Result<(), Error> {
        let (catalog, pools, window) = (&own.catalog, &self.pool_numbers[part as usize], self.window);
        let (mut all, mut failures) = (vec![Bytes::default(); pools.len()], Vec::<Failure>::new());
        let last = replay(own, window, |number, snapshot, _| {
            let levels =
                snapshot.levels.iter().filter_map(|level| Some((level, pools[level.site.0 as usize]?)));
            for (level, pool) in levels {
                let (bytes, site) = (&mut all[level.site.0 as usize], catalog[level.site]);
                let is_inside = u64::from(snapshot.time >= window.from);
                add(&mut bytes.allocated_bytes, level.allocated_bytes * is_inside);
                match snapshot.cause {
                    SnapshotCause::Change if number < peaks[pool] => bytes.peak_bytes = level.live_bytes,
                    SnapshotCause::End => add(&mut bytes.end_bytes, level.live_bytes * is_inside),
                    _ => {}
                }
                let is_later = |failure: &&mut Failure| {
                    (failure.site.process, failure.site.kind.gpu()) == (site.process, site.kind.gpu())
                };
                for own in failures.iter_mut().filter(is_later) {
                    add(&mut own.later_bytes, level.allocated_bytes);
                    own.program_end =
                        own.program_end.or((snapshot.cause == SnapshotCause::End).then_some(snapshot.time));
                }
            }
            if let SnapshotCause::Failure { site, bytes } = snapshot.cause
                && pools[site.0 as usize].is_some()
                && snapshot.time >= window.from
            {
                let (site, time, live) = (catalog[site], snapshot.time, snapshot.levels.clone());
                failures.retain(|earlier| earlier.site.process != site.process);
                failures.push(Failure { part, site, time, bytes, live, later_bytes: 0, program_end: None });
            }
        })?;
        for (((id, mut bytes), pool), live) in (0..).map(MemorySiteId).zip(all).zip(pools).zip(last) {
            bytes.end_bytes = bytes.end_bytes.max(live);
            let pool = pool.filter(|_| bytes != Bytes::default());
            self.sites.extend(pool.map(|pool| SiteUsage { part, id, site: catalog[id], pool, bytes }));
        }
        self.failures.append(&mut failures);
        Ok(())
    }

    /// Of the pools of that kind, the one with the highest peak.
    pub fn fullest(&self, kind: PoolKind) -> Option<usize> {
        let own = self.pools.iter().enumerate().filter(|(_, pool)| pool.kind == kind && pool.peak_bytes > 0);
        own.max_by_key(|&(number, pool)| (pool.peak_bytes, std::cmp::Reverse(number)))
            .map(|(number, _)| number)
    }

    pub fn sites_in(&self, pool: usize) -> impl Iterator<Item = &SiteUsage> {
        self.places[pool].iter().map(|&place| &self.sites[place])
    }

    pub fn sites_of(&self, part: u32) -> &[SiteUsage] {
        &self.sites[self.sites.partition_point(|own| own.part < part)
            ..self.sites.partition_point(|own| own.part <= part)]
    }

    /// The stacks of the fullest host and of the fullest GPU, with their bytes under each name of [`METRICS`].
    pub fn weights(&self) -> impl Iterator<Item = (&SiteUsage, [u64; METRICS.len()])> {
        let (host, gpu) = (self.fullest(PoolKind::Heap), self.fullest(PoolKind::Gpu));
        self.sites.iter().filter(|own| own.site.kind.is_in_use()).filter_map(move |own| {
            let Bytes { peak_bytes, end_bytes, allocated_bytes } = own.bytes;
            let [is_first, is_gpu] = [host.or(gpu), gpu].map(|pool| u64::from(pool == Some(own.pool)));
            let [peak, end, allocated] =
                [peak_bytes, end_bytes, allocated_bytes].map(|bytes| bytes * is_first);
            let weights = [peak, end, allocated, peak_bytes * is_gpu * u64::from(host.is_some())];
            (weights != [0; METRICS.len()]).then_some((own, weights))
        })
    }
}

/// The first three are of the host's heap if that was sampled, and else of the GPU. The last is for when there are both.
pub const METRICS: [&str; 4] = ["memory", "memory-end", "memory-allocated", "gpu-memory"];
