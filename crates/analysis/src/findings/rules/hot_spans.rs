//! A region, an operator or a call that takes much of the time of a thread that was imported without samples.

use super::hot_code::{CANDIDATES, HALF, SHORTEST_NS};
use super::{Rule, Totals};
use crate::findings::critical::Critical;
use crate::findings::finding::{Finding, Kind, Proposal};
use crate::findings::tally::ranked;
use crate::findings::view::View;
use crate::intervals::Overlaps;
use crate::replay::Target;
use crate::torch_names::is_frameworks_region;
use crate::words::{counted, time_of_ns};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use taut_recording::Category;

/// With less of its time outside the spans in it, a span only wraps those.
const LEAST_SELF_SHARE: f64 = 0.5;
/// Shorter calls to a GPU are the matter of `launch_bound`.
const SLOW_GPU_CALL_NS: f64 = 1e6;

/// Of critical work.
#[derive(Clone, Copy, Default)]
struct Times {
    total_ns: f64,
    self_ns: f64,
    count: usize,
}

/// By the span's name and category.
#[derive(Default)]
pub struct HotSpans(FxHashMap<(String, Category), Times>);

impl Rule for HotSpans {
    fn observe(&mut self, view: &View, critical: &Critical) {
        let (graph, labels) = (&view.segment.graph, &view.segment.names.labels.all);
        let mut by_label = FxHashMap::<u32, Times>::default();
        for lane in view.threads().filter(|&lane| view.catalog(lane).run.is_imported()) {
            let contents = &view.segment.contents[lane];
            if !contents.samples.is_empty() {
                continue;
            }
            let work = critical.nodes_of(lane).filter(|&(node, _)| graph.nodes[node].is_work);
            let work = Vec::from_iter(work.map(|(node, _)| graph.stretch(node)));
            let (mut spans, mut open) = (contents.spans.clone(), Vec::<(u64, u32)>::new());
            // Spans come in the order of their ends, so of two with equal times the later is the outer.
            spans.reverse();
            spans.sort_by_key(|span| (span.start, Reverse(span.end)));
            let mut open_until = FxHashMap::<u32, u64>::default();
            for span in spans {
                while open.pop_if(|&mut (end, _)| end <= span.start).is_some() {}
                let later = &work[work.partition_point(|&(_, end)| end <= span.start)..];
                let ns = Overlaps::new(later).with((span.start, span.end)) as f64;
                let until = open_until.entry(span.label).or_default();
                let is_recursive = span.start < *until;
                *until = span.end.max(*until);
                let own = by_label.entry(span.label).or_default();
                own.self_ns += ns;
                own.total_ns += if is_recursive { 0.0 } else { ns };
                own.count += usize::from(ns > 0.0);
                open.last()
                    .into_iter()
                    .for_each(|&(_, outer)| by_label.entry(outer).or_default().self_ns -= ns);
                open.push((span.end, span.label));
            }
        }
        for (label, Times { total_ns, self_ns, count }) in by_label {
            let all = self.0.entry(labels[label as usize].clone()).or_default();
            *all = Times {
                total_ns: all.total_ns + total_ns,
                self_ns: all.self_ns + self_ns,
                count: all.count + count,
            };
        }
    }

    fn propose(&self, totals: &Totals) -> Vec<Proposal> {
        let hot = self.0.iter().filter_map(|((name, category), own)| {
            let noun = match category {
                Category::Region if !is_frameworks_region(name) => "region",
                Category::Operator => "operator",
                Category::GpuApi if own.total_ns >= SLOW_GPU_CALL_NS * own.count as f64 => "call",
                _ => return None,
            };
            let is_hot = totals.is_notable(own.total_ns) && own.total_ns >= SHORTEST_NS;
            (is_hot && own.self_ns >= LEAST_SELF_SHARE * own.total_ns)
                .then_some(((name, *category, noun, own.count), own.total_ns))
        });
        let propose = |((name, category, noun, count), ns): ((&String, Category, &str, usize), f64)| {
            let title = format!("The {noun} `{name}` takes {}.", totals.share(ns));
            let evidence = format!(
                "It holds the run up for {} on the host, in {}. The trace does not say what it did.",
                time_of_ns(ns),
                counted(count, "call", "calls")
            );
            let (finding, name) = (
                Finding::new(Kind::HotCode, title, evidence, "Make it twice as fast").about(name),
                name.clone(),
            );
            Proposal::new(finding, move |view: &View| {
                view.segment.change(&[(Target::Spans(view.labels_where(category, |own| own == name)), HALF)])
            })
        };
        ranked(hot).into_iter().take(CANDIDATES).map(propose).collect()
    }
}
