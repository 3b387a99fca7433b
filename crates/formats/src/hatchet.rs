//! timemory's call tree, which Hatchet reads: that of the spans, or with a metric that of the samples.

use crate::{Error, Request, stacks};
use rustc_hash::FxHashMap;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::io::Write;
use taut_recording::{Catalog, Category, Event, Part, Span, StringId, TrackKind};

/// Hatchet recurses, within Python's limit. What lies deeper counts as its caller's own.
const MAX_DEPTH: usize = 200;
/// Ranks are places in a list.
const MAX_RANK: u32 = 1 << 22;

/// In nanoseconds or events.
#[derive(Clone, Copy, Default)]
struct Sums {
    count: u64,
    total: f64,
    squares: f64,
    extremes: Option<(f64, f64)>,
}

#[derive(Default)]
struct Tree {
    /// The first is the root.
    nodes: Vec<(Sums, Children)>,
}

/// By name, and by category or module.
type Children = BTreeMap<(String, String), usize>;

/// By rank.
type Trees = BTreeMap<Option<u32>, Tree>;

impl Sums {
    fn of(value: u64) -> Self {
        let value = value as f64;
        Self { count: 1, total: value, squares: value * value, extremes: Some((value, value)) }
    }

    fn add(&mut self, other: Self) {
        let both = self.extremes.zip(other.extremes).map(|(a, b)| (a.0.min(b.0), a.1.max(b.1)));
        let extremes = both.or(self.extremes).or(other.extremes);
        *self = Self {
            count: self.count.saturating_add(other.count),
            total: self.total + other.total,
            squares: self.squares + other.squares,
            extremes,
        };
    }

    fn json(self, unit: f64) -> Value {
        let (sum, squares, count) = (self.total / unit, self.squares / unit / unit, self.count.max(1) as f64);
        let (min, max) = self.extremes.map_or((0.0, 0.0), |(min, max)| (min / unit, max / unit));
        let deviation = self
            .extremes
            .map_or(0.0, |_| ((squares - sum * sum / count) / (count - 1.0).max(1.0)).max(0.0).sqrt());
        json!({
            "entry": {"is_transient": true, "laps": self.count, "value": self.total, "accum": self.total, "repr_data": sum, "repr_display": sum},
            "stats": {"sum": sum, "count": self.count, "min": min, "max": max, "sqr": squares, "mean": sum / count, "stddev": deviation},
        })
    }
}

impl Tree {
    /// The nodes along a path from the root.
    fn path<'a>(&mut self, labels: impl Iterator<Item = (&'a str, &'a str)>) -> Vec<usize> {
        self.nodes.resize_with(self.nodes.len().max(1), Default::default);
        let mut node = 0;
        let step = |(name, place): (&str, &str)| {
            let next = self.nodes.len();
            node = *self.nodes[node].1.entry((name.into(), place.into())).or_insert(next);
            self.nodes.extend((node == next).then(Default::default));
            node
        };
        labels.take(MAX_DEPTH + 1).map(step).collect()
    }

    fn add<'a>(&mut self, labels: impl Iterator<Item = (&'a str, &'a str)>, sums: Sums) {
        if let Some(&node) = self.path(labels).last() {
            self.nodes[node].0.add(sums);
        }
    }

    fn json(&self, node: usize, prefix: String, depth: usize, (unit, min_total): (f64, f64)) -> Value {
        let Some((sums, children)) = self.nodes.get(node) else {
            return json!({"node": {"hash": 0}, "children": []});
        };
        let children = || {
            children.iter().filter(|&(_, &child)| depth < MAX_DEPTH && self.nodes[child].0.total >= min_total)
        };
        let inside: f64 = children().map(|(_, &child)| self.nodes[child].0.total).sum();
        // Only the sum of its own time is known.
        let own = if inside > 0.0 {
            Sums { count: sums.count, total: (sums.total - inside).max(0.0), ..Sums::default() }
        } else {
            *sums
        };
        // Hatchet would split a bare name at a colon or a slash.
        let children = children().map(|((name, place), &child)| {
            self.json(child, format!("[{name}][{place}]"), depth + 1, (unit, min_total))
        });
        json!({
            "node": {
                "hash": node, "prefix": prefix, "tid": [0], "pid": [0], "depth": depth, "is_dummy": false,
                "inclusive": sums.json(unit), "exclusive": own.json(unit),
            },
            "children": Vec::from_iter(children),
        })
    }
}

