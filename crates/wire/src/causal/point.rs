//! Progress points, which time visits on the virtual clock.
//!
//! Each visit leaves a *stamp*: its number and a running sum, in one word. For throughput the sum is the
//! virtual time; for latency it is the time that all requests have spent in flight. So the difference of two
//! stamps, divided by the visits between them, is the time per visit, with no partial visit at either end.

use super::SharedText;
use core::sync::atomic::{AtomicU64, Ordering};

/// Sums count in units of 16 ns and wrap at 48 bits, which leaves 16 for a count.
const UNIT_SHIFT: u32 = 4;
const COUNT_BITS: u32 = 16;
const COUNT_MASK: u64 = (1 << COUNT_BITS) - 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PointKind {
    Throughput = 1,
    Latency = 2,
}

#[repr(C, align(64))]
pub struct ProgressPoint {
    key: AtomicU64,
    visits: AtomicU64,
    stamp: AtomicU64,
    /// The sum of departure times less arrival times, and below it the number in flight.
    flight: AtomicU64,
    /// Arrivals and visits that `coz.h` counts by itself, each with a word that it reserves.
    pub coz_counters: [[AtomicU64; 2]; 2],
    coz_seen: [AtomicU64; 2],
    pub name: SharedText,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ProgressReading {
    pub visits: u64,
    sum: u64,
}

impl ProgressReading {
    pub fn ns_since(self, earlier: Self) -> u64 {
        (self.sum.wrapping_sub(earlier.sum) as i64 >> COUNT_BITS << UNIT_SHIFT).max(0) as u64
    }
}

fn scaled(virtual_ns: u64) -> u64 {
    virtual_ns >> UNIT_SHIFT << COUNT_BITS
}

impl ProgressPoint {
    pub(super) fn claim(&self, key: u64, name: &[u8]) -> bool {
        let present = self.key.load(Ordering::Relaxed);
        let claim = || self.key.compare_exchange(0, key, Ordering::Relaxed, Ordering::Relaxed);
        match if present == 0 { claim() } else { Err(present) } {
            Ok(_) => {
                self.name.set(name);
                true
            }
            Err(other) => other == key,
        }
    }

    /// None if the point is free.
    pub fn kind(&self) -> Option<PointKind> {
        match self.key.load(Ordering::Relaxed) & 3 {
            1 => Some(PointKind::Throughput),
            2 => Some(PointKind::Latency),
            _ => None,
        }
    }

    pub fn arrive(&self, count: u64, virtual_ns: u64) {
        self.flight.fetch_add(1u64.wrapping_sub(scaled(virtual_ns)).wrapping_mul(count), Ordering::Relaxed);
    }

    pub fn visit(&self, count: u64, virtual_ns: u64) {
        let mut sum = scaled(virtual_ns);
        if self.kind() == Some(PointKind::Latency) {
            let change = sum.wrapping_sub(1).wrapping_mul(count);
            let flight = self.flight.fetch_add(change, Ordering::Relaxed).wrapping_add(change);
            let in_flight = flight as i16 as u64;
            sum = flight.wrapping_sub(in_flight).wrapping_add(in_flight.wrapping_mul(sum));
        }
        let visits = self.visits.fetch_add(count, Ordering::Relaxed).wrapping_add(count);
        self.stamp.store(sum | visits & COUNT_MASK, Ordering::Release);
    }

    /// Dates what `coz.h` has counted since the last call.
    pub fn catch_up(&self, virtual_ns: u64) {
        let [[arrivals, _], [visits, _]] = &self.coz_counters;
        let [arrivals_seen, visits_seen] = &self.coz_seen;
        let news = |counter: &AtomicU64, seen: &AtomicU64| {
            let count = counter.load(Ordering::Relaxed);
            let is_news = count > seen.load(Ordering::Relaxed);
            is_news
                .then(|| count.saturating_sub(seen.fetch_max(count, Ordering::Relaxed)))
                .filter(|&new| new > 0)
        };
        news(arrivals, arrivals_seen).inspect(|&count| self.arrive(count, virtual_ns));
        news(visits, visits_seen).inspect(|&count| self.visit(count, virtual_ns));
    }

    pub fn read(&self) -> ProgressReading {
        let stamp = self.stamp.load(Ordering::Acquire);
        let visits = self.visits.load(Ordering::Relaxed);
        ProgressReading {
            visits: visits.wrapping_sub(visits.wrapping_sub(stamp) & COUNT_MASK),
            sum: stamp & !COUNT_MASK,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn point(kind: PointKind) -> ProgressPoint {
        let zero = || AtomicU64::new(0);
        let (coz_counters, coz_seen) = ([[zero(), zero()], [zero(), zero()]], [zero(), zero()]);
        let name = SharedText(core::array::from_fn(|_| 0.into()));
        ProgressPoint {
            key: (kind as u64).into(),
            visits: zero(),
            stamp: zero(),
            flight: zero(),
            coz_counters,
            coz_seen,
            name,
        }
    }

    /// Just before the sums wrap.
    const START: u64 = (1 << 52) - 4096;

    #[test]
    fn throughput_is_timed_from_visit_to_visit() {
        let point = point(PointKind::Throughput);
        point.visit(1, START);
        let first = point.read();
        (1..=100_000).for_each(|visit| point.visit(1, START + visit * 160));
        assert_eq!((point.read().visits - first.visits, point.read().ns_since(first)), (100_000, 16_000_000));
    }

    #[test]
    fn latency_is_the_time_in_flight_of_overlapping_requests() {
        let (point, mut first) = (point(PointKind::Latency), None);
        // One arrives every 160 ns, and each stays for 400.
        for step in 0..1002 {
            point.coz_counters[0][0].fetch_add(1, Ordering::Relaxed);
            point.catch_up(START + step * 160);
            if step >= 2 {
                point.visit(1, START + step * 160 + 80);
                first.get_or_insert(point.read());
            }
        }
        assert_eq!(point.read().ns_since(first.unwrap()), 999 * 400);
    }
}
