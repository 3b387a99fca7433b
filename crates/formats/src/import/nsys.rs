//! The SQLite export of NVIDIA's Nsight Systems.

use super::model::{GpuSpan, HostSpan, Imported, Ordering, Process};
use super::tables::{Tables, number, text, times};
use rusqlite::{Result, Row};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::rc::Rc;
use taut_recording::{BYTES_ATTRIBUTE, Category, Device};

/// A mark, a range that is pushed and popped, and one that is started and ended.
const NVTX_TYPES: &str = "WHERE eventType IN (34, 59, 60)";
const NO_EVENT: u64 = u32::MAX as u64;
const WORK_COLUMNS: &str = "start, end, globalPid, deviceId, streamId, correlationId";

/// A global id has 24 bits for the thread, and above them 24 for the process.
fn pid_and_tid(global: u64) -> (u32, u32) {
    ((global >> 24 & 0xff_ffff) as u32, (global & 0xff_ffff) as u32)
}

/// PyTorch's `emit_nvtx` marks each operator, with its numbers after its name.
fn range_name(text: &str) -> (&str, Category) {
    let end = [", op_id = ", ", seq = "].iter().filter_map(|field| text.find(field)).min();
    match &text[..end.unwrap_or(text.len())] {
        name if end.is_some() && (name.contains("::") || name.contains("Backward")) => {
            (name, Category::Operator)
        }
        name => (name, Category::Region),
    }
}

struct Export<'a> {
    tables: &'a Tables,
    imported: &'a mut Imported,
    /// What turns its times into those since 1970.
    start: u64,
    processes: BTreeMap<u32, Process>,
}

