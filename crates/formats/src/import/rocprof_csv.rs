//! rocprofv3's CSV files. Each kind of file is recognised by a column that only that kind has.

use super::csv_table::Table;
use super::format::{Format, Input, Parsing, Problem};
use super::model::{
    CountedLaunch, EventsWithoutPid, FIRST_NUMBERED_GPU, GpuSpan, HostSpan, Imported, Process,
    UNDECIDED_MEMORY,
};
use super::rocprof;
use std::collections::BTreeMap;
use taut_gpu::memory::Allocation;
use taut_recording::Category;

pub const FORMAT: Format = Format {
    name: "rocprofv3's CSV",
    hint: Some("A CSV file needs its header row, as rocprofv3 wrote it"),
    recognises: |input| find_table(input.text).is_some(),
    read: Parsing::Whole(read),
};

type ReadRow = fn(&mut Table, &mut Imported, &mut Process) -> Result<(), Problem>;

/// The column that marks each kind of file, and the reader of its rows. The first match counts. Statistics hold
/// nothing that the other files lack, and are skipped.
const FILE_KINDS: [(&str, Option<ReadRow>); 9] = [
    ("counter_name", Some(counter)),
    ("kernel_name", Some(kernel)),
    ("function", Some(call)),
    ("direction", Some(copy)),
    ("alloc_flags", Some(scratch)),
    ("allocation_size", Some(allocation)),
    ("totaldurationns", None),
    ("agent_type", Some(agent)),
    ("guid", Some(other)),
];

/// The words that can follow the process's prefix in a file's name.
const KIND_WORDS: [&str; 10] =
    ["agent", "region", "counter", "kernel", "hip", "hsa", "marker", "rccl", "scratch", "memory"];

fn find_table(text: &str) -> Option<Table<'_>> {
    Table::find(text, |names| {
        names.len() > 2 && FILE_KINDS.iter().any(|(column, _)| names.iter().any(|name| name == column))
    })
}

fn read(&Input { path, text }: &Input, imported: &mut Imported) -> Result<(), Problem> {
    let mut table = find_table(text).expect("the file was recognised");
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let Some(read_row) = FILE_KINDS.iter().find(|(column, _)| table.has(column)).and_then(|(_, read)| *read)
    else {
        return Ok(());
    };
    let kind = KIND_WORDS.iter().filter_map(|word| name.rfind(&format!("_{word}_"))).min();
    let file_prefix = path.with_file_name(&name[..kind.unwrap_or(0)]);
    // One file of `rocpd convert` can hold several processes, each with its GUID.
    let mut by_guid = BTreeMap::<String, EventsWithoutPid>::new();
    while table.advance()? {
        let (tid, guid) = (table.number_or_zero("Thread_Id")?, table.optional("Guid").unwrap_or_default());
        let without_pid = by_guid.entry(guid.into()).or_insert_with(|| EventsWithoutPid {
            file_prefix: file_prefix.join(guid),
            tids: Vec::new(),
            events: Process::default(),
        });
        if table.has("Process_Id") {
            let pid = table.number("Process_Id")? as u32;
            imported.pids_by_tid.insert(tid, pid);
            imported.pids_by_file_prefix.entry(without_pid.file_prefix.clone()).or_insert(pid);
            let mut process = imported.processes.remove(&(String::new(), pid)).unwrap_or_default();
            read_row(&mut table, imported, &mut process)?;
            imported.processes.insert((String::new(), pid), process);
        } else {
            without_pid.tids.extend((tid != 0 && without_pid.tids.last() != Some(&tid)).then_some(tid));
            read_row(&mut table, imported, &mut without_pid.events)?;
        }
    }
    imported.without_pid.extend(by_guid.into_values());
    if table.has_rounded_times() {
        imported.warn(format!("a spreadsheet seems to have rounded the timestamps of {name} to 15 digits, so short times are inexact"));
    }
    Ok(())
}

/// An agent is written as `4`, `Agent 4`, `GPU 0` or `CPU 1`. That of a free is empty, or a lone quotation mark.
fn agent_in(table: &Table, column: &str) -> Result<u32, Problem> {
    let cell = table.optional(column).unwrap_or_default().trim_matches('"').to_lowercase();
    let by_type = |kind: &str| cell.strip_prefix(kind)?.trim().parse::<u16>().ok().map(u32::from);
    match (by_type("gpu"), by_type("cpu")) {
        (Some(gpu), _) => Ok(FIRST_NUMBERED_GPU + gpu),
        (_, Some(_)) => Ok(0),
        _ if cell.is_empty() => Ok(0),
        _ => table.number_or_zero(column),
    }
}

/// Newer files name HIP's stream too.
fn queue(table: &Table) -> Result<u32, Problem> {
    table.number_or_zero(if table.has("Stream_Id") { "Stream_Id" } else { "Queue_Id" })
}

/// `rocpd convert` writes further files, such as those of graphs' launches and of HIP's events.
fn other(table: &mut Table, imported: &mut Imported, _: &mut Process) -> Result<(), Problem> {
    let kind = table.optional("Kind").unwrap_or("unknown");
    imported.warn(format!("rows of the kind `{kind:.40}` are left out"));
    Ok(())
}

