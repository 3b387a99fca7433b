//! The SDK's callbacks: HIP's and HSA's calls that launch, copy, allocate or wait, and what they lead to.

use super::kernels::{self, Dispatch};
use super::{Tool, markers};
use crate::arch::HipDeviceSlot;
use crate::features::gpu::memory::{self, Allocator};
use crate::features::{python, regions, wrappers};
use crate::ring::arena;
use crate::sys::Environment;
use crate::thread::{Name, trace};
use core::ffi::c_char;
use core::ptr::{null, null_mut};
use core::sync::atomic::{AtomicPtr, AtomicU8, Ordering};
use taut_vendors::rocprofiler::Status;
use taut_wire::Features;
use taut_wire::gpu::{ROCM_CALLS, items};
use taut_wire::record::{CallKind, GpuQueued, family};
use taut_wire::wrapped::Source;

/// These numbers are the same in every version.
mod kind {
    pub const HSA: u32 = 1;
    pub const HSA_AMD: u32 = 2;
    pub const HIP: u32 = 5;
    pub const MARKER: u32 = 7;
    pub const CODE_OBJECT: u32 = 10;
    pub const SCRATCH: u32 = 11;
    pub const DISPATCH: u32 = 12;
    pub const RCCL: u32 = 14;
}

const REGISTER_SYMBOL: u32 = 2;
const ENQUEUE: u32 = 1;
const ENTER: u32 = 1;
const CALLS: [u32; 5] = [kind::HIP, kind::HSA, kind::HSA_AMD, kind::SCRATCH, kind::RCCL];
/// Above the number of HIP's functions, which is near 500.
const OPERATIONS: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
enum HipRole {
    Plain,
    Work,
    Allocate(Allocator),
    Free,
    /// It gets no span.
    SetDevice,
}

/// Calls are matched by the start of their name. The first match counts.
static TRACED: [(&str, HipRole); 44] = [
    ("hipLaunch", HipRole::Work),
    ("hipExtLaunch", HipRole::Work),
    ("hipDrvLaunch", HipRole::Work),
    ("hipModuleLaunch", HipRole::Work),
    ("hipExtModuleLaunch", HipRole::Work),
    ("hipHccModuleLaunch", HipRole::Work),
    ("hipGraphLaunch", HipRole::Work),
    ("hipMemcpy", HipRole::Work),
    ("hipDrvMemcpy", HipRole::Work),
    ("hipMemset", HipRole::Work),
    ("hipFree", HipRole::Free),
    ("hipMallocManaged", HipRole::Allocate(Allocator::Managed)),
    ("hipMallocPitch", HipRole::Allocate(Allocator::Pitched)),
    ("hipMallocAsync", HipRole::Allocate(Allocator::Pool)),
    ("hipMallocFromPoolAsync", HipRole::Allocate(Allocator::Pool)),
    ("hipMallocHost", HipRole::Plain),
    ("hipMallocArray", HipRole::Plain),
    ("hipMallocMipmappedArray", HipRole::Plain),
    ("hipMalloc3D", HipRole::Plain),
    ("hipMalloc", HipRole::Allocate(Allocator::Linear)),
    ("hipExtMalloc", HipRole::Allocate(Allocator::Linear)),
    ("hipSetDeviceFlags", HipRole::Plain),
    ("hipSetDevice", HipRole::SetDevice),
    ("hipHostMalloc", HipRole::Plain),
    ("hipHostFree", HipRole::Plain),
    ("hipHostRegister", HipRole::Plain),
    ("hipMemPrefetch", HipRole::Plain),
    ("hipGraphInstantiate", HipRole::Plain),
    ("hipModuleLoad", HipRole::Plain),
    ("hipDeviceSynchronize", HipRole::Plain),
    ("hipStreamSynchronize", HipRole::Plain),
    ("hipStreamWait", HipRole::Plain),
    ("hipEventSynchronize", HipRole::Plain),
    ("hipEventRecord", HipRole::Plain),
    ("hsa_queue_create", HipRole::Plain),
    ("hsa_executable_freeze", HipRole::Plain),
    ("hsa_memory_copy", HipRole::Work),
    ("hsa_amd_memory_async_copy", HipRole::Work),
    ("hsa_amd_memory_pool_allocate", HipRole::Plain),
    ("hsa_amd_memory_pool_free", HipRole::Plain),
    ("hsa_amd_svm_prefetch", HipRole::Plain),
    ("SCRATCH_MEMORY_A", HipRole::Plain),
    ("SCRATCH_MEMORY_FREE", HipRole::Plain),
    ("nccl", HipRole::Work),
];

/// For each kind and operation: its name, and an index into [`TRACED`], which is past the end if it is not listed.
static KNOWN: [[(AtomicPtr<c_char>, AtomicU8); OPERATIONS]; CALLS.len()] =
    [const { [const { (AtomicPtr::new(null_mut()), AtomicU8::new(0)) }; OPERATIONS] }; CALLS.len()];

/// `rocprofiler_callback_tracing_record_t`, whose correlation id has a third word from 1.0.
#[repr(C)]
struct CallbackRecord<const WORDS: usize> {
    context: u64,
    thread: u64,
    correlation: [u64; WORDS],
    kind: u32,
    operation: u32,
    phase: u32,
    /// The payload starts with its size. For a call, the arguments follow.
    payload: *const usize,
}

