//! How a time is spread over the ranks.

use crate::{add, seconds};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;
use std::hash::Hash;
use taut_recording::Recording;

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Spread {
    pub min_seconds: f64,
    pub mean_seconds: f64,
    pub max_seconds: f64,
    pub min_rank: u32,
    pub max_rank: u32,
    /// The share of the slowest rank's time that an even spread would save.
    pub imbalance: f64,
}

/// The sum of the ranks' times, and the least and the most time, each with its rank.
#[derive(Clone, Copy)]
pub(crate) struct Extremes {
    sum: u64,
    least: (u64, u32),
    most: (u64, u32),
}

impl Default for Extremes {
    fn default() -> Self {
        Self { sum: 0, least: (u64::MAX, 0), most: (0, 0) }
    }
}

impl Extremes {
    pub fn add(&mut self, rank: u32, ns: u64) {
        add(&mut self.sum, ns);
        (self.least, self.most) = (self.least.min((ns, rank)), self.most.max((ns, rank)));
    }

    pub fn over(&self, ranks: usize) -> Option<Spread> {
        let (mean, most) = (seconds(self.sum) / ranks as f64, seconds(self.most.0));
        (ranks > 1).then(|| Spread {
            min_seconds: seconds(self.least.0),
            mean_seconds: mean,
            max_seconds: most,
            min_rank: self.least.1,
            max_rank: self.most.1,
            imbalance: if most > 0.0 { (1.0 - mean / most).max(0.0) } else { 0.0 },
        })
    }
}

/// Times by key and rank. They are summed part by part, so that no time is kept for every pair of key and rank.
pub(crate) struct ByRank<K> {
    in_part: FxHashMap<(K, u32), u64>,
    /// For each key: the extremes, and a bit set of the ranks that have any time.
    sums: FxHashMap<K, (Extremes, Vec<u64>)>,
    /// The ranks that are in several parts, as after a restart. Their times are whole only at the end.
    repeated: FxHashSet<u32>,
    of_repeated: FxHashMap<K, FxHashMap<u32, u64>>,
}

impl<K> Default for ByRank<K> {
    fn default() -> Self {
        let (in_part, sums, repeated, of_repeated) = Default::default();
        Self { in_part, sums, repeated, of_repeated }
    }
}

/// No job has more ranks, and a damaged recording could name any rank.
const MAX_RANK: u32 = 1 << 22;

impl<K: Copy + Eq + Hash> ByRank<K> {
    /// Must be called before the first part is added.
    pub fn prepare_for(&mut self, recording: &Recording) {
        let mut seen = FxHashSet::default();
        for part in &recording.parts {
            let ranks: FxHashSet<_> =
                part.catalog.processes.iter().filter_map(|process| process.rank).collect();
            self.repeated.extend(ranks.into_iter().filter(|&rank| !seen.insert(rank)));
        }
    }

    #[inline]
    pub fn add(&mut self, key: K, rank: Option<u32>, ns: u64) {
        if let Some(rank) = rank.filter(|&rank| rank < MAX_RANK) {
            add(self.in_part.entry((key, rank)).or_default(), ns);
        }
    }

    /// Folds in the part's times, and calls `visit` with each key, rank and time.
    pub fn end_part(&mut self, mut visit: impl FnMut(K, u32, u64)) {
        for ((key, rank), ns) in self.in_part.drain() {
            let (extremes, present) = self.sums.entry(key).or_default();
            present.resize(present.len().max(rank as usize / 64 + 1), 0);
            present[rank as usize / 64] |= 1 << (rank % 64);
            match self.repeated.contains(&rank) {
                true => add(self.of_repeated.entry(key).or_default().entry(rank).or_default(), ns),
                false => extremes.add(rank, ns),
            }
            visit(key, rank, ns);
        }
    }

    /// The spread of the key's time over `ranks`, if there are several. A rank that has no time counts as 0.
    pub fn spread(&self, key: K, ranks: &[u32]) -> Option<Spread> {
        let &(mut extremes, ref present) = self.sums.get(&key)?;
        self.of_repeated.get(&key).into_iter().flatten().for_each(|(&rank, &ns)| extremes.add(rank, ns));
        let lacks =
            |&&rank: &&u32| present.get(rank as usize / 64).is_none_or(|bits| bits >> (rank % 64) & 1 == 0);
        Extremes { least: ranks.iter().find(lacks).map_or(extremes.least, |&rank| (0, rank)), ..extremes }
            .over(ranks.len())
    }
}
