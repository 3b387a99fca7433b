//! The SDK's buffer of kernels, copies and allocations, turned into vendor-neutral messages.

use super::kernels::Dispatch;
use super::streams::Stream;
use super::{TOOL, Tool};
use crate::sys::Text;
use crate::thread::trace;
use core::ptr::{null, null_mut};
use core::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use taut_vendors::rocprofiler::{Data, Header, Status};
use taut_wire::record::{GpuAllocation, GpuCopy, GpuDropped, GpuKernel, GpuWork};

const BUFFER_BYTES: usize = 1 << 20;
const LOSSLESS: u32 = 2;
const TRACING: u32 = 1;
/// Copies have no queue, and no queue has this number.
const COPY_QUEUE: u32 = 0;
/// Work whose stream is not known goes by its queue, in contexts that are numbered from here.
const FIRST_CONTEXT_OF_QUEUES: u32 = 256;

type SendRecord = unsafe fn(&BufferRecord, &Tool, &dyn Fn(u64) -> u64);

/// The numbers of the record kinds differ between versions, so the kinds are found by name.
static KINDS: [(&str, SendRecord, AtomicU32); 3] = [
    ("KERNEL_DISPATCH", BufferRecord::send_kernel, AtomicU32::new(0)),
    ("MEMORY_COPY", BufferRecord::send_copy, AtomicU32::new(0)),
    ("MEMORY_ALLOCATION", BufferRecord::send_allocation, AtomicU32::new(0)),
];

pub fn new_buffer(
    tool: &Tool,
    context: u64,
    callback: taut_vendors::rocprofiler::OnBuffer,
    data: Data,
) -> Result<u64, Status> {
    let mut buffer = 0;
    // SAFETY: the SDK is starting its tools.
    unsafe {
        tool.sdk.create_buffer(
            context,
            BUFFER_BYTES,
            BUFFER_BYTES / 8 * 7,
            LOSSLESS,
            callback,
            data,
            &mut buffer,
        )
    }?;
    Ok(buffer)
}

pub fn configure(tool: &Tool) -> Result<u64, Status> {
    const LAST_KIND_TO_TRY: u32 = 20;
    let buffer = new_buffer(tool, tool.context, on_buffer, null_mut())?;
    for kind in 1..=LAST_KIND_TO_TRY {
        let mut name = null();
        // SAFETY: the SDK gives null or a static string. An empty list of operations means all of them.
        unsafe {
            let _ = tool.sdk.buffer_kind_name(kind, &mut name, &mut 0);
            if let Some((.., number)) =
                KINDS.iter().find(|(own, ..)| own.as_bytes() == taut_vendors::text(name).to_bytes())
            {
                number.store(kind, Ordering::Relaxed);
                let what = Text::<64>::of(&[b"AMD's ", taut_vendors::text(name).to_bytes(), b" is"]);
                super::warn_if_refused(
                    what.as_bytes(),
                    tool.sdk.trace_into_buffer(tool.context, kind, null(), 0, buffer),
                );
            }
        }
    }
    Ok(buffer)
}

unsafe extern "C" fn on_buffer(_: u64, _: u64, headers: *const &Header, count: usize, _: Data, dropped: u64) {
    static DROPPED_SO_FAR: AtomicU64 = AtomicU64::new(0);
    let (Some(tool), clock) = (TOOL.get(), super::clock()) else { return };
    // SAFETY: the SDK passes that many.
    for header in (0..count).map(|index| unsafe { headers.add(index).read() }) {
        let matches = |(.., number): &&(_, _, AtomicU32)| number.load(Ordering::Relaxed) == header.kind;
        if let Some((_, send, _)) = KINDS.iter().find(matches).filter(|_| header.category == TRACING) {
            // SAFETY: the payload is a record of the kind that `send` reads.
            unsafe { send(&BufferRecord(header.payload), tool, &clock) };
        }
    }
    if let count @ 1.. = dropped.saturating_sub(DROPPED_SO_FAR.fetch_max(dropped, Ordering::Relaxed)) {
        trace::message(&GpuDropped { count }, &[]);
    }
}

struct BufferRecord(*const u8);

// Each unsafe method needs a whole record of the kind that the method reads.
impl BufferRecord {
    unsafe fn at<T>(&self, offset: usize) -> T {
        // SAFETY: the caller's promise: the record has a plain value of this type at this offset.
        unsafe { self.0.add(offset).cast::<T>().read_unaligned() }
    }

    unsafe fn work(&self, device: u32, queue: u32, clock: &dyn Fn(u64) -> u64) -> GpuWork {
        // SAFETY: the caller's promise. The offsets are those of the header's layout.
        unsafe {
            let (start, end, correlation) = (clock(self.at(40)), clock(self.at(48)), self.at(16));
            let (context, stream, graph) = match Stream::from_tag(self.at(24)) {
                Some(stream) => (stream.device.into(), stream.number, stream.graph.into()),
                None => (FIRST_CONTEXT_OF_QUEUES + device, queue, 0),
            };
            GpuWork { start, end, device, context, stream, correlation, graph, graph_node: 0 }
        }
    }

    unsafe fn send_kernel(&self, tool: &Tool, clock: &dyn Fn(u64) -> u64) {
        // SAFETY: the caller's promise. The offsets are those of the header's layout.
        unsafe {
            let dispatch: Dispatch = self.at(56);
            let mut grid = dispatch.grid;
            grid.iter_mut()
                .zip(dispatch.group)
                .for_each(|(items, group)| *items = items.div_ceil(group.max(1)));
            let kernel = GpuKernel {
                work: self.work(
                    tool.gpu(dispatch.agent).map_or(0, |gpu| gpu.number),
                    dispatch.queue as u32,
                    clock,
                ),
                grid,
                block: dispatch.group,
                registers: dispatch.kernel().1,
                shared_bytes: dispatch.shared_bytes,
            };
            trace::message(&kernel, dispatch.symbol());
        }
    }

    unsafe fn send_copy(&self, tool: &Tool, clock: &dyn Fn(u64) -> u64) {
        // SAFETY: the caller's promise. The offsets are those of the header's layout.
        unsafe {
            let [to, from] = [56, 64].map(|offset| tool.gpu(self.at(offset)).map(|gpu| gpu.number));
            let name = match (from, to) {
                (None, None) => "copy host to host",
                (None, Some(_)) => "copy host to device",
                (Some(_), None) => "copy device to host",
                _ if from == to => "copy device to device",
                _ => "copy device to peer",
            };
            let work = self.work(from.or(to).unwrap_or(0), COPY_QUEUE, clock);
            trace::message(&GpuCopy { work, bytes: self.at(72) }, name.as_bytes());
        }
    }

    unsafe fn send_allocation(&self, tool: &Tool, clock: &dyn Fn(u64) -> u64) {
        // SAFETY: the caller's promise. The offsets are those of the header's layout.
        unsafe {
            const FIRST_FREE: u32 = 3;
            let [_, end, agent, address, bytes] = self.at(if super::is_major_one() { 48 } else { 40 });
            let gpu = tool.gpu(agent);
            let allocation = GpuAllocation {
                is_free: (self.at::<u32>(12) >= FIRST_FREE).into(),
                correlation: self.at(16),
                address,
                bytes,
                time: clock(end),
                device: gpu.map_or(0, |gpu| gpu.number),
            };
            trace::message(&allocation, if gpu.is_some() { b"device" } else { b"pinned" });
        }
    }
}