impl Export<'_> {
    fn process(&mut self, row: &Row) -> Result<&mut Process> {
        Ok(self.processes.entry(pid_and_tid(number(row, 2)?).0).or_default())
    }

    fn call(&mut self, row: &Row, name: &str, category: Category, correlation: u64) -> Result<()> {
        let ((start, end), tid) = (times(row, self.start)?, pid_and_tid(number(row, 2)?).1);
        let call = HostSpan { tid, name: self.imported.name(name), category, start, end, correlation };
        self.process(row).map(|process| process.calls.push(call))
    }

    fn work(
        &mut self,
        row: &Row,
        name: Rc<str>,
        category: Category,
        attributes: &[(&'static str, u64)],
    ) -> Result<()> {
        let ((start, end), attributes) = (times(row, self.start)?, self.imported.attributes(attributes));
        let (device, queue, correlation) = (number(row, 3)? as u32, number(row, 4)? as u32, number(row, 5)?);
        let work =
            GpuSpan { name, category, device, queue, start, end, correlation, dispatch: None, attributes };
        self.process(row).map(|process| process.work.push(work))
    }

    fn read_calls(&mut self) -> Result<()> {
        let tables = self.tables;
        let columns = "start, end, globalTid, value, correlationId";
        tables.each("CUPTI_ACTIVITY_KIND_RUNTIME", columns, "JOIN StringIds ON id = nameId", |row| {
            let name = text(row, 3)?;
            let versioned = name.rsplit_once("_v").filter(|(_, version)| version.parse::<u32>().is_ok());
            self.call(row, versioned.map_or(&name, |(name, _)| name), Category::GpuApi, number(row, 4)?)
        })?;
        let (columns, mut order) = ("start, end, globalTid, coalesce(text, value)", 0);
        tables.each(
            "NVTX_EVENTS",
            columns,
            &format!("LEFT JOIN StringIds ON id = textId {NVTX_TYPES}"),
            |row| {
                let text = text(row, 3)?;
                let (name, category) = range_name(&text);
                order += 1;
                self.call(row, name, category, order)
            },
        )
    }

    fn read_work(&mut self) -> Result<()> {
        let tables = self.tables;
        let shape = "gridX, gridY, gridZ, blockX, blockY, blockZ, registersPerThread, staticSharedMemory + dynamicSharedMemory";
        let columns = format!("{WORK_COLUMNS}, value, {shape}");
        tables.each(
            "CUPTI_ACTIVITY_KIND_KERNEL",
            &columns,
            "JOIN StringIds ON id = demangledName",
            |row| {
                let (name, size) = (text(row, 6)?, |column| number(row, column).unwrap_or(0) as u32);
                let name = self.imported.kernel_name(&name);
                self.work(
                    row,
                    name,
                    Category::GpuKernel,
                    &taut_gpu::shape([7, 8, 9].map(size), [10, 11, 12].map(size), size(13), size(14)),
                )
            },
        )?;
        // By default, a graph is traced as a whole.
        tables.each("CUPTI_ACTIVITY_KIND_GRAPH_TRACE", &format!("{WORK_COLUMNS}, graphId"), "", |row| {
            let name = self.imported.name(&format!("graph {}", number(row, 6)?));
            self.work(row, name, Category::GpuKernel, &[])
        })?;
        for (table, kind) in
            [("CUPTI_ACTIVITY_KIND_MEMCPY", "copyKind"), ("CUPTI_ACTIVITY_KIND_MEMSET", "-1")]
        {
            tables.each(table, &format!("{WORK_COLUMNS}, bytes, {kind}"), "", |row| {
                let name = self.imported.name(match number(row, 7)? as i64 {
                    -1 => "memset",
                    1 | 3 | 11 => "copy host to device",
                    2 | 4 | 12 => "copy device to host",
                    5..=8 | 13 => "copy device to device",
                    9 => "copy host to host",
                    10 => "copy device to peer",
                    _ => "copy",
                });
                self.work(row, name, Category::GpuCopy, &[(BYTES_ATTRIBUTE, number(row, 6)?)])
            })?;
        }
        Ok(())
    }

    /// A wait for an event counts only if the export says where events were recorded.
    fn read_orderings(&mut self) -> Result<()> {
        let (tables, mut has_records) = (self.tables, false);
        let ordering = |row: &Row, name, has_stream: bool, has_event: bool| {
            let (stream, event) =
                (has_stream.then_some(number(row, 4)? as u32), has_event.then_some(number(row, 1)?));
            Ok::<_, rusqlite::Error>(Ordering {
                call: number(row, 5)?,
                name,
                device: number(row, 3)? as u32,
                stream,
                event,
            })
        };
        let columns = "eventId, globalPid, deviceId, streamId, correlationId";
        tables.each("CUPTI_ACTIVITY_KIND_CUDA_EVENT", &format!("0, {columns}"), "", |row| {
            has_records = true;
            self.process(row)?.orderings.push(ordering(row, Ordering::RECORD, true, true)?);
            Ok(())
        })?;
        tables.each("CUPTI_ACTIVITY_KIND_SYNCHRONIZATION", &format!("syncType, {columns}"), "", |row| {
            let ordering = match number(row, 0)? {
                1 if has_records => ordering(row, Ordering::HOST_FOR_EVENT, false, true),
                // Version 2025.3 also gives this type to the host's waits for a stream.
                2 if number(row, 1)? == NO_EVENT => ordering(row, Ordering::HOST_FOR_STREAM, true, false),
                2 if has_records => ordering(row, Ordering::STREAM_FOR_EVENT, true, true),
                3 => ordering(row, Ordering::HOST_FOR_STREAM, true, false),
                4 => ordering(row, Ordering::HOST_FOR_CONTEXT, false, false),
                _ => return Ok(()),
            };
            self.process(row)?.orderings.push(ordering?);
            Ok(())
        })
    }

    fn read_names(&mut self, host: &str) -> Result<()> {
        let (tables, mut gpus) = (self.tables, FxHashMap::default());
        tables.each("PROCESSES", "pid, name", "", |row| {
            let name = text(row, 1)?;
            self.processes
                .entry(number(row, 0)? as u32)
                .and_modify(|process| process.command = Some(name.into()));
            Ok(())
        })?;
        tables.each("ThreadNames", "globalTid, value", "JOIN StringIds ON id = nameId", |row| {
            let ((pid, tid), name) = (pid_and_tid(number(row, 0)?), text(row, 1)?);
            self.processes.entry(pid).and_modify(|process| _ = process.thread_names.insert(tid, name.into()));
            Ok(())
        })?;
        tables.each("TARGET_INFO_GPU", "id, name", "", |row| {
            gpus.insert(number(row, 0)? as u32, text(row, 1)?.into_owned());
            Ok(())
        })?;
        for Process { work, devices, .. } in self.processes.values_mut() {
            for number in work.iter().map(|work| work.device) {
                devices.entry(number).or_insert_with(|| {
                    let name = gpus.get(&number).cloned().unwrap_or_else(|| format!("GPU {number}"));
                    Device { name, uuid: format!("GPU {number} of {host}") }
                });
            }
        }
        Ok(())
    }
}

pub fn read(tables: &Tables, imported: &mut Imported) -> Result<()> {
    let (mut start, mut host) = (1 << 40, String::new());
    tables.each("TARGET_INFO_SESSION_START_TIME", "utcEpochNs", "", |row| {
        number(row, 0).map(|time| start = time)
    })?;
    tables.each("TARGET_INFO_SYSTEM_ENV", "value", "WHERE name = 'Hostname'", |row| {
        text(row, 0).map(|name| host = name.into())
    })?;
    let mut export = Export { tables, imported, start, processes: BTreeMap::new() };
    export.read_calls()?;
    export.read_work()?;
    export.read_orderings()?;
    export.read_names(&host)?;
    export.processes.into_iter().for_each(|(pid, process)| export.imported.add_process(&host, pid, process));
    Ok(())
}
