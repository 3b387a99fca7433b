//! The driver calls that launch, copy, allocate or wait.
//!
//! A training step makes seven driver calls for each kernel, so leaving the others out is most of what
//! keeps Taut cheap. The runtime's calls end up in these, and are not traced a second time.

use super::cupti::{Cupti, SUCCESS};
use super::dependencies::{self, Dependency};
use crate::trace::{self, Name};
use core::ffi::{c_char, c_int, c_void};
use core::ptr::{null, null_mut};
use core::sync::atomic::{AtomicPtr, AtomicU8, AtomicU32, Ordering};
use taut_wire::record::{CallKind, GpuNoWork, family};

const DRIVER_DOMAIN: u32 = 1;
/// Above the highest callback id, which is near 850 in CUDA 13.
const CALLBACK_IDS: usize = 2048;

enum Role {
    Plain,
    Orders(Dependency),
    Launch,
    Transfer,
    BeginCapture,
    EndCapture,
}

/// By the start of the name, so that `_v2`, `_ptsz` and `Async` forms of any version are covered.
static TRACED: [(&str, Role); 28] = [
    ("cuLaunchKernel", Role::Launch),
    ("cuLaunchCooperativeKernel", Role::Launch),
    ("cuGraphLaunch", Role::Launch),
    ("cuStreamBeginCapture", Role::BeginCapture),
    ("cuStreamEndCapture", Role::EndCapture),
    ("cuLaunchHostFunc", Role::Plain),
    ("cuGraphInstantiate", Role::Plain),
    ("cuMemcpy", Role::Transfer),
    ("cuMemset", Role::Transfer),
    ("cuMemPrefetch", Role::Plain),
    ("cuMemAlloc", Role::Plain),
    ("cuMemFree", Role::Plain),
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
];

/// By callback id, a place in [`TRACED`].
static ROLES: [AtomicU8; CALLBACK_IDS] = [const { AtomicU8::new(u8::MAX) }; CALLBACK_IDS];
static SUBSCRIBER: AtomicPtr<c_void> = AtomicPtr::new(null_mut());
static OPEN_CAPTURES: AtomicU32 = AtomicU32::new(0);

/// `CUpti_CallbackData`.
#[repr(C)]
pub struct Call {
    is_exit: u32,
    pub function_name: *const c_char,
    pub parameters: *const c_void,
    result: *const c_int,
    symbol_name: *const c_char,
    pub context: *const c_void,
    pub context_id: u32,
    scratch: *mut u64,
    pub correlation: u32,
}

pub fn subscribe(cupti: &Cupti) -> Result<(), &'static str> {
    let mut subscriber = null_mut();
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
    if call.is_exit == 0 {
        // A launch into a stream under capture runs nothing, so no kernel is owed for it.
        let runs = matches!(role, Role::Launch) && OPEN_CAPTURES.load(Ordering::Relaxed) == 0;
        let kind = if runs { CallKind::Launch } else { CallKind::Other };
        #[cfg(feature = "causal")]
        if runs {
            // SAFETY: for a launch, CUPTI gives null or the kernel's symbol.
            crate::causal::note_launch(unsafe { Name::new(call.symbol_name) });
        }
        if matches!(role, Role::Launch | Role::Transfer) {
            crate::python::send_calling_stack();
        }
        // SAFETY: CUPTI's function names are static strings.
        return trace::begin_gpu_call(unsafe { Name::new(call.function_name) }, kind, call.correlation);
    }
    trace::end(family::GPU_CALL);
    // SAFETY: on exit, CUPTI points at the driver's result.
    let has_failed = unsafe { call.result.as_ref() }.is_some_and(|&result| result != 0);
    match role {
        Role::Launch if has_failed => trace::message(&GpuNoWork { correlation: call.correlation }, &[]),
        // SAFETY: the table pairs each dependency with the calls that have its arguments.
        Role::Orders(dependency) if !has_failed => unsafe { dependency.send(call) },
        Role::BeginCapture if !has_failed => _ = OPEN_CAPTURES.fetch_add(1, Ordering::Relaxed),
        Role::EndCapture => {
            let _ =
                OPEN_CAPTURES.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |open| open.checked_sub(1));
        }
        _ => {}
    }
}
