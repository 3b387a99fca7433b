//! CUPTI's activity buffers, turned into vendor-neutral messages.
//!
//! From CUDA 12.0 to 13.5 each record grew only at its end, so one set of offsets reads them all. The
//! tests check these offsets against the headers of several versions.

use super::correlation;
use super::cupti::{self, Cupti, SUCCESS};
use crate::ring::arena;
use crate::sys;
use crate::thread::{Name, trace};
use core::ffi::{c_char, c_void};
use core::ptr::{null, null_mut};
use taut_wire::record::{
    CudaPaging, GpuAllocation, GpuCopy, GpuDevice, GpuDropped, GpuKernel, GpuWork, PagingWatched,
};

mod kind {
    pub const COPY: u32 = 1;
    pub const FILL: u32 = 2;
    pub const DEVICE: u32 = 8;
    pub const KERNEL: u32 = 10;
    pub const PEER_COPY: u32 = 22;
    pub const PAGING: u32 = 25;
    pub const MEMORY: u32 = 49;
}

const KINDS: [u32; 6] = {
    use kind::*;
    [KERNEL, COPY, FILL, PEER_COPY, DEVICE, MEMORY]
};

pub fn enable(cupti: &Cupti) -> Result<(), &'static str> {
    extern "C" fn now() -> u64 {
        sys::monotonic_ns()
    }
    // SAFETY: the callbacks have CUPTI's types, and the other arguments are plain numbers.
    unsafe {
        if (cupti.set_clock)(now) != SUCCESS || (cupti.set_buffers)(on_request, on_completion) != SUCCESS {
            return Err("CUPTI refused to trace activity");
        }
        // With gaps in them, the records of allocations would add up to a wrong total.
        let is_left_out = |kind| kind == kind::MEMORY && arena::has_budget();
        let [kernels, others @ ..] = KINDS.map(|kind| is_left_out(kind) || (cupti.enable)(kind) == SUCCESS);
        if !kernels {
            disable(cupti);
            return Err("CUPTI refused to trace kernels on this device or driver");
        }
        if others.contains(&false) {
            trace::warn(b"CUPTI refused some kinds of record: copies or allocations may be missing");
        }
    }
    Ok(())
}

/// CUPTI cannot watch pages until the driver has started.
pub fn watch_pages(cupti: &Cupti) {
    const ALL_DEVICES: u32 = 2;
    // Migrations each way, faults on either side, thrashing, throttling and remote maps. A device may lack some.
    // Each configuration is a scope, a kind, a device and whether it is on.
    let configure = |all: &mut [[u32; 4]]| {
        // SAFETY: there are that many configurations.
        unsafe { (cupti.watch_pages)(all.as_mut_ptr(), all.len() as u32) == SUCCESS }
    };
    let mut all = [[0; 4]; 8];
    let accepted = (1..=8).map(|counter| [ALL_DEVICES, counter, 0, 1]).filter(|&one| configure(&mut [one]));
    let taken = all.iter_mut().zip(accepted).map(|(place, one)| *place = one).count();
    // NVIDIA does not say whether a call adds to the previous configuration or replaces it.
    all.get_mut(..taken).filter(|_| taken > 1).map(configure);
    // SAFETY: the argument is a plain number.
    if taken > 0 && unsafe { (cupti.enable)(kind::PAGING) } == SUCCESS {
        trace::message(&PagingWatched { time: sys::monotonic_ns() }, &[]);
    }
}

pub fn disable(cupti: &Cupti) {
    flush(cupti, Flush::Everything);
    disable_kinds(cupti);
}

pub fn disable_kinds(cupti: &Cupti) {
    // SAFETY: the argument is a plain number.
    KINDS.into_iter().chain([kind::PAGING]).for_each(|kind| _ = unsafe { (cupti.disable)(kind) });
}

#[repr(u32)]
pub enum Flush {
    Finished = 0,
    /// Work that has not ended comes with no times, and is lost.
    Everything = 1,
}

pub fn flush(cupti: &Cupti, what: Flush) {
    // SAFETY: the argument is a plain number.
    unsafe { (cupti.flush)(what as u32) };
}

extern "C" fn on_request(buffer: &mut *mut u8, bytes: &mut usize, record_limit: &mut usize) {
    *buffer = super::buffers::take().map_or(null_mut(), |memory| memory.as_ptr());
    *bytes = if buffer.is_null() { 0 } else { super::buffers::BYTES };
    *record_limit = 0;
}

unsafe extern "C" fn on_completion(
    context: *mut c_void,
    stream: u32,
    buffer: *mut u8,
    _: usize,
    valid: usize,
) {
    let Some(cupti) = cupti::loaded() else { return };
    let (mut record, mut dropped) = (null(), 0);
    // SAFETY: CUPTI gives back a buffer from `on_request`, and steps through the records in it.
    unsafe {
        while valid > 0 && (cupti.next_record)(buffer, valid, &mut record) == SUCCESS {
            ActivityRecord(record).send();
        }
        if (cupti.dropped_records)(context, stream, &mut dropped) == SUCCESS && dropped > 0 {
            trace::message(&GpuDropped { count: dropped as u64 }, &[]);
        }
        super::buffers::give_back(buffer);
    }
}

