//! Statistics of spans and marks, by name and category.

use crate::filter::Selection;
use crate::nesting::{Inside, Nesting};
use crate::{add, seconds};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;
use std::collections::BTreeMap;
use taut_recording::{BYTES_ATTRIBUTE, Catalog, Category, Link, Mark, ScopeId, Span, StringId, TrackKind};

#[derive(Debug, Serialize)]
pub struct SpanRow {
    pub name: String,
    pub category: &'static str,
    pub count: u64,
    /// A span inside another of the same name adds nothing to it.
    pub total_seconds: f64,
    pub self_seconds: f64,
    pub mean_seconds: f64,
    pub min_seconds: f64,
    pub max_seconds: f64,
    pub deviation_seconds: f64,
    /// When the earliest began and the latest ended, for `--from` and `--to`.
    pub first_start_seconds: f64,
    pub last_end_seconds: f64,
    /// How many were still open when their thread or the recording ended.
    pub unfinished: u64,
    /// Kernels and copies that were launched inside it, by its thread or by PyTorch's backward pass for it.
    pub gpu_seconds: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
}

#[derive(Debug, Serialize)]
pub struct MarkRow {
    pub name: String,
    pub category: &'static str,
    pub count: u64,
}

#[derive(Default)]
struct Statistics {
    count: u64,
    unfinished: u64,
    total_ns: u64,
    self_ns: u64,
    min_ns: u64,
    max_ns: u64,
    first_start: u64,
    last_end: u64,
    gpu_ns: u64,
    bytes: Option<u64>,
    /// Sums are of differences from the first length, or long and even spans would lose their deviation.
    first_ns: f64,
    sum: f64,
    sum_of_squares: f64,
}

impl Statistics {
    #[inline]
    fn take(&mut self, span: &Span, ns: u64, inside: Inside) {
        if self.count == 0 {
            (self.first_ns, self.min_ns, self.first_start) = (ns as f64, ns, span.start);
        }
        self.count += 1;
        self.unfinished += u64::from(span.is_unfinished);
        (self.first_start, self.last_end) = (self.first_start.min(span.start), self.last_end.max(span.end));
        add(&mut self.total_ns, ns - inside.same_name_ns);
        add(&mut self.self_ns, ns - inside.children_ns);
        (self.min_ns, self.max_ns) = (self.min_ns.min(ns), self.max_ns.max(ns));
        let difference = ns as i64 as f64 - self.first_ns;
        self.sum += difference;
        self.sum_of_squares += difference * difference;
    }

    fn row(&self, name: String, category: Category) -> SpanRow {
        let count = self.count as f64;
        let variance = (self.sum_of_squares - self.sum * self.sum / count) / (count - 1.0).max(1.0);
        SpanRow {
            name,
            category: category.name(),
            count: self.count,
            total_seconds: seconds(self.total_ns),
            self_seconds: seconds(self.self_ns),
            mean_seconds: (self.first_ns + self.sum / count) / 1e9,
            min_seconds: seconds(self.min_ns),
            max_seconds: seconds(self.max_ns),
            deviation_seconds: variance.max(0.0).sqrt() / 1e9,
            first_start_seconds: seconds(self.first_start),
            last_end_seconds: seconds(self.last_end),
            unfinished: self.unfinished,
            gpu_seconds: seconds(self.gpu_ns),
            bytes: self.bytes,
        }
    }
}

/// Gives each name a row. Parts, and even one part, can have several numbers for the same text.
#[derive(Default)]
struct Rows<T> {
    values: Vec<T>,
    by_text: BTreeMap<(String, Category), usize>,
    /// By the name's number: the category that it last came with, and that row.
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
        let row = *self.by_text.entry((catalog[name].into(), category)).or_insert_with(|| {
            self.values.push(T::default());
            self.values.len() - 1
        });
        self.in_part.resize(catalog.strings.len(), None);
        self.in_part[name.0 as usize] = Some((category, row as u32));
        row
    }
}

#[derive(Default)]
pub(crate) struct Spans {
    spans: Rows<Statistics>,
    marks: Rows<u64>,
    /// By track.
    nestings: Vec<Nesting>,
    gpu_ns_by_scope: FxHashMap<ScopeId, u64>,
}

impl Spans {
    /// `ns` is the part of the span that lies in the window.
    #[inline]
    pub fn take(&mut self, span: &Span, ns: u64, catalog: &Catalog) {
        let row = self.spans.index(span.name, span.category, catalog);
        let inside = match catalog[span.track].kind {
            TrackKind::Thread(_) => {
                if self.nestings.is_empty() {
                    self.nestings.resize_with(catalog.tracks.len(), Nesting::default);
                }
                self.nestings[span.track.0 as usize].end(row, span.depth, span.start, ns)
            }
            _ => Inside::default(),
        };
        let statistics = &mut self.spans.values[row];
        statistics.take(span, ns, inside);
        let Some(detail) = &span.detail else { return };
        if let Some(Link::Effect { scope: Some(scope), .. }) = detail.link {
            add(self.gpu_ns_by_scope.entry(scope).or_default(), ns);
        }
        if let Some(&(_, bytes)) =
            detail.attributes.iter().find(|&&(name, _)| &catalog[name] == BYTES_ATTRIBUTE)
        {
            add(statistics.bytes.get_or_insert(0), bytes);
        }
    }

    /// For a second pass over the regions, with [`Self::end_part`] before and after it.
    pub fn charge(&mut self, region: &Span, gpu_ns: u64, catalog: &Catalog) {
        let row = self.spans.index(region.name, region.category, catalog);
        self.nestings.resize_with(catalog.tracks.len(), Nesting::default);
        let inside = self.nestings[region.track.0 as usize].end(row, region.depth, region.start, gpu_ns);
        add(&mut self.spans.values[row].gpu_ns, gpu_ns - inside.same_name_ns);
    }

    pub fn take_mark(&mut self, mark: &Mark, selection: &Selection) {
        if selection.window.clip(mark.time, mark.time).is_some() {
            let row = self.marks.index(mark.name, mark.category, selection.catalog);
            self.marks.values[row] += 1;
        }
    }

    pub fn end_part(&mut self, catalog: &Catalog) {
        for (scope, ns) in self.gpu_ns_by_scope.drain() {
            let rows: FxHashSet<_> = catalog
                .regions(scope)
                .map(|name| self.spans.index(name, Category::Region, catalog))
                .collect();
            rows.into_iter().for_each(|row| add(&mut self.spans.values[row].gpu_ns, ns));
        }
        self.nestings.clear();
        self.spans.in_part.clear();
        self.marks.in_part.clear();
    }

    pub fn finish(self) -> (Vec<SpanRow>, Vec<MarkRow>) {
        let seen = self.spans.by_text.into_iter().filter(|&(_, row)| self.spans.values[row].count > 0);
        let mut spans: Vec<_> =
            seen.map(|((name, category), row)| self.spans.values[row].row(name, category)).collect();
        spans.sort_by(|a, b| b.total_seconds.total_cmp(&a.total_seconds));
        let mark = |((name, category), row): ((String, Category), usize)| MarkRow {
            name,
            category: category.name(),
            count: self.marks.values[row],
        };
        let mut marks: Vec<_> = self.marks.by_text.into_iter().map(mark).collect();
        marks.sort_by_key(|mark| std::cmp::Reverse(mark.count));
        (spans, marks)
    }
}
