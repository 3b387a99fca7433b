//! Memory: its line in the header, its tables, and `taut report --memory`.

use super::units::{bytes, percent, time};
use super::{Printer, Table};
use taut_analysis::diff::MemoryChange;
use taut_analysis::memory::Bytes;
use taut_analysis::summary::{GpuPeak, Memory, PoolTable, Summary};

const ROWS: usize = 15;
/// A job that uses this much, or this share of its limit, is told of --memory.
const LARGE_BYTES: u64 = 2_000_000_000;
const LARGE_SHARE: f64 = 0.25;
/// On the first screen, a line with less of the peak is left out. So is a smaller change in a comparison.
const NOTABLE_SHARE: f64 = 0.02;
/// A line with less is a sample or two, and is shown only if all rows are asked for.
const LEAST_SHARE: f64 = 0.002;
/// A GPU's table is on the first screen if it has this share of the GPU's memory.
const NOTABLE_GPU_SHARE: f64 = 0.5;
/// Code, stacks and an allocator's slack explain this much resident memory beside the heap, or as much again.
const USUAL_REST_BYTES: u64 = 200_000_000;

fn size(count: u64) -> String {
    bytes(count as f64)
}

fn gpu_name(gpu: &GpuPeak, memory: &Memory) -> String {
    let has_others = memory.gpus.iter().any(|other| (other.pid, other.rank) != (gpu.pid, gpu.rank));
    let owner = gpu.rank.map_or(format!(" of process {}", gpu.pid), |rank| format!(" of rank {rank}"));
    format!("GPU {}{}", gpu.device, if has_others { &owner } else { "" })
}

pub fn totals(out: &mut Printer, summary: &Summary) {
    let memory = &summary.memory;
    if let Some(peak) = memory.resident_peak_bytes {
        let limit = memory.limit.map(|limit| format!(", of {}", limit.describe())).unwrap_or_default();
        let is_large = peak >= LARGE_BYTES && memory.gpu.is_none()
            || memory.limit.is_some_and(|limit| peak as f64 >= LARGE_SHARE * limit.bytes as f64);
        let is_sampled = summary.components.iter().any(|name| name == "heap");
        let hint = if is_large && !is_sampled { ". Add --memory to see where" } else { "" };
        out.paragraph(&format!("resident memory {} at its peak{limit}{hint}", size(peak)));
    }
    if let Some(gpu) = memory.gpus.first() {
        let capacity = gpu.capacity_bytes.map(|own| format!(", of {}", size(own))).unwrap_or_default();
        let unused =
            (gpu.unused_bytes > 0).then(|| format!(", and {} reserved and unused", size(gpu.unused_bytes)));
        let (name, peak) = (gpu_name(gpu, memory), size(gpu.used_peak_bytes));
        out.line(&format!("{name}'s memory {peak} at its peak{capacity}{}", unused.unwrap_or_default()));
    }
}

fn lines(out: &mut Printer, table: &PoolTable, rows: usize, is_brief: bool) {
    let least_share = match () {
        _ if is_brief => NOTABLE_SHARE,
        _ if rows == usize::MAX => 0.0,
        _ => LEAST_SHARE,
    };
    let (whole, what) =
        (table.bytes.peak_bytes as f64, if table.gpu.is_some() { "<GPU memory" } else { "<Heap" });
    let is_notable = |own: Bytes| {
        own.peak_bytes as f64 >= least_share * whole
            || !is_brief && {
                let churn = least_share * table.bytes.allocated_bytes as f64;
                own.end_bytes as f64 >= least_share * whole || own.allocated_bytes as f64 >= churn
            }
    };
    let shown = table.lines.iter().filter(|row| is_notable(row.bytes));
    let headings =
        ["At the peak", "Share", "At the end", "Allocated", &format!("{what}, by line"), "<Function"];
    out.top(Table::new(headings), shown.collect(), rows, |row| {
        let [peak, end, allocated] =
            [row.bytes.peak_bytes, row.bytes.end_bytes, row.bytes.allocated_bytes].map(size);
        let share = percent(row.bytes.peak_bytes as f64, whole);
        vec![peak, share, end, allocated, row.line.place().unwrap_or("-".into()), row.line.function.clone()]
    });
}

/// For a run that died for want of memory.
pub fn tables(out: &mut Printer, memory: &Memory, rows: usize) {
    memory.host.iter().chain(&memory.gpu).for_each(|table| lines(out, table, rows, true));
}

/// For the report's tables.
pub fn overview(out: &mut Printer, memory: &Memory, rows: usize, is_brief: bool) {
    let is_full = |gpu: &GpuPeak| {
        gpu.capacity_bytes.is_some_and(|own| gpu.used_peak_bytes as f64 >= NOTABLE_GPU_SHARE * own as f64)
    };
    let gpu = memory.gpu.iter().filter(|table| !is_brief || table.gpu.as_ref().is_some_and(is_full));
    memory.host.iter().chain(gpu).for_each(|table| lines(out, table, rows, is_brief));
    rest(memory).inspect(|text| out.paragraph(text));
}

