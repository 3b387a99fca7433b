//! The SDK's callbacks: HIP's and HSA's calls that launch, copy, allocate or wait, and what they lead to.

use super::kernels::{self, Dispatch};
use super::streams::{self, Stream};
use super::{Tool, markers, warn_if_refused};
use crate::arch::HipDeviceSlot;
use crate::features::gpu::dependencies::{self, Dependency};
use crate::features::gpu::memory::{self, Allocator};
use crate::features::{python, regions, wrappers};
use crate::ring::arena;
use crate::sys::{Environment, Once};
use crate::thread::{Name, trace};
use core::ptr::{null, null_mut};
use taut_vendors::hip::{self, StreamPlace};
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
/// Each kind of call, with the start of the notice that it is refused.
const CALLS: [(u32, &[u8]); 5] = [
    (kind::HIP, b"some of HIP's calls are"),
    (kind::HSA, b"some of HSA's calls are"),
    (kind::HSA_AMD, b"some of HSA's calls are"),
    (kind::SCRATCH, b"scratch memory is"),
    (kind::RCCL, b"some of RCCL's calls are"),
];
/// Above the number of HIP's functions, which is near 500.
const OPERATIONS: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
enum HipRole {
    Plain,
    Work,
    LaunchGraph,
    Orders(Dependency),
    Allocate(Allocator),
    Free,
    Unmap,
    CreateStream,
    /// It gets no span.
    SetDevice,
}

