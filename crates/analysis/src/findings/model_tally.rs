//! Time by PyTorch's operator and layer, and the words for those that have most of it.

use super::tally::ranked;
use super::view::View;
use crate::replay::Operator;
use crate::{torch_names, words};
use rustc_hash::FxHashMap;

/// By label, which is the same in all segments: the name, and the time.
type Sums = FxHashMap<u32, (String, f64)>;

#[derive(Default)]
pub struct ModelTally {
    operators: Sums,
    layers: Sums,
}

fn leaders(sums: &Sums, whole_ns: f64) -> Option<String> {
    const NAMED: usize = 2;
    let all = ranked(sums.values().map(|(name, ns)| (name, *ns)));
    let notable = all.into_iter().take(NAMED).filter(|&(_, ns)| ns >= whole_ns / 10.0);
    let each = notable.map(|(name, ns)| format!("`{name}` ({})", words::share(ns, whole_ns)));
    Some(words::listed(each)).filter(|text| !text.is_empty())
}

impl ModelTally {
    pub fn add(&mut self, operator: &Operator, ns: f64, view: &View) {
        let name = || (torch_names::operator(view.label(operator.span.label)).into(), 0.0);
        self.operators.entry(operator.span.label).or_insert_with(name).1 += ns;
        if let Some(label) = operator.layer {
            // Stars alone, as the layers of a plain `Sequential` would have, say nothing.
            let path = torch_names::layer(view.label(label)).0;
            let name = || {
                (
                    if path.contains(char::is_alphabetic) { torch_names::folded(path) } else { path.into() },
                    0.0,
                )
            };
            self.layers.entry(label).or_insert_with(name).1 += ns;
        }
    }

    /// Such as "`aten::linear` (60%) and `aten::matmul` (20%)". None if none has a notable share of `whole_ns`.
    pub fn operators(&self, whole_ns: f64) -> Option<String> {
        leaders(&self.operators, whole_ns)
    }

    /// The same, with repeated blocks folded.
    pub fn layers(&self, whole_ns: f64) -> Option<String> {
        leaders(&self.layers, whole_ns)
    }
}
