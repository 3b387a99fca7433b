//! Which threads share which cores.

use super::gather::{Contents, Events, Owner};
use super::graph::Graph;
use super::plan::TimeKind;
use crate::intervals::Overlaps;
use rustc_hash::{FxHashMap, FxHashSet};
use taut_recording::{Catalog, ThreadId};

/// A thread that kept its core for this share of its waits is taken to spin in them, and not to yield or sleep.
const SPINNING_SHARE: f64 = 0.8;
/// Threads that together work for less of the time hold nothing up.
const NEGLIGIBLE_SHARE: f64 = 0.01;

/// What the time before a node does with a core of a group.
#[derive(Clone, Copy)]
pub enum CoreUse {
    None,
    Works(u32),
    Spins(u32),
}

/// A thread's host, and the cores that it may use: which ones, and how many.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Placement {
    host: u32,
    /// A hash of the set. Threads with different sets are taken not to compete.
    set: u64,
    pub count: Option<u32>,
}

/// A thread that was too short to be asked has the CPUs of its process, or of the nearest parent.
fn affinity<'a>(
    catalog: &'a Catalog,
    first_threads: &[Option<ThreadId>],
    thread: ThreadId,
) -> Option<&'a Vec<u32>> {
    let processes = std::iter::successors(Some(catalog[thread].process), |&process| catalog[process].parent);
    let threads = processes.take(64).filter_map(|process| first_threads[process.0 as usize]);
    [thread]
        .into_iter()
        .chain(threads)
        .map(Some)
        .chain([None])
        .find_map(|thread| catalog.affinities.get(&thread))
}

/// By lane, for the lanes of threads.
pub fn placements(parts: &[Events]) -> Vec<Placement> {
    // A recording from before affinities were kept shows at least which CPUs were used.
    let mut used = FxHashMap::<u32, FxHashSet<u32>>::default();
    for events in parts.iter().filter(|events| events.catalog.affinities.is_empty()) {
        used.entry(events.host).or_default().extend(events.runs.iter().map(|run| run.cpu));
    }
    let mut all = Vec::new();
    for events in parts {
        let (catalog, host, allowed) = (events.catalog, events.host, events.catalog.run.cpu_count);
        let inherited = catalog.affinities.get(&None).map_or(0, |cpus| cpus.len() as u32);
        let quota = if (1..inherited).contains(&allowed) { allowed } else { u32::MAX };
        let first_threads =
            Vec::from_iter(events.first_lanes.iter().map(|lane| lane.map(|lane| events.thread(lane))));
        all.extend((0..catalog.threads.len() as u32).map(|thread| {
            match affinity(catalog, &first_threads, ThreadId(thread)) {
                Some(cpus) => {
                    let set = std::hash::BuildHasher::hash_one(&rustc_hash::FxBuildHasher, cpus);
                    Placement { host, set, count: Some((cpus.len() as u32).clamp(1, quota)) }
                }
                None if allowed == 0 => Placement { host, set: 0, count: None },
                None => {
                    let seen = used.get(&host).map(|cpus| cpus.len() as u32).filter(|&count| count > 0);
                    Placement { host, set: 0, count: seen.or(Some(allowed)) }
                }
            }
        }));
    }
    all
}

pub struct Cores {
    /// By group.
    pub counts: Vec<u32>,
    /// By node.
    pub uses: Vec<CoreUse>,
    /// Whether any group has more working threads than cores.
    pub are_scarce: bool,
}

/// Only MPI and spin loops spin without limit. Other runtimes go to sleep after a while.
fn spins_in_waits(graph: &Graph, waits: impl Iterator<Item = usize>, contents: &Contents) -> bool {
    let (mut blocked, mut preempted) = (Overlaps::new(&contents.blocked), Overlaps::new(&contents.preempted));
    let (all, off_cpu) = waits.map(|node| graph.stretch(node)).fold((0.0, 0.0), |(all, off_cpu), stretch| {
        (
            all + (stretch.1 - stretch.0) as f64,
            off_cpu + (blocked.with(stretch) + preempted.with(stretch)) as f64,
        )
    });
    off_cpu < (1.0 - SPINNING_SHARE) * all
}

impl Cores {
    /// With `per_host`, all threads of each host share that many cores.
    pub fn of(graph: &Graph, contents: &[Contents], placements: &[Placement], per_host: Option<u32>) -> Self {
        let mut cores =
            Self { counts: Vec::new(), uses: vec![CoreUse::None; graph.nodes.len()], are_scarce: false };
        let (mut groups, mut work_ns) = (FxHashMap::default(), Vec::<Vec<u64>>::new());
        for ((nodes, contents), &placement) in graph.lanes.iter().zip(contents).zip(placements) {
            let placement = if per_host.is_some() {
                Placement { set: 0, count: per_host, ..placement }
            } else {
                placement
            };
            let (Some(count), Owner::Thread(_)) = (placement.count, contents.owner) else { continue };
            let group = *groups.entry(placement).or_insert_with(|| {
                cores.counts.push(count);
                work_ns.push(Vec::new());
                cores.counts.len() as u32 - 1
            });
            let may_spin = |&node: &usize| {
                let node = graph.nodes[node];
                contents.may_spin && !node.is_work && matches!(node.kind, TimeKind::Communication)
            };
            let nodes = nodes.start + 1..nodes.end;
            if spins_in_waits(graph, nodes.clone().filter(may_spin), contents) {
                nodes.clone().filter(may_spin).for_each(|node| cores.uses[node] = CoreUse::Spins(group));
            }
            nodes
                .clone()
                .filter(|&node| graph.nodes[node].is_work)
                .for_each(|node| cores.uses[node] = CoreUse::Works(group));
            let on_core = nodes.filter(|&node| !matches!(cores.uses[node], CoreUse::None));
            work_ns[group as usize]
                .push(on_core.map(|node| graph.nodes[node].time - graph.nodes[node - 1].time).sum());
        }
        let wall_ns = graph.nodes[graph.last() as usize].time - graph.nodes[0].time;
        cores.are_scarce = work_ns.iter_mut().zip(&cores.counts).any(|(threads, &count)| {
            threads.sort_unstable();
            let surplus: f64 = threads.iter().rev().skip(count as usize).map(|&ns| ns as f64).sum();
            surplus > NEGLIGIBLE_SHARE * wall_ns as f64
        });
        cores
    }
}
