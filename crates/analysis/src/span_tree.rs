//! The tree of spans, from the collectors' totals, merged by call path across processes and parts.

use crate::filter::Selection;
use crate::statistics::{SpanRow, Statistics};
use rustc_hash::FxHashMap;
use serde::Serialize;
use taut_recording::Category;

/// The spans of one name inside those of another row.
#[derive(Debug, Serialize)]
pub struct CallRow {
    /// The place of its caller in the list, which is before its own.
    pub parent: Option<usize>,
    #[serde(flatten)]
    pub spans: SpanRow,
}

type Path = (Option<usize>, String, Category);

#[derive(Default)]
pub(crate) struct SpanTree {
    nodes: Vec<(Path, Statistics)>,
    places: FxHashMap<Path, usize>,
}

impl SpanTree {
    pub fn take_part(&mut self, selection: &Selection) {
        let (catalog, mut places) = (selection.catalog, Vec::<Option<usize>>::new());
        for (call, totals) in &catalog.calls {
            let place = (selection.has_process(call.process) && !call.is_mark).then(|| {
                let path = (
                    call.caller.and_then(|caller| places[caller.0 as usize]),
                    catalog[call.name].into(),
                    call.category,
                );
                *self.places.entry(path).or_insert_with_key(|path| {
                    self.nodes.push((path.clone(), Statistics::default()));
                    self.nodes.len() - 1
                })
            });
            place.inspect(|&place| self.nodes[place].1.take_totals(totals, false, catalog));
            places.push(place);
        }
    }

    pub fn finish(self) -> Vec<CallRow> {
        let row = |((parent, name, category), statistics): (Path, Statistics)| CallRow {
            parent,
            spans: statistics.row(name, category, None),
        };
        self.nodes.into_iter().map(row).collect()
    }
}
