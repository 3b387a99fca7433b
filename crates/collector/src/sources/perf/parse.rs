//! Perf records, in the layouts that `descriptor` asks for. See `linux/perf_event.h`.

use super::Trigger;
use perf_event_open_sys::bindings::*;
use std::sync::LazyLock;
use taut_ingest::input::{Mapping, MemoryEvent, Observation, Observed, PerfRing, StackSample, path_from};
use taut_ingest::time::MILLISECOND;
use taut_symbols::{FileOffset, Registers};
use taut_wire::arch::{PERF_REGISTER_ORDER, RegisterValues};

struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (bytes, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*bytes)
    }

    fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_ne_bytes)
    }

    fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_ne_bytes)
    }

    /// The record's type and its `misc` flags.
    fn header(&mut self) -> Option<(u32, u32)> {
        Some((self.u32()?, self.u32()? & 0xffff))
    }

    fn text(&self) -> &'a [u8] {
        self.0.split(|&byte| byte == 0).next().unwrap_or_default()
    }
}

fn lost(mut fields: Fields, ring_kind: PerfRing) -> Option<Observed> {
    let _id = fields.u64()?;
    Some(Observed::Lost { count: fields.u64()?, ring_kind })
}

pub fn lifecycle(record: &[u8], cpu: u32) -> Option<Observation> {
    let (body, trailer) = record.split_last_chunk::<16>()?;
    let (mut fields, mut trailer) = (Fields(body), Fields(trailer));
    let (mut pid, mut tid, time) = (trailer.u32()?, trailer.u32()?, trailer.u64()?);
    let (kind, flags) = fields.header()?;
    let has = |flag| flags & flag != 0;
    let what = match kind {
        PERF_RECORD_SWITCH if has(PERF_RECORD_MISC_SWITCH_OUT) => {
            Observed::SwitchedOut { cpu, was_preempted: has(PERF_RECORD_MISC_SWITCH_OUT_PREEMPT) }
        }
        PERF_RECORD_SWITCH => Observed::SwitchedIn { cpu },
        PERF_RECORD_FORK | PERF_RECORD_EXIT => {
            let (parent_pid, parent_tid);
            (pid, parent_pid, tid, parent_tid) = (fields.u32()?, fields.u32()?, fields.u32()?, fields.u32()?);
            match kind {
                PERF_RECORD_FORK => Observed::Started { parent: Some((parent_pid, parent_tid)) },
                _ => Observed::Ended { cpu_ns: None },
            }
        }
        PERF_RECORD_COMM => {
            (pid, tid) = (fields.u32()?, fields.u32()?);
            let name = fields.text().into();
            if has(PERF_RECORD_MISC_COMM_EXEC) { Observed::Exec { name } } else { Observed::Renamed { name } }
        }
        PERF_RECORD_MMAP2 => {
            let (_ids, start, length, offset) = (fields.u64()?, fields.u64()?, fields.u64()?, fields.u64()?);
            let ([id_length, _, _, _, id @ ..], _access) = (fields.array::<24>()?, fields.u64()?);
            let build_id = id.get(..id_length.into()).filter(|_| has(PERF_RECORD_MISC_MMAP_BUILD_ID));
            let inode = if build_id.is_some() { 0 } else { u64::from_ne_bytes(*id[4..].first_chunk()?) };
            let (path, build_id) = (path_from(fields.text()), build_id.unwrap_or_default().into());
            Observed::Mapped(Box::new(Mapping {
                start,
                end: start.saturating_add(length),
                offset: FileOffset(offset),
                path,
                inode,
                build_id,
            }))
        }
        PERF_RECORD_LOST => lost(fields, PerfRing::Lifecycle)?,
        _ => return None,
    };
    Some(Observation { time, pid, tid, what })
}

static OWN_PID: LazyLock<u32> = LazyLock::new(std::process::id);

/// The kernel ends a throttling at its next tick, which can be this far off.
const LONGEST_THROTTLING_NS: u64 = 10 * MILLISECOND;

/// `source` maps an event's id to its trigger, its period, and whether it has an address.
/// `keeps` is asked of each of the clock's samples, before its stack is copied.
pub fn sample(
    record: &[u8],
    cpu: u32,
    source: impl Fn(u64) -> Option<(Trigger, u64, bool)>,
    keeps: impl FnOnce() -> bool,
) -> Option<Observation> {
    let mut fields = Fields(record);
    let (kind, flags) = fields.header()?;
    if kind != PERF_RECORD_SAMPLE {
        let mut trailer = Fields(record.last_chunk::<16>()?);
        let (time, trigger) = (trailer.u64()?, source(trailer.u64()?)?.0);
        let what = match kind {
            PERF_RECORD_LOST => lost(fields, PerfRing::Samples)?,
            PERF_RECORD_THROTTLE if trigger != Trigger::Burst => Observed::Throttled {
                cpu,
                until: (trigger == Trigger::Clock).then_some(time + LONGEST_THROTTLING_NS),
            },
            _ => return None,
        };
        return Some(Observation { time, pid: 0, tid: 0, what });
    }
    let ((trigger, weight, has_address), pid, tid, time) =
        (source(fields.u64()?)?, fields.u32()?, fields.u32()?, fields.u64()?);
    // Switching a clock on also does so for the collector's own threads.
    if trigger == Trigger::Unwanted || pid == *OWN_PID {
        return None;
    }
    if trigger == Trigger::Clock && !keeps() {
        return Some(Observation { time, pid, tid, what: Observed::SampleSkipped });
    }
    let memory_event =
        if has_address { Some(MemoryEvent::Fault { address: fields.u64()?, count: weight }) } else { None };
    let abi = fields.u64()?;
    let registers =
        if abi == PERF_SAMPLE_REGS_ABI_NONE.into() { None } else { Some(registers(&mut fields)?) };
    let room = fields.u64()? as usize;
    let (stack, rest) = fields.0.split_at_checked(room)?;
    let sample = StackSample {
        event: if let Trigger::Event(event) = trigger { Some(event) } else { None },
        weight,
        in_kernel: flags & PERF_RECORD_MISC_CPUMODE_MASK == PERF_RECORD_MISC_KERNEL,
        registers: registers.filter(|_| abi == PERF_SAMPLE_REGS_ABI_64.into()),
        stack: stack.get(..Fields(rest).u64().unwrap_or(0) as usize)?.into(),
        python: None,
        memory_event,
    };
    let what = if trigger == Trigger::Burst { Observed::SampledInBurst } else { Observed::Sampled };
    Some(Observation { time, pid, tid, what: what(Box::new(sample)) })
}

fn registers(fields: &mut Fields) -> Option<Registers> {
    let mut values = RegisterValues::default();
    for dwarf_number in PERF_REGISTER_ORDER {
        values[dwarf_number] = fields.u64()?;
    }
    Some(Registers::from_dwarf_order(values))
}
