//! The tables made from samples: weights by function, by source line, and by the call that blocked.

use super::gpu::python_lines::GpuLines;
use super::meanings::Meanings;
use super::sample_correction::{SampleCorrections, clip_sample};
use super::spread::{ByRank, Spread};
use crate::call_tree::{CallTree, Function, FunctionId, Measure, NodeId, StackImporter};
use crate::filter::Selection;
use crate::memory::{Lines, Usage};
use crate::system_code::{is_system_function, is_system_library};
use crate::{add, seconds};
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::collections::BTreeMap;
use taut_recording::{
    Frame, GPU_METRIC, LocationId, MetricId, ProcessId, Recording, Sample, StackId, StackQuality, marker,
};

#[derive(Debug, Serialize)]
pub struct FunctionRow {
    #[serde(flatten)]
    pub function: Function,
    pub self_seconds: f64,
    pub total_seconds: f64,
    pub off_cpu_seconds: f64,
    /// The GPU time that a Python function launched, with its callees.
    pub gpu_seconds: f64,
    /// By CPU event: the count without and with callees, estimated from samples.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub events: BTreeMap<String, EventCounts>,
    /// The spread of the self time, if there are several ranks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ranks: Option<Spread>,
}

#[derive(Debug, Serialize)]
pub struct EventCounts {
    #[serde(rename = "self")]
    pub own: u64,
    pub total: u64,
}

#[derive(Debug, Serialize)]
pub struct LineRow {
    pub file: String,
    pub line: u32,
    pub function: String,
    pub self_seconds: f64,
    /// By measure, as [`CallTree`] counts them.
    #[serde(skip)]
    weights: Vec<u64>,
}

impl LineRow {
    pub fn weight(&self, measure: Measure) -> u64 {
        self.weights.get(measure.0).copied().unwrap_or(0)
    }
}

#[derive(Debug, Serialize)]
pub struct WaitRow {
    /// The call into the system's libraries that blocked.
    pub call: String,
    /// The user's function that made the call.
    pub caller: Option<Function>,
    pub seconds: f64,
}

/// A CPU event's exact count over the whole run, whatever the filter, or why there is none.
#[derive(Debug, Serialize)]
pub struct EventRow {
    pub name: String,
    pub count: Option<u64>,
    pub unavailable: Option<String>,
}

/// Counts of the samples of running threads that had a stack to unwind.
#[derive(Debug, Default, Serialize)]
pub struct StackShares {
    pub samples: u64,
    pub reach_root: u64,
    /// How many of the stacks that reach their root have frames that were read late or found by searching.
    pub inferred: u64,
}

/// By part.
pub(crate) type StackWeights = Vec<Vec<(StackId, MetricId, u64)>>;

#[derive(Default)]
pub(crate) struct Samples {
    pub stack_weights: StackWeights,
    pub tree: CallTree,
    pub shares: StackShares,
    pub gpu_lines: GpuLines,
    lines: BTreeMap<(String, u32, String), Vec<u64>>,
    events: BTreeMap<String, Result<u64, String>>,
    /// The current part's weights, by stack, metric and process.
    in_part: FxHashMap<(StackId, MetricId, ProcessId), u64>,
    pub meanings: Meanings,
    pub by_rank: ByRank<FunctionId>,
}

impl Samples {
    pub fn add(&mut self, sample: &Sample, selection: &Selection) {
        let Some(Sample { weight, .. }) = clip_sample(sample, selection.window) else { return };
        let process = selection.catalog[sample.thread].process;
        add(self.in_part.entry((sample.stack, sample.metric, process)).or_default(), weight);
        if selection.catalog[sample.metric].name == GPU_METRIC {
            self.gpu_lines.add(sample);
        } else if sample.metric != MetricId::BLOCKED && sample.quality != StackQuality::Absent {
            self.shares.samples += 1;
            self.shares.reach_root += u64::from(sample.quality != StackQuality::Cut);
            self.shares.inferred += u64::from(sample.quality == StackQuality::Inferred);
        }
    }