pub fn write(request: &Request, output: &mut dyn Write) -> Result<(), Error> {
    let metric = request.metric.map(|name| stacks::chosen_metric(request, name)).transpose()?;
    let (mut trees, mut is_time) = (Trees::new(), true);
    // The least time is that of a whole branch, and not of each span.
    let whole = Request { cut: crate::Cut { min_ns: 0, ..request.cut.clone() }, ..request.clone() };
    for (_, part) in request.parts() {
        match metric {
            Some(metric) => is_time &= add_samples(&whole, part, metric, &mut trees)?,
            None if part.catalog.is_summary_only => add_totals(request, &part.catalog, &mut trees),
            None => add_spans(&whole, part, &mut trees)?,
        }
    }
    let last_rank = trees.keys().flatten().copied().filter(|&rank| rank < MAX_RANK).max();
    if trees.is_empty() {
        return Err(if metric.is_some() { Error::NoSamples } else { Error::NoSpans });
    }
    let scale = if is_time { (1e9, request.cut.min_ns as f64) } else { (1.0, 0.0) };
    let tree = |rank| json!([trees.get(&rank).unwrap_or(&Tree::default()).json(0, String::new(), 0, scale)]);
    let id = metric.map_or("wall_clock".into(), |name| {
        if name == "cpu" { "cpu_clock".into() } else { name.replace('-', "_") }
    });
    let mut component = json!({
        "properties": {"id": id}, "type": id, "description": request.caveats().join(". "), "unit_value": 1,
        "unit_repr": if is_time { "sec" } else { "" }, "thread_scope_only": false, "mpi_size": last_rank.map_or(1, |last| last + 1),
    });
    match last_rank {
        Some(last) => component["mpi"] = (0..=last).map(Some).map(tree).collect(),
        None => component["graph"] = json!([tree(None)]),
    }
    Ok(serde_json::to_writer(output, &json!({"timemory": {id: component}})).map_err(std::io::Error::from)?)
}

/// Returns whether the metric is a time.
fn add_samples(request: &Request, part: &Part, metric: &str, trees: &mut Trees) -> Result<bool, Error> {
    let catalog = &part.catalog;
    for ((thread, stack, _), (weight, count)) in
        stacks::weights(request, part)?.into_iter().filter(|((.., own), _)| catalog[*own].name == metric)
    {
        let frames: Vec<_> = stacks::frames(stack, catalog)
            .map(|(frame, module)| (&catalog[frame.function], module))
            .collect();
        let tree = trees.entry(catalog[catalog[thread].process].rank).or_default();
        for node in tree.path(frames.into_iter().rev()) {
            tree.nodes[node].0.add(Sums { count, total: weight as f64, ..Sums::default() });
        }
    }
    Ok(catalog.metrics.iter().all(|own| own.name != metric || own.unit == "ns"))
}

fn add_totals(request: &Request, catalog: &Catalog, trees: &mut Trees) {
    let is_chosen = |call: &taut_recording::Call| !call.is_mark && request.cut.has(call.category.name());
    for (call, totals) in catalog
        .calls
        .iter()
        .filter(|(call, _)| is_chosen(call) && request.cut.has_process(call.process, catalog))
    {
        let callers = std::iter::successors(Some(call), |call| Some(&catalog[call.caller?].0))
            .filter(|call| is_chosen(call));
        let labels: Vec<_> = callers.map(|call| (&catalog[call.name], call.category.name())).collect();
        let sums = Sums { count: totals.count, total: totals.total_ns as f64, ..Sums::default() };
        trees.entry(catalog[call.process].rank).or_default().add(labels.into_iter().rev(), sums);
    }
}

/// A span comes after those inside it, so paths grow outward: each is a label, and the path inside it.
#[derive(Default)]
struct Paths {
    all: Vec<Path>,
    places: FxHashMap<Path, usize>,
    /// By track: for each depth that has ended spans, the paths that start there.
    waiting: FxHashMap<u32, Vec<Level>>,
}

type Level = (u32, FxHashMap<usize, Sums>);
type Path = (StringId, Category, Option<usize>, usize);

impl Paths {
    fn take(&mut self, span: &Span, does_nest: bool) {
        let (levels, depth) =
            (self.waiting.entry(span.track.0).or_default(), if does_nest { span.depth } else { 0 });
        let mut inner = Vec::new();
        while let Some((_, paths)) = levels.pop_if(|(deeper, _)| *deeper > depth) {
            inner.extend(paths.into_iter().map(|(path, sums)| (Some(path), sums)));
        }
        if levels.last().is_none_or(|(last, _)| *last < depth) {
            levels.push((depth, FxHashMap::default()));
        }
        let Some((_, level)) = levels.last_mut() else { return };
        for (inside, sums) in inner.into_iter().chain([(None, Sums::of(span.end - span.start))]) {
            let path = (span.name, span.category, inside, inside.map_or(1, |inside| self.all[inside].3 + 1));
            if path.3 <= MAX_DEPTH {
                let place = *self.places.entry(path).or_insert_with(|| {
                    self.all.push(path);
                    self.all.len() - 1
                });
                level.entry(place).or_default().add(sums);
            }
        }
    }
}

fn add_spans(request: &Request, part: &Part, trees: &mut Trees) -> Result<(), Error> {
    let (catalog, mut paths) = (&part.catalog, Paths::default());
    request.read(part, |event| {
        if let Event::Span(span) = event {
            paths.take(span, matches!(catalog[span.track].kind, TrackKind::Thread(_)));
        }
    })?;
    for (track, levels) in &paths.waiting {
        let tree = trees.entry(catalog[catalog.tracks[*track as usize].process].rank).or_default();
        for (&path, &sums) in levels.iter().flat_map(|(_, level)| level) {
            let inward =
                std::iter::successors(Some(paths.all[path]), |&(_, _, inside, _)| Some(paths.all[inside?]));
            tree.add(inward.map(|(name, category, ..)| (&catalog[name], category.name())), sums);
        }
    }
    Ok(())
}
