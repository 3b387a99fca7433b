//! Coverage as an lcov tracefile, which `geninfo(1)` describes. A function's count goes to its first line.

use super::{Contents, Error, Format, Request, Writer};
use crate::printable;
use std::collections::BTreeMap;
use std::io::Write;

pub const FORMAT: Format = Format {
    name: "lcov",
    summary: "Which functions ran, for genhtml and coverage services",
    writer: Writer::Text(write),
    contents: Contents::Totals,
    own_options: &[],
};

fn write(request: &Request, output: &mut dyn Write) -> Result<(), Error> {
    let rows = taut_analysis::summary::coverage(request.recording);
    // The same inline function may lie in several binaries.
    let mut files = BTreeMap::<&str, BTreeMap<(u32, String), u64>>::new();
    for (row, (file, calls)) in rows
        .iter()
        .filter(|row| row.line > 0)
        .filter_map(|row| Some((row, row.file.as_deref().zip(row.calls)?)))
    {
        // A comma ends a name.
        let sum = files
            .entry(file)
            .or_default()
            .entry((row.line, printable(&row.name).replace(',', ";")))
            .or_default();
        *sum = sum.saturating_add(calls);
    }
    if files.is_empty() {
        return Err(if rows.is_empty() { Error::NoCoverage } else { Error::NoSourceLines });
    }
    for (file, functions) in files {
        writeln!(output, "TN:\nSF:{}", printable(file))?;
        let mut lines = BTreeMap::<u32, u64>::new();
        for ((line, name), &calls) in &functions {
            writeln!(output, "FN:{line},{name}\nFNDA:{calls},{name}")?;
            lines.entry(*line).and_modify(|sum| *sum = sum.saturating_add(calls)).or_insert(calls);
        }
        writeln!(
            output,
            "FNF:{}\nFNH:{}",
            functions.len(),
            functions.values().filter(|&&calls| calls > 0).count()
        )?;
        lines.iter().try_for_each(|(line, calls)| writeln!(output, "DA:{line},{calls}"))?;
        writeln!(
            output,
            "LF:{}\nLH:{}\nend_of_record",
            lines.len(),
            lines.values().filter(|&&calls| calls > 0).count()
        )?;
    }
    Ok(())
}
