//! Ranges that go back and forth between the host and a device.

use std::collections::BTreeMap;

/// Any result makes one round trip, so bouncing starts at two.
const BOUNCING_ROUND_TRIPS: u64 = 2;

#[derive(Debug, PartialEq)]
pub struct BouncingRange {
    pub start: u64,
    pub end: u64,
    pub round_trips: u64,
    pub migrated_bytes: u64,
}

/// A difference array by owner and address: how many more migrations cover this byte than cover the byte before it.
/// The two counts are of migrations to the host and to a device.
pub struct Crossings<Owner>(BTreeMap<(Owner, u64), [i64; 2]>);

impl<Owner> Default for Crossings<Owner> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<Owner: Copy + Ord> Crossings<Owner> {
    pub fn add(&mut self, owner: Owner, address: u64, bytes: u64, is_to_device: bool) {
        for (edge, change) in [(address, 1), (address.saturating_add(bytes), -1)] {
            self.0.entry((owner, edge)).or_default()[usize::from(is_to_device)] += change;
        }
    }

    /// The ranges that bounce. Adjacent ranges are merged.
    pub fn bouncing(self) -> impl Iterator<Item = (Owner, BouncingRange)> {
        let (mut ranges, mut counts) = (Vec::<(Owner, BouncingRange)>::new(), [0i64; 2]);
        for ((&(owner, start), change), &(_, end)) in self.0.iter().zip(self.0.keys().skip(1)) {
            counts = [counts[0] + change[0], counts[1] + change[1]];
            let round_trips = counts[0].min(counts[1]) as u64;
            if round_trips < BOUNCING_ROUND_TRIPS {
                continue;
            }
            let migrated_bytes = (end - start).saturating_mul((counts[0] + counts[1]) as u64);
            match ranges.last_mut().filter(|(own, last)| *own == owner && last.end == start) {
                Some((_, last)) => {
                    (last.end, last.round_trips) = (end, last.round_trips.max(round_trips));
                    crate::add(&mut last.migrated_bytes, migrated_bytes);
                }
                None => ranges.push((owner, BouncingRange { start, end, round_trips, migrated_bytes })),
            }
        }
        ranges.into_iter()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_part_that_returns_again_bounces_and_only_within_one_owner() {
        let mut crossings = Crossings::default();
        for (owner, address, bytes) in [(1, 0, 100), (1, 20, 10), (1, 30, 10), (1, 30, 10), (2, 50, 50)] {
            [true, false].into_iter().for_each(|way| crossings.add(owner, address, bytes, way));
        }
        let expected = BouncingRange { start: 20, end: 40, round_trips: 3, migrated_bytes: 100 };
        assert_eq!(Vec::from_iter(crossings.bouncing()), [(1, expected)]);
    }
}
