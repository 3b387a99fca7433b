//! Which samples stand for each stretch of a thread's time.
//!
//! A long stretch has its own. A short one has none or one by chance, and a replay would take that for work that
//! comes in bursts. So short ones share the samples of all on their thread that are about as long,
//! with the stretches that hold a lock kept apart from the others.

use super::gather::Contents;
use super::graph::Graph;

/// In sampling periods.
const LONG: u64 = 4;
const BLOCKED_PERIOD_NS: u64 = 4_000_000;
/// A sample lengthens the stretch that it falls in, so shorter ones are not told apart, or they would never get one.
const ALIKE_NS: u64 = 1 << 18;
pub const NONE: u32 = u32::MAX;

pub struct Profiles {
    pub of_nodes: Vec<u32>,
    /// By lane and sample. A thread's samples as it spins in a wait have none.
    pub of_samples: Vec<Vec<u32>>,
    /// Of each profile's samples.
    pub weights: Vec<f64>,
}

/// Two for each doubling.
fn class(ns: u64) -> usize {
    let ns = ns.max(ALIKE_NS);
    2 * ns.ilog2() as usize + (ns >> (ns.ilog2() - 1) & 1) as usize
}

impl Profiles {
    /// Each lane's samples are in order.
    pub fn of(graph: &Graph, contents: &[Contents]) -> Self {
        let mut profiles =
            Self { of_nodes: vec![NONE; graph.nodes.len()], of_samples: Vec::new(), weights: Vec::new() };
        for (nodes, Contents { samples, .. }) in graph.lanes.iter().zip(contents) {
            let running =
                || samples.iter().filter(|sample| !sample.is_blocked).map(|sample| sample.weight as f64);
            let period = (running().sum::<f64>() / running().count().max(1) as f64) as u64;
            let mut held = 0i32;
            let holds_lock = Vec::from_iter(nodes.clone().map(|node| {
                let (was_held, node) = (held > 0, node as u32);
                held += i32::from(graph.acquires.contains_key(&node))
                    - graph.releases.get(&node).map_or(0, |ended| ended.len() as i32);
                was_held
            }));
            let class_of = |node: usize| {
                let ((start, end), is_work) = (graph.stretch(node), graph.nodes[node].is_work);
                let is_short = (end - start) / LONG < if is_work { period } else { BLOCKED_PERIOD_NS };
                is_short.then(|| {
                    (
                        usize::from(is_work) + usize::from(is_work && holds_lock[node - nodes.start]),
                        class(end - start),
                    )
                })
            };
            let (mut shared, mut node, mut of_samples) =
                ([[NONE; 128]; 3], nodes.start + 1, Vec::with_capacity(samples.len()));
            for sample in samples {
                while node < nodes.end && graph.nodes[node].time < sample.time {
                    node += 1;
                }
                if node >= nodes.end
                    || !if sample.is_blocked { graph.is_sleep(node) } else { graph.nodes[node].is_work }
                {
                    of_samples.push(NONE);
                    continue;
                }
                let profile = class_of(node)
                    .map_or(&mut profiles.of_nodes[node], |(kind, class)| &mut shared[kind][class]);
                if *profile == NONE {
                    *profile = profiles.weights.len() as u32;
                    profiles.weights.push(0.0);
                }
                profiles.weights[*profile as usize] += sample.weight.max(1) as f64;
                of_samples.push(*profile);
            }
            for node in
                (nodes.start + 1..nodes.end).filter(|&node| graph.nodes[node].is_work || graph.is_sleep(node))
            {
                if let Some((kind, class)) = class_of(node) {
                    let near = [class, class + 1, class.saturating_sub(1)]
                        .into_iter()
                        .filter_map(|class| shared[kind].get(class));
                    profiles.of_nodes[node] = near.copied().find(|&profile| profile != NONE).unwrap_or(NONE);
                }
            }
            profiles.of_samples.push(of_samples);
        }
        profiles
    }
}
