//! The lines around every report: what ran, the totals, and how far the figures can be trusted.

use super::Printer;
use super::names::cut_middle;
use super::units::{count, counted, percent, quantity, time};
use std::collections::BTreeSet;
use std::path::Path;
use taut_analysis::summary::{GpuRow, Summary};

/// Each of a thousand ranks can have a warning of its own.
const SHOWN_WARNINGS: usize = 40;
const WARNINGS_ON_FIRST_SCREEN: usize = 6;

fn ending(summary: &Summary) -> String {
    match (summary.exit_status, summary.exit_signal) {
        _ if summary.imported => "imported".into(),
        _ if summary.detached => "part of its run".into(),
        (Some(status), _) => format!("exit status {status}"),
        (_, Some(signal)) => format!("killed by signal {signal}"),
        _ => "its end is not recorded".into(),
    }
}

pub fn totals(summary: &Summary) -> String {
    let (wall, times) = (summary.wall_seconds, summary.times);
    let wall = match summary.recorded_stretches.len() {
        0 => time(wall),
        stretches => format!(
            "{}, of which {} was recorded, in {stretches} {}",
            time(wall),
            time(summary.recorded_seconds),
            if stretches == 1 { "stretch" } else { "stretches" }
        ),
    };
    if summary.processes.is_empty() || summary.imported {
        return format!("wall {wall}");
    }
    let cores = times.cpu_seconds / summary.recorded_seconds.max(1e-9);
    let [cpu, blocked, runnable] =
        [times.cpu_seconds, times.blocked_seconds - summary.idle_seconds, times.runnable_seconds].map(time);
    let scope = if summary.recorded_stretches.is_empty() { "," } else { ". All totals are of that time:" };
    format!(
        "wall {wall}{scope} CPU {cpu} ({cores:.1} cores), blocked {blocked}, waiting for a CPU {runnable}"
    )
}

fn gpu_totals(gpu: &GpuRow) -> String {
    let (busy, share) =
        (time(gpu.busy_seconds), percent(gpu.busy_seconds, gpu.busy_seconds + gpu.idle_seconds));
    let (idle, gaps) = (time(gpu.idle_seconds), time(gpu.active_seconds - gpu.busy_seconds));
    let overlap = gpu
        .overlap_percent
        .map(|share| format!("; kernels overlap {share:.0}% of its communication"))
        .unwrap_or_default();
    format!(
        "{}: busy {busy} ({share}), idle {idle}, of which {gaps} between its first and last work{overlap}",
        gpu.name
    )
}

pub fn gpus(out: &mut Printer, summary: &Summary) {
    summary.gpus.iter().for_each(|gpu| out.line(&gpu_totals(gpu)));
    let used: Vec<_> =
        summary.energy.iter().filter(|row| summary.gpus.iter().any(|gpu| gpu.uuid == row.uuid)).collect();
    if let Some(seconds) = used.iter().map(|row| row.seconds).reduce(f64::max) {
        let joules: f64 = used.iter().map(|row| row.joules).sum();
        let whose =
            if used.len() == 1 { "the whole device".into() } else { format!("{} whole devices", used.len()) };
        out.line(&format!(
            "energy of {whose}: {} over {}, or {}",
            quantity(joules, "J"),
            time(seconds),
            quantity(joules / seconds, "W")
        ));
    }
    super::unified_memory::totals(&summary.unified_memory).inspect(|line| out.line(line));
}

pub fn header(out: &mut Printer, summary: &Summary, path: &Path) {
    out.line(&format!("{}: {}", path.display(), cut_middle(&summary.command, out.width * 2 / 3)));
    let (processes, threads) = (summary.processes.len(), summary.threads.len());
    let state = if summary.complete { "" } else { ", INCOMPLETE" };
    let [processes, threads] =
        [counted(processes, "process", "processes"), counted(threads, "thread", "threads")];
    let ranks = summary.job.as_ref().map(|job| {
        let hosts = BTreeSet::from_iter(job.ranks.iter().map(|rank| &rank.host)).len();
        format!("{} on {}, ", counted(job.ranks.len(), "rank", "ranks"), counted(hosts, "host", "hosts"))
    });
    out.line(&format!("{}{processes}, {threads}, {}{state}", ranks.unwrap_or_default(), ending(summary)));
    out.line(&totals(summary));
    gpus(out, summary);
    super::memory::totals(out, summary);
}

pub fn footer(out: &mut Printer, summary: &Summary, is_first_screen: bool) {
    out.gap();
    if summary.idle_seconds >= summary.wall_seconds / 2.0 {
        out.line(&format!(
            "The blocked time leaves out idle pools, shells and launchers, {} over all their threads.",
            time(summary.idle_seconds)
        ));
    }
    let stacks = &summary.stacks;
    let loss = if summary.lost_events == 0 && summary.complete && !summary.imported {
        " No event was lost."
    } else {
        ""
    };
    // Rounded down, so that 100% means all.
    if let Some(thousandths) = (stacks.reach_root * 1000).checked_div(stacks.samples) {
        let whole = percent(thousandths as f64, 1000.0);
        let inferred = match stacks.inferred {
            0 => String::new(),
            inferred => {
                format!(" ({} with inferred frames)", percent(inferred as f64, stacks.samples as f64))
            }
        };
        out.line(&format!(
            "{}; {whole} reach their root{inferred}.{loss}",
            counted(stacks.samples as usize, "sample", "samples")
        ));
    } else {
        out.line(&format!("No samples: {}.{loss}", why_no_samples(summary)));
    }
    super::ranks::clock_errors(out, summary);
    some_caveats(out, summary, if is_first_screen { WARNINGS_ON_FIRST_SCREEN } else { SHOWN_WARNINGS });
    if is_first_screen {
        out.line("For every table add -n 10; for more, --tree, --lines, --threads or --critical-path.");
    }
}

fn why_no_samples(summary: &Summary) -> &'static str {
    if summary.summary_only {
        "only totals were kept"
    } else if summary.imported {
        "the imported files have none"
    } else if !summary.components.iter().any(|name| name == "sampling") {
        "the component `sampling` was disabled"
    } else if summary.times.cpu_seconds < 0.05 {
        "there was almost no CPU time to sample"
    } else {
        "none fell in this CPU time, or no sampler could reach the program"
    }
}

pub fn caveats(out: &mut Printer, summary: &Summary) {
    some_caveats(out, summary, SHOWN_WARNINGS);
}

fn some_caveats(out: &mut Printer, summary: &Summary, warnings: usize) {
    summary.losses.iter().for_each(|loss| out.line(&format!("lost: {} {}", count(loss.count), loss.cause)));
    summary.warnings.iter().take(warnings).for_each(|warning| out.line(&format!("warning: {warning}")));
    if let Some(more @ 1..) = summary.warnings.len().checked_sub(warnings) {
        out.line(&format!("  … {} more warnings; --json has all", count(more as u64)));
    }
    super::spans::distortions(out, summary);
    if let Some(waited) = summary.overhead.as_ref().map(|overhead| overhead.ring_wait_seconds)
        && waited > 0.02 * summary.wall_seconds
    {
        out.line(&format!(
            "warning: threads waited {} for Taut to take their events. Trace fewer calls, or if they come in bursts, raise agent.ring-kib",
            time(waited)
        ));
    }
}
