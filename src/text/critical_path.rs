//! The chain of work that sets the wall time.

use super::units::{percent, time};
use super::whatif::{advice, quoted};
use super::{Printer, Table};
use taut_analysis::replay::{CriticalPath, PathFunction};

const ROWS: usize = 10;
/// The least share of the wall time that is worth a sentence.
const NOTABLE_SHARE: f64 = 0.005;

fn while_gpu_idle(path: &CriticalPath) -> Vec<&PathFunction> {
    let mut rows = Vec::from_iter(path.functions.iter().filter(|row| row.gpu_idle_seconds > 0.0));
    rows.sort_by(|a, b| b.gpu_idle_seconds.total_cmp(&a.gpu_idle_seconds));
    rows
}

/// The best opportunities, and then how the path divides.
fn path_findings(path: &CriticalPath) -> Vec<String> {
    let share = |seconds| percent(seconds, path.wall_seconds);
    let parts = path.parts.iter().filter(|part| part.seconds >= NOTABLE_SHARE * path.wall_seconds);
    let parts =
        Vec::from_iter(parts.map(|part| format!("{} {}", share(part.seconds), part.title))).join(", ");
    let inferred = (path.inferred_seconds >= NOTABLE_SHARE * path.wall_seconds)
        .then(|| format!("; {} rests on inferred dependencies", share(path.inferred_seconds)));
    let idle = while_gpu_idle(path)
        .into_iter()
        .take(3)
        .filter(|row| row.gpu_idle_seconds >= NOTABLE_SHARE * path.wall_seconds);
    let idle = Vec::from_iter(
        idle.map(|row| format!("{} ({})", quoted(&row.function.name), time(row.gpu_idle_seconds))),
    );
    (path.opportunities.iter().map(advice))
        .chain([format!("The critical path is {parts}{}.", inferred.unwrap_or_default())])
        .chain(
            (!idle.is_empty()).then(|| format!("While the GPU sat idle, the host ran {}.", idle.join(", "))),
        )
        .chain(path.cautions.iter().map(|caution| format!("Caution: {caution}.")))
        .collect()
}

pub fn critical_path(out: &mut Printer, path: &CriticalPath, rows: Option<usize>) {
    out.gap();
    path_findings(path).iter().for_each(|finding| out.paragraph(finding));
    let (share, rows) = (|seconds| percent(seconds, path.wall_seconds), rows.unwrap_or(ROWS));
    out.top(Table::new(["On the path", "Share", "<Part"]), Vec::from_iter(&path.parts), usize::MAX, |part| {
        vec![time(part.seconds), share(part.seconds), part.title.into()]
    });
    out.top(
        Table::new(["Own, on the path", "With callees", "Total with callees", "<Function", "<Module"]),
        Vec::from_iter(&path.functions),
        rows,
        |row| {
            vec![
                time(row.own_path_seconds),
                time(row.path_seconds),
                time(row.total_seconds),
                row.function.name.clone(),
                row.function.module.clone(),
            ]
        },
    );
    let launches = path.spans.iter().any(|span| span.launched_path_seconds > 0.0);
    let headings = ["On the path", "Total"]
        .into_iter()
        .chain(launches.then_some("Launched, on the path"))
        .chain(["<Category", "<Span or kernel"]);
    out.top(Table::new(headings), Vec::from_iter(&path.spans), rows, |row| {
        let launched = launches.then(|| time(row.launched_path_seconds));
        [row.path_seconds, row.total_seconds]
            .map(time)
            .into_iter()
            .chain(launched)
            .chain([row.category.into(), row.name.clone()])
            .collect()
    });
    out.top(
        Table::new(["GPU idle", "Share", "<While the host ran", "<Module"]),
        while_gpu_idle(path),
        rows,
        |row| {
            vec![
                time(row.gpu_idle_seconds),
                share(row.gpu_idle_seconds),
                row.function.name.clone(),
                row.function.module.clone(),
            ]
        },
    );
}
