//! `taut report --lines`: the hottest source lines.

use super::units::{amount, percent};
use super::{Printer, Table};
use taut_analysis::{Measure, Summary};

const ROWS: usize = 40;

pub fn lines(out: &mut Printer, summary: &Summary, measure: Measure, rows: Option<usize>) {
    let (tree, whole) = (&summary.tree, summary.tree.sum(measure));
    let mut lines: Vec<_> = summary.lines.iter().filter(|line| line.weight(measure) > 0).collect();
    lines.sort_by_key(|line| std::cmp::Reverse(line.weight(measure)));
    let in_code = tree.nodes().filter(|&node| !tree.function(node).module.is_empty());
    let without = in_code.map(|node| tree.own_weight(node, measure) as f64).sum::<f64>()
        - lines.iter().map(|line| line.weight(measure) as f64).sum::<f64>();
    let table = Table::new([&*format!("Self {}", tree.name(measure)), "Share", "<Line", "<Function"]);
    out.top(table, lines, rows.unwrap_or(ROWS), |row| {
        let weight = row.weight(measure);
        vec![
            amount(weight, measure),
            percent(weight as f64, whole),
            format!("{}:{}", row.file, row.line),
            row.function.clone(),
        ]
    });
    if without > 0.05 * whole {
        out.gap();
        let share = percent(without, whole);
        out.line(&format!("{share} is in code with no source lines. Build with -g or install debug packages, and record again."));
    }
}
