//! The ranks that a recording has and lacks.

use crate::reader::Recording;
use std::collections::BTreeSet;

impl Recording {
    pub fn ranks(&self) -> BTreeSet<u32> {
        self.parts
            .iter()
            .flat_map(|part| &part.catalog.processes)
            .filter_map(|process| process.rank)
            .collect()
    }

    /// Where the launcher told no size, the least that the ranks allow. 0 without ranks.
    pub fn job_size(&self) -> u32 {
        let catalogs = self.parts.iter().map(|part| &part.catalog);
        let least = |rank: Option<u32>| rank.map_or(0, |rank| rank.saturating_add(1));
        catalogs.map(|catalog| catalog.job_size.max(least(catalog.own_rank))).max().unwrap_or(0)
    }

    /// The first and the last of each stretch.
    pub fn missing_ranks(&self) -> Vec<(u32, u32)> {
        let (size, mut next, mut missing) = (self.job_size(), 0, Vec::new());
        for rank in self.ranks().into_iter().filter(|&rank| rank < size).chain([size]) {
            missing.extend((rank > next).then(|| (next, rank - 1)));
            next = rank.saturating_add(1);
        }
        missing
    }

    /// Those that the user left out do not count.
    pub(crate) fn lacks_ranks(&self) -> bool {
        !self.parts[0].catalog.chooses_ranks && !self.missing_ranks().is_empty()
    }
}
