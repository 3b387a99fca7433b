//! PyTorch's optimizer updates the parameters with many operators, though it has a fused form that needs one.

use super::{Rule, Totals};
use crate::findings::critical::Critical;
use crate::findings::finding::{Finding, Kind, Proposal};
use crate::findings::tally::Tally;
use crate::findings::view::View;
use crate::intervals::{is_within, total_ns};
use crate::replay::{Change, Target};
use crate::torch_names::OPTIMIZER_STEP;
use crate::words::{counted, time_of_ns};
use taut_recording::{BACKWARD_NODE, Category};

/// The share of a step's time that fusing saves: likely, and at best.
const ADAM_SAVING: [f64; 2] = [0.7, 0.9];
/// Adagrad has fewer operators to fuse.
const ADAGRAD_SAVING: [f64; 2] = [0.53, 0.7];

#[derive(Default)]
pub struct UnfusedOptimizer {
    class: String,
    sites: Tally,
    /// Of the busiest thread in each segment.
    host_ns: f64,
    gpu_ns: f64,
    /// The larger of the two, with what a closure runs inside the steps.
    whole_ns: f64,
    steps: usize,
    operators: usize,
}

/// The class of such an optimizer. Plain SGD has one operator for each parameter, and gains little.
pub fn unfused<'a>(view: &View<'a>) -> Option<&'a str> {
    let names = || view.segment.names.labels.all.iter().map(|(name, _)| name);
    let class = |name: &'a String| name.strip_prefix(OPTIMIZER_STEP)?.strip_suffix(".step");
    let found = names().filter_map(class).find(|class| ["Adam", "AdamW", "Adagrad"].contains(class));
    found.filter(|_| !names().any(|name| name.starts_with("aten::_fused_ada")))
}

fn steps(view: &View) -> Vec<bool> {
    let class = unfused(view);
    view.labels_where(Category::Region, |name| {
        class.is_some()
            && name.strip_prefix(OPTIMIZER_STEP).and_then(|own| own.strip_suffix(".step")) == class
    })
}

fn fused(view: &View, saving: f64) -> Change {
    view.segment.change(&[(Target::Spans(steps(view)), saving)])
}

/// `step(closure)` first runs both passes, as under Lightning. The update is what comes after the last node.
fn updates(view: &View, lane: usize, steps: &[(u64, u64)]) -> Vec<(u64, u64)> {
    let is_node = view.labels_where(Category::Operator, |name| name.starts_with(BACKWARD_NODE));
    let process = |lane: usize| (view.part(lane), view.segment.processes[lane]);
    let siblings = view.threads().filter(|&other| process(other) == process(lane));
    let mut ends =
        Vec::from_iter(siblings.flat_map(|other| view.stretches_of(other, &is_node)).map(|(_, end)| end));
    ends.sort_unstable();
    let last_before =
        |time: u64| ends[..ends.partition_point(|&end| end <= time)].last().copied().unwrap_or(0);
    steps.iter().map(|&(start, end)| (start.max(last_before(end)), end)).collect()
}

impl Rule for UnfusedOptimizer {
    fn observe(&mut self, view: &View, _: &Critical) {
        let Some(class) = unfused(view) else { return };
        let chosen = steps(view);
        let all = view.threads().map(|lane| (lane, view.stretches_of(lane, &chosen)));
        let Some((lane, whole)) = all.max_by_key(|(_, stretches)| total_ns(stretches)) else { return };
        let stretches = updates(view, lane, &whole);
        let launched_ns = |stretches: &[(u64, u64)]| {
            let launched = view.launches(lane).filter(|&(time, ..)| is_within(stretches, time));
            launched.map(|(.., (start, end))| (end - start) as f64).sum::<f64>()
        };
        let operators =
            view.segment.contents[lane].operators.0.iter().filter(|own| is_within(&stretches, own.span.end));
        self.gpu_ns += launched_ns(&stretches);
        self.whole_ns += launched_ns(&whole).max(total_ns(&whole) as f64);
        (self.class, self.host_ns) = (class.into(), self.host_ns + total_ns(&stretches) as f64);
        (self.steps, self.operators) = (self.steps + stretches.len(), self.operators + operators.count());
        let samples = stretches.iter().flat_map(|&stretch| view.samples_in(lane, stretch));
        samples.for_each(|own| self.sites.add(own.site, own.weight()));
    }

    fn propose(&self, totals: &Totals) -> Vec<Proposal> {
        /// An optimizer that `torch.compile` has fused calls fewer.
        const FEWEST_OPERATORS: usize = 5;
        let ns = self.host_ns.max(self.gpu_ns);
        if !totals.is_notable(ns) || self.operators < FEWEST_OPERATORS * self.steps.max(1) {
            return Vec::new();
        }
        let each = |ns: f64| time_of_ns(ns / self.steps as f64);
        let on_gpu =
            if self.gpu_ns > 0.0 { format!(" and {} on the GPU", each(self.gpu_ns)) } else { String::new() };
        let evidence = format!(
            "Each of its steps calls {}, and takes {} on the host{on_gpu}.",
            counted(self.operators / self.steps, "operator", "operators"),
            each(self.host_ns)
        );
        let title = format!("The optimizer is not fused, and takes {}.", totals.share(ns));
        let finding = Finding::new(
            Kind::HotCode,
            title,
            evidence,
            format!("Use `torch.optim.{}` with `fused=True`", self.class),
        );
        let finding = finding.at(self.sites.top_line(), totals.sites).about("the optimizer");
        let [likely, best] = if self.class == "Adagrad" { ADAGRAD_SAVING } else { ADAM_SAVING }
            .map(|saving| saving * ns / self.whole_ns)
            .map(|saving| move |view: &View| fused(view, saving));
        vec![Proposal {
            is_known_fix: true,
            sure_share: 0.6,
            at_best: Some(Box::new(best)),
            ..Proposal::new(finding, likely)
        }]
    }
}
