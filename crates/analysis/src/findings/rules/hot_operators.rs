//! An operator of PyTorch's, or a node of its backward pass, that takes much of the host's time.

use super::hot_code::{CANDIDATES, HALF, SHORTEST_NS};
use super::{Rule, Totals};
use crate::findings::critical::Critical;
use crate::findings::finding::{Finding, Kind, Proposal};
use crate::findings::model_tally::ModelTally;
use crate::findings::tally::{Tally, ranked};
use crate::findings::view::View;
use crate::replay::Target;
use crate::torch_names;
use crate::words::time_of_ns;
use rustc_hash::FxHashMap;
use taut_recording::Category;

/// By the operator's name.
#[derive(Default)]
pub struct HotOperators(FxHashMap<String, Calls>);

#[derive(Default)]
struct Calls {
    sites: Tally,
    model: ModelTally,
    is_backward: bool,
}

impl Rule for HotOperators {
    fn observe(&mut self, view: &View, critical: &Critical) {
        for (own, ns) in critical.samples().filter(|(own, _)| own.is_work()) {
            let Some(operator) = view.operator_of(&own) else { continue };
            let calls =
                self.0.entry(torch_names::operator(view.label(operator.span.label)).into()).or_default();
            calls.sites.add(own.site, ns);
            calls.model.add(operator, ns, view);
            calls.is_backward |= operator.forward.is_some();
        }
    }

    fn propose(&self, totals: &Totals) -> Vec<Proposal> {
        let all = ranked(self.0.iter().map(|(name, calls)| (name, calls.sites.total())));
        let notable =
            all.into_iter().take(CANDIDATES).filter(|&(_, ns)| totals.is_notable(ns) && ns >= SHORTEST_NS);
        notable.map(|(name, ns)| self.0[name].propose(name.clone(), ns, totals)).collect()
    }
}

impl Calls {
    fn propose(&self, name: String, ns: f64, totals: &Totals) -> Proposal {
        let (share, remedy) = match totals.run.has_gpu_work {
            true => (totals.share(ns) + " on the host", "Give it half the work, on the host and on the GPU"),
            false => (totals.share(ns), "Give it half the work"),
        };
        let (title, line) = match self.is_backward {
            true => (
                format!("The backward pass's `{name}` takes {share}."),
                " The line is that of its forward operator.",
            ),
            false => (format!("The operator `{name}` takes {share}."), ""),
        };
        let layers = self
            .model
            .layers(ns)
            .map(|layers| format!(", most of all in the model's {layers}"))
            .unwrap_or_default();
        let evidence = format!("It holds the run up for {} on the host{layers}.{line}", time_of_ns(ns));
        let site = self.sites.top_line();
        let finding =
            Finding::new(Kind::HotCode, title, evidence, remedy).at(site, totals.sites).about(&name);
        let halve = move |view: &View| {
            let chosen = view.labels_where(Category::Operator, |own| torch_names::operator(own) == name);
            view.segment.change(&[(Target::Spans(chosen), HALF)])
        };
        Proposal {
            explains: site.and_then(|site| site.routine()).into_iter().collect(),
            ..Proposal::new(finding, halve)
        }
    }
}
