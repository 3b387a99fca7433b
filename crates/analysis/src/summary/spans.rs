//! Statistics of spans and marks, by name and category.

use super::neural::exclusive::{self, ExclusiveTimes};
use super::span_statistics::{SpanRow, SpanStatistics};
use super::spread::ByRank;
use crate::filter::Selection;
use crate::numbering::{Numbering, freeing};
use crate::xla_names::is_thunk;
use crate::{add, seconds};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;
use std::collections::BTreeMap;
use taut_recording::nesting::{NestedTime, SelfTimes};
use taut_recording::{
    Call, Catalog, Category, Link, Mark, RECURSIVE_ATTRIBUTE, ScopeId, Span, StringId, TrackKind,
};

/// The categories whose spans can have other spans inside them. GPU work is charged to the spans of these categories
/// around its launch.
pub const ENCLOSING_CATEGORIES: [Category; 8] = [
    Category::Region,
    Category::Function,
    Category::Python,
    Category::Kokkos,
    Category::Nccl,
    Category::OpenMp,
    Category::Operator,
    Category::Layer,
];

#[derive(Debug, Serialize)]
pub struct MarkRow {
    pub name: String,
    pub category: &'static str,
    pub count: u64,
}

/// Gives each name and category a row. Different parts, and even one part, can have several ids for the same text.
#[derive(Default)]
struct Rows<T> {
    values: Vec<T>,
    names: Numbering<(String, Category)>,
    /// A cache by the current part's string ids: the category that the name last came with, and the row.
    in_part: Vec<Option<(Category, u32)>>,
}

impl<T: Default> Rows<T> {
    #[inline]
    fn index(&mut self, name: StringId, category: Category, catalog: &Catalog) -> usize {
        match self.in_part.get(name.0 as usize) {
            Some(&Some((known, row))) if known == category => row as usize,
            _ => self.index_by_text(name, category, catalog),
        }
    }

    #[cold]
    fn index_by_text(&mut self, name: StringId, category: Category, catalog: &Catalog) -> usize {
        let row = self.names.number((catalog[catalog.summed_name(name, category)].into(), category));
        self.values.resize_with(self.names.len(), T::default);
        self.in_part.resize(catalog.strings.len(), None);
        self.in_part[name.0 as usize] = Some((category, row as u32));
        row
    }

    /// Each row's index, name, category and value.
    fn finish(self) -> impl Iterator<Item = (usize, ((String, Category), T))> {
        freeing(self.names.into_values()).zip(freeing(self.values)).enumerate()
    }
}

#[derive(Default)]
pub(crate) struct Spans {
    spans: Rows<SpanStatistics>,
    marks: Rows<u64>,
    /// By track.
    self_times: Vec<SelfTimes>,
    exclusive_times: ExclusiveTimes,
    gpu_ns_by_scope: FxHashMap<ScopeId, u64>,
    pub by_rank: ByRank<(usize, Category)>,
    pub mpi_ns: FxHashMap<u32, u64>,
}

impl Spans {
    /// `ns` is the part of the span that lies in the window.
    #[inline]
    pub fn add(&mut self, span: &Span, ns: u64, catalog: &Catalog) {
        let row = self.spans.index(span.name, span.category, catalog);
        let nested = match catalog[span.track].kind {
            TrackKind::Thread(_) => {
                if self.self_times.is_empty() {
                    self.self_times.resize_with(catalog.tracks.len(), SelfTimes::default);
                }
                self.self_times[span.track.0 as usize].end(row, span.depth, span.start, ns)
            }
            _ => NestedTime::default(),
        };
        self.by_rank.add(
            (row, span.category),
            catalog[catalog[span.track].process].rank,
            ns - nested.same_name_ns,
        );
        let statistics = &mut self.spans.values[row];
        statistics.add(span, ns, nested);
        add(&mut statistics.exclusive_ns[0], self.exclusive_times.end(span, ns, catalog));
        let Some(detail) = &span.detail else { return };
        if let Some(Link::Effect { scope: Some(scope), .. }) = detail.link {
            add(self.gpu_ns_by_scope.entry(scope).or_default(), ns);
        }
        let is_recursive =
            detail.attributes.last().is_some_and(|&(name, _)| &catalog[name] == RECURSIVE_ATTRIBUTE);
        statistics.add_attributes(&detail.attributes, is_recursive, catalog);
    }

