//! A program that wants huge pages copies its code to anonymous memory, and puts that where the code was. The rest of its
//! file stays mapped beside it.

use super::super::region::Region;
use super::{MAX_CACHED, Search};
use rustc_hash::FxHashSet;
use taut_recording::Interner;
use taut_symbols::LiveMemory;

/// So much of some code must be as in a file, for that code to be the file's.
const COMPARED_BYTES: u64 = 64;
const HUGE_PAGE_BYTES: u64 = 2 << 20;
/// Each search reads all of a process's mappings, so after this many only regions that hold a huge page get one.
const SEARCHES_OF_ANY_SIZE: usize = 32;

#[derive(Default)]
pub struct MovedCode {
    /// The starts of the regions.
    searched: FxHashSet<u64>,
}

impl MovedCode {
    pub fn find(
        &mut self,
        address: u64,
        region: &Region,
        search: &mut Search,
        interner: &Interner,
    ) -> Option<Region> {
        let most =
            if region.end - region.start < HUGE_PAGE_BYTES { SEARCHES_OF_ANY_SIZE } else { MAX_CACHED };
        (self.searched.len() < most && self.searched.insert(region.start)).then_some(())?;
        let process = search.process;
        process.live.files_beside(process.pid, address).iter().find_map(|mapping| {
            let is_known =
                |other: &&Region| other.module.binary.is_some() && other.module.is_at(&mapping.path);
            let known = search.regions.iter().find(is_known).map(|known| known.module.clone());
            let beside = Region::new(
                mapping,
                known.unwrap_or_else(|| search.loader.load_if_binary(process.pid, mapping, interner)),
            );
            let (binary, in_file) = (beside.module.binary.as_ref()?, address.wrapping_sub(beside.bias));
            let (code, bytes) = (binary.code_range(in_file)?, binary.bytes_at(in_file, COMPARED_BYTES)?);
            (process.bytes(address, bytes.len() as u64)? == bytes).then_some(())?;
            Some(Region {
                start: code.start.wrapping_add(beside.bias),
                end: code.end.wrapping_add(beside.bias),
                ..beside
            })
        })
    }
}
