//! A discrete-event simulation, in which threads share cores, wait for locks, and take tasks from pools.
//!
//! The threads that want a group's cores all advance at the same rate, as under a fair scheduler. So each group keeps
//! one clock of the CPU time that any of them has had, and a stretch of work ends at a known reading of that clock.

use super::cores::{CoreUse, Cores};
use super::graph::{Graph, ORIGIN};
use super::timing::{Scenario, Timing};
use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, VecDeque};

const NO_POOL: u32 = u32::MAX;

/// The edges by the node that they come from.
pub struct Successors {
    first: Vec<u32>,
    all: Vec<Successor>,
}

#[derive(Clone, Copy, Default)]
struct Successor {
    edge: u32,
    node: u32,
    pool: u32,
}

impl Successors {
    pub fn of(graph: &Graph) -> Self {
        let (mut first, mut pools) = (vec![0; graph.nodes.len() + 2], vec![NO_POOL; graph.edges.len()]);
        for (id, pool) in (0..).zip(&graph.pools) {
            pool.edges.iter().for_each(|&(edge, _)| pools[edge as usize] = id);
        }
        graph.edges.iter().for_each(|edge| first[edge.from as usize + 2] += 1);
        (1..first.len()).for_each(|place| first[place] += first[place - 1]);
        let mut all = vec![Successor::default(); graph.edges.len()];
        for node in 0..=graph.last() {
            for edge in graph.edges_of(node) {
                let next = &mut first[graph.edges[edge].from as usize + 1];
                all[*next as usize] = Successor { edge: edge as u32, node, pool: pools[edge] };
                *next += 1;
            }
        }
        Self { first, all }
    }

    fn of_node(&self, node: u32) -> &[Successor] {
        &self.all[self.first[node as usize] as usize..self.first[node as usize + 1] as usize]
    }
}

/// Times are never negative, so their bits are in the same order as they are.
type Queue<T> = BinaryHeap<Reverse<(u64, T)>>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Due {
    Node(u32),
    /// The next work of that group ends, unless the group has changed since this version.
    Work {
        group: u32,
        version: u32,
    },
}

#[derive(Default)]
struct CoreGroup {
    cores: f64,
    /// Working or spinning.
    threads: u32,
    /// The CPU time that a thread would have had if it had been there from the start until `updated`.
    service: f64,
    updated: f64,
    version: u32,
    /// By the service at which each ends.
    work: Queue<u32>,
}

#[derive(Default)]
struct Lock {
    /// The critical section that has it.
    holder: Option<u32>,
    waiting: VecDeque<u32>,
}

#[derive(Clone, Copy)]
pub struct Sharing {
    /// The share of the waiting for a core that is left.
    pub contention: f64,
    pub uses_pools: bool,
}

struct Simulation<'a, Factor> {
    graph: &'a Graph,
    successors: &'a Successors,
    cores: &'a Cores,
    scenario: &'a Scenario<'a, Factor>,
    sharing: Sharing,
    now: f64,
    timing: Timing,
    /// By node: its edges that have yet to be reached.
    pending: Vec<u32>,
    is_spinning: Vec<bool>,
    due: Queue<Due>,
    due_now: Vec<u32>,
    groups: Vec<CoreGroup>,
    locks: Vec<Lock>,
    contended_locks: BTreeSet<u32>,
    /// By critical section. A pool may run the end of a section before its start.
    has_ended: Vec<bool>,
    /// By pool: how many of its edges have been reached.
    served: Vec<usize>,
}

/// None if the dependencies of a damaged recording leave the run stuck.
pub fn simulate<Factor: Fn(usize, bool) -> f64>(
    graph: &Graph,
    successors: &Successors,
    cores: &Cores,
    sharing: Sharing,
    scenario: &Scenario<Factor>,
) -> Option<Timing> {
    let lock_count = graph.locks.iter().max().map_or(0, |&last| last as usize + 1);
    let mut simulation = Simulation {
        graph,
        successors,
        cores,
        scenario,
        sharing,
        now: 0.0,
        timing: Timing::at_start(graph, scenario.starts),
        pending: (0..=graph.last()).map(|node| scenario.edges(graph, node).len() as u32).collect(),
        is_spinning: vec![false; graph.nodes.len()],
        due: Queue::new(),
        due_now: Vec::new(),
        groups: cores
            .counts
            .iter()
            .map(|&cores| CoreGroup { cores: cores.into(), ..CoreGroup::default() })
            .collect(),
        locks: std::iter::repeat_with(Lock::default).take(lock_count).collect(),
        contended_locks: BTreeSet::new(),
        has_ended: vec![false; graph.locks.len()],
        served: vec![0; graph.pools.len()],
    };
    graph.acquires.keys().for_each(|&node| simulation.pending[node as usize] = 1);
    for node in graph.lanes.iter().map(|nodes| nodes.start).chain([ORIGIN as usize]) {
        simulation.pending[node] = 0;
        simulation.due.push(Reverse((simulation.timing.times[node].to_bits(), Due::Node(node as u32))));
    }
    simulation.run();
    simulation.pending.iter().all(|&count| count == 0).then_some(simulation.timing)
}

