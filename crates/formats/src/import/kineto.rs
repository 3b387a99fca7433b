//! The traces of PyTorch's profiler, as its library Kineto writes them.

use super::format::{Format, Input, Parsing, Problem};
use super::json_stream::JsonStream;
use super::model::{Collective, GpuSpan, HostSpan, Imported, Ordering, Process, Waiter};
use rustc_hash::FxHashSet;
use serde::Deserialize;
use serde_json::Value;
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;
use std::rc::Rc;
use taut_recording::{BYTES_ATTRIBUTE, Category, Device};

pub const FORMAT: Format =
    Format { name: "a trace of PyTorch's profiler", hint: None, recognises, read: Parsing::Stream(read) };

#[derive(Default, Deserialize)]
#[serde(default)]
struct Event<'a> {
    #[serde(borrow)]
    ph: Cow<'a, str>,
    #[serde(borrow)]
    cat: Cow<'a, str>,
    #[serde(borrow)]
    name: Cow<'a, str>,
    pid: Value,
    tid: Value,
    /// In microseconds.
    ts: f64,
    dur: f64,
    args: Arguments,
}

/// Versions differ in which of these they write as text.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Arguments {
    name: Value,
    correlation: Value,
    device: Value,
    stream: Value,
    bytes: Value,
    grid: Value,
    block: Value,
    #[serde(rename = "registers per thread")]
    registers: Value,
    #[serde(rename = "shared memory")]
    shared_bytes: Value,
    #[serde(rename = "Process Group Name")]
    group: Value,
    #[serde(rename = "Collective name")]
    collective: Value,
    #[serde(rename = "In msg nelems")]
    items: Value,
    dtype: Value,
    wait_on_stream: Value,
    wait_on_cuda_event_record_corr_id: Value,
}

fn recognises(input: &Input) -> bool {
    let start = input.start();
    start.trim_start().starts_with('{')
        && ["\"schemaVersion\"", "\"traceEvents\""].iter().any(|key| start.contains(key))
}

/// Also of text such as `stream 7`. None for -1, which stands for nothing.
fn number(value: &Value) -> Option<u64> {
    value.as_u64().or_else(|| value.as_str()?.trim().rsplit(' ').next()?.parse().ok())
}

/// An id of a thread may be that of `pthread_self`, and may be written with a sign.
fn id(value: &Value) -> Option<u32> {
    number(value).or(value.as_i64().map(|id| id as u64)).map(|id| id as u32)
}

/// The whole microseconds since 1970 already fill a float.
fn nanoseconds(microseconds: f64) -> Option<u64> {
    (0.0..4e15)
        .contains(&microseconds)
        .then(|| microseconds as u64 * 1000 + (microseconds.fract() * 1e3).round() as u64)
}

fn copy_name(name: &str) -> &'static str {
    match name.split(' ').nth(1).unwrap_or_default() {
        "HtoD" | "HtoA" => "copy host to device",
        "DtoH" | "AtoH" => "copy device to host",
        "DtoD" | "DtoA" | "AtoD" | "AtoA" => "copy device to device",
        "HtoH" => "copy host to host",
        "PtoP" => "copy device to peer",
        _ => "copy",
    }
}

#[derive(Default)]
struct Trace {
    /// By pid. Events of a GPU have none, and go to the process with the most calls.
    hosts: BTreeMap<u32, Process>,
    gpus: Process,
    /// Of the keys beside the events, those that are used.
    header: BTreeMap<String, Value>,
    spans: u64,
    damaged: u64,
    unknown: BTreeMap<String, u64>,
}

