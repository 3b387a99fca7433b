//! How long to wait after a change before measuring.
//!
//! While a queue fills or drains, visits come at the pace of one stage and not of the whole. There are two
//! signs that measuring began too soon, and each makes the wait longer:
//!
//! - The baseline after a gain starts as fast as the experiment was. It is living off a full queue.
//! - The target has another share of the CPU time than in the baseline. In a steady state every stage does
//!   the same work for each visit, however fast. Spinning shows this sign too, and then only wastes time.

use rustc_hash::FxHashMap;
use taut_ingest::time::MILLISECOND;
use taut_recording::Experiment;

const FIRST_VISITS: u64 = 2;
const FIRST_NS: u64 = 5 * MILLISECOND;
const MAX_DOUBLINGS: u32 = 7;
const MAX_DOUBLINGS_FOR_SHARE: u32 = 4;
/// Smaller gains are too close to the noise to tell anything.
const TELLING_GAIN: f64 = 0.1;
/// How much of a gain may seem to carry over, and how far a share may shift, on average.
const TOLERATED_CARRY: f64 = 0.2;
const TOLERATED_SHIFT: f64 = 0.015;
/// The shift beyond that, summed over experiments, that chance does not explain.
const TELLING_SHIFT: f64 = 0.09;

#[derive(Default)]
pub struct Settling {
    doublings: u32,
    /// The time for each visit, in the last baseline that was accepted and in the last experiment.
    usual: Option<f64>,
    sped_up: Option<f64>,
    /// Grows with each baseline that starts fast, and shrinks with each that does not.
    carry: f64,
    usual_share: f64,
    /// The evidence that a share rises, and that it falls. By target and speed-up, since a small one may shift nothing.
    shifts: FxHashMap<(String, u64), [f64; 2]>,
}

impl Settling {
    pub fn visits(&self) -> u64 {
        FIRST_VISITS << self.doublings
    }

    pub fn ns(&self) -> u64 {
        FIRST_NS << self.doublings
    }

    /// `halves` has the time for each visit in the two halves of the experiment. If it refuses, measure again.
    pub fn accepts(&mut self, experiment: &Experiment, halves: [Option<f64>; 2]) -> bool {
        let [Some(first), Some(second)] = halves else { return true };
        let share = experiment.checks.target_ns as f64 / experiment.checks.busy_ns.max(1) as f64;
        if experiment.speedup_percent > 0 {
            self.sped_up = Some(first.midpoint(second));
            self.watch_share(experiment, share - self.usual_share);
            return true;
        }
        let gain = self.usual.zip(self.sped_up.take()).map(|(usual, sped_up)| (usual, usual - sped_up));
        if let Some((usual, gain)) = gain.filter(|(usual, gain)| *gain > TELLING_GAIN * usual) {
            let carried_over = ((usual - first) / gain).clamp(-1.0, 1.0);
            self.carry = (self.carry + carried_over - TOLERATED_CARRY).max(-1.0);
            if self.carry > 1.0 && self.doublings < MAX_DOUBLINGS {
                (self.doublings, self.carry) = (self.doublings + 1, 0.5);
            }
            if carried_over > 0.5 && self.carry > 0.0 {
                return false;
            }
        }
        (self.usual, self.usual_share) = (Some(second), share);
        true
    }

    fn watch_share(&mut self, experiment: &Experiment, shift: f64) {
        let [rising, falling] =
            self.shifts.entry((experiment.target.clone(), experiment.speedup_percent.into())).or_default();
        *rising = (*rising + shift - TOLERATED_SHIFT).max(0.0);
        *falling = (*falling - shift - TOLERATED_SHIFT).max(0.0);
        if rising.max(*falling) > TELLING_SHIFT && self.doublings < MAX_DOUBLINGS_FOR_SHARE {
            self.doublings = MAX_DOUBLINGS_FOR_SHARE.min(self.doublings + 2);
            self.shifts.clear();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use taut_recording::Checks;

    /// The wait after twenty rounds of a baseline and an experiment, each a period and a share.
    fn visits_after(baseline: impl Fn(u64) -> f64, share: impl Fn(u64) -> u64) -> u64 {
        let mut settling = Settling::default();
        let measured = |speedup_percent, target_ns| Experiment {
            speedup_percent,
            checks: Checks { busy_ns: 100, target_ns, ..Checks::default() },
            ..Experiment::default()
        };
        settling.accepts(&measured(0, 60), [Some(10.0); 2]);
        for _ in 0..20 {
            settling.accepts(&measured(50, share(settling.visits())), [Some(7.0); 2]);
            settling.accepts(&measured(0, 60), [Some(baseline(settling.visits())), Some(10.0)]);
        }
        settling.visits()
    }

    #[test]
    fn the_wait_grows_until_it_outlasts_a_queue_and_no_further() {
        assert_eq!(visits_after(|_| 10.0, |_| 61), 2);
        assert_eq!(visits_after(|visits| if visits < 13 { 7.0 } else { 10.0 }, |_| 60), 16);
        assert_eq!(visits_after(|_| 10.0, |visits| if visits < 6 { 67 } else { 60 }), 8);
    }
}
