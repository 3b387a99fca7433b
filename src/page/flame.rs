//! A call tree, cut to what a flame graph can show.

use serde::Serialize;
use std::collections::HashMap;
use taut_analysis::{CallTree, Measure, Summary};

const MAX_FRAMES: usize = 30_000;

#[derive(Default, Serialize)]
pub struct Flame {
    metric: String,
    /// `ns`, `bytes` or `count`.
    unit: &'static str,
    names: Vec<String>,
    /// Each frame's depth, the index of its name, and its weight with its callees. A frame's callees follow it.
    frames: Vec<(usize, usize, u64)>,
}

impl Flame {
    /// One for each metric that has samples. A recording of totals has none.
    pub fn all(summary: &Summary) -> Vec<Self> {
        let flame = |(measure, _)| match Self::of(&summary.tree, measure) {
            flame if flame.frames.is_empty() && measure == Measure::GPU => Self::of_kernels(summary),
            flame => flame,
        };
        let is_shown =
            |flame: &Self| !flame.frames.is_empty() && (!summary.summary_only || flame.unit == "bytes");
        summary.tree.measures().map(flame).filter(is_shown).collect()
    }

    fn of(tree: &CallTree, measure: Measure) -> Self {
        let (totals, mut indices) = (tree.totals(measure), HashMap::new());
        let unit = match () {
            _ if measure.is_time() => "ns",
            _ if measure.is_bytes() => "bytes",
            _ => "count",
        };
        let mut flame = Self { metric: tree.name(measure).into(), unit, ..Self::default() };
        let mut weights = totals.clone();
        let too_light = if weights.len() > MAX_FRAMES {
            *weights.select_nth_unstable_by(MAX_FRAMES, |a, b| b.cmp(a)).1
        } else {
            0
        };
        for (node, depth) in tree.depth_first(&totals).filter(|(node, _)| totals[node.0] > too_light) {
            let index = *indices.entry(&tree.function(node).name).or_insert_with_key(|name| {
                flame.names.push(format!("{name:.2000}"));
                flame.names.len() - 1
            });
            flame.frames.push((depth, index, totals[node.0]));
        }
        flame
    }

    /// A flat graph of kernels and copies. Only launches from Python have stacks.
    fn of_kernels(summary: &Summary) -> Self {
        let work = summary
            .spans
            .iter()
            .filter(|span| ["gpu_kernel", "gpu_copy"].contains(&span.category))
            .take(MAX_FRAMES);
        let (names, frames) = work
            .enumerate()
            .map(|(index, span)| (span.name.clone(), (0, index, (span.total_seconds * 1e9) as u64)))
            .unzip();
        Self { metric: summary.tree.name(Measure::GPU).into(), unit: "ns", names, frames }
    }
}
