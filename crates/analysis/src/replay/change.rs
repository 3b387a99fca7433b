//! A change to the program, as what it does to each node of a segment.

use super::profiles::NONE;
use super::segment::Segment;
use crate::intervals::Overlaps;

/// The default changes nothing.
#[derive(Default)]
pub struct Change {
    /// By node: what its time is multiplied by. May be empty.
    pub factors: Vec<f32>,
    /// By node: it no longer waits for anything. May be empty.
    pub freed: Vec<bool>,
    /// The share of the waiting for a core that goes away.
    pub more_cores: f64,
}

impl Change {
    pub fn of_factors(factors: Vec<f32>) -> Self {
        Self { factors, ..Self::default() }
    }

    /// A change that is yet to be filled in.
    pub fn blank(segment: &Segment) -> Self {
        let nodes = segment.graph.nodes.len();
        Self { factors: vec![1.0; nodes], freed: vec![false; nodes], more_cores: 0.0 }
    }

    /// The time that each sample stands for is multiplied by a factor, which is asked for by lane and place.
    pub fn of_samples(segment: &Segment, factor: impl Fn(usize, usize) -> f64) -> Self {
        let (profiles, mut change) = (&segment.profiles, Self::blank(segment));
        let mut left = vec![0.0; profiles.weights.len()];
        for (lane, (contents, own)) in segment.contents.iter().zip(&profiles.of_samples).enumerate() {
            for (place, (sample, &profile)) in
                contents.samples.iter().zip(own).enumerate().filter(|(_, own)| *own.1 != NONE)
            {
                left[profile as usize] += sample.weight.max(1) as f64 * factor(lane, place);
            }
        }
        for (factor, &profile) in
            change.factors.iter_mut().zip(&profiles.of_nodes).filter(|(_, own)| **own != NONE)
        {
            *factor = (left[profile as usize] / profiles.weights[profile as usize]) as f32;
        }
        change
    }

    /// Multiplies a lane's time within some stretches, which are in order and do not overlap.
    pub fn scale(&mut self, segment: &Segment, lane: usize, stretches: &[(u64, u64)], factor: f64) {
        let mut overlaps = Overlaps::new(stretches);
        for node in segment.nodes_of(lane) {
            let (start, end) = segment.graph.stretch(node);
            let share = overlaps.with((start, end)) as f64 / (end - start).max(1) as f64;
            self.factors[node] *= (1.0 - share * (1.0 - factor)) as f32;
        }
    }

    pub fn free(&mut self, node: usize) {
        (self.factors[node], self.freed[node]) = (0.0, true);
    }
}
