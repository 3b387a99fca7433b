//! About how much of each stretch of work is Taut's own.

use super::gather::{Contents, Owner};
use super::graph::Graph;
use taut_recording::{Catalog, Category, Recording};

/// What tracing adds to a GPU call, and an interruption to a thread. `docs/whatif.md` says how they were measured.
const GPU_CALL_NS: u64 = 4_000;
const SAMPLE_NS: u64 = 20_000;
/// The costs are estimates, so no stretch is taken to be more Taut's than this.
const MOST: f64 = 0.9;

fn span_cost(category: Category, catalog: &Catalog) -> u64 {
    let plain = catalog.span_costs.get(&Category::Function).copied();
    match category {
        // An imported recording has no costs.
        Category::GpuApi => plain.map_or(0, |_| GPU_CALL_NS),
        _ => catalog.span_costs.get(&category).copied().or(plain).unwrap_or(0),
    }
}

/// For each node, the share of the time that leads to it that is the program's. Spans and samples are in order.
pub fn net_shares(
    graph: &Graph,
    contents: &[Contents],
    labels: &[(String, Category)],
    recording: &Recording,
) -> Vec<f32> {
    let mut shares = vec![1.0; graph.nodes.len()];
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
        for node in nodes.clone().skip(1) {
            let (start, end) = graph.stretch(node);
            let inside = std::iter::from_fn(|| spans.next_if(|span| span.start < end));
            let ns: f64 = inside.map(|span| costs[labels[span.label as usize].1 as usize] as f64).sum();
            if graph.nodes[node].is_work {
                shares[node] = (1.0 - (sampling + ns / (end - start) as f64).min(MOST)) as f32;
            }
        }
    }
    shares
}
