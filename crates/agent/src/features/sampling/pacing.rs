//! Skipping samples where they would take too much of a thread's time, as those of a very deep stack do. The next
//! sample carries their weight.

use crate::sys;
use core::cell::Cell;
use taut_wire::hash::mix;

/// Samples that take longer than this on average are spaced out, by so many times their cost.
const COSTLY_SAMPLE_NS: u64 = 50_000;
const GAP_PER_COST: u64 = 24;
/// After a much longer gap, the collector would conclude that the thread has lost its timer.
const LONGEST_GAP_NS: u64 = 20_000_000;
/// The gap follows the mean of about this many samples. If it followed the last one, the time after a deep stack
/// would go to the shallow stack that comes next.
const AVERAGED_SAMPLES: u64 = 16;

/// All zero is a thread that has taken no sample.
pub struct Pacing {
    mean_cost_ns: Cell<u64>,
    /// A sample can take longer than the period, and the program would then never run.
    rests_until: Cell<u64>,
    /// For samples of time and for those of events. With one gap for both, the more frequent would take every turn.
    gaps_end: [Cell<u64>; 2],
}

impl Pacing {
    pub fn unless_resting(&self, is_of_event: bool, sample: impl FnOnce() -> Option<()>) {
        let ([of_time, of_events], start) = (&self.gaps_end, sys::monotonic_ns());
        let gap_end = if is_of_event { of_events } else { of_time };
        if start < self.rests_until.get().max(gap_end.get()) {
            return;
        }
        let (is_taken, end) = (sample().is_some(), sys::monotonic_ns());
        let (cost_ns, mean_ns) = (end.wrapping_sub(start), self.mean_cost_ns.get());
        self.rests_until.set(end.wrapping_add(cost_ns));
        if is_taken {
            // A sample far above the mean may only have been preempted.
            let counted_ns = cost_ns.min(mean_ns.max(COSTLY_SAMPLE_NS).saturating_mul(4));
            let mean_ns =
                (mean_ns - mean_ns / AVERAGED_SAMPLES).saturating_add(counted_ns / AVERAGED_SAMPLES);
            self.mean_cost_ns.set(mean_ns);
            if mean_ns > COSTLY_SAMPLE_NS {
                // Gaps of one length could fall into step with a loop.
                let gap_ns = mean_ns.saturating_mul(GAP_PER_COST).min(LONGEST_GAP_NS);
                let share = 128 + (mix([end, 0, 0, 0]) >> 56);
                gap_end.set(end.wrapping_add(gap_ns * share / 256));
            }
        }
    }
}
