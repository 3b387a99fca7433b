//! rocprofv3's CSV files, each kind known by a column that only it has.

use super::Problem;
use super::table::Table;
use super::trace::{self, Call, Counted, Process, Trace, Unclaimed, Work};
use std::path::Path;
use taut_gpu::memory::{self, Allocation};
use taut_recording::Category;

type ReadRow = fn(&mut Table, &mut Trace, &mut Process) -> Result<(), Problem>;

/// The first that fits counts. Statistics and the list of agents hold nothing that the others lack.
const KINDS: [(&str, Option<ReadRow>); 8] = [
    ("counter_name", Some(counter)),
    ("kernel_name", Some(kernel)),
    ("function", Some(call)),
    ("direction", Some(copy)),
    ("alloc_flags", Some(scratch)),
    ("allocation_size", Some(allocation)),
    ("totaldurationns", None),
    ("agent_type", None),
];

/// What follows the name of the process in that of a file.
const KIND_WORDS: [&str; 8] = ["counter", "kernel", "hip", "hsa", "marker", "rccl", "scratch", "memory"];

pub fn recognise(text: &str) -> Option<Table<'_>> {
    Table::find(text, |names| {
        names.len() > 2 && KINDS.iter().any(|(column, _)| names.iter().any(|name| name == column))
    })
}

pub fn read(mut table: Table, path: &Path, trace: &mut Trace) -> Result<(), Problem> {
    let Some(read_row) = KINDS.iter().find(|(column, _)| table.has(column)).and_then(|(_, read)| *read)
    else {
        return Ok(());
    };
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let kind = KIND_WORDS.iter().filter_map(|word| name.rfind(&format!("_{word}_"))).min();
    let family = path.with_file_name(&name[..kind.unwrap_or(0)]);
    let mut unclaimed = Unclaimed { family: family.clone(), tids: Vec::new(), events: Process::default() };
    while table.advance()? {
        let tid = table.small("Thread_Id")?;
        if table.has("Process_Id") {
            let pid = table.number("Process_Id")? as u32;
            trace.pids_by_tid.insert(tid, pid);
            trace.pids_by_family.entry(family.clone()).or_insert(pid);
            let mut process = trace.processes.remove(&(String::new(), pid)).unwrap_or_default();
            read_row(&mut table, trace, &mut process)?;
            trace.processes.insert((String::new(), pid), process);
        } else {
            unclaimed.tids.extend((tid != 0 && unclaimed.tids.last() != Some(&tid)).then_some(tid));
            read_row(&mut table, trace, &mut unclaimed.events)?;
        }
    }
    trace.unclaimed.push(unclaimed);
    if table.has_rounded_times() {
        trace.warn(format!("a spreadsheet seems to have rounded the timestamps of {name} to 15 digits, so short times are inexact"));
    }
    Ok(())
}

fn correlation(table: &Table) -> Result<u64, Problem> {
    table.optional("Correlation_Id").map_or(Ok(0), |_| table.number("Correlation_Id"))
}

fn dispatch(table: &Table, trace: &mut Trace, (start, end): (u64, u64)) -> Result<Work, Problem> {
    let axes = |size: &str| -> Result<_, Problem> {
        let axis = |axis| table.small(&format!("{size}_{axis}"));
        Ok(if table.has(size) { [table.small(size)?, 1, 1] } else { [axis('X')?, axis('Y')?, axis('Z')?] })
    };
    let shared_bytes = table.small("LDS_Block_Size")?.max(table.small("Group_Segment_Size")?);
    let name = table.text("Kernel_Name")?.trim_end_matches(" [clone .kd]").trim_end_matches(".kd");
    Ok(Work {
        name: trace.name(name.strip_prefix("void ").unwrap_or(name)),
        category: Category::GpuKernel,
        device: table.small("Agent_Id")?,
        queue: table.small("Queue_Id")?,
        start,
        end,
        correlation: correlation(table)?,
        dispatch: table.optional("Dispatch_Id").map(|_| table.number("Dispatch_Id")).transpose()?,
        attributes: trace::shape(
            axes("Grid_Size")?,
            axes("Workgroup_Size")?,
            table.small("VGPR_Count")?,
            shared_bytes,
        ),
    })
}

fn kernel(table: &mut Table, trace: &mut Trace, process: &mut Process) -> Result<(), Problem> {
    let times = table.times()?;
    process.work.push(dispatch(table, trace, times)?);
    Ok(())
}

/// A launch has a row for each counter, which a spreadsheet may have sorted apart.
fn counter(table: &mut Table, trace: &mut Trace, process: &mut Process) -> Result<(), Problem> {
    let (times, id) =
        (if table.has("Start_Timestamp") { table.times()? } else { (0, 0) }, table.number("Dispatch_Id")?);
    let (name, value) = (trace.name(table.text("Counter_Name")?), table.decimal("Counter_Value")?);
    let place = *process.counted_by_dispatch.entry((id, times.0)).or_insert(process.counted.len());
    if place == process.counted.len() {
        process.counted.push(Counted { work: dispatch(table, trace, times)?, values: Vec::new() });
    }
    process.counted[place].add(name, value);
    Ok(())
}

fn call(table: &mut Table, trace: &mut Trace, process: &mut Process) -> Result<(), Problem> {
    let ((start, end), tid) = (table.times()?, table.number("Thread_Id")? as u32);
    let (name, category) = (
        trace.name(table.optional("Function").unwrap_or("(unnamed)")),
        trace::call_category(table.text("Domain")?),
    );
    process.calls.push(Call { tid, name, category, start, end, correlation: correlation(table)? });
    Ok(())
}

fn scratch(table: &mut Table, trace: &mut Trace, process: &mut Process) -> Result<(), Problem> {
    let ((start, end), tid) = (table.times()?, table.number("Thread_Id")? as u32);
    let name = trace.name(&table.text("Operation")?.to_uppercase());
    process.calls.push(Call { tid, name, category: Category::GpuApi, start, end, correlation: 0 });
    Ok(())
}

fn copy(table: &mut Table, trace: &mut Trace, process: &mut Process) -> Result<(), Problem> {
    let ((start, end), name) = (table.times()?, trace::copy_name(table.text("Direction")?));
    process.work.push(Work {
        device: table.small(if name.starts_with("copy host") {
            "Destination_Agent_Id"
        } else {
            "Source_Agent_Id"
        })?,
        name: trace.name(&name),
        category: Category::GpuCopy,
        queue: 0,
        start,
        end,
        correlation: correlation(table)?,
        dispatch: None,
        attributes: Vec::new(),
    });
    Ok(())
}

fn allocation(table: &mut Table, _: &mut Trace, process: &mut Process) -> Result<(), Problem> {
    let device = table.small("Agent_Id")?;
    let allocation = Allocation {
        time: table.times()?.1,
        device,
        // The first agent is always a processor.
        kind: if device == 0 { "pinned" } else { memory::DEVICE }.into(),
        address: table.number(if table.has("Address") { "Address" } else { "Starting_Address" })?,
        bytes: table.number("Allocation_Size")?,
        is_free: table.text("Operation")?.to_uppercase().contains("FREE"),
    };
    process.allocations.push((allocation, correlation(table)?));
    Ok(())
}
