//! The driver calls that launch, copy, allocate or wait.
//!
//! A training step makes seven driver calls for each kernel, so leaving the others out is most of what
//! keeps Taut cheap. The runtime's calls end up in these, and are not traced a second time.

use super::counters::{self, Turn};
use super::cupti::{self, Cupti, SUCCESS};
use super::dependencies::{self, Dependency};
use crate::arena;
use crate::gpu::managed;
use crate::trace::{self, Name};
use core::ffi::{c_char, c_int, c_void};
use core::ptr::{null, null_mut};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicU32, Ordering};
use taut_wire::Features;
use taut_wire::record::{CallKind, GpuNoWork, family, pause_request};

const DRIVER_DOMAIN: u32 = 1;
/// Above the highest callback id, which is near 850 in CUDA 13.
const CALLBACK_IDS: usize = 2048;

enum Role {
    Plain,
    Orders(Dependency),
    Launch,
    LaunchMany,
    Transfer,
    AllocateManaged,
    Free,
    BeginCapture,
    EndCapture,
    PauseRequest(u8),
}

/// By the start of the name, so that `_v2`, `_ptsz` and `Async` forms of any version are covered. The first
/// that fits counts.
static TRACED: [(&str, Role); 32] = [
    ("cuLaunchCooperativeKernelMultiDevice", Role::LaunchMany),
    ("cuLaunchKernel", Role::Launch),
    ("cuLaunchCooperativeKernel", Role::Launch),
    ("cuGraphLaunch", Role::LaunchMany),
    ("cuStreamBeginCapture", Role::BeginCapture),
    ("cuStreamEndCapture", Role::EndCapture),
    ("cuLaunchHostFunc", Role::Plain),
    ("cuGraphInstantiate", Role::Plain),
    ("cuMemcpy", Role::Transfer),
    ("cuMemset", Role::Transfer),
    ("cuMemPrefetch", Role::Plain),
    ("cuMemAllocManaged", Role::AllocateManaged),
    ("cuMemAlloc", Role::Plain),
    ("cuMemFree", Role::Free),
    ("cuMemHostAlloc", Role::Plain),
    ("cuMemHostRegister", Role::Plain),
    ("cuMemHostUnregister", Role::Plain),
    ("cuMemCreate", Role::Plain),
    ("cuMemRelease", Role::Plain),
    ("cuMemMap", Role::Plain),
    ("cuMemUnmap", Role::Plain),
    ("cuCtxSynchronize", Role::Orders(dependencies::HOST_FOR_CONTEXT)),
    ("cuStreamSynchronize", Role::Orders(dependencies::HOST_FOR_STREAM)),
    ("cuEventSynchronize", Role::Orders(dependencies::HOST_FOR_EVENT)),
    ("cuStreamWaitEvent", Role::Orders(dependencies::STREAM_FOR_EVENT)),
    ("cuStreamWaitValue", Role::Plain),
    ("cuEventRecord", Role::Orders(dependencies::RECORD_EVENT)),
    ("cuCtxCreate", Role::Plain),
    ("cuDevicePrimaryCtxRetain", Role::Plain),
    ("cuModuleLoad", Role::Plain),
    ("cuProfilerStart", Role::PauseRequest(pause_request::RESUME)),
    ("cuProfilerStop", Role::PauseRequest(pause_request::PAUSE)),
];

/// By callback id, a place in [`TRACED`].
static ROLES: [AtomicU8; CALLBACK_IDS] = [const { AtomicU8::new(u8::MAX) }; CALLBACK_IDS];
static SUBSCRIBER: AtomicPtr<c_void> = AtomicPtr::new(null_mut());
/// Unlike the feature, it cannot change between the entry of a call and its exit.
static COUNTS_LAUNCHES: AtomicBool = AtomicBool::new(false);
static OPEN_CAPTURES: AtomicU32 = AtomicU32::new(0);

/// `CUpti_CallbackData`.
#[repr(C)]
pub struct Call {
    is_exit: u32,
    pub function_name: *const c_char,
    pub parameters: *const c_void,
    result: *const c_int,
    pub symbol_name: *const c_char,
    pub context: *const c_void,
    pub context_id: u32,
    scratch: *mut u64,
    pub correlation: u32,
}

