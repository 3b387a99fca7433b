//! The plan as a graph of instants, each of which needs some earlier instants.

use super::guesses::{Guess, GuessKind, Reading};
use super::plan::{Dependency, FIRST_BARRIER, LaneId, Plan, Point, PoolId, TimeKind};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use std::ops::Range;

/// The start of the run.
pub const ORIGIN: u32 = 0;

/// A wait that is unexplained for less is not counted as stretched.
const STRETCH_NS: u64 = 100_000;

/// The end of a stretch of work or of a wait, which began at the node before it on its lane.
#[derive(Clone, Copy)]
pub struct Node {
    pub time: u64,
    first_edge: u32,
    pub kind: TimeKind,
    pub is_work: bool,
    pub guess: Option<Guess>,
}

impl Node {
    /// Whether it is a timer's tick, which takes no time where its guess holds.
    #[inline]
    pub fn is_background(&self) -> bool {
        self.guess.is_some_and(|guess| guess.kind == GuessKind::Timer)
    }
}

#[derive(Clone, Copy)]
pub struct Edge {
    pub ns: u64,
    pub from: u32,
    pub is_inferred: bool,
}

pub struct Pool {
    pub guess: Option<Guess>,
    /// Each interchangeable edge and the node that it leads to, in the recorded order of those nodes.
    pub edges: Vec<(u32, u32)>,
}

#[derive(Default)]
pub struct Graph {
    /// The last is the end of the run.
    pub nodes: Vec<Node>,
    /// The nodes of each lane. The first stands at the start of the run.
    pub lanes: Vec<Range<usize>>,
    /// A node's first edge is from the node before it on its lane.
    pub edges: Vec<Edge>,
    /// Each node after all that it needs.
    pub order: Vec<u32>,
    pub pools: Vec<Pool>,
    /// By critical section: its lock.
    pub locks: Vec<u32>,
    /// By node: the critical section that begins there, and those that end there.
    pub acquires: FxHashMap<u32, u32>,
    pub releases: FxHashMap<u32, Vec<u32>>,
    /// Dependencies that went round in a circle, and so were left out.
    pub dropped: u64,
    /// Waits that lasted longer than all that they are known to need.
    pub stretched: u64,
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
        let releases = || plan.sections.iter().filter_map(|section| section.release);
        releases().for_each(|point| cuts[point.lane as usize].push(point.time));
        cuts.par_iter_mut().for_each(|cuts| cuts.sort());
        let pools = plan.pools.iter().map(|&guess| Pool { guess, edges: Vec::new() }).collect();
        let mut graph = Self {
            pools,
            locks: plan.sections.iter().map(|section| section.lock).collect(),
            ..Self::default()
        };
        graph.push(plan.window.from, TimeKind::Cpu, false, None);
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
                let node = graph.last();
                graph.nodes[node as usize].guess = wait.guess;
                graph.acquires.extend(wait.section.map(|section| (node, section.get() - 1)));
                graph.add_last_edge_to(wait.pool);
                graph.push_needs(&plan, wait.dependencies, &mut open);
                kind = wait.then;
            }
            work_until(&mut graph, lane.end, kind);
            graph.lanes.push(first..graph.nodes.len());
        }
        let first_barrier = graph.nodes.len() as u32;
        for (time, dependencies) in std::mem::take(&mut plan.barriers) {
            graph.push(time, TimeKind::Unrecorded, false, dependencies.is_empty().then_some((ORIGIN, 0)));
            graph.push_needs(&plan, dependencies, &mut open);
        }
        let resolve = |hints: &mut Vec<usize>, &place: &u32| {
            let Dependency { point, delay, is_inferred, .. } =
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
        let mut starts = FxHashMap::from_iter(graph.acquires.iter().map(|(&node, &section)| (section, node)));
        for (id, section) in (0..).zip(&plan.sections) {
            if let Some(start) = starts.remove(&id) {
                let end = section.release.map_or(start, |point| graph.node_at(point, &mut 0).max(start));
                graph.releases.entry(end).or_default().push(id);
            }
        }
        for pool in &mut graph.pools {
            pool.edges.sort_by_key(|&(_, node)| (graph.nodes[node as usize].time, node));
        }
        graph
    }

    pub fn last(&self) -> u32 {
        self.nodes.len() as u32 - 1
    }

    fn push(&mut self, time: u64, kind: TimeKind, is_work: bool, own: Option<(u32, u64)>) {
        self.nodes.push(Node { time, first_edge: self.edges.len() as u32, kind, is_work, guess: None });
        self.edges.extend(own.map(|(from, ns)| Edge { ns, from, is_inferred: false }));
    }

    fn add_last_edge_to(&mut self, pool: Option<PoolId>) {
        let edge = (self.edges.len() as u32 - 1, self.last());
        pool.into_iter().for_each(|pool| self.pools[pool.get() as usize - 1].edges.push(edge));
    }

    fn push_needs(&mut self, plan: &Plan, dependencies: Range<u32>, open: &mut Vec<u32>) {
        for dependency in dependencies {
            open.push(self.edges.len() as u32);
            self.edges.push(Edge { ns: 0, from: dependency, is_inferred: false });
            self.add_last_edge_to(plan.dependencies[dependency as usize].pool);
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
    pub fn edges_of(&self, node: u32) -> Range<usize> {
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
                        let from = if self.lane_of(node).is_some() && place > edges.start {
                            node - 1
                        } else {
                            ORIGIN
                        };
                        self.edges[place] = Edge { ns: 0, from, is_inferred: true };
                        self.dropped += 1;
                    } else {
                        stack.push((from, self.edges_of(from).start));
                    }
                    continue;
                }
                let room = |edge: &Edge| time - self.nodes[edge.from as usize].time;
                let edges = &mut self.edges[edges];
                edges.iter_mut().for_each(|edge| edge.ns = edge.ns.min(room(edge)));
                if let Some(latest) = edges.iter_mut().min_by_key(|edge| room(edge) - edge.ns) {
                    self.stretched += u64::from(
                        room(latest) - latest.ns > STRETCH_NS && node as usize + 1 < self.nodes.len(),
                    );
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

    /// Whether it is a wait that is likely to be for nothing that was recorded.
    pub fn is_sleep(&self, node: usize) -> bool {
        let Node { is_work, guess, .. } = self.nodes[node];
        !is_work && (self.edges_of(node as u32).len() == 1 || !Reading::LIKELY.holds(guess))
    }
}
