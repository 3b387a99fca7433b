//! Folded stacks: `root;caller;callee WEIGHT`, with time in microseconds.

use super::{Contents, Error, Format, Request, Writer, cut};
use crate::printable;
use std::io::Write;
use taut_analysis::{NodeId, Summary};

pub const FORMAT: Format = Format {
    name: "folded",
    summary: "One line for each stack, for flame graph tools",
    writer: Writer::Text(write),
    contents: Contents::Tree,
    own_options: &["--metric"],
};

fn write(request: &Request, output: &mut dyn Write) -> Result<(), Error> {
    if !request.cut.has(cut::SAMPLE) {
        return Err(Error::NoSamples);
    }
    let tree = Summary::of(request.recording, &request.filter(), request.progress)?.tree;
    let measure = tree.measure(request.metric).map_err(taut_analysis::Error::from)?;
    let unit = if measure.is_time() { 1000 } else { 1 };
    if tree.nodes().next().is_none() {
        return Err(Error::NoSamples);
    }
    // The format has no comments, but every reader passes over a stack of no weight.
    for caveat in request.caveats() {
        writeln!(output, "[taut: {}] 0", frame(&caveat))?;
    }
    let (totals, mut path, mut ends) = (tree.totals(measure), String::new(), Vec::new());
    let least = if measure.is_time() { request.cut.min_ns } else { 0 };
    let is_kept =
        |node: NodeId| totals[node.0] > 0 && (totals[node.0] >= least || tree.parent(node).is_none());
    let mut own = totals.clone();
    for (node, parent) in
        tree.nodes().filter(|&node| is_kept(node)).filter_map(|node| Some((node, tree.parent(node)?)))
    {
        own[parent.0] = own[parent.0].saturating_sub(totals[node.0]);
    }
    for (node, depth) in tree.depth_first(&totals).filter(|&(node, _)| is_kept(node)) {
        ends.truncate(depth);
        path.truncate(ends.last().copied().unwrap_or(0));
        path.extend([if depth > 0 { ";" } else { "" }, &frame(&tree.function(node).name)]);
        ends.push(path.len());
        let weight = own[node.0].saturating_add(unit / 2) / unit;
        if weight > 0 {
            writeln!(output, "{path} {weight}")?;
        }
    }
    Ok(())
}

/// The format has no escapes, so a semicolon in a name, as in Rust's `[u8; 4]`, becomes a colon.
fn frame(name: &str) -> String {
    printable(name).replace(';', ":")
}
