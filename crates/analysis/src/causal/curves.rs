//! From experiments to the gain that each speed-up of each target would bring.
//!
//! Each experiment is compared with the baselines just before and just after it, so that a machine's drift and a
//! program's phases cancel.

use super::statistics;
use serde::Serialize;
use std::collections::BTreeMap;
use taut_recording::{Checks, Experiment, Visits};

/// If threads wait for a CPU for more than this share of their time, pausing one thread speeds another up.
const CROWDED_SHARE: f64 = 0.25;
/// If more than this share of the checks for delay follow a wake-up, threads depend on each other faster than they
/// check.
const FINE_GRAINED_SHARE: f64 = 0.5;
/// A wake-up can misplace about this much of the delay of one check. Repeating does not average it out.
const ERROR_PER_WAKE: f64 = 0.25;
/// The least half-width of an interval, in points, for what the method itself costs the program.
/// That is about how far its estimates fall short of true gains, on average.
const LEAST_MARGIN: f64 = 1.0;
/// The margin added to an estimate whose experiments had too little time to settle. The wider margin also makes the
/// planner try that speed-up again.
const UNSETTLED_MARGIN: f64 = 5.0;
const ENOUGH_EXPERIMENTS: usize = 3;
/// A gain within this many points counts as none.
const NEGLIGIBLE: f64 = 2.0;
/// Nothing is concluded from an estimate with a wider margin.
const WIDEST_USEFUL_MARGIN: f64 = 10.0;

#[derive(Debug, Serialize)]
pub struct Curve {
    pub target: String,
    pub progress_point: String,
    /// `throughput` or `latency`.
    pub kind: &'static str,
    /// The time for each visit with nothing sped up.
    pub baseline_seconds: f64,
    /// By rising speed-up, from 0.
    pub curve: Vec<CurvePoint>,
    pub finding: String,
    /// Reasons to doubt the curve.
    pub cautions: Vec<&'static str>,
}

/// All in percent. `low` and `high` bound a 95% interval.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct CurvePoint {
    pub speedup: u32,
    pub gain: f64,
    pub low: f64,
    pub high: f64,
    pub experiments: usize,
}

impl CurvePoint {
    pub fn margin(&self) -> f64 {
        (self.high - self.low) / 2.0
    }
}

/// For each experiment, the time that its visits took and the time that they would take at the baseline. The key is
/// the number of visits that the experiment was given to settle.
type BySettling = BTreeMap<u64, Vec<(f64, f64)>>;

#[derive(Default)]
struct Measurements {
    /// By speed-up.
    pairs: BTreeMap<u32, BySettling>,
    baseline_ns: f64,
    visits: f64,
    checks: Checks,
}

type PointKey<'a> = (&'a str, bool);

fn usable(experiment: &Experiment) -> impl Iterator<Item = (PointKey<'_>, &Visits)> {
    let usable = experiment.progress.iter().filter(|visits| visits.count > 0 && visits.ns > 0);
    usable.map(|visits| ((visits.point.as_str(), visits.is_latency), visits))
}

