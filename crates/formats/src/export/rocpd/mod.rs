//! rocpd, the SQLite database of ROCm's profilers and of AMD's viewer.

mod database;
mod events;
mod flame_chart;
mod owners;
mod schema;

use super::{Contents, Error, Format, Request, Writer};
use database::{Database, insert};
use events::Events;
use owners::{Hosts, Owners};
use std::hash::BuildHasher;
use std::path::Path;

pub const FORMAT: Format = Format {
    name: "rocpd",
    summary: "The database of ROCm's profilers, for AMD's viewer",
    writer: Writer::File(write),
    contents: Contents::Events { least_bytes: 100 },
    own_options: &[],
};

fn absolute(origin: i64, time: u64) -> i64 {
    origin.wrapping_add(time as i64)
}

fn write(request: &Request, path: &Path) -> Result<(), Error> {
    request.needs_timeline()?;
    let starts = Vec::from_iter(
        request.parts().map(|(_, part)| (&part.catalog.run.host, part.catalog.run.start.monotonic)),
    );
    // Databases that are opened together are told apart by this.
    let guid = String::from_iter(
        [0, 1].map(|half| format!("{:016x}", rustc_hash::FxBuildHasher.hash_one((half, &starts)))),
    );
    // AMD's times count from the boot, and its viewer drops an event at 0.
    let origin = request.recording.parts.first().map_or(0, |part| part.catalog.run.start.boot as i64).max(1);
    let (connection, mut hosts) = (rusqlite::Connection::open(path)?, Hosts::default());
    let mut database = Database::create(&connection, &guid)?;
    for caveat in request.caveats() {
        insert!(database, "metadata", tag: "taut_warning", value: caveat)?;
    }
    for (_, part) in request.parts() {
        let owners = Owners::write(&mut database, &mut hosts, request, &part.catalog, origin)?;
        let (mut events, mut result) =
            (Events::new(&mut database, owners, request, &part.catalog, origin), Ok(()));
        request.read(part, |event| {
            if result.is_ok() {
                result = events.write(event);
            }
        })?;
        result.and_then(|()| events.finish())?;
    }
    Ok(database.finish()?)
}
