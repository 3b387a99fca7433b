//! Folded stacks: `root;caller;callee WEIGHT`, with time in microseconds.

use crate::{Error, Request, caveats, printable};
use std::io::Write;
use taut_analysis::{Filter, Summary};

pub fn write(request: &Request, output: &mut dyn Write) -> Result<(), Error> {
    let tree = Summary::of(request.recording, &Filter::default(), request.progress)?.tree;
    let measure = tree.measure(request.metric).map_err(taut_analysis::Error::from)?;
    let unit = if measure.is_time() { 1000 } else { 1 };
    // The format has no comments, but a stack of no weight passes every reader unseen.
    for caveat in caveats(request.recording) {
        writeln!(output, "[taut: {}] 0", frame(&caveat))?;
    }
    let (totals, mut path, mut ends) = (tree.totals(measure), String::new(), Vec::new());
    for (node, depth) in tree.depth_first(&totals).into_iter().filter(|(node, _)| totals[node.0] > 0) {
        ends.truncate(depth);
        path.truncate(ends.last().copied().unwrap_or(0));
        path.extend([if depth > 0 { ";" } else { "" }, &frame(&tree.function(node).name)]);
        ends.push(path.len());
        let weight = tree.own_weight(node, measure).saturating_add(unit / 2) / unit;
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
