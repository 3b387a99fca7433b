//! rocprofiler-sdk, from 0.4 to 1.x. Its ids are structures of one 64-bit number, which pass as the number does.

use crate::{Library, text};
use core::ffi::{CStr, c_char, c_int, c_void};

pub type Status = c_int;
pub type Data = *mut c_void;
/// What a function that this version lacks returns.
const MISSING: Status = -1;

/// What precedes each record in a buffer.
#[repr(C)]
pub struct Header {
    pub category: u32,
    pub kind: u32,
    pub payload: *const u8,
}

pub type OnBuffer = unsafe extern "C" fn(u64, u64, *const &Header, usize, Data, u64);
pub type OnStart = unsafe extern "C" fn(u64, u64, unsafe extern "C" fn(u64, u64) -> Status, Data);
/// The thread, the context, the kind, the operation, the correlation id, and the place for the tag.
pub type OnTagRequest = extern "C" fn(u64, u64, u32, u32, u64, &mut u64, Data) -> c_int;
type OnAgents = unsafe extern "C" fn(u32, *const *const u8, usize, Data) -> Status;
type OnCounters = unsafe extern "C" fn(u64, *const u64, usize, Data) -> Status;

macro_rules! interface {
    ($($name:ident = $($symbol:literal)|+ ($($argument:ident: $type:ty),*);)*) => {
        pub struct Sdk {
            $($name: Option<unsafe extern "C" fn($($type),*) -> Status>,)*
        }

        impl Sdk {
            pub fn bind(library: Library) -> Self {
                // SAFETY: the signatures are those of AMD's headers, under each name that a function has had.
                unsafe { Self { $($name: None$(.or_else(|| library.function($symbol)))+,)* } }
            }

            $(
                /// # Safety
                /// The arguments are what the SDK asks for.
                #[allow(clippy::too_many_arguments)]
                pub unsafe fn $name(&self, $($argument: $type),*) -> Result<(), Status> {
                    // SAFETY: the caller's promise.
                    match unsafe { self.$name.ok_or(MISSING)?($($argument),*) } {
                        0 => Ok(()),
                        status => Err(status),
                    }
                }
            )*
        }
    };
}

// A callback that takes a structure by value has a type for each layout, so it is passed as an address.
interface! {
    create_context = c"rocprofiler_create_context" (context: &mut u64);
    start_context = c"rocprofiler_start_context" (context: u64);
    stop_context = c"rocprofiler_stop_context" (context: u64);
    ending_state = c"rocprofiler_is_finalized" (state: &mut c_int);
    request_tags = c"rocprofiler_configure_external_correlation_id_request_service"
        (context: u64, kinds: *const u32, count: usize, callback: OnTagRequest, data: Data);
    create_buffer = c"rocprofiler_create_buffer"
        (context: u64, bytes: usize, watermark: usize, policy: u32, callback: OnBuffer, data: Data, buffer: &mut u64);
    flush_buffer = c"rocprofiler_flush_buffer" (buffer: u64);
    trace_into_buffer = c"rocprofiler_configure_buffer_tracing_service"
        (context: u64, kind: u32, operations: *const u32, count: usize, buffer: u64);
    trace_by_callback = c"rocprofiler_configure_callback_tracing_service"
        (context: u64, kind: u32, operations: *const u32, count: usize, callback: *const (), data: Data);
    buffer_kind_name = c"rocprofiler_query_buffer_tracing_kind_name"
        (kind: u32, name: &mut *const c_char, length: &mut u64);
    operation_name = c"rocprofiler_query_callback_tracing_kind_operation_name"
        (kind: u32, operation: u32, name: &mut *const c_char, length: &mut u64);
    query_agents = c"rocprofiler_query_available_agents" (version: u32, callback: OnAgents, bytes: usize, data: Data);
    query_counters = c"rocprofiler_iterate_agent_supported_counters" (agent: u64, callback: OnCounters, data: Data);
    query_counter = c"rocprofiler_query_counter_info" (counter: u64, version: u32, information: *mut usize);
    counter_of_record = c"rocprofiler_query_record_counter_id" (record: u64, counter: &mut u64);
    create_counter_set = c"rocprofiler_create_counter_config" | c"rocprofiler_create_profile_config"
        (agent: u64, counters: *const u64, count: usize, set: &mut u64);
    count_dispatches = c"rocprofiler_configure_callback_dispatch_counting_service"
        | c"rocprofiler_configure_callback_dispatch_profile_counting_service"
        (context: u64, on_dispatch: *const (), data: Data, on_values: *const (), more_data: Data);
    count_device = c"rocprofiler_configure_device_counting_service"
        | c"rocprofiler_configure_agent_profile_counting_service"
        (context: u64, buffer: u64, agent: u64, callback: OnStart, data: Data);
    sample_device = c"rocprofiler_sample_device_counting_service" | c"rocprofiler_sample_agent_profile_counting_service"
        (context: u64, tag: u64, flags: u32, records: Data, count: Data);
}

