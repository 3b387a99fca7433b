//! Spans or samples, summed by call path.

use super::{Error, Request, stacks};
use rustc_hash::FxHashMap;
use serde_json::{Value, json};
use std::cell::OnceCell;
use std::collections::BTreeMap;
use taut_analysis::numbering::{Children, Numbering};
use taut_recording::nesting::SpanStack;
use taut_recording::{Catalog, Category, Event, Part, ProcessId, Span, StringId, ThreadId, TrackKind};

/// Readers of these trees recurse, and Hatchet does so within Python's limit. Deeper calls count as their caller's
/// self time.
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
pub struct TreeOwner {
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

/// A name, and its category or module.
pub type Label<'a> = (&'a str, &'a str);

/// Nodes go by their numbers. `None` is the root.
#[derive(Default)]
pub struct Tree<'a> {
    labels: Numbering<Label<'a>>,
    /// One more than the parent's number, and the label's number.
    nodes: Numbering<(u32, u32)>,
    sums: Vec<Sums>,
    children: OnceCell<Children>,
}

pub struct Trees<'a> {
    pub by_owner: BTreeMap<TreeOwner, Tree<'a>>,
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

    /// These sums without the time `inside` the children. Of that self time, only the count and the total are known.
    pub fn less(self, inside: f64) -> Self {
        if inside > 0.0 {
            Self { count: self.count, total: (self.total - inside).max(0.0), ..Self::default() }
        } else {
            self
        }
    }

    /// The sums as timemory's JSON has them, with times divided by `unit`.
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

fn node_key(parent: Option<usize>, label: usize) -> (u32, u32) {
    (parent.map_or(0, |parent| parent as u32 + 1), label as u32)
}

impl<'a> Tree<'a> {
    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    pub fn sums(&self, node: usize) -> Sums {
        self.sums.get(node).copied().unwrap_or_default()
    }

    pub fn label(&self, node: usize) -> Label<'a> {
        self.labels[self.nodes[node].1 as usize]
    }

    /// In the order of their labels.
    pub fn children(&self, node: Option<usize>) -> Vec<usize> {
        let all = || Children::new(self.nodes.len(), |node| (self.nodes[node].0 as usize).checked_sub(1));
        let mut children = Vec::from_iter(self.children.get_or_init(all).of(node));
        children.sort_unstable_by_key(|&child| self.label(child));
        children
    }

    pub fn child(&self, parent: Option<usize>, label: Label<'a>) -> Option<usize> {
        self.nodes.find(&node_key(parent, self.labels.find(&label)?))
    }

    pub(super) fn add_child(&mut self, parent: Option<usize>, label: Label<'a>) -> usize {
        self.children.take();
        self.nodes.number(node_key(parent, self.labels.number(label)))
    }

    /// The nodes along a path from the root, which are made if they are missing.
    fn path(&mut self, labels: impl Iterator<Item = Label<'a>>) -> Vec<usize> {
        let mut node = None;
        let path = labels
            .take(MAX_DEPTH + 1)
            .map(|label| {
                let child = self.add_child(node, label);
                *node.insert(child)
            })
            .collect();
        self.sums.resize(self.nodes.len(), Sums::default());
        path
    }

    fn add(&mut self, labels: impl Iterator<Item = Label<'a>>, sums: Sums) {
        if let Some(&node) = self.path(labels).last() {
            self.sums[node].add(sums);
        }
    }
}

impl<'a> Trees<'a> {
    pub fn of(request: &Request<'a>, weight: Weight, keeps_threads_apart: bool) -> Result<Self, Error> {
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

    fn tree(&mut self, process: ProcessId, thread: Option<ThreadId>, catalog: &Catalog) -> &mut Tree<'a> {
        let thread = (catalog[process].pid, thread.map_or(0, |thread| catalog[thread].index));
        let owner =
            TreeOwner { rank: catalog[process].rank, thread: self.keeps_threads_apart.then_some(thread) };
        self.by_owner.entry(owner).or_default()
    }
}

fn add_samples<'a>(
    request: &Request,
    part: &'a Part,
    metrics: &[&str],
    trees: &mut Trees<'a>,
) -> Result<(), Error> {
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
            tree.sums[node].add(Sums { count, total: weight as f64, ..Sums::default() });
        }
    }
    Ok(())
}

fn add_totals<'a>(request: &Request, catalog: &'a Catalog, trees: &mut Trees<'a>) {
    let is_chosen = |call: &taut_recording::Call| !call.is_mark && request.cut.has(call.category.name());
    for (call, totals) in catalog
        .calls_with_totals()
        .filter(|(call, _)| is_chosen(call) && request.cut.has_process(call.process, catalog))
    {
        let callers = std::iter::successors(Some(call), |call| Some(&catalog[call.caller?]))
            .filter(|call| is_chosen(call));
        let labels: Vec<_> = callers
            .map(|call| (&catalog[catalog.summed_name(call.name, call.category)], call.category.name()))
            .collect();
        let sums = Sums { count: totals.count, total: totals.total_ns as f64, ..Sums::default() };
        trees.tree(call.process, None, catalog).add(labels.into_iter().rev(), sums);
    }
}

/// Call paths, built from the inside out, since a span is read after the spans inside it.
#[derive(Default)]
struct Paths {
    all: Numbering<Path>,
    /// By track. Each open span carries the sums of the paths that start at its ended children.
    open: FxHashMap<u32, SpanStack<FxHashMap<usize, Sums>>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Path {
    name: StringId,
    category: Category,
    /// The rest of the path, as an index into [`Paths::all`].
    inner: Option<usize>,
    length: usize,
}

impl Paths {
    fn add(&mut self, span: &Span, value: u64, does_nest: bool) {
        let (open, depth) =
            (self.open.entry(span.track.0).or_default(), if does_nest { span.depth } else { 0 });
        let mut inside = Vec::new();
        while let Some(deeper) = open.pop_deeper_than(depth) {
            inside.extend(deeper.data.into_iter().map(|(path, sums)| (Some(path), sums)));
        }
        let parent = open.parent_at(depth, span.start);
        for (inner, sums) in inside.into_iter().chain([(None, Sums::of(value))]) {
            let length = inner.map_or(1, |inner| self.all[inner].length + 1);
            if length <= MAX_DEPTH {
                let path = Path { name: span.name, category: span.category, inner, length };
                parent.data.entry(self.all.number(path)).or_default().add(sums);
            }
        }
    }
}

fn add_spans<'a>(
    request: &Request,
    part: &'a Part,
    weight: Weight,
    trees: &mut Trees<'a>,
) -> Result<(), Error> {
    let (catalog, mut paths) = (&part.catalog, Paths::default());
    request.read(part, |event| {
        if let Event::Span(span) = event {
            let value = match weight {
                Weight::Attribute(name) => catalog.attribute(&span.detail, name).unwrap_or(0),
                _ => span.end - span.start,
            };
            let span = &Span { name: catalog.summed_name(span.name, span.category), detail: None, ..*span };
            paths.add(span, value, matches!(catalog[span.track].kind, TrackKind::Thread(_)));
        }
    })?;
    for (track, open) in &paths.open {
        let track = &catalog.tracks[*track as usize];
        let tree = trees.tree(track.process, track.kind.thread(), catalog);
        for (&path, &sums) in open.iter().flat_map(|span| &span.data) {
            let inward = std::iter::successors(Some(paths.all[path]), |path| Some(paths.all[path.inner?]));
            tree.add(inward.map(|path| (&catalog[path.name], path.category.name())), sums);
        }
    }
    Ok(())
}
