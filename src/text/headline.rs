//! The top of the page, in the words of the text report.

use super::findings::{about_steps, afterword, remedy, shortened, title};
use super::{Printer, ranks, waiting_threads};
use serde::Serialize;
use std::collections::BTreeSet;
use taut_analysis::Summary;
use taut_analysis::findings::Finding;
use taut_analysis::replay::GainPoint;

const WAITING_STACKS: usize = 20;

#[derive(Serialize)]
pub struct Headline {
    /// In the order of the summary's.
    findings: Vec<WordedFinding>,
    remarks: Vec<String>,
    /// Laid out as for a terminal, and empty unless the job hangs or has ranks.
    waiting_threads: String,
    ranks: String,
}

#[derive(Serialize)]
struct WordedFinding {
    title: String,
    waits: Vec<String>,
    evidence: String,
    remedy: String,
    curve: Vec<GainPoint>,
}

fn printed(print: impl FnOnce(&mut Printer)) -> String {
    let mut out = Printer::plain();
    print(&mut out);
    out.finish().trim_matches('\n').into()
}

fn missing(summary: &Summary) -> Option<&'static str> {
    Some(match () {
        _ if summary.summary_only => {
            "This recording has only totals, so it has no findings, stacks or events. Record without --summary-only for those."
        }
        _ if summary.threads.is_empty() && !summary.causal.is_empty() => {
            "The imported file has only the results of experiments. It has no wall time, timeline or stacks."
        }
        _ if !summary.causal.is_empty() => {
            "The experiments paused the program, so the times below are longer than those of a plain run."
        }
        _ => return None,
    })
}

impl Headline {
    pub fn of(summary: &Summary) -> Self {
        let worded = |finding: &Finding| WordedFinding {
            title: title(finding),
            waits: finding.waits.iter().map(|wait| shortened(wait)).collect(),
            evidence: shortened(&finding.evidence),
            remedy: remedy(finding),
            curve: finding.curve.clone(),
        };
        let experiment = summary
            .causal
            .first()
            .map(|curve| format!("{}.", shortened(&curve.finding).trim_end_matches('.')));
        let cautions = BTreeSet::from_iter(summary.causal.iter().flat_map(|curve| &curve.cautions));
        // A finding follows the waiting to its root, which these remarks do not.
        let names_rank = summary.diagnosis.findings.iter().any(|finding| !finding.ranks.is_empty());
        let remarks = experiment
            .into_iter()
            .chain(cautions.into_iter().map(|caution| format!("Caution: {caution}")))
            .chain(about_steps(&summary.diagnosis))
            .chain(summary.job.iter().filter(|_| !names_rank).flat_map(ranks::remarks))
            .chain(super::unified_memory::bouncing(&summary.unified_memory))
            .chain(afterword(&summary.diagnosis))
            .chain(missing(summary).map(Into::into));
        Self {
            findings: summary.diagnosis.findings.iter().map(worded).collect(),
            remarks: remarks.collect(),
            waiting_threads: printed(|out| {
                waiting_threads::may_hang(summary)
                    .then(|| waiting_threads::stacks(out, summary, WAITING_STACKS, true));
            }),
            ranks: printed(|out| summary.job.iter().for_each(|job| ranks::job_overview(out, job, false))),
        }
    }
}
