//! What changed between two recordings, and whether chance could explain it.

mod comparability;
mod memory;

pub use comparability::why_not_comparable;
pub use memory::MemoryChange;

use crate::findings::{Finding, Kind};
use crate::summary::{SpanRow, Summary};
use serde::Serialize;
use std::collections::BTreeMap;

/// Chance alone carries one row in a thousand past this many standard errors.
const SIGNIFICANT_ERRORS: f64 = 3.3;
/// About how often the stack of a blocked thread is caught.
const BLOCKED_PERIOD_SECONDS: f64 = 0.01;
/// A row with a smaller share of both runs cannot fail `--fail-above`, unless the user names it.
const NOTABLE_SHARE: f64 = 0.01;

/// In percent.
const NOTABLE_GAIN: f64 = 10.0;

#[derive(Serialize)]
pub struct Comparison {
    pub version: u32,
    /// The findings that only the first run has, and those that only the second has.
    pub gone_findings: Vec<Finding>,
    pub new_findings: Vec<Finding>,
    /// The median step of each run, if both have steps.
    pub step_seconds: Option<[f64; 2]>,
    /// The largest significant change comes first, and the changes within the noise come last.
    pub changes: Vec<Change>,
    pub memory: Vec<MemoryChange>,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
pub struct Change {
    pub name: String,
    /// `run`, `sampled`, `blocked`, the category of a span, `operator_gpu` or `layer_gpu`.
    pub kind: &'static str,
    pub before_seconds: f64,
    pub after_seconds: f64,
    pub change_seconds: f64,
    /// How far chance could move the change. None if there is only one measurement on each side.
    pub noise_seconds: Option<f64>,
    /// Only spans have counts.
    pub before_count: Option<u64>,
    pub after_count: Option<u64>,
    pub verdict: Verdict,
    #[serde(skip)]
    pub is_notable: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Slower,
    Faster,
    Noise,
}

#[derive(Clone, Copy, Default)]
struct Measurement {
    seconds: f64,
    variance: f64,
    count: Option<u64>,
    /// The share of the run's wall time, or for a function the share of the run's CPU time.
    share: f64,
}

fn measurements(summary: &Summary, with_callees: bool) -> BTreeMap<(&'static str, String), Measurement> {
    let mut all = BTreeMap::<_, Measurement>::new();
    let cpu: f64 = summary.functions.iter().map(|row| row.self_seconds).sum();
    all.insert(
        ("run", "wall time".into()),
        Measurement { seconds: summary.wall_seconds, share: 1.0, ..Measurement::default() },
    );
    // Samples fall as a Poisson process does. Time that has no stack is as uncertain as the samples around it.
    let stackless =
        summary.functions.iter().filter(|row| row.function.module.is_empty()).map(|row| row.self_seconds);
    let period = ((cpu - stackless.sum::<f64>()) / summary.stacks.samples.max(1) as f64)
        .max(summary.sample_period_seconds);
    for row in &summary.functions {
        let seconds = if with_callees { row.total_seconds } else { row.self_seconds };
        if seconds > 0.0 {
            let sum = all.entry(("sampled", row.function.name.clone())).or_default();
            sum.seconds += seconds;
            (sum.variance, sum.share) = (sum.seconds * period, sum.seconds / cpu);
        }
    }
    for row in &summary.waits {
        let caller = row.caller.as_ref().map_or(String::new(), |caller| format!("{} > ", caller.name));
        let sum = all.entry(("blocked", caller + &row.call)).or_default();
        sum.seconds += row.seconds;
        sum.variance = sum.seconds * BLOCKED_PERIOD_SECONDS;
    }
    let work = || summary.spans.iter().filter(|row| ["gpu_kernel", "gpu_copy"].contains(&row.category));
    let variance_of = |row: &SpanRow| (row.count - row.untimed) as f64 * row.deviation_seconds.powi(2);
    // An operator's or a layer's GPU time has its share of the variance of all GPU work.
    let variance_per_second =
        work().map(variance_of).sum::<f64>() / work().map(|row| row.total_seconds).sum::<f64>();
    for row in &summary.spans {
        let gpu_kind = [("operator", "operator_gpu"), ("layer", "layer_gpu")]
            .into_iter()
            .find(|(own, _)| *own == row.category);
        if let Some((_, kind)) = gpu_kind.filter(|_| row.gpu_seconds > 0.0) {
            let (seconds, count) = (row.gpu_seconds, Some(row.count));
            let (variance, share) = (seconds * variance_per_second, seconds / summary.wall_seconds);
            all.insert((kind, row.name.clone()), Measurement { seconds, variance, count, share });
        }
        let (variance, share) = (variance_of(row), row.total_seconds / summary.wall_seconds);
        all.insert(
            (row.category, row.name.clone()),
            Measurement { seconds: row.total_seconds, variance, count: Some(row.count), share },
        );
    }
    all
}

/// A wait grows when the waiting thread gets faster, so a longer wait is no regression.
fn is_wait(kind: &str, name: &str) -> bool {
    ["blocked", "thread", "mpi", "gloo", "gpu_api"].contains(&kind)
        || kind == "openmp" && (name.contains("barrier") || name.contains("taskwait"))
}

impl Comparison {
    pub fn of(before: &Summary, after: &Summary, with_callees: bool) -> Self {
        let sides = [before, after].map(|summary| measurements(summary, with_callees));
        let keys = sides[0].keys().chain(sides[1].keys().filter(|key| !sides[0].contains_key(*key)));
        let change = |key @ &(kind, ref name): &(&'static str, String)| {
            let [before, after] = sides.each_ref().map(|side| side.get(key).copied().unwrap_or_default());
            let is_repeated =
                ["sampled", "blocked"].contains(&kind) || before.count.max(after.count) > Some(1);
            let noise_seconds =
                is_repeated.then(|| SIGNIFICANT_ERRORS * (before.variance + after.variance).sqrt());
            let change_seconds = after.seconds - before.seconds;
            let verdict = match change_seconds {
                change if change.abs() <= noise_seconds.unwrap_or(0.0) => Verdict::Noise,
                0.0.. => Verdict::Slower,
                _ => Verdict::Faster,
            };
            Change {
                name: name.into(),
                kind,
                before_seconds: before.seconds,
                after_seconds: after.seconds,
                change_seconds,
                noise_seconds,
                before_count: before.count.or(after.count.map(|_| 0)),
                after_count: after.count.or(before.count.map(|_| 0)),
                verdict,
                is_notable: before.share.max(after.share) >= NOTABLE_SHARE && !is_wait(kind, name),
            }
        };
        let mut changes: Vec<_> = keys.map(change).collect();
        changes.sort_by(|a, b| {
            let is_noise = |change: &Change| change.verdict == Verdict::Noise;
            is_noise(a).cmp(&is_noise(b)).then(b.change_seconds.abs().total_cmp(&a.change_seconds.abs()))
        });
        let only_in = |own: &Summary, other: &Summary| {
            let is_judged = other.diagnosis.scope.is_some() || !other.diagnosis.findings.is_empty();
            let is_own = |finding: &&Finding| {
                let is_seen_alike = own.memory.host.is_some() == other.memory.host.is_some();
                let is_judged = is_judged && (is_seen_alike || finding.kind != Kind::MemoryGrowth);
                is_judged && !other.diagnosis.findings.iter().any(|other| other.is_like(finding))
            };
            // Small pieces of hot code come and go by chance.
            let is_notable = |finding: &&Finding| finding.gain.is_none_or(|gain| gain >= NOTABLE_GAIN);
            own.diagnosis.findings.iter().filter(is_notable).filter(is_own).cloned().collect()
        };
        let steps = before.diagnosis.steps.as_ref().zip(after.diagnosis.steps.as_ref());
        Self {
            version: 1,
            gone_findings: only_in(before, after),
            new_findings: only_in(after, before),
            step_seconds: steps.map(|(before, after)| [before.median_seconds, after.median_seconds]),
            changes,
            memory: memory::changes(&before.memory, &after.memory),
            warnings: comparability::warnings(before, after),
        }
    }
}

impl Change {
    /// Whether the row is more than `percent` slower even after the noise is subtracted.
    pub fn is_slower_by(&self, percent: f64) -> bool {
        self.change_seconds - self.noise_seconds.unwrap_or(0.0) > self.before_seconds * percent / 100.0
    }
}