    /// Adds the collector's totals. If the spans are read as well, only the counts of untimed calls are added.
    pub fn add_totals(&mut self, selection: &Selection, are_spans_read: bool) {
        let catalog = selection.catalog;
        let calls = catalog.calls_with_totals().zip(exclusive::of_calls(catalog));
        for ((call, totals), exclusive_ns) in
            calls.filter(|((call, _), _)| selection.has_process(call.process))
        {
            if call.is_mark {
                let row = self.marks.index(call.name, call.category, catalog);
                add(&mut self.marks.values[row], totals.count);
                continue;
            }
            let row = self.spans.index(call.name, call.category, catalog);
            if !are_spans_read && !call.is_recursive {
                self.by_rank.add((row, call.category), catalog[call.process].rank, totals.total_ns);
            }
            match are_spans_read {
                true => add(&mut self.spans.values[row].untimed, totals.untimed),
                false => {
                    self.spans.values[row].add_totals(&totals, call.is_recursive, catalog);
                    add(&mut self.spans.values[row].exclusive_ns[0], exclusive_ns);
                }
            }
        }
    }

    /// For a second pass over a part's regions. [`Self::end_part`] must be called before and after that pass.
    pub fn charge_gpu_time(&mut self, region: &Span, gpu_ns: u64, catalog: &Catalog) {
        let row = self.spans.index(region.name, region.category, catalog);
        self.self_times.resize_with(catalog.tracks.len(), SelfTimes::default);
        let nested = self.self_times[region.track.0 as usize].end(row, region.depth, region.start, gpu_ns);
        add(&mut self.spans.values[row].gpu_ns, gpu_ns - nested.same_name_ns);
    }

    pub fn add_mark(&mut self, mark: &Mark, selection: &Selection) {
        if selection.window.clip(mark.time, mark.time).is_some() {
            let row = self.marks.index(mark.name, mark.category, selection.catalog);
            self.marks.values[row] += 1;
        }
    }

    pub fn end_part(&mut self, catalog: &Catalog) {
        // A graph replays the work of operators and layers that may have run before the window.
        let is_of_model = |call: &&Call| {
            [Category::Operator, Category::Layer].contains(&call.category) || is_thunk(&catalog[call.name])
        };
        let calls = catalog.calls.iter().take_while(|_| !self.gpu_ns_by_scope.is_empty());
        calls.filter(is_of_model).for_each(|call| _ = self.spans.index(call.name, call.category, catalog));
        // A scope holds names and no categories, so each category is tried. Each row comes with whether it is an operator's.
        let rows_of = |name: StringId| {
            let row = |category| {
                let row = self
                    .spans
                    .names
                    .find(&(catalog[catalog.summed_name(name, category)].to_owned(), category))?;
                Some((row, category == Category::Operator || is_thunk(&catalog[name])))
            };
            Vec::from_iter(ENCLOSING_CATEGORIES.into_iter().filter_map(row))
        };
        let mut by_name = FxHashMap::default();
        for (scope, ns) in self.gpu_ns_by_scope.drain() {
            let mut rows = Vec::<(usize, bool)>::new();
            catalog
                .regions(scope)
                .for_each(|name| rows.extend(&*by_name.entry(name).or_insert_with(|| rows_of(name))));
            if let Some(&(innermost, _)) = rows.iter().find(|(_, is_operator)| *is_operator) {
                add(&mut self.spans.values[innermost].exclusive_ns[1], ns);
            }
            FxHashSet::from_iter(rows)
                .into_iter()
                .for_each(|(row, _)| add(&mut self.spans.values[row].gpu_ns, ns));
        }
        self.by_rank.end_part(|(_, category), rank, ns| {
            if [Category::Mpi, Category::Gloo].contains(&category) {
                add(self.mpi_ns.entry(rank).or_default(), ns);
            }
        });
        self.self_times.clear();
        self.exclusive_times = ExclusiveTimes::default();
        self.spans.in_part.clear();
        self.marks.in_part.clear();
    }

    pub fn finish(
        self,
        costs_ns: &BTreeMap<Category, u64>,
        ranks: &[u32],
        waiting_ns: &FxHashMap<String, u64>,
    ) -> (Vec<SpanRow>, Vec<MarkRow>) {
        let seen = self.spans.finish().filter(|(_, (_, statistics))| !statistics.is_empty());
        let mut spans: Vec<_> = seen
            .map(|(row, ((name, category), statistics))| SpanRow {
                waiting_seconds: waiting_ns
                    .get(&name)
                    .filter(|_| [Category::Mpi, Category::Gloo].contains(&category))
                    .copied()
                    .map(seconds),
                ranks: self.by_rank.spread((row, category), ranks).map(Box::new),
                ..statistics.row(name, category, costs_ns.get(&category).copied())
            })
            .collect();
        spans.sort_unstable_by(|a, b| {
            b.total_seconds
                .total_cmp(&a.total_seconds)
                .then_with(|| (&a.name, a.category).cmp(&(&b.name, b.category)))
        });
        let marks = self.marks.finish().map(|(_, ((name, category), count))| MarkRow {
            name,
            category: category.name(),
            count,
        });
        let mut marks = Vec::from_iter(marks);
        marks.sort_unstable_by(|a, b| (b.count, &a.name, a.category).cmp(&(a.count, &b.name, b.category)));
        (spans, marks)
    }
}
