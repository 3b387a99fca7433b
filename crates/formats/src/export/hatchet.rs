//! timemory's JSON call tree, which Hatchet reads. It is the tree of spans, or with a metric the tree of samples.

use super::call_trees::{MAX_DEPTH, Tree, TreeOwner, Trees, Weight};
use super::{Contents, Error, Format, Request, Writer, stacks};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::io::Write;

pub const FORMAT: Format = Format {
    name: "hatchet",
    summary: "The tree of spans, or with --metric that of samples, as timemory's JSON",
    writer: Writer::Text(write),
    contents: Contents::Tree,
    own_options: &["--metric"],
};

/// A rank is an index into a list, so each rank that was not recorded takes an empty entry.
const MAX_RANK: u32 = 1 << 20;

#[derive(Serialize)]
struct Component<'a> {
    #[serde(flatten)]
    about: Value,
    #[serde(flatten)]
    trees: BTreeMap<&'a str, LazyTrees<'a>>,
}

/// The trees of these ranks, built one at a time as they are written.
struct LazyTrees<'a>(&'a [Option<u32>], &'a dyn Fn(Option<u32>) -> Value);

impl Serialize for LazyTrees<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().copied().map(self.1))
    }
}

/// Adds the tree's paths to `shape`. Hatchet fails if one rank has a node that another lacks, so every rank is written
/// with the paths of all ranks, filled with zeros.
fn add_shape(shape: &mut Tree, place: usize, tree: &Tree, node: usize, (depth, min_total): (usize, f64)) {
    let children = tree.nodes.get(node).into_iter().flat_map(|(_, children)| children);
    for (label, &child) in
        children.filter(|&(_, &child)| depth < MAX_DEPTH && tree.nodes[child].0.total >= min_total)
    {
        let next = shape.nodes.len();
        let inner = *shape.nodes[place].1.entry(label.clone()).or_insert(next);
        shape.nodes.extend((inner == next).then(Default::default));
        add_shape(shape, inner, tree, child, (depth + 1, min_total));
    }
}

/// `node` is an index into the shape, and `found` is the index of the same path in the rank's tree.
fn branch(
    (shape, node): (&Tree, usize),
    (tree, found): (&Tree, Option<usize>),
    prefix: String,
    depth: usize,
    unit: f64,
) -> Value {
    let sums_at = |place: Option<usize>| place.map(|place| tree.nodes[place].0).unwrap_or_default();
    let children = || {
        shape.nodes[node].1.iter().map(|(label, &child)| {
            (label, child, found.and_then(|found| tree.nodes[found].1.get(label).copied()))
        })
    };
    let sums = sums_at(found);
    let own = sums.less(children().map(|(.., found)| sums_at(found).total).sum());
    // Hatchet would split a bare name at a colon or a slash.
    let children = children().map(|((name, place), child, found)| {
        branch((shape, child), (tree, found), format!("[{name}][{place}]"), depth + 1, unit)
    });
    json!({
        "node": {
            "hash": node, "prefix": prefix, "tid": [0], "pid": [0], "depth": depth, "is_dummy": false,
            "inclusive": sums.json(unit), "exclusive": own.json(unit),
        },
        "children": Vec::from_iter(children),
    })
}

fn write(request: &Request, output: &mut dyn Write) -> Result<(), Error> {
    let known = Vec::from_iter(stacks::metrics(request).into_iter().map(|metric| &*metric.name));
    let metric = request.metric.map(|name| stacks::chosen_metric(&known, name)).transpose()?;
    let mut metrics = request.parts().flat_map(|(_, part)| &part.catalog.metrics);
    let is_time = metrics.all(|own| Some(&*own.name) != metric || own.unit == "ns");
    // `--min-duration` applies to a whole branch here, and not to each span.
    let whole = Request { cut: crate::export::Cut { min_ns: 0, ..request.cut.clone() }, ..request.clone() };
    let weight = if metric.is_some() { Weight::Samples(metric.as_slice()) } else { Weight::Time };
    let trees = Trees::of(&whole, weight, false)?.by_owner;
    let last_rank = trees.keys().filter_map(|owner| owner.rank).filter(|&rank| rank < MAX_RANK).max();
    if trees.is_empty() {
        return Err(if metric.is_some() { Error::NoSamples } else { Error::NoSpans });
    }
    let (unit, min_total) = if is_time { (1e9, request.cut.min_ns as f64) } else { (1.0, 0.0) };
    let mut shape = Tree { nodes: vec![Default::default()] };
    let is_written = |owner: &TreeOwner| owner.rank.is_some() == last_rank.is_some();
    for (_, tree) in trees.iter().filter(|(owner, _)| is_written(owner)) {
        add_shape(&mut shape, 0, tree, 0, (0, min_total));
    }
    let tree = |rank| match trees.get(&TreeOwner { rank, thread: None }).filter(|tree| !tree.nodes.is_empty())
    {
        Some(tree) => json!([branch((&shape, 0), (tree, Some(0)), String::new(), 0, unit)]),
        None => json!([{"node": {"hash": 0}, "children": []}]),
    };
    let id = metric.map_or("wall_clock".into(), |name| {
        if name == "cpu" { "cpu_clock".into() } else { name.replace('-', "_") }
    });
    let mut caveats = request.caveats();
    if !trees.keys().all(is_written) {
        caveats.push("processes that have no rank, such as the launcher, are left out".into());
    }
    let about = json!({
        "properties": {"id": id}, "type": id, "description": caveats.join(". "), "unit_value": 1,
        "unit_repr": if is_time { "sec" } else { "" }, "thread_scope_only": false, "mpi_size": last_rank.map_or(1, |last| last + 1),
    });
    let ranks: Vec<_> = last_rank.map_or(vec![None], |last| (0..=last).map(Some).collect());
    let key = if last_rank.is_some() { "mpi" } else { "graph" };
    let component = Component { about, trees: BTreeMap::from([(key, LazyTrees(&ranks, &tree))]) };
    let file = BTreeMap::from([("timemory", BTreeMap::from([(&id, component)]))]);
    Ok(serde_json::to_writer(output, &file).map_err(std::io::Error::from)?)
}
