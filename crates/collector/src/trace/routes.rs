//! One program image's routes, and the next number on each.
//!
//! A program may use a new tag for every step. Large tags therefore share one route for each peer, and of a tag that
//! is no longer in use only a few bits are kept: how many messages have had it.

use super::receives::Receives;
use rustc_hash::{FxHashMap, FxHashSet};
use taut_recording::{CommunicatorId, EventEncoder, Route, RouteId};

/// With fewer in use, none is worth putting away.
const FEW: usize = 1 << 14;

pub struct Numbering {
    pub id: RouteId,
    /// Sends and collectives end here as they are posted.
    pub numbers: Receives,
}

/// The counts of 64 tags in a row. Word `n` has bit `n` of each.
#[derive(Default)]
struct Counts(Vec<u64>);

impl Counts {
    fn get(&self, place: u32) -> u64 {
        self.0.iter().rfold(0, |count, bits| count << 1 | bits >> place & 1)
    }

    fn set(&mut self, place: u32, count: u64) {
        self.0.resize(self.0.len().max((u64::BITS - count.leading_zeros()) as usize), 0);
        for (bit, bits) in self.0.iter_mut().enumerate() {
            *bits = *bits & !(1 << place) | (count >> bit & 1) << place;
        }
    }
}

#[derive(Default)]
pub struct Routes {
    /// By the true tag.
    in_use: FxHashMap<Route, Numbering>,
    /// How many were still in use after the last [`Self::shrink`].
    kept: usize,
    shared: FxHashMap<Route, RouteId>,
    /// By shared route, and tag less its low six bits.
    counts: FxHashMap<(Route, u32), Counts>,
}

impl Routes {
    #[inline(always)]
    pub fn get(&mut self, route: Route, encoder: &mut EventEncoder) -> &mut Numbering {
        let Self { in_use, shared, counts, .. } = self;
        in_use.entry(route).or_insert_with(|| match route.shared() {
            None => Numbering { id: encoder.interner.define(route), numbers: Receives::from(0) },
            Some((route, tag)) => {
                let count = counts.get(&(route, tag / 64)).map_or(0, |counts| counts.get(tag % 64));
                let id = *shared.entry(route).or_insert_with(|| encoder.interner.define(route));
                Numbering { id, numbers: Receives::from(Route::first_number(tag) + count) }
            }
        })
    }

    pub fn has_grown(&self) -> bool {
        self.in_use.len() >= FEW.max(2 * self.kept)
    }

    /// Puts idle tags away, and forgets the communicators that are not `living`.
    pub fn shrink(&mut self, living: &FxHashSet<CommunicatorId>) {
        self.in_use.retain(|route, numbering| {
            let Some(((shared, tag), next)) = route.shared().zip(numbering.numbers.next_if_idle()) else {
                return living.contains(&route.communicator);
            };
            self.counts.entry((shared, tag / 64)).or_default().set(tag % 64, next - Route::first_number(tag));
            false
        });
        self.kept = self.in_use.len();
        let before = self.shared.len();
        self.shared.retain(|route, _| living.contains(&route.communicator));
        if self.shared.len() < before {
            self.counts.retain(|(route, _), _| living.contains(&route.communicator));
        }
    }
}
