//! The top of the first screen: the steps, and then each finding with its evidence, its remedy and its gain.

use super::Printer;
use super::names::fit;
use super::units::{count, counted, percent, time};
use taut_analysis::findings::{Diagnosis, Finding, Kind, Phase, Phases, Scope};
use taut_analysis::replay::NOTABLE_RANGE;
use taut_analysis::steps::{SlowSteps, Source, Steps};
use unicode_width::UnicodeWidthStr;

const NAME_WIDTH: usize = 48;
/// In percent.
const NOTABLE_OVERHEAD: f64 = 5.0;

/// Fits each name between backticks.
pub fn shortened(text: &str) -> String {
    let piece =
        |(place, piece): (usize, &str)| if place % 2 == 1 { fit(piece, NAME_WIDTH) } else { piece.into() };
    Vec::from_iter(text.split('`').enumerate().map(piece)).join("`")
}

pub fn place(file: Option<&str>, line: Option<u32>) -> Option<String> {
    Some(format!("{}:{}", file?.rsplit('/').next()?, line?))
}

pub fn title(finding: &Finding) -> String {
    let place = place(finding.file.as_deref(), finding.line).map(|place| format!(" ({place})"));
    format!("{}{}.", shortened(&finding.title).trim_end_matches('.'), place.unwrap_or_default())
}

pub fn remedy(finding: &Finding) -> String {
    let (Some(gain), Some(low), Some(high)) = (finding.gain, finding.low, finding.high) else {
        return format!("{}.", shortened(&finding.remedy));
    };
    let range =
        if high - low > NOTABLE_RANGE { format!(" ({low:.0}% to {high:.0}%)") } else { String::new() };
    let of = match finding.gain_of {
        Some(Scope::Requests) => "less work per request",
        Some(Scope::Steps) => "less time per step",
        _ => "less time in all",
    };
    let bound = if finding.kind == Kind::StartUp && range.is_empty() { "up to " } else { "" };
    format!("{}: {bound}{gain:.0}% {of}{range}.", shortened(&finding.remedy))
}

fn steps_line(steps: &Steps, diagnosis: &Diagnosis) -> String {
    let start_up =
        diagnosis.start_up.as_ref().filter(|start_up| start_up.seconds >= 0.05 * steps.to_seconds).map(
            |start_up| {
                let parts = [
                    ("imports", start_up.imports_seconds),
                    ("loading", start_up.loading_seconds),
                    ("compiling", start_up.compiling_seconds),
                ];
                let largest = parts
                    .into_iter()
                    .max_by(|a, b| a.1.total_cmp(&b.1))
                    .filter(|&(_, seconds)| seconds >= start_up.seconds / 5.0);
                let part =
                    largest.map(|(name, seconds)| format!(" ({name} {})", time(seconds))).unwrap_or_default();
                format!("Start-up {}{part}, then ", time(start_up.seconds))
            },
        );
    let (count, median) = (count(steps.count), time(steps.median_seconds));
    match steps.counted_by {
        Source::Requests => format!("{count} requests of {median}. The time between them is left out."),
        source => {
            let scope = if diagnosis.scope != Some(Scope::Run) { "" } else { ", in a part of the run" };
            format!(
                "{}{count} steps of {median}{scope}, counted by {}.",
                start_up.unwrap_or_default(),
                source.name()
            )
        }
    }
}

fn slow_line(slow: &SlowSteps, steps: &Steps) -> String {
    let numbers = Vec::from_iter(slow.slowest.iter().map(u64::to_string)).join(", ");
    let difference =
        slow.difference.as_ref().map(|what| format!(", mostly in {}", shortened(what))).unwrap_or_default();
    format!(
        "{} slow ({numbers}{}), up to {}. That adds {}{difference}.",
        counted(slow.count as usize, "step was", "steps were"),
        if slow.count as usize > slow.slowest.len() { ", …" } else { "" },
        time(slow.slowest_seconds),
        percent(slow.extra_seconds, steps.to_seconds - steps.from_seconds)
    )
}

