//! `taut query`

use super::progress::Meter;
use crate::text::{Printer, Table};
use serde_json::Value;
use std::collections::HashSet;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::PathBuf;
use taut_formats::export::{self, Error, Request, TABLES};

/// A table is laid out in memory, so it shows at most this many rows.
const TABLE_ROWS: usize = 10_000;

#[derive(clap::Args)]
#[command(override_usage = "taut query [OPTIONS] [REC] <SQL>", after_help = schema())]
pub struct Arguments {
    /// The recording [default: the newest *.rec in this folder]
    #[arg(value_name = "REC")]
    recording: Option<PathBuf>,
    /// One SELECT in SQLite's dialect, or - to read it from standard input
    #[arg(value_name = "SQL")]
    sql: Option<String>,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    /// Print a JSON list with an object for each row
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    cut: super::options::cut::Arguments,
}

fn schema() -> String {
    let lines = TABLES.iter().map(|table| {
        format!(
            "\n  {:14}rank{}",
            table.name,
            String::from_iter(table.columns.iter().map(|(name, _)| format!(", {name}")))
        )
    });
    let example = "taut query job.rec 'SELECT name, count(*), sum(duration_ns) / 1e9 AS s FROM spans GROUP BY name ORDER BY s DESC'";
    format!("Tables:{}\n\nExample:\n  {example}", String::from_iter(lines))
}

fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        number => number.to_string(),
    }
}

/// A spreadsheet would run text that starts like a formula.
fn escape_formula(text: &str) -> String {
    if text.starts_with(['=', '+', '-', '@', '\t', '\r']) { format!("'{text}") } else { text.into() }
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let (path, sql) = match (&arguments.recording, &arguments.sql) {
        (path, Some(sql)) => (path.as_deref(), sql.into()),
        (Some(only), None) if !only.is_dir() => (None, only.to_string_lossy()),
        _ => anyhow::bail!("give a query after the recording. `taut query --help` lists the tables"),
    };
    let (_, recording) = super::open(path)?;
    let sql: String = if sql == "-" { io::read_to_string(io::stdin())? } else { sql.into() };
    let meter = Meter::new("reading", recording.event_bytes());
    let progress = |bytes| meter.advance(bytes);
    let request = Request::new(&recording, arguments.cut.cut(&recording)?, &progress)?;
    let print = match arguments {
        Arguments { csv: true, .. } => as_csv,
        Arguments { json: true, .. } => as_json,
        _ => as_table,
    };
    let mut output = BufWriter::new(io::stdout().lock());
    match print(&request, sql.trim_start_matches('\u{feff}'), &meter, &mut output)
        .and_then(|()| Ok(output.flush()?))
    {
        Err(Error::Write(cause)) if cause.kind() == io::ErrorKind::BrokenPipe => Err(cause.into()),
        Err(Error::Write(cause)) => anyhow::bail!(
            "cannot hold or print the rows: {cause}. Cut the recording, or set TMPDIR to a folder with room"
        ),
        result => result.map_err(Into::into).and_then(|()| {
            let note = "some threads share their pid and tid, so a join on those counts rows twice. Join on utid or upid";
            let has_join = sql.to_ascii_lowercase().contains("join") && !sql.contains("utid") && !sql.contains("upid");
            let reused = (has_join && has_reused_ids(&recording)).then(|| note.to_owned());
            super::warn(&Vec::from_iter(request.caveats().into_iter().chain(reused)))
        }),
    }
}

fn has_reused_ids(recording: &taut_recording::Recording) -> bool {
    let (mut seen, catalogs) =
        (std::collections::HashSet::new(), recording.parts.iter().map(|part| &part.catalog));
    let mut ids = catalogs
        .flat_map(|catalog| catalog.threads.iter().map(|thread| (catalog[thread.process].pid, thread.tid)));
    ids.any(|ids| !seen.insert(ids))
}

fn as_csv(request: &Request, sql: &str, meter: &Meter, output: &mut dyn Write) -> Result<(), Error> {
    let (mut writer, is_terminal) = (csv::Writer::from_writer(output), io::stdout().is_terminal());
    let cell = |text: &str| {
        if is_terminal { escape_formula(&taut_formats::printable(text)) } else { escape_formula(text) }
    };
    export::query(request, sql, |columns, row| {
        let written = match row {
            None => {
                meter.clear();
                writer.write_record(columns.iter().map(|name| cell(name)))
            }
            Some(row) => {
                writer.write_record(row.iter().map(|value| value.as_str().map_or_else(|| plain(value), cell)))
            }
        };
        written.map_err(|error| match error.into_kind() {
            csv::ErrorKind::Io(cause) => cause,
            other => io::Error::other(format!("{other:?}")),
        })
    })?;
    Ok(writer.flush()?)
}

/// A repeated name gets `:1`, `:2` and so on, as in SQLite's subqueries.
fn distinct_keys(columns: &[String]) -> Vec<Value> {
    let mut used = HashSet::new();
    let distinct = |name: &String| {
        let numbered = (1..).map(|number| format!("{name}:{number}")).filter(|key| !columns.contains(key));
        std::iter::once(name.clone()).chain(numbered).find(|key| used.insert(key.clone())).into()
    };
    columns.iter().map(distinct).collect()
}

fn as_json(request: &Request, sql: &str, meter: &Meter, output: &mut dyn Write) -> Result<(), Error> {
    let (mut before, mut keys) = ("", Vec::new());
    export::query(request, sql, |columns, row| {
        let Some(row) = row else {
            meter.clear();
            keys = distinct_keys(columns);
            return write!(output, "[");
        };
        let members = keys.iter().zip(row).map(|(key, value)| format!("{key}: {value}"));
        write!(output, "{}\n{{{}}}", std::mem::replace(&mut before, ","), Vec::from_iter(members).join(", "))
    })?;
    Ok(writeln!(output, "\n]")?)
}

fn as_table(request: &Request, sql: &str, meter: &Meter, output: &mut dyn Write) -> Result<(), Error> {
    let (mut headings, mut rows, mut count) = (Vec::new(), Vec::new(), 0);
    export::query(request, sql, |columns, row| {
        match row {
            None => headings = columns.to_vec(),
            Some(row) => {
                count += 1;
                rows.extend((count <= TABLE_ROWS).then_some(row));
            }
        }
        Ok(())
    })?;
    meter.clear();
    let is_text = |column: usize| rows.iter().any(|row: &Vec<Value>| row[column].is_string());
    let mut table =
        Table::with_columns(headings.into_iter().enumerate().map(|(column, name)| (name, is_text(column))));
    // Twelve figures hide the noise of binary fractions.
    let rounded = |value: &Value| {
        value.as_f64().filter(|_| value.is_f64()).and_then(|real| format!("{real:.11e}").parse::<f64>().ok())
    };
    rows.iter().for_each(|row| {
        table.row(Vec::from_iter(
            row.iter().map(|value| rounded(value).map_or_else(|| plain(value), |real| real.to_string())),
        ))
    });
    let mut out = Printer::plain();
    out.table(table);
    match count {
        0 => out.line("no rows"),
        1..=TABLE_ROWS => {}
        _ => out.line(&format!("  … {} more rows; --csv and --json print all", count - TABLE_ROWS)),
    }
    Ok(output.write_all(out.finish().as_bytes())?)
}
