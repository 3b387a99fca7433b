//! The tree of spans, from the collectors' totals, merged by call path across processes and parts.

use super::span_statistics::{SpanRow, SpanStatistics};
use crate::filter::Selection;
use rustc_hash::FxHashMap;
use serde::Serialize;
use taut_recording::Category;

/// The spans of one name that lie directly inside the spans of the parent row.
#[derive(Debug, Serialize)]
pub struct CallRow {
    /// The index of the caller's row, which comes before this row.
    pub parent: Option<usize>,
    #[serde(flatten)]
    pub spans: SpanRow,
}

/// The parent, the name and the category.
type NodeKey = (Option<usize>, String, Category);

#[derive(Default)]
pub(crate) struct SpanTree {
    nodes: Vec<(NodeKey, SpanStatistics)>,
    indices: FxHashMap<NodeKey, usize>,
}

impl SpanTree {
    pub fn add_part(&mut self, selection: &Selection) {
        let (catalog, mut indices) = (selection.catalog, Vec::<Option<usize>>::new());
        for (call, totals) in &catalog.calls {
            let index = (selection.has_process(call.process) && !call.is_mark).then(|| {
                let key = (
                    call.caller.and_then(|caller| indices[caller.0 as usize]),
                    catalog[call.name].into(),
                    call.category,
                );
                *self.indices.entry(key).or_insert_with_key(|key| {
                    self.nodes.push((key.clone(), SpanStatistics::default()));
                    self.nodes.len() - 1
                })
            });
            index.inspect(|&index| self.nodes[index].1.add_totals(totals, false, catalog));
            indices.push(index);
        }
    }

    pub fn finish(self) -> Vec<CallRow> {
        let row = |((parent, name, category), statistics): (NodeKey, SpanStatistics)| CallRow {
            parent,
            spans: statistics.row(name, category, None),
        };
        self.nodes.into_iter().map(row).collect()
    }
}
