//! One CPU's ring as observations, with the stretches in which it was full and the kernel dropped records.

use super::ring::Ring;
use crate::os::clock;
use taut_ingest::input::{Observation, Observed, PerfRing};

pub struct Feed {
    pub cpu: u32,
    ring: Ring,
    ring_kind: PerfRing,
    largest_record_bytes: usize,
    /// Of the latest record.
    last_time: u64,
    /// The kernel tells of a loss only with the next record that fits. The gap is announced sooner if it can be.
    has_announced_gap: bool,
    pub lost: u64,
}

impl Feed {
    pub fn new(cpu: u32, ring: Ring, ring_kind: PerfRing, largest_record_bytes: usize) -> Self {
        Self { cpu, ring, ring_kind, largest_record_bytes, last_time: 0, has_announced_gap: false, lost: 0 }
    }

    /// Whether the ring was full when it was last drained, and has had no record since.
    pub fn is_full(&self) -> bool {
        self.has_announced_gap
    }

    /// Returns the share of the ring that was in use.
    pub fn drain(
        &mut self,
        mut parse: impl FnMut(&[u8]) -> Option<Observation>,
        observations: &mut Vec<Observation>,
    ) -> f64 {
        let (cpu, ring_kind) = (self.cpu, self.ring_kind);
        let gap =
            |time, until| Observation { time, pid: 0, tid: 0, what: Observed::Gap { cpu, until, ring_kind } };
        let used_bytes = self.ring.drain(|record| {
            let Some(observation) = parse(record) else { return };
            if let Observed::Lost { count, .. } = observation.what {
                self.lost += count;
                observations.extend((!self.has_announced_gap).then(|| gap(self.last_time, observation.time)));
            }
            (self.last_time, self.has_announced_gap) = (observation.time, false);
            observations.push(observation);
        });
        if used_bytes + self.largest_record_bytes >= self.ring.size() {
            observations.push(gap(self.last_time, clock::now()));
            self.has_announced_gap = true;
        }
        used_bytes as f64 / self.ring.size() as f64
    }
}
