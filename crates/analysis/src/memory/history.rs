//! The bytes of groups of sites over time, for a chart or a trend.

use super::{SiteUsage, Usage, replay};
use crate::add;
use taut_recording::{Error, Recording, SnapshotCause, Window};

/// Slices of a window.
pub struct Slices {
    window: Window,
    /// Where each but the first starts.
    cuts: Vec<u64>,
}

impl Slices {
    pub fn equal(window: Window, count: usize) -> Self {
        let length = u128::from(window.to.saturating_sub(window.from));
        Self::cut_at(
            window,
            (1..count as u128)
                .map(|slice| window.from + (length * slice).div_ceil(count as u128) as u64)
                .collect(),
        )
    }

    pub fn cut_at(window: Window, cuts: Vec<u64>) -> Self {
        Self { window, cuts }
    }

    fn count(&self) -> usize {
        self.cuts.len() + 1
    }

    /// None before the window.
    fn at(&self, time: u64) -> Option<usize> {
        (time >= self.window.from).then(|| self.cuts.partition_point(|&cut| cut <= time))
    }
}

/// Each list of bytes is by group. The parts of a job are added up slice by slice.
pub struct History {
    /// By slice: the least that each group had.
    pub lowest: Vec<Vec<u64>>,
    /// By slice: what each group had when all together had the most.
    pub at_highest: Vec<Vec<u64>>,
    pub last: Vec<u64>,
}

fn add_all(sums: &mut [u64], more: &[u64]) {
    sums.iter_mut().zip(more).for_each(|(sum, &more)| add(sum, more));
}

fn total(bytes: &[u64]) -> u128 {
    bytes.iter().map(|&own| u128::from(own)).sum()
}

impl History {
    /// `group_of` numbers each site of the pool that is in use, below `groups`.
    pub fn of(
        (recording, usage): (&Recording, &Usage),
        pool: usize,
        slices: Slices,
        groups: usize,
        mut group_of: impl FnMut(&SiteUsage) -> usize,
    ) -> Result<Self, Error> {
        let empty = vec![vec![0; groups]; slices.count()];
        let mut all = Self { lowest: empty.clone(), at_highest: empty, last: vec![0; groups] };
        let sites = Vec::from_iter(usage.sites_in(pool).filter(|own| own.site.kind.is_in_use()));
        for sites in sites.chunk_by(|a, b| a.part == b.part) {
            let part = &recording.parts[sites[0].part as usize];
            let mut numbers = vec![None; part.catalog.memory_sites.len()];
            sites.iter().for_each(|own| numbers[own.id.0 as usize] = Some(group_of(own)));
            let mut own = Self { lowest: Vec::new(), at_highest: Vec::new(), last: vec![0; groups] };
            replay(part, slices.window, |_, snapshot, live| {
                let levels = snapshot.levels.iter().filter(|_| snapshot.cause == SnapshotCause::Change);
                let levels =
                    Vec::from_iter(levels.filter_map(|level| Some((level, numbers[level.site.0 as usize]?))));
                let slice = slices.at(snapshot.time).filter(|_| !levels.is_empty());
                slice.inspect(|slice| own.extend_to(slice + 1));
                for &(level, group) in &levels {
                    let bytes = &mut own.last[group];
                    *bytes =
                        bytes.saturating_add(level.live_bytes).saturating_sub(live[level.site.0 as usize]);
                }
                if let Some(slice) = slice {
                    let lowest = &mut own.lowest[slice];
                    levels.iter().for_each(|&(_, group)| lowest[group] = lowest[group].min(own.last[group]));
                    if total(&own.last) > total(&own.at_highest[slice]) {
                        own.at_highest[slice].clone_from(&own.last);
                    }
                }
            })?;
            own.extend_to(slices.count());
            all.lowest.iter_mut().zip(&own.lowest).for_each(|(sums, more)| add_all(sums, more));
            all.at_highest.iter_mut().zip(&own.at_highest).for_each(|(sums, more)| add_all(sums, more));
            add_all(&mut all.last, &own.last);
        }
        Ok(all)
    }

    fn extend_to(&mut self, slices: usize) {
        if slices > self.lowest.len() {
            self.lowest.resize(slices, self.last.clone());
            self.at_highest.resize(slices, self.last.clone());
        }
    }
}