fn phases_line(phases: &Phases) -> String {
    let shares = |seconds: fn(&Phase) -> f64| {
        let whole: f64 = phases.times.iter().map(seconds).sum();
        let notable = phases.times.iter().filter(|phase| seconds(phase) >= 0.005 * whole);
        let each = Vec::from_iter(
            notable.map(|phase| format!("{} {:.0}%", phase.name, 100.0 * seconds(phase) / whole)),
        );
        (whole > 0.0).then(|| each.join(", "))
    };
    let (host, whose) = (
        shares(|phase| phase.host_seconds).unwrap_or_default(),
        phases.rank.map(|rank| format!(" of rank {rank}")).unwrap_or_default(),
    );
    let times = match shares(|phase| phase.gpu_seconds) {
        Some(gpu) => format!("A step{whose} on the host: {host}. On the GPU: {gpu}."),
        None => format!("A step{whose}: {host}."),
    };
    times
        + &phases
            .overlap_percent
            .map(|share| format!(" Work overlaps {share:.0}% of the communication."))
            .unwrap_or_default()
}

/// The steps, their phases, and the slow ones among them.
pub fn about_steps(diagnosis: &Diagnosis) -> Vec<String> {
    let of = |steps: &Steps| {
        [steps_line(steps, diagnosis)]
            .into_iter()
            .chain(diagnosis.phases.as_ref().map(phases_line))
            .chain(steps.slow.as_ref().map(|slow| slow_line(slow, steps)))
    };
    let server = (diagnosis.scope == Some(Scope::Requests) && diagnosis.steps.is_none())
        .then(|| "This is a server. The time in which it waits for requests is left out.".into());
    let idle = diagnosis.is_idle_server.then(|| "This is a server, and no request came to it.".into());
    diagnosis.steps.iter().flat_map(of).chain(server).chain(idle).collect()
}

fn overhead(diagnosis: &Diagnosis) -> Option<String> {
    let percent = diagnosis.overhead_percent.filter(|&percent| percent > NOTABLE_OVERHEAD)?;
    let gains =
        if diagnosis.findings.is_empty() { "" } else { " The gains are of the program without Taut." };
    Some(format!("Taut itself took {percent:.0}% of the time or more.{gains}"))
}

pub fn afterword(diagnosis: &Diagnosis) -> impl Iterator<Item = String> {
    let nothing =
        (diagnosis.scope.is_some() && diagnosis.findings.is_empty()).then(|| "Nothing stands out.".into());
    let cautions = diagnosis.cautions.iter().map(|caution| format!("Caution: {caution}."));
    nothing.into_iter().chain(overhead(diagnosis)).chain(cautions)
}

/// At most `limit` of them. `with_evidence` is false for the closing lines of a recording.
pub fn findings(out: &mut Printer, diagnosis: &Diagnosis, limit: usize, with_evidence: bool) {
    about_steps(diagnosis).iter().for_each(|line| out.paragraph(line));
    for (number, finding) in (1..).zip(diagnosis.findings.iter().take(limit)) {
        if with_evidence {
            out.gap();
        }
        let head = format!("{number}. {}", shortened(&finding.title));
        match place(finding.file.as_deref(), finding.line) {
            Some(place) if head.width() + place.width() + 2 <= out.text_width().min(100) => {
                out.line(&format!(
                    "{head}{}{place}",
                    " ".repeat(out.text_width().min(100) - head.width() - place.width())
                ))
            }
            _ => out.indented("", &format!("{number}. {}", title(finding))),
        }
        finding.waits.iter().for_each(|wait| out.indented("   - ", &shortened(wait)));
        if with_evidence {
            out.indented("   ", &shortened(&finding.evidence));
        }
        out.indented("   ", &remedy(finding));
    }
    if with_evidence {
        out.gap();
        afterword(diagnosis).for_each(|line| out.paragraph(&line));
    }
}