    pub fn end_part(&mut self, corrections: &SampleCorrections, selection: &Selection) {
        let catalog = selection.catalog;
        self.in_part
            .iter_mut()
            .for_each(|(&(_, metric, _), weight)| *weight = corrections.scale(metric, *weight));
        corrections.remainders.iter().for_each(|sample| self.add(sample, selection));
        self.gpu_lines.end_part(catalog);
        let measures: Vec<_> =
            catalog.metrics.iter().map(|metric| self.tree.add_measure(&metric.name)).collect();
        if catalog.run.sample_period_ns == 0 {
            self.tree.sampled_measure =
                measures.iter().copied().find(|measure| !measure.is_time()).unwrap_or(Measure::CPU);
        }
        let (mut importer, mut weights) = (StackImporter::new(catalog), Vec::from_iter(self.in_part.drain()));
        weights.sort_unstable();
        self.stack_weights
            .push(weights.iter().map(|&((stack, metric, _), weight)| (stack, metric, weight)).collect());
        self.meanings.add_part(
            weights.iter().map(|&((stack, metric, process), ns)| (stack, metric, process, ns)),
            catalog,
        );
        let mut by_location = FxHashMap::default();
        let is_own_frame = |frame: &Frame| !is_system_function(&catalog[frame.function]);
        for ((stack, metric, process), weight) in weights {
            let rank = catalog[process].rank;
            let node = importer.node(stack, &mut self.tree);
            self.by_rank.add(self.tree.function_id(node), rank.filter(|_| metric == MetricId::CPU), weight);
            self.tree.add_weight(node, measures[metric.0 as usize], weight);
            // Time in the kernel belongs to the line that entered it, and a wait to the line that asked for it.
            let is_code = |&location: &LocationId| catalog[location].module.is_some();
            let is_own = |&location: &LocationId| {
                catalog[location].module.is_some_and(|module| !is_system_library(catalog[module].file_name()))
                    && catalog[location].frames.iter().any(is_own_frame)
            };
            let code = match metric {
                MetricId::BLOCKED => catalog.unwind(stack).find(is_own),
                _ if catalog[metric].name == GPU_METRIC => catalog.unwind(stack).find(is_code),
                _ => catalog.unwind(stack).take(2).find(is_code),
            };
            if let Some(location) = code {
                add(by_location.entry((location, measures[metric.0 as usize])).or_default(), weight);
            }
        }
        self.by_rank.end_part(|_, _, _| ());
        for ((location, measure), weight) in by_location {
            let counts = |frame: &&Frame| measure != Measure::BLOCKED || is_own_frame(frame);
            if let Some(frame) =
                catalog[location].frames.iter().rfind(counts).filter(|frame| frame.file.is_some())
            {
                let line = (catalog.text(frame.file).into(), frame.line, catalog[frame.function].into());
                let weights = self.lines.entry(line).or_default();
                weights.resize(weights.len().max(measure.0 + 1), 0);
                add(&mut weights[measure.0], weight);
            }
        }
        for (&metric, count) in &catalog.totals {
            let total = self.events.entry(catalog[metric].name.clone()).or_insert(Ok(0));
            *total = total.clone().and_then(|total| Ok(total.saturating_add(count.clone()?)));
        }
    }

    /// Adds the weights of the metrics of memory to the tree, and to the lines of the user's code.
    pub fn add_memory(&mut self, usage: &Usage, recording: &Recording) {
        let (weights, mut lines) = (Vec::from_iter(usage.weights()), Lines::default());
        for of_part in weights.chunk_by(|a, b| a.0.part == b.0.part) {
            let mut importer = StackImporter::new(&recording.parts[of_part[0].0.part as usize].catalog);
            for (own, weights) in of_part {
                let node = match own.site.stack {
                    Some(stack) => importer.node(stack, &mut self.tree),
                    None => self.tree.add_root(marker::UNKNOWN),
                };
                let number = lines.number(own.part, own.site, recording);
                let line = &lines.all[number];
                let mut sums = line.file.clone().map(|file| {
                    self.lines.entry((file, line.line.unwrap_or(0), line.function.clone())).or_default()
                });
                for (measure, &weight) in Measure::OF_MEMORY.into_iter().zip(weights) {
                    self.tree.add_weight(node, measure, weight);
                    if let Some(sums) = &mut sums {
                        sums.resize(sums.len().max(measure.0 + 1), 0);
                        add(&mut sums[measure.0], weight);
                    }
                }
            }
        }
    }

