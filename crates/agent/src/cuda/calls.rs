//! The driver calls that launch, copy, allocate or wait.
//!
//! A training step makes seven driver calls for each kernel, so leaving the others out is most of what
//! keeps Taut cheap. The runtime's calls end up in these, and are not traced a second time.

use super::cupti::{Cupti, SUCCESS};
use crate::trace::{self, Name};
use core::ffi::{c_char, c_int, c_void};
use core::ptr::{null, null_mut};
use core::sync::atomic::{AtomicPtr, AtomicU8, AtomicU32, Ordering};
use taut_wire::record::{CallKind, GpuNoWork, family};

const DRIVER_DOMAIN: u32 = 1;
/// Above the highest callback id, which is near 850 in CUDA 13.
const CALLBACK_IDS: usize = 2048;

#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
enum Role {
    Plain = 1,
    Launch,
    BeginCapture,
    EndCapture,
}

/// By the start of the name, so that `_v2`, `_ptsz` and `Async` forms of any version are covered.
const TRACED: [(&str, Role); 27] = [
    ("cuLaunchKernel", Role::Launch),
    ("cuLaunchCooperativeKernel", Role::Launch),
    ("cuGraphLaunch", Role::Launch),
    ("cuStreamBeginCapture", Role::BeginCapture),
    ("cuStreamEndCapture", Role::EndCapture),
    ("cuLaunchHostFunc", Role::Plain),
    ("cuGraphInstantiate", Role::Plain),
    ("cuMemcpy", Role::Plain),
    ("cuMemset", Role::Plain),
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
    ("cuCtxSynchronize", Role::Plain),
    ("cuStreamSynchronize", Role::Plain),
    ("cuEventSynchronize", Role::Plain),
    ("cuStreamWait", Role::Plain),
    ("cuEventRecord", Role::Plain),
    ("cuCtxCreate", Role::Plain),
    ("cuDevicePrimaryCtxRetain", Role::Plain),
    ("cuModuleLoad", Role::Plain),
];

static ROLES: [AtomicU8; CALLBACK_IDS] = [const { AtomicU8::new(0) }; CALLBACK_IDS];
static SUBSCRIBER: AtomicPtr<c_void> = AtomicPtr::new(null_mut());
static OPEN_CAPTURES: AtomicU32 = AtomicU32::new(0);

/// `CUpti_CallbackData`.
#[repr(C)]
struct Call {
    is_exit: u32,
    function_name: *const c_char,
    parameters: *const c_void,
    result: *const c_int,
    symbol_name: *const c_char,
    context: *const c_void,
    context_id: u32,
    scratch: *mut u64,
    correlation: u32,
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
            |(start, _): &&(&str, Role)| name.is_some_and(|name| name.bytes().starts_with(start.as_bytes()));
        if let Some((_, traced_as)) = TRACED.iter().find(is_it) {
            role.store(*traced_as as u8, Ordering::Relaxed);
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
    let role = ROLES.get(id as usize).map_or(0, |role| role.load(Ordering::Relaxed));
    let is = |wanted: Role| role == wanted as u8;
    if call.is_exit == 0 {
        // A launch into a stream under capture runs nothing, so no kernel is owed for it.
        let runs = is(Role::Launch) && OPEN_CAPTURES.load(Ordering::Relaxed) == 0;
        let kind = if runs { CallKind::Launch } else { CallKind::Other };
        // SAFETY: CUPTI's function names are static strings.
        return trace::begin_gpu_call(unsafe { Name::new(call.function_name) }, kind, call.correlation);
    }
    trace::end(family::GPU_CALL);
    // SAFETY: on exit, CUPTI points at the driver's result.
    let has_failed = unsafe { call.result.as_ref() }.is_some_and(|&result| result != 0);
    if is(Role::Launch) && has_failed {
        trace::message(&GpuNoWork { correlation: call.correlation }, &[]);
    } else if is(Role::BeginCapture) && !has_failed {
        OPEN_CAPTURES.fetch_add(1, Ordering::Relaxed);
    } else if is(Role::EndCapture) {
        let _ = OPEN_CAPTURES.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |open| open.checked_sub(1));
    }
}
