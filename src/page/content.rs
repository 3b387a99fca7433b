//! A summary, cut to what a page can show.

use super::flame::Flame;
use super::steps::StepStrip;
use crate::text::{self, Headline, Printer};
use serde::Serialize;
use std::collections::BTreeMap;
use taut_analysis::replay::CriticalPath;
use taut_analysis::summary::{LayerBlock, LineTimes, Matrix, MemoryChart, PoolTable, Summary, layer_tree};
use taut_recording::{Error, Recording};

const MAX_ROWS: usize = 3000;
const MAX_LINES: usize = 20_000;
const MAX_STRETCHES: usize = 30_000;
const MATRIX_SIDE: u32 = 128;
const CHART_LINES: usize = 7;
const CHART_SLICES: usize = 340;

#[derive(Serialize)]
pub struct Content {
    headline: Headline,
    /// The findings and the critical path would have taken long, and can be asked for.
    pub lacks_findings: bool,
    steps: Option<StepStrip>,
    /// Each loss and warning, and how many of the stacks are whole.
    notes: Vec<String>,
    flames: Vec<Flame>,
    /// The title and the flames of the recording that this one is compared with.
    before: Option<(String, Vec<Flame>)>,
    pub line_times: LineTimes,
    layers: Vec<LayerBlock>,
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
    visits
        .into_iter()
        .map(|(first, ns)| (first.owner.lane_key(first.part as usize), first.start, ns))
        .collect()
}

impl Content {
    pub fn of(
        mut summary: Summary,
        recording: &Recording,
        before: Option<&(String, Summary)>,
    ) -> Result<Self, Error> {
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
        let (flames, before) =
            (Flame::all(&summary), before.map(|(title, own)| (title.clone(), Flame::all(own))));
        let (headline, mut footer) = (Headline::of(&summary), Printer::plain());
        let (line_times, layers) = (summary.line_times(recording, MAX_LINES), layer_tree(&summary.layers));
        let steps = summary.diagnosis.steps.as_ref().and_then(StepStrip::of);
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
            operators,
            layers,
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
        Ok(Self {
            headline,
            lacks_findings: false,
            steps,
            notes,
            flames,
            before,
            line_times,
            layers,
            matrix,
            memory_charts,
            advice,
            path,
            omitted,
            summary,
        })
    }
}
