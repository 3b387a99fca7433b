//! Reading the tables of another tool's database, which has only those that its run needed.

use rusqlite::{Connection, Result, Row};

pub struct Tables(pub Connection);

impl Tables {
    /// Also true of a view.
    pub fn has(&self, table: &str) -> Result<bool> {
        self.0.prepare("SELECT 1 FROM sqlite_master WHERE name = ?")?.exists([table])
    }

    /// Visits each row, if there is such a table. `rest` follows the table's name.
    pub fn each(
        &self,
        table: &str,
        columns: &str,
        rest: &str,
        mut visit: impl FnMut(&Row) -> Result<()>,
    ) -> Result<()> {
        if !self.has(table)? {
            return Ok(());
        }
        let mut statement = self.0.prepare(&format!("SELECT {columns} FROM {table} {rest}"))?;
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            visit(row)?;
        }
        Ok(())
    }
}

/// 0 for an empty cell.
pub fn number(row: &Row, column: usize) -> Result<u64> {
    Ok(row.get::<_, Option<i64>>(column)?.unwrap_or(0) as u64)
}

pub fn text<'a>(row: &'a Row, column: usize) -> Result<std::borrow::Cow<'a, str>> {
    Ok(String::from_utf8_lossy(row.get_ref(column)?.as_bytes().unwrap_or_default()))
}

/// The first two columns, with `shift` added. An instant has no end.
pub fn times(row: &Row, shift: u64) -> Result<(u64, u64)> {
    let time = |column| number(row, column).map(|time| time.wrapping_add(shift).min(1 << 62));
    let start = time(0)?;
    Ok((start, if row.get_ref(1)?.as_i64().is_ok() { time(1)?.max(start) } else { start }))
}
