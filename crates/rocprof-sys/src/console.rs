//! Small helpers for what the stand-in prints.

use std::io::{self, Write};

pub fn print(text: &str) -> anyhow::Result<()> {
    Ok(io::stdout().write_all(text.as_bytes())?)
}

/// A mistake in the flags or settings, for which Taut ends with status 2.
pub fn usage(text: impl Into<String>) -> anyhow::Error {
    taut_collector::Error::Usage(text.into()).into()
}

/// The number of characters in the widest cell of each column. The first row holds the headings.
pub fn column_widths(rows: &[Vec<String>]) -> Vec<usize> {
    let widest = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    (0..rows[0].len()).map(widest).collect()
}