pub fn subscribe(cupti: &Cupti) -> Result<(), &'static str> {
    let mut subscriber = null_mut();
    COUNTS_LAUNCHES.store(arena::records(Features::GPU_COUNTERS), Ordering::Relaxed);
    // SAFETY: `subscriber` is a valid place for the result, and `on_call` has CUPTI's callback type.
    if unsafe { (cupti.subscribe)(&mut subscriber, on_call, null_mut()) } != SUCCESS {
        return Err(
            "CUPTI refused. Another profiler or debugger holds it, or it does not match the driver; \
                    name one that does with --set cuda.cupti=PATH",
        );
    }
    SUBSCRIBER.store(subscriber, Ordering::Release);
    for (id, role) in (0..).zip(&ROLES) {
        let mut name = null();
        // SAFETY: CUPTI returns a static string for an id that it knows.
        let name = unsafe {
            ((cupti.callback_name)(DRIVER_DOMAIN, id, &mut name) == SUCCESS).then(|| Name::new(name))
        };
        let is_it =
            |(start, _): &(&str, Role)| name.is_some_and(|name| name.bytes().starts_with(start.as_bytes()));
        if let Some(place) = TRACED.iter().position(is_it) {
            role.store(place as u8, Ordering::Relaxed);
            // SAFETY: the subscriber is CUPTI's own handle.
            unsafe { (cupti.enable_callback)(1, subscriber, DRIVER_DOMAIN, id) };
        }
    }
    Ok(())
}

pub fn unsubscribe(cupti: &Cupti) {
    // SAFETY: the subscriber is the handle from `subscribe`.
    unsafe { (cupti.unsubscribe)(SUBSCRIBER.load(Ordering::Acquire)) };
}

unsafe extern "C" fn on_call(_: *mut c_void, domain: u32, id: u32, call: *const c_void) {
    // SAFETY: in the driver's domain, CUPTI passes its callback data.
    let Some(call) = (unsafe { call.cast::<Call>().as_ref() }).filter(|_| domain == DRIVER_DOMAIN) else {
        return;
    };
    let place = ROLES.get(id as usize).map(|place| usize::from(place.load(Ordering::Relaxed)));
    let Some((_, role)) = place.and_then(|place| TRACED.get(place)) else { return };
    // SAFETY: the role is that of the call.
    unsafe { if call.is_exit == 0 { on_entry(call, role) } else { on_exit(call, role) } }
}

fn counts(role: &Role) -> bool {
    matches!(role, Role::Launch | Role::LaunchMany) && COUNTS_LAUNCHES.load(Ordering::Relaxed)
}

/// # Safety
/// The call is one that the table gives this role.
unsafe fn on_entry(call: &Call, role: &Role) {
    static IS_FIRST: AtomicBool = AtomicBool::new(true);
    if IS_FIRST.load(Ordering::Relaxed)
        && IS_FIRST.swap(false, Ordering::Relaxed)
        && arena::records(Features::UNIFIED_MEMORY)
    {
        cupti::loaded().into_iter().for_each(super::activity::watch_pages);
    }
    // A launch into a stream under capture runs nothing, so no kernel is owed for it.
    let runs = matches!(role, Role::Launch | Role::LaunchMany) && OPEN_CAPTURES.load(Ordering::Relaxed) == 0;
    let mut kind = if runs { CallKind::Launch } else { CallKind::Other };
    // SAFETY: the caller's promise. CUPTI gives null or a kernel's symbol, a static name, and a word to keep.
    unsafe {
        #[cfg(feature = "causal")]
        if runs {
            crate::causal::note_launch(Name::new(call.symbol_name));
        }
        if let Some(kept) = call.scratch.as_mut().filter(|_| counts(role)) {
            let turn = counters::before_launch(call, runs && matches!(role, Role::Launch));
            (*kept, kind) = (turn as u64, if turn == Turn::Counted { CallKind::Counted } else { kind });
        }
        match role {
            Role::Launch | Role::LaunchMany | Role::Transfer => crate::python::send_calling_stack(),
            Role::Free => managed::note_free(call.parameters.cast::<u64>().read()),
            _ => {}
        }
        trace::begin_gpu_call(Name::new(call.function_name), kind, call.correlation);
    }
}

/// # Safety
/// The call is one that the table gives this role.
unsafe fn on_exit(call: &Call, role: &Role) {
    // SAFETY: on exit, CUPTI points at the driver's result, and at the word that it has kept.
    let (result, turn) = unsafe { (call.result.as_ref(), call.scratch.as_ref()) };
    let has_failed = result.is_some_and(|&result| result != 0);
    if let Some(&turn) = turn.filter(|_| counts(role)) {
        counters::after_launch(call, turn, has_failed);
    }
    trace::end(family::GPU_CALL);
    match role {
        Role::Launch | Role::LaunchMany if has_failed => {
            trace::message(&GpuNoWork { correlation: call.correlation }, &[])
        }
        // SAFETY: the caller's promise.
        Role::Orders(dependency) if !has_failed => unsafe { dependency.send(call) },
        // SAFETY: the caller's promise.
        Role::AllocateManaged if !has_failed => unsafe { managed::note_allocation(call.parameters.cast()) },
        Role::BeginCapture if !has_failed => _ = OPEN_CAPTURES.fetch_add(1, Ordering::Relaxed),
        Role::PauseRequest(kind) => crate::switches::send(*kind),
        Role::EndCapture => {
            let _ =
                OPEN_CAPTURES.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |open| open.checked_sub(1));
        }
        _ => {}
    }
}
