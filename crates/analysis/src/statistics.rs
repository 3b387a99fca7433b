//! The sums of one row of spans, whether they come one by one or as the collector's totals.

use crate::job::Spread;
use crate::nesting::Inside;
use crate::{add, seconds};
use serde::Serialize;
use std::collections::BTreeMap;
use taut_recording::{BYTES_ATTRIBUTE, Catalog, Category, MEASURE_PREFIX, Span, StringId, Totals};

#[derive(Debug, Serialize)]
pub struct SpanRow {
    pub name: String,
    pub category: &'static str,
    pub count: u64,
    /// How many of those were only counted, and are in none of the times.
    pub untimed: u64,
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
    /// What its thread used inside it, of what was asked for.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub measures: BTreeMap<String, u64>,
    /// About how much tracing its calls has slowed the program.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overhead_seconds: Option<f64>,
    /// The part of an MPI call's time that it waited for a late partner.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting_seconds: Option<f64>,
    /// Of the total, if there are several ranks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ranks: Option<Spread>,
}

#[derive(Default)]
pub(crate) struct Statistics {
    count: u64,
    pub untimed: u64,
    unfinished: u64,
    total_ns: u64,
    self_ns: u64,
    min_ns: u64,
    max_ns: u64,
    first_start: u64,
    last_end: u64,
    pub gpu_ns: u64,
    bytes: Option<u64>,
    measures: BTreeMap<String, u64>,
    /// Sums are of differences from the first length, or long and even spans would lose their deviation.
    first_ns: f64,
    sum: f64,
    sum_of_squares: f64,
}

impl Statistics {
    pub fn is_empty(&self) -> bool {
        self.count == 0 && self.untimed == 0
    }

    #[inline]
    pub fn take(&mut self, span: &Span, ns: u64, inside: Inside) {
        self.take_group(1, ns as i64 as f64, (ns, ns), (span.start, span.end));
        self.unfinished += u64::from(span.is_unfinished);
        add(&mut self.total_ns, ns - inside.same_name_ns);
        add(&mut self.self_ns, ns - inside.children_ns);
    }

    /// What `is_repeated` lies within spans of the same row, which have its time and its measures already.
    pub fn take_totals(&mut self, totals: &Totals, is_repeated: bool, catalog: &Catalog) {
        add(&mut self.untimed, totals.untimed);
        if totals.count == 0 {
            return;
        }
        let mean_ns = totals.total_ns as f64 / totals.count as f64;
        self.take_group(
            totals.count,
            mean_ns,
            (totals.min_ns, totals.max_ns),
            (totals.first_start, totals.last_end),
        );
        self.sum_of_squares += totals.squared_deviations;
        add(&mut self.unfinished, totals.unfinished);
        add(&mut self.total_ns, if is_repeated { 0 } else { totals.total_ns });
        add(&mut self.self_ns, totals.self_ns);
        self.take_attributes(&totals.attributes, is_repeated, catalog);
    }

    #[inline]
    fn take_group(
        &mut self,
        count: u64,
        mean_ns: f64,
        (min_ns, max_ns): (u64, u64),
        (start, end): (u64, u64),
    ) {
        if self.count == 0 {
            (self.first_ns, self.min_ns, self.first_start) = (mean_ns, min_ns, start);
        }
        add(&mut self.count, count);
        (self.first_start, self.last_end) = (self.first_start.min(start), self.last_end.max(end));
        (self.min_ns, self.max_ns) = (self.min_ns.min(min_ns), self.max_ns.max(max_ns));
        let difference = mean_ns - self.first_ns;
        self.sum += count as f64 * difference;
        self.sum_of_squares += count as f64 * difference * difference;
    }

    pub fn take_attributes(&mut self, attributes: &[(StringId, u64)], is_repeated: bool, catalog: &Catalog) {
        for &(name, value) in attributes {
            if &catalog[name] == BYTES_ATTRIBUTE {
                add(self.bytes.get_or_insert(0), value);
            } else if let Some(measure) = catalog[name].strip_prefix(MEASURE_PREFIX).filter(|_| !is_repeated)
            {
                add(self.measures.entry(measure.into()).or_default(), value);
            }
        }
    }

    pub fn row(&self, name: String, category: Category, cost_ns: Option<u64>) -> SpanRow {
        let count = self.count.max(1) as f64;
        let variance = (self.sum_of_squares - self.sum * self.sum / count) / (count - 1.0).max(1.0);
        SpanRow {
            name,
            category: category.name(),
            count: self.count.saturating_add(self.untimed),
            untimed: self.untimed,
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
            measures: self.measures.clone(),
            overhead_seconds: cost_ns.map(|ns| seconds(ns.saturating_mul(self.count))),
            waiting_seconds: None,
            ranks: None,
        }
    }
}
