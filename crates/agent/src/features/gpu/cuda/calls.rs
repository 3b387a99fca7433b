//! The driver calls that launch, copy, allocate or wait.
//!
//! A training step makes seven driver calls for each kernel, so leaving the others out is most of what
//! keeps Taut cheap. The runtime's calls end up in these driver calls, and are not traced a second time.

use super::counters::{self, LaunchMode};
use super::cupti::{self, CallbackData, Cupti, SUCCESS};
use super::{correlation, exclusion, graphs, launchers, subscriber, suspension};
use crate::features::gpu::dependencies::{self, Dependency};
use crate::features::gpu::memory::{self, Allocator};
use crate::features::{pauses, python, regions};
use crate::ring::arena;
use crate::thread::{Name, trace};
use core::ffi::c_void;
use core::ptr::{null, null_mut};
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, Ordering};
use taut_wire::Features;
use taut_wire::record::{CallKind, GpuNoWork, family, pause_request};

const DRIVER_DOMAIN: u32 = 1;
const OUT_OF_MEMORY: i32 = 2;
/// Above the highest callback id, which is near 850 in CUDA 13.
const CALLBACK_IDS: usize = 2048;

enum DriverRole {
    Plain,
    /// The runtime may make it while the driver is still starting.
    LoadLibrary,
    /// Its third argument is the flags.
    InstantiateWithFlags,
    /// Its third argument points to the flags.
    InstantiateWithParameters,
    Orders(Dependency),
    Launch,
    LaunchMany,
    Transfer,
    Allocate(Allocator),
    Free,
    Unmap,
    ResetDevice,
    DestroyContext,
    BeginCapture,
    EndCapture,
    PauseRequest(u8),
}

/// Calls are matched by the start of their name, which covers the `_v2`, `_ptsz` and `Async` forms of any version.
/// The first match counts.
static TRACED: [(&str, DriverRole); 44] = [
    ("cuLaunchCooperativeKernelMultiDevice", DriverRole::LaunchMany),
    ("cuLaunchKernel", DriverRole::Launch),
    ("cuLaunchCooperativeKernel", DriverRole::Launch),
    ("cuGraphLaunch", DriverRole::LaunchMany),
    ("cuStreamBeginCapture", DriverRole::BeginCapture),
    ("cuStreamEndCapture", DriverRole::EndCapture),
    ("cuLaunchHostFunc", DriverRole::Plain),
    ("cuGraphInstantiateWithFlags", DriverRole::InstantiateWithFlags),
    ("cuGraphInstantiateWithParams", DriverRole::InstantiateWithParameters),
    ("cuGraphInstantiate", DriverRole::Plain),
    ("cuMemcpy", DriverRole::Transfer),
    ("cuMemset", DriverRole::Transfer),
    ("cuMemPrefetch", DriverRole::Plain),
    ("cuMemAllocManaged", DriverRole::Allocate(Allocator::Managed)),
    ("cuMemAlloc_v2", DriverRole::Allocate(Allocator::Linear)),
    ("cuMemAllocPitch_v2", DriverRole::Allocate(Allocator::Pitched)),
    ("cuMemAllocAsync", DriverRole::Allocate(Allocator::Pool)),
    ("cuMemAllocFromPoolAsync", DriverRole::Allocate(Allocator::Pool)),
    ("cuMemAlloc", DriverRole::Plain),
    ("cuMemFree", DriverRole::Free),
    ("cuMemHostAlloc", DriverRole::Plain),
    ("cuMemHostRegister", DriverRole::Plain),
    ("cuMemHostUnregister", DriverRole::Plain),
    ("cuMemCreate", DriverRole::Allocate(Allocator::Physical)),
    ("cuMemRelease", DriverRole::Plain),
    ("cuMemMapArray", DriverRole::Plain),
    ("cuMemMap", DriverRole::Allocate(Allocator::Mapping)),
    ("cuMemUnmap", DriverRole::Unmap),
    ("cuCtxSynchronize", DriverRole::Orders(dependencies::HOST_FOR_CONTEXT)),
    ("cuStreamSynchronize", DriverRole::Orders(dependencies::HOST_FOR_STREAM)),
    ("cuEventSynchronize", DriverRole::Orders(dependencies::HOST_FOR_EVENT)),
    ("cuStreamWaitEvent", DriverRole::Orders(dependencies::STREAM_FOR_EVENT)),
    ("cuStreamWaitValue", DriverRole::Plain),
    ("cuEventRecord", DriverRole::Orders(dependencies::RECORD_EVENT)),
    ("cuCtxRecordEvent", DriverRole::Plain),
    ("cuCtxWaitEvent", DriverRole::Plain),
    ("cuCtxCreate", DriverRole::Plain),
    ("cuDevicePrimaryCtxRetain", DriverRole::Plain),
    ("cuDevicePrimaryCtxReset", DriverRole::ResetDevice),
    ("cuCtxDestroy", DriverRole::DestroyContext),
    ("cuModuleLoad", DriverRole::Plain),
    ("cuLibraryLoad", DriverRole::LoadLibrary),
    ("cuProfilerStart", DriverRole::PauseRequest(pause_request::RESUME)),
    ("cuProfilerStop", DriverRole::PauseRequest(pause_request::PAUSE)),
];

