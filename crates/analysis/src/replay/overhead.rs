//! How much of each stretch is the program's own time, without Taut's cost and without waiting for a CPU.
//!
//! A simulation adds back the waiting that the program's threads cause each other. What other jobs caused stays out.

use super::gather::{Contents, Owner};
use super::graph::Graph;
use super::plan::TimeKind;
use crate::intervals::Overlaps;
use taut_recording::{Catalog, Category, Recording};

/// What tracing adds to a GPU call, and an interruption to a thread. `docs/whatif.md` says how they were measured.
const GPU_CALL_NS: u64 = 4_000;
const SAMPLE_NS: u64 = 20_000;
/// The costs are estimates, so no stretch is taken to be more Taut's than this.
const MOST: f64 = 0.9;
/// A woken thread is taken to need twice the median time to get a free core, within these limits.
const WAKING_NS: (u64, u64) = (20_000, 200_000);

fn span_cost(category: Category, catalog: &Catalog) -> u64 {
    let plain = catalog.span_costs.get(&Category::Function).copied();
    match category {
        // An imported recording has no costs.
        Category::GpuApi => plain.map_or(0, |_| GPU_CALL_NS),
        _ => catalog.span_costs.get(&category).copied().or(plain).unwrap_or(0),
    }
}

/// The part of a wait that comes after all that it needed.
pub fn tail(graph: &Graph, node: usize) -> (u64, u64) {
    let (start, end) = graph.stretch(node);
    let longest = graph.edges[graph.edges_of(node as u32)].iter().map(|edge| edge.ns).max();
    (end.saturating_sub(longest.unwrap_or(0)).max(start), end)
}

fn waking_ns(graph: &Graph) -> u64 {
    let nodes = graph.lanes.iter().flat_map(|nodes| nodes.clone().skip(1));
    let tails =
        nodes.filter(|&node| graph.nodes[node].kind == TimeKind::WaitingForCpu).map(|node| tail(graph, node));
    let median = crate::median(tails.map(|(start, end)| end - start).filter(|&ns| ns > 0));
    median.unwrap_or(0).saturating_mul(2).clamp(WAKING_NS.0, WAKING_NS.1)
}

/// For each node, the share of the time that leads to it that is the program's. Spans and samples are in order.
pub fn net_shares(
    graph: &Graph,
    contents: &[Contents],
    labels: &[(String, Category)],
    recording: &Recording,
) -> Vec<f32> {
    let (waking_ns, mut shares) = (waking_ns(graph), vec![1.0; graph.nodes.len()]);
    for (nodes, contents) in
        graph.lanes.iter().zip(contents).filter(|(_, contents)| matches!(contents.owner, Owner::Thread(_)))
    {
        let catalog = &recording.parts[contents.part as usize].catalog;
        let costs = Category::ALL.map(|category| span_cost(category, catalog));
        let sampling = if catalog.run.sample_period_ns == 0 || costs == [0; _] {
            0.0
        } else {
            SAMPLE_NS as f64 / catalog.run.sample_period_ns as f64
        };
        let mut spans = contents.spans.iter().peekable();
        let (mut preempted, mut blocked) =
            (Overlaps::new(&contents.preempted), Overlaps::new(&contents.blocked));
        for node in nodes.clone().skip(1) {
            let (own, (start, end)) = (graph.nodes[node], graph.stretch(node));
            let inside = std::iter::from_fn(|| spans.next_if(|span| span.start < end));
            let spans_ns: f64 = inside.map(|span| costs[labels[span.label as usize].1 as usize] as f64).sum();
            let stretch = if own.is_work || graph.is_sleep(node) { (start, end) } else { tail(graph, node) };
            let (all_ns, preempted_ns) = (stretch.1 - stretch.0, preempted.with(stretch));
            let left_ns = all_ns.saturating_sub(preempted_ns) as f64;
            let net_ns = match own.kind {
                _ if own.is_work => left_ns - (left_ns * sampling + spans_ns).min(MOST * left_ns),
                // A blocked state lasts until the thread runs again, so it holds any wait for a core.
                TimeKind::WaitingForCpu | TimeKind::Communication if !graph.is_sleep(node) => {
                    (left_ns - blocked.with(stretch).saturating_sub(waking_ns) as f64).max(0.0)
                }
                _ if !graph.is_sleep(node) => all_ns as f64,
                _ => left_ns,
            };
            shares[node] = if all_ns > 0 { (net_ns / all_ns as f64) as f32 } else { 1.0 };
        }
    }
    shares
}
