//! Reading all the parts of a recording.

use super::catalog::Catalog;
use super::part::{Part, PartFile};
use crate::error::Error;
use crate::folder;
use crate::format::chunk::ChunkKind;
use crate::model::Run;
use rayon::prelude::*;
use std::collections::{BTreeSet, HashMap};
use std::path::Path;

/// A flight recorder replaces its file, so readers keep growing ones open. They cannot keep thousands.
const MAX_HELD_FILES: usize = 256;

/// About what a transfer takes to read, in stored bytes of other events.
const TRANSFER_BYTES: u64 = 8;

pub struct Recording {
    /// Never empty.
    pub parts: Vec<Part>,
    /// Why each file that is left out could not be read.
    pub unreadable: Vec<Error>,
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
            .map(|part| part.stored_bytes(|kind| kind != ChunkKind::TalliedSpans || !part.has_final_totals()))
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
    fn lacks_ranks(&self) -> bool {
        !self.parts[0].catalog.chooses_ranks && !self.missing_ranks().is_empty()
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
