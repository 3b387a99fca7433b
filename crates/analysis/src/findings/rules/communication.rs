//! Transfers between ranks are on the critical path, and overlap no work.

use super::{Rule, Totals};
use crate::findings::critical::Critical;
use crate::findings::finding::{Finding, Kind, Proposal};
use crate::findings::tally::{Tally, heaviest};
use crate::findings::view::View;
use crate::replay::{Change, Target, TimeKind, tail};
use crate::words::{counted, time_of_ns};
use rustc_hash::FxHashMap;
use taut_recording::Category;

/// A transfer that is shorter is mostly latency.
const LATENCY_NS: f64 = 20_000.0;

#[derive(Default)]
pub struct Communication {
    /// By the name of a call or a kernel: its critical time, and how often it is on the path.
    calls: FxHashMap<String, (f64, usize)>,
    callers: FxHashMap<String, Tally>,
}

pub fn is_transfer((name, category): &(String, Category)) -> bool {
    match category {
        Category::Mpi => {
            !["MPI_Init", "MPI_Finalize", "MPI_File"].iter().any(|start| name.starts_with(start))
        }
        Category::Gloo => true,
        Category::GpuKernel => crate::is_collective_kernel(name),
        _ => false,
    }
}

fn ideal_network(view: &View) -> Change {
    view.segment
        .change(&[(Target::Spans(view.segment.names.labels.all.iter().map(is_transfer).collect()), 1.0)])
}

impl Rule for Communication {
    fn observe(&mut self, view: &View, critical: &Critical) {
        let (graph, labels) = (&view.segment.graph, &view.segment.names.labels.all);
        let (is_transfer, mut by_label) = (
            Vec::from_iter(labels.iter().map(is_transfer)),
            FxHashMap::<u32, (f64, usize, Tally)>::default(),
        );
        for (lane, contents) in
            view.segment.contents.iter().enumerate().filter(|_| is_transfer.contains(&true))
        {
            let mut nodes = critical.nodes_of(lane).peekable();
            for span in contents.spans.iter().filter(|span| is_transfer[span.label as usize]) {
                let mut ns = 0.0;
                while let Some(&(node, node_ns)) =
                    nodes.peek().filter(|&&(node, _)| graph.stretch(node).0 < span.end)
                {
                    let (start, end) =
                        if graph.nodes[node].is_work { graph.stretch(node) } else { tail(graph, node) };
                    let is_sending =
                        graph.nodes[node].is_work || graph.nodes[node].kind == TimeKind::Communication;
                    let inside_ns = end.min(span.end).saturating_sub(start.max(span.start)) as f64;
                    ns += if is_sending { inside_ns.min(node_ns) } else { 0.0 };
                    if end > span.end {
                        break;
                    }
                    nodes.next();
                }
                if ns > 0.0 {
                    let (sum, count, callers) = by_label.entry(span.label).or_default();
                    (*sum, *count) = (*sum + ns, *count + 1);
                    view.samples_in(lane, (span.start, span.end))
                        .for_each(|own| callers.add(own.site, own.weight()));
                }
            }
        }
        for (label, (ns, count, callers)) in by_label {
            let name = &labels[label as usize].0;
            let sums = self.calls.entry(name.clone()).or_default();
            *sums = (sums.0 + ns, sums.1 + count);
            callers.iter().for_each(|(site, ns)| self.callers.entry(name.clone()).or_default().add(site, ns));
        }
    }

    /// It proposes however little there is to gain, since the efficiencies need the gain.
    fn propose(&self, totals: &Totals) -> Vec<Proposal> {
        let Some((name, ns)) = heaviest(self.calls.iter().map(|(name, &(ns, _))| (name, ns))) else {
            return Vec::new();
        };
        let (all_ns, count) = (self.calls.values().map(|&(ns, _)| ns).sum(), self.calls[name].1);
        let evidence = format!(
            "They overlap no work. Most is in `{name}`: {} of {} on average.",
            counted(count, "call", "calls"),
            time_of_ns(ns / count as f64)
        );
        let remedy = match ns / count as f64 {
            ..LATENCY_NS => "Send fewer and larger messages, or overlap them with work",
            _ => "Send less, or overlap the transfers with work",
        };
        let title = format!("Transfers between ranks take {}.", totals.share(all_ns));
        let site = self.callers.get(name).and_then(Tally::top_line);
        vec![Proposal::new(
            Finding::new(Kind::Communication, title, evidence, remedy).at(site, totals.sites),
            ideal_network,
        )]
    }
}
