//! AMD's GPUs, as a tool of rocprofiler-sdk. None of this has run on such a GPU, only against a stand-in.
//!
//! As with CUDA, host calls come from callbacks on the calling thread, and device work comes later in a buffer.
//! The entry point is in a library of its own, `src/tools/rocm_tool.c`: a process that exports it makes
//! ROCm insist on the SDK, even where there is none.

mod calls;
mod counters;
mod hsa;
mod kernels;
mod markers;
mod records;
mod register;
mod sampling;
mod streams;

use super::{MAX_DEVICES, kfd};
use crate::ring::arena;
use crate::sys::loader::Scope;
use crate::sys::{self, Once, Text};
use crate::thread::helper::{FLUSH_PERIOD_NS, HelperThread};
use crate::thread::trace;
use core::ffi::{c_char, c_int, c_void};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use taut_vendors::rocprofiler::{Gpu, Sdk, Status};
use taut_wire::Features;
use taut_wire::record::GpuDevice;

/// The SDK's version, as 10,000 times the major version and 100 times the minor.
static VERSION: AtomicU32 = AtomicU32::new(0);
const SUPPORTED_VERSIONS: core::ops::Range<u32> = 400..20_000;

static TOOL: Once<Tool> = Once::new();
static BUFFER: AtomicU64 = AtomicU64::new(0);
/// The process whose SDK is running.
static TRACED_PID: AtomicU32 = AtomicU32::new(0);

pub static FLUSHER: HelperThread = HelperThread::new(c"taut-rocm", |helper| {
    while helper.sleep_while_running(FLUSH_PERIOD_NS) {
        if super::counters::give_up_if_overdue() {
            counters::stop();
        }
        flush();
    }
    flush();
});

struct Tool {
    sdk: Sdk,
    gpus: [Option<Gpu>; MAX_DEVICES],
    /// The context that traces.
    context: u64,
}

impl Tool {
    fn gpus(&self) -> impl Iterator<Item = &Gpu> {
        self.gpus.iter().map_while(Option::as_ref)
    }

    /// None for a processor.
    fn gpu(&self, agent: u64) -> Option<&Gpu> {
        self.gpus().find(|gpu| gpu.agent == agent)
    }
}

fn new_context(sdk: &Sdk) -> Result<u64, Status> {
    let mut context = 0;
    // SAFETY: the SDK is starting its tools.
    unsafe { sdk.create_context(&mut context) }.map(|()| context)
}

/// Taut goes on with what the SDK has accepted.
fn warn_if_refused(what: &[u8], result: Result<(), Status>) {
    if let Err(status) = result {
        let mut text = Text::<160>::of(&[what, b" not recorded: rocprofiler-sdk refused with status "]);
        text.push_decimal(status.unsigned_abs());
        trace::warn(text.as_bytes());
    }
}

/// Version 1.0 put a field into the middle of several structures.
fn is_major_one() -> bool {
    VERSION.load(Ordering::Relaxed) >= 10_000
}

/// Turns the SDK's times into monotonic time.
fn clock() -> impl Fn(u64) -> u64 {
    let suspended = |boot_time| taut_wire::gpu::suspended_ns(boot_time, sys::monotonic_ns());
    let suspended_ns = sys::clock_ns(libc::CLOCK_BOOTTIME).map_or(0, suspended);
    move |boot_time| boot_time.saturating_sub(suspended_ns)
}

#[repr(C)]
struct Entries {
    size: usize,
    initialize: extern "C" fn(*const c_void, *mut c_void) -> c_int,
    finalize: extern "C" fn(*mut c_void),
    data: usize,
}

/// # Safety
/// `client` is the SDK's structure for this tool.
#[unsafe(no_mangle)]
unsafe extern "C" fn taut_rocprofiler_configure(
    version: u32,
    client: *mut *const c_char,
) -> Option<&'static Entries> {
    static ENTRIES: Entries = Entries { size: size_of::<Entries>(), initialize, finalize, data: 0 };
    arena::records(Features::ROCM).then_some(())?;
    VERSION.store(version, Ordering::Relaxed);
    if !SUPPORTED_VERSIONS.contains(&version) {
        trace::warn(
            b"work on AMD GPUs is not recorded: Taut knows rocprofiler-sdk 0.4 to 1.x, and this is another",
        );
        return None;
    }
    // SAFETY: the name comes first, or from 1.0 after the size.
    unsafe { client.add(is_major_one().into()).write(c"taut".as_ptr()) };
    Some(&ENTRIES)
}