/// For each callback id, an index into [`TRACED`].
static ROLES: [AtomicU8; CALLBACK_IDS] = [const { AtomicU8::new(u8::MAX) }; CALLBACK_IDS];
/// Unlike `Features::GPU_COUNTERS`, this flag cannot change between the entry of a call and its exit.
static COUNTS_LAUNCHES: AtomicBool = AtomicBool::new(false);
static OPEN_CAPTURES: AtomicU32 = AtomicU32::new(0);

/// Which calls CUPTI is to tell of.
#[derive(Clone, Copy, PartialEq)]
pub enum Choice {
    All,
    Captures,
}

pub fn is_capturing() -> bool {
    OPEN_CAPTURES.load(Ordering::SeqCst) > 0
}

pub fn subscribe(cupti: &Cupti, choice: Choice) -> Result<(), &'static str> {
    let mut subscriber = null_mut();
    COUNTS_LAUNCHES.store(arena::records(Features::GPU_COUNTERS), Ordering::Relaxed);
    // SAFETY: `subscriber` is a valid place for the result, and `on_call` has CUPTI's callback type.
    if unsafe { (cupti.subscribe)(&mut subscriber, on_call, null_mut()) } != SUCCESS {
        return Err(
            "CUPTI refused. Another profiler or debugger holds it, or it does not match the driver; \
                    name one that does with --set cuda.cupti=PATH",
        );
    }
    subscriber::HANDLE.store(subscriber, Ordering::Release);
    // SAFETY: the subscriber is CUPTI's own handle.
    unsafe { graphs::watch(cupti, subscriber) };
    enable(cupti, choice);
    Ok(())
}

pub fn enable(cupti: &Cupti, choice: Choice) {
    let subscriber = subscriber::HANDLE.load(Ordering::Acquire);
    for (id, role) in (0..).zip(&ROLES) {
        let mut name = null();
        // SAFETY: CUPTI returns a static string for an id that it knows.
        let name = unsafe {
            ((cupti.callback_name)(DRIVER_DOMAIN, id, &mut name) == SUCCESS).then(|| Name::new(name))
        };
        let matches = |(start, role): &(&str, DriverRole)| {
            (choice == Choice::All || matches!(role, DriverRole::BeginCapture | DriverRole::EndCapture))
                && name.is_some_and(|name| name.bytes().starts_with(start.as_bytes()))
        };
        if let Some(place) = TRACED.iter().position(matches) {
            role.store(place as u8, Ordering::Relaxed);
            // SAFETY: the subscriber is CUPTI's own handle.
            unsafe { (cupti.enable_callback)(1, subscriber, DRIVER_DOMAIN, id) };
        }
    }
}

unsafe extern "C" fn on_call(_: *mut c_void, domain: u32, id: u32, call: *const c_void) {
    if domain == graphs::RESOURCE_DOMAIN {
        suspension::note_graph();
        // SAFETY: the data is of that domain.
        unsafe { graphs::on_resource(id, call) };
    }
    // SAFETY: in the driver's domain, CUPTI passes its callback data.
    let Some(call) = (unsafe { call.cast::<CallbackData>().as_ref() }).filter(|_| domain == DRIVER_DOMAIN)
    else {
        return;
    };
    let place = ROLES.get(id as usize).map(|place| usize::from(place.load(Ordering::Relaxed)));
    let Some((_, role)) = place.and_then(|place| TRACED.get(place)) else { return };
    // SAFETY: the role is that of the call.
    unsafe { if call.is_exit == 0 { on_entry(call, role) } else { on_exit(call, role) } }
}

/// # Safety
/// The context is null, which stands for the current one, or is a handle of the driver's.
unsafe fn device_of(context: *const c_void) -> u32 {
    let mut device = 0;
    // SAFETY: the caller's promise.
    cupti::loaded().map(|cupti| unsafe { (cupti.device_id)(context, &mut device) });
    device
}

fn counts(role: &DriverRole) -> bool {
    matches!(role, DriverRole::Launch | DriverRole::LaunchMany) && COUNTS_LAUNCHES.load(Ordering::Relaxed)
}

