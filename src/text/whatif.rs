//! Predictions: a sentence and a curve for each thing that could be faster.

use super::Printer;
use super::names::fit;
use super::units::{percent, time};
use taut_analysis::replay::{Opportunity, PYTHONS_IMPORTS, TimeKind, WhatIf};

const NAME_WIDTH: usize = 50;
const BAR_COLUMNS: f64 = 40.0;
/// A smaller gain, in percent, is below the precision of a replay.
const LEAST_GAIN: f64 = 0.05;

pub(super) fn quoted(name: &str) -> String {
    if name == PYTHONS_IMPORTS {
        return "Python's imports".into();
    }
    TimeKind::ALL
        .iter()
        .find(|kind| kind.name() == name)
        .map_or_else(|| format!("`{}`", fit(name, NAME_WIDTH)), |kind| kind.title().into())
}

pub fn advice(opportunity: &Opportunity) -> String {
    let Opportunity { name, kind, module, speedup, gain, saved_seconds, levels_off_at, next_limit, curve } =
        opportunity;
    let subject = match (*kind, module) {
        ("gpu_kernel", _) => format!("the kernel {}", quoted(name)),
        ("program", _) => format!("the program {}", quoted(name)),
        (_, Some(file)) if file.ends_with(".py") && name != PYTHONS_IMPORTS => {
            format!("{} of {file}", quoted(name))
        }
        _ => quoted(name),
    };
    let most = curve.last().map_or(0.0, |point| point.gain);
    if most < LEAST_GAIN {
        return format!("Making {subject} faster gains nothing: it is off the critical path.");
    }
    let limit = next_limit
        .as_ref()
        .filter(|limit| *limit != name)
        .map(|limit| format!(", and {} then limits the run", quoted(limit)));
    let end = levels_off_at.map(|bend| {
        format!(" Past {bend:.0}% the gain levels off toward {most:.1}%{}.", limit.unwrap_or_default())
    });
    format!(
        "Making {subject} {speedup}% faster gains {gain:.1}% ({}).{}",
        time(*saved_seconds),
        end.unwrap_or_default()
    )
}

pub fn what_if(out: &mut Printer, answer: &WhatIf, is_asked: bool) {
    let WhatIf { baseline_seconds: baseline, predicted_seconds, gain, targets, .. } = answer;
    if is_asked {
        let limit = answer
            .limit
            .as_ref()
            .map(|limit| format!(" Most of what is left is {}.", quoted(limit)))
            .unwrap_or_default();
        out.line(&format!(
            "{} would become {}, a gain of {gain:.1}%.{limit}",
            time(*baseline),
            time(*predicted_seconds)
        ));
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
    let afterwards = if is_asked {
        format!(", and {} afterwards", percent(answer.predicted_inferred_seconds, *predicted_seconds))
    } else {
        String::new()
    };
    out.line(&format!(
        "{} of the critical path rests on inferred dependencies{afterwards}.",
        percent(answer.inferred_seconds, *baseline)
    ));
    out.line(&format!(
        "50% faster means half the time. About {} of the run is Taut's own cost, which the gains leave out.",
        percent(answer.overhead_seconds, *baseline)
    ));
    out.line("The replay knows nothing of contention for cores, memory or the GPU, of spin locks, or of waits for threads that never had to block.");
    answer.cautions.iter().for_each(|caution| out.line(&format!("caution: {caution}")));
}
