//! What changed in memory between two recordings.

use crate::memory::Line;
use crate::summary::{Memory, PoolTable};
use serde::Serialize;
use std::collections::BTreeMap;

#[derive(Serialize)]
pub struct MemoryChange {
    /// `resident`, `host` or `gpu`.
    pub kind: &'static str,
    /// None for the whole. Lines move when code is edited, so a function is compared as one. Python's top
    /// level goes by its lines.
    pub function: Option<String>,
    pub file: Option<String>,
    /// Live at each run's peak.
    pub before_bytes: u64,
    pub after_bytes: u64,
}

fn by_function(kind: &'static str, tables: [&PoolTable; 2]) -> Vec<MemoryChange> {
    let mut all = BTreeMap::<_, [u64; 2]>::new();
    for (side, table) in tables.into_iter().enumerate() {
        for row in table.lines.iter().filter(|row| row.bytes.peak_bytes > 0) {
            let Line { function, file, .. } = &row.line;
            let function = row.line.place().filter(|_| function.starts_with('<')).unwrap_or(function.clone());
            let name = file.as_ref().and_then(|file| file.rsplit('/').next());
            crate::add(&mut all.entry((function, name)).or_default()[side], row.bytes.peak_bytes);
        }
    }
    let change = |((function, file), [before_bytes, after_bytes]): ((String, Option<&str>), [u64; 2])| {
        MemoryChange { kind, function: Some(function), file: file.map(Into::into), before_bytes, after_bytes }
    };
    let mut changes = Vec::from_iter(all.into_iter().map(change));
    changes.sort_by_key(|change| std::cmp::Reverse(change.after_bytes.abs_diff(change.before_bytes)));
    changes
}

/// Each whole comes before its functions, of which the largest change comes first.
pub(super) fn changes(before: &Memory, after: &Memory) -> Vec<MemoryChange> {
    let whole = |kind, before_bytes, after_bytes| MemoryChange {
        kind,
        function: None,
        file: None,
        before_bytes,
        after_bytes,
    };
    let resident =
        before.resident_peak_bytes.zip(after.resident_peak_bytes).map(|(a, b)| whole("resident", a, b));
    let pools = [("host", &before.host, &after.host), ("gpu", &before.gpu, &after.gpu)];
    let pools = pools.into_iter().filter_map(|(kind, a, b)| Some((kind, a.as_ref()?, b.as_ref()?)));
    let of_pool = |(kind, a, b): (_, &PoolTable, &PoolTable)| {
        [whole(kind, a.bytes.peak_bytes, b.bytes.peak_bytes)].into_iter().chain(by_function(kind, [a, b]))
    };
    resident.into_iter().chain(pools.flat_map(of_pool)).collect()
}