/// Calls are matched by the start of their name. The first match counts.
static TRACED: [(&str, HipRole); 54] = [
    ("hipLaunch", HipRole::Work),
    ("hipExtLaunch", HipRole::Work),
    ("hipDrvLaunch", HipRole::Work),
    ("hipModuleLaunch", HipRole::Work),
    ("hipExtModuleLaunch", HipRole::Work),
    ("hipHccModuleLaunch", HipRole::Work),
    ("hipGraphLaunch", HipRole::LaunchGraph),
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
    ("hipMemCreate", HipRole::Allocate(Allocator::Physical)),
    ("hipMemRelease", HipRole::Plain),
    ("hipMemMapArray", HipRole::Plain),
    ("hipMemMap", HipRole::Allocate(Allocator::Mapping)),
    ("hipMemUnmap", HipRole::Unmap),
    ("hipStreamCreate", HipRole::CreateStream),
    ("hipExtStreamCreate", HipRole::CreateStream),
    ("hipSetDeviceFlags", HipRole::Plain),
    ("hipSetDevice", HipRole::SetDevice),
    ("hipHostMalloc", HipRole::Plain),
    ("hipHostAlloc", HipRole::Plain),
    ("hipExtHostAlloc", HipRole::Plain),
    ("hipHostFree", HipRole::Plain),
    ("hipHostRegister", HipRole::Plain),
    ("hipMemPrefetch", HipRole::Plain),
    ("hipGraphInstantiate", HipRole::Plain),
    ("hipModuleLoad", HipRole::Plain),
    ("hipDeviceSynchronize", HipRole::Orders(dependencies::HOST_FOR_CONTEXT)),
    ("hipStreamSynchronize", HipRole::Orders(dependencies::HOST_FOR_STREAM)),
    ("hipStreamWaitEvent", HipRole::Orders(dependencies::STREAM_FOR_EVENT)),
    ("hipStreamWait", HipRole::Plain),
    ("hipEventSynchronize", HipRole::Orders(dependencies::HOST_FOR_EVENT)),
    ("hipEventRecord", HipRole::Orders(dependencies::RECORD_EVENT)),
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

/// A traced call.
struct Operation {
    name: &'static core::ffi::CStr,
    role: HipRole,
    is_rccl: bool,
    stream: Option<StreamPlace>,
}

static KNOWN: [[Once<Operation>; OPERATIONS]; CALLS.len()] =
    [const { [const { Once::new() }; OPERATIONS] }; CALLS.len()];

/// What the entry of a call has done, and its exit must undo.
const HAS_SPAN: u64 = 1;
const HAS_STREAM: u64 = 2;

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

pub fn configure(tool: &Tool) -> Result<(), Status> {
    let callback =
        if super::is_major_one() { on_callback::<3> as *const () } else { on_callback::<2> as *const () };
    let trace = |kind, operations: &[u32]| {
        // SAFETY: the callback has this version's type. An empty list is not passed, since to the SDK it means all.
        unsafe {
            match operations.len() {
                0 => Ok(()),
                count => tool.sdk.trace_by_callback(
                    tool.context,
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
    let markers = if arena::records(Features::ROCTX) { &markers::OPERATIONS[..] } else { &[] };
    warn_if_refused(b"ROCTx's ranges are", trace(kind::MARKER, markers));
    let is_wanted = |kind| kind != kind::RCCL || arena::records(Features::of(Source::Nccl));
    for ((kind, what), known) in CALLS.into_iter().zip(&KNOWN).filter(|&((kind, _), _)| is_wanted(kind)) {
        let (mut chosen, mut count) = ([0; OPERATIONS], 0);
        let wanted = (0..).zip(known).filter(|(number, known)| {
            Operation::learn(tool, kind, *number).and_then(|own| known.set(own)).is_some()
        });
        for (place, (number, _)) in chosen.iter_mut().zip(wanted) {
            (*place, count) = (number, count + 1);
        }
        // The SDK keeps the operations before the first that it refuses, and it refuses only high numbers.
        warn_if_refused(what, trace(kind, chosen.get(..count).unwrap_or_default()));
    }
    Ok(())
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
            _ => match Operation::find(kind, operation) {
                Some(own) if is_entry => *kept = own.enter(correlation, payload.add(1)),
                Some(own) => own.leave(correlation, payload.add(1), *kept),
                None => {}
            },
        }
    }
}

/// Unlike a launch, which may fail or be captured into a graph, an enqueued dispatch is sure to be followed by a
/// kernel.
#[cfg_attr(not(feature = "causal"), allow(unused_variables))]
fn on_enqueue(dispatch: &Dispatch, correlation: u32) {
    #[cfg(feature = "causal")]
    crate::features::causal::note_launch(dispatch.kernel().0);
    super::note_dispatch(dispatch.agent);
    trace::message(&GpuQueued { correlation }, &[]);
}

impl Operation {
    /// None if it is not traced.
    fn learn(tool: &Tool, kind: u32, number: u32) -> Option<Self> {
        let mut found = null();
        // SAFETY: the SDK gives null or a static string, and refuses a kind or an operation that it does not have.
        let name = unsafe {
            tool.sdk.operation_name(kind, number, &mut found, &mut 0).ok()?;
            taut_vendors::text(found)
        };
        let listed = TRACED.iter().find(|(start, _)| name.to_bytes().starts_with(start.as_bytes()));
        let environment = Environment::current();
        let is_asked_for = items(environment.bytes(ROCM_CALLS), b',')
            .any(|start| name.to_bytes().starts_with(start.trim_ascii()));
        let role = listed.map(|&(_, role)| role).or(is_asked_for.then_some(HipRole::Plain))?;
        Some(Self { name, role, is_rccl: kind == kind::RCCL, stream: hip::stream_place(name.to_bytes()) })
    }

    fn find(kind: u32, number: u32) -> Option<&'static Self> {
        let (_, known) = CALLS.into_iter().zip(&KNOWN).find(|&((own, _), _)| own == kind)?;
        known.get(number as usize)?.get()
    }

    fn is_default_per_thread(&self) -> bool {
        self.name.to_bytes().ends_with(hip::PER_THREAD_SUFFIX)
    }

    /// Returns what [`Self::leave`] must undo.
    ///
    /// # Safety
    /// The arguments are the operation's.
    unsafe fn enter(&self, correlation: u32, arguments: *const usize) -> u64 {
        // SAFETY: the caller's promise. The SDK's names are static strings, and nothing reads through the slot.
        unsafe {
            match self.role {
                // The agent's own wrapper has RCCL's call already, with its bytes, unless the program looked the
                // function up itself.
                _ if self.is_rccl && wrappers::is_in_nccl_call() => return 0,
                HipRole::Work | HipRole::LaunchGraph => python::send_calling_stack(),
                HipRole::Free => memory::note_free([arguments.read() as u64, 0]),
                HipRole::Unmap => memory::note_free(arguments.cast::<[u64; 2]>().read()),
                HipRole::SetDevice => {
                    HipDeviceSlot::set(arguments.cast::<u32>().read() as usize as _);
                    return 0;
                }
                _ => {}
            }
            regions::begin_gpu_call(Name::new(self.name.as_ptr()), CallKind::Other, correlation);
            let stream =
                self.stream.and_then(|place| Stream::of_call(place, arguments, self.is_default_per_thread()));
            let Some(stream) = stream else { return HAS_SPAN };
            streams::set_current(Some(if self.role == HipRole::LaunchGraph {
                stream.with_graph(arguments.read())
            } else {
                stream
            }));
            HAS_SPAN | HAS_STREAM
        }
    }

    /// Where a call's result lies depends on the version, so it is not read. A failed allocation leaves no address.
    ///
    /// # Safety
    /// The arguments are the operation's.
    unsafe fn leave(&self, correlation: u32, arguments: *const usize, done: u64) {
        let (is_recorded, device) =
            (done & HAS_SPAN != 0 && regions::end(family::GPU_CALL).is_some(), HipDeviceSlot::get() as u32);
        if done & HAS_STREAM != 0 {
            streams::set_current(None);
        }
        // SAFETY: the caller's promise.
        unsafe {
            match self.role {
                HipRole::Allocate(allocator) => memory::note_allocation(allocator, arguments, device, false),
                HipRole::CreateStream => (arguments.read() as *const usize)
                    .as_ref()
                    .into_iter()
                    .for_each(|&handle| streams::note_created(handle)),
                HipRole::Orders(dependency) if is_recorded => {
                    dependency.send(arguments, correlation, device, |handle| {
                        let stream = Stream::of(handle, self.is_default_per_thread());
                        Some((stream.device.into(), stream.number))
                    })
                }
                _ => {}
            }
        }
    }
}
