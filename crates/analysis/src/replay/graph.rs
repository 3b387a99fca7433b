//! The plan as a graph of instants, and the replay itself: each comes as soon as all that it needs allows.

use super::plan::{Dependency, FIRST_BARRIER, LaneId, Plan, Point, TimeKind};
use rayon::prelude::*;
use std::ops::Range;

/// The start of the run.
const ORIGIN: u32 = 0;

/// The end of a stretch of work or of a wait, which began at the node before it on its lane.
#[derive(Clone, Copy)]
pub struct Node {
    pub time: u64,
    first_edge: u32,
    pub kind: TimeKind,
    pub is_work: bool,
}

#[derive(Clone, Copy)]
struct Edge {
    ns: u64,
    from: u32,
    is_inferred: bool,
}

/// A node of a path, and how long it took to get there from the one before.
#[derive(Clone, Copy)]
pub struct Step {
    pub node: u32,
    pub ns: f64,
    /// The path leaves this lane by a dependency that was inferred.
    pub is_inferred: bool,
}

pub struct Graph {
    /// The last is the end of the run.
    pub nodes: Vec<Node>,
    /// The nodes of each lane. The first stands at the start of the run.
    pub lanes: Vec<Range<usize>>,
    edges: Vec<Edge>,
    /// Each node after all that it needs.
    order: Vec<u32>,
}

impl Graph {
    /// The plan is settled, and its last barrier is the end of the run.
    pub fn of(mut plan: Plan) -> Self {
        let mut cuts = vec![Vec::new(); plan.lanes.len()];
        for Dependency { point, .. } in
            plan.dependencies.iter().filter(|dependency| dependency.point.lane < FIRST_BARRIER)
        {
            cuts[point.lane as usize].push(point.time);
        }
        cuts.par_iter_mut().for_each(|cuts| cuts.sort());
        let mut graph = Self { nodes: Vec::new(), lanes: Vec::new(), edges: Vec::new(), order: Vec::new() };
        graph.nodes.push(Node { time: plan.window.from, first_edge: 0, kind: TimeKind::Cpu, is_work: false });
        // Edges that still hold the index of a dependency.
        let mut open = Vec::new();
        for (lane, cuts) in std::mem::take(&mut plan.lanes).into_iter().zip(cuts) {
            let (first, mut cuts, mut kind) = (graph.nodes.len(), cuts.into_iter().peekable(), TimeKind::Cpu);
            graph.push(plan.window.from, TimeKind::Cpu, false, Some((ORIGIN, 0)));
            let mut work_until = |graph: &mut Self, end: u64, kind| {
                for time in std::iter::from_fn(|| cuts.next_if(|&cut| cut < end)).chain([end]) {
                    if let ns @ 1.. = time.saturating_sub(graph.nodes[graph.last() as usize].time) {
                        graph.push(time, kind, true, Some((graph.last(), ns)));
                    }
                }
            };
            for wait in lane.waits {
                work_until(&mut graph, wait.start, kind);
                graph.push(wait.end, wait.kind, false, Some((graph.last(), wait.own_ns)));
                graph.push_needs(wait.dependencies, &mut open);
                kind = wait.then;
            }
            work_until(&mut graph, lane.end, kind);
            graph.lanes.push(first..graph.nodes.len());
        }
        let first_barrier = graph.nodes.len() as u32;
        for (time, dependencies) in std::mem::take(&mut plan.barriers) {
            graph.push(time, TimeKind::Unrecorded, false, dependencies.is_empty().then_some((ORIGIN, 0)));
            graph.push_needs(dependencies, &mut open);
        }
        let resolve = |hints: &mut Vec<usize>, &place: &u32| {
            let Dependency { point, delay, is_inferred } =
                plan.dependencies[graph.edges[place as usize].from as usize];
            let from = point.lane.checked_sub(FIRST_BARRIER).map_or_else(
                || graph.node_at(point, &mut hints[point.lane as usize]),
                |barrier| first_barrier + barrier,
            );
            Edge { ns: delay, from, is_inferred }
        };
        let resolved: Vec<_> =
            open.par_iter().with_min_len(1 << 16).map_init(|| vec![0; graph.lanes.len()], resolve).collect();
        open.into_iter().zip(resolved).for_each(|(place, edge)| graph.edges[place as usize] = edge);
        graph.put_in_order();
        graph
    }

    fn last(&self) -> u32 {
        self.nodes.len() as u32 - 1
    }

    fn push(&mut self, time: u64, kind: TimeKind, is_work: bool, own: Option<(u32, u64)>) {
        self.nodes.push(Node { time, first_edge: self.edges.len() as u32, kind, is_work });
        self.edges.extend(own.map(|(from, ns)| Edge { ns, from, is_inferred: false }));
    }

    fn push_needs(&mut self, dependencies: Range<u32>, open: &mut Vec<u32>) {
        for dependency in dependencies {
            open.push(self.edges.len() as u32);
            self.edges.push(Edge { ns: 0, from: dependency, is_inferred: false });
        }
    }

    /// The first at that time. For a point inside a wait, the wait's start. Most points lie just after the last, at `hint`.
    fn node_at(&self, Point { lane, time }: Point, hint: &mut usize) -> u32 {
        let nodes = &self.nodes[self.lanes[lane as usize].clone()];
        let is_sooner = |node: &Node| node.time < time;
        let near = hint.saturating_sub(8)..(*hint + 16).min(nodes.len());
        let place = match near.start + nodes[near.clone()].partition_point(is_sooner) {
            place if place > near.start && place < near.end => place,
            _ => nodes.partition_point(is_sooner),
        };
        *hint = place;
        let is_there = nodes.get(place).is_some_and(|node| node.time == time);
        (self.lanes[lane as usize].start + place - usize::from(!is_there)) as u32
    }

