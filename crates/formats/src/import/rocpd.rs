//! ROCm's rocpd databases, through the views that they come with.

use super::model::{CountedLaunch, GpuSpan, HostSpan, Imported, Process};
use super::rocprof;
use super::tables::{Tables, number, text, times};
use rusqlite::{Result, Row};
use serde_json::Value;
use std::collections::BTreeMap;
use std::rc::Rc;
use taut_gpu::memory::{self, Allocation};
use taut_recording::{BYTES_ATTRIBUTE, Category, Device};

const SCHEMA_VERSION: &str = "3";

/// By node and pid.
type Processes = BTreeMap<(u64, u32), Process>;

fn process<'a>(processes: &'a mut Processes, row: &Row) -> Result<&'a mut Process> {
    Ok(processes.entry((number(row, 2)?, number(row, 3)? as u32)).or_default())
}

/// A call and its work share their `stack_id`, which is the SDK's correlation id.
fn work(
    row: &Row,
    name: Rc<str>,
    category: Category,
    attributes: Rc<[(&'static str, u64)]>,
) -> Result<GpuSpan> {
    let ((start, end), correlation) = (times(row, 0)?, number(row, 4)?);
    let (device, queue) = (number(row, 6)? as u32, number(row, 7)? as u32);
    Ok(GpuSpan { name, category, device, queue, start, end, correlation, dispatch: None, attributes })
}

/// Returns why the database is refused, if it is.
pub fn read(tables: &Tables, imported: &mut Imported) -> Result<Option<String>> {
    let (mut version, mut processes) = (String::new(), Processes::new());
    let tag = "WHERE tag = 'schema_version'";
    tables.each("rocpd_metadata", "cast(value AS TEXT)", tag, |row| {
        text(row, 0).map(|own| version = own.into())
    })?;
    if version.split('.').next() != Some(SCHEMA_VERSION) {
        let remedy = "Import the files of `rocpd convert -f csv`";
        return Ok(Some(format!(
            "its schema is version `{version:.20}` of rocpd, and Taut reads {SCHEMA_VERSION}. {remedy}"
        )));
    }
    // The name of a range of ROCTx is its message.
    let name = "coalesce(iif(json_valid(extdata), json_extract(extdata, '$.message'), NULL), name)";
    tables.each("regions", &format!("start, end, nid, pid, stack_id, {name}, tid, category"), "", |row| {
        let ((start, end), name, domain) = (times(row, 0)?, imported.name(&text(row, 5)?), text(row, 7)?);
        let Some(category) = rocprof::call_category(&domain) else {
            imported.warn(rocprof::SAMPLES_LEFT_OUT.into());
            return Ok(());
        };
        let call = HostSpan {
            tid: number(row, 6)? as u32,
            name,
            category,
            start,
            end,
            correlation: number(row, 4)?,
        };
        process(&mut processes, row).map(|process| process.calls.push(call))
    })?;
    let shape = "grid_x, grid_y, grid_z, workgroup_x, workgroup_y, workgroup_z, lds_size, dispatch_id";
    let columns = format!("start, end, nid, pid, stack_id, name, agent_abs_index, stream_id, {shape}");
    tables.each("kernels", &columns, "", |row| {
        let (name, size) = (text(row, 5)?, |column| number(row, column).unwrap_or(0) as u32);
        let attributes =
            rocprof::kernel_attributes([8, 9, 10].map(size), [11, 12, 13].map(size), 0, size(14));
        let name = imported.kernel_name(&name);
        let kernel = work(row, name, Category::GpuKernel, imported.attributes(&attributes))?;
        let dispatch = Some(number(row, 15)?);
        process(&mut processes, row).map(|process| process.work.push(GpuSpan { dispatch, ..kernel }))
    })?;
    let gpu = "iif(src_agent_type = 'GPU', src_agent_abs_index, dst_agent_abs_index)";
    tables.each(
        "memory_copies",
        &format!("start, end, nid, pid, stack_id, name, {gpu}, stream_id, size"),
        "",
        |row| {
            let name = imported.name(&rocprof::copy_name(&text(row, 5)?));
            let copy = work(
                row,
                name,
                Category::GpuCopy,
                imported.attributes(&[(BYTES_ATTRIBUTE, number(row, 8)?)]),
            )?;
            process(&mut processes, row).map(|process| process.work.push(copy))
        },
    )?;
    let columns = "start, end, nid, pid, stack_id, type, agent_abs_index, agent_type, address, size";
    tables.each("memory_allocations", columns, "WHERE level != 'SCRATCH'", |row| {
        let kind = if text(row, 7)? == "GPU" { memory::DEVICE } else { "pinned" }.into();
        let (device, address, bytes) = (number(row, 6)? as u32, number(row, 8)?, number(row, 9)?);
        let allocation = Allocation {
            time: times(row, 0)?.1,
            device,
            kind,
            address,
            bytes,
            is_free: text(row, 5)? == "FREE",
        };
        let correlation = number(row, 4)?;
        process(&mut processes, row).map(|process| process.allocations.push((allocation, correlation)))
    })?;
    let columns = "start, end, nid, pid, stack_id, kernel_name, agent_abs_index, queue_id, dispatch_id, counter_name, value";
    tables.each("counters_collection", columns, "", |row| {
        let (name, counter) = (imported.kernel_name(&text(row, 5)?), imported.name(&text(row, 9)?));
        let (work, process) =
            (work(row, name, Category::GpuKernel, Rc::default())?, process(&mut processes, row)?);
        let index = *process
            .counted_by_dispatch
            .entry((number(row, 8)?, work.start))
            .or_insert(process.counted.len());
        if index == process.counted.len() {
            process.counted.push(CountedLaunch {
                work: GpuSpan { dispatch: Some(number(row, 8)?), ..work },
                values: Vec::new(),
            });
        }
        process.counted[index].add(counter, row.get::<_, Option<f64>>(10)?.unwrap_or(f64::NAN));
        Ok(())
    })?;
    tables.each("threads", "tid, name, nid, pid", "WHERE name != ''", |row| {
        process(&mut processes, row)?.thread_names.insert(number(row, 0)? as u32, text(row, 1)?.into());
        Ok(())
    })?;
    let mut gpus = BTreeMap::<_, BTreeMap<_, _>>::new();
    tables.each(
        "rocpd_info_agent",
        "nid, absolute_index, product_name",
        "WHERE type = 'GPU' AND product_name != ''",
        |row| {
            let (node, number) = (number(row, 0)?, number(row, 1)? as u32);
            let device = Device { name: text(row, 2)?.into(), uuid: format!("{node}-{number}") };
            gpus.entry(node).or_default().insert(number, device);
            Ok(())
        },
    )?;
    let mut hosts = BTreeMap::new();
    tables.each("processes", "hostname, command, nid, pid", "", |row| {
        hosts.insert(number(row, 2)?, text(row, 0)?.into_owned());
        process(&mut processes, row)?.command = Some(text(row, 1)?.into());
        Ok(())
    })?;
    // AMD's tools store a process's environment, and Taut only its rank.
    tables.each("rocpd_info_process", "environment, extdata, nid, pid", "", |row| {
        let [environment, extra]: [Value; 2] = [0, 1]
            .map(|column| serde_json::from_str(&text(row, column).unwrap_or_default()).unwrap_or_default());
        let of_launcher = taut_wire::launcher::rank(|name| environment[name.to_str().ok()?].as_str());
        process(&mut processes, row)?.rank = extra["rank"].as_u64().map(|rank| rank as u32).or(of_launcher);
        Ok(())
    })?;
    for ((node, pid), mut process) in processes {
        process.devices = gpus.get(&node).cloned().unwrap_or_default();
        imported.add_process(hosts.get(&node).map_or("", String::as_str), pid, process);
    }
    Ok(None)
}