/// A kernel shows that HSA runs, in case the agent has not seen it start.
fn note_dispatch(agent: u64) {
    static IS_FIRST: AtomicBool = AtomicBool::new(true);
    if IS_FIRST.load(Ordering::Relaxed) && IS_FIRST.swap(false, Ordering::Relaxed) {
        sys::keeping_errno(kfd::start);
    }
    sampling::note_use(agent);
}

fn after_hsa_starts() {
    static HAS_WARNED: AtomicBool = AtomicBool::new(false);
    let is_of_parent = |pid| (pid != 0 && pid != sys::pid()).then(sys::pid);
    if let Some(tool) = TOOL.get()
        && TRACED_PID.fetch_update(Ordering::AcqRel, Ordering::Acquire, is_of_parent).is_ok()
    {
        // The SDK started before a fork, as in a worker of a program that had only loaded HIP.
        tool.gpus().for_each(introduce);
        counters::start();
        FLUSHER.start();
    }
    sampling::start_now_that_hsa_runs();
    if arena::records(Features::ROCM)
        && VERSION.load(Ordering::Relaxed) == 0
        && !HAS_WARNED.swap(true, Ordering::Relaxed)
    {
        trace::warn(
            b"work on AMD GPUs is not recorded: rocprofiler-sdk did not load Taut. Install it (ROCm 6.2 or later) or \
              name it with --set rocm.sdk=PATH. A HIP built without rocprofiler-register, as conda-forge's is, never loads it",
        );
    }
}

extern "C" fn initialize(_: *const c_void, _: *mut c_void) -> c_int {
    warn_if_refused(b"work on AMD GPUs is", sys::keeping_errno(start));
    0
}

fn start() -> Result<(), Status> {
    const FAILED: Status = 1;
    let sdk = Sdk::bind(Scope::with(c"rocprofiler_create_context").ok_or(FAILED)?.library());
    let mut gpus = [None; MAX_DEVICES];
    sdk.each_gpu(|gpu| {
        introduce(&gpu);
        gpus.get_mut(gpu.number as usize).into_iter().for_each(|place| *place = Some(gpu));
    })?;
    let context = new_context(&sdk)?;
    let tool = TOOL.set(Tool { sdk, gpus, context }).ok_or(FAILED)?;
    calls::configure(tool)?;
    streams::configure(tool);
    BUFFER.store(records::configure(tool)?, Ordering::Relaxed);
    if arena::records(Features::GPU_COUNTERS) {
        counters::configure(tool);
    }
    // SAFETY: the context is configured.
    unsafe { tool.sdk.start_context(context) }?;
    TRACED_PID.store(sys::pid(), Ordering::Release);
    counters::start();
    FLUSHER.start();
    if arena::records(Features::GPU_SAMPLING) {
        sampling::configure(tool);
    }
    Ok(())
}

fn introduce(gpu: &Gpu) {
    trace::message(
        &GpuDevice { device: gpu.number, uuid: [0, gpu.id], memory_bytes: 0 },
        gpu.name.to_bytes(),
    );
}

/// None once the SDK has ended, and in the child of a fork until it starts HSA.
fn running_tool() -> Option<&'static Tool> {
    TOOL.get().filter(|_| TRACED_PID.load(Ordering::Acquire) == sys::pid())
}

fn flush() {
    if let Some(tool) = running_tool() {
        // SAFETY: the buffer is the SDK's own, and the SDK is running.
        let _ = unsafe { tool.sdk.flush_buffer(BUFFER.load(Ordering::Relaxed)) };
    }
}

extern "C" fn finalize(_: *mut c_void) {
    sampling::SAMPLER.finish();
    FLUSHER.finish();
    flush();
    TRACED_PID.store(0, Ordering::Release);
}
