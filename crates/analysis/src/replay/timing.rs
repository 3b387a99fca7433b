//! When each node comes if nothing but its dependencies holds it up, and the path that leads to a node.

use super::graph::{Edge, Graph, ORIGIN};
use super::guesses::Reading;
use super::plan::LaneId;
use std::ops::Range;

/// Where an earlier segment of the run has left each lane. All are 0 in the first segment.
#[derive(Default)]
pub struct Starts {
    pub origin: f64,
    pub lanes: Vec<f64>,
}

pub struct Scenario<'a, Factor> {
    /// By node: what the time that leads to it is multiplied by. The flag is false if the node keeps its recorded length.
    pub factor: Factor,
    pub reading: Reading,
    /// As in [`super::Change`].
    pub freed: &'a [bool],
    pub starts: &'a Starts,
}

impl<Factor: Fn(usize, bool) -> f64> Scenario<'_, Factor> {
    /// The edges of a node that count. A wait whose dependencies are in doubt may have only the edge from its own lane.
    #[inline]
    pub fn edges(&self, graph: &Graph, node: u32) -> Range<usize> {
        let all = graph.edges_of(node);
        let holds = self.reading.holds(graph.nodes[node as usize].guess) && !self.is_freed(node);
        if holds { all } else { all.start..all.start + 1 }
    }

    #[inline]
    pub fn is_freed(&self, node: u32) -> bool {
        self.freed.get(node as usize) == Some(&true)
    }

    /// How long an edge of that node takes.
    #[inline]
    pub fn length(&self, graph: &Graph, node: u32, edge: &Edge) -> f64 {
        let (own, node) = (&graph.nodes[node as usize], node as usize);
        match self.reading.holds(own.guess) {
            true if own.is_background() => 0.0,
            true => (self.factor)(node, true) * edge.ns as f64,
            false => (self.factor)(node, false) * (own.time - graph.nodes[node - 1].time) as f64,
        }
    }
}

/// A node of a path, and how long it took to get there from the one before.
#[derive(Clone, Copy)]
pub struct Step {
    pub node: u32,
    pub ns: f64,
    /// The path leaves this lane by a dependency that was inferred.
    pub is_inferred: bool,
}

/// By node: its time, and the node that it had to wait for last.
pub struct Timing {
    pub times: Vec<f64>,
    pub causes: Vec<u32>,
}

impl Timing {
    /// With only the origin and the first node of each lane in place.
    pub fn at_start(graph: &Graph, starts: &Starts) -> Self {
        let mut times = vec![0.0; graph.nodes.len()];
        times[ORIGIN as usize] = starts.origin;
        graph.lanes.iter().zip(&starts.lanes).for_each(|(nodes, &start)| times[nodes.start] = start);
        Self { times, causes: vec![ORIGIN; graph.nodes.len()] }
    }

    /// With as many cores as threads, with every task on the worker that ran it, and with locks taken in the recorded order.
    pub fn unconstrained(graph: &Graph, scenario: &Scenario<impl Fn(usize, bool) -> f64>) -> Self {
        let (mut timing, lanes_end) =
            (Self::at_start(graph, scenario.starts), graph.lanes.last().map_or(0, |nodes| nodes.end));
        for &node in &graph.order {
            let edges = &graph.edges[scenario.edges(graph, node)];
            if (node as usize) < lanes_end && edges[0].from == ORIGIN {
                continue;
            }
            // Of equals the first, which stays on the lane.
            let mut latest = (-1.0, ORIGIN);
            for edge in edges {
                let arrival = timing.times[edge.from as usize] + scenario.length(graph, node, edge);
                latest = if arrival > latest.0 { (arrival, edge.from) } else { latest };
            }
            (timing.times[node as usize], timing.causes[node as usize]) = latest;
        }
        timing
    }

    pub fn end(&self) -> f64 {
        self.times.last().copied().unwrap_or(0.0)
    }

    /// The chain that sets the time of `node`, from its start, and the lane on which it starts.
    pub fn path(&self, graph: &Graph, mut node: u32) -> (Vec<Step>, Option<LaneId>) {
        let (mut path, mut is_inferred, mut first_lane) = (Vec::new(), false, None);
        while node != ORIGIN {
            let cause = self.causes[node as usize];
            first_lane = (cause == ORIGIN).then(|| graph.lane_of(node)).flatten();
            let ns = self.times[node as usize] - self.times[cause as usize];
            path.extend((ns > 0.0 && first_lane.is_none()).then_some(Step { node, ns, is_inferred }));
            if cause + 1 != node {
                let is_barrier = graph.lanes.last().is_none_or(|lane| node as usize >= lane.end);
                let edge = graph.edges[graph.edges_of(node)].iter().find(|edge| edge.from == cause);
                is_inferred = edge.is_some_and(|edge| edge.is_inferred) || is_inferred && is_barrier;
            }
            node = cause;
        }
        path.reverse();
        (path, first_lane)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::replay::plan::{Dependency, Plan, Point, TimeKind};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use taut_recording::Window;

    type Waiting = (u32, u64, u64, Vec<(u32, u64, u64)>);

    /// Its waits overlap, and need points in the future and in circles, as in a damaged recording.
    fn graph(waits: &[Waiting]) -> Graph {
        let mut plan = Plan { window: Window { from: 5, to: 90 }, ..Plan::default() };
        let ends = [90, 70, 85].map(|end| Point { lane: plan.add_lane(end), time: end }.known());
        for (lane, start, ns, dependencies) in waits {
            let dependencies = Vec::from_iter(
                dependencies
                    .iter()
                    .map(|&(lane, time, delay)| Dependency { delay, ..Point { lane, time }.known() }),
            );
            let dependencies = if dependencies.len() == 3 {
                vec![plan.barrier(&dependencies).known()]
            } else {
                dependencies
            };
            plan.wait(*lane, (*start, start + ns), TimeKind::Communication, ns / 2, dependencies);
        }
        plan.settle();
        plan.barrier_at(90, &ends);
        Graph::of(plan)
    }

    fn timing(graph: &Graph, factor: impl Fn(usize) -> f64) -> Timing {
        Timing::unconstrained(
            graph,
            &Scenario {
                factor: |node, _| factor(node),
                reading: Reading::LIKELY,
                freed: &[],
                starts: &Starts::default(),
            },
        )
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 500, ..Default::default() })]

        #[test]
        fn any_plan_replays_to_itself_and_its_path_has_all_its_time(
            waits in prop::collection::vec((0..3u32, 0..100u64, 0..12u64, prop::collection::vec((0..3u32, 0..100u64, 0..5u64), 0..4)), 0..30),
        ) {
            let graph = graph(&waits);
            prop_assert_eq!(timing(&graph, |_| 1.0).times, Vec::from_iter(graph.nodes.iter().map(|node| node.time as f64 - 5.0)));
            let path = |timing: Timing| timing.path(&graph, graph.last()).0;
            let factor = |node| (node % 3) as f64 / 2.0;
            prop_assert_eq!(path(timing(&graph, |_| 1.0)).iter().map(|step| step.ns).sum::<f64>(), 85.0);
            prop_assert_eq!(path(timing(&graph, factor)).iter().map(|step| step.ns).sum::<f64>(), timing(&graph, factor).end());
        }
    }
}
