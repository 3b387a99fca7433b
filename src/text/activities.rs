//! The first screen's own tables: time by its meaning, a pipeline's stages, and a job's efficiencies.

use super::findings::place;
use super::units::{percent, time};
use super::{Printer, Table};
use taut_analysis::findings::{Diagnosis, Efficiencies};
use taut_analysis::summary::{ActivityRow, Summary};

/// Of the CPU time, and of the wall time.
const NOTABLE_CPU_SHARE: f64 = 0.01;
const NOTABLE_WAIT_SHARE: f64 = 0.05;

fn location(row: &ActivityRow) -> String {
    match (&row.caller, place(row.file.as_deref(), row.line)) {
        (Some(caller), Some(place)) => format!("{caller} ({place})"),
        (caller, place) => caller.clone().or(place).unwrap_or_default(),
    }
}

fn table(out: &mut Printer, [first, name]: [&str; 2], shown: Vec<&ActivityRow>, whole_seconds: f64) {
    let has_places = shown.iter().any(|row| !location(row).is_empty());
    let table = Table::new([first, "Share", name].into_iter().chain(has_places.then_some("<In")));
    out.top(table, shown, usize::MAX, |row| {
        [time(row.seconds), percent(row.seconds, whole_seconds), row.name.clone()]
            .into_iter()
            .chain(has_places.then(|| location(row)))
            .collect()
    });
}

pub fn cpu(out: &mut Printer, summary: &Summary, rows: usize) {
    let whole: f64 = summary.cpu_activities.iter().map(|row| row.seconds).sum();
    let notable = summary
        .cpu_activities
        .iter()
        .filter(|row| row.seconds >= NOTABLE_CPU_SHARE * whole && row.seconds > 0.0);
    table(out, ["CPU", "<Function or activity"], notable.take(rows).collect(), whole);
}

pub fn blocked(out: &mut Printer, summary: &Summary, rows: usize) {
    let is_notable = |seconds: f64| seconds >= NOTABLE_WAIT_SHARE * summary.wall_seconds;
    let notable = summary.blocked_activities.iter().filter(|row| is_notable(row.seconds));
    table(
        out,
        ["Blocked", "<Waiting for"],
        notable.take(rows).collect(),
        summary.times.blocked_seconds - summary.idle_seconds,
    );
}

pub fn stages(out: &mut Printer, diagnosis: &Diagnosis, rows: usize) {
    out.top(
        Table::new(["Busy", "Starved", "Held up", "<Stage of the pipeline"]),
        Vec::from_iter(&diagnosis.stages),
        rows,
        |stage| {
            let times = [stage.busy_seconds, stage.starved_seconds, stage.held_up_seconds].map(time);
            times.into_iter().chain([stage.command.clone()]).collect()
        },
    );
}

pub fn efficiencies(out: &mut Printer, diagnosis: &Diagnosis) {
    if let Some(Efficiencies { load_balance, serialisation, transfer }) = diagnosis.efficiencies {
        let [balance, serialisation, transfer] =
            [load_balance, serialisation, transfer].map(|share| percent(share, 1.0));
        out.line(&format!(
            "Efficiency: load balance {balance}, serialisation {serialisation}, transfer {transfer}."
        ));
    }
}
