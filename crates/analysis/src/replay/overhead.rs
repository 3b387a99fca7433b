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

/// By part: how much of the time in which its threads were preempted its collector can have had.
fn collectors_shares(contents: &[Contents], recording: &Recording) -> Vec<f64> {
    let mut preempted = vec![1.0; recording.parts.len()];
    for lane in contents {
        preempted[lane.part as usize] +=
            lane.preempted.iter().map(|(start, end)| (end - start) as f64).sum::<f64>();
    }
    let used = recording
        .parts
        .iter()
        .map(|part| part.catalog.outcome.as_ref().map_or(0, |outcome| outcome.cost.collector_cpu_ns));
    used.zip(preempted).map(|(used, preempted)| (used as f64 / preempted).min(1.0)).collect()
}

/// For each node, the share of the time that leads to it that is the program's. Spans and samples are in order.
pub fn net_shares(
    graph: &Graph,
    contents: &[Contents],
    labels: &[(String, Category)],
    recording: &Recording,
) -> Vec<f32> {
    let (collectors, mut shares) = (collectors_shares(contents, recording), vec![1.0; graph.nodes.len()]);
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
        let (mut spans, mut first_preempted) = (contents.spans.iter().peekable(), 0);
        for node in nodes.clone().skip(1) {
            let (start, end) = graph.stretch(node);
            let inside = std::iter::from_fn(|| spans.next_if(|span| span.start < end));
            let ns: f64 = inside.map(|span| costs[labels[span.label as usize].1 as usize] as f64).sum();
            first_preempted +=
                contents.preempted[first_preempted..].iter().take_while(|stretch| stretch.1 <= start).count();
            let preempted =
                contents.preempted[first_preempted..].iter().take_while(|stretch| stretch.0 < end);
            let preempted_ns: u64 =
                preempted.map(|stretch| stretch.1.min(end).saturating_sub(stretch.0.max(start))).sum();
            if graph.nodes[node].is_work {
                let ns = ns + preempted_ns as f64 * collectors[contents.part as usize];
                shares[node] = (1.0 - (sampling + ns / (end - start) as f64).min(MOST)) as f32;
            }
        }
    }
    shares
}