fn agent(table: &mut Table, imported: &mut Imported, _: &mut Process) -> Result<(), Problem> {
    let column = if table.has("Logical_Node_Id") { "Logical_Node_Id" } else { "Node_Id" };
    if table.text("Agent_Type")?.eq_ignore_ascii_case("CPU") && table.optional(column).is_some() {
        imported.cpu_agents.insert(table.number(column)? as u32);
    }
    Ok(())
}

fn correlation(table: &Table) -> Result<u64, Problem> {
    table.optional("Correlation_Id").map_or(Ok(0), |_| table.number("Correlation_Id"))
}

fn dispatch(table: &Table, imported: &mut Imported, (start, end): (u64, u64)) -> Result<GpuSpan, Problem> {
    let axes = |size: &str| -> Result<_, Problem> {
        let axis = |axis| table.number_or_zero(&format!("{size}_{axis}"));
        Ok(if table.has(size) {
            [table.number_or_zero(size)?, 1, 1]
        } else {
            [axis('X')?, axis('Y')?, axis('Z')?]
        })
    };
    let shared_bytes =
        table.number_or_zero("LDS_Block_Size")?.max(table.number_or_zero("Group_Segment_Size")?);
    let name = table.text("Kernel_Name")?.trim_end_matches(" [clone .kd]").trim_end_matches(".kd");
    Ok(GpuSpan {
        name: imported.kernel_name(name),
        category: Category::GpuKernel,
        device: agent_in(table, "Agent_Id")?,
        queue: queue(table)?,
        start,
        end,
        correlation: correlation(table)?,
        dispatch: table.optional("Dispatch_Id").map(|_| table.number("Dispatch_Id")).transpose()?,
        attributes: rocprof::kernel_attributes(
            axes("Grid_Size")?,
            axes("Workgroup_Size")?,
            table.number_or_zero("VGPR_Count")?,
            shared_bytes,
        ),
    })
}

fn kernel(table: &mut Table, imported: &mut Imported, process: &mut Process) -> Result<(), Problem> {
    let times = table.times()?;
    process.work.push(dispatch(table, imported, times)?);
    Ok(())
}

/// A launch has a row for each counter, which a spreadsheet may have sorted apart.
fn counter(table: &mut Table, imported: &mut Imported, process: &mut Process) -> Result<(), Problem> {
    let (times, id) =
        (if table.has("Start_Timestamp") { table.times()? } else { (0, 0) }, table.number("Dispatch_Id")?);
    let (name, value) = (imported.name(table.text("Counter_Name")?), table.decimal("Counter_Value")?);
    let index = *process.counted_by_dispatch.entry((id, times.0)).or_insert(process.counted.len());
    if index == process.counted.len() {
        process.counted.push(CountedLaunch { work: dispatch(table, imported, times)?, values: Vec::new() });
    }
    process.counted[index].add(name, value);
    Ok(())
}

fn call(table: &mut Table, imported: &mut Imported, process: &mut Process) -> Result<(), Problem> {
    let ((start, end), tid) = (table.times()?, table.number("Thread_Id")? as u32);
    let name = imported.name(table.optional("Function").unwrap_or("(unnamed)"));
    match rocprof::call_category(table.text("Domain")?) {
        Some(category) => {
            process.calls.push(HostSpan { tid, name, category, start, end, correlation: correlation(table)? })
        }
        None => imported.warn(rocprof::SAMPLES_LEFT_OUT.into()),
    }
    Ok(())
}

fn scratch(table: &mut Table, imported: &mut Imported, process: &mut Process) -> Result<(), Problem> {
    let ((start, end), tid) = (table.times()?, table.number("Thread_Id")? as u32);
    let name = imported.name(&table.text("Operation")?.to_uppercase());
    process.calls.push(HostSpan { tid, name, category: Category::GpuApi, start, end, correlation: 0 });
    Ok(())
}

fn copy(table: &mut Table, imported: &mut Imported, process: &mut Process) -> Result<(), Problem> {
    let ((start, end), name) = (table.times()?, rocprof::copy_name(table.text("Direction")?));
    process.work.push(GpuSpan {
        device: agent_in(
            table,
            if name.starts_with("copy host") { "Destination_Agent_Id" } else { "Source_Agent_Id" },
        )?,
        name: imported.name(&name),
        category: Category::GpuCopy,
        queue: queue(table)?,
        start,
        end,
        correlation: correlation(table)?,
        dispatch: None,
        attributes: Default::default(),
    });
    Ok(())
}

fn allocation(table: &mut Table, _: &mut Imported, process: &mut Process) -> Result<(), Problem> {
    let device = agent_in(table, "Agent_Id")?;
    let allocation = Allocation {
        time: table.times()?.1,
        device,
        kind: UNDECIDED_MEMORY.into(),
        address: table.number(if table.has("Address") { "Address" } else { "Starting_Address" })?,
        bytes: table.number("Allocation_Size")?,
        is_free: table.text("Operation")?.to_uppercase().contains("FREE"),
    };
    process.allocations.push((allocation, correlation(table)?));
    Ok(())
}
