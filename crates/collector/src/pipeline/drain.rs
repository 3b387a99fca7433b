//! The thread that empties every ring, in rounds, and does nothing slower than copying.

use super::standby::LATE_NS;
use crate::os::clock;
use crate::sources::agent::{Arena, Rings};
use crate::sources::perf::Perf;
use rustix::time::ClockId;
use std::sync::atomic::{AtomicUsize, Ordering};
use taut_ingest::input::{Observation, ProcessRingDecoder, Round};
use taut_ingest::time::MILLISECOND;
use taut_wire::ring::RingKind;

/// Each round also samples blocked stacks, so this is their resolution.
const LONGEST_PAUSE_NS: u64 = 10 * MILLISECOND;
const SHORTEST_PAUSE_NS: u64 = MILLISECOND / 4;
/// A burst begins only if no round has been late for this long.
const PUNCTUAL_NS: u64 = 200 * MILLISECOND;
/// With more than this waiting to be recorded, the rings are left to fill and their writers to count.
const MAX_BACKLOG_BYTES: usize = 64 << 20;
/// With more than this, ever fewer of the clock's samples are kept, so that there is always room for the switches.
const THINNING_BACKLOG_BYTES: usize = 16 << 20;
/// The agents' rings are left sooner, since their writers can wait and the kernel cannot.
const MAX_TRACE_BACKLOG_BYTES: usize = 8 << 20;

/// The bytes that wait to be recorded: of observations, and of traces.
#[derive(Default)]
pub struct Backlog([AtomicUsize; 2]);

impl Backlog {
    fn bytes(&self) -> [usize; 2] {
        self.0.each_ref().map(|bytes| bytes.load(Ordering::Relaxed))
    }

    fn add(&self, bytes: [usize; 2]) {
        self.0.iter().zip(bytes).for_each(|(own, bytes)| _ = own.fetch_add(bytes, Ordering::Relaxed));
    }

    pub fn remove(&self, bytes: [usize; 2]) {
        self.0.iter().zip(bytes).for_each(|(own, bytes)| _ = own.fetch_sub(bytes, Ordering::Relaxed));
    }
}

pub struct Drain<'a> {
    arena: &'a Arena,
    rings: Rings<'a>,
    process_rings: ProcessRingDecoder,
    pub perf: Option<Perf>,
    pause_ns: u64,
    last_round: u64,
    /// When a round last came late. A burst that is not ended on time floods the rings.
    last_late_round: u64,
    /// Samples are completed from the living process, so they must be fresh.
    pub is_urgent: bool,
    backlog: &'a Backlog,
    /// Of the latest round that had traces. One such round may wait while another is recorded.
    trace_bytes: usize,
}

impl<'a> Drain<'a> {
    pub fn new(arena: &'a Arena, perf: Option<Perf>, backlog: &'a Backlog) -> Self {
        let process_rings = ProcessRingDecoder::default();
        Self {
            arena,
            rings: Rings::new(arena),
            process_rings,
            perf,
            pause_ns: 2 * MILLISECOND,
            last_round: clock::now(),
            last_late_round: 0,
            is_urgent: false,
            backlog,
            trace_bytes: 0,
        }
    }

    /// The length varies, so that rounds do not fall into step with the program.
    pub fn pause_ns(&self) -> u64 {
        let deadline = self.perf.as_ref().and_then(Perf::deadline).unwrap_or(u64::MAX);
        let pause_ns = fastrand::u64(self.pause_ns * 6 / 10..=self.pause_ns * 14 / 10);
        pause_ns.min(deadline.saturating_sub(clock::now()))
    }

    /// Since the last round.
    pub fn idle_ns(&self) -> u64 {
        clock::now() - self.last_round
    }

    pub fn is_backed_up(&self) -> bool {
        let is_in_burst = self.perf.as_ref().and_then(Perf::deadline).is_some();
        self.backlog.bytes()[0] > MAX_BACKLOG_BYTES && !is_in_burst
    }

    pub fn round(&mut self, is_last: bool) -> Round {
        let [observation_bytes, trace_bytes] = self.backlog.bytes();
        let most_bytes = MAX_TRACE_BACKLOG_BYTES + self.trace_bytes.min(4 * MAX_TRACE_BACKLOG_BYTES);
        let has_skipped_traces = !is_last && observation_bytes + trace_bytes > most_bytes;
        let mut round = Round {
            has_skipped_traces,
            losses: self.arena.take_losses().into(),
            suspended_ns: taut_wire::gpu::suspended_ns(clock::read(ClockId::Boottime), clock::now()),
            ..Round::default()
        };
        if !has_skipped_traces {
            self.rings.drain(RingKind::Trace, |batch| {
                round.add_ring_counters(&batch);
                round.bytes[1] += batch.bytes.len();
                round.traces.push(batch);
            });
            self.trace_bytes = round.bytes[1];
        }
        round.watermark = clock::now();
        if round.watermark - self.last_round > LATE_NS {
            self.last_late_round = round.watermark;
        }
        if let Some(perf) = &mut self.perf {
            let longest_ns = if self.is_urgent { MILLISECOND } else { LONGEST_PAUSE_NS };
            let excess = observation_bytes.saturating_sub(THINNING_BACKLOG_BYTES);
            let kept_share =
                if is_last { 1.0 } else { 1.0 - excess as f64 / (2 * THINNING_BACKLOG_BYTES) as f64 };
            let fullest = perf.drain(&mut round.observations, kept_share);
            let is_punctual = round.watermark - self.last_late_round > PUNCTUAL_NS;
            let may_burst = is_punctual && excess == 0 && fullest < 0.5 && !is_last;
            perf.steer_bursts(&mut round.observations, may_burst);
            self.pause_ns = (if fullest > 0.2 { self.pause_ns / 2 } else { self.pause_ns * 17 / 16 })
                .clamp(SHORTEST_PAUSE_NS, longest_ns.min(perf.longest_pause_ns()).max(SHORTEST_PAUSE_NS));
        } else {
            self.pause_ns = LONGEST_PAUSE_NS;
        }
        self.rings.drain(RingKind::Process, |mut batch| {
            self.process_rings.observe(&mut batch, clock::now(), &mut round.observations);
            round.add_ring_counters(&batch);
        });
        self.perf.iter_mut().filter(|_| !is_last).for_each(|perf| perf.steer_clock(&mut round.observations));
        // After the kernel's records, so that a ring closes only in a round after its thread's end.
        self.rings.reap(round.watermark);
        round.bytes[0] = round.observations.iter().map(Observation::bytes).sum::<usize>();
        self.backlog.add(round.bytes);
        self.last_round = clock::now();
        round
    }
}