impl Trace {
    /// None if the event lacks what its kind needs.
    fn add(&mut self, event: &Event, imported: &mut Imported) -> Option<()> {
        if event.ph == "M" {
            self.name(event);
        }
        // The other phases are arrows, which repeat the correlation ids, and instants.
        if event.ph != "X" {
            return Some(());
        }
        let (start, name) = (nanoseconds(event.ts)?, &*event.name);
        let (end, correlation) = (start + nanoseconds(event.dur)?, number(&event.args.correlation));
        let (name, category) = match &*event.cat {
            "kernel" | "Kernel" => (name, Category::GpuKernel),
            "gpu_memcpy" | "Memcpy" => (copy_name(name), Category::GpuCopy),
            "gpu_memset" | "Memset" => ("memset", Category::GpuCopy),
            "cuda_runtime" | "cuda_driver" | "Runtime" => (name, Category::GpuApi),
            "cuda_sync" => return self.order(event, correlation?),
            _ if name.starts_with("ProfilerStep#") && event.cat != "gpu_user_annotation" => {
                ("ProfilerStep", Category::Region)
            }
            "cpu_op" | "user_annotation" if name.starts_with("gloo:") => (name, Category::Gloo),
            "cpu_op" | "Operator" => (name, Category::Operator),
            "user_annotation" => (name, Category::Region),
            // Python's stacks are made of the functions that have a file.
            "python_function" if name.starts_with("<built-in") => return Some(()),
            "python_function" => name
                .strip_prefix("nn.Module: ")
                .map_or((name, Category::Python), |layer| (layer, Category::Layer)),
            // These follow from other events.
            "gpu_user_annotation" | "Trace" => return Some(()),
            other => {
                let kind =
                    if self.unknown.len() < 8 || self.unknown.contains_key(other) { other } else { "others" };
                *self.unknown.entry(format!("{kind:.40}")).or_default() += 1;
                return Some(());
            }
        };
        let name =
            if category == Category::GpuKernel { imported.kernel_name(name) } else { imported.name(name) };
        self.spans += 1;
        if [Category::GpuKernel, Category::GpuCopy].contains(&category) {
            let work = work(event, name, category, (start, end), imported)?;
            self.gpus.collectives.extend(nccl_collective(&work, &event.args, imported));
            self.gpus.work.push(work);
            return Some(());
        }
        let correlation = if category == Category::GpuApi { correlation.unwrap_or(0) } else { self.spans };
        let (span, process) = (
            HostSpan { tid: id(&event.tid)?, name, category, start, end, correlation },
            self.hosts.entry(id(&event.pid)?).or_default(),
        );
        if category == Category::Gloo {
            process.collectives.extend(gloo_collective(&span, imported));
        }
        if category == Category::Python { &mut process.frames } else { &mut process.calls }.push(span);
        Some(())
    }

    fn name(&mut self, event: &Event) -> Option<()> {
        let (name, process) = (event.args.name.as_str()?, self.hosts.entry(id(&event.pid)?).or_default());
        match &*event.name {
            "process_name" => process.command = Some(name.into()),
            "thread_name" => {
                let name = name.split_once('(').map_or(name, |(_, name)| name.trim_end_matches(')'));
                process.thread_names.entry(id(&event.tid)?).or_insert(name.into());
            }
            _ => {}
        }
        Some(())
    }

    /// An event goes by the call that recorded it.
    fn order(&mut self, Event { name, args, .. }: &Event, call: u64) -> Option<()> {
        let (device, stream) =
            (number(&args.device)? as u32, number(&args.stream).map(|stream| stream as u32));
        let recorded = number(&args.wait_on_cuda_event_record_corr_id).zip(number(&args.wait_on_stream));
        let (orderings, event) = (&mut self.gpus.orderings, recorded.map(|(call, _)| call));
        orderings.extend(recorded.map(|(call, stream)| Ordering {
            call,
            name: Ordering::RECORD,
            device,
            stream: Some(stream as u32),
            event,
        }));
        let (name, stream) = match &**name {
            "Context Sync" => (Ordering::HOST_FOR_CONTEXT, None),
            "Stream Sync" => (Ordering::HOST_FOR_STREAM, Some(stream?)),
            "Event Sync" if event.is_some() => (Ordering::HOST_FOR_EVENT, None),
            "Stream Wait Event" if event.is_some() => (Ordering::STREAM_FOR_EVENT, Some(stream?)),
            _ => return Some(()),
        };
        orderings.push(Ordering { call, name, device, stream, event });
        Some(())
    }

