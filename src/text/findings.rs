//! The findings of a summary, as sentences.

use super::critical_path::path_findings;
use super::names::fit;
use super::units::{bytes, counted, percent, time};
use taut_analysis::Summary;
use taut_analysis::findings::{self, Finding};

const NAME_WIDTH: usize = 70;

pub fn findings(summary: &Summary) -> Vec<String> {
    let of_path = summary.critical_path.iter().flat_map(path_findings);
    of_path.chain(findings::findings(summary).map(sentence)).collect()
}

fn sentence(finding: Finding) -> String {
    let short = |name: &str| fit(name, NAME_WIDTH);
    match finding {
        Finding::BestExperiment(curve) => {
            format!("By experiment, {}.", curve.finding.replacen(&curve.target, &short(&curve.target), 1))
        }
        Finding::LatePartner { rank, waiting_seconds, wall_seconds } => format!(
            "Ranks spend {} of their time waiting for a late partner, most often rank {rank}.",
            percent(waiting_seconds, wall_seconds)
        ),
        Finding::IdleGpus { gpus, idle_seconds, active_seconds } => format!(
            "{} idle for {} of the time between the first work and the last.",
            if gpus == 1 { "The GPU is" } else { "The GPUs are" },
            percent(idle_seconds, active_seconds)
        ),
        Finding::LongestKernel { kernel, all_kernels_seconds, bound } => format!(
            "The kernel `{}` takes {} of all kernels' time{}.",
            short(&kernel.name),
            percent(kernel.total_seconds, all_kernels_seconds),
            bound.map(|bound| format!(", and is bound by {bound}")).unwrap_or_default()
        ),
        Finding::BouncingMemory { ranges, migrated_bytes } => format!(
            "{} between host and device, moving {}.",
            counted(ranges, "range of memory bounces", "ranges of memory bounce"),
            bytes(migrated_bytes)
        ),
        Finding::HottestFunction { function: row, cpu_seconds } => format!(
            "`{}` takes the most CPU time: {}, or {} of it.",
            short(&row.function.name),
            time(row.self_seconds),
            percent(row.self_seconds, cpu_seconds)
        ),
        Finding::MostlyBlocked(wait) => {
            let caller = wait.caller.as_ref().map(|caller| format!(", called by `{}`", short(&caller.name)));
            format!(
                "The run keeps less than one core busy. Its threads wait longest in `{}`{}.",
                short(&wait.call),
                caller.unwrap_or_default()
            )
        }
        Finding::TooFewCpus { runnable_seconds } => {
            format!("Threads were ready and had no core for {} in all.", time(runnable_seconds))
        }
    }
}
