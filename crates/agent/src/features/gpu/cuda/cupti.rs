//! Finding CUPTI, and the part of its interface that Taut uses.

use crate::sys::{Environment, Once, Text};
use core::ffi::{CStr, c_char, c_int, c_void};
use taut_vendors::Library;

pub type Status = c_int;
pub const SUCCESS: Status = 0;

/// `CUPTI_API_VERSION` of CUDA 12.0, and the first version past CUDA 13.
const SUPPORTED_VERSIONS: core::ops::Range<u32> = 18..140_000;

/// A list of places to try, separated by colons, which the collector sets.
const CANDIDATES_VARIABLE: &CStr = c"TAUT_CUPTI_CANDIDATES";

pub type Callback = unsafe extern "C" fn(*mut c_void, u32, u32, *const c_void);
pub type BufferRequested = extern "C" fn(&mut *mut u8, &mut usize, &mut usize);
pub type BufferCompleted = unsafe extern "C" fn(*mut c_void, u32, *mut u8, usize, usize);

/// `CUpti_CallbackData`.
#[repr(C)]
pub struct CallbackData {
    pub is_exit: u32,
    pub function_name: *const c_char,
    pub parameters: *const c_void,
    pub result: *const c_int,
    pub symbol_name: *const c_char,
    pub context: *const c_void,
    pub context_id: u32,
    pub scratch: *mut u64,
    pub correlation: u32,
    /// Safe code relies on the pointers above, so only CUPTI may make this structure.
    _private: (),
}

macro_rules! interface {
    ($($field:ident = $symbol:literal ($($argument:ty),*);)*) => {
        pub struct Cupti {
            pub library: Library,
            $(pub $field: unsafe extern "C" fn($($argument),*) -> Status,)*
        }

        impl Cupti {
            fn bind(library: Library) -> Option<Self> {
                // SAFETY: the signatures are those of CUPTI's headers, the same in 12 and 13.
                unsafe {
                    Some(Self {
                        $($field: library.function($symbol)?,)*
                        library,
                    })
                }
            }
        }
    };
}

interface! {
    version = c"cuptiGetVersion" (&mut u32);
    subscribe = c"cuptiSubscribe" (*mut *mut c_void, Callback, *mut c_void);
    unsubscribe = c"cuptiUnsubscribe" (*mut c_void);
    enable_callback = c"cuptiEnableCallback" (u32, *mut c_void, u32, u32);
    callback_name = c"cuptiGetCallbackName" (u32, u32, &mut *const c_char);
    set_clock = c"cuptiActivityRegisterTimestampCallback" (extern "C" fn() -> u64);
    set_buffers = c"cuptiActivityRegisterCallbacks" (BufferRequested, BufferCompleted);
    enable = c"cuptiActivityEnable" (u32);
    disable = c"cuptiActivityDisable" (u32);
    flush = c"cuptiActivityFlushAll" (u32);
    finalise = c"cuptiFinalize" ();
    next_record = c"cuptiActivityGetNextRecord" (*mut u8, usize, &mut *const u8);
    dropped_records = c"cuptiActivityGetNumDroppedRecords" (*mut c_void, u32, &mut usize);
    device_id = c"cuptiGetDeviceId" (*const c_void, &mut u32);
    graph_node_id = c"cuptiGetGraphNodeId" (*const c_void, &mut u64);
    watch_pages = c"cuptiActivityConfigureUnifiedMemoryCounter" (*mut [u32; 4], u32);
    stream_id = c"cuptiGetStreamIdEx" (*const c_void, *mut c_void, u8, &mut u32);
}

impl Cupti {
    pub fn is_at_least(&self, least: u32) -> bool {
        let mut version = 0;
        // SAFETY: `version` is a valid place for the result.
        unsafe { (self.version)(&mut version) == SUCCESS && version >= least }
    }
}

// SAFETY: the library's handle may be used from any thread, and the other fields are function pointers.
unsafe impl Sync for Cupti {}

static LOADED: Once<Cupti> = Once::new();

pub fn loaded() -> Option<&'static Cupti> {
    LOADED.get()
}

/// The copy that the program has loaded, since two copies in one process would fight over the driver.
pub fn programs_own() -> Option<Library> {
    [c"libcupti.so.13", c"libcupti.so.12"].iter().find_map(|name| Library::open(name, libc::RTLD_NOLOAD))
}

fn driver_major_version() -> Option<c_int> {
    type GetVersion = unsafe extern "C" fn(&mut c_int) -> c_int;
    let driver = Library::open(c"libcuda.so.1", libc::RTLD_NOLOAD)?;
    let mut version = 0;
    // SAFETY: this is the signature of `cuDriverGetVersion`, which needs no initialised driver.
    let status = unsafe { driver.function::<GetVersion>(c"cuDriverGetVersion")?(&mut version) };
    (status == 0).then_some(version / 1000)
}

fn first_candidate() -> Option<Library> {
    let driver_is_older = driver_major_version().is_some_and(|major| major < 13);
    let environment = Environment::current();
    let candidates = environment.get(CANDIDATES_VARIABLE)?.to_bytes().split(|&byte| byte == b':');
    candidates
        .filter(|path| !(path.is_empty() || driver_is_older && path.ends_with(b".13")))
        .find_map(|path| Library::open(Text::<4096>::of(&[path]).as_c_str(), 0))
}

pub fn load() -> Result<&'static Cupti, &'static str> {
    let library = programs_own()
        .or_else(first_candidate)
        .ok_or("CUPTI was not found. Load a CUDA toolkit, or name the library with --set cuda.cupti=PATH")?;
    let unsupported = "this CUPTI is not that of CUDA 12 or 13. Name another with --set cuda.cupti=PATH";
    let cupti = Cupti::bind(library).ok_or(unsupported)?;
    if !cupti.is_at_least(SUPPORTED_VERSIONS.start) || cupti.is_at_least(SUPPORTED_VERSIONS.end) {
        return Err(unsupported);
    }
    LOADED.set(cupti).ok_or("the process is out of memory")
}
