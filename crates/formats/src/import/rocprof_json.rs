//! rocprofv3's JSON. Its records mirror the SDK's structures, and a field that some version lacks reads as 0.

use super::format::{Format, Input, Parsing, Problem};
use super::model::{CountedLaunch, GpuSpan, HostSpan, Imported, Process};
use super::rocprof;
use rustc_hash::FxHashMap;
use serde::Deserialize;
use std::rc::Rc;
use taut_gpu::memory::{self, Allocation};
use taut_recording::{BYTES_ATTRIBUTE, Category, Device};

pub const FORMAT: Format =
    Format { name: "rocprofv3's JSON", hint: None, recognises, read: Parsing::Whole(read) };

const GPU: u32 = 2;

macro_rules! objects {
    ($($name:ident { $($(#[$rename:meta])* $field:ident: $type:ty),* $(,)? })*) => {$(
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct $name { $($(#[$rename])* $field: $type),* }
    )*};
}

objects! {
    File { #[serde(rename = "rocprofiler-sdk-tool")] processes: Vec<TracedProcess> }
    TracedProcess {
        metadata: Metadata,
        agents: Vec<Agent>,
        counters: Vec<Counter>,
        strings: Strings,
        kernel_symbols: Vec<Symbol>,
        callback_records: Callbacks,
        buffer_records: Buffers,
    }
    Metadata { node: Node, pid: u32, init_time: u64, fini_time: u64, command: Vec<String> }
    Node { hostname: String }
    Handle { handle: u64 }
    Agent { id: Handle, #[serde(rename = "type")] kind: u32, gpu_id: u64, name: String, product_name: String }
    Counter { id: Handle, name: String }
    Strings { buffer_records: Vec<RecordKind>, marker_api: Vec<Message> }
    RecordKind { kind: String, operations: Vec<String> }
    Message { key: u64, value: String }
    Symbol { kernel_id: u64, kernel_name: String, arch_vgpr_count: u32 }
    Callbacks { counter_collection: Vec<Collection> }
    Collection { dispatch_data: Record, records: Vec<Value> }
    Value { counter_id: Handle, value: f64 }
    Buffers {
        kernel_dispatch: Vec<Record>,
        memory_copy: Vec<Record>,
        memory_allocation: Vec<Record>,
        hip_api: Vec<Api>,
        hsa_api: Vec<Api>,
        marker_api: Vec<Api>,
        rccl_api: Vec<Api>,
        scratch_memory: Vec<Api>,
    }
    Correlation { internal: u64 }
    Api { kind: usize, operation: usize, thread_id: u32, correlation_id: Correlation, start_timestamp: u64, end_timestamp: u64 }
    Record {
        kind: usize,
        operation: usize,
        correlation_id: Correlation,
        start_timestamp: u64,
        end_timestamp: u64,
        dispatch_info: Dispatch,
        dst_agent_id: Handle,
        src_agent_id: Handle,
        agent_id: Handle,
        #[serde(alias = "allocation_size")] bytes: u64,
        #[serde(alias = "starting_address")] address: Option<Address>,
    }
    Dispatch {
        agent_id: Handle,
        queue_id: Handle,
        kernel_id: u64,
        dispatch_id: u64,
        group_segment_size: u32,
        workgroup_size: Sizes,
        grid_size: Sizes,
    }
    Sizes { x: u32, y: u32, z: u32 }
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Address {
    Number(u64),
    Handle { handle: u64 },
    Text(String),
}

impl Address {
    fn value(&self) -> u64 {
        match self {
            Self::Number(value) | Self::Handle { handle: value } => *value,
            Self::Text(text) => u64::from_str_radix(text.trim_start_matches("0x"), 16).unwrap_or(0),
        }
    }
}

fn recognises(input: &Input) -> bool {
    input.start().trim_start().starts_with('{') && input.start().contains("\"rocprofiler-sdk-tool\"")
}

fn read(input: &Input, imported: &mut Imported) -> Result<(), Problem> {
    let file: File = serde_json::from_str(input.text).map_err(|error| {
        let remedy = if error.is_eof() {
            "It was cut short, as when rocprofv3 is killed"
        } else {
            "Import it as rocprofv3 wrote it"
        };
        let what = error.to_string().replace(&format!(" at line {}", error.line()), ", at");
        Problem(Some(error.line() as u64), format!("{what}. {remedy}"))
    })?;
    for traced in &file.processes {
        let key = (traced.metadata.node.hostname.clone(), traced.metadata.pid);
        let process = Reader::new(traced, imported).process();
        if process.times().any(|time| time >= 1 << 63) {
            return Err(Problem(
                None,
                "it has a time that no clock gives. Import it as rocprofv3 wrote it".into(),
            ));
        }
        if imported.processes.insert(key, process).is_some() {
            return Err(Problem(
                None,
                format!("another file has process {} too. Import one run at a time", traced.metadata.pid),
            ));
        }
    }
    Ok(())
}

struct Reader<'a> {
    traced: &'a TracedProcess,
    imported: &'a mut Imported,
    /// The number of each GPU, by its agent's handle.
    gpus: FxHashMap<u64, u32>,
    symbols: FxHashMap<u64, &'a Symbol>,
    kernel_names: FxHashMap<u64, Rc<str>>,
}

impl<'a> Reader<'a> {
    fn new(traced: &'a TracedProcess, imported: &'a mut Imported) -> Self {
        let gpus = traced
            .agents
            .iter()
            .filter(|agent| agent.kind == GPU)
            .map(|agent| agent.id.handle)
            .zip(0..)
            .collect();
        let symbols = traced.kernel_symbols.iter().map(|symbol| (symbol.kernel_id, symbol)).collect();
        Self { traced, imported, gpus, symbols, kernel_names: FxHashMap::default() }
    }

    /// The names of a record's kind and of its operation.
    fn names(&self, kind: usize, operation: usize) -> (&'a str, &'a str) {
        let kind = self.traced.strings.buffer_records.get(kind);
        let operation = kind.and_then(|kind| kind.operations.get(operation));
        (kind.map_or("", |kind| &kind.kind), operation.map_or("(unnamed)", String::as_str))
    }

    fn gpu(&self, agent: &Handle) -> Option<u32> {
        self.gpus.get(&agent.handle).copied()
    }

    fn process(mut self) -> Process {
        let TracedProcess {
            metadata,
            agents,
            counters,
            strings,
            callback_records,
            buffer_records: records,
            ..
        } = self.traced;
        let device = |agent: &Agent| Device {
            name: if agent.product_name.is_empty() { &agent.name } else { &agent.product_name }.clone(),
            uuid: format!("{}-{}", metadata.node.hostname, agent.gpu_id),
        };
        let mut process = Process {
            command: Some(taut_recording::command_line(metadata.command.iter().map(String::as_bytes)))
                .filter(|command| !command.is_empty()),
            extent: (metadata.init_time > 0 && metadata.fini_time >= metadata.init_time)
                .then_some((metadata.init_time, metadata.fini_time)),
            devices: agents.iter().filter_map(|agent| Some((self.gpu(&agent.id)?, device(agent)))).collect(),
            gpus: (0..self.gpus.len() as u32).collect(),
            ..Process::default()
        };
        let messages: FxHashMap<_, _> =
            strings.marker_api.iter().map(|message| (message.key, &*message.value)).collect();
        for api in [
            &records.hip_api,
            &records.hsa_api,
            &records.marker_api,
            &records.rccl_api,
            &records.scratch_memory,
        ]
        .into_iter()
        .flatten()
        {
            let ((domain, function), correlation) =
                (self.names(api.kind, api.operation), api.correlation_id.internal);
            let (category, start) =
                (rocprof::call_category(domain).unwrap_or(Category::Region), api.start_timestamp);
            let message = messages.get(&correlation).filter(|_| category == Category::Region);
            let name = self.imported.name(message.unwrap_or(&function));
            process.calls.push(HostSpan {
                tid: api.thread_id,
                name,
                category,
                start,
                end: api.end_timestamp.max(start),
                correlation,
            });
        }
        process.work.extend(records.kernel_dispatch.iter().map(|record| self.kernel(record)));
        process.work.extend(records.memory_copy.iter().map(|record| self.copy(record)));
        process.allocations.extend(records.memory_allocation.iter().map(|record| self.allocation(record)));
        let counters: FxHashMap<_, _> =
            counters.iter().map(|counter| (counter.id.handle, self.imported.name(&counter.name))).collect();
        for Collection { dispatch_data, records } in &callback_records.counter_collection {
            let mut counted = CountedLaunch { work: self.kernel(dispatch_data), values: Vec::new() };
            for Value { counter_id: Handle { handle }, value } in records {
                counted.add(
                    counters
                        .get(handle)
                        .cloned()
                        .unwrap_or_else(|| self.imported.name(&format!("counter {handle}"))),
                    *value,
                );
            }
            process.counted.push(counted);
        }
        process.calls.retain(|call| call.start > 0);
        let before = process.work.len();
        process.work.retain(|work| work.start > 0);
        if before > process.work.len() {
            self.imported.warn(format!(
                "{} kernels or copies have no times, and are left out",
                before - process.work.len()
            ));
        }
        process
    }

    fn work(record: &Record, name: Rc<str>, category: Category, device: Option<u32>) -> GpuSpan {
        let (start, correlation, device) =
            (record.start_timestamp, record.correlation_id.internal, device.unwrap_or(0));
        GpuSpan {
            name,
            category,
            device,
            queue: 0,
            start,
            end: record.end_timestamp.max(start),
            correlation,
            dispatch: None,
            attributes: Default::default(),
        }
    }

    fn kernel(&mut self, record: &Record) -> GpuSpan {
        let (info, symbol) = (&record.dispatch_info, self.symbols.get(&record.dispatch_info.kernel_id));
        let name = self.kernel_names.entry(info.kernel_id).or_insert_with(|| match symbol {
            Some(symbol) => {
                self.imported.name(&taut_symbols::demangle(symbol.kernel_name.trim_end_matches(".kd")))
            }
            None => self.imported.name(&format!("kernel {}", info.kernel_id)),
        });
        let [items, group] = [&info.grid_size, &info.workgroup_size].map(|sizes| [sizes.x, sizes.y, sizes.z]);
        GpuSpan {
            queue: info.queue_id.handle as u32,
            dispatch: Some(info.dispatch_id),
            attributes: rocprof::kernel_attributes(
                items,
                group,
                symbol.map_or(0, |symbol| symbol.arch_vgpr_count),
                info.group_segment_size,
            ),
            ..Self::work(record, name.clone(), Category::GpuKernel, self.gpu(&info.agent_id))
        }
    }

    fn copy(&mut self, record: &Record) -> GpuSpan {
        let name = self.imported.name(&rocprof::copy_name(self.names(record.kind, record.operation).1));
        let device = self.gpu(&record.src_agent_id).or(self.gpu(&record.dst_agent_id));
        GpuSpan {
            attributes: [(BYTES_ATTRIBUTE, record.bytes)].into(),
            ..Self::work(record, name, Category::GpuCopy, device)
        }
    }

    fn allocation(&self, record: &Record) -> (Allocation, u64) {
        let gpu = self.gpu(&record.agent_id);
        let allocation = Allocation {
            time: record.end_timestamp,
            device: gpu.unwrap_or(0),
            kind: if gpu.is_some() { memory::DEVICE } else { "pinned" }.into(),
            address: record.address.as_ref().map_or(0, Address::value),
            bytes: record.bytes,
            is_free: self.names(record.kind, record.operation).1.contains("FREE"),
        };
        (allocation, record.correlation_id.internal)
    }
}
