//! How many threads are at work at any moment.

use super::view::View;

#[derive(Default)]
pub struct Load {
    starts: Vec<u64>,
    ends: Vec<u64>,
}

impl Load {
    pub fn of(stretches: impl Iterator<Item = (u64, u64)>) -> Self {
        let (mut starts, mut ends): (Vec<_>, Vec<_>) = stretches.unzip();
        starts.sort_unstable();
        ends.sort_unstable();
        Self { starts, ends }
    }

    /// A thread whose samples mostly spin is a pool's, and does no work.
    pub fn of_work(view: &View, lanes: impl Iterator<Item = usize>) -> Self {
        let graph = &view.segment.graph;
        let is_working = |&lane: &usize| {
            let running = || view.samples(lane).filter(|own| !own.sample.is_blocked);
            2 * running().filter(|own| own.site.is_spinning).count() <= running().count()
        };
        let nodes = lanes.filter(is_working).flat_map(|lane| view.segment.nodes_of(lane));
        Self::of(nodes.filter(|&node| graph.nodes[node].is_work).map(|node| graph.stretch(node)))
    }

    pub fn at(&self, time: u64) -> usize {
        self.starts
            .partition_point(|&start| start < time)
            .saturating_sub(self.ends.partition_point(|&end| end < time))
    }
}
