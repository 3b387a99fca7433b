//! A thread's pushed ranges in NVTX's named domains, each of which pushes and pops by itself.
//!
//! Regions nest within their family, and there are few families. So a domain holds a family only while it has a range
//! open on this thread. If no family is free, its ranges are recorded with ids, like ranges that are started and
//! stopped.

use crate::features::regions;
use crate::thread::{self, FeatureState, Name, Place, Thread};
use core::cell::Cell;
use taut_wire::record::family;

const FIRST_FAMILY: u8 = family::NVTX + 1;
const MAX_WITH_IDS: usize = 256;

/// All zero is a thread with no open range.
struct Domains {
    /// The latest domain to have had each family. A domain that is listed here has no open range with an id.
    owners: [Cell<u64>; (family::COUNT - FIRST_FAMILY) as usize],
    /// The number of open ranges with ids, including those that did not fit in `with_ids`.
    count: Cell<usize>,
    /// The domain and the id of each such range, oldest first.
    with_ids: [Cell<(u64, u64)>; MAX_WITH_IDS],
}

// SAFETY: all zero is valid, every field is in a cell, and no other type has this place.
unsafe impl FeatureState for Domains {
    const PLACE: Place = Place::NVTX_DOMAINS;
}

pub fn on_thread_exit(thread: &Thread) {
    thread.feature::<Domains>().count.set(0);
}

impl Domains {
    fn families(&self) -> impl Iterator<Item = (u8, &Cell<u64>)> {
        (FIRST_FAMILY..family::COUNT).zip(&self.owners)
    }

    fn family_of(&self, domain: u64) -> Option<u8> {
        self.families().find(|(_, owner)| owner.get() == domain).map(|(family, _)| family)
    }

    fn with_ids(&self) -> &[Cell<(u64, u64)>] {
        self.with_ids.get(..self.count.get()).unwrap_or(&self.with_ids)
    }

    fn depth_with_ids(&self, domain: u64) -> u32 {
        self.with_ids().iter().filter(|range| range.get().0 == domain).count() as u32
    }
}

/// `domain` is not 0. Returns how many of its ranges were open already.
pub fn push(domain: u64, name: Name) -> u32 {
    let Some(thread) = thread::current_or_count_lost() else { return 0 };
    let domains = thread.feature::<Domains>();
    if let Some(family) = domains.family_of(domain) {
        return regions::begin(family, name);
    }
    let depth = domains.depth_with_ids(domain);
    let free = domains.families().find(|&(family, _)| thread.trace.depth(family).get() == 0);
    if let Some((family, owner)) = free.filter(|_| depth == 0) {
        owner.set(domain);
        return regions::begin(family, name);
    }
    match domains.with_ids.get(domains.count.replace(domains.count.get().wrapping_add(1))) {
        Some(place) => place.set((domain, regions::start_range(name))),
        None => thread.trace.channel.count_lost(),
    }
    depth
}

/// Ends the domain's latest range, if it has one, and returns how many stay open.
pub fn pop(domain: u64) -> Option<u32> {
    let thread = thread::existing()?;
    let domains = thread.feature::<Domains>();
    if let Some(depth) = domains.family_of(domain).and_then(regions::end) {
        return Some(depth);
    }
    if domains.count.get() <= MAX_WITH_IDS {
        let place = domains.with_ids().iter().rposition(|range| range.get().0 == domain)?;
        let from_here = domains.with_ids().get(place..)?;
        regions::stop_range(from_here.first()?.get().1);
        from_here.iter().zip(from_here.iter().skip(1)).for_each(|(range, next)| range.set(next.get()));
    }
    domains.count.set(domains.count.get().wrapping_sub(1));
    Some(domains.depth_with_ids(domain))
}