pub fn configure(tool: &Tool, context: u64) -> Result<(), Status> {
    let callback =
        if super::is_major_one() { on_callback::<3> as *const () } else { on_callback::<2> as *const () };
    let trace = |kind, operations: &[u32]| {
        // SAFETY: the callback has this version's type. An empty list is not passed, since to the SDK it means all.
        unsafe {
            match operations.len() {
                0 => Ok(()),
                count => tool.sdk.trace_by_callback(
                    context,
                    kind,
                    operations.as_ptr(),
                    count,
                    callback,
                    null_mut(),
                ),
            }
        }
    };
    kernels::prepare();
    trace(kind::CODE_OBJECT, &[REGISTER_SYMBOL])?;
    trace(kind::DISPATCH, &[ENQUEUE])?;
    let markers =
        trace(kind::MARKER, if arena::records(Features::ROCTX) { &markers::OPERATIONS } else { &[] });
    let mut calls = CALLS
        .into_iter()
        .zip(&KNOWN)
        .filter(|&(kind, _)| kind != kind::RCCL || arena::records(Features::of(Source::Nccl)));
    calls.try_for_each(|(kind, known)| {
        let (mut chosen, mut count) = ([0; OPERATIONS], 0);
        let wanted = (0..).zip(known).filter(|&(operation, known)| learn(tool, kind, operation, known));
        for (place, (operation, _)) in chosen.iter_mut().zip(wanted) {
            (*place, count) = (operation, count + 1);
        }
        trace(kind, chosen.get(..count).unwrap_or_default())
    })?;
    markers
}

/// Returns whether the operation is traced.
fn learn(tool: &Tool, kind: u32, operation: u32, (name, place): &(AtomicPtr<c_char>, AtomicU8)) -> bool {
    let mut found = null();
    // SAFETY: the SDK gives null or a static string, and refuses a kind or an operation that it does not have.
    let text = unsafe {
        let _ = tool.sdk.operation_name(kind, operation, &mut found, &mut 0);
        taut_vendors::text(found).to_bytes()
    };
    let listed = TRACED.iter().position(|(start, _)| text.starts_with(start.as_bytes()));
    name.store(found.cast_mut(), Ordering::Relaxed);
    place.store(listed.unwrap_or(TRACED.len()) as u8, Ordering::Relaxed);
    let environment = Environment::current();
    listed.is_some()
        || items(environment.bytes(ROCM_CALLS), b',').any(|start| text.starts_with(start.trim_ascii()))
}

unsafe extern "C" fn on_callback<const WORDS: usize>(
    record: CallbackRecord<WORDS>,
    kept: &mut u64,
    _: *mut (),
) {
    let CallbackRecord { kind, operation, payload, .. } = record;
    let (is_entry, correlation) =
        (record.phase == ENTER, record.correlation.first().map_or(0, |&id| id as u32));
    // SAFETY: the payload is that of the kind and the operation.
    unsafe {
        match kind {
            _ if !arena::is_known_to_record(Features::ROCM) => {}
            kind::CODE_OBJECT if is_entry => kernels::register(&*payload.cast()),
            kind::DISPATCH if is_entry => on_enqueue(&*payload.add(3).cast(), correlation),
            kind::MARKER => markers::on_call(operation, is_entry, payload),
            _ => on_call(kind, operation, is_entry.then_some(correlation), payload.add(1), kept),
        }
    }
}

/// Unlike a launch, which may fail or be captured into a graph, an enqueued dispatch is sure to be followed by a
/// kernel.
#[cfg_attr(not(feature = "causal"), allow(unused_variables))]
fn on_enqueue(dispatch: &Dispatch, correlation: u32) {
    #[cfg(feature = "causal")]
    crate::features::causal::note_launch(dispatch.kernel().0);
    super::sampling::start_now_that_hsa_runs();
    trace::message(&GpuQueued { correlation }, &[]);
}

/// # Safety
/// The arguments are the operation's.
unsafe fn on_call(kind: u32, operation: u32, entry: Option<u32>, arguments: *const usize, is_open: &mut u64) {
    let of_kind = CALLS.into_iter().zip(&KNOWN).find(|&(own, _)| own == kind);
    let Some((name, place)) = of_kind.and_then(|(_, known)| known.get(operation as usize)) else { return };
    let role =
        TRACED.get(usize::from(place.load(Ordering::Relaxed))).map_or(HipRole::Plain, |&(_, role)| role);
    let Some(correlation) = entry else {
        if *is_open != 0 {
            regions::end(family::GPU_CALL);
        }
        if let HipRole::Allocate(allocator) = role {
            // SAFETY: the caller's promise. Where the result lies depends on the version, but a failure leaves no address.
            unsafe { memory::note_allocation(allocator, arguments, HipDeviceSlot::get() as u32, false) };
        }
        return;
    };
    // The agent's own wrapper has RCCL's call already, with its bytes, unless the program looked the function up
    // itself.
    let is_wrapped = kind == kind::RCCL && wrappers::is_in_nccl_call();
    *is_open = (!is_wrapped && role != HipRole::SetDevice).into();
    match role {
        _ if is_wrapped => return,
        HipRole::Work => python::send_calling_stack(),
        // SAFETY: the caller's promise.
        HipRole::Free => memory::note_free([unsafe { arguments.read() } as u64, 0]),
        HipRole::SetDevice => {
            // SAFETY: the caller's promise, and nothing reads through the slot.
            return unsafe { HipDeviceSlot::set(arguments.cast::<u32>().read() as usize as _) };
        }
        _ => {}
    }
    // SAFETY: the SDK's names are static strings.
    regions::begin_gpu_call(unsafe { Name::new(name.load(Ordering::Relaxed)) }, CallKind::Other, correlation);
}
