//! The lines that `taut record` prints when it ends.

use super::Printer;
use super::findings::findings;
use super::status::{gpus, totals};
use super::units::{bytes, count, counted};
use std::path::Path;
use taut_analysis::Summary;

pub const CLOSING_FINDINGS: usize = 2;

pub fn closing_lines(out: &mut Printer, summary: &Summary, path: &Path, is_diagnosed: bool) {
    out.line(&totals(summary));
    gpus(out, summary);
    findings(out, &summary.diagnosis, CLOSING_FINDINGS, false);
    let calls: u64 = summary
        .spans
        .iter()
        .filter(|span| ["function", "python"].contains(&span.category) && span.overhead_seconds.is_some())
        .map(|span| span.count)
        .sum();
    if calls > 0 {
        out.line(&format!(
            "traced {}; `taut report --calls` shows their tree",
            counted(calls as usize, "call", "calls")
        ));
    }
    if let Some(signal) = summary.exit_signal {
        out.line(&format!("the program was killed by signal {signal}"));
    }
    if !summary.coverage.is_empty() {
        let ran = summary.coverage.iter().filter(|function| function.calls > Some(0)).count() as u64;
        out.line(&format!(
            "{} of {} ran; `taut report --coverage` lists them",
            count(ran),
            counted(
                summary.coverage.iter().filter(|function| function.calls.is_some()).count(),
                "counted function",
                "counted functions"
            )
        ));
    }
    if let Some(heap) = &summary.memory.host {
        out.line(&format!(
            "the heap peaked at {}; `taut report --memory` shows its lines",
            bytes(heap.bytes.peak_bytes as f64)
        ));
    }
    let next = if is_diagnosed { "see more with" } else { "for the findings, run" };
    out.line(&format!("recorded; {next} `taut report {}`", path.display()));
}