    /// Names may have bad UTF-8 and control bytes.
    fn add_text(&mut self, text: &[u8], imported: &mut Imported) {
        let added = match serde_json::from_slice(text) {
            Ok(event) => self.add(&event, imported),
            Err(_) => {
                let mended = String::from_utf8_lossy(text).replace(|own: char| own.is_ascii_control(), " ");
                serde_json::from_str(&mended).ok().and_then(|event| self.add(&event, imported))
            }
        };
        self.damaged += u64::from(added.is_none());
    }

    /// None if the text has no end.
    fn read(&mut self, mut stream: JsonStream<&mut dyn Read>, imported: &mut Imported) -> Option<()> {
        const USED: [&str; 5] =
            ["schemaVersion", "deviceProperties", "distributedInfo", "baseTimeNanoseconds", "host_name"];
        stream.take(b'{');
        while !stream.take(b'}') {
            let key: String = serde_json::from_slice(stream.value()?).unwrap_or_default();
            if key == "traceEvents" && stream.take(b'[') {
                while !stream.take(b']') {
                    self.add_text(stream.value()?, imported);
                }
            } else if let (value, true) = (stream.value()?, USED.contains(&&*key)) {
                self.header.insert(key, serde_json::from_slice(value).unwrap_or_default());
            }
        }
        Some(())
    }
}

/// Sends and receives are no collectives.
fn is_between_two(name: &str) -> bool {
    ["send", "recv"].iter().any(|word| name.to_lowercase().contains(word))
}

/// The trace names no group of Gloo's.
fn gloo_collective(span: &HostSpan, imported: &mut Imported) -> Option<Collective> {
    const NEEDING_ALL: [&str; 4] = ["all_reduce", "all_gather", "reduce_scatter", "barrier"];
    (!is_between_two(&span.name)).then(|| Collective {
        group: imported.name("gloo"),
        name: span.name.clone(),
        waiter: Waiter::Thread { tid: span.tid },
        needs_all: NEEDING_ALL.iter().any(|kind| span.name.contains(kind)),
        start: span.start,
        end: span.end,
        bytes: 0,
    })
}

/// Older traces name no group, and there each group has a stream of its own.
fn nccl_collective(work: &GpuSpan, args: &Arguments, imported: &mut Imported) -> Option<Collective> {
    taut_analysis::is_collective_kernel(&work.name).then_some(())?;
    let name = args.collective.as_str().unwrap_or(&work.name);
    (!is_between_two(name)).then_some(())?;
    let group = args.group.as_str().map_or_else(|| format!("stream {}", work.queue), String::from);
    let item_bytes = match args.dtype.as_str().unwrap_or_default() {
        "Double" | "Long" => 8,
        "Float" | "Int" => 4,
        "Half" | "BFloat16" | "Short" => 2,
        _ => 1,
    };
    let bytes = number(&args.items).unwrap_or(0).saturating_mul(item_bytes);
    Some(Collective {
        group: imported.name(&group),
        name: imported.name(name),
        waiter: Waiter::Kernel { launch: work.correlation },
        needs_all: true,
        start: work.start,
        end: work.end,
        bytes,
    })
}

