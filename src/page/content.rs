//! A summary, cut to what a page can show.

use crate::text::{self, Printer};
use serde::Serialize;
use std::collections::{BTreeMap, HashMap};
use taut_analysis::replay::CriticalPath;
use taut_analysis::summary::{Matrix, MemoryChart, PoolTable, Summary};
use taut_analysis::{CallTree, Measure};
use taut_recording::{Error, Recording};

const MAX_ROWS: usize = 3000;
const MAX_FRAMES: usize = 30_000;
const MAX_STRETCHES: usize = 30_000;
const MATRIX_SIDE: u32 = 128;
const CHART_LINES: usize = 7;
const CHART_SLICES: usize = 340;

#[derive(Serialize)]
pub struct Content {
    findings: Vec<String>,
    /// Each loss and warning, and how many of the stacks are whole.
    notes: Vec<String>,
    flames: Vec<Flame>,
    matrix: Option<Matrix>,
    /// Of the host's heap and of the GPU.
    memory_charts: [Option<MemoryChart>; 2],
    /// A sentence for each opportunity on the critical path.
    advice: Vec<String>,
    /// The critical path in order: the key of each stretch's lane, its start and its length.
    path: Vec<(String, u64, u64)>,
    /// How many rows were left out of each list.
    omitted: BTreeMap<&'static str, usize>,
    summary: Summary,
}

#[derive(Default, Serialize)]
struct Flame {
    metric: String,
    /// `ns`, `bytes` or `count`.
    unit: &'static str,
    names: Vec<String>,
    /// Each frame's depth, the index of its name, and its weight with its callees. A frame's callees follow it.
    frames: Vec<(usize, usize, u64)>,
}

impl Flame {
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
            .take(MAX_ROWS);
        let (names, frames) = work
            .enumerate()
            .map(|(index, span)| (span.name.clone(), (0, index, (span.total_seconds * 1e9) as u64)))
            .unzip();
        Self { metric: summary.tree.name(Measure::GPU).into(), unit: "ns", names, frames }
    }
}

/// Shortens the path's tables, and returns its longest stretches.
fn shorten_path(path: &mut CriticalPath) -> Vec<(String, u64, u64)> {
    path.functions.truncate(MAX_ROWS);
    path.spans.truncate(MAX_ROWS);
    let visits = path.stretches.chunk_by(|a, b| (a.part, a.owner) == (b.part, b.owner));
    let mut visits =
        Vec::from_iter(visits.map(|all| (&all[0], all[all.len() - 1].end.saturating_sub(all[0].start))));
    visits.sort_by_key(|&(_, ns)| std::cmp::Reverse(ns));
    visits.truncate(MAX_STRETCHES);
    visits.sort_by_key(|(first, _)| first.start);
    visits.into_iter().map(|(first, ns)| (first.lane_key(), first.start, ns)).collect()
}

impl Content {
    pub fn of(mut summary: Summary, recording: &Recording) -> Result<Self, Error> {
        let chart = |table: &Option<PoolTable>| {
            table
                .as_ref()
                .map(|table| table.chart(&summary.memory, recording, CHART_LINES, CHART_SLICES))
                .transpose()
        };
        let memory_charts = [chart(&summary.memory.host)?, chart(&summary.memory.gpu)?];
        for table in summary.memory.host.iter_mut().chain(&mut summary.memory.gpu) {
            table.lines.truncate(MAX_ROWS);
        }
        let flame = |(measure, _)| match Flame::of(&summary.tree, measure) {
            flame if flame.frames.is_empty() && measure == Measure::GPU => Flame::of_kernels(&summary),
            flame => flame,
        };
        let flames = summary.tree.measures().map(flame).filter(|flame| !flame.frames.is_empty()).collect();
        let (findings, mut footer) = (text::paragraphs(&summary), Printer::plain());
        text::footer(&mut footer, &summary, false);
        let notes = footer.finish().lines().filter(|line| !line.is_empty()).map(Into::into).collect();
        let (matrix, mut omitted) =
            (summary.job.as_ref().and_then(|job| job.matrix(MATRIX_SIDE)), BTreeMap::new());
        summary.job.iter_mut().for_each(|job| job.messages.clear());
        let weight = |row: &taut_analysis::summary::FunctionRow| {
            row.total_seconds.max(row.off_cpu_seconds).max(row.gpu_seconds)
        };
        summary.functions.sort_by(|a, b| weight(b).total_cmp(&weight(a)));
        summary.threads.sort_by(|a, b| b.times.cpu_seconds.total_cmp(&a.times.cpu_seconds));
        macro_rules! shorten {
            ($($($field:ident).+),*) => {$(
                omitted.insert(stringify!($($field).+), summary.$($field).+.len().saturating_sub(MAX_ROWS));
                summary.$($field).+.truncate(MAX_ROWS);
            )*};
        }
        shorten!(
            functions,
            lines,
            waits,
            cpu_activities,
            blocked_activities,
            spans,
            threads,
            processes,
            marks,
            gpu_lines,
            gpu_counters,
            locks,
            warnings
        );
        shorten!(
            unified_memory.allocations,
            unified_memory.kernels,
            unified_memory.bouncing,
            unified_memory.host_fault_sites
        );
        (summary.coverage, summary.metrics) = Default::default();
        let advice =
            summary.critical_path.iter().flat_map(|path| &path.opportunities).map(text::advice).collect();
        let path = summary.critical_path.as_mut().map(shorten_path).unwrap_or_default();
        Ok(Self { findings, notes, flames, matrix, memory_charts, advice, path, omitted, summary })
    }
}
