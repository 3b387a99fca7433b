//! The tree of spans, from the collectors' totals, merged by call path across processes and parts.

use super::span_statistics::{SpanRow, SpanStatistics};
use crate::filter::Filter;
use crate::numbering::{Numbering, freeing};
use serde::Serialize;
use taut_recording::Recording;

/// The spans of one name that lie directly inside the spans of the parent row.
#[derive(Debug, Serialize)]
pub struct CallRow {
    /// The index of the caller's row, which comes before this row.
    pub parent: Option<usize>,
    #[serde(flatten)]
    pub spans: SpanRow,
}

pub(super) fn span_tree(recording: &Recording, filter: &Filter) -> Vec<CallRow> {
    // A node is its parent, its name and its category.
    let (mut nodes, mut statistics) = (Numbering::default(), Vec::new());
    for catalog in recording.parts.iter().map(|part| &part.catalog).filter(|_| filter.fits_totals()) {
        let (selection, mut indices) = (filter.select(catalog), Vec::<Option<usize>>::new());
        for (call, totals) in catalog.calls_with_totals() {
            let index = (selection.has_process(call.process) && !call.is_mark).then(|| {
                let parent = call.caller.and_then(|caller| indices[caller.0 as usize]);
                nodes.number((parent, &catalog[catalog.summed_name(call.name, call.category)], call.category))
            });
            statistics.resize_with(nodes.len(), SpanStatistics::default);
            index.inspect(|&index| statistics[index].add_totals(&totals, false, catalog));
            indices.push(index);
        }
    }
    let all = freeing(nodes.into_values()).zip(freeing(statistics));
    all.map(|((parent, name, category), own)| CallRow { parent, spans: own.row(name.into(), category, None) })
        .collect()
}
