//! timemory's call tree, which Hatchet reads: that of the spans, or with a metric that of the samples.

use crate::trees::{MAX_DEPTH, Owner, Tree, Trees, Weight};
use crate::{Error, Request, stacks};
use serde_json::{Value, json};
use std::io::Write;

/// Ranks are places in a list.
const MAX_RANK: u32 = 1 << 22;

fn branch(tree: &Tree, node: usize, prefix: String, depth: usize, (unit, min_total): (f64, f64)) -> Value {
    let Some((sums, children)) = tree.nodes.get(node) else {
        return json!({"node": {"hash": 0}, "children": []});
    };
    let children =
        || children.iter().filter(|&(_, &child)| depth < MAX_DEPTH && tree.nodes[child].0.total >= min_total);
    let own = sums.less(children().map(|(_, &child)| tree.nodes[child].0.total).sum());
    // Hatchet would split a bare name at a colon or a slash.
    let children = children().map(|((name, place), &child)| {
        branch(tree, child, format!("[{name}][{place}]"), depth + 1, (unit, min_total))
    });
    json!({
        "node": {
            "hash": node, "prefix": prefix, "tid": [0], "pid": [0], "depth": depth, "is_dummy": false,
            "inclusive": sums.json(unit), "exclusive": own.json(unit),
        },
        "children": Vec::from_iter(children),
    })
}

pub fn write(request: &Request, output: &mut dyn Write) -> Result<(), Error> {
    let metric = request.metric.map(|name| stacks::chosen_metric(request, name)).transpose()?;
    let mut metrics = request.parts().flat_map(|(_, part)| &part.catalog.metrics);
    let is_time = metrics.all(|own| Some(&*own.name) != metric || own.unit == "ns");
    // The least time is that of a whole branch, and not of each span.
    let whole = Request { cut: crate::Cut { min_ns: 0, ..request.cut.clone() }, ..request.clone() };
    let weight = if metric.is_some() { Weight::Samples(metric.as_slice()) } else { Weight::Time };
    let trees = Trees::of(&whole, weight, false)?.by_owner;
    let last_rank = trees.keys().filter_map(|owner| owner.rank).filter(|&rank| rank < MAX_RANK).max();
    if trees.is_empty() {
        return Err(if metric.is_some() { Error::NoSamples } else { Error::NoSpans });
    }
    let scale = if is_time { (1e9, request.cut.min_ns as f64) } else { (1.0, 0.0) };
    let tree = |rank| {
        let empty = Tree::default();
        json!([branch(
            trees.get(&Owner { rank, thread: None }).unwrap_or(&empty),
            0,
            String::new(),
            0,
            scale
        )])
    };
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
