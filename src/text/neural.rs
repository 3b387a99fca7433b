//! A neural network's operators and layers.

use super::units::{bytes, count, percent, time};
use super::{Printer, Table};
use taut_analysis::summary::{LayerBlock, OperatorRow, ShapeRow, Summary, layer_tree};
use taut_analysis::words::three_figures;

/// On the first screen, a row with less of the GPU's time, or without a GPU of the wall time, is left out.
const NOTABLE_SHARE: f64 = 0.01;

/// What the brief tables are ranked by: 0 for the host or 1 for the GPU, and all the time there.
fn measure(summary: &Summary) -> (usize, f64) {
    let work = summary.spans.iter().filter(|span| ["gpu_kernel", "gpu_copy"].contains(&span.category));
    match summary.operators.iter().any(|row| row.gpu_seconds > 0.0) {
        true => (1, work.map(|span| span.total_seconds).sum()),
        false => (0, summary.operators.iter().map(|row| row.self_host_seconds).sum()),
    }
}

fn is_notable(seconds: f64, (side, whole): (usize, f64), summary: &Summary) -> bool {
    seconds >= NOTABLE_SHARE * if side == 1 { whole } else { whole.max(summary.wall_seconds) }
}

fn self_seconds(row: &OperatorRow) -> [f64; 2] {
    [row.self_host_seconds, row.self_gpu_seconds]
}

/// By their own time, without the operators inside them.
pub fn operators(out: &mut Printer, summary: &Summary, rows: usize, is_brief: bool) {
    let measure @ (side, whole) = measure(summary);
    let is_shown = |row: &&OperatorRow| !is_brief || is_notable(self_seconds(row)[side], measure, summary);
    let mut all = Vec::from_iter(summary.operators.iter().filter(is_shown));
    all.sort_by(|a, b| self_seconds(b)[side].total_cmp(&self_seconds(a)[side]));
    let headings: &[_] = match (side, is_brief) {
        (0, true) => &["Self", "Share"],
        (0, false) => &["Self", "Share", "Total"],
        (_, true) => &["Self GPU", "Share", "Self host"],
        (_, false) => &["Self GPU", "Share", "Self host", "Total GPU", "Total host"],
    };
    out.top(Table::new(headings.iter().copied().chain(["Count", "<Operator"])), all, rows, |row| {
        let own = self_seconds(row)[side];
        let rest = if side == 0 {
            &[row.host_seconds][..]
        } else {
            &[row.self_host_seconds, row.gpu_seconds, row.host_seconds]
        };
        let times = [time(own), percent(own, whole)].into_iter().chain(rest.iter().copied().map(time));
        times.take(headings.len()).chain([count(row.count), row.name.clone()]).collect()
    });
}

/// The matrix products, convolutions and attention, by their shapes.
pub fn arithmetic(out: &mut Printer, summary: &Summary, rows: usize) {
    let side = measure(summary).0;
    let seconds = |shape: &ShapeRow| [shape.host_seconds, shape.gpu_seconds][side];
    let all = summary.operators.iter().flat_map(|row| row.shapes.iter().map(move |shape| (&row.name, shape)));
    let mut all = Vec::from_iter(all.filter(|(_, shape)| shape.flops_per_second.is_some()));
    all.sort_by(|a, b| seconds(b.1).total_cmp(&seconds(a.1)));
    let of_peak = |share: Option<f64>| share.map(|share| format!(" ({share:.0}%)")).unwrap_or_default();
    let has_peaks = all.iter().any(|(_, shape)| shape.percent_of_peak_bytes.is_some());
    let rates = if has_peaks { ["GFLOP/s (of peak)", "Bytes/s (of peak)"] } else { ["GFLOP/s", "Bytes/s"] };
    let table = Table::new([["Host", "GPU"][side], "Count", rates[0], rates[1], "<Operator and shapes"]);
    out.top(table, all, rows, |(name, shape)| {
        let gigaflops = shape.flops_per_second.unwrap_or(0.0) / 1e9;
        let gigaflops = if gigaflops < 1000.0 { three_figures(gigaflops) } else { count(gigaflops as u64) };
        vec![
            time(seconds(shape)),
            count(shape.count),
            gigaflops + &of_peak(shape.percent_of_peak_flops),
            bytes(shape.bytes_per_second.unwrap_or(0.0)) + &of_peak(shape.percent_of_peak_bytes),
            format!("{} {}", name.trim_start_matches("aten::"), shapes(&shape.arguments)),
        ]
    });
}

