//! The thread that empties every ring, in rounds, and does nothing slower than copying.

use crate::arena::Arena;
use crate::clock::{self, MILLISECOND};
use crate::observation::Observation;
use crate::perf::Perf;
use crate::process_lane::ProcessLanes;
use crate::rings::{Batch, Rings};
use crate::standby::LATE_NS;
use std::sync::atomic::{AtomicUsize, Ordering};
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

/// Growing a heap takes the lock on the process's memory map. The thread that reads DWARF may hold it, and on a busy
/// machine get no CPU for longer than the kernel's rings last. So each heap starts with room for many rounds.
pub fn reserve_heaps() {
    const ROOM_BYTES: i32 = 16 << 20;
    // SAFETY: it only sets a number in the allocator.
    unsafe { libc::mallopt(libc::M_TOP_PAD, ROOM_BYTES) };
}

#[derive(Default)]
pub struct Round {
    /// Whatever caused an observation older than this is in this round or an earlier one.
    pub watermark: u64,
    pub observations: Vec<Observation>,
    /// All older than the watermark, so their threads are known once the observations are taken in.
    pub traces: Vec<Batch>,
    /// The trace lanes were left to fill, so they may hold events of any age.
    pub has_skipped_traces: bool,
    pub losses: crate::arena::Losses,
    pub lost_in_rings: u64,
    pub ring_wait_ns: u64,
    pub scribbled_pids: Vec<u32>,
    pub bytes: usize,
}

impl Round {
    fn count(&mut self, batch: &Batch) {
        self.lost_in_rings = self.lost_in_rings.saturating_add(batch.lost);
        self.ring_wait_ns = self.ring_wait_ns.saturating_add(batch.waited_ns);
        self.scribbled_pids.extend(batch.is_scribbled.then_some(batch.pid));
    }
}

pub struct Drain<'a> {
    arena: &'a Arena,
    rings: Rings<'a>,
    process_lanes: ProcessLanes,
    pub perf: Option<Perf>,
    pause_ns: u64,
    last_round: u64,
    /// When a round last came late. A burst that is not ended on time floods the rings.
    last_late_round: u64,
    /// Samples are completed from the living process, so they must be fresh.
    pub is_in_haste: bool,
    backlog: &'a AtomicUsize,
}

impl<'a> Drain<'a> {
    pub fn new(arena: &'a Arena, perf: Option<Perf>, backlog: &'a AtomicUsize) -> Self {
        let process_lanes = ProcessLanes::default();
        Self {
            arena,
            rings: Rings::new(arena),
            process_lanes,
            perf,
            pause_ns: 2 * MILLISECOND,
            last_round: clock::now(),
            last_late_round: 0,
            is_in_haste: false,
            backlog,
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
        self.backlog.load(Ordering::Relaxed) > MAX_BACKLOG_BYTES && !is_in_burst
    }

    pub fn round(&mut self, is_last: bool) -> Round {
        let has_skipped_traces = !is_last && self.backlog.load(Ordering::Relaxed) > MAX_TRACE_BACKLOG_BYTES;
        let mut round = Round { has_skipped_traces, losses: self.arena.take_losses(), ..Round::default() };
        if !has_skipped_traces {
            self.rings.drain(RingKind::Trace, |batch| {
                round.count(&batch);
                round.bytes += batch.bytes.len();
                round.traces.push(batch);
            });
        }
        round.watermark = clock::now();
        if round.watermark - self.last_round > LATE_NS {
            self.last_late_round = round.watermark;
        }
        if let Some(perf) = &mut self.perf {
            let longest_ns = if self.is_in_haste { MILLISECOND } else { LONGEST_PAUSE_NS };
            let excess = self.backlog.load(Ordering::Relaxed).saturating_sub(THINNING_BACKLOG_BYTES);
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
            self.process_lanes.observe(&mut batch, clock::now(), &mut round.observations);
            round.count(&batch);
        });
        // After the kernel's records, so that a ring closes only in a round after its thread's end.
        self.rings.reap(round.watermark);
        round.bytes += round.observations.iter().map(Observation::bytes).sum::<usize>();
        self.backlog.fetch_add(round.bytes, Ordering::Relaxed);
        self.last_round = clock::now();
        round
    }
}
