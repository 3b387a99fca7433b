//! How long to wait after a change before measuring.
//!
//! A faster producer fills its queue. The baseline that follows then runs at the consumer's pace until the
//! queue is empty again, and would hide the gain. So the wait is doubled while baselines look like that.

use crate::clock::MILLISECOND;

const FIRST_VISITS: u64 = 2;
const FIRST_NS: u64 = 5 * MILLISECOND;
const MAX_DOUBLINGS: u32 = 6;
/// Smaller gains are too close to the noise to tell anything.
const TELLING_GAIN: f64 = 0.1;
/// The share of a gain that may seem to carry over, on average.
const TOLERATED: f64 = 0.2;

#[derive(Default)]
pub struct Settling {
    doublings: u32,
    /// The time for each visit, in the last baseline that was accepted and in the last experiment.
    usual: Option<f64>,
    sped_up: Option<f64>,
    /// Grows with each baseline that starts fast, and shrinks with each that does not.
    suspicion: f64,
}

impl Settling {
    pub fn visits(&self) -> u64 {
        FIRST_VISITS << self.doublings
    }

    pub fn ns(&self) -> u64 {
        FIRST_NS << self.doublings
    }

    /// Takes the time for each visit in the two halves of a measurement. If it refuses, measure again.
    pub fn accepts(&mut self, speedup_percent: u32, halves: [Option<f64>; 2]) -> bool {
        let [Some(first), Some(second)] = halves else { return true };
        if speedup_percent > 0 {
            self.sped_up = Some(first.midpoint(second));
            return true;
        }
        let gain = self.usual.zip(self.sped_up.take()).map(|(usual, sped_up)| (usual, usual - sped_up));
        if let Some((usual, gain)) = gain.filter(|(usual, gain)| *gain > TELLING_GAIN * usual) {
            let carried_over = ((usual - first) / gain).clamp(-1.0, 1.0);
            self.suspicion = (self.suspicion + carried_over - TOLERATED).max(-1.0);
            if self.suspicion > 1.0 && self.doublings < MAX_DOUBLINGS {
                (self.doublings, self.suspicion) = (self.doublings + 1, 0.5);
            }
            if carried_over > 0.5 && self.suspicion > 0.0 {
                return false;
            }
        }
        self.usual = Some(second);
        true
    }
}
