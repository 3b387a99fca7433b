//! The GPU idles between short kernels while the host launches them.

use super::gpu_activity::{GpuUse, Stretches, is_gpu_wait, launching, launching_at_most};
use super::{Rule, Totals};
use crate::findings::critical::Critical;
use crate::findings::finding::{Finding, Kind, Proposal};
use crate::findings::tally::{Tally, ranked};
use crate::findings::view::View;
use crate::intervals::{is_within, total_ns};
use crate::replay::Change;
use crate::torch_names;
use crate::words::{self, time_of_ns};
use rustc_hash::FxHashMap;
use taut_recording::Category;

/// About what the host spends on each node of a graph that it launches.
const GRAPH_NODE_NS: f64 = 300.0;

/// About what a kernel takes however little it does.
const EMPTY_KERNEL_NS: f64 = 1500.0;

#[derive(Default)]
pub struct LaunchBound {
    gpu: GpuUse,
    launchers: Tally,
    launching_ns: f64,
    critical_ns: f64,
    /// By type: the host's time in layers, without that in the layers inside them.
    layers: FxHashMap<String, f64>,
}

impl LaunchBound {
    fn observe_layers(&mut self, view: &View, lane: usize) {
        let (catalog, is_layer) = (view.catalog(lane), view.labels_where(Category::Layer, |_| true));
        let (mut open, mut by_label) = (Vec::<(u64, u32)>::new(), FxHashMap::<u32, f64>::default());
        for span in view.segment.contents[lane].spans.iter().filter(|span| is_layer[span.label as usize]) {
            let ns = (span.end - span.start) as f64;
            while open.pop_if(|(end, _)| *end <= span.start).is_some() {}
            open.last().inspect(|&&(_, outer)| *by_label.entry(outer).or_default() -= ns);
            *by_label.entry(span.label).or_default() += ns;
            open.push((span.end, span.label));
        }
        let classes = FxHashMap::from_iter(
            catalog.layers.iter().map(|layer| (&catalog[layer.name], &catalog[layer.class])),
        );
        for (label, ns) in by_label {
            let class = classes.get(torch_names::layer(view.label(label)).0);
            class.inspect(|&&class| *self.layers.entry(class.into()).or_default() += ns);
        }
    }

    fn costliest_layers(&self) -> String {
        let all = ranked(self.layers.iter().map(|(class, &ns)| (class, ns)));
        let each = all.iter().take(2).filter(|(_, ns)| *ns >= self.launching_ns / 20.0);
        match words::listed(
            each.map(|(class, ns)| format!("`{class}` ({})", words::share(*ns, self.launching_ns.max(*ns)))),
        ) {
            none if none.is_empty() => none,
            layers => format!(" The costliest layers on the host are {layers}."),
        }
    }
}

impl Rule for LaunchBound {
    fn observe(&mut self, view: &View, critical: &Critical) {
        if view.streams().is_empty() {
            return;
        }
        self.gpu.observe(view);
        let (launching, graph) = (launching(view), &view.segment.graph);
        let mut seen = rustc_hash::FxHashSet::default();
        for (lane, stretches) in
            launching.iter().enumerate().filter_map(|(lane, own)| Some((lane, own.as_ref()?)))
        {
            if seen.insert((view.part(lane), view.segment.processes[lane])) {
                self.launching_ns += total_ns(stretches) as f64;
            }
            self.observe_layers(view, lane);
            let is_launching =
                |node: usize| !is_gpu_wait(view, node) && is_within(stretches, graph.nodes[node].time);
            self.critical_ns += critical
                .nodes_of(lane)
                .filter(|&(node, _)| is_launching(node))
                .map(|(_, ns)| ns)
                .sum::<f64>();
            let inside = view
                .all_samples(lane)
                .filter(|own| is_within(stretches, own.sample.time) && own.site.start_up.is_none());
            inside
                .filter(|own| own.site.is_users || !own.sample.is_blocked)
                .for_each(|own| self.launchers.add(own.site, own.weight()));
        }
    }

    fn propose(&self, totals: &Totals) -> Vec<Proposal> {
        if !totals.is_notable(self.critical_ns) {
            return Vec::new();
        }
        let [kernel_ns, host_ns] =
            [self.gpu.work_ns, self.launching_ns].map(|ns| ns / self.gpu.launches.max(1) as f64);
        let (kernel, host) = (time_of_ns(kernel_ns), time_of_ns(host_ns));
        let evidence = format!(
            "{} Kernels average {kernel}, and the host takes {host} for each.{}",
            self.gpu.sentence(totals),
            self.costliest_layers()
        );
        let remedy = "Capture the step as a graph, compile it, or give each kernel more work";
        let finding = Finding::new(Kind::LaunchBound, "The GPU waits for launches.".into(), evidence, remedy);
        let factor = (GRAPH_NODE_NS / host_ns).min(1.0);
        let proposal = Proposal::new(finding.at(self.launchers.top(), totals.sites), move |view| {
            as_graph(view, launching(view), factor)
        });
        let proposal = Proposal { at_best: Some(Box::new(move |view| fused(view, factor))), ..proposal };
        let yields_to = &[(Kind::Synchronisation, 0.8)];
        vec![Proposal {
            sure_share: 0.9,
            fills_gpu: true,
            explains: self.launchers.routines(),
            yields_to,
            ..proposal
        }]
    }
}

fn as_graph(view: &View, launching: Vec<Option<Stretches>>, factor: f64) -> Change {
    let process = |lane: usize| (view.part(lane), view.segment.processes[lane]);
    let mut launchers = FxHashMap::<_, (&Stretches, usize)>::default();
    for (lane, stretches) in
        launching.iter().enumerate().filter_map(|(lane, own)| Some((lane, own.as_ref()?)))
    {
        launchers.entry(process(lane)).or_insert((stretches, 0)).1 += view.launches(lane).count();
    }
    let mut change = Change::blank(view.segment);
    for lane in view.threads() {
        let Some(&(stretches, launches)) = launchers.get(&process(lane)) else { continue };
        // A library's thread that wakes for most launches, as XLA's do, is part of their cost.
        let helps = || 2 * view.segment.nodes_of(lane).len() >= launches && !view.has_users_code(lane);
        if launching[lane].is_some() || helps() {
            change.scale(view.segment, lane, stretches, factor);
        }
    }
    change
}

/// Fewer and larger kernels also save the GPU's own cost for each.
fn fused(view: &View, factor: f64) -> Change {
    let mut change = as_graph(view, launching_at_most(view), factor / 10.0);
    for node in view.streams().flat_map(|lane| view.segment.nodes_of(lane)) {
        let left = if view.segment.graph.nodes[node].is_work {
            1.0 - EMPTY_KERNEL_NS / view.length(node)
        } else {
            0.0
        };
        change.factors[node] = left.max(0.0) as f32;
    }
    change
}