/// With no brackets around them, and with a type only where it changes, since the line is short.
fn shapes(arguments: &str) -> String {
    let mut last_type = "";
    let each = arguments.trim_matches(['(', ')']).split(", ").map(|argument| {
        let (element, sizes) = argument.split_at(argument.find('[').unwrap_or(0));
        if std::mem::replace(&mut last_type, element) == element { sizes } else { argument }
    });
    Vec::from_iter(each).join(" ")
}

fn class(block: &LayerBlock) -> String {
    if block.copies > 1 {
        format!("{} × {}", block.copies, block.sums.class)
    } else {
        block.sums.class.clone()
    }
}

/// By their own time in both passes, without the layers inside them.
pub fn costliest_layers(out: &mut Printer, summary: &Summary, rows: usize, is_brief: bool) {
    let (measure @ (side, _), mut all) = (measure(summary), layer_tree(&summary.layers));
    let whole = if side == 1 { measure.1 } else { all.iter().map(|block| block.self_seconds[0]).sum() };
    all.retain(|block| !is_brief || is_notable(block.self_seconds[side], measure, summary));
    all.sort_by(|a, b| b.self_seconds[side].total_cmp(&a.self_seconds[side]));
    out.top(Table::new([["Self", "Self GPU"][side], "Share", "<Layer", "<Type"]), all, rows, |block| {
        let own = block.self_seconds[side];
        vec![time(own), percent(own, whole), block.sums.name.clone(), class(&block)]
    });
}

/// `taut report --layers`
pub fn layers(out: &mut Printer, summary: &Summary, min_percent: f64) {
    let (side, tree) = (measure(summary).0, layer_tree(&summary.layers));
    let whole = [0, 1].map(|side| {
        tree.iter().filter(|block| block.depth == 0).map(|block| block.sums.seconds()[side]).sum::<f64>()
    });
    let is_shown = |block: &&LayerBlock| {
        (0..=side).any(|side| 100.0 * block.sums.seconds()[side] >= min_percent * whole[side])
    };
    let has_backward = tree.iter().any(|block| block.sums.backward_host_seconds > 0.0);
    type Column = (&'static str, fn(&LayerBlock) -> f64);
    let all: [(Column, bool); 4] = [
        (("GPU", |block| block.sums.gpu_seconds), side == 1),
        (("Backward", |block| block.sums.backward_gpu_seconds), side == 1 && has_backward),
        (("Host", |block| block.sums.host_seconds), true),
        (("Backward", |block| block.sums.backward_host_seconds), has_backward),
    ];
    let columns =
        Vec::from_iter(all.into_iter().filter_map(|(column, is_wanted)| is_wanted.then_some(column)));
    let headings = ["Share"]
        .into_iter()
        .chain(columns.iter().map(|(heading, _)| *heading))
        .chain(["Calls", "<Layer", "<Type"]);
    let shown = Vec::from_iter(tree.iter().filter(is_shown));
    let hidden = tree.len() - shown.len();
    out.top(Table::new(headings), shown, usize::MAX, |block| {
        let times = columns.iter().map(|(_, seconds)| time(seconds(block)));
        let name = "  ".repeat(block.depth) + &block.sums.name;
        let share = percent(block.sums.seconds()[side], whole[side]);
        [share].into_iter().chain(times).chain([count(block.sums.count), name, class(block)]).collect()
    });
    if tree.is_empty() {
        out.gap();
        out.line(
            "No layer was recorded. Layers are the modules of PyTorch, and the named scopes of JAX on a GPU.",
        );
    } else if hidden > 0 {
        out.line(&format!(
            "  … {} more below {min_percent}%; --min-percent 0 shows all",
            count(hidden as u64)
        ));
    }
}