    pub fn functions(&self, ranks: &[u32]) -> Vec<FunctionRow> {
        let weights = self.tree.by_function();
        let row = |(id, function): (FunctionId, &Function)| {
            let of = |measure: Measure| weights[measure.0][id.0];
            let events = self
                .tree
                .measures()
                .filter(|&(measure, _)| !measure.is_time() && !measure.is_bytes() && of(measure).1 > 0);
            FunctionRow {
                function: function.clone(),
                ranks: self.by_rank.spread(id, ranks),
                self_seconds: seconds(of(Measure::CPU).0),
                total_seconds: seconds(of(Measure::CPU).1),
                off_cpu_seconds: seconds(of(Measure::BLOCKED).1),
                gpu_seconds: seconds(of(Measure::GPU).1),
                events: events
                    .map(|(measure, name)| {
                        (name.into(), EventCounts { own: of(measure).0, total: of(measure).1 })
                    })
                    .collect(),
            }
        };
        // A GPU kernel is the leaf of the Python stack that launched it, and gets no row as a function.
        let is_code = |row: &FunctionRow| !row.function.module.is_empty() || row.gpu_seconds == 0.0;
        let only_allocates = |id: FunctionId| {
            let has = |is_bytes| {
                self.tree.measures().any(|(own, _)| own.is_bytes() == is_bytes && weights[own.0][id.0].1 > 0)
            };
            has(true) && !has(false)
        };
        let mut rows: Vec<_> =
            self.tree.functions().filter(|&(id, _)| !only_allocates(id)).map(row).filter(is_code).collect();
        rows.sort_by(|a, b| {
            let by_time =
                b.self_seconds.total_cmp(&a.self_seconds).then(b.total_seconds.total_cmp(&a.total_seconds));
            by_time.then_with(|| a.function.cmp(&b.function))
        });
        rows
    }

    pub fn lines(&self) -> Vec<LineRow> {
        let row = |((file, line, function), weights): ((String, u32, String), Vec<u64>)| LineRow {
            file,
            line,
            function,
            self_seconds: seconds(weights[Measure::CPU.0]),
            weights,
        };
        let mut rows: Vec<_> = self.lines.clone().into_iter().map(row).collect();
        rows.sort_by(|a, b| b.self_seconds.total_cmp(&a.self_seconds));
        rows
    }

    pub fn events(&self) -> Vec<EventRow> {
        let row = |(name, count): (&String, &Result<u64, String>)| EventRow {
            name: name.clone(),
            count: count.clone().ok(),
            unavailable: count.clone().err(),
        };
        self.events.iter().map(row).collect()
    }

    /// Most waits end in the same few system calls, so they are told apart by their callers.
    pub fn waits(&self) -> Vec<WaitRow> {
        let tree = &self.tree;
        let mut by_call_site = FxHashMap::default();
        for node in tree.nodes().filter(|&node| tree.own_weight(node, Measure::BLOCKED) > 0) {
            let is_system = |function: &Function| {
                function.is_python_library
                    || is_system_library(&function.module)
                    || is_system_function(&function.name)
            };
            let caller = tree.path(node).find(|&node| !is_system(tree.function(node)));
            let inside = |step: &NodeId| Some(*step) != caller && tree.function(*step).name != marker::CUT;
            let call = tree.path(node).take_while(inside).last().filter(|_| caller.is_some()).unwrap_or(node);
            let call_site = (
                &tree.function(call).name,
                caller.filter(|&caller| caller != call).map(|caller| tree.function(caller)),
            );
            add(by_call_site.entry(call_site).or_default(), tree.own_weight(node, Measure::BLOCKED));
        }
        let row = |((call, caller), ns): ((&String, Option<&Function>), u64)| WaitRow {
            call: call.clone(),
            caller: caller.cloned(),
            seconds: seconds(ns),
        };
        heaviest_first(by_call_site).map(row).collect()
    }
}

fn heaviest_first<K: Ord>(weights: FxHashMap<K, u64>) -> impl Iterator<Item = (K, u64)> {
    let mut rows = Vec::from_iter(weights);
    rows.sort_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
    rows.into_iter()
}
