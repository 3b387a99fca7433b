//! Causal profiles: a ranking, each entry with its sentence and its curve.

use super::Printer;
use super::names::fit;
use super::units::{counted, time};
use std::collections::BTreeSet;
use taut_analysis::causal::{Curve, CurvePoint};
use taut_recording::END_TO_END;

const DRAWN_CURVES: usize = 5;
const PLOT_COLUMNS: usize = 41;

fn sentence(curve: &Curve, out: &Printer) -> String {
    curve.finding.replacen(&curve.target, &fit(&curve.target, out.width / 2), 1)
}

pub fn causal_findings(out: &mut Printer, curves: &[Curve], count: usize) {
    let has_one_point = curves.iter().all(|curve| curve.progress_point == curves[0].progress_point);
    for curve in curves.iter().take(count) {
        let point = if has_one_point { String::new() } else { format!("{}: ", curve.progress_point) };
        out.line(&(point + &sentence(curve, out)));
    }
    let distinct: BTreeSet<_> = curves.iter().take(count).flat_map(|curve| &curve.cautions).collect();
    distinct.into_iter().for_each(|caution| out.line(&format!("caution: {caution}")));
}

pub fn causal(out: &mut Printer, curves: &[Curve], rows: Option<usize>) {
    let drawn = |(rank, curve): &(usize, &Curve)| {
        rows.map_or(*rank == 0 || *rank < DRAWN_CURVES && curve.matters(), |rows| *rank < rows)
    };
    let gains =
        curves.iter().enumerate().filter(drawn).flat_map(|(_, curve)| &curve.curve).map(|point| point.gain);
    let scale = gains
        .fold((-5.0, 10.0), |(least, most): (f64, f64), gain| (least.min(gain - 5.0), most.max(gain + 5.0)));
    let is_common = |caution: &&str| curves.iter().all(|curve| curve.cautions.contains(caution));
    out.gap();
    for (rank, curve) in curves.iter().enumerate() {
        out.line(&format!("{:>2}. {}", rank + 1, sentence(curve, out)));
        let usual = time(curve.baseline_seconds);
        let what = match curve.progress_point.as_str() {
            END_TO_END => format!("the time of a run, now {usual}"),
            point => format!("{} of `{point}`, now {usual} a visit", curve.kind),
        };
        if drawn(&(rank, curve)) {
            out.line(&format!("    faster  {:PLOT_COLUMNS$}  gain in {what}", ""));
            curve.curve[1..].iter().for_each(|point| out.line(&row(point, scale)));
        } else if curve.progress_point != curves[0].progress_point {
            out.line(&format!("    ({what})"));
        }
        let own = curve.cautions.iter().filter(|caution| !is_common(caution));
        own.for_each(|caution| out.line(&format!("    caution: {caution}")));
        if drawn(&(rank, curve)) {
            out.gap();
        }
    }
    out.gap();
    let common = curves.iter().take(1).flat_map(|curve| &curve.cautions).filter(|caution| is_common(caution));
    common.for_each(|caution| out.line(&format!("caution: {caution}")));
    out.line("A gain is the share by which the time for each visit would fall; ranges are 95% intervals.");
}

/// `|` is no gain, `o` the estimate, and the dashes its interval.
fn row(point: &CurvePoint, (least, most): (f64, f64)) -> String {
    let column = |gain: f64| {
        (((gain - least) / (most - least)).clamp(0.0, 1.0) * (PLOT_COLUMNS - 1) as f64).round() as usize
    };
    let mut plot = [' '; PLOT_COLUMNS];
    plot[column(point.low)..=column(point.high)].fill('-');
    (plot[column(0.0)], plot[column(point.gain)]) = ('|', 'o');
    let range = if point.experiments > 1 {
        format!("{:.1} to {:.1}, ", point.low, point.high)
    } else {
        String::new()
    };
    let experiments = counted(point.experiments, "experiment", "experiments");
    format!(
        "    {:>5}%  {}  {:5.1}% ({range}{experiments})",
        point.speedup,
        String::from_iter(plot),
        point.gain
    )
}