fn work(
    Event { pid, tid, args, .. }: &Event,
    name: Rc<str>,
    category: Category,
    (start, end): (u64, u64),
    imported: &mut Imported,
) -> Option<GpuSpan> {
    let small = |value: &Value| number(value).map(|number| number as u32);
    let axes = |sizes: &Value| Some([small(&sizes[0])?, small(&sizes[1])?, small(&sizes[2])?]);
    let [registers, shared_bytes] =
        [&args.registers, &args.shared_bytes].map(|value| small(value).unwrap_or(0));
    let shape = axes(&args.grid)
        .zip(axes(&args.block))
        .map(|(grid, block)| taut_gpu::shape(grid, block, registers, shared_bytes));
    let attributes = Vec::from_iter(
        shape.into_iter().flatten().chain(number(&args.bytes).map(|bytes| (BYTES_ATTRIBUTE, bytes))),
    );
    Some(GpuSpan {
        name,
        category,
        device: small(&args.device).or(small(pid))?,
        queue: small(&args.stream).or(small(tid))?,
        start,
        end,
        correlation: number(&args.correlation).unwrap_or(0),
        dispatch: None,
        attributes: imported.attributes(&attributes),
    })
}

fn read(path: &Path, reader: &mut dyn Read, imported: &mut Imported) -> Result<(), Problem> {
    let (mut trace, file) = (Trace::default(), path.file_name().unwrap_or_default().display());
    let has_end = trace.read(JsonStream::new(reader), imported).is_some();
    let Trace { mut hosts, mut gpus, header, spans, damaged, unknown } = trace;
    let value = |key| header.get(key).unwrap_or(&Value::Null);
    if let Some(version @ 2..) = number(value("schemaVersion")) {
        return Err(Problem(
            None,
            format!("its schema is version {version}, and Taut reads version 1. Upgrade Taut"),
        ));
    } else if spans == 0 {
        let cause = if has_end {
            "it is a trace, but has no event of PyTorch's profiler"
        } else {
            "it ends before its first event"
        };
        return Err(Problem(None, format!("{cause}. Import a whole file from `export_chrome_trace`")));
    }
    let unknown =
        Vec::from_iter(unknown.iter().map(|(kind, count)| format!("{count} of `{kind}`"))).join(", ");
    let warnings = [
        (!has_end, format!("{file} is cut short, so the events that it would end with are missing")),
        (damaged > 0, format!("{file} has damaged events, which are left out: {damaged}")),
        (!unknown.is_empty(), format!("{file} has events of unknown kinds, which are left out: {unknown}")),
    ];
    warnings.into_iter().filter(|(holds, _)| *holds).for_each(|(_, warning)| imported.warn(warning));

    let (rank, host) =
        (number(&value("distributedInfo")["rank"]).map(|rank| rank as u32), value("host_name").as_str());
    let owner = host.map_or_else(|| format!("rank {}", rank.unwrap_or(0)), String::from);
    let busiest = hosts.iter().max_by_key(|(_, process)| process.calls.len()).map_or(0, |(&pid, _)| pid);
    let process = hosts.entry(busiest).or_default();
    for device in gpus.work.iter().map(|work| work.device) {
        process.devices.entry(device).or_insert_with(|| {
            let mut all = value("deviceProperties").as_array().into_iter().flatten();
            let name = all.find(|own| own["id"] == device).and_then(|own| own["name"].as_str());
            let name = name.filter(|name| !name.is_empty()).map_or(format!("GPU {device}"), String::from);
            Device { name, uuid: format!("GPU {device} of {owner}") }
        });
    }
    process.collectives.append(&mut gpus.collectives);
    (process.work, process.orderings, process.rank) = (std::mem::take(&mut gpus.work), gpus.orderings, rank);
    let has_calls = hosts.values().any(|process| !process.calls.is_empty());
    for (pid, mut process) in hosts {
        // Python's calls do not tell work from waiting, so a thread that has nothing else may only have slept.
        let working = FxHashSet::from_iter(process.calls.iter().map(|call| call.tid));
        process.frames.retain(|frame| !has_calls || working.contains(&frame.tid));
        process.shift(number(value("baseTimeNanoseconds")).unwrap_or(0).min(1 << 61));
        imported.add_process(host.unwrap_or_default(), pid, Process { has_cycles: true, ..process });
    }
    Ok(())
}