/// `experiments` are in the order in which they ran. The curve with the surest large gain comes first.
pub fn curves(experiments: &[&Experiment]) -> Vec<Curve> {
    let mut baselines = BTreeMap::<PointKey, Vec<(usize, &Visits)>>::new();
    for (index, baseline) in
        experiments.iter().enumerate().filter(|(_, experiment)| experiment.speedup_percent == 0)
    {
        usable(baseline)
            .for_each(|(point, visits)| baselines.entry(point).or_default().push((index, visits)));
    }
    let mut measurements = BTreeMap::<(&str, PointKey), Measurements>::new();
    for (index, experiment) in
        experiments.iter().enumerate().filter(|(_, experiment)| experiment.speedup_percent > 0)
    {
        for (point, visits) in usable(experiment) {
            let Some(baselines) = baselines.get(&point) else { continue };
            let after = baselines.partition_point(|&(at, _)| at < index);
            let around = &baselines[after.saturating_sub(1)..baselines.len().min(after + 1)];
            let baseline_ns =
                around.iter().map(|(_, visits)| visits.ns_each()).sum::<f64>() / around.len() as f64;
            let measurements = measurements.entry((&experiment.target, point)).or_default();
            let pair = (visits.ns as f64, visits.count as f64 * baseline_ns);
            measurements
                .pairs
                .entry(experiment.speedup_percent)
                .or_default()
                .entry(experiment.settling_visits)
                .or_default()
                .push(pair);
            measurements.baseline_ns += pair.1;
            measurements.visits += visits.count as f64;
            measurements.checks = measurements.checks.zip(experiment.checks, u64::saturating_add);
        }
    }
    let mut curves: Vec<_> = measurements
        .into_iter()
        .map(|((target, point), measurements)| measurements.curve(target, point))
        .collect();
    curves.sort_by(|a, b| b.sure_gain().total_cmp(&a.sure_gain()));
    curves
}

impl Measurements {
    fn curve(self, target: &str, (point, is_latency): PointKey) -> Curve {
        let checks = self.checks;
        let wake_share = checks.wakes as f64 / checks.count.max(1) as f64;
        let longest = self.pairs.values().filter_map(|by_settling| by_settling.keys().max()).max();
        let estimate = |(&speedup, by_settling): (&u32, &BySettling)| {
            // The settling time grows when it proves too short, so experiments with a shorter one are used only to
            // make up the number.
            let (mut pairs, mut is_unsettled) = (Vec::new(), false);
            for (settling, measured) in by_settling.iter().rev() {
                if pairs.len() < ENOUGH_EXPERIMENTS {
                    pairs.extend(measured);
                    is_unsettled = Some(settling) != longest;
                }
            }
            let (ratio, error) = statistics::ratio(&pairs);
            let of_method = LEAST_MARGIN
                + ERROR_PER_WAKE * wake_share * f64::from(speedup)
                + if is_unsettled { UNSETTLED_MARGIN } else { 0.0 };
            let (gain, margin) =
                (100.0 * (1.0 - ratio), error.map_or(100.0, |error| 100.0 * error + of_method).min(100.0));
            CurvePoint {
                speedup,
                gain,
                low: gain - margin,
                high: (gain + margin).min(100.0).max(gain),
                experiments: pairs.len(),
            }
        };
        let origin = CurvePoint { speedup: 0, gain: 0.0, low: 0.0, high: 0.0, experiments: 0 };
        let curve: Vec<_> = [origin].into_iter().chain(self.pairs.iter().map(estimate)).collect();
        let cautions = [
            (
                checks.preempted_ns as f64 > CROWDED_SHARE * checks.busy_ns as f64,
                "More threads were runnable than there were cores, which makes the method unsound. Use fewer threads or an idle machine.",
            ),
            (
                wake_share > FINE_GRAINED_SHARE,
                "Threads wake each other about as often as they check for delays, so this gain may be far off.",
            ),
            (
                checks.count > 0 && checks.target_ns == 0,
                "The code was never found running during its experiments.",
            ),
        ];
        Curve {
            target: target.into(),
            progress_point: point.into(),
            kind: if is_latency { "latency" } else { "throughput" },
            baseline_seconds: self.baseline_ns / self.visits / 1e9,
            finding: finding(target, &curve[1..]),
            cautions: cautions
                .into_iter()
                .filter_map(|(applies, caution)| applies.then_some(caution))
                .collect(),
            curve,
        }
    }
}

impl Curve {
    /// The highest lower bound of any interval: the gain that is certain, or failing that the smallest loss.
    pub fn sure_gain(&self) -> f64 {
        self.curve[1..].iter().map(|point| point.low).fold(f64::MIN, f64::max)
    }

