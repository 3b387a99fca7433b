//! About how much longer Taut made the run: by what it does in the program's threads, and by taking their cores.

use crate::findings::critical::Critical;
use crate::findings::run::Run;
use crate::findings::view::View;
use crate::intervals::Overlaps;

/// On the critical path.
#[derive(Default)]
pub struct OwnCost {
    instrumented_ns: f64,
    preempted_ns: f64,
}

impl OwnCost {
    pub fn observe(&mut self, view: &View, critical: &Critical) {
        let graph = &view.segment.graph;
        for lane in view.threads() {
            let mut preempted = Overlaps::new(&view.segment.contents[lane].preempted);
            for (node, ns) in critical.nodes_of(lane).filter(|&(node, _)| graph.nodes[node].is_work) {
                let preempted_ns = preempted.with(graph.stretch(node)) as f64;
                self.instrumented_ns +=
                    (ns * f64::from(1.0 - view.segment.net_shares[node]) - preempted_ns).max(0.0);
                self.preempted_ns += preempted_ns;
            }
        }
    }

    pub fn ns(&self, run: &Run) -> f64 {
        self.instrumented_ns + self.preempted_ns.min(run.collector_ns())
    }
}
