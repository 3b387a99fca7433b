//! What changed between two recordings, and whether chance could explain it.

use crate::{Measure, Summary};
use serde::Serialize;
use std::collections::BTreeMap;

/// Chance alone carries one row in a thousand past this many standard errors.
const SURE: f64 = 3.3;
/// About how often the stack of a blocked thread is caught.
const BLOCKED_PERIOD_SECONDS: f64 = 0.01;
/// What takes less of the run on both sides cannot fail a job, unless it is asked for by name.
const NOTABLE_SHARE: f64 = 0.01;

#[derive(Serialize)]
pub struct Comparison {
    pub version: u32,
    /// The largest sure change first, and those within the noise last.
    pub changes: Vec<Change>,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
pub struct Change {
    pub name: String,
    /// `run`, `sampled`, `blocked`, or the category of a span.
    pub kind: &'static str,
    pub before_seconds: f64,
    pub after_seconds: f64,
    pub change_seconds: f64,
    /// How far chance could move the change. None if there is only one measurement on each side.
    pub noise_seconds: Option<f64>,
    /// Of a span.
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
struct Measured {
    seconds: f64,
    variance: f64,
    count: Option<u64>,
    /// Of the run's wall time, or for a function of its CPU time.
    share: f64,
}

fn measure(summary: &Summary, with_callees: bool) -> BTreeMap<(&'static str, String), Measured> {
    let (mut all, cpu) = (BTreeMap::<_, Measured>::new(), summary.tree.sum(Measure::CPU) / 1e9);
    all.insert(
        ("run", "wall time".into()),
        Measured { seconds: summary.wall_seconds, share: 1.0, ..Measured::default() },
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
    for row in &summary.spans {
        let variance = (row.count - row.untimed) as f64 * row.deviation_seconds.powi(2);
        let share = row.total_seconds / summary.wall_seconds;
        all.insert(
            (row.category, row.name.clone()),
            Measured { seconds: row.total_seconds, variance, count: Some(row.count), share },
        );
    }
    all
}

/// It grows when the thread that waits gets faster.
fn is_wait(kind: &str, name: &str) -> bool {
    ["blocked", "thread", "mpi", "gpu_api"].contains(&kind)
        || kind == "openmp" && (name.contains("barrier") || name.contains("taskwait"))
}

impl Comparison {
    /// Why the two cannot show that nothing got slower, with its remedy.
    pub fn obstacle(before: &Summary, after: &Summary) -> Option<String> {
        // With `--ranks`, a recording is complete without the others.
        let lacks_rank_of = |own: &Summary, other: &Summary| {
            let missing = own.job.iter().flat_map(|job| &job.missing_ranks);
            let ranks = || other.job.iter().flat_map(|job| &job.ranks);
            missing.into_iter().any(|&(first, last)| ranks().any(|row| (first..=last).contains(&row.rank)))
        };
        [("first", before, after), ("second", after, before)].into_iter().find_map(|(side, own, other)| {
            if !own.complete {
                Some(format!(
                    "the {side} recording is incomplete. Record every rank again, and let the program end"
                ))
            } else if has_failed(own) {
                Some(format!(
                    "the program failed in the {side} recording. Record a run that ends with status 0"
                ))
            } else {
                lacks_rank_of(own, other).then(|| {
                    format!("the {side} recording lacks a rank that the other has. Record the same ranks")
                })
            }
        })
    }

    pub fn of(before: &Summary, after: &Summary, with_callees: bool) -> Self {
        let sides = [before, after].map(|summary| measure(summary, with_callees));
        let keys = sides[0].keys().chain(sides[1].keys().filter(|key| !sides[0].contains_key(*key)));
        let change = |key @ &(kind, ref name): &(&'static str, String)| {
            let [before, after] = sides.each_ref().map(|side| side.get(key).copied().unwrap_or_default());
            let is_repeated =
                ["sampled", "blocked"].contains(&kind) || before.count.max(after.count) > Some(1);
            let noise_seconds = is_repeated.then(|| SURE * (before.variance + after.variance).sqrt());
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
        Self { version: 1, changes, warnings: warnings(before, after) }
    }
}

fn has_failed(summary: &Summary) -> bool {
    summary.exit_status != Some(0) && !summary.imported && !summary.detached
}

fn warnings(before: &Summary, after: &Summary) -> Vec<String> {
    let mut all = Vec::new();
    for (side, summary, other) in [("first", before, after), ("second", after, before)] {
        let extra = Vec::from_iter(
            summary.components.iter().filter(|name| !other.components.contains(name)).map(String::as_str),
        );
        all.extend(
            (!summary.complete)
                .then(|| format!("the {side} recording is incomplete, so its times are too short")),
        );
        all.extend(
            (summary.complete && has_failed(summary))
                .then(|| format!("the program failed in the {side} recording")),
        );
        all.extend(
            (summary.lost_events > 0)
                .then(|| format!("the {side} recording lost {} events", summary.lost_events)),
        );
        all.extend(
            (!extra.is_empty())
                .then(|| format!("only the {side} recording was made with {}", extra.join(", "))),
        );
        all.extend(summary.warnings.iter().map(|warning| format!("in the {side} recording, {warning}")));
    }
    all
}

impl Change {
    /// Even with the noise taken in its favour.
    pub fn is_slower_by(&self, percent: f64) -> bool {
        self.change_seconds - self.noise_seconds.unwrap_or(0.0) > self.before_seconds * percent / 100.0
    }
}
