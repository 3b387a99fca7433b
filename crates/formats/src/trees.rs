//! Spans or samples, summed by call path.

use crate::{Error, Request, stacks};
use rustc_hash::FxHashMap;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use taut_recording::{Catalog, Category, Event, Part, ProcessId, Span, StringId, ThreadId, TrackKind};

/// Readers recurse, Hatchet within Python's limit. What lies deeper counts as its caller's own.
pub(crate) const MAX_DEPTH: usize = 200;

#[derive(Clone, Copy)]
pub enum Weight<'a> {
    /// The lengths of spans.
    Time,
    /// An attribute of spans.
    Attribute(&'a str),
    /// The samples of these metrics.
    Samples(&'a [&'a str]),
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Owner {
    pub rank: Option<u32>,
    /// If threads are kept apart: the pid, and the thread's index. Streams and ranges go with the first thread.
    pub thread: Option<(u32, u32)>,
}

/// In nanoseconds or events.
#[derive(Clone, Copy, Default)]
pub struct Sums {
    pub count: u64,
    pub total: f64,
    pub squares: f64,
    pub extremes: Option<(f64, f64)>,
}

#[derive(Default)]
pub struct Tree {
    /// The first is the root.
    pub nodes: Vec<(Sums, Children)>,
}

/// By name, and by category or module.
pub type Children = BTreeMap<(String, String), usize>;

pub struct Trees {
    pub by_owner: BTreeMap<Owner, Tree>,
    keeps_threads_apart: bool,
}

impl Sums {
    pub fn of(value: u64) -> Self {
        let value = value as f64;
        Self { count: 1, total: value, squares: value * value, extremes: Some((value, value)) }
    }

    pub fn add(&mut self, other: Self) {
        let both = self.extremes.zip(other.extremes).map(|(a, b)| (a.0.min(b.0), a.1.max(b.1)));
        let extremes = both.or(self.extremes).or(other.extremes);
        *self = Self {
            count: self.count.saturating_add(other.count),
            total: self.total + other.total,
            squares: self.squares + other.squares,
            extremes,
        };
    }

    /// With only the sum known, once the time inside is taken out.
    pub fn less(self, inside: f64) -> Self {
        if inside > 0.0 {
            Self { count: self.count, total: (self.total - inside).max(0.0), ..Self::default() }
        } else {
            self
        }
    }

    /// As timemory writes it.
    pub fn json(self, unit: f64) -> Value {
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
}

impl Trees {
    pub fn of(request: &Request, weight: Weight, keeps_threads_apart: bool) -> Result<Self, Error> {
        let mut trees = Self { by_owner: BTreeMap::new(), keeps_threads_apart };
        for (_, part) in request.parts() {
            match weight {
                Weight::Samples(metrics) => add_samples(request, part, metrics, &mut trees)?,
                Weight::Time if part.catalog.is_summary_only => {
                    add_totals(request, &part.catalog, &mut trees)
                }
                _ => add_spans(request, part, weight, &mut trees)?,
            }
        }
        Ok(trees)
    }

    fn tree(&mut self, process: ProcessId, thread: Option<ThreadId>, catalog: &Catalog) -> &mut Tree {
        let thread = (catalog[process].pid, thread.map_or(0, |thread| catalog[thread].index));
        let owner = Owner { rank: catalog[process].rank, thread: self.keeps_threads_apart.then_some(thread) };
        self.by_owner.entry(owner).or_default()
    }
}

fn add_samples(request: &Request, part: &Part, metrics: &[&str], trees: &mut Trees) -> Result<(), Error> {
    let catalog = &part.catalog;
    for ((thread, stack, _), (weight, count)) in stacks::weights(request, part)?
        .into_iter()
        .filter(|((.., own), _)| metrics.contains(&&*catalog[*own].name))
    {
        let frames: Vec<_> = stacks::frames(stack, catalog)
            .map(|(frame, module)| (&catalog[frame.function], module))
            .collect();
        let tree = trees.tree(catalog[thread].process, Some(thread), catalog);
        for node in tree.path(frames.into_iter().rev()) {
            tree.nodes[node].0.add(Sums { count, total: weight as f64, ..Sums::default() });
        }
    }
    Ok(())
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
        trees.tree(call.process, None, catalog).add(labels.into_iter().rev(), sums);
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
    fn take(&mut self, span: &Span, value: u64, does_nest: bool) {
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
        for (inside, sums) in inner.into_iter().chain([(None, Sums::of(value))]) {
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

fn add_spans(request: &Request, part: &Part, weight: Weight, trees: &mut Trees) -> Result<(), Error> {
    let (catalog, mut paths) = (&part.catalog, Paths::default());
    request.read(part, |event| {
        if let Event::Span(span) = event {
            let value = match weight {
                Weight::Attribute(wanted) => {
                    let mut attributes = span.detail.iter().flat_map(|detail| &detail.attributes);
                    attributes.find(|(name, _)| &catalog[*name] == wanted).map_or(0, |&(_, value)| value)
                }
                _ => span.end - span.start,
            };
            paths.take(span, value, matches!(catalog[span.track].kind, TrackKind::Thread(_)));
        }
    })?;
    for (track, levels) in &paths.waiting {
        let track = &catalog.tracks[*track as usize];
        let tree = trees.tree(track.process, track.kind.thread(), catalog);
        for (&path, &sums) in levels.iter().flat_map(|(_, level)| level) {
            let inward =
                std::iter::successors(Some(paths.all[path]), |&(_, _, inside, _)| Some(paths.all[inside?]));
            tree.add(inward.map(|(name, category, ..)| (&catalog[name], category.name())), sums);
        }
    }
    Ok(())
}
