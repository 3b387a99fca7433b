//! Skipping samples where they would take too much of a thread's time, as those of a very deep stack do. The next
//! sample carries their weight.

use super::padding::Padding;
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
/// No machine reads its clock in less time.
const QUICKEST_CLOCK_NS: u64 = 8;

/// All zero is a thread that has taken no sample.
pub struct Pacing {
    mean_cost_ns: Cell<u64>,
    /// A sample can take longer than the period, and the program would then never run.
    rests_until: Cell<u64>,
    /// For samples of time and for those of events. With one gap for both, the more frequent would take every turn.
    gaps_end: [Cell<u64>; 2],
    padding: Padding,
}

impl Pacing {
    /// `sample` returns the depth of the Python stack, if it sends a sample.
    pub fn unless_resting(&self, is_of_event: bool, sample: impl FnOnce() -> Option<u64>) {
        let ([of_time, of_events], start) = (&self.gaps_end, sys::monotonic_ns());
        let gap_end = if is_of_event { of_events } else { of_time };
        if start < self.rests_until.get().max(gap_end.get()) {
            return;
        }
        let (depth, end, mean_ns) = (sample(), sys::monotonic_ns(), self.mean_cost_ns.get());
        // A sample far above the mean may only have been preempted, and then neither a rest nor a gap is needed.
        let cost_ns = end.wrapping_sub(start).min(mean_ns.max(COSTLY_SAMPLE_NS).saturating_mul(4));
        let padding_ns =
            depth.filter(|_| !is_of_event).map_or(0, |depth| self.padding.after_sample(depth, cost_ns));
        let (end, cost_ns) = (spin(end, padding_ns), cost_ns.saturating_add(padding_ns));
        self.rests_until.set(end.wrapping_add(cost_ns));
        if depth.is_some() {
            let mean_ns = (mean_ns - mean_ns / AVERAGED_SAMPLES).saturating_add(cost_ns / AVERAGED_SAMPLES);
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

/// Returns the time at the end. The reads are counted, because a coarse clock can stand still for a whole tick.
fn spin(start: u64, duration_ns: u64) -> u64 {
    let readings = (0..duration_ns / QUICKEST_CLOCK_NS).map(|_| sys::monotonic_ns());
    readings.take_while(|now| now.wrapping_sub(start) < duration_ns).last().unwrap_or(start)
}
