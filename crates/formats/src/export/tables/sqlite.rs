//! The tables in SQLite, as a file or for one query.
//!
//! `TABLE_rows` stores names as ids, and `TABLE` is a view that shows them as text.

use super::schema::{TABLES, Table, TableId, Type};
use super::{Cell, Names, Sink};
use crate::export::{Contents, Error, Format, Request, Writer};
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::types::{Null, ValueRef};
use rusqlite::{Connection, Statement};
use serde_json::Value;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

pub const FORMAT: Format = Format {
    name: "sqlite",
    summary: "The tables of `taut query`, as a database",
    writer: Writer::File(write),
    contents: Contents::Events { least_bytes: 24 },
    own_options: &[],
};

fn declare(table: &Table) -> String {
    let stored = table.columns.iter().map(|(name, kind)| match kind {
        Type::Integer | Type::Name => format!(", {name} INTEGER"),
        Type::Real => format!(", {name} REAL"),
        Type::Text => format!(", {name} TEXT"),
    });
    let shown = table.columns.iter().map(|(name, kind)| match kind {
        Type::Name => format!(", (SELECT text FROM names WHERE id = row.{name}) AS {name}"),
        _ => format!(", {name}"),
    });
    let (name, stored, shown) = (table.name, String::from_iter(stored), String::from_iter(shown));
    format!(
        "CREATE TABLE {name}_rows (rank INTEGER{stored});\nCREATE VIEW {name} AS SELECT rank{shown} FROM {name}_rows AS row;\n"
    )
}

/// With an empty path, SQLite makes a temporary file.
fn create(path: &Path) -> rusqlite::Result<Connection> {
    let (database, tables) = (Connection::open(path)?, String::from_iter(TABLES.iter().map(declare)));
    database.execute_batch(&format!(
        "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -32768;
         CREATE TABLE names (id INTEGER PRIMARY KEY, text TEXT); {tables}"
    ))?;
    Ok(database)
}

struct Inserts<'a, 'b> {
    by_table: Vec<Statement<'b>>,
    names: Names<'a>,
}

impl<'a> Sink<'a> for Inserts<'a, '_> {
    fn row(&mut self, table: TableId, rank: Option<u32>, cells: &[Cell<'a, '_>]) -> Result<(), Error> {
        let insert = &mut self.by_table[table as usize];
        insert.raw_bind_parameter(1, rank)?;
        for (index, cell) in (2..).zip(cells) {
            match *cell {
                Cell::Null => insert.raw_bind_parameter(index, Null),
                Cell::Integer(number) => insert.raw_bind_parameter(index, number),
                Cell::Real(number) => insert.raw_bind_parameter(index, number),
                Cell::Text(text) => insert.raw_bind_parameter(index, text),
                Cell::Name(name) => insert.raw_bind_parameter(index, self.names.number(name)),
            }?;
        }
        Ok(insert.raw_execute().map(drop)?)
    }
}

fn load(database: &Connection, request: &Request, wanted: [bool; TABLES.len()]) -> Result<(), Error> {
    let insert = |table: &Table| {
        database.prepare(&format!(
            "INSERT INTO {}_rows VALUES (?{})",
            table.name,
            ", ?".repeat(table.columns.len())
        ))
    };
    database.execute_batch("BEGIN")?;
    let mut inserts =
        Inserts { by_table: TABLES.iter().map(insert).collect::<Result<_, _>>()?, names: Names::default() };
    super::fill(request, wanted, &mut inserts)?;
    let mut insert_name = database.prepare("INSERT INTO names VALUES (?, ?)")?;
    (0u32..).zip(inserts.names.all.iter()).try_for_each(|row| insert_name.execute(row).map(drop))?;
    Ok(database.execute_batch("CREATE INDEX frames_by_stack ON frames_rows (stack); COMMIT")?)
}

fn write(request: &Request, path: &Path) -> Result<(), Error> {
    load(&create(path)?, request, [true; TABLES.len()])
}

/// Loads only the tables that the query reads. `visit` is called first with only the names of the columns, and then
/// with the names and each row.
pub fn query(
    request: &Request,
    sql: &str,
    mut visit: impl FnMut(&[String], Option<Vec<Value>>) -> std::io::Result<()>,
) -> Result<(), Error> {
    let (mut database, wanted) = (create("".as_ref())?, Arc::new(Mutex::new([false; TABLES.len()])));
    let seen = Arc::clone(&wanted);
    database.authorizer(Some(move |context: AuthContext| match context.action {
        AuthAction::Read { table_name, .. } => {
            let index = TABLES.iter().position(|table| table.name == table_name.trim_end_matches("_rows"));
            index
                .into_iter()
                .for_each(|index| seen.lock().unwrap_or_else(PoisonError::into_inner)[index] = true);
            Authorization::Allow
        }
        AuthAction::Select | AuthAction::Function { .. } | AuthAction::Recursive => Authorization::Allow,
        _ => Authorization::Deny,
    }))?;
    let failed = |error: rusqlite::Error| Error::Query(explain(&error));
    let columns: Vec<String> =
        database.prepare(sql).map_err(failed)?.column_names().map(Into::into).collect();
    if columns.is_empty() {
        return Err(Error::Query("it is empty.".into()));
    }
    database.authorizer(None::<fn(AuthContext) -> Authorization>)?;
    load(&database, request, *wanted.lock().unwrap_or_else(PoisonError::into_inner))?;
    let mut statement = database.prepare(sql).map_err(failed)?;
    let mut rows = statement.query([]).map_err(failed)?;
    visit(&columns, None)?;
    while let Some(row) = rows.next().map_err(failed)? {
        let value = |column| match row.get_ref_unwrap(column) {
            ValueRef::Null => Value::Null,
            ValueRef::Integer(number) => number.into(),
            ValueRef::Real(number) => number.into(),
            ValueRef::Text(bytes) | ValueRef::Blob(bytes) => String::from_utf8_lossy(bytes).into(),
        };
        visit(&columns, Some((0..columns.len()).map(value).collect()))?;
    }
    Ok(())
}

fn explain(error: &rusqlite::Error) -> String {
    let message = match error {
        rusqlite::Error::SqlInputError { msg, .. } => msg.clone(),
        rusqlite::Error::MultipleStatement => "it must be one statement".into(),
        _ if error.to_string().contains("not authorized") => "it may only read, with SELECT".into(),
        _ => error.to_string(),
    };
    let near = |start, known: Vec<&str>| {
        let wanted = message.strip_prefix(start)?.rsplit('.').next()?;
        taut_recording::near_matches(wanted, known.into_iter())
    };
    let columns = TABLES.iter().flat_map(|table| table.columns).map(|(name, _)| *name).collect();
    let hint = near("no such table: ", TABLES.iter().map(|table| table.name).collect())
        .or_else(|| near("no such column: ", columns));
    format!("{message}.{}", hint.map(|hint| format!(" {hint}")).unwrap_or_default())
}
