//! Migrations and page faults.

use super::names::fit;
use super::units::{bytes, count, counted, time};
use super::{Printer, Table, spans};
use taut_analysis::summary::{Summary, Traffic, UnifiedMemory};
use taut_recording::Category;

const ROWS: usize = 10;
const SHOWN_STACKS: usize = 3;
const STACK_FRAMES: usize = 12;

type Cell = fn(&Traffic) -> Option<String>;

fn positive(number: u64) -> Option<String> {
    (number > 0).then(|| count(number))
}

const COLUMNS: [(&str, Cell); 7] = [
    ("Migrations", |traffic| positive(traffic.migrations)),
    ("Bytes", |traffic| (traffic.migrations > 0).then(|| bytes(traffic.migrated_bytes as f64))),
    ("Time", |traffic| traffic.bytes_per_second.map(|_| time(traffic.migration_seconds))),
    ("Bandwidth", |traffic| traffic.bytes_per_second.map(|rate| bytes(rate) + "/s")),
    ("Failed", |traffic| positive(traffic.failed_migrations)),
    ("Faults", |traffic| positive(traffic.faults)),
    ("Host faults", |traffic| positive(traffic.host_faults)),
];

/// Only the columns that say something, and only the rows that have traffic.
fn traffic(out: &mut Printer, title: &str, items: impl Iterator<Item = (Traffic, String)>, rows: usize) {
    let items: Vec<_> =
        items.filter(|(traffic, _)| COLUMNS.iter().any(|(_, cell)| cell(traffic).is_some())).collect();
    let columns = Vec::from_iter(
        COLUMNS.iter().filter(|(_, cell)| items.iter().any(|(traffic, _)| cell(traffic).is_some())),
    );
    out.top(
        Table::new(columns.iter().map(|(heading, _)| *heading).chain([title])),
        items,
        rows,
        |(traffic, name)| {
            columns.iter().map(|(_, cell)| cell(&traffic).unwrap_or("-".into())).chain([name]).collect()
        },
    );
}

pub(super) fn overview(out: &mut Printer, memory: &UnifiedMemory, rows: usize) {
    let causes = memory.causes.iter().map(|row| (row.traffic, format!("{}: {}", row.direction, row.cause)));
    traffic(out, "<Migration", causes, rows);
    let table = Table::new(["Round trips", "Moved", "Size", "Address", "<Bouncing range"]);
    out.top(table, Vec::from_iter(&memory.bouncing), rows, |range| {
        let place = range.site.as_ref().zip(range.offset);
        vec![
            count(range.round_trips),
            bytes(range.migrated_bytes as f64),
            bytes(range.bytes as f64),
            format!("{:#x}", range.address),
            place.map_or(format!("in process {}", range.pid), |(site, offset)| {
                format!("{} into the allocation of {}", bytes(offset as f64), site.place)
            }),
        ]
    });
    let table = Table::new(["Host faults", "From", "To", "<Sampled in"]);
    out.top(table, Vec::from_iter(&memory.host_fault_sites), rows, |row| {
        let [from, to] = [row.lowest_address, row.highest_address].map(|address| format!("{address:#x}"));
        vec![count(row.host_faults), from, to, row.site.place.clone()]
    });
}

pub(super) fn totals(memory: &UnifiedMemory) -> Option<String> {
    let total = &memory.total;
    (total.migrations > 0 || total.faults > 0).then(|| {
        format!(
            "unified memory: {} of {} in {}, {}; see `--unified-memory`",
            counted(total.migrations as usize, "migration", "migrations"),
            bytes(total.migrated_bytes as f64),
            time(total.migration_seconds),
            counted(total.faults as usize, "fault", "faults"),
        )
    })
}

pub fn unified_memory(out: &mut Printer, summary: &Summary, rows: Option<usize>) {
    let (memory, rows) = (&summary.unified_memory, rows.unwrap_or(ROWS));
    let is_paging =
        |category: &str| [Category::PageFault, Category::Paging].iter().any(|own| own.name() == category);
    let (waits, marks) = (summary.spans.iter().filter(|span| is_paging(span.category)), summary.marks.iter());
    let (waits, marks): (Vec<_>, Vec<_>) =
        (waits.collect(), marks.filter(|mark| is_paging(mark.category)).collect());
    if memory.allocations.is_empty() && waits.is_empty() && marks.is_empty() {
        out.gap();
        out.line(match memory.recorded {
            true => "The driver reported no migration and no page fault.",
            false => {
                "No GPU's unified memory was watched. `--enable host-faults` samples the host's page faults."
            }
        });
    }
    overview(out, memory, rows);
    if memory.allocations.iter().any(|row| row.site.is_some()) {
        let name = |row: &taut_analysis::summary::AllocationRow| match &row.site {
            Some(site) => format!("{} ({})", site.place, bytes(row.bytes as f64)),
            None => "[other memory]".into(),
        };
        traffic(out, "<Allocated by", memory.allocations.iter().map(|row| (row.traffic, name(row))), rows);
    }
    if !summary.gpus.is_empty() {
        let kernels = memory
            .kernels
            .iter()
            .map(|row| (row.traffic, row.kernel.clone().unwrap_or("[no kernel]".into())));
        traffic(out, "<During the kernel", kernels, rows);
    }
    spans::by_name(out, "<Fault or stop", waits, rows, false);
    out.top(Table::new(["Count", "<Other event"]), marks, rows, |mark| {
        vec![count(mark.count), mark.name.clone()]
    });
    let moved = memory.allocations.iter().filter(|row| row.traffic.migrations > 0);
    for (row, site) in moved.filter_map(|row| Some((row, row.site.as_ref()?))).take(SHOWN_STACKS) {
        out.gap();
        out.line(&format!("{} migrated, of what was allocated in", bytes(row.traffic.migrated_bytes as f64)));
        site.stack
            .iter()
            .take(STACK_FRAMES)
            .for_each(|frame| out.line(&format!("    {}", fit(frame, out.width - 4))));
    }
}

pub fn bouncing(memory: &UnifiedMemory) -> Option<String> {
    let migrated_bytes: f64 = memory.bouncing.iter().map(|range| range.migrated_bytes as f64).sum();
    let ranges =
        super::units::counted(memory.bouncing.len(), "range of memory bounces", "ranges of memory bounce");
    (migrated_bytes > 0.0)
        .then(|| format!("{ranges} between host and device, moving {}.", bytes(migrated_bytes)))
}
