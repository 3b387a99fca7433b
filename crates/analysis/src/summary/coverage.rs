//! Which functions ran, and how often.

use serde::Serialize;
use std::collections::BTreeMap;
use taut_recording::Recording;

#[derive(Debug, Serialize)]
pub struct CoverageRow {
    pub name: String,
    pub module: String,
    /// Where the function starts, if the binary has debug information.
    pub file: Option<String>,
    pub line: u32,
    /// `None` if the calls could not be counted, and then `unknown` says why.
    pub calls: Option<u64>,
    pub unknown: Option<String>,
}

/// The rows are sorted by module and name. The copies that a compiler makes of a function share one row.
pub fn coverage(recording: &Recording) -> Vec<CoverageRow> {
    let mut functions = BTreeMap::<_, (u32, Result<u64, &str>)>::new();
    for catalog in recording.parts.iter().map(|part| &part.catalog) {
        for (&location, calls) in &catalog.coverage {
            let (location, calls) = (&catalog[location], calls.as_ref().copied().map_err(String::as_str));
            let (frame, module) =
                (location.frames[0], location.module.map_or("", |module| catalog[module].file_name()));
            let (line, sum) = functions
                .entry((module, &catalog[frame.function], frame.file.map(|file| &catalog[file])))
                .or_insert((frame.line, Ok(0)));
            (*line, *sum) = (frame.line.min(*line), sum.and_then(|sum| Ok(sum.saturating_add(calls?))));
        }
    }
    let rows = functions.into_iter().map(|((module, name, file), (line, calls))| CoverageRow {
        name: name.into(),
        module: module.into(),
        file: file.map(Into::into),
        line,
        calls: calls.ok(),
        unknown: calls.err().map(Into::into),
    });
    rows.collect()
}
