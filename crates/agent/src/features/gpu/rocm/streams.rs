//! HIP's streams. The SDK knows only the hardware queue of a kernel, which several streams share. But it asks the
//! calling thread for a tag to put in each record, so the tag holds the stream that the call's arguments name.

use super::{Tool, warn_if_refused};
use crate::arch::{HipDeviceSlot, HipStreamSlot};
use crate::features::wrappers;
use crate::sys;
use core::ffi::c_int;
use core::ptr::null_mut;
use core::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use taut_vendors::hip::{CONFIGURED_STREAM_WORD, StreamPlace};
use taut_vendors::rocprofiler::Data;

/// The handles that stand for a device's default stream and for the thread's own, besides null.
const LEGACY: usize = 1;
const PER_THREAD: usize = 2;
const PROBES: usize = 16;

/// Gives handles small numbers, from 1. A handle that finds no room takes the place of another.
struct Numbers {
    /// A handle, and its [`Stream`] as a tag.
    slots: [[AtomicU64; 2]; 4096],
    last: AtomicU32,
}

static STREAMS: Numbers = Numbers::new();
static GRAPHS: Numbers = Numbers::new();

#[derive(Clone, Copy)]
pub struct Stream {
    /// HIP's number of the device.
    pub device: u8,
    pub number: u32,
    /// The number of the graph that is launched into it, or 0.
    pub graph: u16,
}

impl Stream {
    const IS_TAG: u64 = 1 << 63;

    fn on_current_device(number: u32) -> Self {
        Self { device: HipDeviceSlot::get() as u8, number, graph: 0 }
    }

    fn tag(self) -> u64 {
        Self::IS_TAG | u64::from(self.device) << 48 | u64::from(self.graph) << 32 | u64::from(self.number)
    }

    pub fn from_tag(tag: u64) -> Option<Self> {
        (tag & Self::IS_TAG != 0).then_some(Self {
            device: (tag >> 48) as u8,
            graph: (tag >> 32) as u16,
            number: tag as u32,
        })
    }

    pub fn of(handle: usize, is_default_per_thread: bool) -> Self {
        // No handle has the top bit.
        let of_thread = || Self::IS_TAG | (HipDeviceSlot::get() as u64) << 32 | u64::from(sys::tid());
        match handle {
            PER_THREAD => STREAMS.number(of_thread(), false),
            0 if is_default_per_thread => STREAMS.number(of_thread(), false),
            0 | LEGACY => Self::on_current_device(0),
            _ => STREAMS.number(handle as u64, false),
        }
    }

    /// # Safety
    /// `arguments` are those of a call that has its stream at `place`.
    pub unsafe fn of_call(
        place: StreamPlace,
        arguments: *const usize,
        is_default_per_thread: bool,
    ) -> Option<Self> {
        // SAFETY: the caller's promise.
        let handle = unsafe {
            match place {
                StreamPlace::Word(word) => arguments.add(word.into()).read(),
                StreamPlace::Configuration => {
                    let configuration = arguments.cast::<*const usize>().read();
                    (!configuration.is_null()).then(|| configuration.add(CONFIGURED_STREAM_WORD).read())?
                }
                StreamPlace::Default => 0,
            }
        };
        Some(Self::of(handle, is_default_per_thread))
    }

    pub fn with_graph(self, handle: usize) -> Self {
        Self { graph: (GRAPHS.number(handle as u64, false).number as u16).max(1), ..self }
    }
}

pub fn configure(tool: &Tool) {
    const COPIES_AND_KERNELS: [u32; 2] = [10, 11];
    extern "C" fn on_request(_: u64, _: u64, _: u32, _: u32, _: u64, tag: &mut u64, _: Data) -> c_int {
        *tag = HipStreamSlot::get() as u64;
        0
    }
    // SAFETY: the SDK is starting its tools, and copies the list.
    let result = unsafe {
        tool.sdk.request_tags(tool.context, COPIES_AND_KERNELS.as_ptr(), 2, on_request, null_mut())
    };
    warn_if_refused(b"HIP's streams are", result);
}

/// The calling thread's work goes to this stream from now on.
pub fn set_current(stream: Option<Stream>) {
    // SAFETY: nothing reads through the slot.
    unsafe { HipStreamSlot::set(stream.map_or(0, Stream::tag) as _) };
}

/// A stream belongs to the device that is current when it is created, and may get the handle of an earlier stream.
pub fn note_created(handle: usize) {
    STREAMS.number(handle as u64, true);
}

impl Numbers {
    const fn new() -> Self {
        Self { slots: [const { [AtomicU64::new(0), AtomicU64::new(0)] }; 4096], last: AtomicU32::new(0) }
    }

    fn number(&self, handle: u64, is_new: bool) -> Stream {
        let first = (wrappers::hash(0, [handle]) >> 32) as usize;
        let slots = || (0..PROBES).filter_map(|probe| self.slots.get((first + probe) % self.slots.len()));
        let is_its = |[own, _]: &&[AtomicU64; 2]| match own.load(Ordering::Acquire) {
            0 => own
                .compare_exchange(0, handle, Ordering::AcqRel, Ordering::Acquire)
                .err()
                .is_none_or(|other| other == handle),
            other => other == handle,
        };
        let own = slots().find(is_its);
        let known =
            own.filter(|_| !is_new).and_then(|[_, tag]| Stream::from_tag(tag.load(Ordering::Acquire)));
        known.unwrap_or_else(|| {
            let stream = Stream::on_current_device(self.last.fetch_add(1, Ordering::Relaxed).wrapping_add(1));
            if let Some([own, tag]) = own.or_else(|| slots().next()) {
                tag.store(stream.tag(), Ordering::Release);
                own.store(handle, Ordering::Release);
            }
            stream
        })
    }
}
