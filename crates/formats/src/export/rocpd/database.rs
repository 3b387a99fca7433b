//! Adding rows to a rocpd database.

use super::schema;
use rusqlite::{Connection, Result, Statement, ToSql};
use rustc_hash::{FxHashMap, FxHashSet};

pub type Id = i64;

pub struct Database<'a> {
    connection: &'a Connection,
    guid: &'a str,
    inserts: FxHashMap<(&'static str, &'static str), Statement<'a>>,
    strings: FxHashMap<Box<str>, Id>,
    /// The ids that processes and threads have, by table.
    taken: FxHashSet<(&'static str, Id)>,
}

/// Adds a row with these columns, and gives its id.
macro_rules! insert {
    ($database:expr, $table:literal, $($column:ident $(: $value:expr)?),+ $(,)?) => {{
        $($(let $column = $value;)?)+
        $database.insert($table, concat!($(",\"", stringify!($column), "\""),+), &[$(&$column),+])
    }};
}
pub(super) use insert;

impl<'a> Database<'a> {
    pub fn create(connection: &'a Connection, guid: &'a str) -> Result<Self> {
        connection.execute_batch(&format!(
            "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; BEGIN; {}",
            schema::create(guid)
        ))?;
        let (inserts, strings, taken) = Default::default();
        Ok(Self { connection, guid, inserts, strings, taken })
    }

    pub fn finish(self) -> Result<()> {
        self.connection.execute_batch("COMMIT")
    }

    /// Each of `columns` follows a comma.
    pub fn insert(
        &mut self,
        table: &'static str,
        columns: &'static str,
        values: &[&dyn ToSql],
    ) -> Result<Id> {
        let insert = match self.inserts.entry((table, columns)) {
            std::collections::hash_map::Entry::Occupied(known) => known.into_mut(),
            std::collections::hash_map::Entry::Vacant(place) => {
                let (columns, places) = (columns[1..].replace("r#", ""), ", ?".repeat(values.len() - 1));
                place.insert(self.connection.prepare(&format!(
                    "INSERT INTO rocpd_{table}_{} ({columns}) VALUES (?{places})",
                    self.guid
                ))?)
            }
        };
        insert.insert(values)
    }

    pub fn string(&mut self, text: &str) -> Result<Id> {
        if let Some(&id) = self.strings.get(text) {
            return Ok(id);
        }
        let id = insert!(self, "string", string: text)?;
        self.strings.insert(text.into(), id);
        Ok(id)
    }

    /// AMD's viewer shows a row's id as the pid or the tid, so the id is that number unless another row has it.
    pub fn id_like(&mut self, table: &'static str, number: u32) -> Id {
        let spare = (1 << 32) + self.taken.len() as Id;
        let id =
            if number != 0 && !self.taken.contains(&(table, number.into())) { number.into() } else { spare };
        self.taken.insert((table, id));
        id
    }
}
