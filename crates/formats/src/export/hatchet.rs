//! timemory's JSON call tree, which Hatchet reads. It is the tree of spans, or with a metric the tree of samples.

use super::call_trees::{MAX_DEPTH, Sums, Tree, TreeOwner, Trees, Weight};
use super::{Contents, Error, Format, Request, Writer, stacks};
use serde::ser::SerializeMap;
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
    trees: BTreeMap<&'a str, Vec<[Branch<'a>; 1]>>,
}

/// Adds the paths below `node` to `shape`, below `place`. Hatchet fails if one rank has a node that another lacks, so
/// every rank is written with the paths of all ranks, filled with zeros.
fn add_shape<'a>(
    (shape, place): (&mut Tree<'a>, Option<usize>),
    (tree, node): (&Tree<'a>, Option<usize>),
    (depth, min_total): (usize, f64),
) {
    for child in tree.children(node) {
        if depth < MAX_DEPTH && tree.sums(child).total >= min_total {
            let inner = shape.add_child(place, tree.label(child));
            add_shape((shape, Some(inner)), (tree, Some(child)), (depth + 1, min_total));
        }
    }
}

/// A node of the shape with all below it, as one rank has it. Its JSON is made only as it is written.
#[derive(Clone, Copy)]
struct Branch<'a> {
    shape: &'a Tree<'a>,
    node: Option<usize>,
    /// None for a rank that has no tree.
    tree: Option<&'a Tree<'a>>,
    /// The node with the same path in that tree, if it has one.
    found: Option<Option<usize>>,
    depth: usize,
    unit: f64,
}

impl Branch<'_> {
    fn sums(&self) -> Sums {
        self.tree.zip(self.found.flatten()).map(|(tree, node)| tree.sums(node)).unwrap_or_default()
    }

    fn child(&self, child: usize) -> Self {
        let found =
            self.tree.zip(self.found).and_then(|(tree, node)| tree.child(node, self.shape.label(child)));
        Self { node: Some(child), found: found.map(Some), depth: self.depth + 1, ..*self }
    }
}

impl Serialize for Branch<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.tree.is_none() {
            return json!({"node": {"hash": 0}, "children": []}).serialize(serializer);
        }
        let children =
            Vec::from_iter(self.shape.children(self.node).into_iter().map(|child| self.child(child)));
        let own = self.sums().less(children.iter().map(|child| child.sums().total).sum());
        // Hatchet would split a bare name at a colon or a slash.
        let prefix =
            self.node.map(|node| self.shape.label(node)).map(|(name, place)| format!("[{name}][{place}]"));
        let node = json!({
            "hash": self.node.map_or(0, |node| node + 1), "prefix": prefix.unwrap_or_default(), "tid": [0], "pid": [0],
            "depth": self.depth, "is_dummy": false,
            "inclusive": self.sums().json(self.unit), "exclusive": own.json(self.unit),
        });
        let mut branch = serializer.serialize_map(Some(2))?;
        branch.serialize_entry("node", &node)?;
        branch.serialize_entry("children", &children)?;
        branch.end()
    }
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
    let mut shape = Tree::default();
    let is_written = |owner: &TreeOwner| owner.rank.is_some() == last_rank.is_some();
    for (_, tree) in trees.iter().filter(|(owner, _)| is_written(owner)) {
        add_shape((&mut shape, None), (tree, None), (0, min_total));
    }
    let root = |rank| {
        let tree = trees.get(&TreeOwner { rank, thread: None }).filter(|tree| !tree.is_empty());
        [Branch { shape: &shape, node: None, tree, found: Some(None), depth: 0, unit }]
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
    let component =
        Component { about, trees: BTreeMap::from([(key, ranks.into_iter().map(root).collect())]) };
    let file = BTreeMap::from([("timemory", BTreeMap::from([(&id, component)]))]);
    Ok(serde_json::to_writer(output, &file).map_err(std::io::Error::from)?)
}