/// # Safety
/// The call is one that the table gives this role.
unsafe fn on_entry(call: &CallbackData, role: &DriverRole) {
    static IS_FIRST: AtomicBool = AtomicBool::new(true);
    if IS_FIRST.load(Ordering::Relaxed)
        && !matches!(role, DriverRole::LoadLibrary)
        && IS_FIRST.swap(false, Ordering::Relaxed)
        && arena::records(Features::UNIFIED_MEMORY)
    {
        cupti::loaded().into_iter().for_each(super::activity::watch_pages);
    }
    if matches!(role, DriverRole::BeginCapture) {
        OPEN_CAPTURES.fetch_add(1, Ordering::SeqCst);
    }
    if arena::has_budget() {
        suspension::on_entry(call.correlation);
        match role {
            DriverRole::Launch | DriverRole::Transfer => launchers::note(),
            DriverRole::LaunchMany => suspension::note_graph(),
            // Switching CUPTI during a capture could spoil the capture.
            DriverRole::BeginCapture => {
                suspension::note_graph();
                exclusion::wait_until_idle();
            }
            _ => {}
        }
    }
    if !suspension::is_recording() {
        return;
    }
    // A launch into a stream under capture runs nothing, so no kernel is owed for it.
    let runs = matches!(role, DriverRole::Launch | DriverRole::LaunchMany) && !is_capturing();
    let mut kind = if runs { CallKind::Launch } else { CallKind::Other };
    // SAFETY: the caller's promise. CUPTI gives null or a kernel's symbol, a static name, and a word to keep.
    unsafe {
        #[cfg(feature = "causal")]
        if runs {
            crate::features::causal::note_launch(Name::new(call.symbol_name));
        }
        if let Some(kept) = call.scratch.as_mut().filter(|_| counts(role)) {
            let mode = counters::before_launch(call, runs && matches!(role, DriverRole::Launch));
            (*kept, kind) = (mode as u64, if mode == LaunchMode::Counted { CallKind::Counted } else { kind });
        }
        match role {
            DriverRole::Launch | DriverRole::LaunchMany | DriverRole::Transfer => {
                python::send_calling_stack()
            }
            DriverRole::Free => memory::note_free([call.parameters.cast::<u64>().read(), 0]),
            DriverRole::ResetDevice => memory::note_reset(call.parameters.cast::<u32>().read()),
            DriverRole::DestroyContext => {
                memory::note_reset(device_of(call.parameters.cast::<*const c_void>().read()))
            }
            DriverRole::Unmap => memory::note_free(call.parameters.cast::<[u64; 2]>().read()),
            _ => {}
        }
        regions::begin_gpu_call(Name::new(call.function_name), kind, correlation::unique(call.correlation));
    }
}

/// # Safety
/// The call is one that the table gives this role.
unsafe fn on_exit(call: &CallbackData, role: &DriverRole) {
    // SAFETY: on exit, CUPTI points at the driver's result, and at the word that it has kept.
    let (result, mode) = unsafe { (call.result.as_ref(), call.scratch.as_ref()) };
    let has_failed = result.is_some_and(|&result| result != 0);
    if let Some(&mode) = mode.filter(|_| counts(role)) {
        counters::after_launch(call, mode, has_failed);
    }
    let is_recorded = regions::end(family::GPU_CALL).is_some();
    match role {
        DriverRole::Launch | DriverRole::LaunchMany if has_failed && is_recorded => {
            trace::message(&GpuNoWork { correlation: correlation::unique(call.correlation) }, &[])
        }
        // SAFETY: the caller's promise.
        DriverRole::Orders(dependency) if !has_failed && is_recorded => unsafe {
            super::dependencies::send(dependency, call)
        },
        // SAFETY: the caller's promise.
        DriverRole::Allocate(allocator) if !has_failed || result == Some(&OUT_OF_MEMORY) => unsafe {
            memory::note_allocation(*allocator, call.parameters.cast(), device_of(call.context), has_failed)
        },
        // SAFETY: the caller's promise.
        DriverRole::InstantiateWithFlags | DriverRole::InstantiateWithParameters if !has_failed => unsafe {
            let third = call.parameters.cast::<u64>().add(2);
            let flags = if matches!(role, DriverRole::InstantiateWithFlags) {
                third
            } else {
                third.cast::<*const u64>().read()
            };
            graphs::note_instantiated(flags.as_ref().copied().unwrap_or(0))
        },
        DriverRole::BeginCapture if !has_failed => {}
        DriverRole::PauseRequest(kind) => pauses::send(*kind),
        DriverRole::BeginCapture | DriverRole::EndCapture => {
            let _ =
                OPEN_CAPTURES.fetch_update(Ordering::SeqCst, Ordering::SeqCst, |open| open.checked_sub(1));
        }
        _ => {}
    }
    if arena::has_budget() {
        let has_waited = matches!(role, DriverRole::Orders(dependency) if dependency.is_wait_of_host());
        suspension::on_exit(call.correlation, has_waited && !has_failed);
    }
}