/// A whole activity record.
struct ActivityRecord(*const u8);

/// Where the fields of [`GpuWork`] lie that differ between records.
struct WorkOffsets {
    device: usize,
    correlation: usize,
    graph_node: usize,
    graph: usize,
}

// Each unsafe method needs a whole record of the kind that the method reads.
impl ActivityRecord {
    unsafe fn at<T>(&self, offset: usize) -> T {
        // SAFETY: the caller's promise: the record has a plain value of this type at this offset.
        unsafe { self.0.add(offset).cast::<T>().read_unaligned() }
    }

    unsafe fn text(&self, offset: usize) -> &[u8] {
        // SAFETY: the field is null, or a string that CUPTI keeps.
        unsafe { Name::new(self.at::<*const c_char>(offset)) }.bytes()
    }

    unsafe fn work(&self, offsets: WorkOffsets) -> GpuWork {
        // SAFETY: the caller's promise. The offsets are those of the header's layout.
        unsafe {
            let [device, context, stream] = self.at(offsets.device);
            GpuWork {
                start: self.at(16),
                end: self.at(24),
                device,
                context,
                stream,
                correlation: correlation::unique(self.at(offsets.correlation)),
                graph: self.at(offsets.graph),
                graph_node: self.at(offsets.graph_node),
            }
        }
    }

    unsafe fn send(&self) {
        // SAFETY: the caller's promise. The offsets are those of the header's layout.
        unsafe {
            match self.at(0) {
                kind::KERNEL => self.send_kernel(),
                kind::COPY => self.send_copy(44, 64, copy_name(self.at(4))),
                kind::PEER_COPY => self.send_copy(60, 72, "copy device to peer"),
                kind::FILL => self.send_copy(44, 64, "memset"),
                kind::MEMORY => self.send_allocation(),
                kind::PAGING => self.send_paging(),
                kind::DEVICE => {
                    let device =
                        GpuDevice { device: self.at(112), uuid: self.at(120), memory_bytes: self.at(16) };
                    trace::message(&device, self.text(136))
                }
                _ => {}
            }
        }
    }

    unsafe fn send_kernel(&self) {
        // SAFETY: the caller's promise. The offsets are those of the header's layout.
        unsafe {
            let [fixed, dynamic]: [u32; 2] = self.at(76);
            let kernel = GpuKernel {
                work: self.work(WorkOffsets { device: 40, correlation: 92, graph_node: 144, graph: 156 }),
                grid: self.at(52),
                block: self.at(64),
                registers: self.at::<u16>(6).into(),
                shared_bytes: fixed.wrapping_add(dynamic),
            };
            trace::message(&kernel, self.text(104));
        }
    }

    unsafe fn send_copy(&self, correlation: usize, graph_node: usize, name: &str) {
        // SAFETY: the caller's promise. The offsets are those of the header's layout.
        unsafe {
            let work = self.work(WorkOffsets { device: 32, correlation, graph_node, graph: graph_node + 8 });
            trace::message(&GpuCopy { work, bytes: self.at(8) }, name.as_bytes());
        }
    }

    unsafe fn send_paging(&self) {
        // SAFETY: the caller's promise. The offsets are those of the header's layout.
        unsafe {
            let ([value, start, end, address], [source, destination, _, _, flags]) =
                (self.at(8), self.at(40));
            trace::message(
                &CudaPaging { kind: self.at(4), flags, source, destination, start, end, address, value },
                &[],
            );
        }
    }

    unsafe fn send_allocation(&self) {
        // SAFETY: the caller's promise. The offsets are those of the header's layout.
        unsafe {
            const RELEASE: u32 = 2;
            let allocation = GpuAllocation {
                is_free: (self.at::<u32>(4) == RELEASE).into(),
                correlation: self.at(12),
                address: self.at(16),
                bytes: self.at(24),
                time: self.at(32),
                device: self.at(52),
            };
            trace::message(&allocation, memory_name(self.at(8)).as_bytes());
        }
    }
}

fn copy_name(kind: u8) -> &'static str {
    match kind {
        1 | 3 => "copy host to device",
        2 | 4 => "copy device to host",
        5..=8 => "copy device to device",
        9 => "copy host to host",
        10 => "copy device to peer",
        _ => "copy",
    }
}

fn memory_name(kind: u32) -> &'static str {
    match kind {
        1 => "pageable",
        2 => "pinned",
        3 | 4 | 6 => "device",
        5 | 7 => "managed",
        _ => "other",
    }
}
