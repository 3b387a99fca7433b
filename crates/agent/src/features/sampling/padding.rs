//! Making the sample of a shallow Python stack take as long as that of the thread's deep ones.
//!
//! Ticks are evenly spaced, and each sample delays the program. If one part of a loop had slower samples, the ticks
//! would move through that part at another pace than through the rest, and so hit it too seldom or too often. Where
//! the loop's period is near the tick's, or a fraction of it, shares would be wrong by tens of points.

use core::cell::Cell;

/// The samples of stacks whose depths are this close differ by too little to matter.
const SIMILAR_DEPTH: u64 = 100;
/// A deep stack is forgotten after this many shallow samples in a row.
const REMEMBERED_SAMPLES: u32 = 256;
const AVERAGED_SAMPLES: u64 = 8;

/// All zero is a thread that has taken no sample.
#[derive(Default)]
pub struct Padding {
    greatest_depth: Cell<u64>,
    /// The mean cost of samples near that depth.
    deep_cost_ns: Cell<u64>,
    samples_since_deep: Cell<u32>,
}

impl Padding {
    /// Returns how much longer the sample must take.
    pub fn after_sample(&self, depth: u64, cost_ns: u64) -> u64 {
        let (greatest, deep_ns) = (self.greatest_depth.get(), self.deep_cost_ns.get());
        let shallow_samples = self.samples_since_deep.take();
        if depth.abs_diff(greatest) < SIMILAR_DEPTH {
            self.greatest_depth.set(greatest.max(depth));
            self.deep_cost_ns
                .set((deep_ns - deep_ns / AVERAGED_SAMPLES).saturating_add(cost_ns / AVERAGED_SAMPLES));
        } else if depth > greatest || shallow_samples >= REMEMBERED_SAMPLES {
            self.greatest_depth.set(depth);
            self.deep_cost_ns.set(cost_ns);
        } else {
            self.samples_since_deep.set(shallow_samples.wrapping_add(1));
            return deep_ns.saturating_sub(cost_ns);
        }
        0
    }
}