    #[inline]
    fn edges_of(&self, node: u32) -> Range<usize> {
        let end = self.nodes.get(node as usize + 1).map_or(self.edges.len(), |next| next.first_edge as usize);
        self.nodes[node as usize].first_edge as usize..end
    }

    /// Also drops what would go round in a circle or back in time, and lengthens each node's latest edge to end at
    /// its time. So a replay with no change gives back the run, whatever the recording holds.
    fn put_in_order(&mut self) {
        let (mut is_open, mut is_done) = (vec![false; self.nodes.len()], vec![false; self.nodes.len()]);
        let mut stack = Vec::new();
        is_done[ORIGIN as usize] = true;
        for root in 0..=self.last() {
            stack.extend((!is_done[root as usize]).then(|| (root, self.edges_of(root).start)));
            while let Some((node, next)) = stack.pop() {
                let (edges, time) = (self.edges_of(node), self.nodes[node as usize].time);
                is_open[node as usize] = true;
                if let Some(place) = (next..edges.end).find(|&place| {
                    !is_done[self.edges[place].from as usize]
                        || self.nodes[self.edges[place].from as usize].time > time
                }) {
                    let from = self.edges[place].from;
                    stack.push((node, place + 1));
                    if is_open[from as usize] || self.nodes[from as usize].time > time {
                        self.edges[place] = Edge { ns: 0, from: ORIGIN, is_inferred: true };
                    } else {
                        stack.push((from, self.edges_of(from).start));
                    }
                    continue;
                }
                let room = |edge: &Edge| time - self.nodes[edge.from as usize].time;
                let edges = &mut self.edges[edges];
                edges.iter_mut().for_each(|edge| edge.ns = edge.ns.min(room(edge)));
                if let Some(latest) = edges.iter_mut().min_by_key(|edge| room(edge) - edge.ns) {
                    latest.ns = room(latest);
                }
                is_done[node as usize] = true;
                self.order.push(node);
            }
        }
    }

    pub fn lane_of(&self, node: u32) -> Option<LaneId> {
        let lane = self.lanes.partition_point(|lane| lane.end <= node as usize);
        (lane < self.lanes.len()).then_some(lane as LaneId)
    }

    /// From the node before it, of one that is not the first of its lane.
    pub fn stretch(&self, node: usize) -> (u64, u64) {
        (self.nodes[node - 1].time, self.nodes[node].time)
    }

    /// Whether it is a wait for nothing that was recorded.
    pub fn is_sleep(&self, node: usize) -> bool {
        !self.nodes[node].is_work && self.edges_of(node as u32).len() == 1
    }

    /// When each node comes, from the start, if the time that leads to it is multiplied by `factor`.
    pub fn replay(&self, factor: impl Fn(usize) -> f64) -> Vec<f64> {
        let mut times = vec![0.0; self.nodes.len()];
        for &node in &self.order {
            let factor = factor(node as usize);
            let arrivals = self.edges[self.edges_of(node)]
                .iter()
                .map(|edge| times[edge.from as usize] + edge.ns as f64 * factor);
            times[node as usize] = arrivals.fold(0.0, f64::max);
        }
        times
    }

    /// The chain that sets the length of that replay, from its start. Barriers take no time, and only the last is in it.
    pub fn critical_path(&self, factor: impl Fn(usize) -> f64) -> Vec<Step> {
        let (times, mut path, mut node, mut is_inferred) =
            (self.replay(&factor), Vec::new(), self.last(), false);
        while node != ORIGIN {
            let ns = |edge: &Edge| edge.ns as f64 * factor(node as usize);
            let arrival = |edge: &Edge| times[edge.from as usize] + ns(edge);
            // Of equals the first, which stays on the lane.
            let edges = self.edges[self.edges_of(node)].iter().rev();
            let Some(edge) = edges.max_by(|a, b| arrival(a).total_cmp(&arrival(b))) else { break };
            path.extend((ns(edge) > 0.0).then(|| Step { node, ns: ns(edge), is_inferred }));
            if edge.from + 1 != node {
                let is_barrier = self.lanes.last().is_none_or(|lane| node as usize >= lane.end);
                is_inferred = edge.is_inferred || is_inferred && is_barrier;
            }
            node = edge.from;
        }
        path.reverse();
        path
    }
}

#[cfg(test)]
mod tests {
    use super::*;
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

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 500, ..Default::default() })]

        #[test]
        fn any_plan_replays_to_itself_and_its_path_has_all_its_time(
            waits in prop::collection::vec((0..3u32, 0..100u64, 0..12u64, prop::collection::vec((0..3u32, 0..100u64, 0..5u64), 0..4)), 0..30),
        ) {
            let graph = graph(&waits);
            prop_assert_eq!(graph.replay(|_| 1.0), Vec::from_iter(graph.nodes.iter().map(|node| node.time as f64 - 5.0)));
            let factor = |node| (node % 3) as f64 / 2.0;
            prop_assert_eq!(graph.critical_path(|_| 1.0).iter().map(|step| step.ns).sum::<f64>(), 85.0);
            prop_assert_eq!(graph.critical_path(factor).iter().map(|step| step.ns).sum::<f64>(), *graph.replay(factor).last().unwrap());
        }
    }
}
