//! `coverage.txt` and `coverage.json`.

use serde_json::{Value, json};
use std::collections::BTreeSet;
use taut_analysis::summary::{CoverageRow, coverage};
use taut_recording::Recording;

/// `root` is the root key of the JSON.
pub fn text_and_json(recording: &Recording, root: &str) -> (String, Value) {
    let mut rows = Vec::from_iter(coverage(recording).into_iter().filter(|row| row.calls.is_some()));
    rows.sort_by_key(|row| std::cmp::Reverse(row.calls));
    let source =
        |row: &CoverageRow| format!("{}:{}:{}", row.file.as_ref().unwrap_or(&row.module), row.line, row.name);
    let names = |only_run: bool| {
        let chosen = || rows.iter().filter(move |row| !only_run || row.calls > Some(0));
        (BTreeSet::from_iter(chosen().map(|row| &row.module)), Vec::from_iter(chosen().map(|row| &row.name)))
    };
    let ((modules_run, functions_run), (modules, functions)) = (names(true), names(false));
    let share = |part: usize, whole: usize| part as f64 / whole.max(1) as f64;
    let detail = |row: &CoverageRow| json!({"count": row.calls, "line": row.line, "module": row.module, "function": row.name, "source": source(row)});
    let json = json!({root: {"coverage": {
        "summary": {
            "count": functions_run.len(), "size": functions.len(), "total": share(functions_run.len(), functions.len()),
            "functions": share(functions_run.len(), functions.len()), "modules": share(modules_run.len(), modules.len()),
            "covered": {"modules": modules_run, "functions": functions_run}, "possible": {"modules": modules, "functions": functions},
        },
        "details": Vec::from_iter(rows.iter().map(detail)),
    }}});
    let line = |row: &CoverageRow| {
        format!("{:8}  {}\n", row.calls.unwrap_or(0), taut_formats::printable(&source(row)))
    };
    (rows.iter().map(line).collect(), json)
}