    /// Whether the intervals show a gain or a loss that is worth reporting.
    pub fn matters(&self) -> bool {
        self.curve.iter().any(|point| point.low > NEGLIGIBLE || point.high < -NEGLIGIBLE)
    }
}

fn finding(target: &str, points: &[CurvePoint]) -> String {
    // Adding zero turns -0 into 0.
    let whole = |percent: f64| percent.round() + 0.0;
    let figure = |point: &CurvePoint, sign: f64| {
        let (one, other) = (whole(sign * point.low), whole(sign * point.high));
        format!("{}% ({} to {})", whole(sign * point.gain), one.min(other), one.max(other))
    };
    let gaining = || points.iter().filter(|point| point.low > NEGLIGIBLE);
    if let Some(best) = gaining().max_by(|a, b| a.low.total_cmp(&b.low)) {
        let is_level_from = |point: &&CurvePoint| {
            let later: Vec<_> = points.iter().filter(|later| later.speedup > point.speedup).collect();
            let is_no_better = |later: &&CurvePoint| {
                later.gain <= point.gain + NEGLIGIBLE.max(later.margin().hypot(point.margin()) / 2.0)
            };
            later.iter().any(|later| later.margin() < WIDEST_USEFUL_MARGIN) && later.iter().all(is_no_better)
        };
        let (point, ending) =
            gaining().find(is_level_from).map_or((best, ""), |knee| (knee, "; more gains nothing"));
        return format!("Making `{target}` {}% faster gains {}{ending}.", point.speedup, figure(point, 1.0));
    }
    if let Some(worst) =
        points.iter().filter(|point| point.high < -NEGLIGIBLE).min_by(|a, b| a.high.total_cmp(&b.high))
    {
        return format!(
            "Making `{target}` {}% faster loses {}, a sign of contention.",
            worst.speedup,
            figure(worst, -1.0)
        );
    }
    match points.iter().rfind(|point| point.margin() < WIDEST_USEFUL_MARGIN) {
        Some(point) => format!(
            "Making `{target}` {}% faster shows no clear gain: {}.",
            point.speedup,
            figure(point, 1.0)
        ),
        None => {
            format!("There is too little data on `{target}`. Run for longer, or try fewer targets.")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Twenty rounds of each speed-up, on a machine that slows to half its speed.
    fn profile(gain_at: impl Fn(f64) -> f64, rounds: usize) -> Curve {
        let speedups = [0, 10, 0, 30, 0, 50].into_iter().cycle().take(6 * rounds + 1);
        let experiment = |(index, speedup_percent): (u32, u32)| {
            let ns = 1e7 * (1.0 + f64::from(index) / 120.0) * (1.0 - gain_at(speedup_percent.into()) / 100.0);
            let progress = vec![Visits { point: "step".into(), is_latency: false, count: 1, ns: ns as u64 }];
            Experiment { target: "solve".into(), speedup_percent, progress, ..Experiment::default() }
        };
        let experiments: Vec<_> = (0..).zip(speedups).map(experiment).collect();
        curves(&Vec::from_iter(&experiments)).remove(0)
    }

    #[test]
    fn drift_cancels_and_each_shape_gets_its_sentence() {
        let levelling = profile(|speedup| speedup.min(18.2), 20);
        assert!(
            levelling
                .curve
                .iter()
                .zip([0.0, 10.0, 18.2, 18.2])
                .all(|(point, truth)| (point.gain - truth).abs() < 0.01)
        );
        assert_eq!(levelling.finding, "Making `solve` 30% faster gains 18% (17 to 19); more gains nothing.");
        assert_eq!(
            profile(|speedup| speedup * 0.404, 20).finding,
            "Making `solve` 50% faster gains 20% (19 to 21)."
        );
        assert!(profile(|speedup| -speedup / 5.0, 20).finding.contains("50% faster loses 10%"));
        assert!(profile(|_| 0.0, 20).finding.contains("no clear gain"));
        assert!(profile(|speedup| speedup, 1).finding.contains("too little data"));
    }
}
