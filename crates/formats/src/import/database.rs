//! SQLite databases: opening one, and telling whose it is.

use super::format::{Format, Parsing, Problem};
use super::model::Imported;
use super::{nsys, rocpd};
use rusqlite::{Connection, OpenFlags};
use std::io::Read;
use std::path::Path;

pub const FORMAT: Format = Format {
    name: "Nsight Systems' SQLite export, a rocpd database",
    hint: None,
    recognises: |input| input.text.starts_with(SIGNATURE),
    read: Parsing::Stream(read),
};

const SIGNATURE: &str = "SQLite format 3\0";

fn read(path: &Path, unpacked: &mut dyn Read, imported: &mut Imported) -> Result<(), Problem> {
    let failed =
        |error: std::io::Error| Problem(None, format!("it cannot be unpacked ({error}). Copy it again"));
    let mut start = [0; SIGNATURE.len()];
    let is_plain = path.is_file()
        && std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start == SIGNATURE.as_bytes();
    let mut copy = (!is_plain).then(tempfile::NamedTempFile::new).transpose().map_err(failed)?;
    copy.as_mut().map(|copy| std::io::copy(unpacked, copy)).transpose().map_err(failed)?;
    let mut read = |path: &Path| {
        let database =
            super::tables::Tables(Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?);
        match (database.has("StringIds")?, database.has("rocpd_metadata")?) {
            (true, _) => nsys::read(&database, imported).map(|()| None),
            (_, true) => rocpd::read(&database, imported),
            _ => {
                Ok(Some("it is a database, but neither an export of Nsight Systems nor ROCm's rocpd".into()))
            }
        }
    };
    let refusal = read(copy.as_ref().map_or(path, |copy| copy.path())).unwrap_or_else(|error: rusqlite::Error| {
        Some(format!("the database is damaged, or has a schema that Taut does not know ({error}). Export or copy it again"))
    });
    refusal.map_or(Ok(()), |refusal| Err(Problem(None, refusal)))
}
