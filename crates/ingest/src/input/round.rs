//! What one pass over all the rings found.

use super::observation::Observation;
use taut_patching::{Origin, Survey};
use taut_symbols::Binary;
use taut_wire::Ticks;
use taut_wire::wrapped::BlockingCall;

#[derive(Default)]
pub struct Round {
    /// Whatever caused an observation older than this is in this round or an earlier one.
    pub watermark: u64,
    pub observations: Vec<Observation>,
    /// All older than the watermark, so their threads are known once the observations have been applied.
    pub traces: Vec<RingBatch>,
    /// The trace rings were left to fill, so they may hold events of any age.
    pub has_skipped_traces: bool,
    /// Events that agents dropped other than for want of room, by cause.
    pub losses: Vec<(&'static str, u64)>,
    pub lost_in_rings: u64,
    pub ring_wait_ns: u64,
    /// The processes that overwrote one of their rings.
    pub corrupt_pids: Vec<u32>,
    /// How far the boot clock is ahead of the monotonic one.
    pub suspended_ns: u64,
    /// Roughly the memory that the observations take, and the traces.
    pub bytes: [usize; 2],
}

impl Round {
    pub fn add_ring_counters(&mut self, batch: &RingBatch) {
        self.lost_in_rings = self.lost_in_rings.saturating_add(batch.lost);
        self.ring_wait_ns = self.ring_wait_ns.saturating_add(batch.waited_ns);
        self.corrupt_pids.extend(batch.is_corrupt.then_some(batch.pid));
    }
}

/// What one ring held.
#[derive(Clone, Default)]
pub struct RingBatch {
    pub slot: usize,
    pub pid: u32,
    pub image: u32,
    pub bytes: Vec<u8>,
    /// Read just after the records were, to complete their short time stamps.
    pub ticks: Ticks,
    pub lost: u64,
    pub waited_ns: u64,
    pub blocking_call: BlockingCall,
    pub is_corrupt: bool,
    /// Its encoder is gone, and the slot may get another.
    pub is_last: bool,
}

/// What the recorder has to know of a request for patches, before any call to the patched code arrives.
pub enum PatchPlan {
    Binary { order: u32, binary: Box<Binary>, survey: Survey, origins: Vec<Origin> },
    Failure(String),
}

/// The end of the recording.
#[derive(Clone, Copy)]
pub struct RunEnd {
    pub time: u64,
    /// False if the program runs on.
    pub has_program_ended: bool,
    /// The kernel's account of the CPU time of the program and of all that it waited for. 0 if it runs on.
    pub charged_ns: u64,
}