impl<Factor: Fn(usize, bool) -> f64> Simulation<'_, Factor> {
    fn run(&mut self) {
        loop {
            if let Some(node) = self.due_now.pop() {
                self.complete(node);
            } else if let Some(Reverse((time, due))) = self.due.pop() {
                match due {
                    Due::Work { group, version } if version != self.groups[group as usize].version => {}
                    Due::Work { group, .. } => {
                        self.now = f64::from_bits(time);
                        self.change_group(group, -1, None);
                    }
                    Due::Node(node) => {
                        self.now = f64::from_bits(time);
                        self.complete(node);
                    }
                }
            } else if self.break_deadlock().is_none() {
                return;
            }
        }
    }

    /// Only some critical sections are known, so a holder may now wait for a thread that wants its lock. That shows only
    /// once all other threads have run on as far as they can, so the clock goes back to when the lock was asked for.
    fn break_deadlock(&mut self) -> Option<()> {
        let asked = |&lock: &u32| {
            Some((self.timing.times[*self.locks[lock as usize].waiting.front()? as usize], lock))
        };
        let (time, lock) =
            self.contended_locks.iter().filter_map(asked).min_by(|a, b| a.0.total_cmp(&b.0))?;
        self.now = time;
        self.groups.iter_mut().for_each(|group| group.updated = time);
        self.hand_over(lock, None);
        Some(())
    }

    fn schedule(&mut self, node: u32, time: f64) {
        if time > self.now {
            self.due.push(Reverse((time.to_bits(), Due::Node(node))))
        } else {
            self.due_now.push(node)
        }
    }

    /// A thread comes or goes. `work` is a node and its CPU time. A thread that goes with no node is the next to finish.
    fn change_group(&mut self, id: u32, change: i32, work: Option<(u32, Option<f64>)>) {
        let (group, now, contention) = (&mut self.groups[id as usize], self.now, self.sharing.contention);
        let slowdown =
            |group: &CoreGroup| 1.0 + (f64::from(group.threads) / group.cores - 1.0).max(0.0) * contention;
        group.service += (now - std::mem::replace(&mut group.updated, now)) / slowdown(group);
        group.threads = group.threads.saturating_add_signed(change);
        match work {
            Some((node, Some(ns))) => group.work.push(Reverse(((group.service + ns).to_bits(), node))),
            Some((_, None)) => {}
            None => self.due_now.extend(group.work.pop().map(|Reverse((_, node))| node)),
        }
        group.version = group.version.wrapping_add(1);
        if let Some(&Reverse((service, _))) = group.work.peek() {
            let time = now + (f64::from_bits(service) - group.service).max(0.0) * slowdown(group);
            self.due.push(Reverse((time.to_bits(), Due::Work { group: id, version: group.version })));
        }
    }

    fn complete(&mut self, node: u32) {
        self.timing.times[node as usize] = self.now;
        if let (true, CoreUse::Spins(group)) =
            (self.is_spinning[node as usize], self.cores.uses[node as usize])
        {
            self.change_group(group, -1, Some((node, None)));
        }
        for &section in self.graph.releases.get(&node).into_iter().flatten() {
            self.has_ended[section as usize] = true;
            let lock = self.graph.locks[section as usize];
            if self.locks[lock as usize].holder == Some(section) {
                self.hand_over(lock, Some(node));
            }
        }
        for &Successor { edge, node: next, pool } in self.successors.of_node(node) {
            match self
                .graph
                .pools
                .get(pool as usize)
                .filter(|pool| self.sharing.uses_pools && self.scenario.reading.holds(pool.guess))
            {
                Some(own) => {
                    let (edge, next) = own.edges[self.served[pool as usize]];
                    self.served[pool as usize] += 1;
                    self.reach(edge, node, next);
                }
                None => self.reach(edge, node, next),
            }
        }
    }

    fn reach(&mut self, edge: u32, from: u32, node: u32) {
        let (graph, place) = (self.graph, node as usize);
        let (edges, section) = (
            self.scenario.edges(graph, node),
            graph.acquires.get(&node).filter(|_| !self.scenario.is_freed(node)),
        );
        let is_own = edge as usize == edges.start;
        if self.pending[place] == 0 || edge as usize >= edges.end || section.is_some() && !is_own {
            return;
        }
        let ns = self.scenario.length(graph, node, &graph.edges[edge as usize]);
        let (arrival, ready) = (self.now + ns, self.timing.times[place]);
        if arrival > ready || arrival == ready && (is_own || self.timing.causes[place] == ORIGIN) {
            (self.timing.times[place], self.timing.causes[place]) = (arrival, from);
        }
        self.pending[place] -= 1;
        match (self.cores.uses[place], section) {
            (CoreUse::Works(group), _) => self.change_group(group, 1, Some((node, Some(ns)))),
            (_, Some(&section)) => self.acquire(node, section),
            (usage, _) => {
                if let (true, CoreUse::Spins(group)) = (is_own, usage) {
                    self.is_spinning[place] = true;
                    self.change_group(group, 1, Some((node, None)));
                }
                if self.pending[place] == 0 {
                    self.schedule(node, self.timing.times[place]);
                }
            }
        }
    }

    fn acquire(&mut self, node: u32, section: u32) {
        let id = self.graph.locks[section as usize];
        let lock = &mut self.locks[id as usize];
        if lock.holder.is_some() {
            lock.waiting.push_back(node);
            self.contended_locks.insert(id);
        } else {
            lock.holder = (!self.has_ended[section as usize]).then_some(section);
            self.due_now.push(node);
        }
    }

    /// Gives a lock to the thread that has waited longest. That thread takes as long to wake as it did in the recording.
    fn hand_over(&mut self, id: u32, releaser: Option<u32>) {
        self.locks[id as usize].holder = None;
        while self.locks[id as usize].holder.is_none()
            && let Some(node) = self.locks[id as usize].waiting.pop_front()
        {
            let section = self.graph.acquires[&node];
            self.locks[id as usize].holder = (!self.has_ended[section as usize]).then_some(section);
            releaser.into_iter().for_each(|releaser| self.timing.causes[node as usize] = releaser);
            let waking = self.graph.edges[self.graph.edges_of(node)].get(1);
            self.schedule(
                node,
                self.now + waking.map_or(0.0, |edge| self.scenario.length(self.graph, node, edge)),
            );
        }
        if self.locks[id as usize].waiting.is_empty() {
            self.contended_locks.remove(&id);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::guesses::Reading;
    use super::super::plan::{Plan, Point, Section, TimeKind};
    use super::super::timing::Starts;
    use super::*;
    use taut_recording::Window;

    #[test]
    fn a_holder_that_waits_for_a_thread_that_wants_its_lock_does_not_wait_for_all_others() {
        let mut plan = Plan { window: Window { from: 0, to: 100 }, ..Plan::default() };
        let [holder, waiter, other] = [100; 3].map(|end| plan.add_lane(end));
        for (lane, start, end) in [(holder, 10, 40), (waiter, 15, 20)] {
            let section = plan.add_section(Section { lock: 0, release: Some(Point { lane, time: end }) });
            plan.instant(Point { lane, time: start }, None).unwrap().section = Some(section);
        }
        plan.call(holder, (20, 30), TimeKind::Cpu, &[Point { lane: waiter, time: 30 }.known()]);
        plan.settle();
        plan.barrier(&[holder, waiter, other].map(|lane| Point { lane, time: 100 }.known()));
        let graph = Graph::of(plan);
        let cores =
            Cores { counts: Vec::new(), uses: vec![CoreUse::None; graph.nodes.len()], are_scarce: false };
        let scenario =
            Scenario { factor: |_, _| 1.0, reading: Reading::LIKELY, freed: &[], starts: &Starts::default() };
        let sharing = Sharing { contention: 1.0, uses_pools: false };
        let timing = simulate(&graph, &Successors::of(&graph), &cores, sharing, &scenario).unwrap();
        assert_eq!(timing.times[graph.last() as usize], 100.0);
    }
}
