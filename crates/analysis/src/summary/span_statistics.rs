//! The statistics of one row of spans, from single spans or from the collector's totals.

use super::spread::Spread;
use crate::{add, seconds};
use serde::Serialize;
use std::collections::BTreeMap;
use taut_recording::nesting::NestedTime;
use taut_recording::{BYTES_ATTRIBUTE, Catalog, Category, MEASURE_PREFIX, Span, StringId, Totals};

#[derive(Debug, Serialize)]
pub struct SpanRow {
    pub name: String,
    pub category: &'static str,
    pub count: u64,
    /// How many of the calls in `count` were only counted, and are in none of the times.
    pub untimed: u64,
    /// A span inside another span of the same name adds nothing to the total.
    pub total_seconds: f64,
    pub self_seconds: f64,
    pub mean_seconds: f64,
    pub min_seconds: f64,
    pub max_seconds: f64,
    pub deviation_seconds: f64,
    /// When the first span began and the last span ended, for `--from` and `--to`.
    pub first_start_seconds: f64,
    pub last_end_seconds: f64,
    /// How many spans were still open when their thread or the recording ended.
    pub unfinished: u64,
    /// The time of the kernels and copies that were launched inside the spans, by their thread or by PyTorch's
    /// backward pass.
    pub gpu_seconds: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    /// What the thread used inside the spans, such as CPU time, if the recording measured that.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub measures: BTreeMap<String, u64>,
    /// About how much tracing these calls has slowed the program.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overhead_seconds: Option<f64>,
    /// The part of an MPI call's time that it waited for a late partner.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting_seconds: Option<f64>,
    /// The spread of the total, if there are several ranks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ranks: Option<Box<Spread>>,
    /// Of an operator: the time on the host and on the GPU that no operator inside it has.
    #[serde(skip)]
    pub(crate) exclusive_seconds: [f64; 2],
}

#[derive(Default)]
pub(crate) struct SpanStatistics {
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
    pub exclusive_ns: [u64; 2],
    bytes: Option<u64>,
    measures: BTreeMap<String, u64>,
    /// The sums below are of differences from this first duration. Plain sums would round away the deviation of long
    /// spans of nearly equal length.
    first_ns: f64,
    sum: f64,
    sum_of_squares: f64,
}

impl SpanStatistics {
    pub fn is_empty(&self) -> bool {
        self.count == 0 && self.untimed == 0 && self.gpu_ns == 0
    }

    #[inline]
    pub fn add(&mut self, span: &Span, ns: u64, nested: NestedTime) {
        self.add_group(1, ns as i64 as f64, (ns, ns), (span.start, span.end));
        self.unfinished += u64::from(span.is_unfinished);
        add(&mut self.total_ns, ns - nested.same_name_ns);
        add(&mut self.self_ns, ns - nested.children_ns);
    }

    /// Recursive spans lie within other spans of the same row, which already have their time and their measures.
    pub fn add_totals(&mut self, totals: &Totals, is_recursive: bool, catalog: &Catalog) {
        add(&mut self.untimed, totals.untimed);
        if totals.count == 0 {
            return;
        }
        let mean_ns = totals.total_ns as f64 / totals.count as f64;
        self.add_group(
            totals.count,
            mean_ns,
            (totals.min_ns, totals.max_ns),
            (totals.first_start, totals.last_end),
        );
        self.sum_of_squares += totals.squared_deviations;
        add(&mut self.unfinished, totals.unfinished);
        add(&mut self.total_ns, if is_recursive { 0 } else { totals.total_ns });
        add(&mut self.self_ns, totals.self_ns);
        self.add_attributes(&totals.attributes, is_recursive, catalog);
    }

    #[inline]
    fn add_group(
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

    pub fn add_attributes(&mut self, attributes: &[(StringId, u64)], is_recursive: bool, catalog: &Catalog) {
        for &(name, value) in attributes {
            if &catalog[name] == BYTES_ATTRIBUTE {
                add(self.bytes.get_or_insert(0), value);
            } else if let Some(measure) = catalog[name].strip_prefix(MEASURE_PREFIX).filter(|_| !is_recursive)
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
            exclusive_seconds: self.exclusive_ns.map(seconds),
        }
    }
}
