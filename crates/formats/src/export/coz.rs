//! Causal experiments, in the format of Coz's profiles.

use super::{Contents, Error, Format, Request, Writer};
use crate::printable;
use std::io::Write;
use taut_recording::Visits;

pub const FORMAT: Format = Format {
    name: "coz",
    summary: "Causal experiments, for Coz's viewer",
    writer: Writer::Text(write),
    contents: Contents::Totals,
    own_options: &[],
};

const COZ_SAMPLE_NS: u64 = 1_000_000;

/// A Coz experiment has one duration, and Taut's has one for each progress point. So each point is written as an
/// experiment of its own.
fn write(request: &Request, output: &mut dyn Write) -> Result<(), Error> {
    let experiments = request.recording.experiments();
    if experiments.is_empty() {
        return Err(Error::NoExperiments);
    }
    writeln!(output, "startup\ttime={}", request.recording.parts[0].catalog.run.start.realtime)?;
    for (index, experiment) in experiments.iter().enumerate() {
        // Coz compares experiments only within a target, so a baseline with no target takes that of the next
        // experiment.
        let Some(target) =
            experiments[index..].iter().map(|later| &later.target).find(|target| !target.is_empty())
        else {
            break;
        };
        let (target, speedup, hits) = (
            printable(target),
            f64::from(experiment.speedup_percent) / 100.0,
            experiment.checks.target_ns / COZ_SAMPLE_NS,
        );
        for Visits { point, is_latency, count, ns } in &experiment.progress {
            writeln!(
                output,
                "experiment\tselected={target}\tspeedup={speedup:.2}\tduration={ns}\tselected-samples={hits}"
            )?;
            match (printable(point), is_latency) {
                // Coz's readers expect a whole number of requests in flight, and divide it by the rate of arrivals.
                (name, true) => writeln!(
                    output,
                    "latency-point\tname={name}\tarrivals={count}\tdepartures={count}\tdifference=1"
                )?,
                (name, false) => writeln!(output, "throughput-point\tname={name}\tdelta={count}")?,
            }
        }
    }
    Ok(writeln!(output, "runtime\ttime={}", request.recording.end())?)
}
