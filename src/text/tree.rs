//! The call tree, and the tree of one function's callers.

use super::Printer;
use super::names::fit;
use super::units::{amount, percent};
use taut_analysis::{CallTree, Measure, NoMatch};

/// Deeper branches are indented no further, and numbered.
const MAX_INDENT: usize = 24;

pub fn call_tree(out: &mut Printer, tree: &CallTree, measure: Measure, min_percent: f64) {
    draw(out, tree, measure, min_percent, Some("Self"));
}

/// With no measure given, a function that mostly waits is shown by its blocked time.
pub fn callers(
    out: &mut Printer,
    tree: &CallTree,
    name: &str,
    measure: Option<Measure>,
    min_percent: f64,
) -> Result<(), NoMatch> {
    let (callers, sampled) = (tree.callers_of(name)?, tree.measure(None)?);
    let mostly_waits = sampled.is_time() && callers.sum(Measure::BLOCKED) > 4.0 * callers.sum(sampled);
    draw(
        out,
        &callers,
        measure.unwrap_or(if mostly_waits { Measure::BLOCKED } else { sampled }),
        min_percent,
        None,
    );
    Ok(())
}

/// An only child is not indented, so that a deep stack does not run off the screen.
fn draw(out: &mut Printer, tree: &CallTree, measure: Measure, min_percent: f64, own_heading: Option<&str>) {
    let totals = tree.totals(measure);
    let whole = tree.sum(measure);
    let is_shown = |total: u64| total > 0 && total as f64 * 100.0 >= whole * min_percent;
    let shown = Vec::from_iter(tree.depth_first(&totals).filter(|(node, _)| is_shown(totals[node.0])));
    out.gap();
    if shown.is_empty() {
        return out.line(&format!(
            "No stack has {min_percent}% of the {} weight. Try --metric or --min-percent.",
            tree.name(measure)
        ));
    }
    let mut children = vec![0; totals.len()];
    shown.iter().filter_map(|&(node, _)| tree.parent(node)).for_each(|parent| children[parent.0] += 1);
    let amount = |weight| amount(weight, measure);
    let column = |text: &str| if own_heading.is_some() { format!("{text:>11}") } else { String::new() };
    let what = if own_heading.is_some() { "Function" } else { "Function, then its callers" };
    out.line(&format!(
        "{:>11} {:>6}{}  {what} ({})",
        "Total",
        "Share",
        column(own_heading.unwrap_or("")),
        tree.name(measure)
    ));
    let mut indents = vec![0; totals.len()];
    for (node, _) in shown {
        let is_branch = tree.parent(node).is_none_or(|parent| children[parent.0] > 1);
        let indent = tree.parent(node).map_or(0, |parent| indents[parent.0] + usize::from(is_branch));
        indents[node.0] = indent;
        let own =
            Some(tree.own_weight(node, measure)).filter(|&weight| weight > 0).map(amount).unwrap_or_default();
        let level = if indent > MAX_INDENT { format!("{indent} ") } else { String::new() };
        let lead =
            format!("{}{level}{}", "  ".repeat(indent.min(MAX_INDENT)), if is_branch { "+ " } else { "  " });
        let start = format!(
            "{:>11} {:>6}{}  {lead}",
            amount(totals[node.0]),
            percent(totals[node.0] as f64, whole),
            column(&own)
        );
        out.line(&format!(
            "{start}{}",
            fit(&tree.function(node).name, out.width.saturating_sub(start.len()).max(30))
        ));
    }
}
