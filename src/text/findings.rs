//! What stands out in a recording, in sentences.

use super::names::fit;
use super::units::{bytes, counted, percent, time};
use taut_analysis::{Measure, Summary};

const NAME_WIDTH: usize = 70;
/// Less than this share of its whole is not worth a sentence.
const NOTABLE: f64 = 0.1;

pub fn findings(summary: &Summary) -> Vec<String> {
    let all = [causal, job, gpu, kernel, migrations, function, blocked, crowded];
    let all = all.into_iter().flat_map(|observe: fn(&Summary) -> Option<String>| observe(summary));
    summary.critical_path.iter().flat_map(super::path_findings).chain(all).collect()
}

fn causal(summary: &Summary) -> Option<String> {
    let curve = summary.causal.first()?;
    Some(format!(
        "By experiment, {}.",
        curve.finding.replacen(&curve.target, &fit(&curve.target, NAME_WIDTH), 1)
    ))
}

fn job(summary: &Summary) -> Option<String> {
    let ranks = &summary.job.as_ref()?.ranks;
    let (waiting, wall) = ranks
        .iter()
        .fold((0.0, 0.0), |sums, rank| (sums.0 + rank.waiting_seconds, sums.1 + rank.wall_seconds));
    let late = ranks.iter().max_by(|a, b| a.caused_waiting_seconds.total_cmp(&b.caused_waiting_seconds))?;
    (waiting > NOTABLE / 2.0 * wall).then(|| {
        format!(
            "Ranks spend {} of their time waiting for a late partner, most often rank {}.",
            percent(waiting, wall),
            late.rank
        )
    })
}

fn gpu(summary: &Summary) -> Option<String> {
    let (busy, active) = summary
        .gpus
        .iter()
        .fold((0.0, 0.0), |sums, gpu| (sums.0 + gpu.busy_seconds, sums.1 + gpu.active_seconds));
    let subject = if summary.gpus.len() == 1 { "The GPU is" } else { "The GPUs are" };
    (active > 0.0).then(|| {
        format!(
            "{subject} idle for {} of the time between the first work and the last.",
            percent(active - busy, active)
        )
    })
}

fn kernel(summary: &Summary) -> Option<String> {
    let kernels = || summary.spans.iter().filter(|span| span.category == "gpu_kernel");
    let (longest, all) = (kernels().next()?, kernels().map(|span| span.total_seconds).sum());
    let bound = summary.gpu_counters.iter().find(|row| row.kernel == longest.name).and_then(|row| row.bound);
    let bound = bound.map(|bound| format!(", and is bound by {bound}")).unwrap_or_default();
    Some(format!(
        "The kernel `{}` takes {} of all kernels' time{bound}.",
        fit(&longest.name, NAME_WIDTH),
        percent(longest.total_seconds, all)
    ))
}

fn migrations(summary: &Summary) -> Option<String> {
    let bouncing = &summary.unified_memory.bouncing;
    let moved = bouncing.iter().map(|range| range.migrated_bytes as f64).sum();
    (moved > 0.0).then(|| {
        format!(
            "{} between host and device, moving {}.",
            counted(bouncing.len(), "range of memory bounces", "ranges of memory bounce"),
            bytes(moved)
        )
    })
}

fn function(summary: &Summary) -> Option<String> {
    let (hottest, all) = (
        summary.functions.first().filter(|row| row.self_seconds > 0.0)?,
        summary.tree.sum(Measure::CPU) / 1e9,
    );
    let name = fit(&hottest.function.name, NAME_WIDTH);
    Some(format!(
        "`{name}` takes the most CPU time: {}, or {} of it.",
        time(hottest.self_seconds),
        percent(hottest.self_seconds, all)
    ))
}

fn blocked(summary: &Summary) -> Option<String> {
    let wait = summary
        .waits
        .first()
        .filter(|_| summary.times.cpu_seconds < (1.0 - NOTABLE) * summary.wall_seconds)?;
    let caller = wait
        .caller
        .as_ref()
        .map(|caller| format!(", called by `{}`", fit(&caller.name, NAME_WIDTH)))
        .unwrap_or_default();
    Some(format!(
        "The run keeps less than one core busy. Its threads wait longest in `{}`{caller}.",
        fit(&wait.call, NAME_WIDTH)
    ))
}

fn crowded(summary: &Summary) -> Option<String> {
    let waited = summary.times.runnable_seconds;
    (waited > 2.0 * NOTABLE * summary.times.cpu_seconds)
        .then(|| format!("Threads were ready and had no core for {} in all.", time(waited)))
}