#[derive(Clone, Copy)]
pub struct Gpu {
    pub agent: u64,
    /// Its place among the host's GPUs.
    pub number: u32,
    /// The kernel driver's.
    pub id: u64,
    pub name: &'static CStr,
    /// Its architecture, such as `gfx942`.
    pub target: &'static CStr,
    /// The number in the name of its node `renderD*`.
    pub render_minor: u32,
    /// Whether `ROCR_VISIBLE_DEVICES` lets this process use it. Only to be trusted from version 1.0.
    pub is_visible: bool,
}

pub struct Counter {
    pub name: &'static CStr,
    pub description: &'static CStr,
    /// Empty unless it is derived from others.
    pub expression: &'static CStr,
}

impl Sdk {
    /// The SDK stops its tools' contexts before it tells them of its end, and calls on them fail from then on.
    pub fn is_ending(&self) -> bool {
        let mut state = 0;
        // SAFETY: `state` is a valid place for the result.
        unsafe { self.ending_state(&mut state) }.is_ok() && state != 0
    }

    pub fn each_gpu(&self, mut visit: impl FnMut(Gpu)) -> Result<(), Status> {
        /// That of 0.4. The SDK refuses a size above its own.
        const AGENT_BYTES: usize = 296;
        const GPU: u32 = 2;
        type Visit<'a> = &'a mut dyn FnMut(Gpu);
        unsafe extern "C" fn on_agents(_: u32, agents: *const *const u8, count: usize, data: Data) -> Status {
            // SAFETY: the SDK passes that many agents, whose offsets have never changed, and our data.
            unsafe {
                let agents = (0..count).map(|index| agents.add(index).read());
                for (number, agent) in
                    (0..).zip(agents.filter(|agent| agent.add(16).cast::<u32>().read() == GPU))
                {
                    let word = |offset| agent.add(offset).cast::<u64>().read();
                    let [target, product] = [248, 264].map(|offset| text(word(offset) as _));
                    let name = if product.is_empty() { target } else { product };
                    let [render_minor, visibility] =
                        [116, 292].map(|offset| agent.add(offset).cast::<u32>().read());
                    (*data.cast::<Visit>())(Gpu {
                        agent: word(8),
                        number,
                        id: word(192),
                        name,
                        target,
                        render_minor,
                        is_visible: visibility & 1 != 0,
                    });
                }
            }
            0
        }
        let mut visit: Visit = &mut visit;
        // SAFETY: the callback is called before this returns.
        unsafe { self.query_agents(1, on_agents, AGENT_BYTES, (&raw mut visit).cast()) }
    }

    pub fn each_counter(&self, gpu: &Gpu, mut visit: impl FnMut(u64)) -> Result<(), Status> {
        type Visit<'a> = &'a mut dyn FnMut(u64);
        unsafe extern "C" fn on_counters(_: u64, counters: *const u64, count: usize, data: Data) -> Status {
            // SAFETY: the SDK passes that many counters, and our data.
            (0..count).for_each(|index| unsafe { (*data.cast::<Visit>())(counters.add(index).read()) });
            0
        }
        let mut visit: Visit = &mut visit;
        // SAFETY: the callback is called before this returns.
        unsafe { self.query_counters(gpu.agent, on_counters, (&raw mut visit).cast()) }
    }

    pub fn counter(&self, id: u64) -> Option<Counter> {
        let mut information = [0; 8];
        // SAFETY: there is room for the first version of the structure, whose strings the SDK keeps.
        unsafe {
            self.query_counter(id, 1, information.as_mut_ptr()).ok()?;
            let [_, name, description, _, expression, ..] = information;
            let [name, description, expression] = [name, description, expression].map(|at| text(at as _));
            Some(Counter { name, description, expression })
        }
    }
}
