//! Predictions: a sentence and a curve for each thing that could be faster.

use super::Printer;
use super::names::fit;
use super::units::{percent, time};
use taut_analysis::replay::{NOTABLE_RANGE, Opportunity, TimeKind, WhatIf};
use taut_analysis::sites::PYTHONS_IMPORTS;

const NAME_WIDTH: usize = 50;
const BAR_COLUMNS: f64 = 40.0;
/// A smaller gain, in percent, is below the precision of a replay.
const LEAST_GAIN: f64 = 1.0;

pub(super) fn quoted(name: &str) -> String {
    if name == PYTHONS_IMPORTS {
        return "Python's imports".into();
    }
    TimeKind::ALL
        .iter()
        .find(|kind| kind.name() == name)
        .map_or_else(|| format!("`{}`", fit(name, NAME_WIDTH)), |kind| kind.title().into())
}

fn range(low: f64, high: f64) -> Option<String> {
    (high - low > NOTABLE_RANGE).then(|| format!("{low:.0}% to {high:.0}%"))
}

pub fn advice(opportunity: &Opportunity) -> String {
    let Opportunity {
        name,
        kind,
        module,
        speedup,
        gain,
        saved_seconds,
        levels_off_at,
        next_limit,
        curve,
        ..
    } = opportunity;
    let subject = match (*kind, module) {
        ("gpu_kernel", _) => format!("the kernel {}", quoted(name)),
        ("program", _) => format!("the program {}", quoted(name)),
        (_, Some(file)) if file.ends_with(".py") && name != PYTHONS_IMPORTS => {
            format!("{} of {file}", quoted(name))
        }
        _ => quoted(name),
    };
    let most = curve.last().map_or(0.0, |point| point.gain);
    if opportunity.most < LEAST_GAIN {
        return format!(
            "Making {subject} faster gains nothing: the run is under 1% shorter even if it takes no time."
        );
    }
    let limit = next_limit
        .as_ref()
        .filter(|limit| *limit != name)
        .map(|limit| format!(", and {} then limits the run", quoted(limit)));
    let end = levels_off_at.map(|bend| {
        format!(" Past {bend:.0}% the gain levels off toward {most:.1}%{}.", limit.unwrap_or_default())
    });
    let range = range(opportunity.low, opportunity.high).map(|range| format!("; may be {range}"));
    format!(
        "Making {subject} {speedup}% faster gains {gain:.1}% ({}{}).{}",
        time(*saved_seconds),
        range.unwrap_or_default(),
        end.unwrap_or_default()
    )
}

pub fn prediction(out: &mut Printer, answer: &WhatIf) {
    let WhatIf { baseline_seconds: baseline, predicted_seconds, gain, .. } = answer;
    let limit = answer
        .limit
        .as_ref()
        .map(|limit| format!(" Most of what is left is {}.", quoted(limit)))
        .unwrap_or_default();
    let cores = answer
        .cores
        .map(|count| format!("On {count} {}, ", if count == 1 { "core" } else { "cores" }))
        .unwrap_or_default();
    let change = if *gain < 0.0 { format!("{:.1}% longer", -gain) } else { format!("a gain of {gain:.1}%") };
    let range =
        range(answer.low, answer.high).map(|range| format!(" (the gain may be {range})")).unwrap_or_default();
    out.paragraph(&format!(
        "{cores}{} would become {}, {change}{range}.{limit}",
        time(*baseline),
        time(*predicted_seconds)
    ));
}

pub fn what_if(out: &mut Printer, answer: &WhatIf, is_asked: bool) {
    let WhatIf { baseline_seconds: baseline, targets, .. } = answer;
    if is_asked {
        prediction(out, answer);
    } else if targets.is_empty() {
        out.line(&format!("Nothing with a name takes 1% of the critical path of {}. `taut report --critical-path` shows what does.", time(*baseline)));
    } else {
        out.line(&format!("The best ways to shorten {}:", time(*baseline)));
    }
    let most = targets.iter().flat_map(|target| &target.curve).map(|point| point.gain).fold(10.0, f64::max);
    for (place, target) in (1..).zip(targets) {
        out.gap();
        out.paragraph(&format!("{place:>2}. {}", advice(target)));
        for point in target
            .curve
            .iter()
            .skip(2)
            .step_by(2)
            .filter(|_| target.curve.iter().any(|point| point.gain >= LEAST_GAIN))
        {
            let bar = "#".repeat((BAR_COLUMNS * point.gain / most).round() as usize);
            out.line(&format!("    {:>3}% faster {:5.1}%  {bar}", point.speedup, point.gain));
        }
    }
    out.gap();
    if is_asked && range(answer.low, answer.high).is_some() && !answer.guesses.is_empty() {
        let questions = Vec::from_iter(answer.guesses.iter().map(|guess| guess.question()));
        out.paragraph(&format!("The recording does not show {}.", questions.join(", or ")));
    }
    let in_doubt = targets.iter().find(|target| range(target.low, target.high).is_some());
    match in_doubt {
        Some(target)
            if target.kind == "sampled"
                && target.module.as_ref().is_none_or(|module| !module.ends_with(".py")) =>
        {
            let pattern = Vec::from_iter(target.name.split('*').map(regex::escape)).join(".*");
            let pattern = taut_recording::command_line([pattern.as_bytes()].into_iter());
            out.line(&format!("To measure it, if it is native code: taut causal --end-to-end --function {pattern} -- COMMAND"));
        }
        Some(_) => out.line(
            "To settle a range, make a part of the change, record again, and compare with `taut diff`.",
        ),
        None => {}
    }
    out.paragraph(&format!(
        "{}Gains are of the program alone on its cores, which takes about {} less than the recorded run.",
        if targets.is_empty() { "" } else { "50% faster means half the time. " },
        percent(answer.overhead_seconds, *baseline)
    ));
    answer.cautions.iter().for_each(|caution| out.line(&format!("caution: {caution}")));
}