fn introduction(table: &PoolTable, summary: &Summary) -> String {
    let has_hosts = summary.job.iter().flat_map(|job| &job.ranks).any(|rank| rank.host != table.host);
    let name = match &table.gpu {
        Some(gpu) => gpu_name(gpu, &summary.memory),
        None if has_hosts => format!("The heap on {}, the fullest host,", table.host),
        None => "The heap".into(),
    };
    let [peak, end, allocated] =
        [table.bytes.peak_bytes, table.bytes.end_bytes, table.bytes.allocated_bytes].map(size);
    let tensors = table.gpu.as_ref().map(|gpu| gpu.tensor_peak_bytes).filter(|&own| own > 0);
    let tensors = tensors.map(|own| format!(" Tensors alone peaked at {}.", size(own))).unwrap_or_default();
    let at = time(table.peak_seconds);
    let ends = if table.bytes.end_bytes > table.bytes.peak_bytes {
        "as its processes ended, one after another"
    } else {
        "at the end"
    };
    format!(
        "{name} had {peak} live at its peak, at {at}, and {end} {ends}. {allocated} were allocated in all.{tensors}"
    )
}

/// Says so if the heap is far from the resident memory.
fn rest(memory: &Memory) -> Option<String> {
    let (table, resident) = (memory.host.as_ref()?, memory.resident_peak_bytes?);
    if table.bytes.peak_bytes > resident + resident / 10 {
        return Some(
            "The heap is larger than the resident memory, since a page is resident only once it is used."
                .into(),
        );
    }
    let rest = resident
        .checked_sub(table.bytes.peak_bytes)
        .filter(|&rest| rest > USUAL_REST_BYTES.max(table.bytes.peak_bytes))?;
    let own = table
        .reserving_binaries
        .first()
        .map(|name| format!("an allocator inside `{name}`, "))
        .unwrap_or_default();
    Some(format!(
        "{} more was resident than these lines hold. That can be {own}code, mapped files, or freed memory that the allocator has kept.",
        size(rest)
    ))
}

pub fn memory(out: &mut Printer, summary: &Summary, rows: Option<usize>) {
    let (memory, rows) = (&summary.memory, rows.unwrap_or(ROWS));
    for table in memory.host.iter().chain(&memory.gpu) {
        out.gap();
        out.paragraph(&introduction(table, summary));
        lines(out, table, rows, false);
        let layers = table.layers.iter().filter(|row| row.bytes.peak_bytes > 0).collect();
        out.top(Table::new(["At the peak", "Share", "<Layer that allocated it"]), layers, rows, |row| {
            let peak = row.bytes.peak_bytes;
            vec![size(peak), percent(peak as f64, table.bytes.peak_bytes as f64), row.name.clone()]
        });
    }
    if memory.gpus.len() > 1 {
        out.top(Table::new(["At its peak", "Unused", "<GPU"]), Vec::from_iter(&memory.gpus), rows, |gpu| {
            vec![size(gpu.used_peak_bytes), size(gpu.unused_bytes), gpu_name(gpu, memory)]
        });
    }
    out.gap();
    rest(memory).inspect(|text| out.paragraph(text));
    if memory.host.is_none() {
        out.line(match summary.components.iter().any(|name| name == "heap") {
            true => "No sample of the host's heap was taken.",
            false => "The host's heap was not sampled. Record with --memory.",
        });
    }
}

fn relative(change: &MemoryChange) -> String {
    match (change.before_bytes, change.after_bytes) {
        (0, _) => "new".into(),
        (_, 0) => "gone".into(),
        (before, after) => format!("{:+.1}%", 100.0 * (after as f64 / before as f64 - 1.0)),
    }
}

fn title_of(kind: &str) -> &'static str {
    match kind {
        "host" => "heap",
        "gpu" => "GPU memory",
        _ => "resident memory",
    }
}

pub fn peak_changes(out: &mut Printer, changes: &[MemoryChange]) {
    for whole in changes.iter().filter(|change| change.function.is_none()) {
        let [before, after] = [whole.before_bytes, whole.after_bytes].map(size);
        out.line(&format!("peak {} {before} -> {after} ({})", title_of(whole.kind), relative(whole)));
    }
}

/// With no limit, small changes are shown too.
pub fn function_changes(out: &mut Printer, changes: &[MemoryChange], limit: Option<usize>) {
    for pool in changes.chunk_by(|a, b| a.kind == b.kind) {
        let least =
            limit.map_or(0.0, |_| NOTABLE_SHARE * pool[0].before_bytes.max(pool[0].after_bytes) as f64);
        let shown = pool[1..]
            .iter()
            .filter(|change| change.before_bytes.abs_diff(change.after_bytes) as f64 >= least);
        let title = format!("<Function, by {} at the peak", title_of(pool[0].kind));
        let table = Table::new(["Change", "By", "Before", "After", &title, "<File"]);
        out.top(table, shown.collect(), limit.unwrap_or(usize::MAX), |change| {
            let (before, after) = (change.before_bytes, change.after_bytes);
            let signed =
                format!("{}{}", if after < before { "-" } else { "+" }, size(after.abs_diff(before)));
            let [function, file] =
                [&change.function, &change.file].map(|text| text.clone().unwrap_or_default());
            vec![signed, relative(change), size(before), size(after), function, file]
        });
    }
}
